"""Sources whose every epoch is planned without reading it: selections, and the base of packs and
buckets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastrec import _core
from fastrec._base.digests import key
from fastrec._base.errors import NoRecordsError
from fastrec._base.options import Options
from fastrec._base.text import printable
from fastrec._engine.planner import Planner
from fastrec._engine.plans import Epoch, Part, Plans, Supply
from fastrec._files.file import File
from fastrec._order import state as states
from fastrec._order.dealing import Dealing, EvenDealing
from fastrec._order.order import LANES, Position
from fastrec._order.rounds import PLAIN_ROUND_BYTES, Rounds, cut_into_rounds
from fastrec._order.selection import Selection
from fastrec._order.steps import Stride
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import indices_of
from fastrec._schema.tree import Tree
from fastrec._stream.executed import options_of_worker
from fastrec._stream.legs import Leg, PlannedItems, leg_sizes
from fastrec._stream.records import RecordSource

Self = TypeVar("Self", bound="Selected")
_EPOCHS_KEPT = 2


@dataclasses.dataclass(frozen=True)
class Selected:
    """A Source with a row for each record of a selection; see there for the methods."""

    kind: ClassVar[str] = "selection"
    row_length: ClassVar[int] = 0  # Of packed rows.
    sorts: ClassVar[bool] = False  # Whether rows leave the order, even if it is not shuffled.

    records: RecordSource
    selection: Selection | None
    sharers: int = dataclasses.field(default=1, kw_only=True)  # Of the shuffle buffer, in a mix.
    # Whether `records` has the versions of the files that were selected from. 0.2 had not.
    pinned: bool = dataclasses.field(default=True, kw_only=True)

    # What packs and buckets do otherwise

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that the stream was made with, which are fields of the class."""
        return {}

    @property
    def decoded(self) -> Schema:
        return self.records.schema

    @property
    def outputs(self) -> Schema:
        return self.decoded

    @property
    def even_epochs(self) -> bool:
        return True

    @property
    def constant_rows(self) -> int | None:
        return self.records.constant_rows

    def _weights(self) -> Array | None:
        """What each record adds to the number of rows, if not the same."""
        return None

    def _layout(self, order: _core.EpochOrder) -> _core.Layout:
        return _core.Layout(order)

    def _dealing(self, position: Position) -> Dealing:
        return EvenDealing(self.size, self.options, position.records, ranges=self.has_ranges)

    def rows_in(self, epoch: int) -> int:
        return self.size

    def facts(self) -> dict[str, Any]:
        """All that decides the rows, besides the files."""
        selection = self.selection.digest if self.selection is not None else None
        order = self.records.order.as_dict()
        return {"stream": self.kind, "selection": selection, **self.arguments, **order}

    # The records

    @property
    def size(self) -> int:
        return self.records.files.num_records if self.selection is None else len(self.selection)

    @property
    def members(self) -> Array | None:
        return None if self.selection is None else self.selection.members

    @property
    def has_ranges(self) -> bool:
        return self.records.order.sharing == "ranges"

    @property
    def uses_lanes(self) -> bool:
        return self.records.files.any_piped or self.records.order.order == "blocks"

    def epoch(self, number: int) -> Epoch:
        kept, same_as = self._epochs, number if self.shuffled else 0
        if (epoch := kept.get(same_as)) is None:
            epoch = kept[same_as] = self._plan_epoch(same_as)
            for old in list(kept)[:-_EPOCHS_KEPT]:
                kept.pop(old, None)
        return epoch._replace(number=number)

    @functools.cached_property
    def _epochs(self) -> dict[int, Epoch]:
        return {}

    def _plan_epoch(self, number: int) -> Epoch:
        shuffle_key = key(str(self.options.seed), number) if self.shuffled else None
        if not self.uses_lanes:
            whole = np.array([0, self.size], np.uint64)
            return Epoch(number, self._layout(_core.EpochOrder(whole, whole, shuffle_key)), None)
        # The buffer holds the round in use, and the next.
        buffer_bytes = (
            self.options.shuffle_buffer_bytes // self.sharers * (self.shuffled or self.sorts)
        )
        rounds = self._rounds(
            number, max(buffer_bytes // 2, 1) if buffer_bytes else PLAIN_ROUND_BYTES
        )
        extents, starts = rounds.extents.astype(np.uint64), rounds.starts.astype(np.uint64)
        layout = self._layout(_core.EpochOrder(extents, starts, shuffle_key))
        return Epoch(number, layout, rounds, buffer_bytes)

    def _rounds(self, epoch: int, round_bytes: int) -> Rounds:
        files = self.records.files
        planner = Planner(files, self.records.order, _core.ChangeLog())
        blocks = planner.counted_blocks(epoch).astype(np.int64)
        sizes = [files.bytes_between(*block) for block in blocks.tolist()]
        numbers = blocks[:, 1:] + files.firsts.astype(np.int64)[blocks[:, :1]]
        if (members := self.members) is not None:
            numbers = members.searchsorted(numbers.astype(members.dtype))
        return cut_into_rounds(
            numbers,
            np.array(sizes, np.int64),
            self._weights(),
            ranks=self.options.world_size if self.has_ranges else 1,
            lanes=max(1, LANES // self.sharers) if self.shuffled else 1,
            round_bytes=round_bytes,
        )

    # The Source

    @property
    def options(self) -> Options:
        return self.records.options

    @property
    def tree(self) -> Tree:
        return self.outputs.tree

    @property
    def fingerprint(self) -> str:
        return self.records.fingerprint

    @property
    def identity(self) -> str:
        return repr((self.kind, self.arguments, self.selection and self.selection.digest))

    @property
    def shuffled(self) -> bool:
        return self.records.shuffled

    @property
    def random_values(self) -> bool:
        return self.records.random_values

    def steps_from(self, position: Position) -> int:
        return self._dealing(position).total

    def cheap_to_count(self) -> bool:
        return True  # A pass must count them anyway.

    def refreshed(self: Self) -> Self:
        records = self.records.refreshed()
        pairs = zip(self.records.files.files, records.files.files, strict=True)
        same = _same_version if self.pinned else _same_ends
        if self.selection is not None and (
            name := next((b.name for a, b in pairs if not same(a, b)), None)
        ):
            raise ValueError(
                f"the files have changed since select or split was called, {printable(name)} for "
                "one, so its record numbers may stand for other records now. Put the files back, "
                "or call it again, which may move records between training and held-out sets."
            )
        if records is self.records and self.pinned:
            return self
        return dataclasses.replace(self, records=records, pinned=True)

    def release(self) -> None:
        self.records.release()

    def with_true_lengths(self: Self, outputs: Collection[str]) -> Self:
        return dataclasses.replace(self, records=self.records.with_true_lengths(outputs))

    def position_of(self, step: int, start: Position) -> Position:
        while step >= (steps := self._dealing(start).total):
            if steps == 0 and not start.records:
                raise ValueError(f"there is no step {step}: an epoch of this stream has no batches")
            epochs = step // steps if self.even_epochs and not start.records else 1
            step, start = step - epochs * steps, Position(start.epoch + epochs)
        if step == 0:
            return start
        after = self._dealing(start).positions_after(np.array([step - 1]))
        return Position(start.epoch, int(after[0]))

    def save(self, position: Position) -> dict[str, Any]:
        return states.save_planned(position, self.fingerprint, self._facts)

    def load(self, state: Mapping[str, Any]) -> Position:
        position = states.load_planned(state, self.fingerprint, self._facts)
        at_end = position.records and self._dealing(position).total == 0
        return Position(position.epoch + 1) if at_end else position

    @functools.cached_property
    def _facts(self) -> dict[str, Any]:
        return self.facts()

    def as_plain(self) -> dict[str, Any]:
        selection = self.selection
        return {
            "stream": self.kind,
            "records": self.records.as_plain(),
            "selection": None if selection is None else (selection.total, selection.recipe),
            "arguments": self.arguments,
            "pinned": self.pinned,
        }

    @classmethod
    def from_plain(cls: type[Self], plain: dict[str, Any]) -> Self:
        selection = plain["selection"] and Selection(*plain["selection"])
        records, pinned = RecordSource.from_plain(plain["records"]), plain.get("pinned", False)
        return cls(records, selection, **plain["arguments"], pinned=pinned)

    def open(self, start: Position, end_epoch: int | None, stride: Stride) -> PlannedItems:
        plans = Plans(
            [Supply(self.records.files, self.members, self.decoded)],
            self.outputs,
            options_of_worker(self.options, stride),
            row_length=self.row_length,
            scattered=self.shuffled or self.sorts,
        )
        return PlannedItems(plans, self._legs(plans, start, end_epoch, stride), end_epoch)

    def _legs(
        self, plans: Plans, start: Position, end_epoch: int | None, stride: Stride
    ) -> Iterator[Leg]:
        (every, phase), sizes = stride, leg_sizes()
        while start.epoch != end_epoch:
            dealing = self._dealing(start)
            if dealing.total == 0 and start.records == 0 and end_epoch is None:
                raise NoRecordsError(self._why_empty())
            if steps := range(phase, dealing.total, every):
                whole = start.records == 0 and self.options.world_size == every == 1
                yield from self._legs_of(
                    plans, self.epoch(start.epoch), dealing, steps, sizes, whole
                )
            elif dealing.total == 0 and start.records == 0 and self.even_epochs:
                return
            start, phase = Position(start.epoch + 1), (phase - dealing.total) % every

    def _legs_of(
        self,
        plans: Plans,
        epoch: Epoch,
        dealing: Dealing,
        steps: range,
        sizes: Iterator[int],
        whole: bool,
    ) -> Iterator[Leg]:
        firsts, counts = dealing.rows(np.array([steps[0], steps[-1]]))
        lanes = plans.open_lanes(0, epoch, int(firsts[0]), int(firsts[1] + counts[1] - 1))
        rows_a_step = epoch.layout.size / (dealing.first + dealing.total) / self.options.world_size
        records_a_step = max(rows_a_step, 1) * max(self.size / epoch.layout.size, 1)
        while steps:
            some = steps[: int(next(sizes) / records_a_step) + 1]
            ours, steps = np.arange(some.start, some.stop, some.step), steps[len(some) :]
            firsts, counts = dealing.rows(ours)
            parts = [Part(0, epoch, indices_of(firsts, counts), lanes)]
            yield Leg(
                plans.make(parts, counts),
                parts,
                epoch.number,
                (dealing.first + ours).tolist(),
                dealing.positions_after(ours).tolist(),
                ends_epoch=some[-1] + 1 == dealing.total,
                whole_epoch=whole,
                sources_done=[] if steps else [0],
            )

    def _why_empty(self) -> str:
        if self.size:
            return "an endless stream has no batches: its records make less than one full step"
        return "an endless stream has no records to read"


def _same_ends(old: File, new: File) -> bool:
    return (old.size, old.sample) == (new.size, new.sample)


def _same_version(old: File, new: File) -> bool:
    """A local file's inode is left out: it may differ from one machine or mount to the next."""
    same = old.stat == new.stat if old.remote else old.stat.modified_ns == new.stat.modified_ns
    return same and _same_ends(old, new)
