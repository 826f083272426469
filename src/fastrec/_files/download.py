"""Ranged reads of remote files, running ahead of their readers within a bound on memory."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

from fastrec._base.options import Options
from fastrec._files.file import File
from fastrec._files.stores.limits import in_thread

RANGE_BYTES = 4 << 20
MOST_RANGES = 24  # Requested and not yet taken, over all files of a pass.


class Download:
    """One extent of one file."""

    def __init__(self, file: File, begin: int, end: int) -> None:
        self.file = file
        self.begin = self.requested = begin
        self.end = min(end, file.stat.size)
        self.ranges: deque[Future[bytes]] = deque()  # Requested and not yet taken.
        self.closed = False

    @property
    def wants_more(self) -> bool:
        return self.requested < self.end and not self.closed


class Downloader:
    """Requests ranges in the order in which they will be needed, across the ends of files.

    The garbage collector may call `stop`, or close what `read` returns, on a thread that holds the
    lock. So neither takes it.
    """

    def __init__(self, options: Options, lanes: int, sharers: int = 1, peeks: bool = False) -> None:
        self._options = options
        self._most = 0 if peeks else max(1, MOST_RANGES // sharers)
        self._range_bytes = RANGE_BYTES // 8 if peeks else RANGE_BYTES
        self._most_each = max(2, MOST_RANGES // lanes)
        self._lock = threading.Lock()
        self._unfinished: deque[Download] = deque()  # With ranges still to request.
        self._holding: set[Download] = set()  # All that have ranges, and some that had.

    def add(self, file: File, begin: int, end: int) -> Download:
        self._unfinished.append(download := Download(file, begin, end))
        return download

    def read(self, download: Download) -> Iterator[bytes]:
        try:
            while True:
                with self._lock:
                    if not download.ranges and download.wants_more:
                        self._request(download)  # Its reader is waiting, so the bound gives way.
                    self._run_ahead()
                    if not download.ranges:
                        return
                    future = download.ranges[0]
                data = future.result()
                with self._lock:
                    download.ranges.popleft()
                    self._run_ahead()
                yield data
        finally:
            download.closed = True
            download.ranges.clear()

    def stop(self) -> None:
        # Replaced, not cleared: `_run_ahead` may be going through them.
        self._unfinished, self._holding = deque(), set()

    def _run_ahead(self) -> None:
        self._holding = {each for each in self._holding if each.ranges and not each.closed}
        held = sum(len(each.ranges) for each in self._holding)
        unfinished = self._unfinished
        while unfinished and not unfinished[0].wants_more:
            unfinished.popleft()
        for download in unfinished:
            while download.wants_more and len(download.ranges) < self._most_each:
                if held >= self._most:
                    return
                self._request(download)
                held += 1

    def _request(self, download: Download) -> None:
        begin, end = download.requested, min(download.requested + self._range_bytes, download.end)
        fetch = functools.partial(download.file.read, begin, end, self._options)
        download.ranges.append(in_thread("fastrec download", fetch))
        download.requested = end
        self._holding.add(download)


def ranges_of(file: File, starts: range, ahead: int, options: Options) -> Iterator[bytes]:
    """For a reader that has the file to itself. So many ranges are requested `ahead` of it."""
    coming: deque[Future[bytes]] = deque()
    for at in starts:
        fetch = functools.partial(file.read, at, min(at + starts.step, starts.stop), options)
        if not ahead:
            yield fetch()
            continue
        coming.append(in_thread("fastrec download", fetch))
        if len(coming) > ahead:
            yield coming.popleft().result()
    while coming:
        yield coming.popleft().result()
