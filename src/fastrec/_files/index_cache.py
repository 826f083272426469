"""Keeps each file's index in the cache or beside the file, and tells whether it still fits."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import struct
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from fastrec import _core
from fastrec._base.digests import digest
from fastrec._base.options import Options
from fastrec._files.any_store import store_for
from fastrec._files.atomic import unsynced_file
from fastrec._files.file import File
from fastrec._files.permissions import Access
from fastrec._files.sniff import BEST_DEFLATE_RATIO
from fastrec._files.stamps import STAMP_BYTES, Stamp, fits, fits_a_copy, stamp_of
from fastrec._files.store import INDEX_SUFFIX, SMALLEST_RECORD, behind_caches, public_name

# Follows the stamp of an index with damage. Without it, the index is from a recovery that lost
# the records after a torn one, and is built anew.
RECOVERY = b"\x02"
_LENGTH = struct.Struct("<Q")
_MOST_HEADERS = 1 << 14  # Past this, building an index is quicker than checking it.


def cache_folder() -> str:
    if folder := os.environ.get("FASTREC_CACHE_DIR"):
        return os.path.expanduser(folder)
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fastrec"
    )


def cache_path(file: File, suffix: str = INDEX_SUFFIX) -> str:
    return os.path.join(cache_folder(), digest(file.name).hex() + suffix)


def sidecar_path(file: File, suffix: str = INDEX_SUFFIX) -> str:
    """Hidden, so that other tools' globs do not take it for data."""
    folder, _, name = file.location.rpartition("/")
    return f"{folder}/.{name}{suffix}"


def load(file: File, options: Options) -> _core.Index | None:
    """A stored index that still fits the file, if there is one."""
    now = Stamp.parse(stamp_of(file))
    for beside in (False, True) if file.stat.version else (True,):
        try:
            index, written_ns = _read(file, options, beside)
        except OSError:
            continue
        if index is None or index.stamp[STAMP_BYTES:] != (RECOVERY if index.damage(0) else b""):
            continue
        if index.damage(0) and not options.check_crc:
            continue  # Framing that is only sound with the checksums off is another framing.
        if fits(index.stamp[:STAMP_BYTES], written_ns, file):
            return index
        if beside and fits_a_copy(index.stamp, written_ns, file):
            return index
        then = Stamp.parse(index.stamp)
        is_alike = now.modified_ns and then._replace(version=now.version) == now
        if not beside and is_alike and (confirmed := _confirm(index, file)):
            return confirmed
    return None


def _confirm(index: _core.Index, file: File) -> _core.Index | None:
    """The cached index with a new stamp, if every record's header is where it says.

    A chmod, or a copy that keeps the time, looks just like a rewrite that restores the time.
    """
    if file.piped or index.damage(0) or index.records > _MOST_HEADERS:
        return None
    offsets = [index.offset(record) for record in range(index.records + 1)]
    try:
        with open(file.location, "rb", buffering=0) as data:
            for begin, end in itertools.pairwise(offsets):
                length = _LENGTH.pack(end - begin - SMALLEST_RECORD)
                if os.pread(data.fileno(), _LENGTH.size, begin) != length:
                    return None
    except OSError:
        return None
    confirmed = _core.Index.build(np.array(offsets, np.uint64), [], stamp_of(file))
    # Only the stamp and the checksum change, and that checksum shows a write that is half done.
    with contextlib.suppress(OSError), open(cache_path(file), "r+b") as stored:
        stored.write(confirmed.stored())
    return confirmed


def save_in_cache(index: _core.Index, file: File) -> str:
    os.makedirs(cache_folder(), exist_ok=True)
    with unsynced_file(path := cache_path(file)) as stored:  # After a crash, its checksum tells.
        stored.write(index.stored())
    return path


def save_beside(content: BinaryIO, file: File, options: Options, suffix: str = INDEX_SUFFIX) -> str:
    """For those who may read the file."""
    path = sidecar_path(file, suffix)
    if not file.remote:
        with unsynced_file(path) as stored:
            access = Access([file.location])
            with contextlib.suppress(OSError):  # Then it stays private.
                os.fchmod(stored.fileno(), 0o644 & access.bits)
            access.restrict(stored.name)
            stored.writelines(iter(lambda: content.read(1 << 20), b""))
        return path
    if "?" in file.location:
        message = "no index can lie beside a URL with a query. Index it without --beside"
        raise OSError(errno.ENOTSUP, message, file.name)
    from fastrec._files import remote

    remote.store_to_write(path, options.storage_options).write(behind_caches(path), content.read())
    return public_name(path)


def _read(file: File, options: Options, beside: bool) -> tuple[_core.Index | None, int]:
    if beside and file.remote:
        if "?" in file.location:  # Signed for one object, or naming one version of it.
            return None, 0
        path = sidecar_path(file)
        store = store_for(path, options.storage_options)
        stat = store.stat(path)

        def download(memory: memoryview) -> bool:
            memory[:] = store.read(path, 0, stat.size, stat)
            return True

        return _load_if_plausible(file, stat.size, download), stat.modified_ns
    with open(sidecar_path(file) if beside else cache_path(file), "rb") as stored:
        found = os.fstat(stored.fileno())
        index = _load_if_plausible(file, found.st_size, lambda m: stored.readinto(m) == len(m))
        return index, found.st_mtime_ns


def _load_if_plausible(
    file: File, size: int, read_into: Callable[[memoryview], bool]
) -> _core.Index | None:
    inflated = file.stat.size * (BEST_DEFLATE_RATIO if file.compressed else 1)
    return _core.Index.load(size, read_into) if size <= 1024 + 3 * inflated else None
