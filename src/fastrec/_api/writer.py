"""The Writer."""

from __future__ import annotations

import errno
import os
import re
import threading
import zlib
from collections.abc import Mapping
from typing import Any

from fastrec import _core
from fastrec._base.errors import warn
from fastrec._base.options import compression_name
from fastrec._base.text import printable, quote
from fastrec._files.atomic import AtomicFile
from fastrec._files.expand import Path
from fastrec._files.sniff import WINDOW_BITS
from fastrec._files.store import is_url, local_path
from fastrec._schema.columns import Schema
from fastrec._schema.encode import encode_batch, encode_rows
from fastrec._schema.kinds import KindWatch
from fastrec._schema.tree import flatten_dicts

_SUFFIXES = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib"}
_SHARD_COUNT = re.compile(r"(.*)@([0-9]+)((?:\.\w+)*)")
_FAILED = "an earlier write failed, so the file was not written"
_FORKED = (
    "another process has written to this Writer, and a fork does not share one. Give each process "
    "a Writer and a file of its own, or send the records to one process."
)


class Writer:
    """Writes a TFRecord file, which appears whole on `close` and not at all after an error.

    Threads may share a Writer. After a fork it belongs to the first process that has written to it.

    Args:
        path: A local path. A file that is there is replaced on `close`.
        schema: The specs that will read the file. Without them, ints, floats, and `str` or `bytes`
            become the three kinds of list, and arrays are flattened.
        compression: None, "gzip" or "zlib".
    """

    __module__ = "fastrec"

    _file: AtomicFile | None = None

    def __init__(
        self, path: Path, schema: Mapping[str, Any] | None = None, *, compression: str | None = None
    ) -> None:
        name = local_path(os.fsdecode(path))
        if is_url(name):
            raise ValueError("Writer writes local files. Write one, and then upload it.")
        given, name = name, os.path.realpath(os.path.expanduser(name))
        if os.path.isdir(name):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        if os.path.exists(name) and not os.path.isfile(name):
            raise OSError(errno.EINVAL, "not a regular file", name)
        self._schema = None if schema is None else Schema.of(schema)
        bits = WINDOW_BITS.get(compression_name(compression))
        self._deflater = zlib.compressobj(wbits=bits) if bits else None
        self._kinds = KindWatch()
        self._maker = os.getpid()
        self._locks: dict[int, threading.RLock] = {}
        self._failed = False
        _check_name(os.path.basename(given), compression)
        self._file = AtomicFile(name)

    def write(self, record: bytes | Mapping[str, Any]) -> None:
        """Writes one record: bytes as they are, or a dict of values as an Example."""
        if isinstance(record, Mapping):
            values = flatten_dicts(record).items()
            row = {name: [value] for name, value in values if value is not None}
            self._put(encode_rows(row, self._schema, 1, self._kinds))
        elif isinstance(record, bytes | bytearray | memoryview):
            self._put(_core.frame(record))
        else:
            raise TypeError(
                f"a record is bytes or a dict, not {type(record).__name__}. For a protobuf "
                "message, pass message.SerializeToString()."
            )

    def write_batch(self, batch: Mapping[str, Any]) -> None:
        """Writes a record for each row of a dict of arrays, Raggeds or lists."""
        self._put(encode_batch(batch, self._schema, self._kinds))

    def close(self) -> None:
        """Puts the file in its place."""
        with self._lock():
            if self._failed:
                raise OSError(errno.EIO, _FAILED)
            if (file := self._file) is None:
                return
            if self._is_inherited(file):
                warn(
                    f"closing the Writer of {printable(file.path)} does nothing in a forked "
                    "process that has not written to it. Close it in the process that made it."
                )
                return
            try:
                self._put(b"", last=True)
                self._file = None
                file.commit()
            except BaseException:
                self._fail()
                raise

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: type | None, *rest: object) -> None:
        if kind is None:
            self.close()
        else:
            self._discard()

    def __del__(self) -> None:
        if (file := self._file) is None:
            return
        if self._is_inherited(file) or not file.claim():
            file.leave()
        else:
            file.discard()
            warn(f"{printable(file.path)} was not written, because its Writer was never closed.")

    def _lock(self) -> threading.RLock:
        """One for each process: a fork may copy a lock that a thread holds, but not the thread."""
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())

    def _is_inherited(self, file: AtomicFile) -> bool:
        """Whether this process only has a copy from a fork, and must leave the file alone."""
        return os.getpid() not in (self._maker, file.owner)

    def _put(self, data: bytes, *, last: bool = False) -> None:
        with self._lock():
            if self._file is None:
                raise ValueError("the Writer is closed" + (f": {_FAILED}" if self._failed else ""))
            if not self._file.claim():
                raise RuntimeError(f"cannot write {printable(self._file.path)}: {_FORKED}")
            try:
                if self._deflater:
                    data = self._deflater.flush() if last else self._deflater.compress(data)
                self._file.write(data)
            except BaseException:
                self._fail()  # Part of a record may be missing.
                raise

    def _fail(self) -> None:
        self._failed = True
        self._discard()

    def _discard(self) -> None:
        with self._lock():
            file, self._file = self._file, None
            if file is None:
                return
            if self._is_inherited(file):
                file.leave()
            else:
                file.discard()


def _check_name(name: str, compression: str | None) -> None:
    """Warns of a name that promises what the file will not be."""
    meant = _SUFFIXES.get(os.path.splitext(name)[1].lower())
    if meant and (compression is None or compression_name(compression) not in (meant, "none")):
        warn(
            f"{quote(name)} will not be compressed with {meant}: the name does not choose that. "
            f'Pass compression="{meant}", or compression="none" for a plain file of this name.'
        )
    if shards := _SHARD_COUNT.fullmatch(name):
        stem, count, suffix = shards.groups()
        first = f"{stem}-00000-of-{int(count):05}{suffix}"
        warn(
            f"{quote(name)} will be one file of that very name: a Writer makes no shards. Open "
            f"one for each shard, from Writer({quote(first)}) on. A Reader finds them all as "
            f"{quote(name)}."
        )
