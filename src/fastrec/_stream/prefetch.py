"""Prepares batches on a thread, a little ahead of the loop, without the reader losing its place."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

from fastrec._api.reader import Reader
from fastrec._schema.columns import Batch
from fastrec._stream.records import Pass

_STOP_SECONDS = 2  # A thread that waits for a silent server is left to end by itself.

# Runs on the thread. Returns what the loop's own thread calls to get the batch.
Stage = Callable[[Batch], Callable[[], Batch]]


class Prefetcher:
    """Each loop over it is a pass of the reader, or the rest of one that `next` has begun."""

    def __init__(self, reader: Reader, stage: Stage) -> None:
        self._reader = reader
        self._stage = stage
        self._begun: tuple[_Ahead, int] | None = None  # With the cursor's moves after its batch.

    def __iter__(self) -> _Ahead:
        begun = self._take_begun()
        return begun if begun and not begun.finished else self._start()

    def __next__(self) -> Batch:
        batches = self._take_begun() or self._start()
        batch = next(batches)
        self._begun = batches, self._reader._cursor.moves
        return batch

    def _start(self) -> _Ahead:
        return _Ahead(self._reader._start(), self._stage)

    def _take_begun(self) -> _Ahead | None:
        """The pass that `next` has begun, unless somebody has sought since."""
        begun, self._begun = self._begun, None
        return begun[0] if begun and begun[1] == self._reader._cursor.moves else None


class _Ahead:
    def __init__(self, pass_: Pass, stage: Stage) -> None:
        self._pass = pass_
        self._process = os.getpid()
        pass_.received = pass_.position
        self._ready: queue.Queue[Any] = queue.Queue(maxsize=1)
        stop = threading.Event()
        thread = threading.Thread(
            target=_work,
            args=(pass_, stage, self._ready, stop),
            name="fastrec prefetch",
            daemon=True,
        )
        thread.start()
        self._finalizer = weakref.finalize(self, _stop, pass_, thread, self._ready, stop)

    @property
    def finished(self) -> bool:
        return self._pass.loop_position.epoch == self._pass.end_epoch

    def __iter__(self) -> _Ahead:
        return self

    def __next__(self) -> Batch:
        if os.getpid() != self._process:
            raise RuntimeError("a forked child cannot continue its parent's pass. Start a new one.")
        item, position = self._ready.get() if self._finalizer.alive else (None, None)
        if position is not None:
            self._pass.acknowledge(position)
        if callable(item):
            batch: Batch = item()
            return batch
        self.close()
        raise item or StopIteration

    def close(self) -> None:
        self._finalizer()


def _work(pass_: Pass, stage: Stage, ready: queue.Queue[Any], stop: threading.Event) -> None:
    """Puts (a batch's getter, position), and last (None, position) or (an error, None)."""

    def put(*item: object) -> None:
        if not stop.is_set():  # Else nobody may be left to make room.
            ready.put(item)

    try:
        while not stop.is_set():
            batch = pass_.next()
            if batch is None:
                return put(None, pass_.position)
            position, batch = pass_.position, pass_.schema.finish(batch)
            put(stage(batch), position)
    except Exception as error:
        put(error, None)
    finally:
        pass_.close()
    return None


def _stop(
    pass_: Pass, thread: threading.Thread, ready: queue.Queue[Any], stop: threading.Event
) -> None:
    stop.set()
    if execution := pass_.execution:
        execution.pipeline.stop()
    with contextlib.suppress(queue.Empty):
        ready.get_nowait()  # Makes room for the one item that may still come.
    if thread is not threading.current_thread():
        thread.join(_STOP_SECONDS)
