"""Keeps the lengths of a file's records in the cache. See docs/dev/formats.md."""

from __future__ import annotations

import os
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from fastrec._base.digests import digest
from fastrec._files.atomic import unsynced_file
from fastrec._files.file import File
from fastrec._files.index_cache import cache_folder
from fastrec._files.stamps import STAMP_BYTES, fits, stamp_of

_SUFFIX = ".fastrec-lengths"
_MAGIC, _VERSION = b"FRECLEN\n", 1
_HEADER = struct.Struct("<8sIIQ16s")  # The stamp follows.


def load(file: File, measure: str, lengths: NDArray[np.uint32]) -> bool:
    """Fills `lengths` if they were stored for this very file. `measure` says what was measured."""
    if not file.stat.version:
        return False
    try:
        with open(_path(file, measure), "rb") as stored:
            header, stamp = stored.read(_HEADER.size), stored.read(STAMP_BYTES)
            size = stored.readinto(lengths.data)
            written_ns = os.fstat(stored.fileno()).st_mtime_ns
    except OSError:
        return False
    is_whole = size == lengths.nbytes and header == _header(measure, lengths)
    return is_whole and fits(stamp, written_ns, file)


def save(file: File, measure: str, lengths: NDArray[np.uint32]) -> None:
    os.makedirs(cache_folder(), exist_ok=True)
    with unsynced_file(_path(file, measure)) as stored:  # Its checksum shows a crash.
        stored.write(_header(measure, lengths) + stamp_of(file) + lengths.tobytes())


def _path(file: File, measure: str) -> str:
    return os.path.join(cache_folder(), digest(file.name, measure).hex() + _SUFFIX)


def _header(measure: str, lengths: NDArray[np.uint32]) -> bytes:
    checksum = zlib.crc32(lengths.data)
    return _HEADER.pack(_MAGIC, _VERSION, checksum, len(lengths), digest(measure))
