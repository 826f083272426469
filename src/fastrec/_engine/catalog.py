"""The files of a reader, as they were at one moment, and what has been learned about them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from fastrec import _core
from fastrec._base.digests import digest
from fastrec._base.options import Options
from fastrec._engine import indexes
from fastrec._engine.execution import Span
from fastrec._files.expand import Files, expand
from fastrec._files.file import REMOTE_REQUESTS, File, map_in_threads
from fastrec._files.store import is_url

# Counting this much takes about a second from a warm cache.
_CHEAP_PLAIN_BYTES = 4 << 30
_CHEAP_COMPRESSED_BYTES = 64 << 20


class Catalog:
    """Picklable. A copy loads its indexes anew."""

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.files = files
        self.options = options
        self._indexes: list[_core.Index] | None = None

    @classmethod
    def open(cls, files: Files, options: Options) -> Catalog:
        paths = expand(files, options.storage_options)
        return cls(_examine([(path, None) for path in paths], options), options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.files, self.options)

    def refreshed(self) -> Catalog:
        """This set if no file has changed, else one of the files as they are now."""
        files = _examine([(file.location, file) for file in self.files], self.options)
        return self if files == self.files else Catalog(files, self.options)

    def check_intact(self) -> None:
        """A remote file needs no check here: it gets one with every read."""
        for file in self.files:
            file.check_intact()

    def check_formats(self) -> None:
        for file in self.files:
            file.check_format()

    @functools.cached_property
    def direct(self) -> bool:
        """Whether every file is local and uncompressed."""
        return all(file.direct for file in self.files)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells one set of data from another, wherever it is stored."""
        return digest(*(f"{file.stat.size} {file.sample}" for file in self.files)).hex()

    @property
    def counted(self) -> bool:
        return self._indexes is not None

    @property
    def indexes(self) -> list[_core.Index]:
        if self._indexes is None:
            self._indexes = indexes.indexes_of(self.files, self.options)
        return self._indexes

    @functools.cached_property
    def num_records(self) -> int:
        return sum(index.records for index in self.indexes)

    def cheap_to_count(self) -> bool:
        def cost(file: File) -> float:
            if file.remote:
                return float("inf")
            return file.stat.size / (
                _CHEAP_COMPRESSED_BYTES if file.compressed else _CHEAP_PLAIN_BYTES
            )

        if self.counted or sum(map(cost, self.files)) <= 1:
            return True
        return all(indexes.load(file, self.options) for file in self.files)

    def table(self, *, may_map: bool) -> _core.FileTable:
        infos = [file.info(number) for number, file in enumerate(self.files)]
        return _core.FileTable(infos, self.indexes, may_map)

    def span(self, file: int, first: int, end: int) -> Span:
        """The records of one file from `first` up to `end`."""
        if self.files[file].compressed:
            return Span(file, keep_from=first, keep_until=end)
        index = self.indexes[file]
        return Span(file, first, index.offset(first), index.offset(end))

    def blocks(self, file: int, size: int) -> list[tuple[int, int, int]]:
        """Cuts a file into (file, first record, end record) of about `size` bytes each."""
        index, blocks, first = self.indexes[file], [], 0
        while first < index.records:
            end = index.first_from(index.offset(first) + size)
            blocks.append((file, first, end))
            first = end
        return blocks


def _examine(files: list[tuple[str, File | None]], options: Options) -> list[File]:
    threads = REMOTE_REQUESTS if any(is_url(path) for path, _ in files) else 1
    return map_in_threads(lambda pair: File.examine(pair[0], options, pair[1]), files, threads)
