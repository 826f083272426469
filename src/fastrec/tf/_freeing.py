"""Keeps a tf.data iterator from being freed on a thread that it waits for.

An iterator that is freed waits for its threads. Those run our Python, and wait for our threads.
The garbage collector may free the iterator on any of them, which would then wait for itself. So
that work goes to a new thread: a bare one, as a Thread takes locks that its starter may hold here.
"""

from __future__ import annotations

import _thread
import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator

from fastrec.tf._open_feeds import open_feeds

_delete_session = tf.compat.v1.Session.__del__
_resources: dict[int, tf.Tensor] = {}  # Those to be freed, by id: iterators may share one.


@functools.cache
def guard_iterators() -> None:
    """All of them, since TensorFlow does not tell a dataset which ones read it."""
    tf.data.Iterator.__del__ = OwnedMultiDeviceIterator.__del__ = _finalizer(_hand_over_resources)
    for kind in tf.compat.v1.Session, tf.compat.v1.InteractiveSession:
        kind.__del__ = _finalizer(_hand_over_session, _delete_session)


def _finalizer(
    hand_over: Callable[[Any], None], free_here: Callable[[Any], None] = lambda _: None
) -> Callable[[Any], None]:
    is_finalizing = sys.is_finalizing  # By then, this module's names may be gone.

    def finalize(owner: Any) -> None:
        (hand_over if not is_finalizing() and _may_be_waited_for() else free_here)(owner)

    return finalize


def _may_be_waited_for() -> bool:
    """Whether this is one of TensorFlow's threads, or one that serves a pass."""
    first = sys._getframe(1)
    while first.f_back:
        first = first.f_back
    package = first.f_globals.get("__name__", "").partition(".")[0]
    if package == "threading":
        return threading.current_thread().name.startswith(("fastrec", "fsspec"))
    return package in ("fastrec", "tensorflow")  # Called from native code.


def _hand_over_session(session: tf.compat.v1.Session) -> None:
    _thread.start_new_thread(open_feeds.before_exit, (lambda: _delete_session(session),))


def _hand_over_resources(iterator: Any) -> None:
    for member in vars(iterator).values():
        is_tensor = isinstance(member, tf.Tensor) and not tf.is_symbolic_tensor(member)
        if is_tensor and member.dtype == tf.resource and id(member) not in _resources:
            _resources[id(member)] = member
            _thread.start_new_thread(_free_last, (id(member),))


def _free_last(key: int) -> None:
    """What else holds the resource, such as a traceback's frames, may not have been cleared yet."""
    alone, pause = {key: object()}, 0.001  # To compare with: only a dict holds that object.
    while sys.getrefcount(_resources[key]) > sys.getrefcount(alone[key]):
        time.sleep(pause := min(2 * pause, 1))
    open_feeds.before_exit(lambda: _resources.pop(key))
