"""A pass, which knows how far it has come, and the iterator through which users hold it."""

from __future__ import annotations

import functools
import opcode
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from time import monotonic_ns
from typing import Any, NamedTuple, TypeAlias

from fastrec import _core
from fastrec._order.order import Position
from fastrec._order.steps import EVERY_STEP, Stride
from fastrec._rows.mixed import Mixed
from fastrec._stream.caller import PLAIN_LOOP, Caller
from fastrec._stream.dealer import Dealer
from fastrec._stream.direct import DirectItems
from fastrec._stream.executed import ExecutedItems
from fastrec._stream.items import Items, Stage, Stats, add_stats, closed_error, end_epoch_of
from fastrec._stream.joined import open_joined
from fastrec._stream.next_pass import NextPass
from fastrec._stream.planned import PlannedItems
from fastrec._stream.threads import ThreadedItems

# How many batches the user has, when the last came, the position after it, and whether that ends
# the pass. The later of two is the greater. A plain tuple is quicker to make.
Progress: TypeAlias = tuple[int, int, tuple[int, int], bool]


class Start(NamedTuple):
    """Where a pass starts."""

    position: Position = Position()
    data: str | None = None  # Within an epoch: the fingerprint of the data that it is meant for.
    lost_by: str | None = None  # What has read past the user's loop, so that batches are missing.


def open_items(dealer: Dealer, start: Position, end_epoch: int | None, stride: Stride) -> Items:
    if isinstance(dealer.rows, Mixed) and dealer.rows.is_joined:
        return open_joined(dealer.in_epoch(start.epoch), start, stride)
    return _open_executed(dealer, start, end_epoch, stride, early=False)


def _open_executed(
    dealer: Dealer, start: Position, end_epoch: int | None, stride: Stride, *, early: bool
) -> ExecutedItems:
    dealer = dealer.in_epoch(start.epoch)
    if rows := dealer.direct_rows:
        return DirectItems(rows, dealer.options, start, end_epoch, stride, early=early)
    return PlannedItems(dealer, start, end_epoch, stride, early=early)


