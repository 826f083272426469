"""Flags and conditions for graphs that run in a Session."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf


class Flag:
    """A flag that each Session has to itself, and that needs no initialising."""

    def __init__(self, name: str) -> None:
        self._queue = tf.queue.FIFOQueue(1, [tf.bool], name=name)
        self.set = self._queue.close(cancel_pending_enqueues=True)  # This kind may be repeated.
        self.is_set = self._queue.is_closed


def when(condition: tf.Tensor, action: Callable[[], tf.Operation]) -> tf.Operation:
    def act() -> tf.Tensor:
        with tf.control_dependencies([action()]):
            return tf.constant(True)

    return tf.group(tf.cond(condition, act, lambda: tf.constant(False)))
