"""Passes for a DataLoader, which loads a state into an iterator after it has made it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from fastrec._order.order import Position
from fastrec._order.steps import EVERY_STEP, Stride
from fastrec._stream.cursor import Cursor
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Batches, Pass
from fastrec._stream.protocol import end_epoch_of


class ResumableBatches:
    """A pass in the process that holds the stream. It starts with its first batch."""

    def __init__(self, driver: Driver, deliver: Callable[[Any], Any]) -> None:
        self._driver, self._deliver = driver, deliver
        self._start = driver.cursor.start
        self._stride = EVERY_STEP
        self._loaded_at_end = False
        self._started: tuple[Pass, Batches] | None = None

    def __iter__(self) -> ResumableBatches:
        return self

    def __next__(self) -> Any:
        if self._loaded_at_end:
            raise StopIteration
        if self._started is None:
            pass_ = self._start_pass()
            self._started = pass_, Batches(pass_)
        return self._started[1].__next__()  # After the built-in `next`, Ctrl-C could lose it.

    def state_dict(self) -> dict[str, Any]:
        """docs/formats.md describes it."""
        if self._started:
            pass_ = self._started[0]
            state, phase, at_end = pass_.state_dict(), pass_.stride.phase, pass_.finished
        else:
            state, phase = self._driver.state_at(self._start), self._stride.phase
            at_end = self._loaded_at_end
        end = state["epoch"] if at_end else end_epoch_of(state["epoch"], self._driver.options)
        return {"reader": state, "end_epoch": end, "phase": phase}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        position = self._driver.position_in(state["reader"])
        self._start = self._driver.start_at(position)._replace(moves=self._start.moves)
        self._stride = self._stride._replace(phase=state["phase"])
        self._loaded_at_end, self._started = position.epoch == state["end_epoch"], None
        self._move_stream()

    def _move_stream(self) -> None:
        self._driver.seek(self._start.position)

    def _start_pass(self) -> Pass:
        return self._driver.start(deliver=self._deliver)


class WorkerBatches(ResumableBatches):
    """One worker's share of a pass: every n-th batch.

    Args:
        cursor_path: From `Cursor.share` in the process that holds the stream.
        loader: The same in all workers of one DataLoader.
        stride: The number of workers, and this one's.
    """

    def __init__(
        self,
        driver: Driver,
        deliver: Callable[[Any], Any],
        cursor_path: str,
        loader: list[int],
        stride: Stride,
    ) -> None:
        super().__init__(driver, deliver)
        self._cursor, self._stride = Cursor(self._start, cursor_path), stride
        self._start, begun = self._cursor.join(loader, stride.phase)
        driver.check_start(driver.source, self._start._replace(data=None), begun)

    def _move_stream(self) -> None:
        start = self._start
        self._cursor.note_loaded()
        if self._loaded_at_end:  # This worker had handed out the last batch.
            self._cursor.finish(start, start.position)
        else:
            epoch = start._replace(position=Position(start.position.epoch), data=None)
            self._cursor.replace(epoch, start.moves)

    def _start_pass(self) -> Pass:
        return self._driver.start_share(self._cursor, self._start, self._stride, self._deliver)
