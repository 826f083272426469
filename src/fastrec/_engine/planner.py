"""Turns an Order into what one rank reads in one epoch."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import ByNumber, Sequential, Span, open_schedule
from fastrec._order.order import LANES, Blocks, Order, Position
from fastrec._order.steps import Steps, Stride
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import splits_of

# Blocks are rows of an array: a file's number, a first record, and the record after the last.
_WHOLE = _core.UNBOUNDED  # As that last number: the file is read whole, and needs no index.


class EpochReading(NamedTuple):
    reading: Sequential | ByNumber
    schedule: _core.BatchSchedule
    steps: Steps  # If the records are not counted, full steps without end.


class Planner:
    """Plans the epochs of one pass."""

    def __init__(
        self, files: Catalog, options: Options, order: Order, changes: _core.ChangeLog
    ) -> None:
        self._changes = changes
        self._files = files
        self._options = options
        self._order = order
        self._blocks = Blocks(files.options.shuffle_buffer_bytes, len(files.files))

    def plan(self, start: Position, stride: Stride) -> EpochReading:
        files, order = self._files, self._order
        if order.shuffled:
            files.check_formats()
        alone = self._options.world_size == 1
        needs_no_index = not order.shuffled and alone and start.records == 0 and stride.every == 1
        if order.sharing == "interleaved" and not files.any_piped and not needs_no_index:
            return self._plan_lookup(start, stride)
        # Counts that are at hand let a resume in plain order pass over whole files.
        if alone and not (not order.shuffled and start.records and files.counted):
            return self._plan_uncounted(start, stride)
        return self._plan_range(start, stride)

    def _plan_lookup(self, start: Position, stride: Stride) -> EpochReading:
        """This rank's part of each step, fetched by record number."""
        options, rank = self._options, self._options.rank
        steps = Steps.of(self._files.num_records, options, start.records)
        share = _core.Share(
            first=start.records + rank * options.batch_size,
            step_stride=options.batch_size * options.world_size,
            tail=steps.tail_positions(rank),
        )
        lookup = ByNumber(self._table, share, self._order.permutation_key(start.epoch))
        return EpochReading(lookup, self._schedule(steps, 0, stride), steps)

    def _plan_uncounted(self, start: Position, stride: Stride) -> EpochReading:
        """The whole epoch, read from its start, less the records before the position."""
        blocks = self._files_and_blocks(start.epoch)
        schedule = open_schedule(self._options, start.records, stride)
        endless = Steps(start.records, self._options.batch_size, 1, _core.UNBOUNDED, ())
        return EpochReading(self._sequential(blocks, start.epoch), schedule, endless)

    def _plan_range(self, start: Position, stride: Stride) -> EpochReading:
        """This rank's contiguous range of the epoch's order of files or blocks."""
        files, options, rank = self._files, self._options, self._options.rank
        steps = Steps.of(files.num_records, options, start.records)
        if options.world_size == 1:
            begin, done, end = 0, start.records, steps.position_after(steps.total)
        else:
            whole = Steps.of(files.num_records, options)
            begin = whole.records_before(rank, whole.total)
            end = whole.records_before(rank + 1, whole.total)
            taken = whole.total - steps.total
            done = whole.records_before(rank + 1, taken) - whole.records_before(rank, taken)
        if not self._order.shuffled:
            begin, done = begin + done, 0  # Only a shuffle has to be replayed.
        else:
            files.indexes  # noqa: B018  (Its order depends on spans that go by offsets.)
        reading = self._sequential(_cut(self.counted_blocks(start.epoch), begin, end), start.epoch)
        return EpochReading(reading, self._schedule(steps, done, stride), steps)

    def counted_blocks(self, epoch: int) -> Array:
        """The epoch's order of whole files and blocks, each with its true end."""
        blocks = self._files_and_blocks(epoch)
        whole_files = blocks[:, 2] == _WHOLE
        blocks[whole_files, 2] = np.diff(self._files.firsts)[blocks[whole_files, 0]]
        return blocks

    @functools.cached_property
    def _table(self) -> _core.FileTable:
        infos = self._files.infos(self._changes)
        # Kept mappings serve either order. In plain order a fresh one would gain nothing.
        return _core.FileTable(infos, self._files.indexes, may_map=self._order.shuffled)

    def _schedule(self, steps: Steps, lead: int, stride: Stride) -> _core.BatchSchedule:
        return _core.BatchSchedule(
            batch_size=steps.batch_size,
            full_steps=steps.full,
            tail=steps.tail_sizes(self._options.rank),
            drop_remainder=False,
            lead=lead,
            stride=stride.every,
            phase=stride.phase,
        )

    def _files_and_blocks(self, epoch: int) -> Array:
        """The epoch's order of whole files and blocks."""
        files, shuffled = self._files, self._order.shuffled
        blocks = np.concatenate(
            [
                files.blocks(number, self._blocks.block_bytes)
                if shuffled and not self._blocks.is_whole(file)
                else np.array([[number, 0, _WHOLE]], np.uint64)
                for number, file in enumerate(files.files)
            ]
        )
        if shuffled:
            blocks = blocks[_core.permutation(len(blocks), self._order.blocks_key(epoch))]
        return blocks

    def _sequential(self, blocks: Array, epoch: int) -> Sequential:
        """Whole files and what needs a pipe become Spans. The other blocks stay rows."""
        files = self._files
        piped = np.array([file.piped for file in files.files])
        listed = piped[blocks[:, 0]] | (blocks[:, 2] == _WHOLE)
        spans = [
            Span(file) if end == _WHOLE else files.span(file, first, end)
            for file, first, end in blocks[listed].tolist()
        ]
        reading = Sequential(spans, mappings=files.mappings)
        if not listed.all():
            blocks[listed, 0], blocks[listed, 1] = _core.UNBOUNDED, np.arange(len(spans))
            reading = reading._replace(blocks=blocks, indexes=files.indexes)
        if not self._order.shuffled:
            return reading
        return reading._replace(
            lanes=LANES,
            turn_bytes=self._blocks.turn_bytes,
            shuffle_bytes=self._blocks.buffer_bytes,
            shuffle_key=self._order.piles_key(epoch, self._options.rank),
        )


def _cut(blocks: Array, begin: int, end: int) -> Array:
    """The parts of the blocks that hold their records number `begin` up to `end`."""
    sizes = (blocks[:, 2] - blocks[:, 1]).astype(np.int64)
    before = splits_of(sizes)[:-1]
    low, high = (np.clip(at - before, 0, sizes).astype(np.uint64) for at in (begin, end))
    blocks[:, 2] = blocks[:, 1] + high
    blocks[:, 1] += low
    return np.asarray(blocks[low < high])
