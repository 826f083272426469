"""Keeps a folder of cached parts within its limit, for all of a user's processes together."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from typing import NamedTuple

from fastrec._base.digests import digest
from fastrec._files.atomic import draft_name

_FOLDER = re.compile(r"fastrec-[0-9a-f]{32}(-\d+)?")  # Of one remote file.
_MOST_LEFT_FREE = 4 << 30  # Of the disk, or a tenth of a smaller one.
# A set that is larger than the cache would drive out its own parts before it came back to them. So
# it leaves those alone that have been used so lately, and reads the rest from the store.
_IN_USE_SECONDS = 60
_PAUSE_SECONDS = 2  # After a search for room that has found none.

_no_room_until: dict[tuple[str, str, int | None], float] = {}


class _Part(NamedTuple):
    used: float
    size: int
    path: str
    is_in_use: bool


class Room:
    """A locked file holds the bytes in use, which may be too many. A search sets them right."""

    def __init__(self, root: str, limit: int | None) -> None:
        self._root, self._limit = root, limit

    def reserve(self, path: str, size: int, remote_folder: str) -> str | None:
        """A draft of that size beside `path`, if there is room for one."""
        mark = "." + digest(remote_folder).hex()  # Tells the folders of one set's files.
        pause = self._root, mark, self._limit
        if time.monotonic() < _no_room_until.get(pause, 0):
            return None
        ledger = os.path.join(self._root, f".fastrec-bytes-{os.geteuid()}")
        with open(os.open(ledger, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                stored = file.read(8)
                used = int.from_bytes(stored, "little")
                if not stored or used + size > self._most(used):
                    used = self._make_room(size, mark)
                fits = used + size <= self._most(used)
                os.pwrite(file.fileno(), (used + size * fits).to_bytes(8, "little"), 0)
                if not fits:
                    _no_room_until[pause] = time.monotonic() + _PAUSE_SECONDS
                    return None
                _create(os.path.join(os.path.dirname(path), mark), 0)
                return _create(draft_name(path), size)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A child forked meanwhile would keep it locked.

    def _most(self, used: int) -> int:
        disk = shutil.disk_usage(self._root)
        most = used + disk.free - min(disk.total // 10, _MOST_LEFT_FREE)
        return most if self._limit is None else min(most, self._limit)

    def _make_room(self, size: int, mark: str) -> int:
        """Returns the bytes that are left. It frees a tenth more, so as to be needed seldom."""
        parts = sorted(self._parts(mark))
        used = sum(part.size for part in parts)
        if used + size > (most := self._most(used)):
            for part in parts:
                if used + size > most * 0.9 and not part.is_in_use:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(part.path)
                    used -= part.size
        return used

    def _parts(self, mark: str) -> Iterator[_Part]:
        lately = time.time() - _IN_USE_SECONDS
        for name in os.listdir(self._root):
            folder = os.path.join(self._root, name)
            with contextlib.suppress(OSError):
                if not _FOLDER.fullmatch(name) or os.stat(folder).st_uid != os.geteuid():
                    continue
                names = set(os.listdir(folder))
                for each in names:
                    with contextlib.suppress(FileNotFoundError):
                        found = os.stat(path := os.path.join(folder, each))
                        is_ours = mark in names or each.startswith(".")  # Or a draft.
                        if found.st_size:
                            yield _Part(
                                found.st_mtime,
                                found.st_size,
                                path,
                                is_ours and found.st_mtime > lately,
                            )


def _create(path: str, size: int) -> str:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.truncate(size)
    return path
