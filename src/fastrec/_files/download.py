"""Ranged reads of remote files, running ahead of their readers within a bound on memory."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

from fastrec._base.options import Options
from fastrec._files.file import File

RANGE_BYTES = 4 << 20
MOST_RANGES = 24  # Requested and not yet taken, over all files of a pass.


class Download:
    """One stretch of one file."""

    def __init__(self, file: File, begin: int, end: int) -> None:
        self.file = file
        self.begin = self.requested = begin
        self.end = min(end, file.stat.size)
        self.ranges: deque[Future[bytes]] = deque()


class Downloader:
    """Requests ranges in the order in which they will be needed, across the ends of files."""

    def __init__(self, options: Options, lanes: int) -> None:
        self._options = options
        self._most_each = max(2, MOST_RANGES // lanes)
        self._lock = threading.Lock()
        self._unfinished: deque[Download] = deque()  # With ranges still to request.
        self._held = 0

    def add(self, file: File, begin: int, end: int) -> Download:
        self._unfinished.append(download := Download(file, begin, end))
        return download

    def read(self, download: Download) -> Iterator[bytes]:
        try:
            while download.ranges or download.requested < download.end:
                with self._lock:
                    if not download.ranges and download.requested < download.end:
                        self._request(download)  # Its reader is waiting, so the bound gives way.
                    self._run_ahead()
                    if not download.ranges:
                        break
                    future = download.ranges[0]
                data = future.result()
                with self._lock:
                    download.ranges.popleft()
                    self._held -= 1
                    self._run_ahead()
                yield data
        finally:
            with self._lock:
                self._held -= len(download.ranges)
                download.ranges.clear()
                download.requested = download.end

    def stop(self) -> None:
        with self._lock:
            self._unfinished.clear()

    def _run_ahead(self) -> None:
        while self._unfinished and self._unfinished[0].requested >= self._unfinished[0].end:
            self._unfinished.popleft()
        for download in self._unfinished:
            while download.requested < download.end and len(download.ranges) < self._most_each:
                if self._held >= MOST_RANGES:
                    return
                self._request(download)

    def _request(self, download: Download) -> None:
        begin, end = download.requested, min(download.requested + RANGE_BYTES, download.end)
        future: Future[bytes] = Future()

        def fetch() -> None:
            try:
                future.set_result(download.file.read(begin, end, self._options))
            except Exception as error:
                future.set_exception(error)

        # Not an executor, whose threads would hold up the exit of a program on a silent server.
        threading.Thread(target=fetch, name="fastrec download", daemon=True).start()
        download.ranges.append(future)
        download.requested = end
        self._held += 1
