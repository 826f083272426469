"""One small file that tells all that a Reader needs of a folder's files before its first batch.

A second file beside it has lists of *numbers*, one for each record. See docs/dev/formats.md.
"""

from __future__ import annotations

import contextlib
import gzip
import itertools
import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrec._base.digests import digest
from fastrec._base.errors import FormatError
from fastrec._base.options import Options
from fastrec._base.text import printable
from fastrec._files.any_store import store_for
from fastrec._files.atomic import unsynced_file
from fastrec._files.file import REMOTE_REQUESTS, Entry, File, map_in_threads
from fastrec._files.permissions import Access
from fastrec._files.sniff import BEST_DEFLATE_RATIO, Format
from fastrec._files.store import (
    SMALLEST_RECORD,
    Stat,
    behind_caches,
    folder_of,
    is_url,
    public_name,
)

VERSION = 1
NAME = re.compile(r"\.[0-9a-f]{16}\.fastrec-manifest")
SIZES, CHECKSUMS = "sizes", "checksums"  # Of each record with its framing, and of its payload.

_MOST_STORED_BYTES, _MOST_BYTES = 64 << 20, 256 << 20  # That is about a million files.
_READ_BYTES = 8 << 20


class Described(NamedTuple):
    """A sound file, as a manifest is to list it."""

    file: File
    records: int
    size: int  # Uncompressed.
    numbers: Mapping[str, bytes]  # Each list as `packed` gives it.


class Listed(NamedTuple):
    """A file as a manifest lists it."""

    stat: Stat
    format: Format
    sample: int
    entry: Entry
    copied_ns: int  # When the manifest was put here, if it was made elsewhere. Otherwise 0.

    def has_version(self, stat: Stat) -> bool:
        """Whether a remote file is the very one that was listed."""
        return bool(stat.version) and stat[:2] == self.stat[:2]

    def tells_of(self, file: File) -> bool:
        """Whether it is the file that was listed, or a copy that came with the list."""
        # The version of a local file changes with its mode, and from one mount to another.
        time = file.stat.modified_ns
        is_same = self.has_version(file.stat) if file.remote else time == self.stat.modified_ns
        looks_alike = (file.size, file.sample, file.format) == (
            self.stat.size,
            self.sample,
            self.format,
        )
        return looks_alike and (is_same or 0 < time <= self.copied_ns)


def name_for(names: Sequence[str]) -> str:
    """Of the manifest that lists just these files, so that it is found without a listing."""
    return f".{digest(*sorted(set(names))).hex()[:16]}.fastrec-manifest"


def packed(numbers: NDArray[Any]) -> bytes:
    return zlib.compress(numbers.astype("<u4").tobytes(), 1)


def unpacked(stored: bytes, records: int) -> NDArray[np.uint32]:
    """Raises ValueError unless there are so many."""
    with contextlib.suppress(zlib.error):
        numbers = np.frombuffer(zlib.decompressobj().decompress(stored, 4 * records + 1), "<u4")
        if len(numbers) == records:
            return numbers
    raise ValueError("a list of numbers has another length than its file")


def save(files: Sequence[Described], options: Options, *, replaces: bool = True) -> list[str]:
    """Writes one manifest in each of their folders, and returns those."""
    folders: dict[str, dict[str, Described]] = defaultdict(dict)
    for each in files:
        if folder := folder_of(each.file.location):
            folders[folder][each.file.location.removeprefix(folder)] = each
    return [_save(folder, listed, options, replaces) for folder, listed in folders.items()]


def _save(folder: str, files: Mapping[str, Described], options: Options, replaces: bool) -> str:
    path, sources = folder + name_for(list(files)), [each.file.location for each in files.values()]
    places: dict[str, dict[str, list[int]]] = {name: {} for name in files}
    with _writing(_numbers_path(path), sources, options, replaces) as stored:
        kinds = {kind for each in files.values() for kind in each.numbers}
        # These two never move, so that adding lengths does not disturb a job that is running.
        for kind in SIZES, CHECKSUMS, *sorted(kinds - {SIZES, CHECKSUMS}):
            for name, each in files.items():
                if (data := each.numbers.get(kind)) is not None:
                    places[name][kind] = [stored.tell(), stored.write(data), zlib.crc32(data)]
    rows = [
        [
            name,
            *file.stat,
            file.format.compression,
            file.format.first_length,
            file.sample,
            records,
            size,
            places[name],
        ]
        for name, (file, records, size, _) in files.items()
    ]
    text = json.dumps({"version": VERSION, "folder": _identity(folder), "files": rows})
    with _writing(path, sources, options, replaces) as stored:
        stored.write(gzip.compress(text.encode(), 6, mtime=0))
    return public_name(path)


@contextlib.contextmanager
def _writing(path: str, sources: list[str], options: Options, replaces: bool) -> Iterator[Any]:
    if is_url(path):
        import tempfile

        from fastrec._files.remote import store_to_write

        with tempfile.NamedTemporaryFile() as stored:
            yield stored
            stored.flush()
            store = store_to_write(path, options.storage_options)
            store.upload(stored.name, behind_caches(path), replaces=replaces)
        return
    access = Access(sources)
    with unsynced_file(path, 0o644 & access.bits) as stored:
        access.restrict(stored.name)
        yield stored
        stored.flush()
        os.fsync(stored.fileno())  # One that a crash had cut would be refused.


