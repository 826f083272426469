"""The Writer."""

from __future__ import annotations

import errno
import os
import sys
import threading
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from fastrec import _core
from fastrec._base import validate
from fastrec._base.errors import warn
from fastrec._base.options import compression_name
from fastrec._base.text import printable, quote
from fastrec._files.atomic import AtomicFile, check_renaming
from fastrec._files.expand import Path
from fastrec._files.shards import SHARD_COUNT
from fastrec._files.sniff import WINDOW_BITS
from fastrec._files.store import is_url, local_path, public_name
from fastrec._schema.columns import Column, Schema
from fastrec._schema.dtypes import Kind
from fastrec._write.encode import encode_arrow, encode_batch, is_arrow
from fastrec._write.encode_dict import DictEncoder
from fastrec._write.history import KeyHistory
from fastrec._write.publishing import describe_written, write_manifest
from fastrec._write.remote_files import RemoteFiles
from fastrec._write.shard_files import ShardFiles, refuse_other_sets
from fastrec._write.unclosed import Unclosed

COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib"}
_FAILED = "an earlier write failed, so the file was not written"
_FORKED = (
    "another process has written to this Writer, and a fork does not share one. Give each process "
    "a Writer and a file of its own, or send the records to one process."
)


class Writer:
    """Writes a TFRecord file, which appears whole on `close` and not at all after an error.

    If it is never closed or discarded, no file appears, and the program fails when it ends.
    Threads may share a Writer. After a fork it belongs to the first process that has written to it.

    Args:
        path: A path or URL. A file that is there is replaced on `close`. For a URL, the data
            waits in the temporary folder until then.
        schema: The specs that will read the file. Without them, ints, floats, and `str` or `bytes`
            become the three kinds of list, and arrays are flattened.
        compression: "none", "gzip" or "zlib". By default what the name ends in, such as ".gz".
        shards: Deals the records in turn to this many files. For "train.tfrecord" and 4 they are
            "train-00000-of-00004.tfrecord" and so on, which a Reader finds as "train@4.tfrecord".
            That name as `path` means the same.
        index: Also writes a manifest, so that Readers start at once.
        storage_options: Passed to fsspec, for a URL.
    """

    __module__ = "fastrec"

    _file: AtomicFile | ShardFiles | RemoteFiles | None = None

    def __init__(
        self,
        path: Path,
        schema: Mapping[str, Any] | None = None,
        *,
        compression: str | None = None,
        shards: int | None = None,
        index: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        name = local_path(os.fsdecode(path))
        self._index = validate.flag("index", index)
        self._schema = None if schema is None else Schema.of(schema)
        for column in self._schema.columns if self._schema else ():
            _check_writable(column)
        compression = compression_for(os.path.basename(name), compression)
        if shards is None and (form := SHARD_COUNT.fullmatch(os.path.basename(name))):
            shards = None if form[2] == "*" else int(form[2])
        bits = WINDOW_BITS.get(compression)
        self._deflater = zlib.compressobj(wbits=bits) if bits and shards is None else None
        self._history = KeyHistory()
        self._dicts = DictEncoder(self._schema, self._history)
        self._maker = os.getpid()
        self._locks: dict[int, threading.RLock] = {}
        self._failed = False
        self._unclosed = Unclosed(public_name(name))
        if is_url(name):
            self._file = RemoteFiles(
                name, shards, compression, index=index, storage_options=storage_options
            )
        elif shards is None:
            self._file = _one_file(name)
        else:
            folder, name = os.path.split(os.path.expanduser(name))
            name = os.path.join(os.path.realpath(folder), name)
            self._file = ShardFiles(name, shards, compression)
        self._unclosed.set()

    def write(self, record: bytes | Mapping[str, Any]) -> None:
        """Writes one record: bytes as they are, or a dict of values as an Example."""
        if type(record) is dict or isinstance(record, Mapping):  # The second test is slow.
            self._put(self._dicts.encode(record))
        elif isinstance(record, bytes | bytearray | memoryview):
            self._put(_core.frame(record))
        else:
            raise TypeError(
                f"a record is bytes or a dict, not {type(record).__name__}. For a protobuf "
                "message, pass message.SerializeToString(). For a table, call write_batch."
            )

    def write_batch(self, batch: Any) -> None:
        """Writes a record for each row of a dict of arrays, Raggeds or lists, or of Arrow data.

        That is a table, a record batch or a stream: whatever has `__arrow_c_stream__` or
        `__arrow_c_array__`. It is written in parts, so an error after the first ends the Writer.
        """
        if is_arrow(batch):
            self._put_all(encode_arrow(batch, self._schema, self._history))
        elif hasattr(batch, "items"):
            self._put(encode_batch(batch, self._schema, self._history))
        else:
            raise TypeError(
                f"a batch is a dict of columns, or an Arrow table or stream, not "
                f"{type(batch).__name__}. For single records, call write. A lazy frame needs its "
                "collect()."
            )

    def close(self) -> None:
        """Puts the file in its place."""
        with self._lock():
            if self._failed:
                raise OSError(errno.EIO, _FAILED)
            if (file := self._file) is None:
                return
            if self._is_inherited(file):
                raise RuntimeError(
                    f"cannot close the Writer of {printable(file.path)} in a forked process that "
                    "has not written to it. Close it in the process that made it."
                )
            try:
                self._put(b"", last=True)
                self._file = None
                self._unclosed.clear()
                file.commit()
            except BaseException:
                self._fail()
                raise
            if self._index and not isinstance(file, RemoteFiles):
                paths = file.paths if isinstance(file, ShardFiles) else [file.path]
                write_manifest(describe_written(paths), paths, None)

    def discard(self) -> None:
        """Ends the Writer with no file, as an exception in its `with` block does."""
        with self._lock():
            file, self._file = self._file, None
            self._unclosed.clear()
            if file is None:
                return
            if self._is_inherited(file):
                file.leave()
            else:
                file.discard()

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: type | None, *rest: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        if (file := self._file) is None:
            return
        if self._is_inherited(file) or not file.claim():
            file.leave()
            self._unclosed.clear()
        else:
            file.discard()
            if not sys.is_finalizing():  # The error itself comes only when the process ends.
                warn(self._unclosed.message)

    def _lock(self) -> threading.RLock:
        """One for each process: a fork may copy a lock that a thread holds, but not the thread."""
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())

    def _is_inherited(self, file: AtomicFile | ShardFiles | RemoteFiles) -> bool:
        """Whether this process only has a copy from a fork, and must leave the file alone."""
        return os.getpid() not in (self._maker, file.owner)

    def _put(self, data: bytes, *, last: bool = False) -> None:
        process = os.getpid()  # Only once: it takes as long as encoding a small record.
        with self._locks.get(process) or self._lock():
            if self._file is None:
                raise ValueError("the Writer is closed" + (f": {_FAILED}" if self._failed else ""))
            if self._file.owner != process:
                if not self._file.claim():
                    raise RuntimeError(f"cannot write {printable(self._file.path)}: {_FORKED}")
                self._unclosed.set()  # A child that takes the Writer over must close it.
            try:
                if self._deflater:
                    data = self._deflater.flush() if last else self._deflater.compress(data)
                self._file.write(data)
            except BaseException:
                self._fail()  # Part of a record may be missing.
                raise

    def _put_all(self, parts: Iterable[bytes]) -> None:
        with self._lock():
            self._put(b"")  # A closed Writer must not use up a stream.
            begun = False
            try:
                for part in parts:
                    begun = True
                    self._put(part)
            except BaseException:
                if begun:  # The file would pass for whole with only some of the rows.
                    self._fail()
                raise

    def _fail(self) -> None:
        self._failed = True
        self.discard()


