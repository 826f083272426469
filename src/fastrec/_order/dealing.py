"""Which rows of an epoch one rank has in each step, for many steps at once.

Saved states depend on these rules.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastrec._base.options import Options
from fastrec._base.text import count
from fastrec._order.steps import Steps

Numbers = NDArray[np.int64]


def sums(values: Any) -> Numbers:
    """Of those before each, and then of all."""
    return np.concatenate([[0], np.cumsum(values, dtype=np.int64)])


class Shares(NamedTuple):
    """One rank's part of some steps. Each array has an element for each step."""

    begins: Numbers  # The step's first row, over all ranks,
    ends: Numbers  # and its end.
    firsts: Numbers  # This rank's first row,
    counts: Numbers  # and how many it has.

    @classmethod
    def of(cls, dealing: Dealing, steps: Numbers) -> Shares:
        bounds = dealing.positions_after(steps - 1), dealing.positions_after(steps)
        return cls(*bounds, *dealing.rows(steps))

    def renumbered(self, number: Callable[[Numbers], Numbers]) -> Shares:
        """By a function that never falls. Steps in which the rank then has no row are left out."""
        begins, ends, firsts, lasts = map(number, [*self[:3], self.firsts + self.counts])
        return Shares(*(each[lasts > firsts] for each in (begins, ends, firsts, lasts - firsts)))


class Dealing(Protocol):
    """The steps from some position to the end of an epoch, counted from 0 there."""

    total: int
    first: int  # The number that step 0 has in its epoch.

    def rows(self, steps: Numbers) -> tuple[Numbers, Numbers]:
        """This rank's first row in each, and how many it has."""

    def positions_after(self, steps: Numbers) -> Numbers: ...


class EvenDealing:
    """Batches of `batch_size` rows, dealt as a Reader deals its records.

    With `ranges`, each rank has a contiguous range of the rows. With `may_pad`, rows past the last
    one are added if the ranks could not get equal steps without them.
    """

    def __init__(
        self, rows: int, options: Options, start: int, *, ranges: bool, may_pad: bool = False
    ) -> None:
        ranks, rank, origin = options.world_size, options.rank, 0 if ranges else start
        _require(start <= rows, start)
        left = rows - origin
        if may_pad and not options.drop_remainder and (options.batch_size == 1 or left < ranks):
            rows += -left % ranks
        self._steps = steps = Steps.of(rows, options, origin)
        done = steps.steps_before(start)
        _require(done is not None, start)
        self._done = done or 0
        self.total, self.first = steps.total - self._done, steps.first + self._done
        self._tail_sizes = np.array([*steps.tail_sizes(rank), 0])
        if ranges:
            self._base, self._stride = steps.records_before(rank, steps.total), steps.batch_size
            after_full = self._base + steps.full * steps.batch_size
            self._tail_rows = after_full + np.cumsum(self._tail_sizes) - self._tail_sizes
        else:
            self._base, self._stride = origin + rank * steps.batch_size, ranks * steps.batch_size
            self._tail_rows = np.array([*steps.tail_positions(rank), 0])

    def rows(self, steps: Numbers) -> tuple[Numbers, Numbers]:
        steps = steps + self._done
        full, tail = steps < self._steps.full, np.maximum(steps - self._steps.full, 0)
        return (
            np.where(full, self._base + steps * self._stride, self._tail_rows[tail]),
            np.where(full, self._steps.batch_size, self._tail_sizes[tail]),
        )

    def positions_after(self, steps: Numbers) -> Numbers:
        dealt, done = self._steps, steps + self._done + 1
        full = np.minimum(done, dealt.full)
        tail = np.cumsum([0, *dealt.tail])[done - full]
        return np.asarray(dealt.start + full * dealt.batch_size * dealt.world_size + tail)


class BatchDealing:
    """Whole batches of any size. `cuts` has the first row of each, and then the end.

    If the ranks do not divide them, the last ones are dropped or cut up.
    """

    def __init__(self, cuts: Numbers, options: Options, start: int, *, ranges: bool) -> None:
        _require(start <= cuts[-1], start)
        ranks = options.world_size
        left = cuts if ranges or not start else np.append(start, cuts[cuts > start])
        self._cuts = _for_all_ranks(left, options)
        steps = (len(self._cuts) - 1) // ranks
        self._done = int(self._cuts[::ranks].searchsorted(start))
        _require(self._done <= steps and self._cuts[self._done * ranks] == start, start)
        self.total = steps - self._done
        self.first = max(
            0, (len(cuts) - 1 + (ranks - 1) * (not options.drop_remainder)) // ranks - self.total
        )
        self._ranks = ranks
        self._base, self._stride = (options.rank * steps, 1) if ranges else (options.rank, ranks)

    def rows(self, steps: Numbers) -> tuple[Numbers, Numbers]:
        batches = self._base + (steps + self._done) * self._stride
        return self._cuts[batches], self._cuts[batches + 1] - self._cuts[batches]

    def positions_after(self, steps: Numbers) -> Numbers:
        return self._cuts[(steps + self._done + 1) * self._ranks]


def _for_all_ranks(cuts: Numbers, options: Options) -> Numbers:
    """Cuts from the last batch backwards, which gives the same batches from any step on."""
    ranks, batches = options.world_size, len(cuts) - 1
    if options.drop_remainder:
        return cuts[: len(cuts) - batches % ranks]
    lacking = -batches % ranks
    more: list[int] = []
    for batch in reversed(range(batches)):
        if len(more) == lacking:
            break
        begin, end = cuts[batch : batch + 2].tolist()
        parts = min(end - begin, lacking - len(more) + 1)
        each, extra = divmod(end - begin, parts)
        more += [begin + each * part + min(part, extra) for part in range(1, parts)]
    if len(more) < lacking:
        raise ValueError(
            f"{count(int(cuts[-1] - cuts[0]), 'record')} in {batches:,} batches cannot give each "
            f"of {ranks} ranks the same number of non-empty batches. Pass drop_remainder=True."
        )
    return np.union1d(cuts, more) if more else cuts


def _require(fits: bool, start: int) -> None:
    if not fits:
        raise ValueError(f"the state's position, {start:,}, does not fit these files")
