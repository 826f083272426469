"""Stores behind URLs, through fsspec: bounded retries, and errors that hold no credentials."""

from __future__ import annotations

import contextlib
import datetime
import email.utils
import errno
import fnmatch
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from fastrec._base.errors import needs_extra
from fastrec._base.text import printable
from fastrec._files.store import Stat, changed_error, public_name

with needs_extra("remote", "Reading a URL"):
    import fsspec
    import fsspec.asyn

T = TypeVar("T")

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.1  # Doubles after each failure.
SILENCE_SECONDS = 60  # An HTTP server that says nothing for this long has failed.
LARGEST_WITHOUT_RANGES = 32 << 20

_VERSION_KEYS = ("ETag", "etag", "generation", "VersionId", "LastModified", "mtime", "created")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_FINAL = (errno.ENOENT, errno.EACCES, errno.ESTALE, errno.ENOTSUP)


def store_for(url: str, storage_options: Mapping[str, Any]) -> FsspecStore:
    scheme = url.partition(":")[0].lower()
    return (HttpStore if scheme in ("http", "https") else FsspecStore)(url, storage_options)


class FsspecStore:
    """Cheap to make: fsspec keeps one filesystem for each process and set of options."""

    def __init__(self, url: str, storage_options: Mapping[str, Any]) -> None:
        self._options = storage_options
        scheme = url.partition(":")[0].lower()
        try:
            self._fs = fsspec.core.url_to_fs(url, **storage_options)[0]
        except ImportError as error:
            with needs_extra(_EXTRAS.get(scheme, "remote"), f"Reading {scheme}://"):
                raise error.__cause__ or error from None

    def is_file(self, path: str) -> bool:
        return self._type(path) == "file"

    def is_folder(self, path: str) -> bool:
        return self._type(path) == "directory"

    # fsspec's own glob and walk leave out, in silence, any folder that fails to be listed.

    def glob(self, pattern: str) -> list[str]:
        path_start = len(pattern) - len(pattern.partition("://")[2].partition("/")[2])
        spelled_out = re.split(r"[*?[]", pattern[path_start:])[0]
        lead = path_start + spelled_out.rfind("/") + 1
        try:
            names = self._names_in(pattern[:lead])
        except FileNotFoundError:
            return []
        return list(self._matching(pattern[:lead], names, pattern[lead:].rstrip("/").split("/")))

    def walk(self, folder: str) -> list[str]:
        folder = folder.rstrip("/") + "/"
        paths = [folder + name for name in self._names_in(folder) if not name.startswith(".")]
        return [each for p in paths for each in (self.walk(p) if p.endswith("/") else [p])]

    def stat(self, path: str) -> Stat:
        return self._retry(path, lambda: self._stat(path))

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        def attempt() -> bytes:
            data, found = self._fetch(path, begin, end)
            if (found.size, found.version) != (expected.size, expected.version):
                raise changed_error(path)
            if len(data) != end - begin:
                raise OSError(f"asked for {end - begin:,} bytes at {begin:,}, got {len(data):,}")
            return data

        return self._retry(path, attempt) if begin < end else b""

    def write(self, path: str, data: bytes) -> None:
        self._retry(path, lambda: self._fs.pipe_file(path, data))

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        # A version that is still the same afterwards is the one that the bytes came from.
        return self._fs.cat_file(path, start=begin, end=end), self._stat(path)

    def _info(self, path: str) -> Any:
        self._fs.invalidate_cache(path)
        return self._fs.info(path)

    def _stat(self, path: str) -> Stat:
        info = self._info(path)
        version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
        return Stat(info["size"], version, _ns(info.get("LastModified") or info.get("mtime")))

    def _type(self, path: str) -> str | None:
        if path.endswith("/"):
            return "directory"
        try:
            info = self._retry(path, lambda: self._info(path))
        except FileNotFoundError:
            return None
        if info["type"] == "file" and info["size"] == 0:  # Some tools mark a folder like this.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if self._names_in(path + "/"):
                    return "directory"
        return str(info["type"])

    def _names_in(self, folder: str) -> list[str]:
        """`folder` ends with a slash, and so do the names of the folders in it."""
        self._fs.invalidate_cache()
        prefix = (self._fs._strip_protocol(folder).strip("/") + "/").lstrip("/")
        names = set()
        for entry in self._retry(folder, lambda: self._fs.ls(folder, detail=True)):
            path = entry["name"].strip("/")
            if path.startswith(prefix):
                names.add(path[len(prefix) :] + "/" * (entry["type"] == "directory"))
        return sorted(names)

    def _fits(self, name: str, pattern: str) -> bool:
        return "/" not in name and fnmatch.fnmatchcase(name, pattern)

    def _matching(self, folder: str, names: list[str], parts: list[str]) -> Iterator[str]:
        part, *rest = parts
        if part == "**" and rest:
            yield from self._matching(folder, names, rest)
            rest = parts
        for name in names:
            if name.startswith(".") or not self._fits(name.rstrip("/"), part):
                continue
            if not rest:
                yield folder + name
            elif name.endswith("/"):
                yield from self._matching(folder + name, self._names_in(folder + name), rest)

    def _retry(self, url: str, attempt: Callable[[], T]) -> T:
        for failures in range(1, ATTEMPTS + 1):
            try:
                return attempt()
            except MemoryError:
                raise
            except Exception as error:  # Each filesystem has exceptions of its own.
                code, reason = _classify(error)
            if code in _FINAL:
                break
            if failures == ATTEMPTS:
                reason = f"gave up after {ATTEMPTS} attempts. The last failed with {reason}"
            else:
                time.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1) * random.uniform(0.75, 1.25))
        # Raised out here, so that the original, which may show the whole URL, is not attached.
        raise OSError(code, printable(self._without_secrets(reason, url)), public_name(url))

    def _without_secrets(self, text: str, url: str) -> str:
        text = re.sub(r"\w+://[^\s'\"]+", lambda match: public_name(match[0]), text)
        parts = urlsplit(url)
        secrets = [parts.password, parts.username, *re.findall("=([^&]+)", parts.query)]
        for secret in filter(None, [*secrets, *_strings_in(self._options)]):
            if len(secret) > 3:
                text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text


