"""Takes whole batches past a queue, where no op could tell.

A TensorFlow queue allocates and copies each component of each row by itself, on the way in and
again on the way out, under one lock. That costs far more than reading the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fastrec._api.stream import Stream, driver_of
from fastrec._schema.tree import leaves
from fastrec._stream.driver import Driver
from fastrec.tf._dataset import one_shot, session_batches
from fastrec.tf.v1._control import Flag, when
from fastrec.tf.v1._queue import Source, capacity_of, components_of, pack


class Bypass:
    """A second queue, each element of which is a batch that `queue` would have given.

    A Session sends all its rows one way or the other; see `may_be_taken`.

    Attributes:
        enqueue: Enqueues a batch. Only one thread may run it, so that a short batch stays the last.
        rule_out: To be run with each enqueue into `queue` itself.
    """

    def __init__(self, queue: tf.queue.QueueBase, driver: Driver) -> None:
        self.batch_size = size = driver.options.batch_size
        self._queue = queue
        self._known_users: set[tf.Operation] = set()
        self._exact: set[bool] = set()  # True for `dequeue_many`, False for `dequeue_up_to`.
        self._taken, ruled_out = Flag("bypass_taken"), Flag("bypass_ruled_out")
        self.rule_out, self._is_ruled_out = ruled_out.set, ruled_out.is_set()
        self.batches = tf.queue.FIFOQueue(
            -(-capacity_of(queue) // size), queue.dtypes, name="bypass"
        )
        # A queue fills up an epoch's short batch from the next epoch, and so does `rebatch`.
        batch = one_shot(session_batches(driver).rebatch(size))
        with tf.control_dependencies([self._taken.set]):
            self.enqueue = self.batches.enqueue(components_of(queue, driver, batch))

    @classmethod
    def around(cls, queue: tf.queue.QueueBase, source: Source) -> Bypass | None:
        """None unless the queue would give the stream's rows in order, whole and unpadded, and no
        other graph can reach it."""
        op = queue.queue_ref.op
        if not isinstance(source, Stream) or op.type not in ("FIFOQueueV2", "PaddingFIFOQueueV2"):
            return None
        driver = driver_of(source, "fastrec.tf.QueueRunner")
        outputs = leaves(driver.tree)
        fits = (
            not op.get_attr("shared_name")
            and capacity_of(queue) >= driver.options.batch_size
            and len(queue.shapes or ()) == len(outputs)
            and not any(None in output.shape[1:] for output in outputs)
        )
        return cls(queue, driver) if fits else None

    def may_be_taken(self, session: Any) -> bool:
        """Whether no op but the known ones uses the queue, or ever can."""
        return bool(
            self._queue.queue_ref.graph.finalized
            # Here `dequeue_many` would drop a short batch that `dequeue_up_to` should then get.
            and len(self._exact) == 1
            and users_of(self._queue) <= self._known_users
            and not session.run(self._is_ruled_out)
        )

    def know_users(self, *, but: set[tf.Operation]) -> None:
        """Notes that the ops which now use the queue allow for the bypass."""
        self._known_users |= users_of(self._queue) - but

    def dequeue(self, from_queue: Callable[[], Any], *, exact: bool, name: str | None) -> Any:
        """A batch from whichever way the Session has taken. Run it once there is one, or no more
        will come. With `exact`, a short batch is the end of the data, as for `dequeue_many`."""
        self._exact.add(exact)

        def whole() -> list[tf.Tensor]:
            parts = tf.nest.flatten(self.batches.dequeue())
            if not exact:
                return list(parts)
            # No batch follows a short one, so asking again raises OutOfRangeError.
            short = tf.shape(parts[0])[0] < self.batch_size
            with tf.control_dependencies([when(short, lambda: tf.group(self.batches.dequeue()))]):
                return list(tf.identity_n(parts))

        def by_rows() -> list[tf.Tensor]:
            rows = from_queue()
            return [rows[key] for key in queue.names] if queue.names else tf.nest.flatten(rows)

        queue = self._queue
        parts = tf.identity_n(
            tf.compat.v1.cond(self._taken.is_set(), whole, by_rows, strict=True), name
        )
        for part, shape in zip(parts, queue.shapes, strict=True):
            part.set_shape([self.batch_size if exact else None, *shape])
        return pack(queue, parts) if queue.names or len(parts) > 1 else parts[0]


def users_of(queue: tf.queue.QueueBase) -> set[tf.Operation]:
    """The ops that take the queue's handle, also after control flow has passed it on."""
    users: set[tf.Operation] = set()
    handles = [queue.queue_ref]
    while handles:
        for op in set(handles.pop().consumers()) - users:
            users.add(op)
            handles += [output for output in op.outputs if output.dtype == tf.resource]
    return users
