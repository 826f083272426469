"""Turns one output's rows into the lists that its features hold."""

from __future__ import annotations

import dataclasses
import math
import operator
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sized
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.text import count, encode_key, show
from fastrec._schema.column import Column, Element, Varying
from fastrec._schema.dtypes import BYTES, Array, Kind, convert, is_bytes, rounded_integer
from fastrec._schema.ragged import Ragged, nest, splits_of, unnest
from fastrec._schema.rare_images import RARE_FORMATS
from fastrec._schema.specs import format_shape
from fastrec._schema.structures import cut_apart, sparse_parts
from fastrec._write.kinds import guess_kind
from fastrec._write.serialize import serialized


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


@dataclasses.dataclass(frozen=True)
class Typed:
    """Rows whose kind and gaps are known, as Arrow's are, so that no value needs a look."""

    rows: Any  # An array or a Ragged of those that have a value. Strings are all `bytes`.
    present: Array | None
    kind: Kind

    def __len__(self) -> int:
        return len(self.rows if self.present is None else self.present)

    def __iter__(self) -> Iterator[Any]:
        rows = iter(self.rows)
        return rows if self.present is None else (next(rows) if p else None for p in self.present)

    def lists(self, name: str) -> Lists:
        """With no schema, a list is a feature's values, and a list of lists is a feature list."""
        values, *splits = unnest(self.rows)
        if self.kind > Kind.BYTES:
            values = values.astype(self.kind.dtype_name, copy=False)
        splits = splits or [np.arange(len(values) + 1)]
        return Lists(encode_key(name), self.kind, values, *reversed(splits))


class Claim(NamedTuple):
    """A size that a row's integer list must have at some position, for a dimension."""

    key: bytes
    row: int
    position: int
    size: int


def length_of(row: Any, varying: Varying) -> int:
    if isinstance(row, str | bytes | bytearray | Mapping) or not isinstance(row, Sized):
        raise ValueError(f"it needs a list or an array, not {row!r:.40}")
    if (
        varying.max_length is not None
        and len(row) > varying.max_length
        and not (varying.truncate or varying.exact)
    ):
        raise ValueError(f"its length is {len(row):,}, over max_length={varying.max_length}")
    if varying.exact and len(row) != varying.max_length:
        raise ValueError(f"it has {count(len(row), 'step')}, not length={varying.max_length}")
    return len(row)


def _is_dense(rows: Any) -> bool:
    return isinstance(rows, np.ndarray) and (
        rows.dtype != object or rows.ndim > 1 or is_bytes(rows)
    )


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


def guessed_lists(name: str, rows: Any) -> Lists:
    """With no schema, ints, floats and strings become the three kinds of list."""
    if isinstance(rows, Ragged) and isinstance(rows.values, Ragged):
        raise ValueError("a feature list needs a schema with Sequence")
    if isinstance(rows, Ragged) and _is_vectorial(rows):
        return _cut(_lists(encode_key(name), *guess_kind(rows.values)), rows)
    return _lists(encode_key(name), *guess_kind(rows))


def _is_vectorial(rows: Ragged) -> bool:
    """Whether its values can be converted all at once, with the same result as row by row."""
    values, *splits = unnest(rows)
    return (
        type(values) is np.ndarray
        and values.size > 0
        and (values.dtype != object or is_bytes(values))
        and all(type(part) is np.ndarray and part.dtype.kind == "i" for part in splits)
    )


def _cut(items: Lists, rows: Ragged) -> Lists:
    """Joins lists that hold one item each into those of the rows, or of their steps."""
    _, *steps, splits = unnest(rows)
    timestep_splits = steps[0].astype(np.int64) if steps else None
    return items._replace(cell_splits=items.cell_splits[splits], timestep_splits=timestep_splits)


def _fits_as_it_is(column: Column, rows: Ragged) -> bool:
    """Whether no row needs a look of its own."""
    values, *splits = unnest(rows)
    levels = [column.timesteps] * column.sequence + [column.cell]
    return (
        column.is_one_list
        and column.free
        and not column.repeated
        and len(splits) == len(levels)
        and _is_vectorial(rows)
        and values.shape[1:] == column.shape[1:]
        and all(
            not level.exact
            and (level.max_length is None or np.diff(part).max() <= level.max_length)
            for level, part in zip(levels, splits, strict=True)
        )
    )


