"""Takes nested rows and Sparses apart, into the plain lists that a record stores."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from itertools import pairwise
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.text import listing, show
from fastrec._schema.column import RowPartition, SparseIndex
from fastrec._schema.dtypes import Array, convert, objects
from fastrec._schema.missing import has_masked
from fastrec._schema.ragged import Ragged, splits_of
from fastrec._schema.sparse import Sparse

_Cut = _core.PartitionKind
_INT64 = np.dtype(np.int64)

Keyed = list[tuple[bytes, list[Array]]]  # For each key, the integers of each row.


def check_splits(rows: Any) -> None:
    if isinstance(rows, Ragged):
        splits = np.asarray(rows.row_splits)
        if has_masked(rows.row_splits):
            raise ValueError("its row_splits are masked")
        if splits[0] != 0 or splits[-1] != len(rows.values) or (np.diff(splits) < 0).any():
            raise ValueError("row_splits must rise from 0 to the number of values")
        check_splits(rows.values)


def cut_apart(partitions: Sequence[RowPartition], rows: Any) -> tuple[list[Any], Keyed]:
    """Each row's innermost items, and what the partitions' features say about them."""
    items, keyed = list(rows), []
    for partition in partitions:
        peeled = [_peel(row) for row in items]
        items = [inner for inner, _ in peeled]
        stored = [_stored(partition, lengths) for _, lengths in peeled]
        if partition.kind not in (_Cut.UNIFORM_ROW_LENGTH, _Cut.EVEN_ROWS):
            keyed.append((partition.key, stored))
    return items, keyed


def _peel(rows: Any) -> tuple[Any, Array]:
    """The items of the rows, end to end, and how many each has."""
    if isinstance(rows, Ragged):
        check_splits(rows)
        return rows.values, np.asarray(rows.lengths(), np.int64)
    lengths = [len(_as_rows(row)) for row in _as_rows(rows)]
    return [item for row in rows for item in row], np.array(lengths, np.int64)


def _as_rows(value: Any) -> Any:
    is_string = isinstance(value, str | bytes | bytearray)
    if is_string or not isinstance(value, Sized) or getattr(value, "ndim", 1) == 0:
        raise ValueError(f"it needs one more level of lists around {show(value, 40)}")
    return value


def _stored(partition: RowPartition, lengths: Array) -> Array:
    """What the partition's feature holds for rows of these lengths, if it can describe them."""
    need = None
    match partition.kind:
        case _Cut.ROW_SPLITS:
            return splits_of(lengths)
        case _Cut.ROW_STARTS:
            return splits_of(lengths)[:-1]
        case _Cut.ROW_LIMITS:
            return splits_of(lengths)[1:]
        case _Cut.VALUE_ROW_IDS if not len(lengths) or lengths[-1]:
            return np.repeat(np.arange(len(lengths)), lengths)
        case _Cut.VALUE_ROW_IDS:
            need = "a last row that is not empty, for ValueRowIds to keep it"
        case _Cut.UNIFORM_ROW_LENGTH if (lengths != partition.size).any():
            need = f"rows of length {partition.size:,}"
        case _Cut.EVEN_ROWS if len(lengths) != partition.size or (lengths != lengths[0]).any():
            need = f"{partition.size:,} rows of one length"
    if need:
        found = f"the lengths are {listing(map(str, lengths))}" if len(lengths) else "it has none"
        raise ValueError(f"it needs {need}, but {found}")
    return lengths


def is_sparse(value: Any) -> bool:
    """A Sparse, or TensorFlow's like."""
    return hasattr(value, "dense_shape")


def sparse_rows(batch: Any) -> list[Sparse]:
    """A Sparse for each row of one whose first dimension is the batch's."""
    indices, values, shape = _checked(batch)
    order = np.argsort(indices[:, 0], kind="stable")
    bounds = np.searchsorted(indices[order, 0], np.arange(shape[0] + 1))
    picks = (order[start:stop] for start, stop in pairwise(bounds))
    return [Sparse(indices[pick, 1:], values[pick], shape[1:]) for pick in picks]


def sparse_parts(index: SparseIndex, rows: Any) -> tuple[list[Array], Keyed]:
    """Each row's values, and their indices along each axis."""
    parts = [_checked(row) for row in rows]
    for part in parts:
        if (shape := tuple(part.dense_shape.tolist())) != index.size:
            raise ValueError(f"a record's dense_shape must be {index.size}, not {shape}")
    keyed = [(key, [p.indices[:, axis] for p in parts]) for axis, key in enumerate(index.keys)]
    return [part.values for part in parts], keyed


def _checked(given: Any) -> Sparse:
    if not is_sparse(given):
        raise ValueError(f"it needs a Sparse(indices, values, dense_shape), not {show(given, 40)}")
    values = given.values.numpy() if hasattr(given.values, "numpy") else given.values
    if has_masked([given.indices, values]):
        raise ValueError("a Sparse takes no masked values. Leave them out of it.")
    values = values if isinstance(values, np.ndarray) else objects(values)
    indices, shape = convert(given.indices, _INT64), convert(given.dense_shape, _INT64)
    if shape.ndim != 1 or not shape.size or (shape < 0).any():
        raise ValueError(f"a dense_shape is a list of sizes, not {show(shape.tolist())}")
    indices = indices if indices.size else indices.reshape(0, len(shape))
    if values.ndim != 1 or indices.shape != (len(values), len(shape)):
        raise ValueError(
            f"a Sparse needs a list of values, and a row of {len(shape)} in indices for each, but "
            f"their shapes are {values.shape} and {indices.shape}"
        )
    if (outside := ((indices < 0) | (indices >= shape)).any(axis=1)).any():
        raise ValueError(
            f"the index {indices[outside][0].tolist()} is outside the dense_shape {shape.tolist()}"
        )
    return Sparse(indices, values, shape)
