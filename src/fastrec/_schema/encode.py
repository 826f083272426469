"""Turns Python values into the columns that the core writes as Examples."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.errors import SchemaError, warn
from fastrec._base.text import decode_key, encode_key, quote
from fastrec._schema.columns import Column, Schema, Varying
from fastrec._schema.dtypes import BYTES, Array, Kind, convert, rounded_integer
from fastrec._schema.kinds import KindWatch, guess_kind
from fastrec._schema.missing import has_masked, is_missing, present_rows
from fastrec._schema.ragged import Ragged, nest, splits_of, unnest
from fastrec._schema.serialize import raw_bytes, tensor_proto
from fastrec._schema.specs import format_shape
from fastrec._schema.tree import flatten_dicts


class Lists(NamedTuple):
    """See EncoderColumn in cpp/proto/encoder.h."""

    key: bytes
    kind: Kind
    values: Any
    cell_splits: Array
    timestep_splits: Array | None = None

    def rows(self, start: int, stop: int) -> Lists:
        splits = [part for part in (self.timestep_splits, self.cell_splits) if part is not None]
        values, *splits = unnest(nest(Ragged, self.values, *splits)[start:stop])
        return Lists(self.key, self.kind, values, *reversed(splits))


class _Feature(NamedTuple):
    """What an output writes under one key."""

    output: str
    lists: Lists  # For the rows that have a value.
    present: Array | None  # Which rows those are, unless they are all.


def encode_batch(
    batch: Mapping[str, Any], schema: Schema | None, watch: KindWatch | None = None
) -> bytes:
    """Framed records, one for each row. A value of None leaves its feature out."""
    batch = {name: rows for name, rows in flatten_dicts(batch).items() if rows is not None}
    for name, rows in batch.items():
        if (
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
        found = ", ".join(f"{quote(name)} has {len(rows)}" for name, rows in batch.items())
        raise ValueError(f"all values of a batch need the same number of rows: {found}")
    return encode_rows(batch, schema, sizes.pop() if sizes else 0, watch)


def encode_rows(
    batch: Mapping[str, Any], schema: Schema | None, rows: int, watch: KindWatch | None = None
) -> bytes:
    features = list(_features(batch, schema))
    framed = b"".join(
        _core.encode(_one_for_each_key(same), count) for same, count in _stretches(features, rows)
    )
    if watch:
        for _, lists, _ in features:
            # An empty list is read as any kind, and feature lists have keys of their own.
            if len(lists.values) and lists.timestep_splits is None:
                watch.see(lists.key, lists.kind)
    return framed


def _features(batch: Mapping[str, Any], schema: Schema | None) -> Iterator[_Feature]:
    columns = {column.name: column for column in schema.columns} if schema else {}
    lengths = {
        schema.columns[column.length_of].name: batch[name]
        for name, column in columns.items()
        if schema and column.encoding == _core.Encoding.LENGTH and name in batch
    }
    for name in {**columns, **batch}:
        if not isinstance(name, str | bytes):
            raise TypeError(f"a feature's key must be a string, not {name!r}")
        column, rows, present = columns.get(name), batch.get(name), None
        try:
            if schema and not column:
                raise ValueError("the schema has no such output")
            if column and column.spec is None:  # It is not read from a feature.
                continue
            if rows is not None:
                _check_splits(rows)
                if column and name in lengths:
                    rows = _without_padding(column, rows, lengths[name])
                rows, present = present_rows(rows)
            if column and (rows is None or present is not None):
                _check_optional(column, present)
            if rows is None or (present is not None and not present.any()):
                continue
            for lists in _follow(column, rows) if column else [_guess(name, rows)]:
                yield _Feature(name, lists, present)
        except ValueError as error:
            raise _refusal(name, str(error)) from None


def _stretches(features: list[_Feature], rows: int) -> Iterator[tuple[list[_Feature], int]]:
    """Cuts the rows wherever a feature comes or goes, since the core gives each row all of them."""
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
                same.append(_Feature(output, lists.rows(first, done[at]), None))
        yield same, stop - start


def _one_for_each_key(features: Iterable[_Feature]) -> list[Lists]:
    written: dict[tuple[bytes, bool], Lists] = {}
    for output, lists, _ in features:
        known = written.setdefault((lists.key, lists.timestep_splits is None), lists)
        if known is not lists and not _equal(known, lists):
            raise _refusal(output, f"it gives {quote(lists.key)} other values than another output")
    return list(written.values())


def _refusal(name: str, reason: str) -> SchemaError:
    key = decode_key(encode_key(name))
    return SchemaError(f"cannot write {quote(name)}: {reason}", feature=key)


def _check_optional(column: Column, present: Array | None) -> None:
    if not (column.default or column.free or (column.sequence and not column.required)):
        where = "" if present is None or len(present) == 1 else f" in row {present.argmin():,}"
        why = "" if present is None else " (it is masked, None or NA)"
        if column.encoding == _core.Encoding.IMAGE:
            raise ValueError(f"it has no value{where}{why}. For an optional image, use Repeated")
        raise ValueError(f"it has no value{where}{why}, and the spec has no default")


def _equal(one: Any, other: Any) -> bool:
    return all(map(np.array_equal, one[1:], other[1:]))


def _check_splits(rows: Any) -> None:
    if isinstance(rows, Ragged):
        splits = np.asarray(rows.row_splits)
        if has_masked(rows.row_splits):
            raise ValueError("its row_splits are masked")
        if splits[0] != 0 or splits[-1] != len(rows.values) or (np.diff(splits) < 0).any():
            raise ValueError("row_splits must rise from 0 to the number of values")
        _check_splits(rows.values)


def _length(row: Any, varying: Varying) -> int:
    if isinstance(row, str | bytes | bytearray) or not isinstance(row, Sized):
        raise ValueError(f"it needs a list or an array, not {row!r:.40}")
    if varying.max_length is not None and len(row) > varying.max_length and not varying.truncate:
        raise ValueError(f"its length is {len(row):,}, over max_length={varying.max_length}")
    return len(row)


def _without_padding(column: Column, rows: Any, lengths: Any) -> list[Any]:
    varying = column.timesteps if column.sequence else column.cell
    cut: list[Any] = []
    for row, length in zip(rows, lengths, strict=True):
        is_list = isinstance(row, Sized) and getattr(row, "ndim", 1) > 0
        if (is_missing(length) or not is_list) and is_missing(row):
            cut.append(None)
            continue
        whole = _length(row, varying)
        if is_missing(length) or not (0 if varying.padded else whole) <= length <= whole:
            raise ValueError(f"its Length is {length}, but it has {whole:,}")
        cut.append(row[:length])
    return cut


def _is_dense(rows: Any) -> bool:
    return isinstance(rows, np.ndarray) and (rows.dtype != object or rows.ndim > 1)


def _lists(key: bytes, kind: Kind, cells: Any, timestep_splits: Array | None = None) -> Lists:
    """`cells` is an array with a cell in each row, or a list of arrays."""
    dtype = BYTES if kind <= Kind.BYTES else np.dtype(kind.dtype_name)
    if isinstance(cells, np.ndarray):
        splits = np.arange(len(cells) + 1) * math.prod(cells.shape[1:])
        values = convert(cells, dtype).ravel()
    else:
        splits = splits_of([cell.size for cell in cells])
        values = np.concatenate([np.empty(0, dtype), *(convert(c, dtype).ravel() for c in cells)])
    return Lists(key, kind, values, splits, timestep_splits)


def _guess(name: str, rows: Any) -> Lists:
    """With no schema, ints, floats and strings become the three kinds of list."""
    if isinstance(rows, Ragged) and isinstance(rows.values, Ragged):
        raise ValueError("a feature list needs a schema with Sequence")
    return _lists(encode_key(name), *guess_kind(rows))


def _follow(column: Column, rows: Any) -> list[Lists]:
    """The column's feature, and one for each named dimension."""
    if column.encoding == _core.Encoding.IMAGE:
        return _follow(_as_files(column, rows), rows)
    steps = splits_of([_length(row, column.timesteps) for row in rows]) if column.sequence else None
    cells = _cells(column, rows)
    samples = cells[:1] if isinstance(cells, np.ndarray) else cells
    for cell in samples:
        _check_shape(column, np.shape(cell) if column.shape or isinstance(cell, np.ndarray) else ())
        if column.free:
            _length(cell, column.cell)

    if column.encoding == _core.Encoding.LIST:
        made = [_lists(column.key, Kind.of(column.dtype), cells, steps)]
    else:
        pack = raw_bytes if column.encoding == _core.Encoding.RAW else tensor_proto
        packed = np.empty(len(cells), object)
        packed[:] = [pack(column, np.asarray(cell, column.dtype)) for cell in cells]
        made = [_lists(column.key, Kind.BYTES, packed, steps)]
    if column.repeated and steps is not None:
        made[0] = made[0]._replace(cell_splits=steps, timestep_splits=None)
    for axis, key in enumerate(column.shape):
        if isinstance(key, bytes):
            sizes = np.array([np.shape(cell)[axis] for cell in cells], np.int64)
            made.append(_lists(key, Kind.INT64, sizes if steps is None else _per_row(sizes, steps)))
    return made


