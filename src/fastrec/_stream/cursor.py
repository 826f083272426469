"""The one owner of a stream's position, which its maps share.

The position follows from where the user or a trainer has last put it, and from the passes and the
trainer's steps since then.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import weakref
from collections.abc import Callable, Mapping
from time import monotonic_ns
from typing import Any, TypeAlias

from fastrec._base.job import process_count
from fastrec._base.options import EVERYTHING, Shard
from fastrec._order.order import Position
from fastrec._rows.records import RecordRows
from fastrec._rows.rows import Rows
from fastrec._stream.board import Board
from fastrec._stream.caller import RESUME_BY_STEP
from fastrec._stream.dealer import Dealer
from fastrec._stream.items import end_epoch_of
from fastrec._stream.next_pass import NextPass
from fastrec._stream.passes import Pass, Start

Request: TypeAlias = int | Mapping[str, Any]  # A step, or a state.

SEGMENTS = "segments"  # In a state that Segments load: how far they are into the next batches.
_MOST_PEEKS = 64  # In a row, with no loop.
_ASK_THE_ITERATOR = (
    "this stream has several passes under way, so state_dict() cannot tell which is your loop. "
    "Close the others, or ask the iterator, which is always exact: `batches = iter(stream)`, loop "
    "over that, and save `batches.state_dict()`."
)


class Cursor:
    """Where a stream stands.

    Attributes:
        rows: As of the last look at the files.
        layout: The shard that a framework gave last. Steps are counted by it.
        request: The user's last seek or load, which means another position in another layout.
        basis: The last state that has changed the rows, as by an order that they adopted.
        placed: How often the user has put the stream somewhere.
        process: That which made it, or None if it comes from a pickle.
        counted_at: Where it stood when a count last looked at all files.
        partly_checked: The data that the last count was of, if that looked at only some files.
        boards: Through which DataLoader workers follow it.
        passes: Those that are open, and the last loop and last pass.
    """

    def __init__(self, rows: Rows, start: Start) -> None:
        self.rows = rows
        self.layout: Shard | None = None
        self.request: Request | None = None
        self.basis: Mapping[str, Any] | None = None
        self.placed = 0
        self.process: int | None = os.getpid()
        self.counted_at: Start | None = None
        self.partly_checked: str | None = None
        self.boards: weakref.WeakSet[Board] = weakref.WeakSet()
        self.passes: list[Pass] = []
        self.next_pass = NextPass()
        self._origin, self._since = start, 0  # Where it was last put, and when.
        self._by_user = start != Start()
        self._steps = 0  # That a trainer has taken from there.
        self._peeks = 0

    @property
    def dealer(self) -> Dealer:
        return Dealer(self.rows, self.rows.options.shard or self.layout or EVERYTHING)

    def refresh(self) -> None:
        self.rows = self.rows.with_records(RecordRows.refreshed)

    def refreshed_data(self) -> str:
        self.refresh()
        return self.rows.fingerprint

    # Where it stands

    @property
    def start(self) -> Start:
        """Of the next pass."""
        loops = [pass_.following for pass_ in self._current("loop") if pass_.is_loop]
        if loops:
            return max(loops, key=lambda start: start.position)
        if not self._steps:
            return self._origin
        for pass_ in self._current("trainer"):  # It knows, without counting the files.
            if pass_.start == self._origin.position and 0 <= pass_.batches - self._steps <= 1:
                held_back = pass_.batches > self._steps
                return self.start_at(Position(*pass_.before_last) if held_back else pass_.position)
        return self.start_at(self.dealer.position_of(self._steps, self._origin.position))

    @property
    def start_under_trainer(self) -> Start:
        """A trainer that cycles through a short loader asks for a pass before its last step."""
        ends = [Start(p.position) for p in self._current("trainer") if p.finished and self._steps]
        return max([self.start, *ends], key=lambda start: start.position)

    @property
    def is_used(self) -> bool:
        """Whether a loop or a trainer has gone on from where it was last put."""
        return any(pass_.is_loop for pass_ in self._current("loop")) or self._steps > 0

    @property
    def is_as_placed(self) -> bool:
        """Whether it stands where the user has put it."""
        return not self.is_used and self._by_user

    def loaded(self, key: str) -> Any:
        """From the state that was loaded last, unless a loop has gone on from it."""
        state = None if self.is_used else self.request
        return state.get(key) if isinstance(state, Mapping) else None

    @property
    def is_untouched(self) -> bool:
        return not self.is_used and not self._since and self._origin == Start()

    def loop(self) -> Pass | None:
        """The pass whose position is the stream's state. None if that is `start`."""
        since = [pass_ for pass_ in self._roles("loop") if pass_.used > self._since]
        in_use = [pass_ for pass_ in since if pass_.is_loop or (pass_.is_open and pass_.batches)]
        if not any(pass_.is_open for pass_ in in_use):  # A loop may also stop after one batch.
            in_use += [
                p for p in since if p.batches and not (p.was_dropped_at_once or p.caller.ahead)
            ]
        last = max(in_use, key=lambda pass_: pass_.used, default=None)
        for board in self.boards:
            if board.hides_position(max(self._since, last.used if last else 0)):
                reader = "A DataLoader with workers, unless it is a fastrec.torch.DataLoader,"
                raise _hidden_error(reader, RESUME_BY_STEP)
        if last is None:
            return None
        if (ahead := last.caller.ahead) and not (last.finished and ahead.caught_up()):
            raise _hidden_error(ahead.by, ahead.cure)
        rivals = (p for p in in_use if p.is_open and p.is_loop and not p.finished)
        if (last.began < self._since and last.is_open) or any(
            p.position != last.position for p in rivals
        ):
            raise RuntimeError(_ASK_THE_ITERATOR)
        return last if last.began > self._since else None

    def is_current(self, pass_: Pass) -> bool:
        """Whether nothing else has moved the stream since it began."""
        later = (each for each in self._current("loop") if each.began > pass_.began)
        return not any(each.is_loop for each in later) and pass_.began > self._since

    def start_at(self, position: Position) -> Start:
        """A position that was worked out for the files as last seen."""
        return Start(position, self.rows.fingerprint if position.records else None)

    def _roles(self, role: str) -> list[Pass]:
        for board in self.boards:
            if moved := board.take_move():
                self.placed += moved.loaded
                self.move(moved.start, when=moved.when)
        return [pass_ for pass_ in self.passes if pass_.caller.role == role]

    def _current(self, role: str) -> list[Pass]:
        return [pass_ for pass_ in self._roles(role) if pass_.began > self._since]

    # Moving it

    def place(self, position: Position, request: Request | None = None) -> None:
        """At the user's wish."""
        self.move(self.start_at(position))
        self.request, self.placed, self._by_user = request, self.placed + 1, True

    def move(self, start: Start, when: int | None = None) -> None:
        self._origin, self._since = start, when or monotonic_ns()
        self._steps, self._peeks, self.request, self._by_user = 0, 0, None, False
        for board in self.boards:
            board.post(start, overrides=when is None)

    def end_loops(self) -> None:
        """Before a trainer's pass, whose steps count from where those have led."""
        if any(pass_.is_loop for pass_ in self._current("loop")):
            self.move(self.start)

    def poster_of_loop(self) -> Callable[[], None]:
        """For the next pass to call as it becomes a loop: workers may start while it is open."""
        boards, epochs = self.boards, self.rows.options.epochs
        start = self.start if epochs else self.start._replace(lost_by="An open iterator")
        following = Start(Position(start.position.epoch + 1)) if epochs else start

        def post() -> None:
            for board in boards:
                board.post(following, overrides=False)

        return post

    def count_steps(self, steps: int) -> None:
        """Those that a trainer takes."""
        self._steps += steps

    def end_trainers_epoch(self) -> None:
        """Goes on as after a loop: to the next pass, or on an endless stream from here."""
        if self._steps:
            start, epochs = self.start, self.rows.options.epochs
            if epochs and start.position != Position(start.position.epoch // epochs * epochs):
                start = Start(Position(end_epoch_of(start.position.epoch, epochs) or 0))
            self.move(start)

    def adopt(self, layout: Shard | None) -> None:
        """Takes a framework's layout, unless the Reader has a shard of its own."""
        if layout is None or layout == self.layout or self.rows.options.shard:
            return
        # For files that have changed since, the pass will refuse the position as it is.
        fits = self._origin.data in (None, self.rows.fingerprint)
        request = self.request if fits and not self.is_used else None
        if self._steps:
            self.move(self.start)
        before, self.layout = self.layout, layout
        try:
            if request is not None:
                self.place(self.position_for(request), request)
        except BaseException:
            self.layout = before
            raise

    def position_for(self, request: Request) -> Position:
        if isinstance(request, int) and not request:
            return Position()
        self.refresh()
        dealer = self.dealer
        if isinstance(request, int):
            return dealer.position_of(request, Position())
        if not (self.rows.options.shard or self.layout) and process_count() > 1:
            dealer = Dealer(self.rows, (0, _world_size_of(request)))  # `adopt` will check it.
        before, position = self.rows, self._load(request, dealer)
        if self.rows is not before:
            self.basis = json.loads(json.dumps(dict(request), default=repr))
            for board in self.boards:
                board.post_basis(self.basis)
        return position

    def follow(self, basis: Mapping[str, Any] | None, shard: Shard) -> None:
        """In a worker, whose copy may be older than the main process's last load."""
        if basis is not None and basis != self.basis:
            self._load(basis, Dealer(self.rows, shard))
            self.basis = basis

    def _load(self, request: Mapping[str, Any], dealer: Dealer) -> Position:
        try:
            position, self.rows = dealer.load(request)
            return position
        except ValueError:
            # A run of release 0.2 had its selections in file order, and goes on so.
            released = self.rows.with_records(RecordRows.as_released)
            with contextlib.suppress(ValueError):
                position, self.rows = Dealer(released, dealer.shard).load(request)
                return position
            raise

    def add(self, pass_: Pass, *, may_peek: bool) -> None:
        """Raises if the passes before it have only peeked, again and again."""
        done = [each for each in self._current("loop") if not each.is_open]
        loops = sorted((p for p in done if p.is_loop), key=lambda p: (p.following.position, p.used))
        if any(each.is_loop and (each.is_open or each is self.passes[-1]) for each in self.passes):
            self._peeks = 0
        elif may_peek:
            self._peeks += sum(not each.is_loop and each.batches > 0 for each in done)
        trainers = [each for each in self._current("trainer") if each.batches > 1 or each.finished]
        kept = {*loops[-1:], *trainers[-1:]}
        self.passes = [each for each in self.passes if each.is_open or each in kept]
        check_peeks(self._peeks)
        self.passes.append(pass_)
        if self.boards and pass_.caller.role == "loop":
            pass_.on_end = functools.partial(_post, weakref.ref(self))


def check_peeks(peeks: int) -> None:
    if peeks >= _MOST_PEEKS:
        raise RuntimeError(
            f"the last {_MOST_PEEKS} passes have each taken one batch. Such a peek moves nothing, "
            "so all got the same one. Make one iterator, `batches = iter(stream)`, and call "
            "next(batches) in each step. If you want the same batch, keep it."
        )


def _post(alive: weakref.ref[Cursor]) -> None:
    """Tells workers where the next pass starts. A pass must not keep its cursor alive."""
    if cursor := alive():
        for board in cursor.boards:
            board.post(cursor.start, overrides=False)


def _world_size_of(state: Any) -> int:
    """That which it was saved with, where that matters."""
    with contextlib.suppress(AttributeError, TypeError):  # Loading will say what is wrong with it.
        return max(int(each.get("world_size", 1)) for each in [state, *state.get("sources", ())])
    return 1


def _hidden_error(reader: str, cure: str) -> RuntimeError:
    return RuntimeError(
        f"{reader} reads ahead of your loop, so the reader cannot tell which batch came last. "
        + cure
    )