class Pass:
    """Pulls items through stages, from `start` to the next multiple of `epochs`.

    `progress` is the one record of what the user has. Only the iterator changes it for a batch, as
    its very last act. So whatever interrupts `take`, the pass can go on from there.

    Args:
        deliver: Applied to each batch on the user's own thread.
        more_state: What the stages add to each state.

    Attributes:
        check: Called before batch 1, 2, 4 and so on, and before the last, with its number.
        next_pass: The stream's, whose reading this pass takes over if it was meant for it.
        begins_next: Whether it begins the pass after itself there.
        on_end: Called once the pass gives no more.
        was_dropped_at_once: By the call that took its batch, as in `next(iter(x))`.
    """

    def __init__(
        self,
        dealer: Dealer,
        stages: Sequence[Stage],
        start: Position,
        caller: Caller = PLAIN_LOOP,
        *,
        stride: Stride = EVERY_STEP,
        deliver: Callable[[Any], Any] | None = None,
        more_state: Mapping[str, Any] | None = None,
    ) -> None:
        self.dealer, self.start, self.caller = dealer, start, caller
        self.began = monotonic_ns()
        self.progress: Progress = (0, self.began, start, False)
        self.before_last: tuple[int, int] = start  # The position one batch earlier.
        self.check: Callable[[int, bool], None] | None = None
        self.on_end: Callable[[], None] = lambda: None
        self.next_pass: NextPass | None = None
        self.begins_next = self.was_dropped_at_once = False
        self._stages, self._stride, self._deliver = stages, stride, deliver
        self._more_state = dict(more_state or {})
        self._items: Items | None = None
        self._elsewhere: Callable[[Position], Items] | None = None
        self._earlier = Stats()  # Of items that have been closed.
        self._taken = 0
        self._native = False  # Whether the batches leave through `pipeline`.
        self._ended = self._closed = False  # By its last batch or an error; by `close`.
        self._exhausted = False  # The user has asked for a batch after the last.

    # How far it has come

    def _current(self) -> Progress:
        items = self._items
        if self._native and isinstance(items, ExecutedItems) and not self.progress[3]:
            batches, position = items.served()
            if batches > self.progress[0]:
                self.progress = (batches, monotonic_ns(), position or self.progress[2], False)
        return self.progress

    @property
    def batches(self) -> int:
        return self._current()[0]

    @property
    def used(self) -> int:
        """When it last gave a batch, or else began."""
        return self._current()[1]

    @property
    def position(self) -> Position:
        return Position(*self._current()[2])

    @property
    def finished(self) -> bool:
        return self.progress[3]

    @property
    def is_open(self) -> bool:
        """Whether the user may still be looping over it."""
        return not (self._closed or self._exhausted or (self._ended and not self.finished))

    @property
    def is_loop(self) -> bool:
        """Whether it has used its epoch. Otherwise it is a peek, so far."""
        if self.caller.ahead:
            return self.caller.ahead.is_loop(self.batches, self.finished)
        return self.batches > 1 or self._exhausted

    @property
    def following(self) -> Start:
        """Where the pass after this loop starts."""
        position, ahead, epochs = self.position, self.caller.ahead, self.dealer.options.epochs
        if epochs and ahead:  # How far it has read is a matter of timing.
            return Start(max(position, Position(end_epoch_of(self.start.epoch, epochs) or 0)))
        if epochs:
            return Start(Position(position.epoch + 1) if position.records else position)
        if ahead and (received := ahead.received()) is not None and received < self.batches:
            position = self.dealer.position_of(received, self.start)
        data = self.dealer.rows.fingerprint if position.records else None
        return Start(position, data, ahead.by if ahead and not ahead.may_lose_batches else None)

    @property
    def stride(self) -> Stride:
        """Which steps are this pass's, counted from its position."""
        every = self._stride.every
        return Stride(every, every - 1) if self.progress[0] else self._stride

    @property
    def stats(self) -> Stats:
        items, earlier = self._items, self._earlier
        return add_stats(earlier, items.stats) if items else earlier

    def state_dict(self) -> dict[str, Any]:
        """For the files that this pass reads, whatever they have become since."""
        return self.dealer.save(self.position) | self._more_state

    # Reading

    def delegate(self, open_elsewhere: Callable[[Position], Items]) -> None:
        """Before `open`: leaves the reading and the stages to other processes."""
        self._elsewhere, self._stages = open_elsewhere, ()

    def open(self) -> Items:
        """Starts reading from the position."""
        position = self.position
        if self._elsewhere:
            self._items = items = self._elsewhere(position)
        else:
            self._items = items = self._open_here(position)
        for stage in self._stages:
            self._items = items = stage(items)
        if self._closed:  # By another thread, meanwhile.
            self._close_items()
        return items

    def _open_here(self, position: Position) -> Items:
        dealer, next_pass, epochs = self.dealer, self.next_pass, self.dealer.options.epochs
        end_epoch = end_epoch_of(position.epoch, epochs)
        begun = next_pass.take(dealer, position) if next_pass else None
        items = begun or open_items(dealer, position, end_epoch, self.stride)
        if next_pass and self.begins_next and end_epoch and isinstance(items, ExecutedItems):
            start, end = Position(end_epoch), end_epoch_of(end_epoch, epochs)
            open_ = functools.partial(_open_executed, dealer, start, end, EVERY_STEP, early=True)
            items.on_all_read = functools.partial(next_pass.begin, dealer, start, open_)
        return items

    def ready(self, seconds: float) -> bool:
        """False if the last stage's threads have not made the next batch after about so long."""
        return not isinstance(items := self._items, ThreadedItems) or items.ready(seconds)

    def take(self) -> tuple[Any, Progress] | None:
        """The next batch, with the progress once the user has it, or None at the end."""
        if self._ended:
            self._exhaust()
            return None
        if self._closed:
            raise closed_error()
        try:
            item = (self._items or self.open()).next()
            if item is None:  # There were none, or another worker has the last.
                end = end_epoch_of(self.position.epoch, self.dealer.options.epochs)
                self._finish(Position(end or 0), self._taken)
                self._exhaust()
                return None
            batch = item.batch if self._deliver is None else self._deliver(item.batch)
        except StopIteration as error:
            raise RuntimeError(
                "a function of this stream raised StopIteration, which would end the loop early"
            ) from error
        taken = self._taken + 1
        if self.check and (item.last or not taken & (taken - 1)):
            self.check(taken, item.last)
        if item.last:
            self._ended = True
            self._close_items()
        self._taken, self.before_last = taken, self.progress[2]
        return batch, (taken, monotonic_ns(), item.after, item.last)

    def recover(self, error: BaseException) -> None:
        """After `take` has raised, or its batch was lost on the way to the user.

        An error ends the pass. After Ctrl-C and its like, the pass goes on where the user is.
        """
        if self.finished or (self._closed and self._items is None):
            return
        self._ended, self._taken = isinstance(error, Exception), self.progress[0]
        # Behind a read-ahead, where the user is cannot be told.
        self._closed |= not self._ended and self.caller.ahead is not None
        self._close_items()

    def pipeline(self, events: _core.Events | None) -> _core.Pipeline | None:
        """In place of `take`, for a pass with no stages; see ExecutedItems.pipeline."""
        if self._ended:
            return None
        if self._closed:
            raise closed_error()
        items = self._items or self.open()
        assert isinstance(items, ExecutedItems)
        try:
            if self.check and not self._native:
                self.check(2, False)  # No later batch comes by here.
            self._native = True
            pipeline = items.pipeline(events)
        except BaseException as error:
            self.recover(error)
            raise
        if end := items.end:
            self._finish(end, items.served()[0])
        return pipeline

    def close(self, *, quietly: bool = False) -> None:
        """After this, asking for a batch is an error, or `quietly` the end."""
        was_open, self._closed, self._ended = self.is_open, True, self._ended or quietly
        self._close_items()
        if was_open:
            self.on_end()

    def _finish(self, end: Position, batches: int) -> None:
        self._ended, self.progress = True, (batches, monotonic_ns(), end, True)
        self._close_items()

    def _exhaust(self) -> None:
        if self.finished and not self._exhausted:
            self._exhausted = True
            self.on_end()

    def _close_items(self) -> None:
        self._current()
        items, self._items = self._items, None
        if items:
            items.close()
            self._earlier = add_stats(self._earlier, items.stats)
            if self.next_pass:
                self.next_pass.read_ahead()


