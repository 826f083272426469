"""Builds each file's index, and keeps it in the cache or beside the file."""

from __future__ import annotations

import contextlib
import os
import struct
import threading
from collections.abc import Callable, Sequence

import numpy as np

from fastrec import _core
from fastrec._base.digests import digest
from fastrec._base.errors import DamageError
from fastrec._base.options import Options
from fastrec._engine.execution import Sequential, Span, records_in, scan
from fastrec._files.atomic import AtomicFile
from fastrec._files.file import REMOTE_REQUESTS, File, map_in_threads
from fastrec._files.store import public_name, store_for
from fastrec._messages.faults import Explainer
from fastrec._schema.columns import OFFSETS

SUFFIX = ".fastrec-index"
_STAMP = struct.Struct("<16s16sq")  # The content's digest, the version's, the time of change.


def cache_folder() -> str:
    if folder := os.environ.get("FASTREC_CACHE_DIR"):
        return os.path.expanduser(folder)
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fastrec"
    )


def cache_path(file: File) -> str:
    return os.path.join(cache_folder(), digest(file.name).hex() + SUFFIX)


def sidecar_path(file: File) -> str:
    """Hidden, so that other tools' globs do not take it for data."""
    folder, _, name = file.location.rpartition("/")
    return f"{folder}/.{name}{SUFFIX}"


def indexes_of(
    files: Sequence[File],
    options: Options,
    *,
    force: bool = False,
    on_done: Callable[[File], None] = lambda file: None,
) -> list[_core.Index]:
    """Loads or builds them. Raises damage to the framing, unless the options skip it."""
    distinct = list({file.location: file for file in files}.values())
    for file in distinct:
        file.check_format()
    threads = options.thread_count()
    each = options.replace(threads=max(1, threads // max(len(distinct), 1)))
    given_up = threading.Event()

    def obtain(file: File) -> _core.Index:
        index = None if force else load(file, options)
        if index is None:
            index = _build_and_cache(file, each, given_up)
        on_done(file)
        return index

    # Ranks start at different files, and so find much of the work done by the others.
    turn = len(distinct) * options.rank // options.world_size
    distinct = distinct[turn:] + distinct[:turn]
    try:
        at_once = REMOTE_REQUESTS // 4 if any(file.remote for file in files) else 1
        found = map_in_threads(obtain, distinct, max(threads, at_once))
    finally:
        given_up.set()
    by_location = {file.location: index for file, index in zip(distinct, found, strict=True)}
    indexes = [by_location[file.location] for file in files]
    if options.on_damage == "raise":
        for number, index in enumerate(indexes):
            for damaged in index.damage(number)[:1]:
                raise Explainer(files, OFFSETS, options).error(damaged)
    return indexes


def load(file: File, options: Options) -> _core.Index | None:
    """A stored index that still fits the file, if there is one."""
    stamp = _stamp(file)
    for beside in (False, True):
        try:
            index, written_ns = _read(file, options, beside)
        except OSError:
            continue
        if index is None or len(index.stamp) != _STAMP.size:
            continue
        content, _, modified_ns = _STAMP.unpack(index.stamp)
        # A copy of the file has another version, so its content and its age must vouch for it.
        copied_along = (
            beside
            and content == stamp[:16]
            and file.stat.modified_ns != 0
            and (file.stat.modified_ns == modified_ns or file.stat.modified_ns <= written_ns)
        )
        # Framing that is only sound with the checksums off is another framing.
        if (index.stamp == stamp or copied_along) and (options.check_crc or not index.damage(0)):
            return index
    return None


def save_in_cache(index: _core.Index, file: File) -> str:
    os.makedirs(cache_folder(), exist_ok=True)
    return _save(index, cache_path(file))


def save_beside(index: _core.Index, file: File, options: Options) -> str:
    if not file.remote:
        return _save(index, sidecar_path(file))
    from fastrec._files import remote

    path = sidecar_path(file)
    remote.store_for(path, options.storage_options or {}).write(path, index.stored())
    return public_name(path)


def _save(index: _core.Index, path: str) -> str:
    with AtomicFile(path, durable=False) as file:  # After a crash, its checksum tells.
        file.write(index.stored())
    return path


def _read(file: File, options: Options, beside: bool) -> tuple[_core.Index | None, int]:
    if beside and file.remote:
        if "?" in file.location:  # Signed for that one object.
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
    inflated = file.stat.size * (1032 if file.compressed else 1)  # Deflate's best ratio.
    return _core.Index.load(size, read_into) if size <= 1024 + 3 * inflated else None


def _stamp(file: File) -> bytes:
    content = digest(file.stat.size, file.format.compression, file.sample)
    return _STAMP.pack(content, digest(file.stat.version), file.stat.modified_ns)


def _build_and_cache(file: File, options: Options, given_up: threading.Event) -> _core.Index:
    try:
        index = _build(file, options.replace(check_crc=True), given_up)
    except DamageError:
        if options.check_crc:
            raise
        return _build(file, options, given_up)  # Nothing vouches for this one: it is not kept.
    with contextlib.suppress(OSError):  # Without a cache, the next process builds it again.
        save_in_cache(index, file)
    return index


def _build(file: File, options: Options, given_up: threading.Event) -> _core.Index:
    options = options.replace(batch_size=records_in([file], 64 << 20, 1 << 16))
    execution = scan([file], OFFSETS, options, Sequential([Span(0)], framing_only=True))
    parts, damage = [np.empty(0, np.uint64)], []
    for batch, events in execution:
        if given_up.is_set():
            raise InterruptedError
        parts.append(batch["offset"])
        damage += events.damage if events else []
    progress = execution.pipeline.progress()
    parts.append(np.array([progress.bytes + progress.skipped_bytes], np.uint64))
    offsets = np.concatenate(parts)
    if damage:  # Each damaged stretch keeps a record number.
        places = [damaged.where.record - before for before, damaged in enumerate(damage)]
        offsets = np.insert(offsets, places, [damaged.where.offset for damaged in damage])
    return _core.Index.build(offsets, damage, _stamp(file))
