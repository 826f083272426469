"""One fsspec filesystem for each process. fsspec itself would make one for each thread."""

from __future__ import annotations

import asyncio
import errno
import os
import re
import threading
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, TypeVar

import fsspec
import fsspec.asyn

from fastrec._base.errors import needs_extra
from fastrec._files.stores.limits import silence_error, within
from fastrec._files.stores.retry import classify

T = TypeVar("T")

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
# Other blocking filesystems, such as FTP's and SFTP's, may speak over a single socket.
_THREAD_SAFE = ("local", "file", "memory", "hf", "hdfs", "arrow_hdfs", "webhdfs")

# The keys hold the process id: a forked child can use neither its parent's sockets nor its locks.
_connections: dict[Hashable, Connection] = {}
_locks: dict[Hashable, threading.Lock] = {}


def protocol_of(url: str) -> str:
    return re.split("::|://", url, maxsplit=1)[0].lower()


def lock_for(*key: Hashable) -> threading.Lock:
    """This process's lock of that name."""
    return _locks.setdefault((os.getpid(), *key), threading.Lock())


class Connection:
    def __init__(self, fs: Any, protocol: str) -> None:
        self.fs = fs
        self._serial = not type(fs).async_impl and protocol not in _THREAD_SAFE
        self._lock = threading.Lock()
        self.broken = False

    @property
    def is_current(self) -> bool:
        """Not once fsspec is told to forget it, nor if it is of a kind that fsspec never keeps."""
        return not self.broken and type(self.fs)._cache.get(self.fs._fs_token) is self.fs

    def wait(self, seconds: float | None, start: Callable[[], Awaitable[T]]) -> T:
        """Runs a coroutine on the filesystem's event loop, and cancels it at the deadline."""

        async def limited() -> T:
            task = asyncio.ensure_future(start())
            if not (await asyncio.wait([task], timeout=seconds))[0]:
                task.cancel()
                raise silence_error(seconds or 0)
            return task.result()

        # Not fsspec's `sync`, which drops the message of every timeout.
        return asyncio.run_coroutine_threadsafe(limited(), self.fs.loop).result()

    def run(self, seconds: float, function: Callable[[], T]) -> T:
        """Runs a function that uses the filesystem and blocks, with a deadline."""
        if not self._serial:
            return within(seconds, function)
        with self._lock:
            if self.broken:
                raise ConnectionError("the connection was lost")
            try:
                return within(seconds, function)
            except BaseException as error:
                if not isinstance(error, Exception) or classify(error).code == errno.EIO:
                    # Its socket may be closed, or in the middle of an answer.
                    self.broken = True
                    type(self.fs)._cache.pop(self.fs._fs_token, None)
                raise


def connect(url: str, options: Mapping[str, Any], seconds: float) -> Connection:
    protocol = protocol_of(url)
    try:
        # A filesystem depends on the host and the user of a URL, but not on its path.
        links = url.split("::")
        hosts = [_class_of(link)._get_kwargs_from_urls(link) for link in links]
        containers = links[1:] if "://" in links[0] else [*map(protocol_of, links[1:2]), *links[2:]]
        key = os.getpid(), fsspec.utils.tokenize(protocol, hosts, containers, options)
        with lock_for(key):
            if key not in _connections or not _connections[key].is_current:
                fs = within(seconds, lambda: fsspec.core.url_to_fs(url, **options)[0])
                _connections[key] = Connection(fs, protocol)
            return _connections[key]
    except ImportError as error:
        with needs_extra(_EXTRAS.get(protocol, "remote"), f"Reading {protocol}://"):
            raise error.__cause__ or error from None


def _class_of(link: str) -> Any:
    is_protocol = "://" in link or link in fsspec.available_protocols()
    return fsspec.get_filesystem_class(link.partition("://")[0] if is_protocol else "file")
