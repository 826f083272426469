"""The specs by which a function's results are stored, and come back as they were."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastrec._base.text import listing, quote, show
from fastrec._schema.composites import Nested
from fastrec._schema.dtypes import BYTES
from fastrec._schema.ragged import Ragged, nest, unnest
from fastrec._schema.returned import Form, as_leaf, form_of
from fastrec._schema.specs import Fixed, Raw, Spec, Tensor, VarLen
from fastrec._schema.tree import flatten_dicts


def spec_for(form: Form, path: str, pad: Any = None) -> Spec:
    dtype: Any = "bytes" if form.dtype == BYTES else form.dtype
    if pad is not None and form.ragged_rank != 1:
        raise ValueError(f"pad= is for outputs whose length varies, and {quote(path)} is {form}")
    fits_a_list = form.dtype.kind in "biuO" or form.dtype == np.float32
    reinterpret = form.dtype == np.uint64
    if not form.ragged_rank:
        if form.dtype == BYTES or (fits_a_list and not form.shape):
            return Fixed(dtype, form.shape, reinterpret=reinterpret)
        return Raw(dtype, form.shape)
    spec: Spec
    if fits_a_list:
        spec = VarLen(dtype, form.shape, pad=pad, reinterpret=reinterpret)
    else:  # A list of floats would round these.
        spec = Tensor(dtype, (-1, *form.shape), pad=pad)
    keys = [f"{path}/row_lengths_{level}" for level in range(1, form.ragged_rank)]
    return Nested(spec, row_lengths=keys) if keys else spec


def outputs_of(result: Any) -> dict[str, Any]:
    """Arrays and Raggeds, by their paths. A list of lists or of arrays becomes a Ragged."""
    if not isinstance(result, Mapping) or not result:
        raise TypeError(
            f"cache's function must return a dict of arrays, Raggeds or lists, not {show(result)}"
        )
    outputs = {path: as_leaf(path, rows) for path, rows in flatten_dicts(result).items()}
    if len({len(rows) for rows in outputs.values()}) > 1:
        found = listing(f"{quote(path)} has {len(rows):,}" for path, rows in outputs.items())
        raise ValueError(f"all that cache's function returns needs the same rows, but {found}")
    return outputs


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
