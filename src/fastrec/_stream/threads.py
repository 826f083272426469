"""The stage behind `map` and prefetching: a function of each item, on threads that run ahead."""

from __future__ import annotations

import atexit
import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from fastrec._stream.items import Item, Items, Stats, closed_error

_STOP_SECONDS = 2  # A thread that is stuck in its function, or on a server, ends by itself later.

# An item, an error, or None for the end; and the stats up to there.
_Result: TypeAlias = tuple[Item | BaseException | None, Stats]

_running: weakref.WeakSet[ThreadedItems] = weakref.WeakSet()


class ThreadedItems:
    """Replaces each batch by `function(item)`, in order, at most `ahead` items ahead of the caller.

    A thread needs a permit to take an item, and `next` gives one back with each item.
    The thread queues a slot for the result as it takes the item, which is what keeps the order.
    Only SimpleQueues are shared with `close`, which the garbage collector may call anywhere.
    """

    def __init__(
        self, upstream: Items, function: Callable[[Item], Any], *, threads: int, ahead: int
    ) -> None:
        self._upstream = upstream
        self._function = function
        self._process = os.getpid()
        self._permits: SimpleQueue[None] = SimpleQueue()
        self._slots: SimpleQueue[SimpleQueue[_Result]] = SimpleQueue()
        self._taking = threading.Lock()  # Guards the upstream, and `_exhausted`.
        self._exhausted = self._closed = self._at_exit = False
        self._stats, self._waited = Stats(), 0.0
        self._slot: SimpleQueue[_Result] | None = None  # The next item's, if `ready` took it.
        for _ in range(ahead):
            self._permits.put(None)
        self._threads = [
            threading.Thread(target=self._work, name="fastrec stage", daemon=True)
            for _ in range(threads)
        ]
        _running.add(self)
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:
            self.close()
            raise

    @property
    def stats(self) -> Stats:
        """Up to the last item returned, with the time that our own caller has waited."""
        return dataclasses.replace(self._stats, wait_seconds=self._waited)

    def ready(self, seconds: float) -> bool:
        """Waits for the next item for about so long. Whether `next` will now return at once."""
        start = time.perf_counter()
        try:
            self._slot = slot = self._slot or self._slots.get(timeout=seconds)
            slot.put(slot.get(timeout=seconds))
        except Empty:
            return self._closed or os.getpid() != self._process
        finally:
            self._waited += time.perf_counter() - start
        return True

    def next(self) -> Item | None:
        if os.getpid() != self._process:
            raise RuntimeError("a forked child cannot continue its parent's pass. Start a new one.")
        start = time.perf_counter()
        slot, self._slot = self._slot or self._slots.get(), None
        result, stats = slot.get()
        self._waited += time.perf_counter() - start
        if self._closed:
            # Python ends a thread in silence on SystemExit.
            raise SystemExit if self._at_exit else closed_error()
        self._stats = stats
        if isinstance(result, BaseException):
            try:
                raise result
            finally:
                del result  # Or the error's traceback and this frame would keep each other alive.
        self._permits.put(None)
        return result

    def close(self) -> None:
        if self._closed or os.getpid() != self._process:
            return
        self._closed = True
        self._upstream.close()
        self._new_slot().put((None, self._stats))  # Wakes a caller of `next`.
        for _ in self._threads:
            self._permits.put(None)
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
        self._slots = SimpleQueue()  # Frees the batches that were made ahead.
        self._new_slot().put((None, self._stats))

    def _new_slot(self) -> SimpleQueue[_Result]:
        slot: SimpleQueue[_Result] = SimpleQueue()
        self._slots.put(slot)
        return slot

    def _work(self) -> None:
        while self._work_once():
            pass

    def _work_once(self) -> bool:
        self._permits.get()
        result: Item | BaseException | None
        with self._taking:
            if self._exhausted or self._closed:
                return False
            slot = self._new_slot()
            try:
                result = self._upstream.next()
            except BaseException as error:
                result = error
            self._exhausted = not isinstance(result, Item)
            stats = self._upstream.stats
        if isinstance(result, Item):
            try:
                result.batch = self._function(result)
            except BaseException as error:
                result = error
        slot.put((result, stats))
        return True


@atexit.register
def _close_all() -> None:
    """A thread that is in a framework's code when the interpreter ends can crash the process."""
    for items in (running := list(_running)):
        items._at_exit = True
    for items in running:
        items.close()