def lists_of(column: Column, rows: Any) -> tuple[list[Lists], list[Claim]]:
    """The features that the column reads, and its claims on lists that hold dimensions."""
    if isinstance(rows, Ragged) and _fits_as_it_is(column, rows):
        return [_cut(_lists(column.key, column.kind, _convert(column, unnest(rows)[0])), rows)], []
    if column.sparse:
        values, indices = sparse_parts(column.sparse, rows)
        made, _ = lists_of(dataclasses.replace(column, sparse=None), values)
        return made + [_lists(key, Kind.INT64, cells) for key, cells in indices], []
    if column.partitions:
        return _partitioned(column, rows)
    if column.encoding == _core.Encoding.IMAGE:
        return lists_of(_as_files(column, rows), rows)
    steps = (
        splits_of([length_of(row, column.timesteps) for row in rows]) if column.sequence else None
    )
    cells = _cells(column, rows)
    samples = cells[:1] if isinstance(cells, np.ndarray) else cells
    for cell in samples:
        _check_shape(column, np.shape(cell) if column.shape or isinstance(cell, np.ndarray) else ())
        if column.free:
            length_of(cell, column.cell)

    if column.reinterpret:
        cells = _each(cells, lambda values: values.view(np.int64))
    if column.stacked:
        made = [
            _lists(key, column.kind, _each(cells, operator.itemgetter((..., at))))
            for at, key in enumerate(column.stacked)
        ]
    elif column.encoding == _core.Encoding.LIST:
        made = [_lists(column.key, column.kind, cells, steps)]
    else:
        packed = serialized(column, cells)
        if column.compressed:
            packed[:] = [zlib.compress(value) for value in packed]
        made = [_lists(column.key, Kind.BYTES, packed, steps)]
    if column.repeated and steps is not None:
        made[0] = made[0]._replace(cell_splits=steps, timestep_splits=None)
    for axis, key in enumerate(column.shape):
        if isinstance(key, bytes):
            sizes = np.array([np.shape(cell)[axis] for cell in cells], np.int64)
            made.append(_lists(key, Kind.INT64, sizes if steps is None else _per_row(sizes, steps)))
    return made, _claims(column, cells, steps)


def _each(cells: Any, function: Callable[[Array], Array]) -> Any:
    return function(cells) if isinstance(cells, np.ndarray) else [function(c) for c in cells]


def _claims(column: Column, cells: Any, steps: Array | None) -> list[Claim]:
    elements = [(axis, size) for axis, size in enumerate(column.shape) if isinstance(size, Element)]
    if not elements:
        return []
    bounds = range(len(cells) + 1) if steps is None else steps.tolist()
    return [
        Claim(key, row, position + stride * step, np.shape(cell)[axis])
        for row, (start, stop) in enumerate(pairwise(bounds))
        for step, cell in enumerate(cells[start:stop])
        for axis, (key, position, stride) in elements
    ]


def _partitioned(column: Column, rows: Any) -> tuple[list[Lists], list[Claim]]:
    """The innermost items as a plain column has them, and a feature for each partition's key."""
    steps = None
    if column.timesteps.partitions:
        items, cuts = cut_apart(column.timesteps.partitions, rows)
        plain = dataclasses.replace(column, timesteps=column.timesteps._replace(partitions=()))
    else:
        if column.sequence:
            steps = splits_of([length_of(row, column.timesteps) for row in rows])
            rows = [step for row in rows for step in row]
        items, cuts = cut_apart(column.cell.partitions, rows)
        if steps is not None:
            items = [items[start:stop] for start, stop in pairwise(steps)]
        plain = dataclasses.replace(column, cell=column.cell._replace(partitions=()))
    made, claims = lists_of(plain, items)
    return made + [_lists(key, Kind.INT64, cells, steps) for key, cells in cuts], claims


def _as_files(column: Column, rows: Any) -> Column:
    """The column that writes an Image's values, which are files, as they are."""
    for row in rows:
        for value in row if column.sequence and np.iterable(row) else [row]:
            is_file = isinstance(value, bytes | bytearray)
            kind = _core.file_format(bytes(value[:64])) if is_file else None
            if kind in ("JPEG", "PNG", *RARE_FORMATS):
                continue
            cure = 'Encode pixels first, or write them with Raw("uint8", shape)'
            if kind:
                cure = 'Convert it, or write it with Fixed("bytes")'
            elif isinstance(value, str | os.PathLike):
                cure = "For a path, pass pathlib.Path(path).read_bytes()"
            found = f"{kind} data" if kind else f"this {type(value).__name__}"
            raise ValueError(f"{column.spec!r} takes an image file, not {found}. {cure}.")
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
    stored = converted
    if column.encoding == _core.Encoding.LIST and column.dtype == np.float64:
        stored = convert(converted, np.dtype(np.float32))
    if (integer := rounded_integer(values, stored)) is not None:
        raise ValueError(
            f'{stored.dtype} would round {integer}. Give it a spec of "int64" to keep it, or cast '
            f"it to {stored.dtype} if rounding is meant."
        )
    return converted


def _cell(column: Column, values: Any) -> Array:
    cell = _convert(column, values)
    if column.free and cell.shape == (0,):
        return cell.reshape([0, *(s if isinstance(s, int) else 0 for s in column.shape[1:])])
    return cell


def _check_shape(column: Column, shape: tuple[int, ...]) -> None:
    fits = len(shape) == len(column.shape) and all(
        isinstance(wanted, bytes | Element) or wanted in (-1, found)
        for wanted, found in zip(column.shape, shape, strict=False)
    )
    if not fits:
        spec = show(column.spec)
        if column.stacked:
            spec = f"a Stack of {len(column.stacked):,} times {spec}"
        raise ValueError(f"{spec} does not fit a value of shape {format_shape(shape)}")


def _per_row(sizes: Array, steps: Array) -> Array:
    """A named dimension is stored once in the context, for all steps of a record."""
    rows = [set(row.tolist()) or {0} for row in Ragged(sizes, steps)]
    if any(len(row) > 1 for row in rows):
        raise ValueError("a named dimension differs between the steps of one record")
    return np.array([row.pop() for row in rows], np.int64)
