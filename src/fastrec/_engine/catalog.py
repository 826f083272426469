"""A set of files with their indexes, which are loaded or built on first use."""

from __future__ import annotations

import functools

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine import indexes, spare_pool
from fastrec._engine.execution import Span
from fastrec._engine.mappings import mappings_for
from fastrec._files import index_cache
from fastrec._files.file import File
from fastrec._files.fileset import FileSet
from fastrec._order.order import crops_key
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import splits_of

# Counting this much takes about a second from a warm cache.
_CHEAP_PLAIN_BYTES = 4 << 30
_CHEAP_COMPRESSED_BYTES = 64 << 20


class Catalog(FileSet):
    """A copy loads its indexes anew."""

    _indexes: list[_core.Index] | None = None

    @property
    def indexed(self) -> bool:
        return self._indexes is not None

    @property
    def indexes(self) -> list[_core.Index]:
        if self._indexes is None:
            self._indexes = indexes.indexes_of(self.files, self.options)
        return self._indexes

    @functools.cached_property
    def _listed_counts(self) -> list[int] | None:
        """Reading holds each file to its count. Damage that is skipped could change it."""
        counts = [file.listed_records for file in self.files if file.listed_records is not None]
        usable = len(counts) == len(self.files) and self.options.on_damage == "raise"
        return counts if usable else None

    @property
    def _counts(self) -> list[int]:
        return self._listed_counts or [index.records for index in self.indexes]

    @functools.cached_property
    def num_records(self) -> int:
        return sum(self._counts)

    @functools.cached_property
    def firsts(self) -> Array:
        """Each file's first record number, and then the total."""
        return splits_of(self._counts).astype(np.uint64)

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

    def labels(self, schema: Schema, epoch: int) -> _core.Labels:
        firsts = self.firsts.tolist() if schema.numbered else []
        return _core.Labels(crops_key(self.options.seed, epoch), firsts=firsts)

    def bytes_between(self, file: int, first: int, end: int) -> int:
        return self.indexes[file].offset(end) - self.indexes[file].offset(first)

    def cheap_to_count(self) -> bool:
        def cost(file: File) -> float:
            if file.remote:
                return float("inf")
            return file.stat.size / (
                _CHEAP_COMPRESSED_BYTES if file.compressed else _CHEAP_PLAIN_BYTES
            )

        if self.indexed or self._listed_counts or sum(map(cost, self.files)) <= 1:
            return True
        return all(indexes.is_tiny(f) or index_cache.load(f, self.options) for f in self.files)

    def count_seems_current(self) -> bool:
        """Whether the records have been counted, and a glance shows no changed file."""
        return "num_records" in vars(self) and not self.glance_shows_change()

    def infos(self, changes: _core.ChangeLog, first: int = 0) -> list[_core.FileInfo]:
        """The files as a pass gives them to the core, numbered from `first`."""
        pairs = enumerate(zip(self.files, self.mappings, strict=True), first)
        return [file.info(number, changes, mapping) for number, (file, mapping) in pairs]

    def span(self, file: int, first: int, end: int) -> Span:
        """The records of one file from `first` up to `end`."""
        if self.files[file].compressed:
            return Span(file, keep_from=first, keep_until=end)
        index = self.indexes[file]
        return Span(file, first, index.offset(first), index.offset(end))

    def blocks(self, file: int, size: int) -> Array:
        """Cuts a file into rows of (file, first record, end record), of about `size` bytes each."""
        starts = self.indexes[file].block_starts(size)
        return np.column_stack([np.full(len(starts) - 1, file, np.uint64), starts[:-1], starts[1:]])
