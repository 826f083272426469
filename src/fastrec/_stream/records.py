"""One pass of a reader: a execution for each epoch, and the books kept across them."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections.abc import Callable
from typing import Any

from fastrec import _core
from fastrec._base.errors import NoRecordsError, warn
from fastrec._base.options import Options
from fastrec._base.text import quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import Execution
from fastrec._engine.inference import sample_keys
from fastrec._engine.planner import Planner, Position
from fastrec._messages.diagnosis import nearest_keys
from fastrec._messages.faults import SkipLog
from fastrec._schema.columns import Batch, Schema
from fastrec._schema.ragged import Ragged

WATCHED_RECORDS = 1000
_clock = itertools.count()


@dataclasses.dataclass(frozen=True)
class Stats:
    """What a pass has handed out so far. Bytes are those of the uncompressed files."""

    records: int = 0
    bytes: int = 0
    skipped_records: int = 0
    skipped_bytes: int = 0
    wait_seconds: float = 0.0

    def _plus(self, progress: _core.Progress) -> Stats:
        return Stats(
            **{name: value + getattr(progress, name) for name, value in vars(self).items()}
        )


class Pass:
    """Reads from `start` up to the epoch `end_epoch`, or without end if that is None.

    With a `stride`, it makes only every stride-th batch, from the one numbered `phase`.
    """

    def __init__(
        self,
        files: Catalog,
        schema: Schema,
        options: Options,
        start: Position,
        end_epoch: int | None,
        *,
        on_finish: Callable[[Position], None],
        unwarned_keys: set[str],
        stride: int = 1,
        phase: int = 0,
    ) -> None:
        self.schema = schema
        self.end_epoch = end_epoch
        self.execution: Execution | None = None
        # Set by whoever takes batches ahead of the user's loop; see `acknowledge`.
        self.received: Position | None = None
        self._files, self._options = files, options
        self._on_finish, self._unwarned_keys = on_finish, unwarned_keys
        self._stride, self._phase = stride, phase
        self._planner: Planner | None = Planner(files, options, stride)
        self._pool: _core.Pool | None = _core.Pool()
        self._position = start  # Of the execution's start, or with no execution the current one.
        self._earlier = Stats()
        self._skips = SkipLog()
        self._failure: Exception | None = None
        self._closed_early = False
        self.last_used = next(_clock)

    @property
    def position(self) -> Position:
        """After the last batch that `next` has returned."""
        if self.execution is None:
            return self._position
        return Position(self._position.epoch, self._steps.place_after(self._steps_done))

    @property
    def over(self) -> bool:
        return self._planner is None

    @property
    def stats(self) -> Stats:
        execution = self.execution
        return self._earlier._plus(execution.pipeline.progress()) if execution else self._earlier

    @property
    def loop_position(self) -> Position:
        """After the last batch that the user's loop has."""
        return self.received or self.position

    def acknowledge(self, position: Position) -> None:
        """Notes that the user's loop has the batch that ends at `position`."""
        self.received = position
        if position.epoch == self.end_epoch:
            self._on_finish(position)

    def open(self) -> None:
        """Starts the next epoch's execution, if there is one. A failure waits for the next batch."""
        if self._planner is None or self._position.epoch == self.end_epoch:
            return self._release()
        try:
            order, layout, self._steps = self._planner.plan(self._position, self._phase)
            self._steps_done = 0
            watched = WATCHED_RECORDS * self._stride if self._unwarned_keys else 0
            self.execution = Execution(
                self._files.files,
                self.schema,
                self._options,
                order,
                layout,
                pool=self._pool,
                watched_records=watched,
            )
        except Exception as error:
            self._failure = error
        return self._release() if self._closed_early else None  # By another thread, meanwhile.

    def next(self) -> Batch | None:
        """The next batch as the core makes it, or None at the end. An error ends the pass."""
        self.last_used = next(_clock)
        while execution := self.execution or self._running_execution():
            done = self._steps_done + self._stride if self._steps_done else self._phase + 1
            try:
                if (item := self._take(execution)) is None:
                    continue
                if item[1] is not None:
                    self.handle_events(item[1])
            except KeyboardInterrupt:
                if (
                    execution.pipeline.progress().steps == done
                ):  # It struck with the batch in our hands.
                    self.close()
                raise
            if execution is self.execution:
                self._steps_done = done
            return item[0]
        return None

    def execution_after_end(self) -> Execution | None:
        """For a caller that takes batches from the pipeline itself, and has found it at its end or
        failing: the execution to go on with, or None at the end of the pass."""
        if self.execution:
            self._take(self.execution)
        return self._running_execution()

    def _take(self, execution: Execution) -> tuple[Batch, _core.Events | None] | None:
        try:
            item = execution.next()
            if item is None:
                self._end_epoch(execution, with_batch=False)
        except Exception:
            self._release()
            raise
        return item

    def _running_execution(self) -> Execution | None:
        """The execution to take the next batch from, or None at the end."""
        if self.execution is None and self._failure is None:
            if self._closed_early:
                raise ValueError("this pass has been closed")
            self.open()
        if self._failure is not None:
            failure, self._failure = self._failure, None
            self._release()
            raise failure
        return self.execution

    def handle_events(self, events: _core.Events) -> None:
        """Does what a batch that is being handed out calls for."""
        if (execution := self.execution) is None:
            return
        try:
            self._skips.report(events.damage, events.mismatches, execution.explainer)
            for column in events.unseen_columns:
                self._warn_of_unseen(self.schema.columns[column].feature)
            if events.last:
                self._end_epoch(execution, with_batch=True)
        except Exception:
            self._release()
            raise

    def close(self) -> None:
        self._closed_early |= self._planner is not None
        self._release()

    def _release(self) -> None:
        self._stop_execution()
        self._planner = self._pool = None

    def _stop_execution(self) -> None:
        if execution := self.execution:
            self._position, self._earlier = self.position, self.stats
            self.execution = None
            execution.stop()

    def _end_epoch(self, execution: Execution, *, with_batch: bool) -> None:
        dropped = execution.pipeline.dropped_losses()
        self._skips.report(dropped.damage, dropped.mismatches, execution.explainer)
        progress, start = execution.pipeline.progress(), self._position
        self._files.check_intact()
        self._refuse_all_skipped(progress, start)
        self._stop_execution()
        self._phase = (self._phase - progress.steps) % self._stride
        self._position = Position(start.epoch + 1)
        if progress.steps == 0 and start.place == 0:  # Then no other epoch has a batch either.
            if self.end_epoch is None:
                raise NoRecordsError(self._why_empty())
            self._position = Position(self.end_epoch)
        elif progress.steps == 0 and self._position.epoch == self.end_epoch and self._stride == 1:
            # Resumed inside a remainder that is dropped. The end of a pass is the next one's start.
            self.end_epoch = self._position.epoch + (self._options.epochs or 0)
        finished = self._position.epoch == self.end_epoch
        if finished and self.received is None and (with_batch or self._stride == 1):
            self._on_finish(self._position)
        self.open()

    def _refuse_all_skipped(self, progress: _core.Progress, start: Position) -> None:
        whole = start.place == 0 and self._options.world_size == self._stride == 1
        stats = progress if whole else self.stats
        self._skips.refuse_all_skipped(stats.records, stats.skipped_records, whole=whole)

    def _why_empty(self) -> str:
        if self._options.drop_remainder:
            return "an endless reader has no batches: the files hold less than one full step"
        return "an endless reader has no records to read: the files are empty"

    def _warn_of_unseen(self, key: str) -> None:
        if key in self._unwarned_keys:
            self._unwarned_keys.discard(key)
            warn_of_unseen(key, self._files)


def warn_of_unseen(key: str, files: Catalog) -> None:
    warn(
        f"the feature {quote(key)} is in none of the first {WATCHED_RECORDS:,} records, so it "
        f"reads as its default or as empty. {nearest_keys(key, sample_keys(files))}"
    )


class Batches:
    """The iterator that users hold. Dropping it stops the pass."""

    def __init__(self, pass_: Pass, make_ragged: Callable[[Any, Any], Any] = Ragged) -> None:
        self._pass = pass_
        self._make_ragged = make_ragged
        self._one_at_a_time = threading.Lock()
        pass_.open()

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Batch:
        with self._one_at_a_time:
            batch = self._pass.next()
        if batch is None:
            raise StopIteration
        return self._pass.schema.finish(batch, self._make_ragged)

    def close(self) -> None:
        self._pass.close()

    __del__ = close
