"""Builds the indexes that the cache lacks."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence

import numpy as np

from fastrec import _core
from fastrec._base.errors import DamageError
from fastrec._base.options import Options
from fastrec._engine.execution import Sequential, Span
from fastrec._engine.scan import Scan
from fastrec._engine.sharing import Work
from fastrec._files import index_cache, manifest
from fastrec._files.file import File
from fastrec._files.inflate import BrokenStream, inflate
from fastrec._files.stamps import stamp_of
from fastrec._files.standard_input import StandardInput
from fastrec._messages.faults import Explainer, not_as_listed
from fastrec._schema.columns import OFFSETS
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import splits_of

# Up to these sizes, reading a file whole costs less than starting an execution over it.
_SMALL_BYTES = 1 << 20
_SMALL_INFLATED_BYTES = 4 << 20
# Up to these, it costs no more than loading a stored index.
_TINY_BYTES = 64 << 10
_TINY_COMPRESSED_BYTES = 16 << 10
_MANY_FILES = 64


def indexes_of(
    files: Sequence[File],
    options: Options,
    *,
    force: bool = False,
    on_done: Callable[[File], None] | None = None,
) -> list[_core.Index]:
    """Loads or builds them. Raises damage to the framing, unless the options skip it."""
    for file in files:
        file.check_format()
    found = {} if force else _from_manifests(files, options)
    rest = [file for file in files if file.location not in found]
    found |= _index_tiny_files(rest, options, on_done or (lambda file: None))
    rest = [file for file in rest if file.location not in found]
    work = Work(
        repr(("index", options.check_crc, options.on_damage)),
        lambda file: None if force else index_cache.load(file, options),
        _build_and_cache,
        None if force else (_core.Index.stored, _parsed),
    )
    for file, index in zip(rest, work.results(rest, options, "Indexing", on_done), strict=True):
        found[file.location] = index
    indexes = [found[file.location] for file in files]
    if options.on_damage == "raise":
        for number, index in enumerate(indexes):
            for damaged in index.damage(number)[:1]:
                raise Explainer(files, OFFSETS, options).error(damaged)
    for file, index in zip(files, indexes, strict=True):
        if file.listed_records not in (None, index.records) and not index.damage(0):
            raise not_as_listed(file, index.records)
    return indexes


def stored_index(file: File, options: Options) -> _core.Index | None:
    """One that need not be built."""
    listed = _from_manifests([file], options).get(file.location)
    return listed or index_cache.load(file.sampled(options), options)


def index_of_sizes(sizes: Array, file: File) -> _core.Index:
    """For a sound file whose records have these sizes, with their framing."""
    return _core.Index.build(splits_of(sizes.astype(np.int64)).view(np.uint64), [], stamp_of(file))


def _from_manifests(files: Sequence[File], options: Options) -> dict[str, _core.Index]:
    sizes = manifest.numbers_of(files, manifest.SIZES, options)
    return {
        f.location: index_of_sizes(sizes.pop(f.location), f) for f in files if f.location in sizes
    }


def _parsed(file: File, stored: bytes) -> _core.Index:
    def fill(memory: memoryview) -> bool:
        memory[:] = stored
        return True

    index = _core.Index.load(len(stored), fill)
    assert index
    return index


def is_tiny(file: File) -> bool:
    """Whether its index is as quick to build as to load."""
    limit = _TINY_COMPRESSED_BYTES if file.compressed else _TINY_BYTES
    return not file.remote and file.size <= limit


def counts_of(
    files: Sequence[File], options: Options, on_done: Callable[[File], None]
) -> list[int]:
    """Each file's records: by its index, but for standard input, whose index nobody could use."""
    stored = [file for file in files if not isinstance(file, StandardInput)]
    indexes = iter(indexes_of(stored, options, on_done=on_done))
    return [
        sum(len(batch["offset"]) for batch in scan_framing(file, options))
        if isinstance(file, StandardInput)
        else next(indexes).records
        for file in files
    ]


def scan_framing(file: File, options: Options) -> Scan:
    """Batches of the records' offsets. Their data is not checked, and need not be read."""
    options, reading = options.replace(batch_size=1 << 16), Sequential([Span(0)], framing_only=True)
    return Scan([file], OFFSETS, options, reading, quiet=True, batch_bytes=64 << 20)


def _index_tiny_files(
    files: Sequence[File], options: Options, on_done: Callable[[File], None]
) -> dict[str, _core.Index]:
    """By location: the indexes of the sound tiny files, if there are many.

    Storing these would take most of the time and fill the cache, and threads would only wait for
    the GIL, so they get neither.
    """
    tiny = {file.location: file for file in files if is_tiny(file)}
    found: dict[str, _core.Index] = {}
    if len(tiny) >= _MANY_FILES:
        for file in tiny.values():
            if index := _build_if_small_and_sound(file, options):
                found[file.location] = index
                on_done(file)
    return found


def _build_and_cache(file: File, options: Options, given_up: threading.Event) -> _core.Index:
    checking = options if options.check_crc else options.replace(check_crc=True)
    try:
        index = _build(file, checking, given_up)
    except DamageError:
        if options.check_crc:
            raise
        return _build(file, options, given_up)  # Nothing vouches for this one: it is not kept.
    with contextlib.suppress(OSError):  # Without a cache, the next process builds it again.
        index_cache.save_in_cache(index, file)
    return index


def _build(file: File, options: Options, given_up: threading.Event) -> _core.Index:
    if index := _build_if_small_and_sound(file, options):
        return index
    batches, parts = scan_framing(file, options), [np.empty(0, np.uint64)]
    for batch in batches:
        if given_up.is_set():
            raise InterruptedError
        parts.append(batch["offset"].copy())  # Its buffer has room for a full batch.
    progress, damage = batches.progress, batches.damage
    parts.append(np.array([progress.bytes + progress.skipped_bytes], np.uint64))
    offsets = np.concatenate(parts)
    if damage:  # Each damaged extent keeps a record number.
        numbers = [damaged.where.record - before for before, damaged in enumerate(damage)]
        offsets = np.insert(offsets, numbers, [damaged.where.offset for damaged in damage])
    stamp = stamp_of(file) + (index_cache.RECOVERY if damage else b"")
    return _core.Index.build(offsets, damage, stamp)


def _build_if_small_and_sound(file: File, options: Options) -> _core.Index | None:
    """On this thread. Any fault is left to an execution, which explains or skips it."""
    if file.remote or file.size > _SMALL_BYTES:
        return None
    try:
        content = stored = file.read(0, file.size, options)
        if file.compressed:
            content = b""
            for chunk in inflate(lambda: [stored], file.format.compression):
                content += chunk
                if len(content) > _SMALL_INFLATED_BYTES:
                    return None
    except (OSError, BrokenStream):
        return None
    return _core.Index.of_sound(content, stamp_of(file))
