"""The specs by which a function's results are stored, and come back as they were."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastrec._base.text import listing, quote, show
from fastrec._schema.composites import Nested
from fastrec._schema.dtypes import BYTES, Array, DType, name_of
from fastrec._schema.ragged import Ragged, nest, splits_of, unnest
from fastrec._schema.specs import Fixed, Raw, Spec, Tensor, VarLen
from fastrec._schema.tree import arrays_of, flatten_dicts


class Form(NamedTuple):
    """What an output is in every batch."""

    dtype: DType
    shape: tuple[int, ...]  # Of a row, or of a Ragged's item.
    ragged_rank: int

    def __str__(self) -> str:
        return "a Ragged of " * self.ragged_rank + f"{name_of(self.dtype)} of shape {self.shape}"

    def spec(self, path: str, pad: Any = None) -> Spec:
        dtype: Any = "bytes" if self.dtype == BYTES else self.dtype
        if pad is not None and self.ragged_rank != 1:
            raise ValueError(
                f"pad= is for outputs whose length varies, and {quote(path)} is {self}"
            )
        fits_a_list = self.dtype.kind in "biuO" or self.dtype == np.float32
        reinterpret = self.dtype == np.uint64
        if not self.ragged_rank:
            if self.dtype == BYTES or (fits_a_list and not self.shape):
                return Fixed(dtype, self.shape, reinterpret=reinterpret)
            return Raw(dtype, self.shape)
        spec: Spec
        if fits_a_list:
            spec = VarLen(dtype, self.shape, pad=pad, reinterpret=reinterpret)
        else:  # A list of floats would round these.
            spec = Tensor(dtype, (-1, *self.shape), pad=pad)
        keys = [f"{path}/row_lengths_{level}" for level in range(1, self.ragged_rank)]
        return Nested(spec, row_lengths=keys) if keys else spec


def outputs_of(result: Any) -> dict[str, Any]:
    """Arrays and Raggeds, by their paths. A list of lists or of arrays becomes a Ragged."""
    if not isinstance(result, Mapping) or not result:
        raise TypeError(
            f"cache's function must return a dict of arrays, Raggeds or lists, not {show(result)}"
        )
    outputs = {path: _as_leaf(path, rows) for path, rows in flatten_dicts(result).items()}
    if len({len(rows) for rows in outputs.values()}) > 1:
        found = listing(f"{quote(path)} has {len(rows):,}" for path, rows in outputs.items())
        raise ValueError(f"all that cache's function returns needs the same rows, but {found}")
    return outputs


def _as_leaf(path: str, rows: Any) -> Any:
    if isinstance(rows, np.ndarray) and rows.dtype == object and rows.ndim == 1:
        rows = list(rows) if len(rows) else rows
    if isinstance(rows, np.ma.MaskedArray):
        raise TypeError(f"{quote(path)} has a mask, which a cache would lose. Fill it first.")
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
        values = _as_leaf(path, list(itertools.chain.from_iterable(rows)))
    else:
        filled = [_as_leaf(path, row) for row in rows if len(row)]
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


def has_values(leaf: Any) -> bool:
    """Without any, a list does not tell its dtype."""
    return len(unnest(leaf)[0]) > 0


def conformed(outputs: dict[str, Any], forms: Mapping[str, Form]) -> dict[str, Any]:
    """Raises unless they have these forms."""
    if outputs.keys() != forms.keys():
        raise ValueError(
            f"cache's function has returned {listing(map(quote, forms))}, and now "
            f"{listing(map(quote, outputs))}. Make it return the same outputs for every batch."
        )
    for path, form in forms.items():
        if not has_values(leaf := outputs[path]):
            splits = list(unnest(leaf)[1:])
            splits += [np.zeros(1, np.int64)] * (form.ragged_rank - len(splits))
            outputs[path] = nest(Ragged, np.empty((0, *form.shape), form.dtype), *splits)
        elif form_of(leaf) != form:
            raise ValueError(
                f"cache's function has returned {quote(path)} as {form}, and now as "
                f"{form_of(leaf)}. Give it one dtype. For rows whose lengths vary, return a list "
                "or a Ragged, and no padding."
            )
    return outputs
