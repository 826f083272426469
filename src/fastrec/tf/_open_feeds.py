"""The feeds that TensorFlow's iterators have open, and their end when the program exits."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from fastrec import _core

_QUIET_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 5  # A `repeat` may go on opening feeds.


class Feed(Protocol):
    def arrays(self) -> list[Any]:
        """The next element's arrays. Raises StopIteration at the end."""

    def close(self) -> None: ...


class Opener(Protocol):
    def open(self, branch: int, saved_start: bytes, steps: int) -> tuple[int, bytes]:
        """Adds a feed, and returns its number and its saved start. See cpp/tensorflow/op.h."""


class OpenFeeds:
    """Knows each by a number. TensorFlow's threads call the methods through `numpy_function`
    or the op.
    """

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.openers: weakref.WeakValueDictionary[int, Opener] = weakref.WeakValueDictionary()
        self._feeds: dict[int, Any] = {}
        self._calls: set[object] = set()  # Those under way.
        self._last_call = 0.0
        self._exiting = False
        atexit.register(self._end_all)
        os.register_at_fork(after_in_child=self._calls.clear)
        os.register_at_fork(after_in_child=self._feeds.clear)

    def open(self, dataset: int, branch: int, saved_start: bytes, steps: int) -> tuple[int, bytes]:
        if (opener := self.openers.get(dataset)) is None:
            raise RuntimeError(
                "this fastrec dataset was made in another process, and does not travel with a "
                "graph. Call fastrec.tf.dataset in each process that reads."
            )
        return opener.open(branch, saved_start, steps)

    def add(self, feed: Feed, with_op: bool) -> np.int64:
        with self._call():
            number = next(self.numbers)
            self._feeds[number] = feed
            if self._exiting:
                feed.close()
            if with_op:
                _core.set_feed(number, self._feeds[number].handle_events)
            return np.int64(number)

    def take(self, number: Any) -> Any:
        with self._call():
            if (feed := self._feeds.get(int(number))) is None:
                raise ValueError("this pass of a fastrec dataset has ended with an error")
            arrays = feed.arrays()
            return arrays if len(arrays) > 1 else arrays[0]

    def remove(self, number: Any) -> np.int64:
        with self._call():
            _core.set_feed(int(number), None)
            if feed := self._feeds.pop(int(number), None):  # A forked child has none.
                feed.close()
            return np.int64(0)

    def before_exit(self, work: Callable[[], object]) -> None:
        """The program's exit waits for it. If that has begun, this thread stays here instead."""
        with self._call():
            if not self._exiting:
                work()
                return
        threading.Event().wait()

    @contextlib.contextmanager
    def _call(self) -> Iterator[None]:
        self._calls.add(call := object())
        try:
            yield
        finally:
            self._last_call = time.monotonic()
            self._calls.discard(call)

    def _end_all(self) -> None:
        """Ends the data, and waits until prefetching threads have stopped asking for more.

        An iterator that is freed at exit waits for those threads. If one of them needed Python by
        then, it would wait for ever.
        """
        self._exiting = True
        for feed in list(self._feeds.values()):
            with self._call():
                feed.close()
        while not _core.keep_op_out_of_python():
            time.sleep(0.001)
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while self._calls or time.monotonic() < min(self._last_call + _QUIET_SECONDS, deadline):
            time.sleep(0.001)


open_feeds = OpenFeeds()
