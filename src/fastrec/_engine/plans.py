"""Makes and executes the core's plans, over the files of one source or of all in a mix."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine import spare_pool
from fastrec._engine.catalog import Catalog
from fastrec._engine.excerpting import ExcerptExplainer, Excerpting
from fastrec._engine.execution import Execution, Planned
from fastrec._engine.range_reader import RangeReader
from fastrec._engine.remote_reads import RemoteReads
from fastrec._engine.resources import Resources
from fastrec._engine.shuffle_buffer import ShuffleBuffer
from fastrec._engine.watch import Watch
from fastrec._files.pipe_writer import PipeFaults
from fastrec._messages.faults import Explainer, JointExplainer
from fastrec._order.lanes import Cutting, Turns
from fastrec._order.order import crops_key
from fastrec._order.ranges import Rounds
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import splits_of

Opened: TypeAlias = RangeReader | ShuffleBuffer | None  # None if records are fetched by number.


class Supply(NamedTuple):
    """Where a source's records come from."""

    files: Catalog
    record_numbers: Array | None  # Of its selection.
    schema: Schema  # What is decoded.
    reading: Literal["by number", "in ranges", "in lanes"]
    known_as: Array | None = None  # The selection's own number for each, unless that is its place.
    excerpting: Excerpting | None = None  # If the rows are windows.


class InRanges(NamedTuple):
    """An epoch in which each rank reads a contiguous range."""

    rounds: Rounds
    buffer_bytes: int  # Up to which it reads ahead.


class InLanes(NamedTuple):
    """An epoch of the order in _order/lanes.py."""

    cutting: Cutting
    rounds: Array
    lanes: Array
    turns: Turns
    layout: _core.LanedLayout


class Epoch(NamedTuple):
    """What a source's rows are in one epoch."""

    number: int
    layout: _core.Layout
    reading: InRanges | InLanes | None = None  # None if records are fetched by number.

    @property
    def turns(self) -> Turns | None:
        return self.reading.turns if isinstance(self.reading, InLanes) else None


class Part(NamedTuple):
    """The rows that one epoch of one source gives to a plan."""

    source: int
    epoch: Epoch
    rows: Array
    opened: Opened


