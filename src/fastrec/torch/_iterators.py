"""A Dataset's iterators. torchdata loads a state into one after it has made it."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any

from fastrec._base.job import shard_of_pass
from fastrec._base.options import Shard
from fastrec._callers import lightning
from fastrec._order.order import Position
from fastrec._order.steps import EVERY_STEP, Stride
from fastrec._stream.board import Board
from fastrec._stream.caller import Caller
from fastrec._stream.cursor import check_peeks
from fastrec._stream.driver import Driver
from fastrec._stream.items import end_epoch_of
from fastrec._stream.passes import Batches, Pass, Start
from fastrec.torch._tensors import tensors

_PREFETCH_FACTOR = 2  # A DataLoader's default, which its workers are not told.


class _Resumable(abc.ABC):
    """Its pass starts with the first batch."""

    def __init__(self, driver: Driver, start: Start, stride: Stride) -> None:
        self._driver, self._start, self._stride = driver, start, stride
        self._loaded_at_end = False
        self._started: tuple[Pass, Batches] | None = None

    def __iter__(self) -> _Resumable:
        return self

    def __next__(self) -> Any:
        if self._loaded_at_end:
            raise StopIteration
        if self._started is None:
            pass_ = self._start_pass()
            self._started = pass_, Batches(pass_)
        return self._started[1].__next__()  # After the built-in `next`, Ctrl-C could lose it.

    def state_dict(self) -> dict[str, Any]:
        """docs/dev/formats.md describes it."""
        if self._started:
            pass_ = self._started[0]
            state, phase, at_end = pass_.state_dict(), pass_.stride.phase, pass_.finished
        else:
            state, phase = self._driver.state_at(self._start), self._stride.phase
            at_end = self._loaded_at_end
        epoch = state["epoch"]
        end = epoch if at_end else end_epoch_of(epoch, self._driver.options.epochs)
        return {"reader": state, "end_epoch": end, "phase": phase}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if lightning.has_restored(self._driver):
            return
        position = self._driver.position_for(state["reader"])
        self._start = self._driver.cursor.start_at(position)
        self._stride = self._stride._replace(phase=state["phase"])
        self._loaded_at_end, self._started = position.epoch == state["end_epoch"], None
        self._move_stream(state["reader"])

    @abc.abstractmethod
    def _move_stream(self, state: Mapping[str, Any]) -> None: ...

    @abc.abstractmethod
    def _start_pass(self) -> Pass: ...


class MainBatches(_Resumable):
    """A pass in the process that holds the stream."""

    def __init__(self, driver: Driver, caller: Caller) -> None:
        self._caller = caller
        super().__init__(driver, driver.cursor.start, EVERY_STEP)

    def _move_stream(self, state: Mapping[str, Any]) -> None:
        self._driver.load(state)

    def _start_pass(self) -> Pass:
        return self._driver.start(self._caller, deliver=tensors)


class WorkerBatches(_Resumable):
    """One worker's share of a pass: every n-th batch."""

    def __init__(self, driver: Driver, board: Board, worker: Any, layout: Shard | None) -> None:
        # Persistent workers keep their seed, and are told from their last pass by their number.
        joined = board.join([worker.seed - worker.id, worker.num_workers], worker.id)
        super().__init__(driver, joined.start, Stride(worker.num_workers, worker.id))
        check_peeks(joined.peeks)
        self._board = board
        self._shard = shard_of_pass(driver.options.shard, joined.layout or layout)
        self._is_loop = False
        driver.cursor.boards.clear()  # This copy is to count steps by the layout, and no more.
        driver.cursor.layout = self._shard
        driver.cursor.follow(joined.basis, self._shard)

    def __next__(self) -> Any:
        batch = super().__next__()
        assert self._started
        pass_, (workers, phase) = self._started[0], self._stride
        # The loader asks for so many batches at once, and for one more with each that it gives.
        beyond_a_peek = phase + (pass_.batches - 1) * workers > _PREFETCH_FACTOR * workers
        if pass_.finished or (beyond_a_peek and not self._is_loop):
            self._is_loop = True
            end = end_epoch_of(pass_.start.epoch, self._driver.options.epochs)
            lost = Start(pass_.start, lost_by="A DataLoader with workers")
            self._board.move(Start(Position(end)) if end else lost, finished=pass_.finished)
        return batch

    def _move_stream(self, state: Mapping[str, Any]) -> None:
        self._board.move(Start(Position(self._start.position.epoch)), loaded=True)

    def _start_pass(self) -> Pass:
        driver, start = self._driver, self._start
        data = driver.cursor.refreshed_data()
        driver.check_start(start._replace(data=start.data or self._board.first_seen(data)))
        pass_ = driver.pass_from(start.position, self._shard, self._stride, tensors)
        driver.cursor.passes[:] = [pass_]  # For the stats of this worker's copy.
        return pass_
