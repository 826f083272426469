"""Python threads that push inflated or downloaded bytes to the core, which never takes the GIL."""

from __future__ import annotations

import itertools
import os
import threading
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastrec import _core
from fastrec._base.options import Options
from fastrec._files.file import File
from fastrec._files.inflate import BrokenStream, assess, inflate, inflate_once
from fastrec._files.standard_input import StandardInput

if TYPE_CHECKING:
    from fastrec._files.download import Download, Downloader

READ_AHEAD_BYTES = 64 << 20  # Over all pipes of a pass.
LOCAL_BLOCK_BYTES = 256 << 10

_assessed: dict[File, tuple[int, int]] = {}  # A File includes its version, so none goes stale.


class PipeFaults:
    """By file number: why a pipe has failed, or how its compressed stream is broken."""

    def __init__(self) -> None:
        self.errors: dict[int, Exception] = {}
        self.breaks: dict[int, str] = {}


def _assessable(file: File) -> bool:
    """Whether the core may ask how far to trust it, which takes inflating it a second time."""
    return file.compressed and not isinstance(file, StandardInput)


class PipeWriter:
    """Fills pipes in the order of `add`, `at_once` at a time, as the core comes to want them.

    `sharers` is how many PipeWriters the pass has.
    """

    def __init__(
        self,
        options: Options,
        pool: _core.Pool,
        lanes: int,
        at_once: int,
        changes: _core.ChangeLog | None,
        faults: PipeFaults,
        sharers: int = 1,
        read_ahead_bytes: int = READ_AHEAD_BYTES,
        peeks: bool = False,
    ) -> None:
        self._peeks = peeks
        self._changes = changes
        self._options = options
        self._pool = pool
        self._lanes = lanes
        self._at_once = at_once
        self._jobs: deque[tuple[_core.Pipe, int, File, Download | None]] = deque()
        self._threads: list[threading.Thread] = []
        self._downloader: Downloader | None = None
        self._process = os.getpid()
        self._faults = faults
        self._sharers = sharers
        self._read_ahead = read_ahead_bytes // (at_once * sharers)
        self._reads_input = False

    def add(self, number: int, file: File, begin: int, end: int) -> _core.Pipe:
        """`begin` and `end` are offsets in an uncompressed file; any other is read whole."""
        self._reads_input |= isinstance(file, StandardInput)
        pipe = _core.Pipe(self._pool, number, begin, self._read_ahead, _assessable(file))
        download = None
        if file.remote:
            from fastrec._files.download import Downloader

            self._downloader = self._downloader or Downloader(
                self._options, self._lanes, self._sharers, self._peeks
            )
            download = self._downloader.add(file, begin, end)
        self._jobs.append((pipe, number, file, download))
        return pipe

    def start(self) -> None:
        for _ in range(min(self._at_once, len(self._jobs))):
            self._threads.append(threading.Thread(target=self._work, name="fastrec", daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        """Call once the pipes are closed."""
        self._jobs.clear()
        if os.getpid() != self._process:
            return None
        if self._downloader:
            # Its threads may be waiting for a server. They end by themselves.
            return self._downloader.stop()
        if self._reads_input:  # Its writer may keep a thread waiting for ever.
            return None
        for thread in self._threads:
            # Ctrl-C may have kept it from starting, and the collector may run on any thread.
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(timeout=1)
        return None

    def _work(self) -> None:
        while True:
            try:
                pipe, number, file, download = self._jobs.popleft()
            except IndexError:
                return
            ending = _core.Ending.ERROR
            try:
                if pipe.await_demand():
                    ending = self._fill(pipe, number, file, download)
            except Exception as error:
                self._faults.errors[number] = error
            finally:
                pipe.end(ending)

    def _fill(
        self, pipe: _core.Pipe, number: int, file: File, download: Download | None
    ) -> _core.Ending:
        try:
            for chunk in self._chunks(file, download):
                if self._changes:
                    file.note_changes(number, self._changes)
                if not pipe.push(chunk):
                    return _core.Ending.ERROR  # Nobody is left to hear of it.
                if file.compressed and pipe.wants_trust():
                    self._tell_trust(pipe, file)
        except BrokenStream as how:
            self._faults.breaks[number] = str(how)
            if self._options.on_damage == "skip" and _assessable(file):
                self._tell_trust(pipe, file)
            return _core.Ending.BROKEN
        return _core.Ending.CLEAN

    def _tell_trust(self, pipe: _core.Pipe, file: File) -> None:
        """Inflates the whole file once more, the first time that the core asks about it."""
        if file not in _assessed:
            blocks = itertools.takewhile(lambda _: pipe.await_demand(), self._stored(file))
            trust = assess(blocks, file.format.compression)
            if not pipe.await_demand():  # Closed, so the blocks may have ended early.
                return
            _assessed[file] = trust or (_core.UNBOUNDED, _core.UNBOUNDED)
        pipe.set_trust(*_assessed[file])

    def _chunks(self, file: File, download: Download | None) -> Iterator[bytes]:
        file.check_format()
        if isinstance(file, StandardInput):
            blocks = file.blocks()
            return inflate_once(blocks, file.format.compression) if file.compressed else blocks
        first = [self._downloader.read(download)] if self._downloader and download else []

        def stored() -> Iterator[bytes]:
            return first.pop() if first else self._stored(file)

        return inflate(stored, file.format.compression) if file.compressed else stored()

    def _stored(self, file: File) -> Iterator[bytes]:
        size = 4 << 20 if file.remote else LOCAL_BLOCK_BYTES
        return (file.read(at, at + size, self._options) for at in range(0, file.size, size))
