"""Files inside another, as in zip://train.tfrecord::s3://bucket/data.zip."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Hashable, Iterator, Mapping
from typing import IO, Any

from fastrec._base.digests import digest
from fastrec._base.text import printable, quote
from fastrec._files.atomic import unsynced_file
from fastrec._files.seekable import Seekable
from fastrec._files.store import LOCAL, Stat, Store, changed_error, public_name
from fastrec._files.stores.cached import temporary_folder
from fastrec._files.stores.connection import lock_for, protocol_of

_ZIP_HEADER = struct.Struct("<26xHH")  # The lengths of the name and the extras that follow it.
_END_BYTES = 64 << 10

_archives: dict[Hashable, Archive] = {}


class ArchiveStore(Store):
    """Reads the archive through its own store. A member's version is the archive's."""

    def __init__(self, url: str, storage_options: Mapping[str, Any], store: Store) -> None:
        first, _, self._location = url.partition("::")
        self._kind = protocol_of(first)
        self._options, self._store = storage_options, store
        self.container = f"::{self._location}"
        if not _member(url):
            every = quote(public_name(f"{self._kind}://**{self.container}"))
            raise ValueError(f"name the files to read in the archive. For all, pass {every}")

    def is_file(self, path: str) -> bool:
        return _member(path) in self._archive().members

    def is_folder(self, path: str) -> bool:
        prefix = f"{_member(path)}/".lstrip("/")
        return any(name.startswith(prefix) for name in self._archive().members)

    def names_in(self, folder: str) -> list[str]:
        prefix = f"{_member(folder)}/".lstrip("/")
        below = [name[len(prefix) :] for name in self._archive().members if name.startswith(prefix)]
        if not below:
            raise OSError(errno.ENOENT, "no such folder", public_name(folder + self.container))
        return sorted({"".join(name.partition("/")[:2]) for name in below})

    def identity(self, folder: str) -> Hashable:
        return folder, self.container

    def stat(self, path: str) -> Stat:
        archive = self._archive()
        if _member(path) not in archive.members:
            raise OSError(errno.ENOENT, "no such file in the archive", public_name(path))
        with _damage_reported(path):
            return archive.stat._replace(size=archive.size_of(_member(path)))

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        archive = self._archive(expected.version)
        if archive.stat.version != expected.version or _member(path) not in archive.members:
            raise changed_error(path)
        with _damage_reported(path):
            return archive.read(_member(path), begin, end)

    def _archive(self, version: str | None = None) -> Archive:
        """That version if it is the one at hand, else the archive as it is now."""
        key = os.getpid(), self._kind, self._location, digest(repr(self._options))
        known = _archives.get(key)
        if known and known.stat.version == version:
            return known
        store = self._store
        stat = store.stat(self._location)
        # With no version, its end must do: that of a zip or gzip file has checksums of the content.
        start = stat.size if stat.version else max(0, stat.size - _END_BYTES)
        identity = stat, zlib.crc32(store.read(self._location, start, stat.size, stat))
        with lock_for(key), _damage_reported(self._location):
            if key not in _archives or _archives[key].identity != identity:
                _archives[key] = Archive(self._kind, self._location, store, identity)
            return _archives[key]


class Archive:
    """Members that are stored as they are get read in place. Others are unpacked, once."""

    def __init__(self, kind: str, location: str, store: Store, identity: tuple[Stat, int]) -> None:
        self.identity = identity
        self.stat = stat = identity[0]
        self._location, self._store = location, store
        self._buffered = io.BufferedReader(Seekable(self._read_range, stat.size), 1 << 20)
        self._lock = lock_for("archive", location)  # Guards the position in `_buffered`.
        self._starts: dict[str, int | None] = {}
        self._opened: Any
        if kind == "zip":
            self._opened = zipfile.ZipFile(self._buffered)
            found = {m.filename: m for m in self._opened.infolist() if not m.is_dir()}
        else:
            self._opened = tar = tarfile.open(fileobj=self._buffered)  # noqa: SIM115
            found = {m.name: m for m in tar.getmembers() if not m.isdir()}
            # To tarfile, a header that is damaged or missing is the end of the archive.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"it is cut short or damaged at byte {tar.offset:,}")
        self.members: dict[str, Any] = {_tidy(name): member for name, member in found.items()}

    def size_of(self, name: str) -> int:
        if isinstance(member := self.members[name], zipfile.ZipInfo):
            return member.file_size
        if member.isreg():
            return int(member.size)
        with self._lock, self._open(member) as target:  # Of a link.
            return target.seek(0, os.SEEK_END)

    def read(self, name: str, begin: int, end: int) -> bytes:
        if name not in self._starts:
            self._starts[name] = self._start_of(self.members[name])
        if (start := self._starts[name]) is not None:
            return self._read_range(start + begin, start + end)
        copy = self._unpacked(name)
        return LOCAL.read(copy, begin, end, LOCAL.stat(copy))

    def _start_of(self, member: Any) -> int | None:
        if isinstance(member, tarfile.TarInfo):
            in_place = self._opened.fileobj is self._buffered and not member.issparse()
            return member.offset_data if in_place and member.isreg() else None
        if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:  # Or encrypted.
            return None
        after: int = member.header_offset + _ZIP_HEADER.size
        lengths: tuple[int, int] = _ZIP_HEADER.unpack(self._read_range(member.header_offset, after))
        return after + sum(lengths)

    def _unpacked(self, name: str) -> str:
        with self._lock:
            if not os.path.exists(self._copy_of(name)):
                for each in [*self._on_the_way_to(name), name]:
                    self._unpack(each)
        return self._copy_of(name)

    def _on_the_way_to(self, name: str) -> list[str]:
        """To go back in a compressed tar file is to inflate it again from its start."""
        if isinstance(self._opened, zipfile.ZipFile) or self._opened.fileobj is self._buffered:
            return []
        end = self.members[name].offset
        return [each for each, m in self.members.items() if m.isreg() and m.offset < end]

    def _unpack(self, name: str) -> None:
        path = self._copy_of(name)
        if not os.path.exists(path):
            with self._open(self.members[name]) as packed, unsynced_file(path) as copy:
                while data := packed.read(4 << 20):
                    copy.write(data)

    def _copy_of(self, name: str) -> str:
        return os.path.join(
            temporary_folder(), digest(self._location, repr(self.identity), name).hex()
        )

    def _open(self, member: Any) -> IO[bytes]:
        is_zip = isinstance(member, zipfile.ZipInfo)
        file: IO[bytes] | None = (self._opened.open if is_zip else self._opened.extractfile)(member)
        if file is None:
            raise tarfile.ReadError("this member is no regular file, nor a link to one")
        return file

    def _read_range(self, begin: int, end: int) -> bytes:
        """Of the archive itself."""
        store = self._store
        data = store.read(self._location, begin, end, self.stat)
        if store is LOCAL and store.stat(self._location) != self.stat:
            raise changed_error(self._location)
        return data


def _member(url: str) -> str:
    return _tidy(url.partition("::")[0].partition("://")[2])


def _tidy(name: str) -> str:
    return posixpath.normpath(f"/{name}").strip("/")


@contextlib.contextmanager
def _damage_reported(url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each kind of archive and of compression has its own.
        if isinstance(error, MemoryError) or getattr(error, "filename", None):
            raise
        message = f"cannot read the archive ({printable(str(error)[:300])}). Try to unpack it first"
        raise OSError(errno.EIO, message, public_name(url)) from None
