"""What a user's function returns, as arrays and Raggeds with exactly its values."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastrec._base.text import listing, quote, show
from fastrec._schema.dtypes import Array, DType, name_of
from fastrec._schema.ragged import Ragged, nest, splits_of, unnest
from fastrec._schema.tree import arrays_of


class Form(NamedTuple):
    """What an output is in every batch."""

    dtype: DType
    shape: tuple[int, ...]  # Of a row, or of a Ragged's item.
    ragged_rank: int

    def __str__(self) -> str:
        return "a Ragged of " * self.ragged_rank + f"{name_of(self.dtype)} of shape {self.shape}"


def as_leaf(path: str, rows: Any) -> Any:
    """A list of lists or of arrays becomes a Ragged."""
    if isinstance(rows, np.ndarray) and rows.dtype == object and rows.ndim == 1:
        rows = list(rows) if len(rows) else rows
    if isinstance(rows, np.ma.MaskedArray):
        raise TypeError(f"{quote(path)} has a mask, which would be lost. Fill it first.")
    if isinstance(rows, list | tuple) and rows:
        rows = _ragged(path, rows) if _is_list(rows[0]) else _scalars(path, rows)
    leaf = nest(Ragged, *arrays_of(path, rows))
    if not isinstance(leaf, Ragged) and leaf.ndim == 0:
        raise TypeError(f"{quote(path)} needs a value for each row, not {show(rows)}")
    return leaf


def _is_list(row: Any) -> bool:
    return isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0


def _ragged(path: str, rows: Sequence[Any]) -> Ragged:
    if not all(map(_is_list, rows)):
        raise _not_alike(path, rows)
    if all(isinstance(row, list | tuple) for row in rows):
        values = as_leaf(path, list(itertools.chain.from_iterable(rows)))
    else:
        filled = [as_leaf(path, row) for row in rows if len(row)]
        if len(forms := set(map(form_of, filled))) > 1 or any(f.ragged_rank for f in forms):
            raise TypeError(f"the rows of {quote(path)} differ: {listing(map(str, forms))}")
        values = np.concatenate(filled or [np.empty(0)])
    return Ragged(values, splits_of(np.fromiter(map(len, rows), np.int64, len(rows))))


def _scalars(path: str, rows: Sequence[Any]) -> Array:
    """Exactly, or not at all."""
    kinds = set(map(type, rows))
    if all(issubclass(kind, str | bytes) for kind in kinds):
        return np.array(rows, object)
    with contextlib.suppress(OverflowError, ValueError):
        values = np.array(rows, np.int64 if kinds == {int} else None)
        is_exact = len(kinds) == 1 or all(
            a == b or a != a for a, b in zip(values.tolist(), rows, strict=True)
        )
        if values.dtype.kind not in "OSU" and is_exact:
            return values
    raise _not_alike(path, rows)


def _not_alike(path: str, rows: Sequence[Any]) -> TypeError:
    kinds = listing(sorted({type(row).__name__ for row in rows}))
    return TypeError(
        f"{quote(path)} has values of {kinds} that no one dtype holds exactly. Return an array of "
        "the dtype that you want, such as uint64, with a value or a list in every row."
    )


def form_of(leaf: Any) -> Form:
    values, *splits = unnest(leaf)
    return Form(values.dtype, values.shape[1:], len(splits))