class Batches:
    """The batches of one pass. Threads may share it, and dropping it stops the pass."""

    __module__ = "fastrec"

    def __init__(self, pass_: Pass) -> None:
        self._pass = pass_
        self._one_at_a_time = threading.Lock()
        self._first_call: list[tuple[int, int]] = []
        pass_.open()

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Any:
        pass_, taken = self._pass, None
        if not pass_.progress[0]:
            self._first_call = _calls_under_way()
        try:
            with self._one_at_a_time:
                try:
                    taken = pass_.take()
                except BaseException as error:
                    pass_.recover(error)
                    raise
        except BaseException as error:
            if taken:  # It struck as the lock was released.
                pass_.recover(error)
            raise
        if taken is None:
            raise StopIteration
        # Python handles signals only around calls and loops, and there are none from here on. So
        # Ctrl-C cannot come between counting the batch as received and returning it.
        batch, progress = taken
        if progress > pass_.progress:
            pass_.progress = progress
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that this iterator has returned, ready for JSON."""
        return self._pass.state_dict()

    def close(self) -> None:
        """Stops the pass. It has no more batches to give, and says so if asked."""
        self._pass.close()

    def __del__(self) -> None:
        if self._pass.progress[0] == 1:
            self._pass.was_dropped_at_once = any(
                call in self._first_call for call in _calls_under_way(1)
            )
        self.close()


def _calls_under_way(most: int = 8) -> list[tuple[int, int]]:
    """Outside the iterator's method, each frame with its instruction, unless that is a `for`."""
    calls, frame = [], sys._getframe(1).f_back
    while frame and (most := most - 1) >= 0:
        if opcode.opname[frame.f_code.co_code[frame.f_lasti]] != "FOR_ITER":
            calls.append((id(frame), frame.f_lasti))
        frame = frame.f_back
    return calls
