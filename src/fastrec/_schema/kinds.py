"""Chooses the kind of list for values that have no spec, and notices when a key's kind changes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrec._base.errors import warn
from fastrec._base.text import quote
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
            _check_exact(cell)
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
        _check_exact(items)
    return items.astype(np.float64)


def _check_exact(values: Array) -> None:
    if (integer := rounded_integer(values, convert(values, _FLOAT32))) is not None:
        raise ValueError(
            f"it mixes integers and floats, and a FloatList would round {integer}. Pass only "
            'integers, or only floats. A schema with Raw("float64", ...) keeps more digits.'
        )


def _kind_of(values: Array) -> Kind:
    if values.dtype == object and values.size == 0:
        return Kind.NONE
    return Kind.BYTES if values.dtype.kind in "OSU" else Kind.of(values.dtype)


class KindWatch:
    """Warns once of each key that gets values of two kinds in a file. Threads may share it."""

    def __init__(self) -> None:
        self.first: dict[bytes, Kind] = {}  # The core's DictEncoder reads it.
        self._warned: set[bytes] = set()

    def see(self, key: bytes, kind: Kind) -> None:
        first = self.first.setdefault(key, kind)
        if first != kind and key not in self._warned:
            warn(
                f"{quote(key, 200)} is {kind.list_name} here, but {first.list_name} in an earlier "
                "record, and no spec reads both. Give its values one type (1.0 for 1 among "
                "floats), or give the Writer a schema."
            )
            self._warned.add(key)  # Not before: a warning that is raised keeps the record out.
