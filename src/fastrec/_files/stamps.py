"""The stamp by which a stored index or lengths recognise their file. See docs/formats.md."""

from __future__ import annotations

import struct
import time
from typing import NamedTuple

from fastrec._base.digests import digest
from fastrec._files.file import File

_LAYOUT = struct.Struct("<16s16sq")
STAMP_BYTES = _LAYOUT.size
_TICK_NS = 20_000_000  # The kernel's clock for files may stand still for half as long.
_WHOLE_SECONDS_TICK_NS = 2_000_000_000


class Stamp(NamedTuple):
    content: bytes  # A digest of the size, the compression and both ends.
    version: bytes  # A digest too.
    modified_ns: int

    @classmethod
    def parse(cls, stored: bytes) -> Stamp:
        return cls(*_LAYOUT.unpack(stored[:STAMP_BYTES].ljust(STAMP_BYTES)))


def stamp_of(file: File) -> bytes:
    """Leaves out a local file's inode number, which FUSE filesystems change with each mount.

    Not while the file is so new that another could replace it and get the same times.
    """
    if file.remote or not file.stat.version:
        return _pack(file, file.stat.version)
    times = _without_inode(file)
    changed_ns = int(times.rpartition(" ")[2])
    tick_ns = _TICK_NS if changed_ns % 10**9 else _WHOLE_SECONDS_TICK_NS
    return _pack(file, times if time.time_ns() - changed_ns > tick_ns else file.stat.version)


def fits(stored: bytes, file: File) -> bool:
    """Whether this stamp was made of the file as it is now."""
    if stored == _pack(file, file.stat.version):
        return True
    return not file.remote and stored == _pack(file, _without_inode(file))


def _without_inode(file: File) -> str:
    """A local file's version is its mtime, its ctime and its inode number."""
    return file.stat.version.rpartition(" ")[0]


def _pack(file: File, version: str) -> bytes:
    content = digest(file.stat.size, file.format.compression, file.sample)
    return _LAYOUT.pack(content, digest(version), file.stat.modified_ns)
