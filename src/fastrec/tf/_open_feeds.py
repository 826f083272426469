"""The feeds that TensorFlow's iterators have open, and their end when the program exits."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from fastrec import _core

_QUIET_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 5  # A `repeat` may go on opening feeds.


class Feed(Protocol):
    def arrays(self) -> list[Any]:
        """The next element's arrays. Raises StopIteration at the end."""

    def close(self) -> None: ...


class OpenFeeds:
    """Knows each by a number. TensorFlow's threads call the methods through `numpy_function`."""

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self._feeds: dict[int, Any] = {}
        self._calls: set[object] = set()  # Those under way.
        self._last_call = 0.0
        self._exiting = False
        atexit.register(self._end_all)
        os.register_at_fork(after_in_child=self._calls.clear)
        os.register_at_fork(after_in_child=self._feeds.clear)

    def add(self, feed: Feed, native: bool) -> np.int64:
        with self._call():
            number = next(self.numbers)
            self._feeds[number] = feed
            if self._exiting:
                feed.close()
            if native:
                _core.set_feed(number, self._feeds[number].handle_events)
            return np.int64(number)

    def take(self, number: Any) -> Any:
        with self._call():
            arrays = self._feeds[int(number)].arrays()
            return arrays if len(arrays) > 1 else arrays[0]

    def remove(self, number: Any) -> np.int64:
        with self._call():
            _core.set_feed(int(number), None)
            self._feeds.pop(int(number)).close()
            return np.int64(0)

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
