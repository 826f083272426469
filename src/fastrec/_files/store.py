"""Where files live: on this machine, or behind a URL."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

from fastrec._base.text import quote

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::|://)")
_FILE_URL = re.compile(r"file:(?://(?:localhost(?=/))?|(?=/))", re.IGNORECASE)
# A secret may hold slashes, but a port is no secret.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/]*|[^/:\[]*:(?!\d+/)[^@]*)@")

SMALLEST_RECORD = 16  # Its framing. A smaller object may be the marker of a folder.
MOST_REQUESTS = 64  # At once, for the records of a shuffled pass.
INDEX_SUFFIX, VALUES_SUFFIX = ".fastrec-index", ".fastrec-values"


class Stat(NamedTuple):
    size: int
    version: str  # Changes whenever the content may have. If it is empty, nothing may be cached.
    modified_ns: int = 0  # Where it is known.


class Store(Protocol):
    # What ends every URL of a store inside a file, as "::s3://bucket/a.zip" does for zip://x.
    # Expansions take it off, and put it back on the paths that they find. Usually empty.
    container: str = ""

    def is_file(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def names_in(self, folder: str) -> list[str]:
        """Sorted. `folder` ends with a slash, and so do the names of the folders in it.

        `folder + name` is the entry's path, and a name may hold further slashes. No such folder is
        a FileNotFoundError, and a listing that fails any other OSError.
        """

    def plain_name(self, name: str) -> str:
        """A name as patterns match it and as people read it."""
        return name

    def identity(self, folder: str) -> Hashable:
        """Equal for all paths of one real folder."""

    def stat(self, path: str) -> Stat: ...

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        """Exactly these bytes of the file that `expected` describes, or an OSError."""

    def unchanged_in(self, folder: str, stats: Mapping[str, Stat]) -> list[str]:
        """Those of the names that a listing shows to be as they were. Few stores can tell."""
        listed = self.stats_in(folder, list(stats)) or {}
        return [name for name, stat in stats.items() if listed.get(name) == stat]

    def stats_in(self, folder: str, names: list[str]) -> dict[str, Stat] | None:
        """Of at least the files whose names start as all of these do, from a listing that this
        store makes or has made. None if its listings do not tell."""
        return None


def is_url(path: str) -> bool:
    return _URL.match(path) is not None and "://" in path


def public_name(path: str) -> str:
    """The path without the parts of a URL that may hold credentials."""
    if not is_url(path):
        return path
    name, mark, query = _CREDENTIALS.sub("", path).partition("?")
    return name if "=" in query or name.lower().startswith("http") else name + mark + query


def behind_caches(path: str) -> str:
    """Without the likes of "simplecache::"."""
    return re.sub(r"^(\w+::)+", "", path) if is_url(path) else path


def folder_of(path: str) -> str | None:
    """With its slash. None where nothing can lie beside the file: in an archive, or for a URL that
    is signed or names a version."""
    if is_url(path) and ("?" in path or "::" in path.partition("://")[2]):
        return None
    return path.rpartition("/")[0] + "/"


def local_path(name: str) -> str:
    """The path that a file:// URL stands for. Any other name is returned as it is.

    Many programs put "file://" before a path without encoding it, so as much of the path as exists
    is taken as it is written.
    """
    scheme = _FILE_URL.match(name)
    if scheme is None:
        return name
    written = name[scheme.end() :]
    existing = written
    while existing and not os.path.lexists(os.path.expanduser(existing)):
        existing = existing.rpartition("/")[0]
    path = existing + _unquoted(written[len(existing) :])
    decoded = _unquoted(written)
    if path != decoded and os.path.lexists(decoded):
        if existing != written:
            return decoded
        raise ValueError(
            f"{quote(name)} may stand for {quote(path)}, but {quote(decoded)} exists too. "
            'Pass the path that you mean, without "file://".'
        )
    return path


def _unquoted(path: str) -> str:
    from urllib.parse import unquote_to_bytes

    return os.fsdecode(unquote_to_bytes(os.fsencode(path)))


def changed_error(path: str) -> OSError:
    return OSError(
        errno.ESTALE,
        "the file changed while it was being read. Let whatever writes it finish, and start again",
        public_name(path),
    )


class LocalStore(Store):
    def is_file(self, path: str) -> bool:
        return os.path.lexists(path) and not os.path.isdir(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def names_in(self, folder: str) -> list[str]:
        with os.scandir(folder) as entries:
            return sorted(entry.name + "/" * _may_be_folder(entry) for entry in entries)

    def look_up(self, folder: str, name: str) -> list[str]:
        """What `names_in` would give for one name, without the right or the time to list."""
        try:
            mode = os.lstat(folder + name).st_mode
        except FileNotFoundError:
            os.stat(folder)  # Raises if it is the folder that is missing.
            return []
        if stat.S_ISLNK(mode):
            return [name + "/" * _may_lead_to_folder(folder + name)]
        return [name + "/" * stat.S_ISDIR(mode)]

    def identity(self, folder: str) -> Hashable:
        # Not the inode: some network filesystems give two folders the same.
        return os.path.realpath(folder)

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


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    return _may_lead_to_folder(entry.path) if entry.is_symlink() else entry.is_dir()


def _may_lead_to_folder(link: str) -> bool:
    """A broken link may have stood for a whole folder, so a search has to try it, and fail."""
    try:
        return stat.S_ISDIR(os.stat(link).st_mode)
    except OSError:
        return True


LOCAL = LocalStore()
