"""Packs and buckets, which are laid out from the records' lengths."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastrec import _core
from fastrec._base.errors import NoRecordsError, SchemaError
from fastrec._base.text import printable, quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.inference import find_keys, sample_keys
from fastrec._engine.lengths import lengths_of
from fastrec._messages.spelling import nearest_keys
from fastrec._order.lanes import Needs
from fastrec._rows.laid_out import LaidOut, cuts_of
from fastrec._rows.records import RecordRows
from fastrec._schema import measured
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array

Self = TypeVar("Self", bound="_ByLength")
_TELLING_RECORDS = 50  # So many empty ones in a file, and nothing else, are no accident.
# Saved states depend on these two.
_PACKED_TOGETHER = 256  # Rows of whole records; see cpp/plan/packing.cc.
_SORTED_TOGETHER = 32  # Batches that a round should have, so that they need little padding.


@dataclasses.dataclass(frozen=True, eq=False)
class _ByLength(LaidOut):
    """A subclass's own fields are the arguments that it was made with."""

    of: RecordRows

    @property
    def records(self) -> list[RecordRows]:
        return [self.of]

    def with_records(self: Self, change: Callable[[RecordRows], RecordRows]) -> Self:
        records = change(self.of)
        return self if records is self.of else dataclasses.replace(self, of=records)

    @functools.cached_property
    def _lengths_by_output(self) -> list[Array]:
        return lengths_of(self.of.files, self.decoded, self.record_numbers)

    @functools.cached_property
    def lengths(self) -> Array:
        """Of each record's longest output."""
        return functools.reduce(np.maximum, self._lengths_by_output)

    @functools.cached_property
    def _checksum(self) -> str:
        sums = (f"{zlib.crc32(lengths.data):08x}" for lengths in self._lengths_by_output)
        return " ".join(dict.fromkeys(sums))

    @property
    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    def facts(self, ranks: int) -> dict[str, Any]:
        return super().facts(ranks) | self._arguments | {"lengths": self._checksum}

    def as_plain(self) -> dict[str, Any]:
        return self.of.as_plain() | {"stream": self.kind, "arguments": self._arguments}


