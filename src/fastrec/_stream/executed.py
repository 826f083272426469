"""What all Items share that take their batches from one Execution after another."""

from __future__ import annotations

from collections.abc import Callable

from fastrec import _core
from fastrec._base.errors import NoRecordsError
from fastrec._base.options import Options
from fastrec._engine.execution import Execution
from fastrec._engine.watch import Watch
from fastrec._order.order import Position
from fastrec._order.steps import Stride
from fastrec._stream.items import Item, Stats, add_stats, closed_error


class ExecutedItems:
    """An execution starts as soon as the one before has ended, so that it reads ahead. If that
    fails, the error waits for the next batch.

    Attributes:
        on_all_read: Called once the last execution has read all its records.
    """

    _watch: Watch

    def __init__(self) -> None:
        self.on_all_read: Callable[[], None] | None = None
        self._execution: Execution | None = None
        self._served: Execution | None = None  # See `pipeline`.
        self._earlier, self._earlier_steps = Stats(), 0
        self._waiting_error: Exception | None = None

    @property
    def end(self) -> Position | None:
        """Where the pass has ended, once it has."""
        raise NotImplementedError

    def _go_on(self, execution: Execution) -> None:
        """After an execution's last batch: stops it, and starts the next if there is one."""
        raise NotImplementedError

    def _position_after(self, steps: int) -> Position:
        """That many of the execution's steps."""
        raise NotImplementedError

    def _start_next_early(self) -> None:
        """The execution has read all its records, and has batches left to give."""

    def _is_in_last_execution(self) -> bool:
        raise NotImplementedError

    def _leave_pool(self) -> None:
        """To the next pass."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def next(self) -> Item | None:
        raise NotImplementedError

    def read_ahead(self) -> None:
        """After an early start, in which it makes only its first batch."""
        if execution := self._execution:
            execution.pipeline.read_ahead()

    @property
    def stats(self) -> Stats:
        execution, earlier = self._execution, self._earlier
        return add_stats(earlier, execution.pipeline.progress()) if execution else earlier

    def served(self) -> tuple[int, Position | None]:
        """How many batches have left the core, and the position after them if it is still open."""
        if (execution := self._execution) is None:
            return self._earlier_steps, None
        steps = execution.pipeline.progress().steps
        return self._earlier_steps + steps, self._position_after(steps)

    def pipeline(self, events: _core.Events | None) -> _core.Pipeline | None:
        """In place of `next`, for TensorFlow's op, which takes batches from the pipeline itself.

        It calls with a batch's events, or with None if it has no pipeline or finds it at its end.
        Returns the pipeline to go on with. Without events, None is the end of the pass.
        """
        execution = self._execution
        if execution and events:
            self._handle_events(execution, events)
        elif execution and execution is self._served:
            execution.next()  # Raises the fault that has stopped the op, if one has.
            self._go_on(execution)
        self._served = self._execution
        if not (self._served or events):
            self._require_end()
        return self._served.pipeline if self._served else None

    def _require_end(self) -> None:
        """With no execution: raises the reason, unless the pass has ended."""
        if self._waiting_error:
            error, self._waiting_error = self._waiting_error, None
            raise error
        if not self.end:
            raise closed_error()

    def _stop_execution(self) -> None:
        if execution := self._execution:
            self._earlier_steps += execution.pipeline.progress().steps
            self._earlier, self._execution = self.stats, None
            execution.stop()

    def _handle_events(self, execution: Execution, events: _core.Events) -> None:
        """Warns of skipped records, and goes on after the last batch."""
        self._watch.report(events, execution.explainer)
        if (
            (call := self.on_all_read)
            and (events.last or events.draining)
            and self._is_in_last_execution()
        ):
            self.on_all_read = None
            self._leave_pool()
            call()
        if events.last:
            self._go_on(execution)
        elif events.draining:
            self._start_next_early()


def options_of_worker(options: Options, stride: Stride) -> Options:
    """The other workers need cores too."""
    if stride.every == 1:
        return options
    return options.replace(threads=max(1, options.thread_count() // stride.every))


def no_batches_error(options: Options) -> NoRecordsError:
    if options.drop_remainder:
        return NoRecordsError("an endless stream has no batches: it has less than one full step")
    return NoRecordsError("an endless stream has no records to read: the files are empty")
