"""A folder of numbered parts, which several processes write together.

A part is written under another name, which its writer keeps locked, and is renamed when it is
whole. A lock ends with its process, so whatever a killed one has left is simply written again.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from fastrec._base.text import printable
from fastrec._files.atomic import try_lock
from fastrec._files.permissions import Access

NAME = re.compile(r"part-(\d+)-(\d+)-bytes\.tfrecord")


class Parts:
    def __init__(self, folder: str, count: int, sources: Access) -> None:
        self.folder, self.count, self._sources = folder, count, sources
        self._whole: dict[int, str] = {}

    def paths(self) -> list[str]:
        """Once none is missing."""
        return [self._whole[number] for number in range(self.count)]

    def missing(self) -> list[int]:
        """A part's name has its size, so one that has been cut since counts as missing."""
        for name in os.listdir(self.folder) if os.path.isdir(self.folder) else ():
            if (found := NAME.fullmatch(name)) and (number := int(found[1])) not in self._whole:
                path = os.path.join(self.folder, name)
                if os.path.getsize(path) == int(found[2]):
                    self._whole[number] = path
        return [number for number in range(self.count) if number not in self._whole]

    def choose(self, missing: list[int]) -> int | None:
        """Where to go on. None if all are being written."""
        return far_from({number for number in missing if self._is_locked(number)}, missing)

    @contextlib.contextmanager
    def writing(self, number: int) -> Iterator[BinaryIO | None]:
        """None if the part is whole, or another process is writing it."""
        draft = self._draft(number)
        with self._explaining_a_full_disk():
            os.makedirs(self.folder, exist_ok=True)
            mode = 0o666 & self._sources.bits
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                if not try_lock(file) or not _is_at(file, draft):
                    yield None
                    return
                try:
                    if number not in self.missing():
                        yield None
                        return
                    self._sources.restrict(draft)
                    file.truncate(0)
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                    os.replace(draft, os.path.join(self.folder, name_of(number, file.tell())))
                finally:
                    if _is_at(file, draft):
                        os.unlink(draft)

    def _draft(self, number: int) -> str:
        return os.path.join(self.folder, f".part-{number:05}.draft")

    def _is_locked(self, number: int) -> bool:
        with contextlib.suppress(FileNotFoundError), open(self._draft(number), "r+b") as file:
            return not try_lock(file)
        return False

    @contextlib.contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno,
                f"there is no room for the cache in {printable(self.folder)} ({error.strerror}). "
                "Its finished parts are kept, so free some space and run again, or choose another "
                "folder",
            ) from None


def name_of(number: int, size: int) -> str:
    return f"part-{number:05}-{size}-bytes.tfrecord"


def far_from(taken: set[int], missing: list[int]) -> int | None:
    """A part from which to go on for long before meeting another writer. None if all are taken.

    Going on is cheap, but a compressed file must be inflated up to wherever one starts.
    """
    free = enumerate(number for number in missing if number not in taken)
    runs = [[n for _, n in run] for _, run in itertools.groupby(free, lambda p: p[1] - p[0])]
    if not (longest := max(runs, key=len, default=None)):
        return None
    return longest[len(longest) // 2 if longest[0] - 1 in taken else 0]


def _is_at(file: BinaryIO, path: str) -> bool:
    """Its last writer may have renamed it since it was opened."""
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    return False
