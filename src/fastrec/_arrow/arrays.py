"""From a batch to Arrow arrays. Numbers are not copied, and strings are no Python objects."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from fastrec._base.text import quote
from fastrec._schema.column import Output
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import unnest
from fastrec._schema.sparse import Sparse
from fastrec._schema.strings import JoinedStrings
from fastrec._schema.tree import Tree, leaves

# Makes a column of an array whose rows all have one shape.
Dense: TypeAlias = "Callable[[Array | JoinedStrings], pa.Array]"


def check_outputs(schema: Schema) -> None:
    for output in leaves(schema.tree):
        if output.dtype.kind == "c" or output.dtype.name == "bfloat16":
            raise TypeError(
                f"{quote(output.name)} is {output.dtype}, which Arrow lacks. Read it as "
                'Fixed("bytes"), and convert it afterwards.'
            )


def fields_of(tree: Tree, batch: dict[str, Any], dense: Dense) -> dict[str, pa.Array]:
    """A nested dict becomes a struct. `batch` has JoinedStrings in place of arrays of bytes."""
    fields = {}
    for name, child in tree.items():
        if isinstance(child, Output):
            values, *splits = unnest(batch[name])
            fixed = not splits and None not in child.shape[1:] and 0 not in child.shape[1:]
            fields[name] = dense(values) if fixed else in_rows(lists(values), splits)
        elif isinstance(child, Sparse):
            fields[name] = _sparse(batch[name])
        elif inner := fields_of(child, batch[name], dense):
            fields[name] = pa.StructArray.from_arrays(list(inner.values()), list(inner))
    return fields


def flat(values: Array | JoinedStrings) -> pa.Array:
    if not isinstance(values, JoinedStrings):
        return pa.array(values.reshape(-1))
    buffers = [None, pa.py_buffer(values.offsets), pa.py_buffer(values.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(values.offsets) - 1, buffers, null_count=0)


def fixed_lists(values: Array | JoinedStrings) -> pa.Array:
    array = flat(values)
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def lists(values: Array | JoinedStrings) -> pa.Array:
    """Nested lists, whose type does not depend on how long this batch's are."""
    shape = values.shape
    splits = [np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]
    return in_rows(flat(values), splits)


def in_rows(items: pa.Array, splits: list[Array]) -> pa.Array:
    """`splits` go from the outermost in."""
    for offsets in reversed(splits):
        items = pa.LargeListArray.from_arrays(offsets, items)
    return items


def _sparse(sparse: Sparse) -> pa.Array:
    """For each row, its values and their indices within it."""
    splits = sparse.indices[:, 0].searchsorted(np.arange(sparse.dense_shape[0] + 1))
    parts = [in_rows(lists(part), [splits]) for part in (sparse.indices[:, 1:], sparse.values)]
    return pa.StructArray.from_arrays(parts, ["indices", "values"])