@dataclasses.dataclass(frozen=True, eq=False)
class Packed(_ByLength):
    length: measured.ByOutput
    split: bool
    eos: measured.ByOutput | None = None

    kind = "pack"

    @property
    def row_length(self) -> int:  # type: ignore[override]
        return self.length if isinstance(self.length, int) else max(self.length.values())

    @property
    def even_epochs(self) -> bool:  # type: ignore[override]
        return self.split or not self.shuffled

    @functools.cached_property
    def decoded(self) -> Schema:
        return measured.to_pack(self.of.schema, self.length, split=self.split, eos=self.eos)

    @functools.cached_property
    def outputs(self) -> Schema:
        return measured.packed(self.decoded, self.row_length)

    def size(self, epoch: int, ranks: int) -> int:
        if self._items == 0 or self.split:
            return -(-self._items // self.row_length)
        if (same_as := (epoch * self.shuffled, ranks)) not in self._sizes:
            self._sizes[same_as] = self.epoch(*same_as).layout.size
        return self._sizes[same_as]

    @functools.cached_property
    def _sizes(self) -> dict[tuple[int, int], int]:
        return {}

    @functools.cached_property
    def _items(self) -> int:
        pairs = zip(self.decoded.columns, self._lengths_by_output, strict=False)
        empty = [(column.feature, lengths <= bool(column.eos)) for column, lengths in pairs]
        if self.num_records and all(records.all() for _, records in empty):
            key, files = empty[0][0], self.of.files
            present = sample_keys(files)
            hint = f"{nearest_keys(key, present)} A spec's key= reads a feature of another name."
            raise NoRecordsError(
                f"there is nothing to pack in {printable(files.files[0].name)}"
                f"{' and the other files' * (len(files.files) > 1)}: {quote(key)} is empty or "
                f"skipped in every record. {'' if key in present else hint}",
                feature=key,
            )
        for key, records in empty:
            self._refuse_files_without(key, np.flatnonzero(records))
        return int(self.lengths.sum(dtype=np.uint64))

    def _refuse_files_without(self, key: str, empty: Array) -> None:
        files = self.of.files
        counts = np.diff(files.firsts)
        if self.record_numbers is not None:
            counts, empty = (
                np.histogram(self.record_numbers, files.firsts)[0],
                self.record_numbers[empty],
            )
        all_empty = (np.histogram(empty, files.firsts)[0] == counts) & (counts >= _TELLING_RECORDS)
        for file in (files.files[number] for number in np.flatnonzero(all_empty).tolist()):
            present = find_keys(Catalog([file], self.options), [key], _core.UNBOUNDED).keys
            if key not in present:
                raise SchemaError(
                    f"no record of {printable(file.name)} has {quote(key)}, so pack would find "
                    f"it empty in all. {nearest_keys(key, present)} If its key is another, give it "
                    "a Reader of its own, and mix. Otherwise leave it out.",
                    path=file.name,
                    feature=key,
                )

    def _weights(self) -> Array:
        return self.lengths

    def _needs(self) -> Needs:
        if self.split:
            return Needs()
        group = _PACKED_TOGETHER * self.row_length * self.num_records / max(self._items, 1)
        return Needs(2 * group, 2 * group, kept=1)

    def _layout(self, order: _core.EpochOrder) -> _core.Layout:
        if self.split:
            return _core.SplitPacking(order, self.lengths, self.row_length)
        rows = [column.whole_row for column in self.decoded.columns]
        outputs = list(zip(self._lengths_by_output, rows, strict=True))
        alike = len(set(rows)) == 1 and all(np.array_equal(n, self.lengths) for n, _ in outputs)
        return _core.WholePacking(order, self.lengths, self.row_length, [] if alike else outputs)


@dataclasses.dataclass(frozen=True, eq=False)
class Bucketed(_ByLength):
    by: str
    max_tokens: int | None

    kind = "bucket"
    row_length = 0
    sorts = has_own_batches = True

    @property
    def even_epochs(self) -> bool:  # type: ignore[override]
        return not (self.max_tokens and self.front_to_back and self.shuffled)

    @functools.cached_property
    def decoded(self) -> Schema:
        return measured.to_bucket(self.of.schema, self.by, self.max_tokens)

    def size(self, epoch: int, ranks: int) -> int:
        return self.num_records

    def cuts(self, epoch: int, ranks: int) -> Array:
        laid_out = self.epoch(epoch, ranks)
        cuts = laid_out.turns.cuts if laid_out.turns else cuts_of(laid_out.layout)
        assert cuts is not None
        return cuts

    def _needs(self) -> Needs:
        batch: float = self.options.batch_size
        if self.max_tokens:
            batch = (
                self.max_tokens * self.num_records / max(int(self.lengths.sum(dtype=np.uint64)), 1)
            )
        return Needs(2 * batch, _SORTED_TOGETHER * batch, kept=1)

    def facts(self, ranks: int) -> dict[str, Any]:
        facts, options = super().facts(ranks), self.options
        if self.front_to_back:
            facts["shuffle_buffer_bytes"] = options.shuffle_buffer_bytes
        if self.max_tokens:
            return facts | {"batch_size": None}
        return facts | {"batch_size": options.batch_size, "drop_remainder": options.drop_remainder}

    def _weights(self) -> Array | None:
        return self.lengths if self.max_tokens else None

    def _layout(self, order: _core.EpochOrder) -> _core.Layout:
        if self.num_records > 1 and self.lengths.min() == self.lengths.max() == 1:
            raise ValueError(
                f"bucket goes by how many values {quote(self.by)} has, and that is one in every "
                "record. If it holds a length, name the output that it is the length of."
            )
        size, drops = self.options.batch_size, self.options.drop_remainder
        return _core.Buckets(order, self.lengths, size, self.max_tokens or 0, drops)
