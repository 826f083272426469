"""One source's part in a mix. Its *taken rows* count its rows there, through all of its epochs."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

import numpy as np

from fastrec import _core
from fastrec._engine.lanes import Lanes
from fastrec._engine.plans import Epoch, Part, Plans
from fastrec._order.order import Position
from fastrec._rows.laid_out import LaidOut
from fastrec._schema.dtypes import Array

_AT_ONCE = 1 << 18  # Rows whose ranks are worked out together.


class EpochStarts:
    """Finds the epoch of a taken row. Where epochs differ in size, that takes laying out each one
    before it, back to one whose start is known."""

    def __init__(self, source: LaidOut, ranks: int) -> None:
        self.source, self.ranks = source, ranks
        self._known = [(0, 0)]  # First taken rows with their epochs, in order.

    def find(self, taken: int) -> Position:
        if self.source.even_epochs:
            return Position(*divmod(taken, self._size(0)))
        first, epoch = self._known[bisect.bisect_right(self._known, taken, key=lambda k: k[0]) - 1]
        while taken > first and taken >= first + self._size(epoch):
            first, epoch = first + self._size(epoch), epoch + 1
            bisect.insort(self._known, (first, epoch))
        return Position(epoch, taken - first)

    def learn(self, taken: int, place: Position) -> None:
        """From a saved state."""
        (epoch, row), even = place, self.source.even_epochs
        fits = row <= taken and row < self._size(epoch) and (epoch == 0) == (row == taken)
        if not fits or (even and self.find(taken) != place):
            raise ValueError(f"the state's epoch {epoch} and row {row:,} do not fit its position")
        if not even and (taken - row, epoch) not in self._known:
            bisect.insort(self._known, (taken - row, epoch))

    def _size(self, epoch: int) -> int:
        return self.source.size(epoch, self.ranks)


class SourcePlanner:
    """Turns the rows that one rank takes into rows of the source's epochs, in one pass.

    Where ranks have ranges, each gets as many consecutive rows of an epoch as it takes in it.
    """

    def __init__(
        self, number: int, starts: EpochStarts, mixing: _core.Mixing, plans: Plans, rank: int
    ) -> None:
        self._number, self._starts, self._mixing, self._plans = number, starts, mixing, plans
        self._source, self._rank, self._ranks = starts.source, rank, starts.ranks
        self._epoch: Epoch | None = None
        self._lanes: Lanes | None = None
        self._first = self._end = 0  # The epoch's taken rows.
        self._own: Array | None = None  # With ranges: this rank's among them,
        self._first_row = 0  # and the row that the first stands for.
        self._epoch_ended = False

    def parts(self, taken: Array) -> Iterator[Part]:
        """They must rise, within a call and from one to the next."""
        while len(taken):
            if taken[0] >= self._end:
                self._begin_epoch(int(taken[0]))
            assert self._epoch
            some, taken = np.split(taken, [taken.searchsorted(self._end)])
            yield Part(self._number, self._epoch, self._rows(some), self._lanes)

    def take_epoch_end(self) -> bool:
        """Whether an epoch has ended since the last call."""
        ended, self._epoch_ended = self._epoch_ended, False
        return ended

    def _rows(self, taken: Array) -> Array:
        if self._own is None:
            return taken - self._first
        return np.asarray(self._first_row + self._own.searchsorted(taken))

    def _begin_epoch(self, taken: int) -> None:
        number, row = self._starts.find(taken)
        self._epoch_ended |= self._epoch is not None
        self._epoch = epoch = self._source.epoch(number, self._ranks)
        self._first, self._end = taken - row, taken - row + epoch.layout.size
        last = self._end - 1
        if self._source.has_ranges(self._ranks):
            self._own, self._first_row = self._own_rows()
            last = int(self._own[-1])
        rows = self._rows(np.array([taken, last])).tolist()
        self._lanes = self._plans.open_lanes(self._number, epoch, *rows)

    def _own_rows(self) -> tuple[Array, int]:
        """This rank's in the epoch, and how many the lower ranks have."""
        own, below = [], 0
        for first in range(self._first, self._end, _AT_ONCE):
            rows = self._mixing.rows_of(self._number, first, min(first + _AT_ONCE, self._end))
            ranks = rows // self._source.options.batch_size % self._ranks
            own.append(first + np.flatnonzero(ranks == self._rank))
            below += int(np.count_nonzero(ranks < self._rank))
        return np.concatenate(own), below
