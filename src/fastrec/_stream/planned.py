"""A pass over any rows. It is planned as it goes, some steps at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastrec import _core
from fastrec._engine.execution import Execution
from fastrec._engine.plans import Part, Plans
from fastrec._order.dealing import Shares
from fastrec._order.order import Position
from fastrec._order.steps import Stride
from fastrec._stream.dealer import Dealer
from fastrec._stream.executed import ExecutedItems, no_batches_error, options_of_worker
from fastrec._stream.items import NO_ROWS, Item

# About how many records each plan has: few at first, so that the first batch comes soon.
PLAN_RECORDS = (1 << 12, 1 << 14, 1 << 16, 1 << 18)


class _Steps(NamedTuple):
    """Those of one plan."""

    plan: _core.Plan | None  # None if there are no rows.
    parts: Sequence[Part]  # They keep its files open.
    epoch: int
    numbers: list[int]  # The number of each in the epoch,
    positions: list[int]  # and the position after it.
    ends_epoch: bool  # Its last step is the epoch's.
    whole_epoch: bool  # With the plans before it, it has had all of an epoch's records.
    sources_done: Sequence[int]  # Those that it has the last rows of an epoch of.


def _planned_steps(
    dealer: Dealer, plans: Plans, start: Position, end_epoch: int | None, stride: Stride
) -> Iterator[_Steps]:
    (every, phase), rows, ranks = stride, dealer.rows, dealer.shard[1]
    sizes = itertools.chain(PLAN_RECORDS, itertools.repeat(PLAN_RECORDS[-1]))
    while start.epoch != end_epoch:
        dealing = dealer.dealing(start)
        if dealing.total == 0 and start.records == 0:
            if end_epoch is None:
                raise no_batches_error(dealer.options)
            if rows.even_epochs:
                return
        if steps := range(phase, dealing.total, every):
            firsts, counts = dealing.rows(np.array([steps[0], steps[-1]]))
            reach = int(firsts[0]), int(firsts[1] + counts[1] - 1)
            planner = rows.planner(plans, start.epoch, dealer.shard, *reach)
            width = max(rows.size(start.epoch, ranks) / (dealing.first + dealing.total), ranks)
        while steps:
            fitting = PLAN_RECORDS[-1] / planner.records_in_a_row * ranks
            size = min(fitting, planner.most_rows / every) * next(sizes) / PLAN_RECORDS[-1]
            some = steps[: int(size / width) + 1]
            ours, steps = np.arange(some.start, some.stop, some.step), steps[len(some) :]
            shares = Shares.of(dealing, ours)
            planned, counts = planner.plan(shares), shares.counts
            if planned.counts is not None:  # One source of a mix has no rows in some steps.
                ours, counts = ours[planned.counts != 0], planned.counts[planned.counts != 0]
            yield _Steps(
                plans.make(planned.parts, counts, planned.sources) if len(ours) else None,
                planned.parts,
                start.epoch,
                (dealing.first + ours).tolist(),
                dealing.positions_after(ours).tolist(),
                ends_epoch=some[-1] + 1 == dealing.total,
                whole_epoch=rows.has_epochs and start.records == 0 and ranks == every == 1,
                sources_done=planned.epochs_done if steps else range(len(rows.records)),
            )
        start, phase = Position(start.epoch + 1), (phase - dealing.total) % every


class PlannedItems(ExecutedItems):
    """Each plan is made while the threads are at work on the one before."""

    def __init__(
        self, dealer: Dealer, start: Position, end_epoch: int | None, stride: Stride, *, early: bool
    ) -> None:
        super().__init__()
        rows, options = dealer.rows, options_of_worker(dealer.options, stride)
        plans = Plans(
            rows.supplies(),
            rows.outputs,
            options,
            row_length=rows.row_length,
            scattered=rows.scattered,
        )
        self._plans: Plans | None = plans
        self._later: Iterator[_Steps] | None = _planned_steps(
            dealer, plans, start, end_epoch, stride
        )
        self._watch, self._end_epoch = plans.watch, end_epoch
        self._finish = None if plans.outputs.is_plain else plans.outputs.finish
        self._steps: _Steps | None = None  # The execution's.
        self._start = start  # Of those.
        self._index = 0  # Of the next batch, among them.
        self._coming: _Steps | Exception | None = None
        self._ended = False
        self._plan_ahead()
        self._start_plan(early=early)

    @property
    def end(self) -> Position | None:
        return Position(self._end_epoch or 0) if self._ended else None

    def _position_after(self, steps: int) -> Position:
        if not (planned := self._steps) or not steps:
            return self._start
        if planned.ends_epoch and steps == len(planned.positions):
            return Position(planned.epoch + 1)
        return Position(planned.epoch, planned.positions[steps - 1])

    def next(self) -> Item | None:
        while (execution := self._execution) and (steps := self._steps):
            try:
                delivery = execution.pipeline.next()
            except _core.Fault as fault:
                raise execution.explainer.error(fault.args[0]) from None
            if delivery is None:
                self._go_on(execution)
                continue
            batch, events = delivery
            index, epoch = self._index, steps.epoch
            self._index = index + 1
            batch = self._finish(batch) if self._finish else batch
            item = Item(batch, epoch, steps.numbers[index], (epoch, steps.positions[index]), False)
            if events is not None:
                self._handle_events(execution, events)
                if events.last and steps.ends_epoch:
                    item.after, item.last = (epoch + 1, 0), epoch + 1 == self._end_epoch
            return item
        if self._steps and not self._steps.plan:
            self._start_plan()
            return Item(NO_ROWS, 0, 0, self._start, False)
        self._require_end()
        return None

    def close(self) -> None:
        plans, self._plans = self._plans, None
        self._later = self._coming = self._served = None
        self._stop_execution()
        self._steps = None
        if plans:
            plans.close()

    def _start_next_early(self) -> None:
        if isinstance(coming := self._coming, _Steps) and coming.plan:
            coming.plan.prime()

    def _plan_ahead(self) -> None:
        try:
            self._coming = next(self._later or iter(()), None)
        except Exception as error:
            self._coming = error

    def _start_plan(self, *, early: bool = False) -> None:
        plans, coming = self._plans, self._coming
        self._steps, self._index = None, 0
        if isinstance(coming, Exception):
            self._waiting_error = coming
        elif plans and coming:
            self._steps = coming
            self._execution = plans.execute(coming.plan, early=early) if coming.plan else None
            self._plan_ahead()
        else:
            self._ended = self._plans is not None
        if plans and self._plans is None:  # Another thread has closed us meanwhile.
            self._plans = plans
            self.close()

    def _go_on(self, execution: Execution) -> None:
        plans, steps, stats = self._plans, self._steps, self.stats
        if plans and steps:
            for source in steps.sources_done:
                self._watch.check_files(plans.files_of(source))
            if steps.sources_done:
                self._watch.check_kept(
                    stats.records, stats.skipped_records, whole=steps.whole_epoch
                )
            self._start = self._position_after(len(steps.positions))
        self._stop_execution()
        self._start_plan()
        if self._ended:
            self._leave_pool()

    def _is_in_last_execution(self) -> bool:
        return self._coming is None

    def _leave_pool(self) -> None:
        if plans := self._plans:
            plans.leave_pool()
