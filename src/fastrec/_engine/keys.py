"""Keeps a misspelt key from quietly reading as its default, or as empty."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fastrec import _core
from fastrec._base.errors import SchemaError, warn
from fastrec._base.text import decode_key, quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.inference import BUDGET_BYTES, find_keys, sample_keys
from fastrec._messages.spelling import misspelling_of, nearest_keys
from fastrec._schema.column import Column
from fastrec._schema.columns import Schema
from fastrec._schema.partitions import folders_of, texts_in

_SEARCH_BYTES = 256 << 20  # For a key that seems misspelt, before it is refused.
_MANY_RECORDS = 1000  # Up to so many may well all lack a rare key.
_MOST_HINTS = 10  # Absent keys for which to look for the nearest ones, which is slow.


def optional_keys(schema: Schema) -> set[str]:
    """Those that a record may lack with no mismatch."""
    columns = [] if schema.inferred else filter(_is_optional, schema.columns)
    return {key for column in columns for key in column.keys}


def check_keys(files: Catalog, schema: Schema, keys: Collection[str]) -> None:
    """Looks for each of these optional keys in the files, which mostly takes one record."""
    present = sample_keys(files, until=keys) if keys else set()
    if not (absent := set(keys) - present):
        return
    met = find_keys(files, absent, BUDGET_BYTES)
    present |= met.keys
    if _misspelt(schema, absent - present, present):
        present |= find_keys(files, absent - present, _SEARCH_BYTES).keys
    _refuse_misspelt(schema, absent - present, present)
    if named := (absent - present) & texts_in(folders_of(files.files[0].name)).keys():
        raise SchemaError(
            f"{quote(key := min(named))} is in the names of the folders, and in none of the "
            f"records that were looked at. Read it with fastrec.Partition(key={quote(key)}).",
            feature=key,
        )
    for number, key in enumerate(sorted(absent - present) if met.records > _MANY_RECORDS else []):
        warn(
            f"the feature {quote(key)} is in none of the records that were looked at, so it reads "
            "as its default or as empty. "
            + (nearest_keys(key, present) if number < _MOST_HINTS else "")
        )


def check_keys_in(records: Sequence[bytes], schema: Schema) -> None:
    """The same for records in memory. Being a few of many, they may well all lack a key."""
    absent, survey = optional_keys(schema), _core.Survey()
    for some in (records[:1], records[1:]):
        if not absent:
            return
        survey.add(some)
        present = {decode_key(tally["key"]) for tally in survey.tallies()}
        absent -= present
    _refuse_misspelt(schema, absent, present)


def _refuse_misspelt(schema: Schema, absent: set[str], present: set[str]) -> None:
    if found := _misspelt(schema, absent, present):
        key, meant = found
        raise SchemaError(
            f"the feature {quote(key)} is in none of the records that were looked at, so it would "
            f"read as its default or as empty. {nearest_keys(key, [meant])} To read that, give the "
            f"spec key={quote(meant)}. If it is another feature, add "
            f"fastrec.Present({quote(meant)}) to the schema.",
            feature=key,
        )


def _misspelt(schema: Schema, absent: set[str], present: set[str]) -> tuple[str, str] | None:
    """An absent key, and the one that is plainly meant."""
    unread = sorted(present.difference(*map(_keys_read, schema.columns))) if absent else []
    pairs = ((key, misspelling_of(key, unread)) for key in sorted(absent))
    return next(((key, meant) for key, meant in pairs if meant is not None), None)


def _is_optional(column: Column) -> bool:
    may_be_empty = not column.required if column.sequence else column.free
    is_present = column.encoding == _core.Encoding.PRESENT
    return may_be_empty or is_present or getattr(column.spec, "default", None) is not None


def _keys_read(column: Column) -> list[str]:
    return column.keys + list(map(decode_key, column.helper_keys))
