"""What one rank reads in one epoch.

Saved states depend on every choice here that bears on the order. Changing one means a new
ORDER_VERSION, with the old order kept for the old states.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from fastrec import _core
from fastrec._base.digests import key
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import TURN_BYTES, Lookup, Sequential, Span, open_layout
from fastrec._order.steps import Steps

ORDER_VERSION = 1
LANES = 16  # Files or blocks that the block shuffle reads side by side.

Stretch = tuple[int, int, int]  # A file's number, a first record, and the record after the last.


class Position(NamedTuple):
    epoch: int = 0
    place: int = 0  # The records of that epoch that all ranks together have had.


class Plan(NamedTuple):
    order: Sequential | Lookup
    layout: _core.Layout
    steps: Steps  # If the records are not counted, full steps without end.


def order_name(files: Catalog, options: Options) -> str:
    """Which order these files are read in: "plain", "full" or "blocks"."""
    if not options.shuffle:
        return "plain"
    return "full" if options.shuffle is True and files.direct else "blocks"


def is_interleaved(files: Catalog, options: Options) -> bool:
    """Whether ranks share each step of one order. Otherwise each has a range of it to itself."""
    return files.direct and order_name(files, options) != "blocks"


class Planner:
    """Plans the epochs of one pass, which keeps its mappings from one epoch to the next."""

    def __init__(self, files: Catalog, options: Options, stride: int) -> None:
        self._files = files
        self._options = options
        self._stride = stride
        self._order = order_name(files, options)

    @functools.cached_property
    def _table(self) -> _core.FileTable:
        # In plain order whole stretches are read at once, and a mapping would only swell the RSS.
        return self._files.table(may_map=self._order == "full")

    def plan(self, start: Position, phase: int) -> Plan:
        files, options = self._files, self._options
        if self._order != "plain":
            files.check_formats()
        alone = options.world_size == 1
        from_start = self._order == "plain" and alone and start.place == 0 and self._stride == 1
        if is_interleaved(files, options) and not from_start:
            steps = Steps.of(files.num_records, options, start.place)
            shuffle_key = key(options.seed, start.epoch) if self._order == "full" else None
            lookup = Lookup(self._table, steps.share(options.rank), shuffle_key)
            return Plan(lookup, steps.layout(options.rank, 0, self._stride, phase), steps)
        # Counts that are at hand let a resume in plain order pass over whole files.
        if alone and not (self._order == "plain" and start.place and files.counted):
            spans = [
                Span(s) if isinstance(s, int) else files.span(*s) for s in self._pieces(start.epoch)
            ]
            layout = open_layout(options, start.place, self._stride, phase)
            endless = Steps(start.place, options.batch_size, 1, _core.UNBOUNDED, ())
            return Plan(self._stream(spans, start.epoch), layout, endless)
        return self._plan_range(start, phase)

    def _plan_range(self, start: Position, phase: int) -> Plan:
        """This rank's contiguous range of the epoch's order of files or blocks."""
        files, options, rank = self._files, self._options, self._options.rank
        steps = Steps.of(files.num_records, options, start.place)
        if options.world_size == 1:
            begin, done, end = 0, start.place, steps.place_after(steps.total)
        else:
            whole = Steps.of(files.num_records, options)
            begin = whole.records_before(rank, whole.total)
            end = whole.records_before(rank + 1, whole.total)
            taken = whole.total - steps.total
            done = whole.records_before(rank + 1, taken) - whole.records_before(rank, taken)
        if self._order == "plain":
            begin, done = begin + done, 0  # Only a shuffle has to be replayed.
        stretches = (
            (s, 0, files.indexes[s].records) if isinstance(s, int) else s
            for s in self._pieces(start.epoch)
        )
        spans = [files.span(*stretch) for stretch in _cut(stretches, begin, end)]
        return Plan(
            self._stream(spans, start.epoch), steps.layout(rank, done, self._stride, phase), steps
        )

    def _pieces(self, epoch: int) -> list[int | Stretch]:
        """The epoch's order of whole files, by number, and blocks."""
        files = self._files.files
        if self._order == "plain":
            return list(range(len(files)))
        block_bytes = max(1, min(self._options.shuffle_buffer_bytes // 128, 8 << 20))
        pieces: list[int | Stretch] = []
        for number, file in enumerate(files):
            # Indexing a remote file means downloading it, and many files mix well enough whole.
            whole = file.compressed or (file.remote and len(files) >= LANES)
            pieces += [number] if whole else self._files.blocks(number, block_bytes)
        order = _core.permutation(len(pieces), key(self._options.seed, epoch, "pieces"))
        return [pieces[at] for at in order.tolist()]

    def _stream(self, spans: list[Span], epoch: int) -> Sequential:
        if self._order == "plain":
            return Sequential(spans)
        buffer = self._options.shuffle_buffer_bytes
        turn_bytes = max(64, min(buffer // (4 * LANES), TURN_BYTES))
        shuffle_key = key(self._options.seed, epoch, "piles", self._options.rank)
        return Sequential(spans, LANES, turn_bytes, buffer, shuffle_key)


def _cut(stretches: Iterator[Stretch], begin: int, end: int) -> Iterator[Stretch]:
    """The parts of the stretches that hold their records number `begin` up to `end`."""
    before = 0
    for file, first, stop in stretches:
        low, high = max(first, first + begin - before), min(stop, first + end - before)
        if low < high:
            yield file, low, high
        before += stop - first
