"""Makes one batch of those of a mix's sources."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastrec._base.text import listing, quote, show
from fastrec._schema.dtypes import Array, name_of
from fastrec._schema.ragged import Ragged, nest, splits_of
from fastrec._schema.tree import Tree, arrays_of, named_leaves, rebuild, sparse_nodes


def rows_in(batch: Tree) -> int:
    if sparse_nodes(batch):
        raise TypeError("a Sparse has no rows to mix. Read it as a VarLen, or map only the mix.")
    sizes = {
        name: len(leaf) if isinstance(leaf, Ragged) or getattr(leaf, "shape", None) else None
        for name, leaf in named_leaves(batch)
    }
    if len(set(sizes.values())) != 1 or (rows := next(iter(sizes.values()))) is None:
        found = listing(f"{quote(name)} has {size or 'none'}" for name, size in sizes.items())
        raise ValueError(
            "each output of a mix's source must be an array or a Ragged with the same rows, but "
            f"{found or 'it has none'}. For anything else, use a map of the mix."
        )
    return rows


def joined(batches: Mapping[Any, Tree], order: Array, pads: Mapping[str, Any]) -> Tree:
    """The rows of all, which are by their sources' names, in this order.

    Outputs in `pads` may differ in their lengths. A pad of None stands for several.
    """
    (name, first), *others = batches.items()
    leaves = {path: [arrays_of(path, leaf)] for path, leaf in named_leaves(first)}
    for path in leaves.keys() & pads.keys():
        if pads[path] is None and others:
            raise ValueError(
                f"{quote(path)} is padded to its batch's longest row, but not with the same value "
                "in every source's schema. Give it one pad in all, a max_length, or no pad."
            )
    for other, batch in others:
        theirs = dict(named_leaves(batch))
        if theirs.keys() != leaves.keys():
            raise ValueError(
                f"source {show(name)} gives {listing(map(quote, leaves))}, but source "
                f"{show(other)} gives {listing(map(quote, theirs))}. Make their maps agree."
            )
        for path, parts in leaves.items():
            parts.append(arrays_of(path, theirs[path]))
            ours, its = (_form(arrays, path in pads) for arrays in (parts[0], parts[-1]))
            if ours != its:
                raise ValueError(
                    f"{quote(path)} is {ours} in source {show(name)}, but {its} in source "
                    f"{show(other)}. Make their maps agree, and give a length that varies a "
                    "max_length or no pad."
                )
    whole = (concatenated(parts, pads.get(path)) for path, parts in leaves.items())
    return rebuild(first, (leaf[order] if others else leaf for leaf in whole))


def _form(arrays: Sequence[Array], is_padded: bool) -> str:
    values, *splits = arrays
    shape = f"{values.ndim} dimensions" if is_padded else f"shape {values.shape[1:]}"
    return "a Ragged of " * len(splits) + f"{name_of(values.dtype)} of {shape}"


def concatenated(parts: Sequence[Sequence[Array]], pad: Any = None) -> Any:
    values, *splits = zip(*parts, strict=True)
    if len(parts) == 1:
        return nest(Ragged, *parts[0])
    if pad is not None:
        shape = np.max([each.shape[1:] for each in values], axis=0)
        values = tuple(_padded(each, shape, pad) for each in values)
    lengths = (np.concatenate([np.diff(each) for each in level]) for level in splits)
    return nest(Ragged, np.concatenate(values), *map(splits_of, lengths))


def _padded(values: Array, shape: Array, pad: Any) -> Array:
    padded = np.full((len(values), *shape), pad, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded
