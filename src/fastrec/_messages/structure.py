"""Says why the features that one output is made of do not agree, or a value does not inflate."""

from __future__ import annotations

from fastrec import _core
from fastrec._base.text import count, decode_key, listing, printable, quote
from fastrec._messages import contents
from fastrec._messages.advice import SKIP_ADVICE
from fastrec._messages.contents import Feature
from fastrec._messages.spelling import nearest_keys
from fastrec._schema.column import Column
from fastrec._schema.dtypes import Kind

_Cause, _Cut = _core.MismatchCause, _core.PartitionKind
_RULES = {
    _Cut.ROW_LENGTHS: "Row lengths must be 0 or more, and add up to {items:,}",
    _Cut.ROW_SPLITS: "Row splits must rise from 0 to {items:,}",
    _Cut.ROW_STARTS: "Row starts must rise from 0 to at most {items:,}",
    _Cut.ROW_LIMITS: "Row limits must rise, and end with {items:,}",
    _Cut.VALUE_ROW_IDS: "It needs a row id for each. They must not fall, and lie below {most:,}",
}


def explain(
    facts: _core.Mismatch, column: Column, features: list[Feature], value: bytes
) -> str | None:
    """None for any other cause. `value` is the bytes value at fault, if the record is at hand."""
    key, found = decode_key(facts.detail), facts.found
    match facts.cause:
        case _Cause.WRONG_STEPS:
            return (
                f"It has {count(found, 'step')}, not length={column.timesteps.max_length}. If the "
                "number varies, leave length= out."
            )
        case _Cause.BROKEN_ZLIB:
            return _broken_zlib(printable(key), value)
        case _Cause.INFLATES_TOO_FAR:
            return (
                f"The value inflates to over {found:,} bytes. "
                + ("" if column.free else "Check the shape. ")
                + "All of a record's values together may inflate to max_record_bytes, so if they "
                "are real, raise that."
            )
        case _Cause.MEMBERS_DIFFER:
            return (
                f"Its length is {facts.shape[0]:,}, but that of the Stack's first key is "
                f"{facts.shape[1]:,}. If they may differ, read each as an output of its own.\n"
                f"{SKIP_ADVICE}"
            )
        case _Cause.BAD_PARTITION:
            return f"{_bad_partition(facts, column, features)}\n{SKIP_ADVICE}"
        case _Cause.PARTITION_STEPS:
            return (
                f"It has {count(facts.shape[0], 'step')}, but its partition {quote(key)} has "
                f"{found:,}.\n{SKIP_ADVICE}"
            )
        case _Cause.INDEX_COUNT:
            return (
                f"It has {count(facts.shape[0], 'value')}, and needs as many indices in "
                f"{quote(key)}, which {_holding(key, features, column, -1)}\n{SKIP_ADVICE}"
            )
        case _Cause.INDEX_OUT_OF_RANGE:
            cure = SKIP_ADVICE if found < 0 else f"Raise it to {found + 1:,} or more."
            return (
                f"{quote(key)} has the index {found:,}, outside the SparseFeature's size of "
                f"{facts.shape[0]:,}. {cure}"
            )
    return None


def _broken_zlib(reason: str, value: bytes) -> str:
    encoding = contents.encoding_of(value)
    if value and encoding != "zlib":
        cure = f"It is {encoding} data" if encoding else "If it is not compressed, leave that out"
        return f'The value is no zlib stream, as compression="zlib" needs ({reason}). {cure}.'
    return f"The value's zlib stream is broken: {reason}.\n{SKIP_ADVICE}"


def _bad_partition(facts: _core.Mismatch, column: Column, features: list[Feature]) -> str:
    kind, key, (items, size) = _Cut(facts.found), decode_key(facts.detail), facts.shape
    things = count(items, "item")
    if kind == _Cut.UNIFORM_ROW_LENGTH:
        return f"Its {things} cannot be cut into rows of {size:,}."
    if kind == _Cut.EVEN_ROWS:
        return f"Its {things} cannot be cut into {size:,} rows of one length."
    return (
        f"Its {things} cannot be cut into rows by {quote(key)}, which "
        f"{_holding(key, features, column, facts.timestep)} "
        f"{_RULES[kind].format(items=items, most=_core.MOST_ROW_IDS)}."
    )


def _holding(key: str, features: list[Feature], column: Column, timestep: int) -> str:
    """The end of a sentence about what the record has under a key."""
    if not features:
        return "does not fit."
    same = [feature for feature in features if feature.key == key]
    if not same:
        return f"is missing. {nearest_keys(key, (feature.key for feature in features))}"
    same.sort(key=lambda feature: feature.is_list != column.reads_feature_list)
    if same[0].is_list != column.reads_feature_list:
        return "is a feature list." if same[0].is_list else "is no feature list."
    kind, values = same[0].timesteps[max(timestep, 0) if same[0].is_list else 0]
    if not len(values):
        return "is empty."
    if kind != Kind.INT64:
        return f"holds {kind.list_name}, not integers."
    return f"holds {count(len(values), 'integer')}: {listing(map(str, values))}."
