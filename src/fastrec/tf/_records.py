"""`batched=False`: a batch's rows as `tf.io.parse_single_example` would give them."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from fastrec._base.text import quote
from fastrec._order.order import Position
from fastrec._schema.column import Column, Output
from fastrec._schema.tree import Tree, leaves, map_sparse, rebuild
from fastrec._stream.driver import Driver
from fastrec.tf._in_place import map_in_place


def padded_by_neighbours(driver: Driver) -> list[str]:
    """The outputs whose true lengths must be read. Refuses padding that those cannot undo."""
    names = []
    for output in leaves(driver.rows.outputs.tree) if driver.options.batch_size > 1 else []:
        first, inner = _pads_to_longest(output.column) if output.column else (False, False)
        if inner or (first and driver.maps):
            cure = "Map the dataset instead of the stream, or give" if not inner else "Give"
            raise ValueError(
                f"{quote(output.name)} is padded to the largest of its batch, which batched=False "
                f"cannot undo. {cure} the Reader batch_size=1."
            )
        if first:
            names.append(output.name)
    return names


def _pads_to_longest(column: Column) -> tuple[bool, bool]:
    """Whether it does in a record's first dimension, and in any other."""
    length = column.free and column.cell.padded and column.cell.max_length is None
    sides = column.cell.padded and not all(isinstance(size, int) for size in column.shape)
    if not column.sequence:
        return length, sides
    return column.timesteps.padded and column.timesteps.max_length is None, length or sides


def is_sparse_list(output: Output) -> bool:
    return isinstance(output.column and output.column.tf_spec, tf.io.VarLenFeature)


def refuse_unbatch(name: str | None = None) -> NoReturn:
    """For batches with a VarLenFeature, whose dense shape is that of the longest row."""
    raise ValueError(
        "tf.data's unbatch leaves a VarLenFeature as long as the longest of its batch, so "
        "tf.sparse.to_dense would add zeros that no record holds. For single records, call "
        "fastrec.tf.dataset(reader, batched=False)."
    )


def single_records(batches: tf.data.Dataset, tree: Tree) -> tf.data.Dataset:
    """An element of `batches` is a tuple of the tree's tensors, with each VarLenFeature ragged."""
    form = map_sparse(lambda sparse: sparse.values, tree)

    # This map is needed anyway: after `unbatch`, a plain row still has a ragged tensor's spec.
    def record(*rows: Any) -> Any:
        pairs = zip(rows, leaves(form), strict=True)
        return rebuild(
            form, [_sparse(r) if is_sparse_list(o) else r for r, o in pairs], lists=tuple
        )

    return map_in_place(batches.unbatch(), record)


def as_many_as_records(driver: Driver) -> tf.data.Dataset | None:
    """Any elements, one for each record of this rank's next pass. None if that is not known."""
    rows, epochs = driver.rows, driver.options.epochs
    if epochs is None:
        return tf.data.Dataset.range(1).repeat()
    varies = driver.maps or rows.has_own_batches or (rows.may_skip and not rows.row_length)
    if varies or not rows.even_epochs or driver.in_mid_pass():
        return None
    if not driver.cursor.dealer.cheap_to_count():
        return None
    dealing = driver.for_counting().dealing(Position())
    return tf.data.Dataset.range(epochs * int(dealing.rows(np.arange(dealing.total))[1].sum()))


def _sparse(row: Any) -> tf.SparseTensor:
    if isinstance(row, tf.RaggedTensor):
        return row.to_sparse()
    size = tf.shape(row, tf.int64)
    return tf.SparseTensor(tf.range(size[0])[:, None], row, size)
