"""What a tf.io.SparseFeature gives outside TensorFlow."""

from __future__ import annotations

from typing import Any, NamedTuple


class Sparse(NamedTuple):
    """An array of `dense_shape` that has `values[i]` at `indices[i]`, and nothing elsewhere.

    The first column of `indices` is the row in the batch.
    """

    indices: Any
    values: Any
    dense_shape: Any


Sparse.__module__ = "fastrec"