def _as_files(column: Column, rows: Any) -> Column:
    """The column that writes an Image's values, which are files, as they are."""
    for row in rows:
        for value in row if column.sequence and np.iterable(row) else [row]:
            is_bytes = isinstance(value, bytes | bytearray)
            kind = _core.file_format(bytes(value[:64])) if is_bytes else None
            if kind in ("JPEG", "PNG"):
                continue
            cure = 'Encode pixels first, or write them with Raw("uint8", shape)'
            if kind:
                cure = 'Convert it, or write it with Fixed("bytes")'
            elif isinstance(value, str | os.PathLike):
                cure = "For a path, pass pathlib.Path(path).read_bytes()"
            found = f"{kind} data" if kind else f"this {type(value).__name__}"
            raise ValueError(f"{column.spec!r} takes a JPEG or PNG file, not {found}. {cure}.")
    return dataclasses.replace(column, encoding=_core.Encoding.LIST, dtype=BYTES, shape=())


def _cells(column: Column, rows: Any) -> Any:
    """An array with a cell in each row where the input is one, or else a list of arrays."""
    if not column.sequence:
        return _convert(column, rows) if _is_dense(rows) else [_cell(column, row) for row in rows]
    if isinstance(rows, Ragged) and _is_dense(rows.values):
        return _convert(column, rows.values)
    if len(rows) and all(_is_dense(row) and row.shape[1:] == rows[0].shape[1:] for row in rows):
        return np.concatenate([_convert(column, row) for row in rows])
    return [_cell(column, step) for row in rows for step in row]


