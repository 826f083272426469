"""fastrec for TensorFlow: tf.data, graph mode, queues and stateful sequence batching."""

from fastrec._base.errors import needs_extra as _needs_extra

with _needs_extra("tf", "fastrec.tf"):
    import tensorflow as _tensorflow  # noqa: F401

from fastrec.tf._dataset import dataset, next_batch, signature
from fastrec.tf.v1._queue import enqueue_op
from fastrec.tf.v1._runner import QueueRunner
from fastrec.tf.v1._states import StateSaver, batch_sequences_with_states

__all__ = [
    "QueueRunner",
    "StateSaver",
    "batch_sequences_with_states",
    "dataset",
    "enqueue_op",
    "next_batch",
    "signature",
]