class HttpStore(FsspecStore):
    """Makes its own requests on fsspec's session.

    fsspec's would take a 503 for a missing file and a whole file for a range of it, and would not
    show which version of the file an answer came from.
    """

    def is_file(self, path: str) -> bool:
        name = public_name(path)
        if name.endswith("/") or "*" in name or re.search(r"@\d+(\.\w+)*$", name):
            if "?" in path:
                raise ValueError(
                    f'{printable(name)} stands for many files, but over HTTP a "?" starts the '
                    'query of one. List their URLs, or pass storage_options={"params": {...}}.'
                )
            return False
        if "[" in urlsplit(name).path:  # A pattern, unless there is such a file.
            try:
                self.stat(path)
            except FileNotFoundError:
                return False
        return True

    def is_folder(self, path: str) -> bool:
        return public_name(path).endswith("/")

    def write(self, path: str, data: bytes) -> None:
        raise OSError(
            errno.ENOTSUP,
            "cannot write over HTTP. Index the files where they are stored",
            public_name(path),
        )

    def _names_in(self, folder: str) -> list[str]:
        # A server's page of links also has some that sort it, or lead to a place in it.
        return [name for name in super()._names_in(folder) if name[0] not in "?#"]

    def _fits(self, name: str, pattern: str) -> bool:
        return super()._fits(unquote(name), unquote(pattern))

    def _stat(self, path: str) -> Stat:
        return self._fetch(path, 0, 1)[1]

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        fetched: tuple[bytes, Stat] = fsspec.asyn.sync(self._fs.loop, self._get, path, begin, end)
        return fetched

    async def _get(self, url: str, begin: int, end: int, ranged: bool = True) -> tuple[bytes, Stat]:
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        arguments = {"timeout": timeout, "read_bufsize": end - begin + 2**16, **self._fs.kwargs}
        arguments["auto_decompress"] = False  # Sizes and ranges count the bytes as they are sent.
        arguments["headers"] = {**arguments.get("headers", {}), "Accept-Encoding": "identity"}
        if ranged:
            arguments["headers"]["Range"] = f"bytes={begin}-{end - 1}"
        session = await self._fs.set_session()
        async with session.get(self._fs.encode_url(url), **arguments) as answer:
            headers = answer.headers
            served, _, total = headers.get("Content-Range", "").rpartition("/")
            modified = headers.get("Last-Modified", "")
            stat = Stat(0, headers.get("ETag") or modified, _ns(modified))
            if answer.status == 416 and ranged:  # The range lies past the end.
                if total.isdigit():
                    return b"", stat._replace(size=int(total))
                return await self._get(url, begin, end, ranged=False)  # To learn where that is.
            if answer.status not in (200, 206):
                raise _http_error(answer.status)
            if answer.status == 200 and not served:  # The whole file: the server ignores ranges.
                size = int(headers.get("Content-Length", -1))
                if not 0 <= size <= LARGEST_WITHOUT_RANGES:
                    message = "the server does not serve byte ranges. Download the file first"
                    raise OSError(errno.ENOTSUP, message)
                data = await answer.content.readexactly(min(end, size))
                return data[begin:], stat._replace(size=size)
            if not served.startswith(f"bytes {begin}-"):
                raise OSError(f"asked for the bytes from {begin}, got {served!r}")
            if not total.isdigit():
                message = "the server does not tell the file's size. Download the file first"
                raise OSError(errno.ENOTSUP, message)
            return await answer.read(), stat._replace(size=int(total))


def _ns(when: object) -> int:
    """A time as a filesystem or an HTTP header gives it, or 0 if it is unknown."""
    if isinstance(when, str):
        with contextlib.suppress(ValueError):
            when = email.utils.parsedate_to_datetime(when)
    seconds = when.timestamp() if isinstance(when, datetime.datetime) else when
    return int(seconds * 10**9) if isinstance(seconds, int | float) else 0


def _http_error(status: int) -> OSError:
    if status >= 500 or status in (408, 429):
        return OSError(f"HTTP status {status}")
    codes = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
    return OSError(codes.get(status, errno.ENOTSUP), f"HTTP status {status}")


def _classify(error: Exception) -> tuple[int, str]:
    """An errno value, and a reason that may still hold secrets."""
    if isinstance(error, OSError) and error.errno in _FINAL:
        return error.errno, str(error.strerror)
    if isinstance(error, FileNotFoundError):
        return errno.ENOENT, "no such file"
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return errno.EACCES, f"{error}. Check your credentials or storage_options"
    if isinstance(error, TypeError):
        return errno.ENOTSUP, f"{error}. Check the names in storage_options"
    return errno.EIO, f"{type(error).__name__}: {error}"


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)
