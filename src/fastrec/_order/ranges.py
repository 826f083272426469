"""The order of a selection, a pack or buckets where each rank reads a contiguous range.

That is so for compressed or remote files with no shuffle, and for release 0.2's block shuffle.

The epoch's blocks are cut into a group for each rank, and a group's blocks are dealt to *lanes*,
which are read side by side. Each *round* takes the next part of every lane, as much as fits the
buffer, and is shuffled by itself. Saved states depend on every constant and rule here.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrec._order.dealing import Numbers, sums

PLAIN_ROUND_BYTES = 4 << 20  # Where nothing is shuffled or sorted, so no order depends on it.

# Ranks share rows, which follow the groups only roughly. A rank that runs into the next group reads
# that one's first round, but one that starts in the last round of the group before must inflate
# all of its files. So groups start this much of their size early.
_HEAD_START = 0.01


class Rounds(NamedTuple):
    """Each of the first four has an element for each extent of the order."""

    extents: Numbers  # Its first number in the selection, and the end.
    lanes: Numbers
    blocks: Numbers  # Which it is part of. A block that two groups share counts as two.
    expiries: Numbers  # The position at which its round ends.
    starts: Numbers  # The first position of each round, and then the end.

    def reaching(self, begin: int, end: int) -> slice:
        """The extents of the rounds that have any of these positions."""
        last = self.starts[self.starts.searchsorted(end)]
        first, stop = self.expiries.searchsorted([begin, last], "right").tolist()
        return slice(first, stop)


def cut_into_rounds(
    blocks: Numbers,
    block_bytes: NDArray[Any],
    lengths: NDArray[Any] | None,
    *,
    ranks: int,
    lanes: int,
    round_bytes: int,
) -> Rounds:
    """`blocks` has a row for each: its first number in the selection, and the end.

    The groups have equal sums of `lengths`, or else equal numbers of records.
    """
    firsts, sizes = blocks[:, 0].tolist(), (blocks[:, 1] - blocks[:, 0]).tolist()
    ends, weights = list(itertools.accumulate(sizes)), block_bytes.tolist()
    found: list[tuple[int, ...]] = []
    starts = [0]
    for group, (begin, end) in enumerate(itertools.pairwise(_groups(blocks, lengths, ranks))):
        ours = range(
            bisect.bisect_right(ends, begin), min(bisect.bisect_left(ends, end) + 1, len(ends))
        )
        parts = [
            (block, firsts[block] + low, high - low, weights[block] * ((high - low) / sizes[block]))
            for block in ours
            for first in [ends[block] - sizes[block]]
            for low, high in [(max(begin - first, 0), min(end - first, sizes[block]))]
            if low < high
        ]
        rounds = max(
            1, min(math.ceil(math.fsum(part[3] for part in parts) / round_bytes), end - begin)
        )
        pieces = [
            (round_, group * lanes + lane, group * len(blocks) + block, first, stop)
            for lane in range(min(lanes, len(parts)))
            for round_, block, first, stop in _cut_lane(parts[lane::lanes], rounds)
        ]
        pieces.sort(key=lambda piece: piece[0])
        for _, together in itertools.groupby(pieces, lambda piece: piece[0]):
            listed = list(together)
            starts.append(starts[-1] + sum(stop - first for *_, first, stop in listed))
            found += [
                (first, stop, lane, block, starts[-1]) for _, lane, block, first, stop in listed
            ]
    table = np.array(found, np.int64).reshape(-1, 5)
    return Rounds(table[:, :2], table[:, 2], table[:, 3], table[:, 4], np.array(starts, np.int64))


def _groups(blocks: Numbers, lengths: NDArray[Any] | None, ranks: int) -> list[int]:
    """The position at which each group starts, and then the end."""
    before = sums(blocks[:, 1] - blocks[:, 0])
    shares = [(rank - _HEAD_START) / ranks for rank in range(1, ranks)]
    if lengths is None or not shares:
        return [0, *(int(share * before[-1]) for share in shares), int(before[-1])]
    items = sums([lengths[first:end].sum(dtype=np.int64) for first, end in blocks.tolist()])
    items_in = functools.lru_cache(1)(lambda block: sums(lengths[slice(*blocks[block])]))
    cuts = []
    for wanted in (int(share * items[-1]) for share in shares):
        block = min(int(items.searchsorted(wanted, "right")), len(blocks)) - 1
        within = items_in(block).searchsorted(wanted - items[block], "right")
        cuts.append(int(before[block] + within - 1))
    return [0, *cuts, int(before[-1])]


def _cut_lane(parts: list[tuple[int, int, int, float]], rounds: int) -> list[list[int]]:
    """From a block, a first number, a count and bytes, to rows of a round, a block, a first number
    and an end. A block's bytes count as spread evenly over its records."""
    if rounds == 1:  # As it is for each of many ranks.
        return [[0, block, first, first + count] for block, first, count, _ in parts]
    blocks, firsts, counts, weights = map(np.array, zip(*parts, strict=True))
    before, sizes = sums(counts), np.maximum(weights.astype(np.int64), 1)
    bytes_before = sums(sizes)
    wanted = (np.arange(rounds) * (bytes_before[-1] / rounds)).astype(np.int64)
    at = bytes_before.searchsorted(wanted, "right") - 1
    starts = before[at] + ((wanted - bytes_before[at]) / sizes[at] * counts[at]).astype(np.int64)
    cuts = np.union1d(starts, before)
    block = before.searchsorted(cuts[:-1], "right") - 1
    shift = firsts[block] - before[block]
    round_ = starts.searchsorted(cuts[:-1], "right") - 1
    table = np.column_stack([round_, blocks[block], cuts[:-1] + shift, cuts[1:] + shift])
    return list(table.tolist())
