"""One source's part in a mix. Its *taken rows* count its rows there, through all of its epochs.

A bucketed source's batches stay whole, so they count as its rows.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastrec import _core
from fastrec._engine.plans import Epoch, Opened, Part, Plans
from fastrec._order.dealing import Shares
from fastrec._order.order import Position
from fastrec._rows.laid_out import LaidOut, cuts_of
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import indices_of

_AT_ONCE = 1 << 18  # Rows whose ranks are worked out together.


class Source(NamedTuple):
    """One that is no mix itself."""

    rows: LaidOut
    name: str | None  # With those of the mixes around it, joined with "/".
    route: tuple[tuple[_core.Mixing, int], ...]  # Its number in each of those, outermost first.
    share: float
    has_random_map: bool

    def size(self, epoch: int, ranks: int) -> int:
        cuts = self.rows.cuts(epoch, ranks)
        return self.rows.size(epoch, ranks) if cuts is None else len(cuts) - 1

    def taken_before(self, row: Any) -> Any:
        """A row of the outermost mix, or an array of them."""
        for mixing, number in self.route:
            row = mixing.rows_from(number, row)
        return row

    def taken_in(self, firsts: Array, count: int) -> tuple[Array, Array]:
        """Its taken rows in some batches of the outermost mix, and how many each batch has."""
        batches, rows = np.arange(len(firsts)).repeat(count), firsts.astype(np.uint64)
        for mixing, number in self.route:
            sources, taken = mixing.deal(rows, count)
            batches, rows, count = batches[sources == number], taken[number], 1
        return rows.view(np.int64), np.bincount(batches, minlength=len(firsts))

    def rows_of(self, first: int, end: int) -> Array:
        """Those of the outermost mix, for some taken rows."""
        rows: Any = np.arange(first, end, dtype=np.uint64)
        for mixing, number in reversed(self.route):
            rows = mixing.rows_of(number, rows)
        return np.asarray(rows)


class EpochStarts:
    """Finds the epoch of a taken row, given the `place` of an earlier one. Where epochs differ in
    size, that takes laying out each one before it, back to one whose start is known."""

    def __init__(self, source: Source, ranks: int, taken: int, place: Position) -> None:
        self.source, self.ranks = source, ranks
        self._known = [(taken - place.records, place.epoch)]  # First taken rows, and their epochs.

    def find(self, taken: int) -> Position:
        first, epoch = self._known[bisect.bisect_right(self._known, taken, key=lambda k: k[0]) - 1]
        if self.source.rows.even_epochs:
            epochs, row = divmod(taken - first, self._size(0))
            return Position(epoch + epochs, row)
        while taken > first and taken >= first + self._size(epoch):
            first, epoch = first + self._size(epoch), epoch + 1
            bisect.insort(self._known, (first, epoch))
        return Position(epoch, taken - first)

    def learn(self, taken: int, place: Position) -> None:
        """From a saved state."""
        (epoch, row), even = place, self.source.rows.even_epochs
        first, first_epoch = self._known[0]
        fits = row < self._size(epoch) and (epoch == first_epoch) == (taken - row == first)
        if not fits or taken - row < first or (even and self.find(taken) != place):
            raise ValueError(f"the state's epoch {epoch} and row {row:,} do not fit its position")
        if not even and (taken - row, epoch) not in self._known:
            bisect.insort(self._known, (taken - row, epoch))

    def _size(self, epoch: int) -> int:
        return self.source.size(epoch, self.ranks)


class SourcePlanner:
    """Turns the rows that one rank takes into rows of the source's epochs, in one pass.

    Where ranks have ranges, each gets as many consecutive rows of an epoch as it takes in it.
    """

    def __init__(self, number: int, starts: EpochStarts, plans: Plans, rank: int) -> None:
        self._number, self._starts, self._plans = number, starts, plans
        self._source, self._rank, self._ranks = starts.source, rank, starts.ranks
        self._epoch: Epoch | None = None
        self._cuts: Array | None = None  # Of a bucketed source's epoch.
        self._opened: Opened = None
        self._first = self._end = 0  # The epoch's taken rows.
        self._own: Array | None = None  # With ranges: this rank's among them,
        self._first_row = 0  # and the row that the first stands for.
        self._epoch_ended = False

    def parts(self, taken: Array, shares: Shares) -> Iterator[tuple[Part, Array | None]]:
        """For its rows among those `shares` of the mix. They must rise, within a call and from one
        to the next. Of a bucketed source, each part comes with the sizes of its batches."""
        while len(taken):
            if taken[0] >= self._end:
                self._begin_epoch(int(taken[0]))
            assert self._epoch
            some, taken = np.split(taken, [taken.searchsorted(self._end)])
            turns = self._epoch.turns
            units = turns.units(shares.renumbered(self._in_epoch)) if turns else self._units(some)
            rows, sizes = self._rows(units)
            yield Part(self._number, self._epoch, rows, self._opened), sizes

    def take_epoch_end(self) -> bool:
        """Whether an epoch has ended since the last call."""
        ended, self._epoch_ended = self._epoch_ended, False
        return ended

    def _in_epoch(self, rows: Array) -> Array:
        """How many of the epoch's taken rows come before each of these rows of the mix."""
        taken = self._source.taken_before(rows).astype(np.int64)
        return np.asarray(taken.clip(self._first, self._end) - self._first)

    def _units(self, taken: Array) -> Array:
        own = self._own
        return taken - self._first if own is None else self._first_row + own.searchsorted(taken)

    def _rows(self, units: Array) -> tuple[Array, Array | None]:
        if (cuts := self._cuts) is None:
            return units, None
        sizes = cuts[units + 1] - cuts[units]
        return indices_of(cuts[units], sizes), sizes

    def _begin_epoch(self, taken: int) -> None:
        (number, row), rows = self._starts.find(taken), self._source.rows
        self._epoch_ended |= self._epoch is not None
        self._epoch = rows.epoch(number, self._ranks)
        self._cuts = cuts_of(self._epoch.layout)
        self._first, self._end = taken - row, taken - row + self._source.size(number, self._ranks)
        last = self._end - 1
        if rows.has_ranges(self._ranks):
            self._own, self._first_row = self._own_rows()
            last = int(self._own[-1])
        first, last = self._rows(self._units(np.array([taken, last])))[0][[0, -1]].tolist()
        self._opened = self._plans.open(self._number, self._epoch, first, last, self._ranks)

    def _own_rows(self) -> tuple[Array, int]:
        """This rank's in the epoch, and how many the lower ranks have."""
        own, below = [], 0
        width = 1 if self._cuts is not None else self._source.rows.options.batch_size
        for first in range(self._first, self._end, _AT_ONCE):
            rows = self._source.rows_of(first, min(first + _AT_ONCE, self._end))
            ranks = rows // width % self._ranks
            own.append(first + np.flatnonzero(ranks == self._rank))
            below += int(np.count_nonzero(ranks < self._rank))
        return np.concatenate(own), below
