"""Chooses the kind of list for values that have no spec."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrec._schema.dtypes import BYTES, Array, Kind, convert, is_bytes, objects, rounded_integer

_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (*_INTEGERS, float, np.floating)
_FLOAT32 = np.dtype(np.float32)


def guess_kind(rows: Any) -> tuple[Kind, Any]:
    """The kind that holds all rows, and the rows as one array or as a list of arrays."""
    if isinstance(rows, np.ndarray) and (rows.dtype != object or is_bytes(rows)):
        return _kind_of(rows), rows
    cells = [_as_array(row) for row in rows]
    # An empty row has no say while another has values: numpy makes `np.array([])` of floats.
    deciding = [cell for cell in cells if cell.size] or cells
    kinds = set(map(_kind_of, deciding)) - {Kind.NONE}
    if Kind.BYTES in kinds and len(kinds) > 1:
        raise ValueError("it mixes strings and numbers")
    if len(kinds) > 1:
        for cell in deciding:
            as_floats(cell)
    return min(kinds, default=Kind.NONE), [cell if cell.size else objects([]) for cell in cells]


def _as_array(row: Any) -> Array:
    if hasattr(row, "numpy"):
        row = row.numpy()
    if isinstance(row, np.ndarray) and row.dtype != object:
        return row
    items = objects(row)
    types = set(map(type, items.flat))
    if all(issubclass(each, _INTEGERS) for each in types):
        return convert(items, np.dtype(np.int64)) if items.size else items
    if not all(issubclass(each, _NUMBERS) for each in types):
        return convert(items, BYTES)
    if any(issubclass(each, _INTEGERS) for each in types):
        as_floats(items)
    return items.astype(np.float64)


def as_floats(values: Array) -> Array:
    """For integers that share a key with floats. None may be rounded."""
    floats = convert(values, _FLOAT32)
    if (integer := rounded_integer(values, floats)) is not None:
        raise ValueError(
            f"it mixes integers and floats, and a FloatList would round {integer}. Pass only "
            'integers, or only floats. A schema with Raw("float64", ...) keeps more digits.'
        )
    return floats


def _kind_of(values: Array) -> Kind:
    if values.dtype == object and values.size == 0:
        return Kind.NONE
    return Kind.BYTES if values.dtype.kind in "OSU" else Kind.of(values.dtype)
