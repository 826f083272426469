"""Makes and executes the core's plans, over the files of one source or of all in a mix."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine import spare_pool
from fastrec._engine.catalog import Catalog
from fastrec._engine.excerpting import ExcerptExplainer, Excerpting
from fastrec._engine.execution import Execution, Planned
from fastrec._engine.lanes import Lanes
from fastrec._engine.watch import Watch
from fastrec._files.pipe_writer import PipeFaults
from fastrec._messages.faults import Explainer, JointExplainer
from fastrec._order.order import crops_key
from fastrec._order.rounds import Rounds
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array


class Supply(NamedTuple):
    """Where a source's records come from."""

    files: Catalog
    members: Array | None  # Of its selection.
    schema: Schema  # What is decoded.
    known_as: Array | None = None  # The selection's own number for each, unless that is its place.
    excerpting: Excerpting | None = None  # If the rows are windows.


class Epoch(NamedTuple):
    """What a source's rows are in one epoch."""

    number: int
    layout: _core.Layout
    rounds: Rounds | None  # None if records are fetched by number.
    buffer_bytes: int = 0  # Up to which its lanes read ahead.


class Part(NamedTuple):
    """The rows that one epoch of one source gives to a plan."""

    source: int
    epoch: Epoch
    rows: Array
    lanes: Lanes | None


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
        self._lanes: weakref.WeakSet[Lanes] = weakref.WeakSet()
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
        self._table = self._file_table(scattered)
        keys = [_decoding_key(supply) for supply in supplies]
        distinct = dict(zip(keys, supplies, strict=True))
        self._decoding_of = [list(distinct).index(key) for key in keys]
        self._decodings = [(s.schema.native, s.files.options.skips()) for s in distinct.values()]
        self._piped = sum(supply.files.any_piped for supply in supplies)

    def open_lanes(self, source: int, epoch: Epoch, first_row: int, last_row: int) -> Lanes | None:
        """For these rows and those between them, which plans must then take in order."""
        if epoch.rounds is None:
            return None
        reach = epoch.layout.reach(first_row)[0], epoch.layout.reach(last_row)[1]
        supply = self._supplies[source]
        lanes = Lanes(
            supply.files,
            supply.members,
            epoch.rounds,
            epoch.rounds.reaching(*reach),
            first_file=self._first_files[source],
            buffer_bytes=epoch.buffer_bytes,
            sharers=max(self._piped, 1),
            threads=self._options.thread_count(),
            pool=self._pool,
            changes=self.watch.changes,
            faults=self._faults,
        )
        self._lanes.add(lanes)
        return lanes

    def make(self, parts: Sequence[Part], sizes: Array, sources: Array) -> _core.Plan:
        """`sizes` has the rows of each step, and `sources` that of each row, or is empty for one.

        The Lanes must outlive the plan's execution.
        """
        native = []
        for source, epoch, rows, lanes in parts:
            files, members, *_ = self._supplies[source]
            key = crops_key(files.options.seed, epoch.number)
            origin = _core.Origin(
                source, self._decoding_of[source], key, lanes.native if lanes else None
            )
            first = self._first_records[source]
            native.append((origin, epoch.layout, rows.view(np.uint64), first, members))
        step_rows = np.append(0, np.cumsum(sizes)).astype(np.uint64)
        plan = _core.Plan(self._decodings, native, sources, step_rows, self._row_length)
        for source, supply in enumerate(self._supplies):
            if supply.known_as is not None:
                plan.renumber(source, supply.known_as)
        return plan

    def execute(self, plan: _core.Plan) -> Execution:
        if self._excerpting:
            source = _core.window_source(self._table, plan, self._excerpting, self._pool)
        else:
            source = plan.source(self._table, self._pool)
        return Execution(
            self._files,
            self.outputs,
            self._options,
            Planned(source, self._explainer, waits=bool(self._lanes)),
            plan.schedule(),
            pool=self._pool,
            changes=self.watch.changes,
            labels=_core.Labels(files=self._own_numbers, plan=plan),
        )

    def files_of(self, source: int) -> range:
        return range(*self._first_files[source : source + 2])

    def leave_pool(self) -> None:
        """At the end of the pass."""
        spare_pool.leave(self._pool, self._supplies[0].files)

    def close(self) -> None:
        for lanes in list(self._lanes):
            lanes.close()

    def _explainer_of(self, supply: Supply, first_file: int) -> Explainer:
        arguments = self._files, supply.schema, supply.files.options, self._faults
        if excerpting := supply.excerpting:
            return ExcerptExplainer(supply.files, first_file, excerpting.of_records, *arguments)
        return Explainer(*arguments)

    def _file_table(self, may_map: bool) -> _core.FileTable:
        """A piped file is there for its index alone."""
        indexes = [index for supply in self._supplies for index in supply.files.indexes]
        infos = [
            info
            for supply, first in zip(self._supplies, self._first_files, strict=False)
            for info in supply.files.infos(self.watch.changes, first)
        ]
        for number, (file, index) in enumerate(zip(self._files, indexes, strict=True)):
            if file.piped:
                infos[number] = _core.FileInfo(number, b"", index.offset(index.records))
        checks = [
            check
            for s in self._supplies
            for check in [s.files.options.checks()] * len(s.files.files)
        ]
        return _core.FileTable(infos, indexes, may_map, checks)


def _decoding_key(supply: Supply) -> str:
    """The same for sources that one decoder can serve."""
    options = supply.files.options
    return repr((supply.schema, options.on_damage, options.on_mismatch))
