"""Any store that fsspec knows."""

from __future__ import annotations

import contextlib
import datetime
import errno
import os
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from fsspec.implementations.memory import MemoryFileSystem

from fastrec._files.store import SMALLEST_RECORD, Stat, Store, changed_error, public_name
from fastrec._files.stores import limits
from fastrec._files.stores.connection import Connection, connect, protocol_of
from fastrec._files.stores.limits import LISTING_SECONDS
from fastrec._files.stores.retry import retry, time_ns

T = TypeVar("T")

# Types whose `str` is stable. Other objects may print their address.
_PLAIN_VALUES = (str, bytes, bytearray, int, float, datetime.datetime)

# "generation" is first because the etag of Google's objects also changes with their metadata.
_VERSION_KEYS = ("generation", "ETag", "etag", "VersionId", "LastModified", "mtime")
# What other stores call a time of change, a revision or a hash, such as WebHDFS's
# "modificationTime" and FTP's "modify". Not all of `info`: it may hold a time of access.
_TELLS_OF_CHANGE = re.compile(
    r"modif|mtime|updated|changed|written|etag|version|generation|revision|hash|checksum|digest"
    r"|md5|crc|^(sha[0-9]*|hex|oid|rev|cid)$",
    re.IGNORECASE,
)


class FsspecStore(Store):
    """Public methods retry. The others make one attempt, and subclasses override those.

    Every method takes a path with or without the container.
    """

    def __init__(self, url: str, storage_options: Mapping[str, Any]) -> None:
        self._url = url
        self._options = storage_options
        self._silence = limits.SILENCE_SECONDS  # Over HTTP, the options may name another.
        self._connected = self._connect()
        first, chained, rest = self._address().partition("::")
        if "://" in first:
            self.container = chained + rest

    def is_file(self, path: str) -> bool:
        return self._type(path) == "file"

    def is_folder(self, path: str) -> bool:
        return self._type(path) == "directory"

    def names_in(self, folder: str) -> list[str]:
        return sorted(set(self._retry(folder, lambda: self._list(folder))))

    def identity(self, folder: str) -> Hashable:
        protocol = protocol_of(folder)
        if protocol in ("local", "file"):
            return os.path.realpath(str(self._fs._strip_protocol(folder)))
        if protocol in ("sftp", "ssh"):
            path = self._fs._strip_protocol(folder)
            return self._retry(folder, lambda: self._run(lambda fs: str(fs.ftp.normalize(path))))
        return folder

    def stat(self, path: str) -> Stat:
        return self._retry(path, lambda: self._stat(path))

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        def attempt() -> bytes:
            data, found = self._fetch(path, begin, end)
            if (found.size, found.version) != (expected.size, expected.version):
                raise changed_error(path)
            if not 0 < len(data) <= end - begin:
                raise OSError(f"asked for {end - begin:,} bytes at {begin:,}, got {len(data):,}")
            return data

        parts = []
        while begin < end:  # A server may send the first part of a range, and say so.
            parts.append(self._retry(path, attempt))
            begin += len(parts[-1])
        return b"".join(parts)

    def write(self, path: str, data: bytes) -> None:
        try:
            self._change(
                path, lambda fs: fs.pipe_file(self._path(path), data), self._seconds_for(len(data))
            )
        except FileNotFoundError:
            bucket = "/".join(public_name(path).split("/")[:3])
            raise FileNotFoundError(
                errno.ENOENT, "no such bucket. Create it first", bucket
            ) from None

    def upload(self, local: str, path: str, *, replaces: bool = True) -> None:
        """Unless it `replaces`, a file that is there stays as it is."""

        def put(fs: Any) -> None:
            with contextlib.suppress(FileExistsError):
                fs.put_file(local, self._path(path), **{} if replaces else {"mode": "create"})

        self._change(path, put, self._seconds_for(os.path.getsize(local)))

    def move(self, path: str, to: str) -> None:
        self._change(to, lambda fs: fs.mv(self._path(path), self._path(to)), LISTING_SECONDS)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._change(path, lambda fs: fs.rm_file(self._path(path)))

    def make_folder(self, folder: str) -> None:
        self._change(folder, lambda fs: fs.makedirs(self._path(folder), exist_ok=True))

    def remove_folder(self, folder: str) -> None:
        """With its files, as far as that can be done."""
        with contextlib.suppress(OSError):
            for name in self.names_in(folder):
                self.remove(folder + name)
            self._remove_empty(folder)

    def _remove_empty(self, folder: str) -> None:
        self._change(folder, lambda fs: fs.rmdir(self._path(folder)))

    def _change(
        self, path: str, change: Callable[[Any], Any], seconds: float | None = None
    ) -> None:
        self._retry(path, lambda: self._run(change, seconds))

    def _address(self) -> str:
        """The URL from which fsspec makes the filesystem."""
        return self._url

    def _connect(self) -> Connection:
        return connect(self._address(), self._options, LISTING_SECONDS)

    @property
    def _connection(self) -> Connection:
        if self._connected.broken:
            self._connected = self._connect()
        return self._connected

    @property
    def _fs(self) -> Any:
        return self._connection.fs

    def _run(self, function: Callable[[Any], T], seconds: float | None = None) -> T:
        """Calls a blocking function of the filesystem, with a deadline."""
        connection = self._connection
        return connection.run(seconds or self._silence, lambda: function(connection.fs))

    def _seconds_for(self, size: int) -> float:
        return limits.seconds_for(size, self._silence)

    def _retry(self, url: str, attempt: Callable[[], T]) -> T:
        return retry(attempt, url, self._options)

    def _path(self, url: str) -> str:
        """The link of a chained URL that holds the path."""
        if "::" not in self._address():
            return url
        return next((link for link in url.split("::") if "://" in link), url)

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        """These bytes or the first of them, and the file from which they came."""
        seconds = self._seconds_for(end - begin)
        data = self._run(lambda fs: fs.cat_file(self._path(path), start=begin, end=end), seconds)
        return data, self._stat(path)  # If it is still the same afterwards, it was all along.

    def _info(self, path: str) -> Any:
        def info(fs: Any) -> Any:
            fs.invalidate_cache(self._path(path))
            return fs.info(self._path(path))

        return self._run(info, LISTING_SECONDS)  # Some filesystems list the folder for this.

    def _stat(self, path: str) -> Stat:
        return self._stat_of(self._info(path))

    def _stat_of(self, info: Any) -> Stat:
        modified_ns = time_ns(info.get("LastModified") or info.get("mtime"))
        return Stat(info["size"], self._version_in(info), modified_ns)

    def _version_in(self, info: Any) -> str:
        if version := next((info[key] for key in _VERSION_KEYS if info.get(key)), None):
            return str(version)
        if isinstance(self._fs, MemoryFileSystem):  # Elsewhere, "created" outlasts a rewrite.
            return str(info.get("created") or "")
        keys = sorted(key for key in info if _TELLS_OF_CHANGE.search(key))
        values = (info[key] for key in keys if isinstance(info[key], _PLAIN_VALUES))
        return " ".join(str(value) for value in values if value)

    def _type(self, path: str) -> str | None:
        path = self._path(path) if self.container else path
        if path.endswith("/"):
            return "directory"
        try:
            info = self._retry(path, lambda: self._info(path))
        except FileNotFoundError:
            return None
        if str(info.get("name")).endswith("/"):  # A folder's marker, whatever it holds.
            return "directory"
        if info["type"] == "file" and info["size"] < SMALLEST_RECORD:  # It may mark a folder.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if self.names_in(path + "/"):
                    return "directory"
        return str(info["type"])

    def _list(self, folder: str) -> list[str]:
        def entries(fs: Any) -> list[Any]:
            fs.invalidate_cache()  # A listing that failed may have left its first pages there.
            return list(fs.ls(self._path(folder), detail=True))

        return self._names_of(self._run(entries, LISTING_SECONDS), folder)

    def _names_of(self, entries: list[Any], folder: str) -> list[str]:
        own = self._fs._strip_protocol(self._path(folder)).strip("/")
        names = []
        for entry in entries:
            path = entry["name"].strip("/")
            if path == own:  # The folder's marker, or else a file of that name.
                if len(entries) == 1 and entry["type"] == "file" and entry["name"][-1] != "/":
                    raise OSError(errno.ENOENT, "no such folder")
                continue
            name = path[len(own) + 1 :] if path.startswith(own + "/") else path.rpartition("/")[2]
            kind = entry["type"]
            if kind == "link" or entry.get("islink"):
                with contextlib.suppress(FileNotFoundError):  # Reported if it is ever read.
                    kind = self._info(folder + name)["type"]
            names.append(name + "/" * (kind == "directory"))
        return names
