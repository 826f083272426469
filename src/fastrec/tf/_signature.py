"""From a tree of Outputs to TensorFlow's specs and tensors, and back."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

import tensorflow as tf

from fastrec import _core
from fastrec._base.text import listing, quote
from fastrec._schema.column import Output
from fastrec._schema.dtypes import BYTES, Array, DType, as_dtype, name_of
from fastrec._schema.ragged import unnest
from fastrec._schema.sparse import Sparse
from fastrec._schema.tree import (
    Tree,
    arrays_of,
    leaves,
    map_leaves,
    map_sparse,
    named_leaves,
    rebuild,
    sparse_nodes,
)

_LONGEST_SIGNATURE = 1500  # Characters in a message.


def dtype_of(dtype: DType) -> tf.DType:
    return tf.string if dtype == BYTES else tf.as_dtype(dtype)


def specs_of(output: Output, rows: int | None = None) -> tuple[tf.TensorSpec, ...]:
    """Of an output's values, and of its row splits from the outermost in."""
    return tuple(tf.TensorSpec(shape, dtype_of(dtype)) for dtype, shape in output.arrays(rows))


def compose(output: Output, values: tf.Tensor, *splits: tf.Tensor) -> Any:
    if not splits:
        return values
    tf_spec = output.column and output.column.tf_spec
    dtype = getattr(tf_spec, "row_splits_dtype", tf.int64)
    partitions = output.column.cell.partitions if output.column and tf_spec else ()
    for part, cut in zip_longest(reversed(splits), reversed(partitions)):
        if cut and cut.kind == _core.PartitionKind.UNIFORM_ROW_LENGTH:
            length = tf.constant(cut.size, dtype)
            values = tf.RaggedTensor.from_uniform_row_length(values, length, validate=False)
        else:
            values = tf.RaggedTensor.from_row_splits(values, tf.cast(part, dtype), validate=False)
    return values


def with_sparse_tensors(tensors: Tree, tree: Tree) -> Tree:
    """`tensors` has the form of `tree`, with a Sparse of three where it has one."""
    outputs = iter(sparse_nodes(tree))

    def sparse_tensor(parts: Sparse) -> tf.SparseTensor:
        column, shape = next(outputs).values.column, parts.dense_shape
        if column and column.sparse:  # So that TensorFlow knows these sizes ahead.
            shape = tf.concat([shape[:1], tf.constant(column.sparse.size, tf.int64)], 0)
        return tf.SparseTensor(parts.indices, parts.values, shape)

    return map_sparse(sparse_tensor, tensors)


def tree_of_signature(signature: Any) -> Tree:
    def output(name: str, spec: Any) -> Output:
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec) or spec.shape.rank is None:
            raise TypeError(
                f"signature= needs a TensorSpec or RaggedTensorSpec of known rank, not {spec!r:.80}"
            )
        shape, depth = tuple(spec.shape.as_list()), getattr(spec, "ragged_rank", 0)
        return Output(
            name, as_dtype(spec.dtype), (None, *shape[depth + 1 :]) if depth else shape, depth
        )

    def in_parts(spec: Any) -> Any:
        if not isinstance(spec, tf.SparseTensorSpec):
            return spec
        rank = spec.shape.rank
        indices, shape = tf.TensorSpec([None, rank], tf.int64), tf.TensorSpec([rank], tf.int64)
        return Sparse(indices, tf.TensorSpec([None], spec.dtype), shape)

    signature = map_leaves(in_parts, signature)
    return rebuild(signature, [output(*named) for named in named_leaves(signature)])


class Flattener:
    """Turns a batch into its arrays, in the tree's order.

    With `checks`, for what a `map` has returned: TensorFlow itself would not look at the shapes.
    """

    def __init__(self, tree: Tree, *, checks: bool) -> None:
        self._tree = tree
        self._outputs: list[Output] = leaves(tree)
        self._checks = checks

    def __call__(self, batch: Any) -> list[Array]:
        if not self._checks:
            return [array for leaf in leaves(batch) for array in unnest(leaf)]
        found = {name: arrays_of(name, leaf) for name, leaf in named_leaves(batch)}
        names = [output.name for output in self._outputs]
        if found.keys() != set(names):
            raise ValueError(
                f"this batch has {listing(map(quote, found))}, but the dataset's signature has "
                f"{listing(map(quote, names))}. The `map` must return the same nest every time."
            )
        for output in self._outputs:
            if not _fits(output, found[output.name]):
                raise self._misfit(output, found)
        return [array for name in names for array in found[name]]

    def _misfit(self, output: Output, found: dict[str, list[Array]]) -> ValueError:
        values, *splits = found[output.name]
        seen = Output(output.name, values.dtype, values.shape, len(splits))
        name = quote(output.name) if output.name else "the array"
        text = (
            f"{name} is {_Source(seen)} in this batch, but {_Source(output)} in the "
            "dataset's signature, which unless given is the first batch's."
        )
        if (seen.dtype, values.ndim, len(splits)) != (
            output.dtype,
            len(output.shape),
            output.ragged_rank,
        ):
            return ValueError(f"{text} The `map` must return the same dtype and rank every time.")
        loose = [_Source(_loosened(each, found[each.name][0])) for each in self._outputs]
        shown = repr(rebuild(self._tree, loose, lists=tuple))
        if len(shown) > _LONGEST_SIGNATURE:
            shown = shown[:_LONGEST_SIGNATURE] + " ..."
        return ValueError(f"{text} Call fastrec.tf.dataset(stream, signature={shown})")


def _fits(output: Output, arrays: list[Array]) -> bool:
    values = arrays[0]
    return (
        (values.dtype, values.ndim) == (output.dtype, len(output.shape))
        and len(arrays) == 1 + output.ragged_rank
        and all(
            size in (None, found) for size, found in zip(output.shape, values.shape, strict=True)
        )
    )


def _loosened(output: Output, values: Array) -> Output:
    """With any size wherever these values have another."""
    sizes = zip(output.shape, (*values.shape, *output.shape), strict=False)
    shape = tuple(size if size == found else None for size, found in sizes)
    return Output(output.name, output.dtype, shape, output.ragged_rank)


class _Source:
    """Prints as the Python that makes an Output's spec."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def __repr__(self) -> str:
        output = self._output
        dtype = "tf.string" if output.dtype == BYTES else f"tf.{name_of(output.dtype)}"
        if not (depth := output.ragged_rank):
            return f"tf.TensorSpec({list(output.shape)}, {dtype})"
        return (
            f"tf.RaggedTensorSpec({[*[None] * (depth + 1), *output.shape[1:]]}, {dtype}, {depth})"
        )
