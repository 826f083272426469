"""The source behind a Reader: batches of records, from one Execution for each epoch."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any

from fastrec import _core
from fastrec._base.errors import NoRecordsError, warn
from fastrec._base.options import Options
from fastrec._engine import spare_pool
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import Execution
from fastrec._engine.keys import check_keys, optional_keys
from fastrec._engine.planner import Planner
from fastrec._engine.watch import Watch
from fastrec._order import state as states
from fastrec._order.order import Order, Position
from fastrec._order.steps import Steps, Stride
from fastrec._schema.columns import Schema
from fastrec._schema.tree import Tree
from fastrec._stream.executed import ExecutedItems, options_of_worker
from fastrec._stream.protocol import Item, end_epoch_of


@dataclasses.dataclass(frozen=True)
class RecordSource:
    """A Source; see there for the methods."""

    files: Catalog
    specs: Mapping[str, Any]  # As given or inferred.
    schema: Schema
    unchecked_keys: set[str]  # Optional ones. Shared with copies, and emptied by the first look.

    identity = "records"
    even_epochs = True

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> RecordSource:
        files, specs = Catalog.from_plain(plain), plain["schema"]
        limit = files.options.max_record_bytes
        schema = Schema.of(specs, inferred=plain["inferred"], largest_cell=limit)
        return cls(files, specs, schema, optional_keys(schema) & set(plain["unwarned_keys"]))

    def as_plain(self) -> dict[str, Any]:
        return {
            **self.files.as_plain(),
            "schema": self.specs,
            "inferred": self.schema.inferred,
            "unwarned_keys": sorted(self.unchecked_keys),
        }

    @functools.cached_property
    def order(self) -> Order:
        return Order.of(self.files.files, self.options)

    @property
    def options(self) -> Options:
        return self.files.options

    @property
    def tree(self) -> Tree:
        return self.schema.tree

    @property
    def fingerprint(self) -> str:
        return self.files.fingerprint

    @property
    def shuffled(self) -> bool:
        return self.order.shuffled

    @property
    def random_values(self) -> bool:
        return bool(self.schema.random_outputs)

    @property
    def constant_rows(self) -> int | None:
        options = self.options
        full = options.drop_remainder and options.on_damage == options.on_mismatch == "raise"
        return options.batch_size if full else None

    def steps_from(self, position: Position) -> int:
        return Steps.of(self.files.num_records, self.options, position.records).total

    def cheap_to_count(self) -> bool:
        needed_anyway = self.options.world_size > 1 or (self.shuffled and not self.files.any_piped)
        return needed_anyway or self.files.cheap_to_count()

    def refreshed(self) -> RecordSource:
        files = self.files.refreshed()
        check_keys(files, self.schema, self.unchecked_keys)
        self.unchecked_keys.clear()
        return self if files is self.files else dataclasses.replace(self, files=files)

    def with_true_lengths(self, outputs: Collection[str]) -> RecordSource:
        columns = tuple(
            column.unpadded() if column.output.name in outputs else column
            for column in self.schema.columns
        )
        return dataclasses.replace(self, schema=dataclasses.replace(self.schema, columns=columns))

    def open(self, start: Position, end_epoch: int | None, stride: Stride) -> RecordItems:
        return RecordItems(self, start, end_epoch, stride)

    def release(self) -> None:
        self.files.release()

    def position_of(self, step: int, start: Position) -> Position:
        if start.records:
            rest = Steps.of(self.files.num_records, self.options, start.records)
            if step < rest.total:
                return Position(start.epoch, rest.position_after(step))
            step, start = step - rest.total, Position(start.epoch + 1)
        steps = Steps.of(self.files.num_records, self.options)
        if steps.total == 0:
            raise ValueError(f"there is no step {step}: an epoch of these files has no batches")
        epochs, within = divmod(step, steps.total)
        return Position(start.epoch + epochs, steps.position_after(within))

    def save(self, position: Position) -> dict[str, Any]:
        state = states.save(position, self.fingerprint, self.order)
        if self.order.order == "blocks" and self.options.on_damage == "skip":
            state["skips_over_bytes"] = self.options.max_record_bytes
        return state

    def load(self, state: Mapping[str, Any]) -> Position:
        position = states.load(state, self.fingerprint, self.order)
        limit = state.get("skips_over_bytes", self.options.max_record_bytes)
        if position.records and limit != self.options.max_record_bytes:
            warn(
                f"the state was saved with max_record_bytes={limit}. A record that was skipped "
                "for its size took less room in the shuffle buffer, so if any record lies between "
                "the two limits, this epoch will lose and repeat records. Use the same limit."
            )
        position = self._settled(position)
        if state["version"] == 1 and position.records and self._has_tear():
            warn(
                "a file has a torn record, and the release that saved this state did not count the "
                "records inside it. So this epoch will lose or repeat some. To start it again, "
                "call set_epoch(state['epoch'])."
            )
        return position

    def _has_tear(self) -> bool:
        """As far as indexes that are at hand or cheap tell."""
        if self.options.on_damage != "skip" or not self.files.cheap_to_count():
            return False
        causes = {found.cause for index in self.files.indexes for found in index.damage(0)}
        return _core.DamageCause.TORN in causes

    def _settled(self, position: Position) -> Position:
        """The same position, or the next epoch's start if no step is left before it."""
        interleaved = self.order.sharing == "interleaved"
        counts = (interleaved and not self.files.any_piped) or self.options.world_size > 1
        if position.records == 0 or not counts:
            return position
        records, options = self.files.num_records, self.options
        fits = interleaved or Steps.of(records, options).steps_before(position.records) is not None
        if position.records > records or not fits:
            raise ValueError(
                f"the state's position, {position.records:,}, does not fit these files"
            )
        remaining = Steps.of(records, options, position.records).total
        return position if remaining else Position(position.epoch + 1)


