"""The shuffled order of files that are read from front to back. It is the same for any world size.

Each file is cut into *rounds* of consecutive records, and each round is shuffled by itself. A
*block* is what must be read in one go: a round, or all rounds of a file that has no offsets to
jump to. An epoch's shuffled blocks are cut into *lanes*, which take turns, as the sources of a mix
do. The ranks share each step by lane, so each keeps to its own few.

Saved states depend on every constant and rule here.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrec import _core
from fastrec._order.dealing import Numbers, Shares, sums

_USUAL_LANES, _MOST_LANES = 256, 1024
_BUFFER_BYTES_A_LANE = 1 << 20  # With a larger buffer there are more than the usual lanes.
_OVERHEAD_BYTES = 8  # Of holding one record.


class Needs(NamedTuple):
    """What one kind of rows asks of a round. Records that are used together must fit one."""

    least_records: float = 1
    wanted_records: float = 1  # There are fewer lanes, if that leaves room for so many.
    kept: int = 0  # Rounds that a lane keeps before its latest.


class Schedule(NamedTuple):
    """An epoch's rounds, one lane after another."""

    rounds: Numbers  # Their numbers, which run through all files.
    starts: Numbers  # The position of each one's first record, and then the end.
    extents: Numbers  # Records that stand together: the first, and the end.
    lanes: Numbers  # Where each starts in `rounds`, and then the end.


@dataclasses.dataclass(frozen=True)
class Cutting:
    """How the files are cut into rounds. The arrays have an element for each file."""

    counts: Numbers
    sizes: Numbers  # Uncompressed.
    whole: NDArray[np.bool_]  # Whether it is a single block.
    round_records: Numbers
    lanes: int  # At most.
    kept: int

    @classmethod
    def of(
        cls,
        counts: Numbers,
        sizes: Numbers,
        whole: NDArray[np.bool_],
        buffer_bytes: int,
        sharers: int,
        needs: Needs,
    ) -> Cutting:
        """`sharers` sources of a mix share the buffer."""
        costs = sizes + _OVERHEAD_BYTES * counts
        mean = int(costs.sum()) / max(int(counts.sum()), 1)
        room = buffer_bytes // sharers // (2 + needs.kept)  # A lane also loads its next round.
        usual = min(_USUAL_LANES, _MOST_LANES // sharers)
        lanes = max(buffer_bytes // sharers // _BUFFER_BYTES_A_LANE, usual)
        lanes = min(lanes, _MOST_LANES, int(room / max(mean * needs.wanted_records, 1)))
        lanes = max(min(lanes, int(np.count_nonzero(counts))) if whole.all() else lanes, 1)
        rounds = -(-costs // max(room // lanes, int(mean * needs.least_records), 1))
        if whole.all() and costs.sum() <= buffer_bytes // sharers:  # All of it fits.
            rounds = np.ones_like(rounds)
        round_records = (-(-counts // rounds.clip(1))).clip(1)
        return cls(counts, sizes, whole, round_records, lanes, needs.kept)

    @property
    def first_rounds(self) -> Numbers:
        """Of each file, and then the number of all."""
        return sums(-(-self.counts // self.round_records))

    def schedule(self, record_numbers: Numbers | None, key: int, *, merges: bool) -> Schedule:
        """For all records, or for the sorted `record_numbers`, by whose numbers it then goes.

        With `merges` an extent is a block, which takes less memory. Otherwise it is a round.
        """
        files = np.arange(len(self.counts), dtype=np.int32).repeat(np.diff(self.first_rounds))
        within = np.arange(len(files)) - self.first_rounds[files]
        firsts = sums(self.counts)
        bounds = np.append(firsts[files] + within * self.round_records[files], firsts[-1])
        if record_numbers is not None:
            bounds = record_numbers.searchsorted(bounds.astype(record_numbers.dtype))
        blocks = np.append(np.flatnonzero((within == 0) | ~self.whole[files]), len(files))
        del files, within
        filled = np.flatnonzero(np.diff(bounds[blocks]))
        filled = filled[_core.permutation(len(filled), key).view(np.int64)]
        begins, ends = blocks[filled], blocks[filled + 1]

        before = sums(ends - begins)
        rounds = np.arange(before[-1]) + (begins - before[:-1]).repeat(ends - begins)
        rounds = rounds[bounds[rounds] != bounds[rounds + 1]]
        starts = sums(bounds[rounds + 1] - bounds[rounds])
        positions = _equal_parts(sums(bounds[ends] - bounds[begins]), self.lanes)
        extents = (begins, ends) if merges else (rounds, rounds + 1)
        return Schedule(
            rounds, starts, bounds[np.column_stack(extents)], starts.searchsorted(positions)
        )


def _equal_parts(bounds: Numbers, most: int) -> Numbers:
    """Those of the rising `bounds` that cut the whole into about equal parts, with both ends."""
    parts = min(most, len(bounds) - 1)
    numbers = np.arange(1, max(parts, 1))
    middles = (bounds[:-1] + bounds[1:]) // 2
    cuts = middles.searchsorted(numbers * (int(bounds[-1]) // max(parts, 1)))
    spare = np.maximum.accumulate((cuts - numbers).clip(0, len(bounds) - 1 - parts))
    return bounds.take(np.concatenate([[0], numbers + spare, [len(bounds) - 1]]))


class Turns:
    """How the lanes of a layout take turns.

    The *units* that do so are its rows, or its batches if it has its own, as `cuts` tells. The
    layout numbers them through one lane after another, and the epoch in the order of the turns.
    """

    def __init__(self, layout: _core.LanedLayout, cuts: Numbers | None) -> None:
        starts = layout.starts().view(np.int64)
        weights = np.diff(starts if cuts is None else cuts.searchsorted(starts))
        self._mixing = _core.Mixing(weights.tolist()) if weights.any() else None
        self._own_cuts = self.cuts = cuts  # The second has the epoch's batches, as rows.
        if cuts is not None and len(cuts) > 1:
            everything = Shares(*np.array([[0], [len(cuts) - 1]] * 2))
            self.cuts = sums(np.diff(cuts)[self.units(everything)])

    def units(self, shares: Shares) -> Numbers:
        """The layout's, for one rank's shares of the epoch's."""
        assert self._mixing
        table = np.column_stack(shares).astype(np.uint64)
        return self._mixing.rows_of_lanes(table).view(np.int64)

    def batches(self, shares: Shares, ranks: int) -> tuple[Numbers, Numbers]:
        """The first row and the size of the layout's batch, for each share of the epoch's rows."""
        cuts, own_cuts = self.cuts, self._own_cuts
        assert cuts is not None and own_cuts is not None
        begins, ends = cuts.searchsorted(shares.begins), cuts.searchsorted(shares.ends)
        ours = cuts.searchsorted(shares.firsts, "right") - 1
        # Where an epoch's last batches are cut up, each rank keeps the piece that it was dealt.
        whole = (ends - begins == ranks) & (cuts[begins] == shares.begins)
        whole &= cuts[ends] == shares.ends
        begins, ends = np.where(whole, begins, ours), np.where(whole, ends, ours + 1)
        batches = self.units(Shares(begins, ends, ours, np.ones_like(ours)))
        sizes = np.where(whole, own_cuts[batches + 1] - own_cuts[batches], shares.counts)
        return own_cuts[batches] + shares.firsts - cuts[ours], sizes