def keep_as_private_as(writer: Writer, sources: Iterable[str]) -> None:
    """For an open Writer whose records are copied from the files `sources`."""
    assert writer._file is not None
    writer._file.restrict(sources)


def _one_file(given: str) -> AtomicFile:
    path = os.path.realpath(os.path.expanduser(given))
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "not a regular file", path)
    refuse_other_sets(path, [path])
    check_renaming(path)
    return AtomicFile(path)


def compression_for(name: str, given: str | None) -> str:
    meant = COMPRESSION_BY_SUFFIX.get(os.path.splitext(name)[1].lower())
    compression = compression_name(meant if given is None else given)
    if meant and compression not in (meant, "none"):
        raise ValueError(
            f'{quote(name)} is the name of a {meant} file, but compression is "{compression}". '
            "Change one of them."
        )
    return compression


def kinds_written(writer: Writer) -> dict[tuple[bytes, bool], Kind]:
    """By key, and whether that is of a feature list."""
    return writer._history.kinds


def _check_writable(column: Column) -> None:
    if column.encoding == _core.Encoding.PAYLOAD:
        raise ValueError("a Payload is a whole record. Give no schema, and call write(bytes).")
    if column.encoding == _core.Encoding.PARTITION:
        raise ValueError(
            f"the Partition {quote(column.name)} is in no record. Leave it out, and write each "
            f"value's records in a folder {quote(column.feature + '=...')}."
        )
    if column.ids:
        raise ValueError(
            f"ids cannot be turned back into values. Write {quote(column.name)} with the spec "
            f"within its {type(column.ids).__name__}."
        )
