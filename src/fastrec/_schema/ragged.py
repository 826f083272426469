"""Rows of different lengths."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from fastrec._schema.dtypes import Array, convert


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

    def __getitem__(self, rows: Any) -> Any:
        """One row, or a Ragged of the rows that a slice, an index array or a mask picks."""
        if isinstance(rows, slice) and (chosen := range(len(self))[rows]).step == 1:
            splits = self.row_splits[chosen.start : chosen.start + len(chosen) + 1]
            return type(self)(self.values[splits[0] : splits[-1]], splits - splits[0])
        if isinstance(rows, tuple):
            raise TypeError("a Ragged takes one index. Write ragged[i][j], or use to_padded(0).")
        if isinstance(rows, slice) or np.ndim(rows):
            return self._take(rows if isinstance(rows, slice) else _on_host(rows))
        row = operator.index(rows)
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row} is out of range for {len(self)} rows")
        row %= len(self)
        return self.values[self.row_splits[row] : self.row_splits[row + 1]]

    def _take(self, rows: Array | slice) -> Ragged:
        if isinstance(rows, np.ndarray):
            if rows.ndim != 1:
                raise IndexError(f"rows are picked by one dimension, not by the shape {rows.shape}")
            rows = rows if rows.size or rows.dtype == bool else rows.astype(np.int64)
        splits = _on_host(self.row_splits)
        starts, lengths = splits[:-1][rows], np.diff(splits)[rows]
        values = self.values[indices_of(starts, lengths)]
        return type(self)(values, _like(self.row_splits, splits_of(lengths).astype(splits.dtype)))

    def lengths(self) -> Any:
        """The length of each row."""
        return self.row_splits[1:] - self.row_splits[:-1]

    def to_padded(self, value: Any) -> Any:
        """A dense array, with `value` after each row up to the longest, at every level."""
        values = self.values.to_padded(value) if isinstance(self.values, Ragged) else self.values
        splits = _on_host(self.row_splits)
        lengths = np.diff(splits)
        filled = np.arange(lengths.max(initial=0)) < lengths[:, None]
        shape, items = (*filled.shape, *values.shape[1:]), values[splits[0] : splits[-1]]
        if hasattr(values, "new_full"):  # PyTorch.
            padded = values.new_full(shape, value)
        else:
            padded = np.empty(shape, values.dtype)
            try:
                padded[...] = convert(value, padded.dtype)
            except ValueError as error:
                raise ValueError(f"cannot pad with {value!r:.60}: {error}") from None
        padded[filled] = items
        return padded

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


def indices_of(starts: Array, lengths: Array) -> Array:
    """The ranges with these starts and lengths, end to end."""
    splits = splits_of(lengths)
    indices: Array = np.repeat(starts - splits[:-1], lengths)
    indices += np.arange(splits[-1])
    return indices


def _on_host(array: Any) -> Array:
    """An adapter's Ragged holds that framework's arrays."""
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array)


def _like(model: Any, array: Array) -> Any:
    return model.new_tensor(array) if hasattr(model, "new_tensor") else array
