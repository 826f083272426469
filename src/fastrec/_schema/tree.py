"""Batches as trees: dicts, lists and tuples, whose leaves are arrays or Raggeds.

Every adapter flattens a batch, and learns the dtype and shape of each array, through this module.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastrec._base.text import decode_key, quote, show
from fastrec._schema.column import Output
from fastrec._schema.dtypes import BYTES, Array, convert
from fastrec._schema.ragged import Ragged, unnest
from fastrec._schema.sparse import Sparse

Tree: TypeAlias = Any


def map_leaves(function: Callable[[Any], Any], tree: Tree, *, lists: type = list) -> Tree:
    """A tree of the same form, in which each list has become one of type `lists`."""
    if isinstance(tree, (np.ndarray, Ragged)):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, child, lists=lists) for key, child in tree.items()}
    if isinstance(tree, (list, tuple)):
        children = [map_leaves(function, child, lists=lists) for child in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*children)
        return lists(children) if isinstance(tree, list) else tuple(children)
    return None if tree is None else function(tree)


def map_sparse(function: Callable[[Sparse], Any], tree: Tree) -> Tree:
    """The tree with something else in place of each Sparse."""
    if isinstance(tree, Sparse):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: map_sparse(function, child) for key, child in tree.items()}
    if isinstance(tree, (list, tuple)):
        children = [map_sparse(function, child) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)
    return tree


def sparse_nodes(tree: Tree) -> list[Sparse]:
    found: list[Sparse] = []
    map_sparse(found.append, tree)
    return found


def leaves(tree: Tree) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def rebuild(tree: Tree, new_leaves: Iterable[Any], *, lists: type = list) -> Tree:
    """The inverse of `leaves`."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree, lists=lists)


def named_leaves(tree: Tree, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, in the order of `leaves`."""
    tree = tree._asdict() if isinstance(tree, Sparse) else tree
    if isinstance(tree, (Mapping, list, tuple)):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(child, _joined(name, key))
    elif tree is not None:
        yield name, tree


def pruned(tree: Tree, values: Mapping[str, Any]) -> dict[Any, Any]:
    """The Outputs' values, nested as they are, in dicts. Outputs with no value are left out."""
    kept: dict[Any, Any] = {}
    for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        if isinstance(child, Output):
            kept |= {key: values[child.name]} if child.name in values else {}
        elif child and (branch := pruned(child, values)):
            kept[key] = branch
    return kept


def is_under(name: str | bytes, path: str) -> bool:
    """Whether an output has that path, or lies in a dict that has."""
    return f"{_joined('', name)}/".startswith(f"{path}/")


def flatten_dicts(nested: Mapping[Any, Any], name: str | None = None) -> dict[Any, Any]:
    """`{"a": {"b": x}}` as `{"a/b": x}`, for schemas and records, whose lists are leaves."""
    flat: dict[Any, Any] = {}
    for key, child in nested.items():
        branch = isinstance(child, Mapping)
        if name is None and not branch:
            found = {key: child}
        elif isinstance(key, str | bytes):
            path = _joined(name or "", key)
            found = flatten_dicts(child, path) if branch else {path: child}
        else:
            raise TypeError(f"a name in a nested dict must be a string, not {show(key)}")
        for twice in found.keys() & flat.keys():
            raise ValueError(f"two paths in the dict are both {quote(twice)}. Rename one.")
        flat |= found
    return flat


def arrays_of(name: str, leaf: Any) -> list[Array]:
    """A leaf's values and splits as numpy arrays, with strings as objects of `bytes`."""
    values, *splits = unnest(leaf)
    try:
        array = np.asarray(values, object if isinstance(values, str | bytes) else None)
        if array.dtype.kind in "OSU":
            array = convert(array, BYTES)
        elif not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        return [array, *(convert(part, np.dtype(np.int64)) for part in splits)]
    except ValueError as error:
        raise TypeError(f"{quote(name)} is no array of numbers or strings: {error}") from None


def output_like(name: str, leaf: Any) -> Output:
    """Going by one batch's leaf, with a first dimension of any size."""
    values, *splits = arrays_of(name, leaf)
    return Output(name, values.dtype, (None, *values.shape[1:])[: values.ndim], len(splits))


def _joined(name: str, key: Any) -> str:
    text = decode_key(key) if isinstance(key, bytes) else str(key)
    return f"{name}/{text}" if name else text
