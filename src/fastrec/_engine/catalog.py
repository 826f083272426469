"""A set of files with their indexes, which are loaded or built on first use."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Sequence

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine import indexes, spare_pool
from fastrec._engine.execution import Span
from fastrec._engine.mappings import mappings_for
from fastrec._files.file import File
from fastrec._files.fileset import FileSet
from fastrec._order.order import crops_key
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import splits_of

# Counting this much takes about a second from a warm cache.
_CHEAP_PLAIN_BYTES = 4 << 30
_CHEAP_COMPRESSED_BYTES = 64 << 20
_LARGE_RECORD_BYTES = 32 << 10  # On average. Such are worth a request each.


class Catalog(FileSet):
    """A copy loads its indexes anew."""

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        self._indexes: list[_core.Index] | None = None
        self._stored: dict[int, _core.Index | None] = {}  # See `stored_index`.
        self._outputs: tuple[Schema, _core.Outputs] | None = None
        self._stored_locks: dict[tuple[int, int], threading.Lock] = {}

    @property
    def indexed(self) -> bool:
        return self._indexes is not None

    @property
    def indexes(self) -> list[_core.Index]:
        if self._indexes is None:
            self._indexes = indexes.indexes_of(self.files, self.options)
        return self._indexes

    @functools.cached_property
    def _is_listed(self) -> bool:
        """Whether manifests or a TFDS dataset tell `counts` and `sizes`. Reading holds each file
        to its count. Damage that is skipped could change it."""
        return self.options.on_damage == "raise" and all(
            file.entry or (file.listed_records is not None and not file.compressed)
            for file in self.files
        )

    @property
    def counted(self) -> bool:
        return self.indexed or self._is_listed

    @functools.cached_property
    def counts(self) -> list[int]:
        if self._is_listed:
            return [file.known_records or 0 for file in self.files]
        return [index.records for index in self.indexes]

    @functools.cached_property
    def sizes(self) -> list[int]:
        """Uncompressed."""
        if self._is_listed:
            return [file.entry.size if file.entry else file.size for file in self.files]
        return [index.offset(index.records) for index in self.indexes]

    @functools.cached_property
    def indexes_to_stream(self) -> Sequence[_core.Index | None]:
        """For reading from front to back, which files that are listed and piped can do without."""
        return [None] * len(self.files) if self._streams_unindexed else self.indexes

    @property
    def _streams_unindexed(self) -> bool:
        return self._is_listed and not self.indexed and self._all_piped

    @functools.cached_property
    def _all_piped(self) -> bool:
        return all(file.piped for file in self.files)

    def stored_index(self, number: int, *, or_built: bool = False) -> _core.Index | None:
        """If it can be had without reading a piped file, or else `or_built` says to read it."""
        if not self._streams_unindexed:
            return self.indexes[number]
        with self._stored_locks.setdefault((os.getpid(), number), threading.Lock()):
            if number not in self._stored:
                self._stored[number] = indexes.stored_index(self.files[number], self.options)
            if or_built and self._stored[number] is None:
                [self._stored[number]] = indexes.indexes_of([self.files[number]], self.options)
            return self._stored[number]

    @property
    def lists_large_records(self) -> bool:
        """Whether manifests have the offsets of its remote records, and those are large."""
        remote = [file for file in self.files if file.remote]
        if not remote or not all(file.entry for file in remote):
            return False
        records = sum(file.known_records or 0 for file in remote)
        return sum(file.size for file in remote) >= _LARGE_RECORD_BYTES * records

    def has_large_records(self) -> bool:
        """Whether all can be fetched by number, and are worth that. It may have to count them."""
        plain = not any(file.compressed for file in self.files)
        return plain and sum(self.sizes) >= _LARGE_RECORD_BYTES * self.num_records

    @functools.cached_property
    def num_records(self) -> int:
        return sum(self.counts)

    @functools.cached_property
    def firsts(self) -> Array:
        """Each file's first record number, and then the total."""
        return splits_of(self.counts).astype(np.uint64)

    @functools.cached_property
    def mappings(self) -> list[_core.Mapping | None]:
        return mappings_for(self.files)

    def with_options(self, options: Options) -> Catalog:
        """For options that leave the indexes as they are."""
        other = Catalog(self.files, options)
        other._indexes = self._indexes
        return other

    def release(self) -> None:
        """Lets go of what is kept between passes. An open pass keeps what it uses."""
        vars(self).pop("mappings", None)
        spare_pool.drop(self)

    def outputs(self, schema: Schema) -> _core.Outputs:
        """The last are kept, since Partitions take a look at each file's path."""
        if not (last := self._outputs) or last[0] is not schema:
            self._outputs = last = schema, schema.native_for(file.name for file in self.files)
        return last[1]

    def labels(self, schema: Schema, epoch: int) -> _core.Labels:
        firsts = self.firsts.tolist() if schema.numbered else []
        return _core.Labels(crops_key(self.options.seed, epoch), firsts=firsts)

    def bytes_between(self, file: int, first: int, end: int) -> int:
        if end - first == self.counts[file]:
            return self.sizes[file]
        return self.indexes[file].offset(end) - self.indexes[file].offset(first)

    def cheap_to_count(self) -> bool:
        def cost(file: File) -> float:
            if file.remote:
                return float("inf")
            return file.stat.size / (
                _CHEAP_COMPRESSED_BYTES if file.compressed else _CHEAP_PLAIN_BYTES
            )

        if self.counted or sum(map(cost, self.files)) <= 1:
            return True
        return all(indexes.is_tiny(f) or indexes.stored_index(f, self.options) for f in self.files)

    def count_seems_current(self) -> bool:
        """Whether the records have been counted, and a glance shows no changed file."""
        return "num_records" in vars(self) and not self.glance_shows_change()

    def infos(self, changes: _core.ChangeLog, first: int = 0) -> list[_core.FileInfo]:
        """The files as a pass gives them to the core, numbered from `first`."""
        pairs = enumerate(zip(self.files, self.mappings, strict=True), first)
        return [file.info(number, changes, mapping) for number, (file, mapping) in pairs]

    def span(self, file: int, first: int, end: int) -> Span:
        """The records of one file from `first` up to `end`."""
        to_the_end = self._streams_unindexed and end == self.counts[file]  # That checks its count.
        needs_none = self.files[file].compressed or (to_the_end and first == 0)
        if needs_none or not (index := self.stored_index(file)):
            return Span(file, keep_from=first, keep_until=_core.UNBOUNDED if to_the_end else end)
        return Span(file, first, index.offset(first), index.offset(end))

    def blocks(self, file: int, size: int) -> Array:
        """Cuts a file into rows of (file, first record, end record), of about `size` bytes each."""
        starts = self.indexes[file].block_starts(size)
        return np.column_stack([np.full(len(starts) - 1, file, np.uint64), starts[:-1], starts[1:]])
