"""One source's part in a mix. Its *draws* count its rows there, through all of its epochs."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

import numpy as np

from fastrec import _core
from fastrec._engine.lanes import Lanes
from fastrec._engine.plans import Epoch, Part, Plans
from fastrec._schema.dtypes import Array
from fastrec._stream.planned import Selected

_AT_ONCE = 1 << 18  # Draws whose ranks are worked out together.


class EpochStarts:
    """Finds the epoch of a draw. Where epochs differ in size, that takes planning each one before
    it, back to one whose start is known."""

    def __init__(self, source: Selected) -> None:
        self.source = source
        self._known = [(0, 0)]  # First draws with their epochs, in order.

    def find(self, draw: int) -> tuple[int, int]:
        """The epoch, and the row in it."""
        source = self.source
        if source.even_epochs:
            return divmod(draw, source.rows_in(0))
        first, epoch = self._known[bisect.bisect_right(self._known, draw, key=lambda k: k[0]) - 1]
        while draw > first and draw >= first + source.rows_in(epoch):
            first, epoch = first + source.rows_in(epoch), epoch + 1
            bisect.insort(self._known, (first, epoch))
        return epoch, draw - first

    def learn(self, draw: int, epoch: int, row: int) -> None:
        """From a saved state."""
        source = self.source
        fits = row <= draw and row < source.rows_in(epoch) and (epoch == 0) == (row == draw)
        if not fits or (source.even_epochs and self.find(draw) != (epoch, row)):
            raise ValueError(f"the state's epoch {epoch} and row {row:,} do not fit its position")
        if not source.even_epochs and (draw - row, epoch) not in self._known:
            bisect.insort(self._known, (draw - row, epoch))


class Draws:
    """Turns one rank's draws into rows, in one pass.

    Where ranks have ranges, each gets as many consecutive rows of an epoch as it has draws in it.
    """

    def __init__(
        self, number: int, starts: EpochStarts, mixing: _core.Mixing, plans: Plans
    ) -> None:
        self._number, self._starts, self._mixing, self._plans = number, starts, mixing, plans
        self._source = starts.source
        self._epoch: Epoch | None = None
        self._lanes: Lanes | None = None
        self._first = self._end = 0  # The epoch's draws.
        self._own: Array | None = None  # With ranges: this rank's among them,
        self._first_row = 0  # and the row that the first stands for.
        self._epoch_ended = False

    def parts(self, draws: Array) -> Iterator[Part]:
        """The draws must rise, within a call and from one to the next."""
        while len(draws):
            if draws[0] >= self._end:
                self._begin_epoch(int(draws[0]))
            assert self._epoch
            some, draws = np.split(draws, [draws.searchsorted(self._end)])
            yield Part(self._number, self._epoch, self._rows(some), self._lanes)

    def take_epoch_end(self) -> bool:
        """Whether an epoch has ended since the last call."""
        ended, self._epoch_ended = self._epoch_ended, False
        return ended

    def _rows(self, draws: Array) -> Array:
        if self._own is None:
            return draws - self._first
        return np.asarray(self._first_row + self._own.searchsorted(draws))

    def _begin_epoch(self, draw: int) -> None:
        number, row = self._starts.find(draw)
        self._epoch_ended |= self._epoch is not None
        self._epoch = epoch = self._source.epoch(number)
        self._first, self._end = draw - row, draw - row + epoch.layout.size
        last = self._end - 1
        if self._source.has_ranges and self._source.options.world_size > 1:
            self._own, self._first_row = self._own_draws()
            last = int(self._own[-1])
        rows = self._rows(np.array([draw, last])).tolist()
        self._lanes = self._plans.open_lanes(self._number, epoch, *rows)

    def _own_draws(self) -> tuple[Array, int]:
        """This rank's in the epoch, and how many the lower ranks have."""
        options, own, below = self._source.options, [], 0
        for first in range(self._first, self._end, _AT_ONCE):
            rows = self._mixing.rows_of(self._number, first, min(first + _AT_ONCE, self._end))
            ranks = rows // options.batch_size % options.world_size
            own.append(first + np.flatnonzero(ranks == options.rank))
            below += int(np.count_nonzero(ranks < options.rank))
        return np.concatenate(own), below