class RecordItems(ExecutedItems):
    """Reads from `start` up to the epoch `end_epoch`, or without end if that is None.

    While the last batches of an epoch wait to be taken, the next epoch makes its first. That hides
    the filling of a shuffle buffer, and the first requests for remote files.
    """

    def __init__(
        self, source: RecordSource, start: Position, end_epoch: int | None, stride: Stride
    ) -> None:
        super().__init__()
        self._source = source
        self._options = options_of_worker(source.options, stride)
        self._finish = None if source.schema.is_plain else source.schema.finish
        self._start = start  # Of the current epoch's execution, or of the next one.
        self._end_epoch = end_epoch
        self._stride = stride
        self._pool: _core.Pool | None = spare_pool.take()
        self._watch = Watch(source.files)
        self._planner: Planner | None = Planner(source.files, source.order, self._watch.changes)
        self._early: tuple[Execution, Steps] | None = None  # Of the next epoch.
        self._steps = Steps(0, 1, 1, 0, ())  # The execution's.
        self._index = 0  # Of the next batch, among the execution's steps.
        self._arithmetic = (0, 0, 0, 0, 0, 0)  # What `next` needs of them, as quick plain numbers.
        self._open_epoch()

    @property
    def end(self) -> Position | None:
        return self._start if self._start.epoch == self._end_epoch else None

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

    def _open_epoch(self) -> None:
        planner = self._planner
        if planner is None or self.end:
            return
        try:
            self._execution, steps = self._early or self._execute(planner, self._start)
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
        files, schema = self._source.files, self._source.schema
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
                raise NoRecordsError(self._why_empty())
            self._start = Position(self._end_epoch)
        elif progress.steps == 0 and self.end and every == 1:
            # Resumed inside a remainder that is dropped. The end of a pass is the next one's start.
            self._end_epoch = end_epoch_of(self._start.epoch, self._options)
        if self.end and (pool := self._pool):
            spare_pool.leave(pool, self._source.files)
        self._open_epoch()

    def _why_empty(self) -> str:
        if self._options.drop_remainder:
            return "an endless reader has no batches: the files hold less than one full step"
        return "an endless reader has no records to read: the files are empty"