class Plans:
    """For one pass. The sources share its threads, its memory and its Watch.

    Args:
        outputs: The columns of a batch.
        row_length: Unless 0, the rows are packed.
        scattered: Whether the records come in another order than the files'.
    """

    def __init__(
        self,
        supplies: Sequence[Supply],
        outputs: Schema,
        options: Options,
        *,
        row_length: int,
        scattered: bool,
    ) -> None:
        self._supplies, self._options, self._row_length = supplies, options, row_length
        self.outputs = outputs
        self._pool, self._faults = spare_pool.take(), PipeFaults()
        self._opened: weakref.WeakSet[RangeReader | ShuffleBuffer] = weakref.WeakSet()
        self._files = files = [file for supply in supplies for file in supply.files.files]
        self._first_files = [0, *itertools.accumulate(len(s.files.files) for s in supplies)]
        self._first_records = [0, *itertools.accumulate(s.files.num_records for s in supplies)]
        self._own_numbers = [n for supply in supplies for n in range(len(supply.files.files))]
        self.watch = Watch(files)
        pairs = list(zip(supplies, self._first_files, strict=False))
        self._explainer = JointExplainer([self._explainer_of(*p) for p in pairs], self._first_files)
        self._excerpting = [
            _core.Excerpting(each.cuts, each.indexes, first_file)
            for supply, first_file in pairs
            if (each := supply.excerpting)
        ]
        self._piped = sum(supply.files.any_piped for supply in supplies)
        self._remote: RemoteReads | None = None
        if any(each.reading == "by number" and each.files.any_piped for each in supplies):
            readers = [supply.files.options for supply in supplies for _ in supply.files.files]
            self._remote = RemoteReads(files, readers, self._faults)
        self._table = self._file_table(scattered)
        keys = [_decoding_key(*pair) for pair in pairs]
        distinct = dict(zip(keys, pairs, strict=True))
        self._decoding_of = [list(distinct).index(key) for key in keys]
        self._decodings = [
            (
                each.schema.native_for((f.name for f in each.files.files), first),
                each.files.options.skips(),
            )
            for each, first in distinct.values()
        ]

    def open(self, source: int, epoch: Epoch, first_row: int, last_row: int, ranks: int) -> Opened:
        """For these rows and those between them, which plans must then take in order."""
        supply, reading = self._supplies[source], epoch.reading
        if reading is None:
            return None
        resources = Resources(
            first_file=self._first_files[source],
            sharers=max(self._piped, 1),
            threads=self._options.thread_count(),
            pool=self._pool,
            changes=self.watch.changes,
            faults=self._faults,
        )
        opened: Opened
        if isinstance(reading, InLanes):
            opened = ShuffleBuffer(
                supply.files, reading.cutting, reading.rounds, reading.lanes, ranks, resources
            )
        else:
            reach = epoch.layout.reach(first_row)[0], epoch.layout.reach(last_row)[1]
            wanted = reading.rounds.reaching(*reach)
            opened = RangeReader(supply.files, supply.record_numbers, *reading, wanted, resources)
        self._opened.add(opened)
        return opened

    def make(self, parts: Sequence[Part], sizes: Array, sources: Array) -> _core.Plan:
        """`sizes` has the rows of each step, and `sources` that of each row, or is empty for one.

        What the parts have opened must outlive the plan's execution.
        """
        native = []
        for source, epoch, rows, opened in parts:
            files, record_numbers, *_ = self._supplies[source]
            origin = _core.Origin(
                source,
                self._decoding_of[source],
                crops_key(files.options.seed, epoch.number),
                opened.native if isinstance(opened, RangeReader) else None,
                opened.native if isinstance(opened, ShuffleBuffer) else None,
                self._first_records[source],
            )
            layout = epoch.reading.layout if isinstance(epoch.reading, InLanes) else epoch.layout
            native.append((origin, layout, rows.view(np.uint64), record_numbers))
        step_rows = splits_of(sizes).astype(np.uint64)
        plan = _core.Plan(self._decodings, native, sources, step_rows, self._row_length)
        for source, supply in enumerate(self._supplies):
            if supply.known_as is not None:
                plan.renumber(source, supply.known_as)
        return plan

    def execute(self, plan: _core.Plan, *, early: bool) -> Execution:
        plan.prime()
        waits = self._piped > 0 or any(isinstance(each, RangeReader) for each in self._opened)
        if self._excerpting:
            source = _core.window_source(self._table, plan, self._excerpting, self._pool)
        else:
            source = plan.source(self._table, self._pool)
        return Execution(
            self._files,
            self.outputs,
            self._options,
            Planned(source, self._explainer, waits),
            plan.schedule(),
            pool=self._pool,
            changes=self.watch.changes,
            labels=_core.Labels(files=self._own_numbers, plan=plan),
            starts_early=early,
        )

    def files_of(self, source: int) -> range:
        return range(*self._first_files[source : source + 2])

    def leave_pool(self) -> None:
        """At the end of the pass."""
        spare_pool.leave(self._pool, self._supplies[0].files)

    def close(self) -> None:
        for opened in filter(None, [*self._opened, self._remote]):
            opened.close()

    def _explainer_of(self, supply: Supply, first_file: int) -> Explainer:
        arguments = self._files, supply.schema, supply.files.options, self._faults
        if excerpting := supply.excerpting:
            return ExcerptExplainer(supply.files, first_file, excerpting.of_records, *arguments)
        return Explainer(*arguments)

    def _file_table(self, may_map: bool) -> _core.FileTable:
        """A piped file that is read from front to back is only looked up there."""
        infos, indexes, counts = [], list[_core.Index | None](), []
        checks: list[_core.Checks] = []
        for supply, first in zip(self._supplies, self._first_files, strict=False):
            files, by_number = supply.files, supply.reading == "by number"
            if supply.reading == "in lanes":  # Its rounds know where their records are.
                indexes += [None] * len(files.files)
            else:
                indexes += files.indexes if by_number else files.indexes_to_stream
            counts += files.counts
            checks += [files.options.checks()] * len(files.files)
            for number, (file, size) in enumerate(zip(files.files, files.sizes, strict=True)):
                if not file.piped:
                    infos.append(
                        file.info(first + number, self.watch.changes, files.mappings[number])
                    )
                elif by_number and self._remote:
                    infos.append(self._remote.native.info(first + number, size))
                else:
                    infos.append(_core.FileInfo(first + number, b"", size))
        return _core.FileTable(infos, indexes, may_map, checks, counts)


def _decoding_key(supply: Supply, first_file: int) -> str:
    """The same for sources that one decoder can serve."""
    schema, options = supply.schema, supply.files.options
    own_files = first_file if schema.from_folders else None
    return repr((schema, own_files, options.on_damage, options.on_mismatch))