def load(folder: str, name: str, options: Options, stat: Stat | None = None) -> dict[str, Listed]:
    """By file name. Nothing if there is no such manifest, or it is closed to us."""
    path, store = folder + name, store_for(folder, options.storage_options)
    try:
        stat = stat or store.stat(path)
        if stat.size > _MOST_STORED_BYTES:
            raise _refusal(path, f"has {stat.size:,} bytes, which is more than a manifest may have")
        stored = store.read(path, 0, stat.size, stat)
    except (FileNotFoundError, PermissionError):
        return {}
    if is_url(path) and stored.lstrip().startswith(b"<"):  # A web server's page for "not found".
        return {}
    try:
        inflater = zlib.decompressobj(31)
        text = inflater.decompress(stored, _MOST_BYTES)
        if len(text) == _MOST_BYTES:
            raise _refusal(path, f"inflates to more than the {_MOST_BYTES:,} bytes that it may")
        if not inflater.eof or inflater.unused_data:
            raise ValueError
        if (version := (manifest := json.loads(text))["version"]) != VERSION:
            raise _refusal(path, f"has version {version!r:.20}. Upgrade fastrec to read it")
        copied_ns = stat.modified_ns * (manifest["folder"] != _identity(folder))
        return {row[0]: _listed(row, name, copied_ns) for row in manifest["files"]}
    except (zlib.error, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise _refusal(path, "is damaged") from None


def _listed(row: Any, manifest: str, copied_ns: int) -> Listed:
    _, size, version, time, compression, first_length, sample, records, inflated, places = row
    numbers = tuple((kind, offset, length, crc) for kind, (offset, length, crc) in places.items())
    counts = (
        size,
        first_length,
        sample,
        records,
        inflated,
        *(n for each in numbers for n in each[1:]),
    )
    most = size * {"none": 1, "gzip": BEST_DEFLATE_RATIO, "zlib": BEST_DEFLATE_RATIO}[compression]
    is_typed = all(type(n) is int and 0 <= n < 2**62 for n in counts) and type(time) is int
    if not is_typed or not records * SMALLEST_RECORD <= inflated <= most:
        raise ValueError
    entry = Entry(manifest, records, inflated, numbers)
    return Listed(
        Stat(size, version, time), Format(compression, None, first_length), sample, entry, copied_ns
    )


def has_numbers(file: File, kind: str) -> bool:
    return bool(file.entry and any(each[0] == kind for each in file.entry.numbers))


def numbers_of(files: Sequence[File], kind: str, options: Options) -> dict[str, NDArray[np.uint32]]:
    """By location, for those of the files whose manifests have them."""
    wanted: dict[str, set[tuple[int, int, int, int, str]]] = defaultdict(set)
    for file in files:
        for name, *place in file.entry.numbers if file.entry else ():
            if name == kind and file.entry:
                path = _numbers_path(f"{folder_of(file.location)}{file.entry.manifest}")
                wanted[path].add((place[0], place[1], place[2], file.entry.records, file.location))
    found: dict[str, NDArray[np.uint32]] = {}
    for path, places in wanted.items():
        with contextlib.suppress(FileNotFoundError, PermissionError):  # They are read anew then.
            found |= _read_numbers(path, sorted(places), options)
    return found


def _read_numbers(path: str, places: list[Any], options: Options) -> dict[str, NDArray[np.uint32]]:
    store = store_for(path, options.storage_options)
    stat = store.stat(path)

    def read(near: list[Any]) -> list[tuple[str, NDArray[np.uint32]]]:
        begin, end = near[0][0], near[-1][0] + near[-1][1]
        data, found = (
            memoryview(store.read(path, min(begin, stat.size), min(end, stat.size), stat)),
            [],
        )
        for offset, size, crc, records, location in near:
            if zlib.crc32(stored := data[offset - begin : offset - begin + size]) != crc:
                raise ValueError
            found.append((location, unpacked(bytes(stored), records)))
        return found

    groups = [list(near) for _, near in itertools.groupby(places, lambda p: p[0] // _READ_BYTES)]
    try:
        return dict(itertools.chain(*map_in_threads(read, groups, REMOTE_REQUESTS)))
    except ValueError:
        raise _refusal(path, "is damaged, or belongs to another manifest") from None


def _numbers_path(manifest: str) -> str:
    return manifest.removesuffix("manifest") + "numbers"


def _identity(folder: str) -> str:
    place = behind_caches(public_name(folder)) if is_url(folder) else os.path.realpath(folder)
    return digest(place).hex()


def _refusal(path: str, fault: str) -> FormatError:
    return FormatError(
        f"{printable(public_name(path))} {fault}. It only lists the files beside it, so you may "
        "delete it, and make it anew with `fastrec index --beside`.",
        path=public_name(path),
    )
