"""Where files live: on this machine, or behind a URL."""

from __future__ import annotations

import errno
import glob
import os
import re
import stat
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::|://)")
# A secret may hold slashes, but a port is no secret.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/]*|[^/:\[]*:(?!\d+/)[^@]*)@")


class Stat(NamedTuple):
    size: int
    version: str  # Changes whenever the content may have.
    modified_ns: int = 0  # Where it is known.


class Store(Protocol):
    def is_file(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def glob(self, pattern: str) -> list[str]:
        """The files and folders that match. A folder's URL ends with a slash."""

    def walk(self, folder: str) -> list[str]:
        """The files in a folder and all below it."""

    def stat(self, path: str) -> Stat: ...

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        """Exactly these bytes of the file that `expected` describes, or an OSError."""


def is_url(path: str) -> bool:
    return _URL.match(path) is not None and "://" in path


def public_name(path: str) -> str:
    """The path without the parts of a URL that may hold credentials."""
    if not is_url(path):
        return path
    name, mark, query = _CREDENTIALS.sub("", path).partition("?")
    return name if "=" in query or name.lower().startswith("http") else name + mark + query


def store_for(path: str, storage_options: Mapping[str, Any] | None) -> Store:
    if not is_url(path):
        return LOCAL
    from fastrec._files import remote

    return remote.store_for(path, storage_options or {})


def changed_error(path: str) -> OSError:
    return OSError(
        errno.ESTALE,
        "the file changed while it was being read. Let whatever writes it finish, and start again",
        public_name(path),
    )


class LocalStore:
    def is_file(self, path: str) -> bool:
        return os.path.lexists(path) and not os.path.isdir(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def glob(self, pattern: str) -> list[str]:
        # A folder that exists is meant as it is written, brackets and all.
        folder = os.path.dirname(pattern)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return glob.glob(glob.escape(folder) + pattern[len(folder) :], recursive=True)

    def walk(self, folder: str) -> list[str]:
        def fail(error: OSError) -> None:
            raise error

        paths, visited = [], set()
        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
            real = os.path.realpath(parent)
            folders[:] = [] if real in visited else sorted(f for f in folders if f[0] != ".")
            if real not in visited:
                paths += [os.path.join(parent, name) for name in names]
            visited.add(real)
        return paths

    def stat(self, path: str) -> Stat:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            message = "not a regular file. Save a pipe's output to a file first"
            raise OSError(errno.EINVAL, message, path)
        version = f"{found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}"
        return Stat(found.st_size, version, found.st_mtime_ns)

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = b""
            while len(data) < end - begin:
                more = os.pread(descriptor, end - begin - len(data), begin + len(data))
                if not more:
                    raise changed_error(path)
                data += more
            return data
        finally:
            os.close(descriptor)


LOCAL = LocalStore()
