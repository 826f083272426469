"""A stream as its adapters see it: a position, and the maps that its batches go through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from fastrec._base.job import shard_of_pass
from fastrec._base.options import EVERYTHING, Options, Shard
from fastrec._base.text import show
from fastrec._order import state as states
from fastrec._order.order import Position
from fastrec._order.steps import EVERY_STEP, Stride
from fastrec._rows.rows import Rows
from fastrec._schema.tree import Tree, named_leaves, output_like, rebuild
from fastrec._stream import agreement
from fastrec._stream.adoption import adopting
from fastrec._stream.caller import PLAIN_LOOP, Caller
from fastrec._stream.cursor import Cursor, Request
from fastrec._stream.dealer import Dealer
from fastrec._stream.family import Family
from fastrec._stream.in_worker import check_worker
from fastrec._stream.items import Stage, Stats, end_epoch_of
from fastrec._stream.map import Map
from fastrec._stream.passes import Batches, Pass, Start

_CHANGED_SINCE_SEEK = (
    "the files have changed since this stream was moved into the middle of an epoch, so that "
    "position may stand for other records now. Call seek(step) again, or set_epoch(n) to start the "
    "epoch afresh."
)
_CHANGED_SINCE_COUNT = (
    "the files have changed, and steps_per_epoch, num_records or a loader's length may have given "
    "you their old count. A loop that stops at that count may lose records. Ask for it again."
)
_CHANGED_AMONG_WORKERS = (
    "the files have changed while a DataLoader's workers were starting, so they may lose and "
    "repeat records. Let whatever writes the files finish, and start again."
)


class Driver:
    """Starts a stream's passes, and gives and takes its states."""

    def __init__(self, cursor: Cursor, maps: Sequence[Map], family: Family) -> None:
        self.cursor, self.maps, self.family = cursor, tuple(maps), family
        self._sampled_tree: Tree = None

    @classmethod
    def of(cls, rows: Rows, epoch: int = 0, parents: Sequence[Driver] = ()) -> Driver:
        """With a position of its own."""
        family = Family([parent.family for parent in parents])
        return cls(Cursor(rows, Start(Position(epoch))), (), family)

    def with_map(self, map_: Map) -> Driver:
        return Driver(self.cursor, [*self.maps, map_], self.family)

    # What the stream gives

    @property
    def rows(self) -> Rows:
        return self.cursor.rows

    @property
    def options(self) -> Options:
        """As the user gave them, so the shard may be None."""
        return self.rows.options

    @property
    def native(self) -> bool:
        """Whether the batches are the core's own, so that `Pass.pipeline` can serve them."""
        return not self.maps

    @property
    def tree(self) -> Tree:
        """A batch's form, with an Output for each leaf. After a `map`, going by the first batch."""
        if not self.maps:
            return self.rows.outputs.tree
        if self._sampled_tree is None:
            self.cursor.refresh()
            for batch in Batches(self.pass_from(self.cursor.start.position)):
                self._sampled_tree = rebuild(batch, [output_like(*n) for n in named_leaves(batch)])
                break
            else:
                raise ValueError("the stream has no batches, so nothing tells what `map` returns")
        return self._sampled_tree

    def unpadded(self, outputs: Collection[str]) -> Rows:
        """The rows, with these outputs left ragged."""
        return self.rows.with_records(lambda records: records.unpadded(outputs))

    @property
    def constant_rows(self) -> int | None:
        """The rows of every batch, if they are sure to have the same number."""
        rows, options = self.rows, self.options
        drops = options.drop_remainder or not rows.has_epochs
        full = drops and (rows.row_length or not rows.may_skip)
        varies = self.maps or getattr(rows, "max_tokens", None)
        return options.batch_size if full and not varies else None

    @property
    def varies_by_epoch(self) -> bool:
        return self.rows.shuffled or bool(self._state_of_seed())

    def for_counting(self) -> Dealer:
        """Looks at the files, for counts that a loop may ask for at every step. Until the stream
        moves, later calls look at only a few. If they miss a change, the next pass raises."""
        files, start = self.rows.records[0].files, self.cursor.start
        if start == self.cursor.counted_at and files.count_seems_current():
            self.cursor.partly_checked = files.fingerprint if files.glance_may_miss else None
        else:
            self.cursor.refresh()
            self.cursor.counted_at, self.cursor.partly_checked = start, None
        return self.cursor.dealer

    def steps_in_pass(self) -> int | None:
        """The batches of the next pass, counted from its epoch's start. None if it is endless, or
        if that would not hold for later passes."""
        epoch = self.cursor.start.position.epoch
        end = end_epoch_of(epoch, self.options.epochs)
        if end is None or not self.rows.even_epochs:
            return None
        return (end - epoch) * self.for_counting().steps_from(Position(epoch))

    def in_mid_pass(self) -> bool:
        """Whether the next pass is the rest of one, and so shorter than those after it."""
        epoch, records = self.cursor.start.position
        return records != 0 or epoch % (self.options.epochs or 1) != 0

    # Passes

    def start(
        self,
        caller: Caller = PLAIN_LOOP,
        *stages: Stage,
        deliver: Callable[[Any], Any] | None = None,
        unpadded: Collection[str] = (),
        at: Position | None = None,
    ) -> Pass:
        """The stream's next pass, not yet opened, with the adapter's own `stages` last.

        `at` is a later position, to go on from.
        """
        check_worker(self.cursor, self.varies_by_epoch)
        cursor, shard = self.cursor, self.prepare(caller)
        if caller.role == "trainer":
            cursor.end_loops()
        start, goes_on = self.start_for(caller), cursor.is_used and caller.role == "loop"
        self.check_start(start if at is None else cursor.start_at(at))
        rows = self.unpadded(unpadded) if unpadded and not self.maps else self.rows
        pass_ = Pass(
            Dealer(rows, shard),
            [*self._stages(shard), *stages],
            start.position if at is None else at,
            caller,
            deliver=deliver,
            more_state=self._state_of_seed(),
        )
        pass_.next_pass, pass_.begins_next = cursor.next_pass, self._loops_over_passes(pass_)
        agree = agreement.checker(pass_, self.varies_by_epoch, goes_on=goes_on)
        pass_.check = self._checks(agree, caller)
        same_anyway = not self.varies_by_epoch and any(p.finished for p in cursor.passes)
        cursor.add(pass_, may_peek=at is None and not same_anyway)
        return pass_

    def _loops_over_passes(self, pass_: Pass) -> bool:
        """Whether it follows a whole pass, so that another will probably follow it. A file that
        has no version could be replaced in between, unnoticed."""
        follows = any(p.finished and p.position == pass_.start for p in self.cursor.passes)
        files = (file for records in self.rows.records for file in records.files.files)
        return follows and pass_.dealer.rows is self.rows and all(f.stat.version for f in files)

    def prepare(self, caller: Caller) -> Shard:
        """Looks at the files, and settles the shard."""
        shard = shard_of_pass(self.options.shard, caller.layout)
        self.cursor.refresh()
        self.cursor.adopt(shard)
        self.family.note_pass()
        return shard

    def start_for(self, caller: Caller) -> Start:
        start = self.cursor.start_under_trainer if caller.role == "trainer" else self.cursor.start
        is_trained_on = any(pass_.caller.role == "trainer" for pass_ in self.cursor.passes)
        is_beside_training = caller.role == "aside" and is_trained_on and self.rows.has_epochs
        return Start(Position(start.position.epoch)) if is_beside_training else start

    def pass_from(
        self,
        position: Position,
        shard: Shard | None = None,
        stride: Stride = EVERY_STEP,
        deliver: Callable[[Any], Any] | None = None,
    ) -> Pass:
        """One that the stream knows nothing of, over the files as last seen."""
        shard = self.options.shard or shard or self.cursor.layout or EVERYTHING
        return Pass(
            Dealer(self.rows, shard),
            self._stages(shard),
            position,
            stride=stride,
            deliver=deliver,
            more_state=self._state_of_seed(),
        )

    def check_start(self, start: Start) -> None:
        """Refuses a pass that would repeat or lose records."""
        if start.data not in (None, self.rows.fingerprint):
            changed = _CHANGED_SINCE_SEEK if start.position.records else _CHANGED_AMONG_WORKERS
            raise ValueError(changed)
        counted, self.cursor.partly_checked = self.cursor.partly_checked, None
        if counted not in (None, self.rows.fingerprint):
            raise ValueError(_CHANGED_SINCE_COUNT)
        if start.lost_by:
            raise ValueError(
                f"{start.lost_by} had read ahead of your last loop over this endless stream, so "
                "the next would miss batches. Keep one iterator for all your loops, or call "
                "stream.seek(step) before each."
            )

    def check_ranks(self) -> None:
        """For a pass that other processes will read. Raises if a neighbour disagrees."""
        pass_ = Pass(self.cursor.dealer, (), self.cursor.start.position)
        if agree := agreement.checker(pass_, self.varies_by_epoch, goes_on=False):
            agree(2, False)

    def close(self) -> None:
        for pass_ in self.cursor.passes:
            pass_.close()
        self.cursor.next_pass.drop()
        for records in self.rows.records:
            records.files.release()

    @property
    def stats(self) -> Stats:
        """Of the pass that was used last, unless that has only peeked beside an open loop."""
        passes = self.cursor.passes
        loops = [pass_ for pass_ in passes if pass_.is_open and pass_.is_loop]
        last = max(loops or passes, key=lambda pass_: pass_.used, default=None)
        return last.stats if last else Stats()

    def _checks(
        self, agree: Callable[[int, bool], None] | None, caller: Caller
    ) -> Callable[[int, bool], None]:
        family, cursor, batches = self.family, self.cursor, None
        is_first = caller.role == "loop" and not (cursor.is_used or cursor.placed)
        if family.is_made and is_first and self.varies_by_epoch:
            batches = repr(
                (cursor.start, self.rows.facts(cursor.dealer.shard[1]), cursor.dealer.shard)
            )

        post_loop = cursor.poster_of_loop()

        def check(steps: int, last: bool) -> None:
            if steps == 2 or (steps == 1 and last):
                family.note_loop(batches if steps == 2 else None)
            if steps == 2 and caller.role == "loop" and not caller.ahead:
                post_loop()
            if agree:
                agree(steps, last)

        return check

    def _stages(self, shard: Shard) -> list[Stage]:
        options = self.options.replace(shard=shard) if self.maps else self.options
        return [functools.partial(map_.open, options=options) for map_ in self.maps]

    # The position

    def seek(self, to: Position | Request) -> None:
        """At the user's wish."""
        if isinstance(to, Position):
            self.cursor.place(to)
        else:
            self.cursor.place(self.position_for(to), to if isinstance(to, int) else dict(to))
        self.family.note_seek()

    def load(self, state: Mapping[str, Any]) -> None:
        self.seek(states.checked(state))

    def continue_from(self, state: Mapping[str, Any]) -> None:
        try:
            self.load(state)
        except ValueError:
            ranks = self.cursor.dealer.shard[1]
            found, _ = states.match_sources(states.checked(state), self.rows.facts(ranks))
            facts = adopting(self.rows, found, 0).facts(ranks)
            self.load(self._state_of_seed() | states.continued(state, facts))

    def position_for(self, request: Request) -> Position:
        seed = self.options.seed
        saved = request.get("random_map_seed", seed) if isinstance(request, Mapping) else seed
        if self._state_of_seed() and saved != seed:
            raise ValueError(
                f"the state was saved with seed={show(saved)}, but this reader has seed={seed}, "
                "so it would draw other random numbers. Use the same seed."
            )
        return self.cursor.position_for(request)

    def state(self) -> dict[str, Any]:
        """After the last batch that the user's loop has."""
        self.family.note_state()
        if loop := self.cursor.loop():
            return self._state_of_seed() | loop.state_dict()
        return self.state_at(self.cursor.start)

    def state_at(self, start: Start) -> dict[str, Any]:
        data = {"data": start.data} if start.data else {}
        return self.cursor.dealer.save(start.position) | data | self._state_of_seed()

    def _state_of_seed(self) -> dict[str, Any]:
        """A shuffled order has the seed in its state already."""
        random = self.rows.random_values or any(map_.random is not None for map_ in self.maps)
        return {"random_map_seed": self.options.seed} if random and not self.rows.shuffled else {}
