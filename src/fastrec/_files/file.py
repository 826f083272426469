"""One file, as it was when we looked."""

from __future__ import annotations

import contextlib
import os
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from fastrec import _core
from fastrec._base.errors import FormatError
from fastrec._base.options import Options
from fastrec._base.text import printable
from fastrec._files.any_store import store_for
from fastrec._files.sniff import HEAD_BYTES, Format, another_name, sniff
from fastrec._files.store import LOCAL, Stat, changed_error, is_url, public_name

T = TypeVar("T")
R = TypeVar("R")

REMOTE_REQUESTS = 16  # At once, to look at files.


class Entry(NamedTuple):
    """What a manifest tells of a file's records."""

    manifest: str  # Its name, in the file's folder.
    records: int
    size: int  # Uncompressed.
    # Lists of one number for each record: a name, and the offset, size and CRC-32 of its bytes.
    numbers: tuple[tuple[str, int, int, int], ...]


class File(NamedTuple):
    location: str  # May hold credentials. Show `name` instead.
    stat: Stat
    format: Format
    sample: int | None  # A checksum of its first and last HEAD_BYTES, if those were read.
    remote: bool
    listed_records: int | None = None  # By a TFDS dataset, if it is a shard of one.
    entry: Entry | None = None

    @classmethod
    def examine(
        cls, location: str, options: Options, known: File | None = None, stat: Stat | None = None
    ) -> File:
        """Returns `known` if the file has not changed. `stat` spares asking for that."""
        store = store_for(location, options.storage_options)
        stat = stat or store.stat(location)
        if known is not None and known.stat == stat:
            return known
        head = store.read(location, 0, min(stat.size, HEAD_BYTES), stat)
        format_ = sniff(head, options.compression)
        tail = store.read(location, _tail_start(stat.size), stat.size, stat)
        listed = None if known is None else known.listed_records
        return cls(location, stat, format_, zlib.crc32(head + tail), is_url(location), listed)

    def sampled(self, options: Options) -> File:
        if self.sample is not None:
            return self
        return File.examine(self.location, options, stat=self.stat)._replace(
            listed_records=self.listed_records
        )

    @property
    def known_records(self) -> int | None:
        """With no index. Reading the file to its end holds it to that."""
        return (
            self.entry.records
            if self.entry and self.listed_records is None
            else self.listed_records
        )

    def check_intact(self) -> None:
        """Raises unless a local file is untouched, or has only been appended to."""
        if not self.has_path or (now := LOCAL.stat(self.location)) == self.stat:
            return
        untouched = (now.size, now.modified_ns) == (self.size, self.stat.modified_ns)
        appended = now.size > self.size and _inode(now) == _inode(self.stat)
        ends = [(0, min(self.size, HEAD_BYTES)), (_tail_start(self.size), self.size)]
        found = b"".join(LOCAL.read(self.location, *end, now) for end in ends)
        if not (untouched or appended) or zlib.crc32(found) != self.sample:
            raise changed_error(self.location)

    def as_seen_here(self) -> File:
        """On another machine, the same file may have another inode."""
        if not self.has_path:
            return self
        now = LOCAL.stat(self.location)
        same = (now.size, now.modified_ns) == (self.size, self.stat.modified_ns)
        return self._replace(stat=now) if same else self

    def note_changes(self, number: int, changes: _core.ChangeLog) -> None:
        """As the core does for the files that it reads itself."""
        if self.has_path and (now := LOCAL.stat(self.location)) != self.stat:
            changes.note(number, now.size, _inode(now), now.modified_ns)

    @property
    def name(self) -> str:
        return public_name(self.location)

    @property
    def has_path(self) -> bool:
        """Whether `location` is a path that can be opened, and looked at again for changes."""
        return not self.remote

    @property
    def compressed(self) -> bool:
        return self.format.compression != "none"

    @property
    def size(self) -> int:
        return self.stat.size

    @property
    def piped(self) -> bool:
        """Whether Python must hand the core its bytes, or the reason why there are none."""
        return bool(not self.has_path or self.compressed or self.format.objection)

    def has_changed(self) -> bool:
        """Of a local file. A remote one is checked with every read."""
        return self.has_path and LOCAL.stat(self.location) != self.stat

    def read(self, begin: int, end: int, options: Options) -> bytes:
        """Bytes as stored, up to the end of the file."""
        store = store_for(self.location, options.storage_options)
        return store.read(self.location, begin, min(end, self.stat.size), self.stat)

    def check_format(self) -> None:
        if objection := self.format.objection:
            message = f"{printable(self.name)} {objection}{another_name(objection, self.name)}"
            raise FormatError(message, path=self.name, record=0, offset=0)

    def info(
        self,
        number: int,
        changes: _core.ChangeLog | None = None,
        mapping: _core.Mapping | None = None,
    ) -> _core.FileInfo:
        if not self.has_path:
            return _core.FileInfo(number, b"", self.size)
        path, stat = os.fsencode(self.location), self.stat
        return _core.FileInfo(
            number, path, stat.size, _inode(stat), stat.modified_ns, changes, mapping
        )

    def __repr__(self) -> str:
        return f"File({self.name!r})"


def _inode(stat: Stat) -> int:
    """Of a local file, whose version ends with it."""
    return int(stat.version.rpartition(" ")[2])


def _tail_start(size: int) -> int:
    return max(size - HEAD_BYTES, min(size, HEAD_BYTES))


def map_in_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """Like `map`. Of several errors, the first item's is raised."""
    items = list(items)
    if threads == 1 or len(items) <= 1:
        return [function(item) for item in items]
    from concurrent.futures import Future

    futures: list[Future[R]] = [Future() for _ in items]
    waiting = deque(zip(items, futures, strict=True))

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                item, future = waiting.popleft()
                try:
                    future.set_result(function(item))
                except BaseException as error:
                    future.set_exception(error)

    try:
        # Not an executor, whose threads would hold up the exit of a program on a silent server.
        for _ in range(min(threads, len(items))):
            threading.Thread(target=work, name="fastrec files", daemon=True).start()
        return [future.result() for future in futures]
    finally:
        waiting.clear()
