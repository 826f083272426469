"""Rows of different lengths."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from fastrec._schema.dtypes import Array


class Ragged:
    """Rows of different lengths: row `i` is `values[row_splits[i] : row_splits[i + 1]]`.

    `len`, indexing and iteration go by row. `values` is an array or another Ragged.
    """

    __module__ = "fastrec"
    __slots__ = ("row_splits", "values")

    def __init__(self, values: Any, row_splits: Any) -> None:
        self.values = values
        self.row_splits = row_splits

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, row: int | slice) -> Any:
        if isinstance(row, slice):
            rows = range(len(self))[row]
            if rows.step != 1:
                raise ValueError("a Ragged can only be sliced in steps of 1")
            splits = self.row_splits[rows.start : rows.start + len(rows) + 1]
            return type(self)(self.values[splits[0] : splits[-1]], splits - splits[0])
        if not -len(self) <= operator.index(row) < len(self):
            raise IndexError(f"row {row} is out of range for {len(self)} rows")
        row %= len(self)
        return self.values[self.row_splits[row] : self.row_splits[row + 1]]

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:stop] for start, stop in pairwise(self.row_splits.tolist()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.row_splits)

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, row_splits={self.row_splits!r})"

    def tolist(self) -> list[Any]:
        """The rows as nested lists."""
        return [row.tolist() for row in self]


def nest(make: Callable[[Any, Any], Any], values: Any, *splits: Any) -> Any:
    """Builds `make(values, row_splits)` from the inside out. The splits come outermost first."""
    for row_splits in reversed(splits):
        values = make(values, row_splits)
    return values


def unnest(output: Any) -> list[Any]:
    """The inverse of `nest`: the innermost values, and then the splits from the outermost in."""
    splits = []
    while isinstance(output, Ragged):
        splits.append(output.row_splits)
        output = output.values
    return [output, *splits]


def map_arrays(function: Callable[[Any], Any], output: Any, kind: type[Ragged] = Ragged) -> Any:
    """Applies `function` to an array, or to each array in a Ragged."""
    if isinstance(output, Ragged):
        return kind(map_arrays(function, output.values, kind), function(output.row_splits))
    return function(output)


def splits_of(lengths: Any) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits
