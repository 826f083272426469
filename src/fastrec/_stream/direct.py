"""A pass over all records of some files. It needs no plans, and often no count of them."""

from __future__ import annotations

import contextlib

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine import spare_pool
from fastrec._engine.execution import Execution
from fastrec._engine.planner import Planner
from fastrec._engine.watch import Watch
from fastrec._order.order import Position
from fastrec._order.steps import Steps, Stride
from fastrec._rows.records import RecordRows
from fastrec._stream.executed import ExecutedItems, no_batches_error, options_of_worker
from fastrec._stream.items import Item, end_epoch_of


class DirectItems(ExecutedItems):
    """Reads from `start` up to the epoch `end_epoch`, or without end if that is None.

    While the last batches of an epoch wait to be taken, the next epoch makes its first. That hides
    the filling of a shuffle buffer, and the first requests for remote files.
    """

    def __init__(
        self,
        rows: RecordRows,
        options: Options,
        start: Position,
        end_epoch: int | None,
        stride: Stride,
        *,
        early: bool,
    ) -> None:
        super().__init__()
        self._rows = rows
        self._options = options_of_worker(options, stride)
        self._finish = None if rows.schema.is_plain else rows.schema.finish
        self._start = start  # Of the current epoch's execution, or of the next one.
        self._end_epoch = end_epoch
        self._stride = stride
        self._pool: _core.Pool | None = spare_pool.take()
        self._watch = Watch(rows.files.files)
        order = rows.order(options.world_size)
        self._planner: Planner | None = Planner(rows.files, options, order, self._watch.changes)
        self._early: tuple[Execution, Steps] | None = None  # Of the next epoch.
        self._steps = Steps(0, 1, 1, 0, ())  # The execution's.
        self._index = 0  # Of the next batch, among the execution's steps.
        self._arithmetic = (0, 0, 0, 0, 0, 0)  # What `next` needs of them, as quick plain numbers.
        self._open_epoch(early=early)

    @property
    def end(self) -> Position | None:
        return self._start if self._start.epoch == self._end_epoch else None

    def _position_after(self, steps: int) -> Position:
        return Position(self._start.epoch, self._steps.position_after(steps))

    def next(self) -> Item | None:
        while execution := self._execution:
            # This runs for every batch, so it makes no call that it can do without.
            try:
                delivery = execution.pipeline.next()
            except _core.Fault as fault:
                raise execution.explainer.error(fault.args[0]) from None
            if delivery is None:
                self._go_on(execution)
                continue
            batch, events = delivery
            epoch, first, every, start, width, full = self._arithmetic
            index = self._index
            self._index, done = index + every, index + 1
            records = start + done * width if done <= full else self._steps.position_after(done)
            batch = self._finish(batch) if self._finish else batch
            item = Item(batch, epoch, first + index, (epoch, records), False)
            if events is not None:
                self._handle_events(execution, events)
                if events.last:
                    item.after, item.last = (epoch + 1, 0), epoch + 1 == self._end_epoch
            return item
        self._require_end()
        return None

    def close(self) -> None:
        self._planner = self._pool = self._served = None
        self._stop_execution()
        early, self._early = self._early, None
        if early:
            early[0].stop()

    def _open_epoch(self, *, early: bool = False) -> None:
        planner = self._planner
        if planner is None or self.end:
            return
        try:
            self._execution, steps = self._early or self._execute(planner, self._start, early=early)
            self._steps, self._early, (every, self._index) = steps, None, self._stride
            epoch, width = self._start.epoch, steps.batch_size * steps.world_size
            self._arithmetic = epoch, steps.first, every, steps.start, width, steps.full
        except Exception as error:
            self._waiting_error = error
        if self._planner is None:  # Another thread has closed us meanwhile.
            self.close()

    def _start_next_early(self) -> None:
        planner, start = self._planner, Position(self._start.epoch + 1)
        # Which steps of the next epoch are a worker's shows only at the end of this one.
        if planner is None or start.epoch == self._end_epoch or self._stride.every != 1:
            return
        with contextlib.suppress(Exception):  # It is tried again when the epoch is due.
            self._early = self._execute(planner, start, early=True)
        if self._planner is None:
            self.close()

    def _execute(
        self, planner: Planner, start: Position, *, early: bool = False
    ) -> tuple[Execution, Steps]:
        files, schema = self._rows.files, self._rows.schema
        reading, schedule, steps = planner.plan(start, self._stride)
        execution = Execution(
            files.files,
            schema,
            self._options,
            reading,
            schedule,
            pool=self._pool,
            changes=self._watch.changes,
            labels=files.labels(schema, start.epoch),
            starts_early=early,
        )
        return execution, steps

    def _go_on(self, execution: Execution) -> None:
        start, (every, phase) = self._start, self._stride
        self._watch.report(execution.pipeline.skipped_in_remainder(), execution.explainer)
        self._watch.check_files()
        progress = execution.pipeline.progress()
        whole = start.records == 0 and self._options.world_size == every == 1
        counts = progress if whole else self.stats
        self._watch.check_kept(counts.records, counts.skipped_records, whole=whole)
        self._stop_execution()

        self._stride = Stride(every, (phase - progress.steps) % every)
        self._start = Position(start.epoch + 1)
        if progress.steps == 0 and start.records == 0:  # Then no other epoch has a batch either.
            if self._end_epoch is None:
                raise no_batches_error(self._options)
            self._start = Position(self._end_epoch)
        elif progress.steps == 0 and self.end and every == 1:
            # Resumed inside a remainder that is dropped. The end of a pass is the next one's start.
            self._end_epoch = end_epoch_of(self._start.epoch, self._options.epochs)
        if self.end:
            self._leave_pool()
        self._open_epoch()

    def _is_in_last_execution(self) -> bool:
        return self._start.epoch + 1 == self._end_epoch

    def _leave_pool(self) -> None:
        if pool := self._pool:
            spare_pool.leave(pool, self._rows.files)
