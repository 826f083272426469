"""The sources behind `pack` and `bucket`, which plan their epochs from the records' lengths."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from itertools import pairwise
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.errors import NoRecordsError, SchemaError
from fastrec._base.text import printable, quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.inference import find_keys, sample_keys
from fastrec._engine.lengths import lengths_of
from fastrec._messages.spelling import nearest_keys
from fastrec._order.dealing import BatchDealing, Dealing, EvenDealing
from fastrec._order.order import Position
from fastrec._schema import measured
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._stream.planned import Selected

_TELLING_RECORDS = 50  # So many empty ones in a file, and nothing else, are no accident.


@dataclasses.dataclass(frozen=True)
class _Measured(Selected):
    @functools.cached_property
    def lengths(self) -> Array:
        return lengths_of(self.records.files, self.decoded, self.members)

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"lengths": f"{zlib.crc32(self.lengths.data):08x}"}


@dataclasses.dataclass(frozen=True)
class Packed(_Measured):
    kind = "pack"

    length: int
    split: bool

    @property
    def row_length(self) -> int:  # type: ignore[override]
        return self.length

    @property
    def arguments(self) -> dict[str, Any]:
        return {"length": self.length, "split": self.split}

    @functools.cached_property
    def decoded(self) -> Schema:
        return measured.to_pack(self.records.schema, self.length, split=self.split)

    @functools.cached_property
    def outputs(self) -> Schema:
        return measured.packed(self.decoded, self.length)

    @property
    def even_epochs(self) -> bool:
        return self.split or not self.shuffled

    @property
    def constant_rows(self) -> int | None:
        return self.options.batch_size if self.options.drop_remainder else None

    def rows_in(self, epoch: int) -> int:
        if self._items == 0 or self.split:
            return -(-self._items // self.length)
        epoch *= self.shuffled
        if epoch not in self._rows:
            self._rows[epoch] = self.epoch(epoch).layout.size
        return self._rows[epoch]

    @functools.cached_property
    def _rows(self) -> dict[int, int]:
        return {}

    @functools.cached_property
    def _items(self) -> int:
        items = int(self.lengths.sum(dtype=np.uint64))
        key, files = self.decoded.columns[0].feature, self.records.files
        if self.size and not items:
            present = sample_keys(files)
            hint = f"{nearest_keys(key, present)} A spec's key= reads a feature of another name."
            raise NoRecordsError(
                f"there is nothing to pack in {printable(files.files[0].name)}"
                f"{' and the other files' * (len(files.files) > 1)}: {quote(key)} is empty or "
                f"skipped in every record. {'' if key in present else hint}",
                feature=key,
            )
        firsts, members = files.firsts, self.members
        firsts = firsts if members is None else members.searchsorted(firsts.astype(members.dtype))
        for file, (first, end) in zip(files.files, pairwise(firsts.tolist()), strict=True):
            if end - first >= _TELLING_RECORDS and not self.lengths[first:end].any():
                present = find_keys(Catalog([file], self.options), [key], _core.UNBOUNDED).keys
                if key not in present:
                    raise SchemaError(
                        f"no record of {printable(file.name)} has {quote(key)}, so pack would "
                        f"leave all of them out. {nearest_keys(key, present)} If its key is "
                        "another, give it a Reader of its own, and mix. Otherwise leave it out.",
                        path=file.name,
                        feature=key,
                    )
        return items

    def _weights(self) -> Array:
        return self.lengths

    def _layout(self, order: _core.EpochOrder) -> _core.Layout:
        packing = _core.SplitPacking if self.split else _core.WholePacking
        return packing(order, self.lengths, self.length)

    def _dealing(self, position: Position) -> Dealing:
        rows = self.rows_in(position.epoch)
        return EvenDealing(
            rows, self.options, position.records, ranges=self.has_ranges, may_pad=True
        )


@dataclasses.dataclass(frozen=True)
class Bucketed(_Measured):
    kind = "bucket"
    sorts = True

    by: str
    max_tokens: int | None

    @property
    def arguments(self) -> dict[str, Any]:
        return {"by": self.by, "max_tokens": self.max_tokens}

    @functools.cached_property
    def decoded(self) -> Schema:
        return measured.to_bucket(self.records.schema, self.by, self.max_tokens)

    @property
    def even_epochs(self) -> bool:
        return not (self.max_tokens and self.uses_lanes and self.shuffled)

    @property
    def constant_rows(self) -> int | None:
        return None if self.max_tokens else self.records.constant_rows

    def facts(self) -> dict[str, Any]:
        facts, options = super().facts(), self.options
        if self.uses_lanes:
            facts["shuffle_buffer_bytes"] = options.shuffle_buffer_bytes
        if self.max_tokens:
            return facts | {"batch_size": None}
        return facts | {"batch_size": options.batch_size, "drop_remainder": options.drop_remainder}

    def _weights(self) -> Array | None:
        return self.lengths if self.max_tokens else None

    def _layout(self, order: _core.EpochOrder) -> _core.Layout:
        if self.size > 1 and self.lengths.min() == self.lengths.max() == 1:
            raise ValueError(
                f"bucket goes by how many values {quote(self.by)} has, and that is one in every "
                "record. If it holds a length, name the output that it is the length of."
            )
        size, drops = self.options.batch_size, self.options.drop_remainder
        return _core.Buckets(order, self.lengths, size, self.max_tokens or 0, drops)

    def _dealing(self, position: Position) -> Dealing:
        buckets = self.epoch(position.epoch).layout
        assert isinstance(buckets, _core.Buckets)
        cuts = buckets.cuts().view(np.int64)
        return BatchDealing(cuts, self.options, position.records, ranges=self.has_ranges)
