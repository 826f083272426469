"""Keeps the lengths of a file's records in the cache. docs/formats.md describes the stored form."""

from __future__ import annotations

import os
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from fastrec._base.digests import digest
from fastrec._files.private import private_file
from fastrec._files.file import File
from fastrec._files.index_cache import cache_folder, stamp_of

_SUFFIX = ".fastrec-lengths"
_MAGIC, _VERSION = b"FRECLEN\n", 1
_HEADER = struct.Struct("<8sIIQ16s40s")


def load(file: File, measure: str, lengths: NDArray[np.uint32]) -> bool:
    """Fills `lengths` if they were stored for this very file. `measure` says what was measured."""
    if not file.stat.version:
        return False
    try:
        with open(_path(file, measure), "rb") as stored:
            header, size = stored.read(_HEADER.size), stored.readinto(lengths.data)
    except OSError:
        return False
    return size == lengths.nbytes and header == _header(file, measure, lengths)


def save(file: File, measure: str, lengths: NDArray[np.uint32]) -> None:
    os.makedirs(cache_folder(), exist_ok=True)
    with private_file(_path(file, measure)) as stored:  # Its checksum shows a crash.
        stored.write(_header(file, measure, lengths) + lengths.tobytes())


def _path(file: File, measure: str) -> str:
    return os.path.join(cache_folder(), digest(file.name, measure).hex() + _SUFFIX)


def _header(file: File, measure: str, lengths: NDArray[np.uint32]) -> bytes:
    checksum = zlib.crc32(lengths.data)
    return _HEADER.pack(_MAGIC, _VERSION, checksum, len(lengths), digest(measure), stamp_of(file))
