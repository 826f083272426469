"""Keeps a file's index of values in the cache or beside the file. See docs/dev/formats.md."""

from __future__ import annotations

import contextlib
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from fastrec import _core
from fastrec._base.digests import digest
from fastrec._base.options import Options
from fastrec._files.any_store import store_for
from fastrec._files.atomic import unsynced_file
from fastrec._files.file import File
from fastrec._files.index_cache import cache_folder, cache_path, save_beside, sidecar_path
from fastrec._files.stamps import STAMP_BYTES, fits, fits_a_copy, stamp_of
from fastrec._files.store import VALUES_SUFFIX

_MAGIC, _VERSION = b"FRECVAL\n", 1
_HEAD = struct.Struct("<8sII")
_FACTS = struct.Struct(f"<Q16s{STAMP_BYTES}s")  # The offsets follow.
_ANY_CHECKS = bytes(16)
_DOWNLOAD_BYTES = 8 << 20


def load(file: File, records: int, options: Options) -> _core.ValueIndex | None:
    """A stored one that still fits the file, if there is one."""
    for beside in (False, True) if file.stat.version else (True,):
        with contextlib.suppress(OSError), _opened(file, options, beside) as (stored, written_ns):
            stamp, index = _parse(stored, records, options)
            is_current = fits(stamp, written_ns, file) or (
                beside and fits_a_copy(stamp, written_ns, file)
            )
            if index and is_current and index.describe([]) is not None:
                return index
    return None


def build(
    file: File,
    records: int,
    options: Options,
    maps: Iterable[tuple[int, bytes]],
    beside: bool,
) -> _core.ValueIndex:
    """`maps` has each record's number and map, in order, but for those that are skipped."""
    import tempfile

    with contextlib.ExitStack() as stack:
        try:
            os.makedirs(cache_folder(), exist_ok=True)
            draft = stack.enter_context(unsynced_file(cache_path(file, VALUES_SUFFIX)))
            stored: BinaryIO = stack.enter_context(open(draft.name, "r+b"))
        except OSError:  # Without a cache, the next process scans again.
            stored = stack.enter_context(tempfile.TemporaryFile())
        sizes = np.zeros(records + 1, "<u8")
        sizes[0] = stored.seek(_HEAD.size + _FACTS.size + sizes.nbytes)
        for record, value_map in maps:
            sizes[record + 1] = stored.write(value_map)
        checks = _ANY_CHECKS if sizes.all() and options.check_crc else _digest_of_checks(options)
        offsets = sizes.cumsum(dtype="<u8")
        facts = _FACTS.pack(records, checks, stamp_of(file)) + offsets.tobytes()
        stored.seek(0)
        stored.write(_HEAD.pack(_MAGIC, _VERSION, zlib.crc32(facts)) + facts)
        stored.flush()
        if beside:
            stored.seek(0)
            save_beside(stored, file, options, VALUES_SUFFIX)
        return _core.ValueIndex(stored.fileno(), offsets)


def _parse(
    stored: BinaryIO, records: int, options: Options
) -> tuple[bytes, _core.ValueIndex | None]:
    """Its stamp, and the index if it is whole and suits these options."""
    head, facts = stored.read(_HEAD.size), stored.read(size := _FACTS.size + 8 * (records + 1))
    if len(facts) != size or head != _HEAD.pack(_MAGIC, _VERSION, zlib.crc32(facts)):
        return b"", None
    count, checks, stamp = _FACTS.unpack_from(facts)
    offsets = np.frombuffer(facts, "<u8", offset=_FACTS.size)
    is_whole = offsets[-1] == os.fstat(stored.fileno()).st_size
    is_sound = count == records and is_whole and (offsets[:-1] <= offsets[1:]).all()
    suits = checks in (_ANY_CHECKS, _digest_of_checks(options))
    return stamp, _core.ValueIndex(stored.fileno(), offsets) if is_sound and suits else None


def _digest_of_checks(options: Options) -> bytes:
    """An index that lacks records, or that no checksum vouches for, serves only the same checks."""
    return digest(
        repr((options.check_crc, options.on_damage, options.on_mismatch, options.max_record_bytes))
    )


@contextlib.contextmanager
def _opened(file: File, options: Options, beside: bool) -> Iterator[tuple[BinaryIO, int]]:
    """A local file, and when it was written."""
    path = (sidecar_path if beside else cache_path)(file, VALUES_SUFFIX)
    if not (beside and file.remote):
        with open(path, "rb") as stored:
            yield stored, os.fstat(stored.fileno()).st_mtime_ns
        return
    if "?" in file.location:  # Signed for one object, or naming one version of it.
        raise FileNotFoundError
    import tempfile

    store = store_for(path, options.storage_options)
    stat = store.stat(path)
    with tempfile.TemporaryFile() as copy:
        for begin in range(0, stat.size, _DOWNLOAD_BYTES):
            copy.write(store.read(path, begin, min(begin + _DOWNLOAD_BYTES, stat.size), stat))
        copy.flush()
        copy.seek(0)
        yield copy, stat.modified_ns
