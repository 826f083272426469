"""simplecache::, filecache:: and blockcache::, which keep what was downloaded on this disk."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from fastrec._base.digests import digest
from fastrec._files.atomic import unsynced_file
from fastrec._files.store import Stat, Store
from fastrec._files.stores.connection import lock_for

PART_BYTES = 4 << 20
_LOCKS = 1024

_temporary: list[str] = []


class CachedStore(Store):
    """Keeps copies in parts, each named after the version of the file that it is from.

    fsspec's own caches would serve a file that another thread or process is still downloading, one
    whose download has failed, and one that has since been replaced.
    """

    def __init__(self, prefix: str, store: Any, folder: str | Sequence[str] | None) -> None:
        self._prefix = prefix
        self._source = store
        self._folder = folder[-1] if isinstance(folder, list | tuple) else folder
        self.container: str = store.container

    def is_file(self, path: str) -> bool:
        return bool(self._source.is_file(self._inner(path)))

    def is_folder(self, path: str) -> bool:
        return bool(self._source.is_folder(self._inner(path)))

    def names_in(self, folder: str) -> list[str]:
        return list(self._source.names_in(self._inner(folder)))

    def plain_name(self, name: str) -> str:
        return str(self._source.plain_name(name))

    def identity(self, folder: str) -> Hashable:
        return self._prefix, self._source.identity(self._inner(folder))

    def stat(self, path: str) -> Stat:
        return Stat(*self._source.stat(self._inner(path)))

    def unchanged_in(self, folder: str, stats: Mapping[str, Stat]) -> list[str]:
        return list(self._source.unchanged_in(self._inner(folder), stats))

    def write(self, path: str, data: bytes) -> None:
        self._source.write(self._inner(path), data)

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        starts = range(begin - begin % PART_BYTES, end, PART_BYTES) if begin < end else ()
        url = self._inner(path)
        if not expected.version:  # Nothing would tell a copy from that of a replaced file.
            return bytes(self._source.read(url, begin, end, expected))
        return b"".join(
            self._read_part(url, at, max(begin - at, 0), min(end - at, PART_BYTES), expected)
            for at in starts
        )

    def _inner(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def _read_part(self, url: str, start: int, begin: int, end: int, stat: Stat) -> bytes:
        """`begin` and `end` count from the part's `start`."""
        root = temporary_folder() if self._folder in (None, "TMP") else str(self._folder)
        name = f"fastrec-{digest(url).hex()}"
        folder = _private_folder(os.path.join(os.path.expanduser(root), name))
        version = digest(stat.size, stat.version).hex()
        path = os.path.join(folder, f"{version}-{start}")
        size = min(PART_BYTES, stat.size - start)
        # A cache further down the chain has other locks, since this one is held while it reads.
        with lock_for("part", hash(path) % _LOCKS, url.count("::")):
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as copy:
                if os.fstat(copy.fileno()).st_size == size:
                    return os.pread(copy.fileno(), end - begin, begin)
            data: bytes = self._source.read(url, start, start + size, stat)
            if start == 0:
                _remove_other_versions(folder, version)
            with unsynced_file(path) as file:
                file.write(data)
            return data[begin:end]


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