def _convert(column: Column, values: Any) -> Array:
    converted = convert(values, column.dtype)
    if rounded_integer(values, converted) is not None:
        warn(  # Without the value, so that Python shows it only once.
            f"{quote(column.name)} has integers that {column.dtype} rounds. Give it a spec of "
            '"int64" to keep them, or pass floats if rounding is meant.'
        )
    return converted


def _cell(column: Column, values: Any) -> Array:
    cell = _convert(column, values)
    if column.free and cell.shape == (0,):
        return cell.reshape([0, *(s if isinstance(s, int) else 0 for s in column.shape[1:])])
    return cell


def _check_shape(column: Column, shape: tuple[int, ...]) -> None:
    fits = len(shape) == len(column.shape) and all(
        isinstance(wanted, bytes) or wanted in (-1, found)
        for wanted, found in zip(column.shape, shape, strict=False)
    )
    if not fits:
        raise ValueError(f"{column.spec!r} does not fit a value of shape {format_shape(shape)}")


def _per_row(sizes: Array, steps: Array) -> Array:
    """A named dimension is stored once in the context, for all steps of a record."""
    rows = [set(row.tolist()) or {0} for row in Ragged(sizes, steps)]
    if any(len(row) > 1 for row in rows):
        raise ValueError("a named dimension differs between the steps of one record")
    return np.array([row.pop() for row in rows], np.int64)
