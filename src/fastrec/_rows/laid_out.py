"""Rows that are laid out, epoch by epoch, from one Reader's records and without reading them."""

from __future__ import annotations

import abc
import dataclasses
import functools
import math
import zlib
from typing import Any, ClassVar

import numpy as np

from fastrec import _core
from fastrec._base.digests import key
from fastrec._base.options import Options, Shard
from fastrec._engine.catalog import Catalog
from fastrec._engine.planner import Planner
from fastrec._engine.plans import Epoch, InLanes, InRanges, Part, Plans, Supply
from fastrec._order.dealing import Shares
from fastrec._order.lanes import Cutting, Needs, Turns
from fastrec._order.order import LANES, Order, whole_in_lanes
from fastrec._order.ranges import PLAIN_ROUND_BYTES, Rounds, cut_into_rounds
from fastrec._order.selection import Selection
from fastrec._rows.rows import PlannedRows, Rows
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import indices_of

_EPOCHS_KEPT = 2


class LaidOut(Rows):
    """Orders the records. A subclass says how they make rows."""

    sorts: ClassVar[bool] = False  # Whether rows leave the order, even if it is not shuffled.
    expands: ClassVar[bool] = False  # Whether it shuffles several rows of each record.

    @property
    @abc.abstractmethod
    def decoded(self) -> Schema: ...

    @abc.abstractmethod
    def _layout(self, order: _core.EpochOrder) -> _core.Layout: ...

    def _weights(self) -> Array | None:
        """What each record adds to the number of rows, if not the same."""
        return None

    def _needs(self) -> Needs:
        return Needs()

    @property
    def _files(self) -> Catalog:
        return self.records[0].files  # type: ignore[no-any-return]

    @property
    def _selection(self) -> Selection | None:
        return self.records[0].selection  # type: ignore[no-any-return]

    @property
    def options(self) -> Options:
        return self._files.options

    @property
    def outputs(self) -> Schema:
        return self.decoded

    @property
    def fingerprint(self) -> str:
        return self._files.fingerprint

    @property
    def num_records(self) -> int:
        return self._files.num_records if self._selection is None else len(self._selection)

    @functools.cached_property
    def record_numbers(self) -> Array | None:
        """The selected records. Their given order counts only where nothing reorders them."""
        if (selection := self._selection) is None:
            return None
        keeps_order = selection.in_file_order or not (self.shuffled or self.sorts)
        return selection.record_numbers if keeps_order else np.sort(selection.record_numbers)

    @property
    def front_to_back(self) -> bool:
        """Whether the files are read from front to back."""
        name = self.records[0].order_name
        return self._files.any_piped if name == "plain" else name != "full"

    @property
    def in_lanes(self) -> bool:
        return bool(self.records[0].order_name == "lanes")

    @property
    def scattered(self) -> bool:
        return self.shuffled or self.sorts or not self._selected_in_file_order

    @property
    def _selected_in_file_order(self) -> bool:
        return self._selection is None or self._selection.in_file_order

    def order(self, ranks: int) -> Order:
        return Order.of(self.records[0].order_name, self._files.files, self.options, ranks)

    def has_ranges(self, ranks: int) -> bool:
        return ranks > 1 and self.front_to_back and not self.in_lanes

    def facts(self, ranks: int) -> dict[str, Any]:
        return {"stream": self.kind, **self._facts_of_selection, **self.order(ranks).as_dict()}

    @functools.cached_property
    def _facts_of_selection(self) -> dict[str, Any]:
        """The same for the same records, whichever calls have selected them."""
        if self._selection is None or (numbers := self.record_numbers) is None:
            return {"selection": None}
        facts = {"selection": f"{len(numbers)} records, {zlib.crc32(numbers.data):08x}"}
        return facts | ({"split_by": "checksum"} if self._selection.splits_by_checksum else {})

    def supplies(self) -> list[Supply]:
        known_as, selection = None, self._selection
        if (
            self.decoded.numbered
            and selection
            and self.record_numbers is not selection.record_numbers
        ):
            known_as = selection.record_numbers.argsort(kind="stable").view(np.uint64)
        reading: Any = (
            "in lanes" if self.in_lanes else "in ranges" if self.front_to_back else "by number"
        )
        return [Supply(self._files, self.record_numbers, self.decoded, reading, known_as)]

    def planner(self, plans: Plans, epoch: int, shard: Shard, first: int, last: int) -> _Planner:
        laid_out = self.epoch(epoch, shard[1])
        part = Part(0, laid_out, np.empty(0), plans.open(0, laid_out, first, last, shard[1]))
        return _Planner(part, shard[1], max(self.num_records / laid_out.layout.size, 1))

    def epoch(self, number: int, ranks: int) -> Epoch:
        kept = self._epochs
        same_as = number * self.shuffled, ranks if self.has_ranges(ranks) else 1
        if (epoch := kept.get(same_as)) is None:
            epoch = kept[same_as] = self._lay_out(*same_as)
            for old in list(kept)[:-_EPOCHS_KEPT]:
                kept.pop(old, None)
        return epoch._replace(number=number)

    @functools.cached_property
    def _epochs(self) -> dict[tuple[int, int], Epoch]:
        return {}

    def _lay_out(self, number: int, ranks: int) -> Epoch:
        shuffle_key = key(str(self.options.seed), number) if self.shuffled else None
        if not self.front_to_back:
            whole = np.array([0, self.num_records], np.uint64)
            return Epoch(number, self._layout(_core.EpochOrder(whole, whole, shuffle_key)))
        if self.in_lanes:
            return self._lay_out_in_lanes(number, shuffle_key)
        mixes = self.shuffled or self.sorts
        if not mixes and not self._selected_in_file_order:
            raise ValueError(
                "compressed or remote files are read from front to back, so this selection cannot "
                "come in the order of its numbers. Select sorted(numbers), shuffle the Reader, or "
                "call gather(numbers)."
            )
        # The buffer holds the round in use, and the next.
        buffer_bytes = self.options.shuffle_buffer_bytes // self.records[0].sharers * mixes
        round_bytes = max(buffer_bytes // 2, 1) if buffer_bytes else PLAIN_ROUND_BYTES
        rounds = self._rounds(number, ranks, round_bytes)
        extents, starts = rounds.extents.astype(np.uint64), rounds.starts.astype(np.uint64)
        layout = self._layout(_core.EpochOrder(extents, starts, shuffle_key))
        return Epoch(number, layout, InRanges(rounds, buffer_bytes))

    def _lay_out_in_lanes(self, number: int, shuffle_key: int | None) -> Epoch:
        blocks_key = self.order(1).blocks_key(number)
        schedule = self._cutting.schedule(self.record_numbers, blocks_key, merges=not self.expands)
        extents, starts = schedule.extents.view(np.uint64), schedule.starts.view(np.uint64)
        layout = self._layout(_core.EpochOrder(extents, starts, shuffle_key, in_lanes=True))
        laned = _core.LanedLayout(layout, starts[schedule.lanes[:-1]])
        turns = Turns(laned, cuts_of(layout))
        reading = InLanes(self._cutting, schedule.rounds, schedule.lanes, turns, laned)
        return Epoch(number, layout, reading)

    @functools.cached_property
    def _cutting(self) -> Cutting:
        files = self._files
        return Cutting.of(
            np.array(files.counts, np.int64),
            np.array(files.sizes, np.int64),
            np.array(whole_in_lanes(files.files)),
            self.options.shuffle_buffer_bytes,
            self.records[0].sharers,
            self._needs(),
        )

    def _rounds(self, epoch: int, ranks: int, round_bytes: int) -> Rounds:
        files = self._files
        planner = Planner(files, self.options, self.order(ranks), _core.ChangeLog())
        blocks = planner.counted_blocks(epoch).astype(np.int64)
        sizes = [files.bytes_between(*block) for block in blocks.tolist()]
        numbers = blocks[:, 1:] + files.firsts.astype(np.int64)[blocks[:, :1]]
        if (record_numbers := self.record_numbers) is not None:
            numbers = record_numbers.searchsorted(numbers.astype(record_numbers.dtype))
        return cut_into_rounds(
            numbers,
            np.array(sizes, np.int64),
            self._weights(),
            ranks=ranks,
            lanes=max(1, LANES // self.records[0].sharers) if self.shuffled else 1,
            round_bytes=round_bytes,
        )


def cuts_of(layout: _core.Layout) -> Array | None:
    """If it has batches of its own: the first row of each, and then the end."""
    return layout.cuts().view(np.int64) if isinstance(layout, _core.Buckets) else None


@dataclasses.dataclass
class _Planner:
    part: Part  # All but its rows.
    ranks: int
    records_in_a_row: float
    most_rows: float = math.inf

    def plan(self, shares: Shares) -> PlannedRows:
        turns, (_, _, firsts, counts), sizes = self.part.epoch.turns, shares, None
        if turns and turns.cuts is None:
            rows = turns.units(shares)
        elif turns:
            firsts, sizes = turns.batches(shares, self.ranks)
            rows = indices_of(firsts, sizes)
        elif (end := firsts[-1] + counts[-1]) - firsts[0] == counts.sum():
            rows = np.arange(firsts[0], end)
        else:
            rows = indices_of(firsts, counts)
        return PlannedRows([self.part._replace(rows=rows)], np.empty(0, np.uint32), counts=sizes)
