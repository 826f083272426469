"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
from types import TracebackType

_BUFFER_BYTES = 128 << 10


class AtomicFile:
    """Written under a hidden name beside `path`, and renamed by `commit`."""

    def __init__(self, path: str, *, durable: bool = True) -> None:
        self.path = path
        self._durable = durable
        folder, name = os.path.split(path)
        self._draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
        self._pending = bytearray()  # Python's own buffer would be flushed by a forked child too.
        try:
            self._file = open(self._draft, "xb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None

    def write(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= _BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        while self._pending:
            del self._pending[: self._file.write(self._pending)]

    def commit(self) -> None:
        try:
            self._flush()
            if self._durable:
                os.fsync(self._file.fileno())
            self._file.close()
            os.replace(self._draft, self.path)
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self._draft)

    def __enter__(self) -> AtomicFile:
        return self

    def __exit__(self, kind: type | None, error: object, traceback: TracebackType | None) -> None:
        if kind is None:
            self.commit()
        else:
            self.discard()
