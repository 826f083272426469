"""Examples as protobuf itself parses them."""

import numpy as np
import tensorflow as tf


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def same(ours, theirs):
    """Bit for bit, for numpy arrays and Raggeds against any kind of tensor."""
    if isinstance(theirs, tf.RaggedTensor):
        return ours.row_splits.tolist() == theirs.row_splits.numpy().tolist() and same(
            ours.values, theirs.values
        )
    theirs = np.asarray(theirs.numpy(), dtype=object if theirs.dtype == tf.string else None)
    if ours.dtype != theirs.dtype or ours.shape != theirs.shape:
        return False
    return (
        ours.tolist() == theirs.tolist()
        if ours.dtype == object
        else ours.tobytes() == theirs.tobytes()
    )
