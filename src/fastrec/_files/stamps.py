"""The stamp by which a stored index or lengths recognise their file. See docs/dev/formats.md."""

from __future__ import annotations

import struct
from typing import NamedTuple

from fastrec._base.digests import digest
from fastrec._files.file import File

_LAYOUT = struct.Struct("<16s16sq")
STAMP_BYTES = _LAYOUT.size
_TICK_NS = 20_000_000  # The kernel's clock for files may stand still for half as long.
_WHOLE_SECONDS_TICK_NS = 2_000_000_000


class Stamp(NamedTuple):
    content: bytes  # A digest of the size, the compression and both ends.
    version: bytes  # A digest too. For a local file, one of its times and one of its inode.
    modified_ns: int

    @classmethod
    def parse(cls, stored: bytes) -> Stamp:
        return cls(*_LAYOUT.unpack(stored[:STAMP_BYTES].ljust(STAMP_BYTES)))


def stamp_of(file: File) -> bytes:
    if file.remote:
        return _pack(file, digest(file.stat.version))
    times, _, inode = file.stat.version.rpartition(" ")
    return _pack(file, digest(times)[:8] + digest(inode)[:8])


def fits(stored: bytes, written_ns: int, file: File) -> bool:
    """Whether this stamp, stored at that time, was made of the file as it is now."""
    stamp = stamp_of(file)
    if stored in (stamp, _pack(file, digest(file.stat.version))):  # The second is 0.2's form.
        return True
    then, now = Stamp.parse(stored), Stamp.parse(stamp)
    if file.remote or then._replace(version=then.version[:8] + now.version[8:]) != now:
        return False
    # Only the inode number differs, as after each mount of a FUSE filesystem. It is the same file,
    # unless it was then so new that another could replace it and get the same times.
    changed_ns = int(file.stat.version.split()[1])
    return written_ns - changed_ns > (_TICK_NS if changed_ns % 10**9 else _WHOLE_SECONDS_TICK_NS)


def fits_a_copy(stored: bytes, written_ns: int, file: File) -> bool:
    """For what lies beside a file, and may have been copied with it. A copy has another version,
    so its content and its age must vouch for it."""
    then, now = Stamp.parse(stored), Stamp.parse(stamp_of(file))
    is_no_newer = then.modified_ns == now.modified_ns or now.modified_ns <= written_ns
    return then.content == now.content and now.modified_ns != 0 and is_no_newer


def _pack(file: File, version: bytes) -> bytes:
    content = digest(file.stat.size, file.format.compression, file.sample)
    return _LAYOUT.pack(content, version, file.stat.modified_ns)
