"""Turns Python values into the columns that the core writes as Examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import pairwise
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.errors import SchemaError
from fastrec._base.text import listing, quote, show
from fastrec._schema.columns import Column, Schema
from fastrec._schema.dtypes import Array, Kind
from fastrec._schema.missing import is_missing, present_rows
from fastrec._schema.rounding import real_numbers
from fastrec._schema.step_lists import timesteps_in
from fastrec._schema.structures import check_splits, is_sparse, sparse_rows
from fastrec._schema.tree import flatten_dicts
from fastrec._write.agreement import Written, refusal, with_presence, with_shape_lists
from fastrec._write.history import KeyHistory
from fastrec._write.kinds import as_floats
from fastrec._write.lists import Claim, Lists, Typed, guessed_lists, length_of, lists_of


def is_arrow(batch: Any) -> bool:
    """A pandas DataFrame offers Arrow too, but it is written as the dict of its columns."""
    offers = hasattr(batch, "__arrow_c_stream__") or hasattr(batch, "__arrow_c_array__")
    return offers and not hasattr(batch, "iloc") and not isinstance(batch, Mapping)


def encode_arrow(source: Any, schema: Schema | None, history: KeyHistory) -> Iterator[bytes]:
    """Framed records, a bounded number at a time."""
    from fastrec._write.from_arrow import outputs_of, parts_of

    start = 0
    for part in parts_of(source):
        try:
            outputs = outputs_of(zip(part.schema.names, part.columns, strict=True), schema)
            framed = encode_rows(outputs, schema, part.num_rows, history)
        except SchemaError as error:
            where = f" (in the part that starts at row {start:,})" if start else ""
            raise SchemaError(f"{error}{where}", feature=error.feature) from None
        yield framed
        start += part.num_rows


def encode_batch(
    batch: Mapping[str, Any], schema: Schema | None, history: KeyHistory | None = None
) -> bytes:
    """Framed records, one for each row. A value of None leaves its feature out."""
    batch = _outputs(batch, schema)
    for name, rows in batch.items():
        if is_sparse(rows):
            try:
                batch[name] = sparse_rows(rows)
            except ValueError as error:
                raise refusal(name, str(error)) from None
        elif (
            isinstance(rows, str | bytes)
            or not hasattr(rows, "__len__")
            or getattr(rows, "ndim", 1) == 0
        ):
            raise TypeError(
                f"write_batch needs a row for each record in {quote(name)}, not {rows!r:.40}"
            )
        if hasattr(rows, "iloc") and rows.ndim > 1:  # A loop over a DataFrame gives its labels.
            batch[name] = np.asarray(rows, dtype=object)
    sizes = {len(rows) for rows in batch.values()}
    if len(sizes) > 1:
        firsts = {len(rows): name for name, rows in reversed(batch.items())}.values()
        names = sorted(batch, key=lambda name: name not in firsts)  # A cut list shows the odd one.
        found = listing((f"{quote(name)} has {len(batch[name])}" for name in names), limit=6)
        raise ValueError(f"all values of a batch need the same number of rows: {found}")
    return encode_rows(batch, schema, sizes.pop() if sizes else 0, history)


def _outputs(batch: Mapping[str, Any], schema: Schema | None) -> dict[str, Any]:
    outputs: dict[str, Any] = {}
    for name, rows in flatten_dicts(batch).items():
        found = {} if rows is None else {name: rows}
        if type(rows).__module__ == "pyarrow.lib" and hasattr(rows, "null_count"):
            from fastrec._write.from_arrow import outputs_of

            found = outputs_of([(name, rows)], schema)
        for twice in found.keys() & outputs.keys():
            raise refusal(twice, "two columns have this name. Rename one.")
        outputs |= found
    return outputs


def encode_rows(
    batch: Mapping[str, Any], schema: Schema | None, rows: int, history: KeyHistory | None = None
) -> bytes:
    features, floats = _features(batch, schema, rows)
    if history and not schema:
        features = [_as_floats(each) if history.holds_floats(each) else each for each in features]
        floats = {f.output: f.lists.values for f in features if f.lists.kind == Kind.FLOAT} | floats
    if len({lists.key for _, lists, _ in features}) == len(features):
        framed = _core.encode(
            [(*lists, _numbered(present)) for _, lists, present in features], rows
        )
    else:
        framed = b"".join(
            _core.encode([(*lists, None) for lists in _one_for_each_key(same)], count)
            for same, count in _stretches(features, rows)
        )
    if history:
        history.add(features, {name: real_numbers(given) for name, given in floats.items()})
    return framed


def _as_floats(feature: Written) -> Written:
    """Integers join the floats that earlier records have under their key."""
    if feature.lists.kind != Kind.INT64:
        return feature
    try:
        values = as_floats(feature.lists.values)
    except ValueError as error:
        raise refusal(feature.output, str(error)) from None
    return feature._replace(lists=feature.lists._replace(kind=Kind.FLOAT, values=values))


def _rounds_to_float32(column: Column | None, lists: Lists) -> bool:
    """A spec of float16 or bfloat16 asks for its own, coarser rounding."""
    if column is None:
        return lists.kind == Kind.FLOAT
    return column.dtype == np.float32 or (column.dtype == np.float64 and lists.kind == Kind.FLOAT)


def _numbered(present: Array | None) -> Array | None:
    """For each row, its number among those that are present, or -1."""
    return None if present is None else np.where(present, np.cumsum(present) - 1, -1)


def _features(
    batch: Mapping[str, Any], schema: Schema | None, count: int
) -> tuple[list[Written], dict[str, Any]]:
    """What is written, and the rows as they were given of each output that becomes float32."""
    features: list[Written] = []
    floats = {}
    claims: list[tuple[str, Claim]] = []
    presences = []
    columns = {column.name: column for column in schema.columns} if schema else {}
    lengths = {
        schema.columns[column.length_of].name: batch[name]
        for name, column in columns.items()
        if schema and column.encoding == _core.Encoding.LENGTH and name in batch
    }
    for name in {**columns, **batch}:
        if not isinstance(name, str | bytes):
            raise TypeError(f"a feature's key must be a string, not {show(name)}")
        column, rows, present = columns.get(name), batch.get(name), None
        try:
            if schema and not column:
                names = listing(map(quote, columns))
                raise ValueError(
                    f"the schema has no such output. It has {names}, "
                    "and needs a spec for all that is written."
                )
            if column and column.spec is None:  # It is not read from a feature.
                continue
            if column and column.encoding == _core.Encoding.PRESENT:
                presences += [] if rows is None else [column]
                continue
            if rows is not None:
                check_splits(rows)
                if column and name in lengths:
                    rows = _without_padding(column, rows, lengths[name])
                typed = rows if isinstance(rows, Typed) else None
                rows, present = (
                    (typed.rows, typed.present) if typed is not None else present_rows(rows)
                )
            if column and (rows is None or present is not None):
                _check_optional(column, present)
            if rows is None or (present is not None and not present.any()):
                continue
            if (
                isinstance(rows, list)
                and any(map(is_sparse, rows))
                and not (column and column.sparse)
            ):
                raise ValueError("a Sparse needs a schema with a tf.io.SparseFeature")
            if column:
                made, own = lists_of(column, rows)
            else:
                made, own = [guessed_lists(name, rows) if typed is None else typed.lists(name)], []
        except ValueError as error:
            raise refusal(name, str(error)) from None
        features += [Written(name, lists, present) for lists in made]
        if _rounds_to_float32(column, made[0]):
            floats[name] = rows
        if own:
            numbers = features[-1].row_numbers(count).tolist()
            claims += [(name, claim._replace(row=numbers[claim.row])) for claim in own]
    if claims:
        features = with_shape_lists(features, claims, count)
    for column in presences:
        features = with_presence(features, column, batch[column.name], columns, count)
    return features, floats


def _stretches(features: list[Written], rows: int) -> Iterator[tuple[list[Written], int]]:
    """Cuts the rows wherever a feature comes or goes, to compare the outputs of one key."""
    masks = [feature.present for feature in features if feature.present is not None]
    if not masks:
        yield features, rows
        return
    cuts = np.flatnonzero(np.diff(masks).any(axis=0)) + 1
    done = [0] * len(features)
    for start, stop in pairwise([0, *cuts.tolist(), rows]):
        same = []
        for at, (output, lists, present) in enumerate(features):
            if present is None or present[start]:
                first, done[at] = done[at], done[at] + stop - start
                same.append(Written(output, lists.rows(first, done[at]), None))
        yield same, stop - start


def _one_for_each_key(features: Iterable[Written]) -> list[Lists]:
    written: dict[tuple[bytes, bool], Lists] = {}
    for output, lists, _ in features:
        known = written.setdefault((lists.key, lists.timestep_splits is None), lists)
        if known is not lists and not _equal(known, lists):
            raise refusal(output, f"it gives {quote(lists.key)} other values than another output")
    return list(written.values())


def may_be_left_out(column: Column) -> bool:
    needs_steps = column.timesteps.exact and column.timesteps.max_length
    may_lack = column.default or column.free or (column.sequence and not column.required)
    return bool(may_lack) and not needs_steps


def _check_optional(column: Column, present: Array | None) -> None:
    if not may_be_left_out(column):
        where = "" if present is None or len(present) == 1 else f" in row {present.argmin():,}"
        why = "" if present is None else " (it is masked, None or NA)"
        if needs_steps := column.timesteps.exact and column.timesteps.max_length:
            raise ValueError(f"it has no value{where}{why}, but its spec has length={needs_steps}")
        if column.encoding == _core.Encoding.IMAGE:
            raise ValueError(f"it has no value{where}{why}. For an optional image, use Repeated")
        raise ValueError(f"it has no value{where}{why}, and the spec has no default")


def _equal(one: Any, other: Any) -> bool:
    return all(map(np.array_equal, one[1:], other[1:]))


def _without_padding(column: Column, rows: Any, lengths: Any) -> list[Any]:
    varying = timesteps_in(column)
    cut: list[Any] = []
    for row, length in zip(rows, lengths, strict=True):
        is_list = isinstance(row, Sized) and getattr(row, "ndim", 1) > 0
        if (is_missing(length) or not is_list) and is_missing(row):
            cut.append(None)
            continue
        whole = length_of(row, varying)
        if is_missing(length) or not (0 if varying.padded else whole) <= length <= whole:
            raise ValueError(f"its Length is {length}, but it has {whole:,}")
        cut.append(row[:length])
    return cut
