"""A pass that is planned as it goes, one *leg* of some steps at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastrec import _core
from fastrec._engine.execution import Execution
from fastrec._engine.plans import Part, Plans
from fastrec._order.order import Position
from fastrec._stream.executed import ExecutedItems
from fastrec._stream.protocol import Item

# About how many records each leg has: few at first, so that the first batch comes soon.
LEG_RECORDS = (1 << 12, 1 << 14, 1 << 16, 1 << 18)


class Leg(NamedTuple):
    plan: _core.Plan
    parts: Sequence[Part]  # They keep its lanes open.
    epoch: int
    steps: list[int]  # The number of each in the epoch,
    positions: list[int]  # and the position after it.
    ends_epoch: bool = False  # Its last step is the epoch's.
    whole_epoch: bool = False  # With the legs before it, it has had all of an epoch's records.
    sources_done: Sequence[int] = ()  # Those that it has the last rows of an epoch of.


def leg_sizes() -> Iterator[int]:
    return itertools.chain(LEG_RECORDS, itertools.repeat(LEG_RECORDS[-1]))


class PlannedItems(ExecutedItems):
    """Each leg is planned while the threads are at work on the one before."""

    def __init__(self, plans: Plans, legs: Iterator[Leg], end_epoch: int | None) -> None:
        super().__init__()
        self._plans: Plans | None = plans
        self._legs: Iterator[Leg] | None = legs
        self._watch, self._end_epoch = plans.watch, end_epoch
        self._finish = None if plans.outputs.is_plain else plans.outputs.finish
        self._leg: Leg | None = None  # The execution's.
        self._index = 0  # Of the next batch, among its steps.
        self._coming: Leg | Exception | None = None
        self._ended = False
        self._plan_ahead()
        self._start_leg()

    @property
    def end(self) -> Position | None:
        return Position(self._end_epoch or 0) if self._ended else None

    def next(self) -> Item | None:
        while (execution := self._execution) and (leg := self._leg):
            try:
                delivery = execution.pipeline.next()
            except _core.Fault as fault:
                raise execution.explainer.error(fault.args[0]) from None
            if delivery is None:
                self._go_on(execution)
                continue
            batch, events = delivery
            index, epoch = self._index, leg.epoch
            self._index = index + 1
            batch = self._finish(batch) if self._finish else batch
            item = Item(batch, epoch, leg.steps[index], (epoch, leg.positions[index]), False)
            if events is not None:
                self._handle_events(execution, events)
                if events.last and leg.ends_epoch:
                    item.after, item.last = (epoch + 1, 0), epoch + 1 == self._end_epoch
            return item
        self._require_end()
        return None

    def close(self) -> None:
        plans, self._plans = self._plans, None
        self._legs = self._coming = self._served = None
        self._stop_execution()
        self._leg = None
        if plans:
            plans.close()

    def _plan_ahead(self) -> None:
        try:
            self._coming = next(self._legs or iter(()), None)
        except Exception as error:
            self._coming = error

    def _start_leg(self) -> None:
        plans, coming = self._plans, self._coming
        self._leg, self._index = None, 0
        if isinstance(coming, Exception):
            self._waiting_error = coming
        elif plans and coming:
            self._leg, self._execution = coming, plans.execute(coming.plan)
            self._plan_ahead()
        else:
            self._ended = self._plans is not None
        if plans and self._plans is None:  # Another thread has closed us meanwhile.
            self._plans = plans
            self.close()

    def _go_on(self, execution: Execution) -> None:
        plans, leg, stats = self._plans, self._leg, self.stats
        if plans and leg:
            for source in leg.sources_done:
                self._watch.check_files(plans.files_of(source))
            if leg.sources_done:
                self._watch.check_kept(stats.records, stats.skipped_records, whole=leg.whole_epoch)
        self._stop_execution()
        self._start_leg()
        if plans and self._ended:
            plans.leave_pool()
