"""simplecache::, filecache:: and blockcache::, which keep what was downloaded on this disk."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from fastrec._base import validate
from fastrec._base.digests import digest
from fastrec._files.store import Stat, Store
from fastrec._files.stores.connection import lock_for
from fastrec._files.stores.room import Room

PART_BYTES = 4 << 20
_LOCKS = 1024

_temporary: list[str] = []


class CachedStore(Store):
    """Keeps copies in parts, each named after the version of the file that it is from.

    fsspec's own caches would serve a file that another thread or process is still downloading, one
    whose download has failed, and one that has since been replaced.
    """

    def __init__(
        self, prefix: str, store: Any, folder: str | Sequence[str] | None, limit: int | None
    ) -> None:
        self._limit = None if limit is None else validate.integer("cache_limit", limit)
        self._prefix = prefix
        self.source = store
        self._folder = folder[-1] if isinstance(folder, list | tuple) else folder
        self.container: str = store.container

    def is_file(self, path: str) -> bool:
        return bool(self.source.is_file(self._inner(path)))

    def is_folder(self, path: str) -> bool:
        return bool(self.source.is_folder(self._inner(path)))

    def names_in(self, folder: str) -> list[str]:
        return list(self.source.names_in(self._inner(folder)))

    def plain_name(self, name: str) -> str:
        return str(self.source.plain_name(name))

    def identity(self, folder: str) -> Hashable:
        return self._prefix, self.source.identity(self._inner(folder))

    def stat(self, path: str) -> Stat:
        return Stat(*self.source.stat(self._inner(path)))

    def unchanged_in(self, folder: str, stats: Mapping[str, Stat]) -> list[str]:
        return list(self.source.unchanged_in(self._inner(folder), stats))

    def stats_in(self, folder: str, names: list[str]) -> dict[str, Stat] | None:
        return self.source.stats_in(self._inner(folder), names)  # type: ignore[no-any-return]

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        starts = range(begin - begin % PART_BYTES, end, PART_BYTES) if begin < end else ()
        url = self._inner(path)
        if not expected.version:  # Nothing would tell a copy from that of a replaced file.
            return bytes(self.source.read(url, begin, end, expected))
        return b"".join(
            self._read_part(url, at, max(begin - at, 0), min(end - at, PART_BYTES), expected)
            for at in starts
        )

    def _inner(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def _read_part(self, url: str, start: int, begin: int, end: int, stat: Stat) -> bytes:
        """`begin` and `end` count from the part's `start`."""
        root = temporary_folder() if self._folder in (None, "TMP") else str(self._folder)
        root, folder = os.path.expanduser(root), f"fastrec-{digest(url).hex()}"
        version, size = digest(stat.size, stat.version).hex(), min(PART_BYTES, stat.size - start)
        # A cache further down the chain has other locks, since this one is held while it reads.
        with lock_for("part", hash((folder, start)) % _LOCKS, url.count("::")):
            draft = None
            with contextlib.suppress(OSError):  # Without a copy, reading only takes longer.
                folder = _private_folder(os.path.join(root, folder))
                path = os.path.join(folder, f"{version}-{start}")
                if (found := _read_copy(path, size, begin, end)) is not None:
                    return found
                draft = Room(root, self._limit).reserve(path, size, url.rpartition("/")[0])
            if draft is None:
                return bytes(
                    self.source.read(url, start + begin, min(start + end, stat.size), stat)
                )
            try:
                data: bytes = self.source.read(url, start, start + size, stat)
                with contextlib.suppress(OSError):
                    if start == 0:
                        _remove_other_versions(folder, version)
                    with open(draft, "r+b") as file:
                        file.write(data)
                    os.replace(draft, path)
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(draft)
            return data[begin:end]


def _read_copy(path: str, size: int, begin: int, end: int) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as copy:
        if os.fstat(copy.fileno()).st_size == size:
            with contextlib.suppress(OSError):
                os.utime(copy.fileno())  # Those used longest ago make room for others.
            return os.pread(copy.fileno(), end - begin, begin)
    return None


def _private_folder(path: str) -> str:
    """Makes a folder for this user alone: `path`, or one beside it if that is someone else's."""
    os.makedirs(path, 0o700, exist_ok=True)
    found = os.stat(path)
    if found.st_uid != os.geteuid():
        path = f"{path}-{os.geteuid()}"
        os.makedirs(path, 0o700, exist_ok=True)
    elif found.st_mode & 0o077:
        with contextlib.suppress(OSError):  # Some filesystems have no modes.
            os.chmod(path, 0o700)
    return path


def _remove_other_versions(folder: str, version: str) -> None:
    for name in os.listdir(folder):
        if not name.startswith((version, ".")):  # A hidden one is being written.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))


def temporary_folder() -> str:
    """Shared with forked children, and removed when the process that made it ends."""
    with lock_for("temporary folder"):
        if not _temporary:
            _temporary.append(tempfile.mkdtemp(prefix="fastrec-"))
            atexit.register(_remove, _temporary[0], os.getpid())
        return _temporary[0]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
