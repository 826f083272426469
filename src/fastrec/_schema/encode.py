"""Turns Python values into the columns that the core writes as Examples."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.errors import SchemaError
from fastrec._base.text import decode_key, encode_key, quote
from fastrec._schema.columns import Column, Schema, Varying
from fastrec._schema.dtypes import BYTES, Array, Kind, convert, objects
from fastrec._schema.ragged import Ragged, splits_of
from fastrec._schema.specs import format_shape
from fastrec._schema.tree import flatten_dicts


class Lists(NamedTuple):
    """See EncoderColumn in cpp/proto/encoder.h."""

    key: bytes
    kind: Kind
    values: Any
    cell_splits: Array
    timestep_splits: Array | None = None


def encode_batch(batch: Mapping[str, Any], schema: Schema | None) -> bytes:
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
    sizes = {len(rows) for rows in batch.values()}
    if len(sizes) > 1:
        found = ", ".join(f"{quote(name)} has {len(rows)}" for name, rows in batch.items())
        raise ValueError(f"all values of a batch need the same number of rows: {found}")
    return encode_rows(batch, schema, sizes.pop() if sizes else 0)


def encode_rows(batch: Mapping[str, Any], schema: Schema | None, rows: int) -> bytes:
    columns = {column.name: column for column in schema.columns} if schema else {}
    lengths = {
        schema.columns[column.length_of].name: batch[name]
        for name, column in columns.items()
        if schema and column.encoding == _core.Encoding.LENGTH and name in batch
    }
    written: dict[tuple[bytes, bool], Lists] = {}
    for name in {**columns, **batch}:
        if not isinstance(name, str | bytes):
            raise TypeError(f"a feature's key must be a string, not {name!r}")
        try:
            _check_splits(batch.get(name))
            if schema is None:
                made = [_guess(name, batch[name])]
            elif name not in columns:
                raise ValueError("the schema has no such output")
            else:
                made = _follow(columns[name], batch.get(name), lengths.get(name))
            for lists in made:
                known = written.setdefault((lists.key, lists.timestep_splits is None), lists)
                if known is not lists and not _equal(known, lists):
                    raise ValueError(
                        f"it gives {quote(lists.key)} other values than another output"
                    )
        except ValueError as error:
            key = decode_key(encode_key(name))
            raise SchemaError(f"cannot write {quote(name)}: {error}", feature=key) from None
    return _core.encode(list(written.values()), rows)


def _equal(one: Any, other: Any) -> bool:
    return all(map(np.array_equal, one[1:], other[1:]))


def _check_splits(rows: Any) -> None:
    if isinstance(rows, Ragged):
        splits = np.asarray(rows.row_splits)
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
    for row, length in zip(rows, lengths, strict=True):
        whole = _length(row, varying)
        if not (0 if varying.padded else whole) <= length <= whole:
            raise ValueError(f"its Length is {length}, but it has {whole:,}")
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]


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
    cells = rows if _is_dense(rows) and rows.dtype != object else [_as_array(row) for row in rows]
    kinds = {_kind_of(c) for c in ([cells] if isinstance(cells, np.ndarray) else cells)} - {
        Kind.NONE
    }
    if Kind.BYTES in kinds and len(kinds) > 1:
        raise ValueError("it mixes strings and numbers")
    return _lists(encode_key(name), min(kinds, default=Kind.NONE), cells)


def _as_array(row: Any) -> Array:
    if hasattr(row, "numpy"):
        row = row.numpy()
    if isinstance(row, np.ndarray) and row.dtype != object:
        return row
    items = objects(row)
    if all(isinstance(item, int | np.integer | np.bool_) for item in items.flat):
        return convert(items, np.dtype(np.int64)) if items.size else items
    if all(isinstance(item, int | float | np.integer | np.floating) for item in items.flat):
        return items.astype(np.float64)
    return convert(items, BYTES)


def _kind_of(values: Array) -> Kind:
    if values.dtype == object and values.size == 0:
        return Kind.NONE
    return Kind.BYTES if values.dtype.kind in "OSU" else Kind.of(values.dtype)


def _follow(column: Column, rows: Any, lengths: Any) -> list[Lists]:
    """The column's feature, and one for each named dimension."""
    if column.encoding == _core.Encoding.LENGTH:
        return []
    if rows is None:
        if column.default or column.free or (column.sequence and not column.required):
            return []
        raise ValueError("it has no value, and the spec has no default")
    if lengths is not None:
        rows = _without_padding(column, rows, lengths)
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
        pack = _raw if column.encoding == _core.Encoding.RAW else _tensor_proto
        packed = np.empty(len(cells), object)
        packed[:] = [pack(column, np.asarray(cell, column.dtype)) for cell in cells]
        made = [_lists(column.key, Kind.BYTES, packed, steps)]
    for axis, key in enumerate(column.shape):
        if isinstance(key, bytes):
            sizes = np.array([np.shape(cell)[axis] for cell in cells], np.int64)
            made.append(_lists(key, Kind.INT64, sizes if steps is None else _per_row(sizes, steps)))
    return made


def _cells(column: Column, rows: Any) -> Any:
    """An array with a cell in each row where the input is one, or else a list of arrays."""
    if not column.sequence:
        return (
            convert(rows, column.dtype) if _is_dense(rows) else [_cell(column, row) for row in rows]
        )
    if isinstance(rows, Ragged) and _is_dense(rows.values):
        return convert(rows.values, column.dtype)
    if len(rows) and all(_is_dense(row) and row.shape[1:] == rows[0].shape[1:] for row in rows):
        return np.concatenate([convert(row, column.dtype) for row in rows])
    return [_cell(column, step) for row in rows for step in row]


def _cell(column: Column, values: Any) -> Array:
    cell = convert(values, column.dtype)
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


def _raw(column: Column, cell: Array) -> bytes:
    return (cell.byteswap() if column.big_endian else cell).tobytes()


def _tensor_proto(column: Column, cell: Array) -> bytes:
    sizes = b"".join(_field(2, b"\x08" + _varint(size) if size else b"") for size in cell.shape)
    if column.dtype == BYTES:
        values = b"".join(_field(8, string) for string in cell.flat)
    else:
        values = _field(4, cell.tobytes()) if cell.size else b""
    return b"\x08" + _varint(column.type_code) + _field(2, sizes) + values


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
