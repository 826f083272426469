"""Stores behind URLs, through fsspec: bounded retries, and errors that hold no credentials."""

from __future__ import annotations

import errno
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from fastrec._errors import needs_extra
from fastrec._io.store import Stat, changed_error, public_name
from fastrec._text import printable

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

    def glob(self, pattern: str) -> list[str]:
        return self._list(pattern, self._fs.glob)

    def walk(self, folder: str) -> list[str]:
        return self._list(folder, self._fs.find)

    def stat(self, path: str) -> Stat:
        return self._retry(path, lambda: self._stat(path))

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        def attempt() -> bytes:
            data, found = self._fetch(path, begin, end)
            if found != expected:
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
        return Stat(info["size"], next((str(info[k]) for k in _VERSION_KEYS if info.get(k)), ""))

    def _type(self, path: str) -> str | None:
        try:
            return str(self._retry(path, lambda: self._info(path))["type"])
        except FileNotFoundError:
            return None

    def _list(self, url: str, lister: Callable[[str], list[str]]) -> list[str]:
        self._fs.invalidate_cache()
        found = self._retry(url, lambda: lister(url))
        # The names lack the scheme, and perhaps the host and the user: put back what the URL had.
        bare, whole = self._fs._strip_protocol(url).strip("/"), url.rstrip("/")
        if not whole.endswith(bare):
            return [self._fs.unstrip_protocol(name) for name in found]
        return [whole.removesuffix(bare) + name.lstrip("/") for name in found]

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
        return not name.endswith("/") and "*" not in name and not re.search(r"@\d+(\.\w+)*$", name)

    def is_folder(self, path: str) -> bool:
        return public_name(path).endswith("/")

    def write(self, path: str, data: bytes) -> None:
        raise OSError(
            errno.ENOTSUP,
            "cannot write over HTTP. Index the files where they are stored",
            public_name(path),
        )

    def _stat(self, path: str) -> Stat:
        return self._fetch(path, 0, 1)[1]

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        fetched: tuple[bytes, Stat] = fsspec.asyn.sync(self._fs.loop, self._get, path, begin, end)
        return fetched

    async def _get(self, url: str, begin: int, end: int) -> tuple[bytes, Stat]:
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        arguments = {"timeout": timeout, "read_bufsize": end - begin + 2**16, **self._fs.kwargs}
        arguments["headers"] = {
            **arguments.get("headers", {}),
            "Range": f"bytes={begin}-{end - 1}",
            "Accept-Encoding": "identity",
        }
        session = await self._fs.set_session()
        async with session.get(self._fs.encode_url(url), **arguments) as answer:
            headers = answer.headers
            version = headers.get("ETag") or headers.get("Last-Modified", "")
            if answer.status not in (200, 206, 416):
                raise _http_error(answer.status)
            if answer.status == 200:  # The whole file: the server ignores ranges.
                size = int(headers.get("Content-Length", -1))
                if not 0 <= size <= LARGEST_WITHOUT_RANGES:
                    message = "the server does not serve byte ranges. Download the file first"
                    raise OSError(errno.ENOTSUP, message)
                data = await answer.content.readexactly(min(end, size))
                return data[begin:], Stat(size, version)
            served, _, total = headers.get("Content-Range", "").rpartition("/")
            if answer.status == 416:  # The range lies past the end.
                return b"", Stat(int(total or 0), version)
            if not served.startswith(f"bytes {begin}-"):
                raise OSError(f"asked for the bytes from {begin}, got {served!r}")
            return await answer.read(), Stat(int(total), version)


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
    return errno.EIO, f"{type(error).__name__}: {error}"


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)
