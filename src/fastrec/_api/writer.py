"""The Writer."""

from __future__ import annotations

import errno
import os
import zlib
from collections.abc import Mapping
from typing import Any

from fastrec import _core
from fastrec._base.errors import warn
from fastrec._base.options import compression_name
from fastrec._base.text import printable
from fastrec._files.atomic import AtomicFile
from fastrec._files.expand import Path
from fastrec._files.sniff import WINDOW_BITS
from fastrec._files.store import is_url
from fastrec._schema.columns import Schema
from fastrec._schema.encode import encode_batch, encode_rows
from fastrec._schema.tree import flatten_dicts


class Writer:
    """Writes a TFRecord file, which appears whole on `close` and not at all after an error.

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
        name = os.fsdecode(path)
        if is_url(name):
            raise ValueError("Writer writes local files. Write one, and then upload it.")
        name = os.path.realpath(os.path.expanduser(name))
        if os.path.isdir(name):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        if os.path.exists(name) and not os.path.isfile(name):
            raise OSError(errno.EINVAL, "not a regular file", name)
        self._schema = None if schema is None else Schema.of(schema)
        bits = WINDOW_BITS.get(compression_name(compression))
        self._deflater = zlib.compressobj(wbits=bits) if bits else None
        self._process = os.getpid()
        self._failed = False
        self._file = AtomicFile(name)

    def write(self, record: bytes | Mapping[str, Any]) -> None:
        """Writes one record: bytes as they are, or a dict of values as an Example."""
        if isinstance(record, Mapping):
            values = flatten_dicts(record).items()
            row = {name: [value] for name, value in values if value is not None}
            self._put(encode_rows(row, self._schema, 1))
        elif isinstance(record, bytes | bytearray | memoryview):
            self._put(_core.frame(record))
        else:
            raise TypeError(
                f"a record is bytes or a dict, not {type(record).__name__}. For a protobuf "
                "message, pass message.SerializeToString()."
            )

    def write_batch(self, batch: Mapping[str, Any]) -> None:
        """Writes a record for each row of a dict of arrays, Raggeds or lists."""
        self._put(encode_batch(batch, self._schema))

    def close(self) -> None:
        """Puts the file in its place."""
        if self._failed:
            raise OSError(errno.EIO, "an earlier write failed, so the file was not written")
        if self._file is not None:
            if self._deflater:
                self._put(b"", last=True)
            file, self._file = self._file, None
            file.commit()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: type | None, *rest: object) -> None:
        if kind is None:
            self.close()
        else:
            self._discard()

    def __del__(self) -> None:
        if self._file is not None and self._process == os.getpid():
            path = self._file.path
            self._discard()
            warn(f"{printable(path)} was not written, because its Writer was never closed.")

    def _put(self, data: bytes, *, last: bool = False) -> None:
        if self._file is None:
            raise ValueError("the Writer is closed")
        try:
            if self._deflater:
                data = self._deflater.flush() if last else self._deflater.compress(data)
            self._file.write(data)
        except BaseException:
            self._failed = True  # Part of a record may be missing.
            self._discard()
            raise

    def _discard(self) -> None:
        if self._file is not None:
            self._file.discard()
            self._file = None
