"""The owner of a stream's position, and all that adapters see of a stream."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from fastrec._base.errors import warn
from fastrec._base.options import Options
from fastrec._base.text import show
from fastrec._order.order import Position
from fastrec._order.steps import EVERY_STEP, Stride
from fastrec._schema.tree import Tree, named_leaves, output_like, rebuild
from fastrec._stream.cursor import Cursor, Start
from fastrec._stream.epoch_count import EpochCount
from fastrec._stream.family import Member
from fastrec._stream.loop import Usage, find_loop
from fastrec._stream.map import Map
from fastrec._stream.mixed import Mixed
from fastrec._stream.passes import RESUME_BY_STEP, Batches, Pass
from fastrec._stream.planned import Selected
from fastrec._stream.protocol import Source, Stage, Stats, end_epoch_of
from fastrec._stream.records import RecordSource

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
    """Starts a stream's passes. Its cursor knows where the next starts; each knows where it is."""

    def __init__(
        self, source: Source, maps: Sequence[Map], start: Start, parent: Driver | None = None
    ) -> None:
        self._member: Member = Member(parent._member if parent else None)
        self._sampled_tree: Tree = None
        self._counted_at: int | None = None  # The cursor's moves when a count last saw all files.
        self._glanced_data: str | None = None  # That the last count was of, if it saw only some.
        self.source = source  # As of the last look at the data.
        self.maps = tuple(maps)
        self.cursor = Cursor(start._replace(moves=0))
        self.epoch_count = EpochCount(self.cursor)
        # Called before each state. An adapter replaces it while a trainer may hold batches back.
        self.warn_of_read_ahead: Callable[[], None] = lambda: None
        self._passes: list[Pass] = []  # Those that are open, or that `find_loop` may still need.

    # What the stream gives

    @property
    def options(self) -> Options:
        return self.source.options

    @property
    def native(self) -> bool:
        """Whether the batches are the core's own, so that `Pass.pipeline` can serve them."""
        return not self.maps

    @property
    def tree(self) -> Tree:
        """A batch's form, with an Output for each leaf. After a `map`, going by the first batch."""
        if not self.maps:
            return self.source.tree
        if self._sampled_tree is None:
            self._sampled_tree = self._sample_tree()
        return self._sampled_tree

    def _sample_tree(self) -> Tree:
        start = self.cursor.start
        probe = Pass(self.refreshed(), self._stages(), Cursor(start), start)  # Moves nothing.
        for batch in Batches(probe):
            return rebuild(batch, [output_like(*named) for named in named_leaves(batch)])
        raise ValueError("the stream has no batches, so nothing tells what its `map` returns")

    @property
    def constant_rows(self) -> int | None:
        """The rows of every batch, if they are sure to have the same number."""
        return None if self.maps else self.source.constant_rows

    @property
    def varies_by_epoch(self) -> bool:
        return self.source.shuffled or bool(self._state_of_seed())

    def refreshed(self) -> Source:
        self.source = self.source.refreshed()
        return self.source

    def for_counting(self) -> Source:
        """As `refreshed`, for counts that a loop may ask for at every step. Until the stream moves,
        later calls look at only a few files. If they miss a change, the next pass raises."""
        records = self.source.records if isinstance(self.source, Selected) else self.source
        files = records.files if isinstance(records, RecordSource) else None
        moves = self.cursor.start.moves
        if files and moves == self._counted_at and files.count_seems_current():
            self._glanced_data = files.fingerprint if files.glance_may_miss else None
            return self.source
        source, self._counted_at, self._glanced_data = self.refreshed(), moves, None
        return source

    def steps_in_pass(self, *, at_a_glance: bool = False) -> int | None:
        """The batches of the next pass, counted from its epoch's start. None if it is endless, or
        if that would not hold for later passes."""
        epoch = self.cursor.start.position.epoch
        end = end_epoch_of(epoch, self.options)
        if end is None or not self.source.even_epochs:
            return None
        source = self.for_counting() if at_a_glance else self.refreshed()
        return (end - epoch) * source.steps_from(Position(epoch))

    def in_mid_pass(self) -> bool:
        """Whether the next pass is the rest of one, and so shorter than those after it."""
        epoch, records = self.cursor.start.position
        return records != 0 or epoch % (self.options.epochs or 1) != 0

    # Passes

    def start(
        self,
        *stages: Stage,
        deliver: Callable[[Any], Any] | None = None,
        hidden_by: str | None = None,
        how_to_resume: str = RESUME_BY_STEP,
        true_lengths: Collection[str] = (),
        at: Position | None = None,
    ) -> Pass:
        """A pass from the cursor, not yet opened, with the adapter's own `stages` last.

        `at` is a later position in that pass, to go on from.
        """
        source = self.refreshed()
        start, begun = self.cursor.begin()
        self.check_start(source, start, begun)
        self._check_count(source)
        self._member.note_pass(self._random_batches(start))
        self._note_unseen_use()
        if at is not None:
            start = self.start_at(at)._replace(moves=start.moves)
        pass_ = Pass(
            source.with_true_lengths(true_lengths) if true_lengths and not self.maps else source,
            [*self._stages(), *stages],
            self.cursor,
            start,
            deliver=deliver,
            hidden_by=hidden_by,
            how_to_resume=how_to_resume,
            more_state=self._state_of_seed(),
        )
        self._passes = [*self._passes_to_keep(), pass_]
        return pass_

    def start_share(
        self,
        cursor: Cursor,
        start: Start,
        stride: Stride = EVERY_STEP,
        deliver: Callable[[Any], Any] | None = None,
    ) -> Pass:
        """One worker's share of a pass that it has joined through another process's cursor."""
        source = self.refreshed()
        data = start.data or cursor.first_seen(source.fingerprint)
        self.check_start(source, start._replace(data=data), begun=0)
        self._check_count(source)
        pass_ = Pass(
            source,
            self._stages(),
            cursor,
            start,
            stride=stride,
            deliver=deliver,
            more_state=self._state_of_seed(),
        )
        self._passes = [pass_]
        return pass_

    def check_start(self, source: Source, start: Start, begun: int) -> None:
        """Objects to a pass that would repeat or lose records."""
        if start.data is not None and start.data != source.fingerprint:
            message = _CHANGED_SINCE_SEEK if start.position.records else _CHANGED_AMONG_WORKERS
            if source.shuffled:
                raise ValueError(message)
            warn(message)  # In plain order it is still right if records were only added last.
        if begun == 3 and (source.shuffled or isinstance(source, Mixed)):
            warn(
                f"this is the third {'shuffled ' * source.shuffled}pass in a row from the same "
                f"position, so it repeats the same batches. {_cure_for_repeats(source)}"
            )

    def _check_count(self, source: Source) -> None:
        glanced, self._glanced_data = self._glanced_data, None
        if glanced not in (None, source.fingerprint):
            raise ValueError(_CHANGED_SINCE_COUNT)

    def close(self) -> None:
        for pass_ in self._passes:
            pass_.close()
        self.source.release()

    @property
    def stats(self) -> Stats:
        loop, _ = find_loop([pass_.usage() for pass_ in self._passes], sought=0)
        return loop.pass_.stats if loop else Stats()

    # The position

    def start_at(self, position: Position) -> Start:
        """A position that was worked out for the data as last seen."""
        return Start(position, self.source.fingerprint if position.records else None)

    def seek(self, position: Position) -> None:
        self._member.note_seek()
        self.cursor.seek(*self.start_at(position)[:2])

    def position_in(self, state: Mapping[str, Any]) -> Position:
        position, seed = self.refreshed().load(state), self.options.seed
        if self._state_of_seed() and state.get("random_map_seed", seed) != seed:
            raise ValueError(
                f"the state was saved with seed={show(state['random_map_seed'])}, but this "
                f"reader has seed={seed}, so it would draw other random numbers. Use the same seed."
            )
        return position

    def state_at(self, start: Start) -> dict[str, Any]:
        data = {"data": start.data} if start.data else {}
        return self.source.save(start.position) | data | self._state_of_seed()

    def state(self) -> dict[str, Any]:
        """After the last batch that the user's loop has."""
        self._member.note_state()
        self.warn_of_read_ahead()
        if not any(u.open and not u.hidden_by for u in (p.usage() for p in self._passes)):
            self._note_unseen_use()  # Beside an open loop, that use may be mere reading ahead.
        usages = [pass_.usage() for pass_ in self._passes] + self._workers_usage()
        loop, in_doubt = find_loop(usages, self.cursor.sought)
        if loop and loop.hidden_by and not loop.finished:
            raise RuntimeError(
                f"{loop.hidden_by} reads ahead of your loop, so the reader cannot tell which batch "
                f"came last. {loop.pass_.how_to_resume if loop.pass_ else RESUME_BY_STEP}"
            )
        if in_doubt:
            warn(
                "this stream has had several passes at once, so state_dict() cannot be sure which "
                "is your loop. Ask the iterator, which is always exact: `batches = iter(stream)`, "
                "loop over that, and save `batches.state_dict()`."
            )
        if loop is None or loop.finished:
            return self.state_at(self.cursor.start)
        state: dict[str, Any] = loop.pass_.state_dict()
        return state

    def _stages(self) -> list[Stage]:
        return [functools.partial(map_.open, options=self.options) for map_ in self.maps]

    def _state_of_seed(self) -> dict[str, Any]:
        """A shuffled order has the seed in its state already."""
        random = self.source.random_values or any(map_.random is not None for map_ in self.maps)
        return {"random_map_seed": self.options.seed} if random and not self.source.shuffled else {}

    def _random_batches(self, start: Start) -> Hashable:
        """What decides a pass's batches, if they are meant to differ from epoch to epoch."""
        if not self.varies_by_epoch:
            return None
        code = [(id(getattr(m.function, "__code__", m.function)), m.threads) for m in self.maps]
        return self.source.identity, start.position, *code

    def _note_unseen_use(self) -> None:
        for pass_ in self._passes:
            if pass_.hidden_by:
                pass_.note_unseen_use()

    def _passes_to_keep(self) -> list[Pass]:
        """The open ones, and of those that were left unfinished the one that had come furthest."""
        usages, start = [pass_.usage() for pass_ in self._passes], self.cursor.start
        left = [usage for usage in usages if not usage.open and usage.start == start]
        furthest = sorted(left, key=lambda usage: (bool(usage.hidden_by), usage.position))[-1:]
        return [usage.pass_ for usage in [*(u for u in usages if u.open), *furthest]]

    def _workers_usage(self) -> list[Usage]:
        if (found := self.cursor.workers_pass) is None:
            return []
        finished = found.finished is not None
        usage = Usage(
            pass_=None,
            start=found.start,
            began=found.began,
            used=found.finished or found.began,
            batches=2,  # Unknown, and so to be taken for more than a peek.
            position=found.start.position,
            open=not finished and any(map(_is_alive, found.processes)),
            finished=finished,
            hidden_by="A DataLoader with workers, unless it is a fastrec.torch.DataLoader,",
        )
        return [usage]


def _cure_for_repeats(source: Source) -> str:
    if source.options.epochs is None:
        move = "seek(step)" if isinstance(source, Mixed) else "set_epoch(n)"
        return (
            "Keep one iterator, `batches = iter(stream)`, for all your loops, or call "
            f"stream.{move} before each."
        )
    return (
        "Only a finished pass moves on to the next epoch. Call stream.set_epoch(n) before each "
        "pass, or use epochs=None (as Keras's steps_per_epoch needs)."
    )


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
