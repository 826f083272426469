"""Some of a Reader's records, by number."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import zlib
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrec import _core
from fastrec._base.digests import key
from fastrec._base.errors import warn
from fastrec._base.text import count

_AT_ONCE = 1 << 16  # Records whose part in a split is worked out together.


class Selection:
    """Immutable. Made from `total` records by a recipe, each line of which narrows the one before:

    ("slice", start, stop, step)
    ("numbers", a sorted array)
    ("split", seed, begin, end): those that a permutation of all sends to these places
    """

    def __init__(self, total: int, recipe: Sequence[tuple[Any, ...]] = ()) -> None:
        self.total = total
        self.recipe = tuple(recipe)
        self._dtype = np.uint32 if total < 2**32 else np.uint64

    def __len__(self) -> int:
        match self.recipe[-1] if self.recipe else ("slice", 0, self.total, 1):
            case ("slice", start, stop, step):
                return len(range(start, stop, step))
            case ("split", _, begin, end):
                return int(end - begin)
            case line:
                return len(line[1])

    def select(self, which: Any) -> Selection:
        if isinstance(which, slice):
            chosen = range(len(self))[which]
            chosen = chosen if chosen.step > 0 else chosen[::-1]
            return self._narrowed("slice", chosen.start, max(chosen.stop, 0), chosen.step)
        if isinstance(which, tuple) and len(which) == 1 and np.ndim(which[0]) == 1:
            which = which[0]  # As np.where gives them.
        given = np.asarray(list(which) if isinstance(which, Set) else which)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
            kind = f"{given.dtype} {given.shape}" if given.ndim else f"{which!r:.60}"
            raise TypeError(
                f"select takes a slice, a boolean mask or a list of record numbers, not {kind}. "
                "To choose by value, read that feature first, and pass a mask such as labels != 3."
            )
        if given.dtype.kind != "b":
            if len(given) == len(self) > 2 and given.min() >= 0 and given.max() <= 1:
                warn(
                    "these integers are taken for record numbers, so only records 0 and 1 are "
                    "selected. If they are a mask, pass mask.astype(bool)."
                )
            return self._narrowed(
                "numbers", np.sort(numbers_in(given, len(self))).astype(self._dtype)
            )
        if len(given) != len(self):
            raise ValueError(
                f"the mask has {count(len(given), 'value')}, but the reader has "
                f"{count(len(self), 'record')}. Give one for each. If a pass has made the mask, it "
                "may have skipped or dropped records: select by their fastrec.RecordNumber()."
            )
        if len(given) and not given.any():
            warn("the mask is False for every record, so the selection is empty.", UserWarning)
        return self._narrowed("numbers", np.flatnonzero(given).astype(self._dtype))

    def split(self, fractions: Sequence[float], seed: int) -> list[Selection]:
        sums = [0.0, *itertools.accumulate(fractions)]
        cuts = [round(len(self) * part / sums[-1]) for part in sums]
        return [self._narrowed("split", seed, *ends) for ends in itertools.pairwise(cuts)]

    @functools.cached_property
    def members(self) -> NDArray[Any]:
        """The record that each of the selection's numbers stands for. They never fall."""
        before = Selection(self.total, self.recipe[:-1])
        match self.recipe[-1]:
            case ("slice", start, stop, step):
                chosen = np.arange(start, stop, step, dtype=self._dtype)
            case ("split", seed, begin, end):
                chosen = self._split(len(before), seed, begin, end)
            case line:
                chosen = line[1]
        return np.ascontiguousarray(before.members[chosen] if before.recipe else chosen)

    @functools.cached_property
    def digest(self) -> str:
        """The same for the same members, whatever the recipe."""
        return f"{len(self)} records, {zlib.crc32(self.members.data):08x}"

    def _narrowed(self, *line: Any) -> Selection:
        return Selection(self.total, [*self.recipe, line])

    def _split(self, among: int, seed: int, begin: int, end: int) -> NDArray[Any]:
        """Released seeds depend on this key and this rule."""
        whole = np.array([0, among], np.uint64)
        order = _core.Layout(_core.EpochOrder(whole, whole, key(seed, "split")))
        chosen, filled = np.empty(end - begin, self._dtype), 0
        for first in range(0, among, _AT_ONCE):
            places = order.numbers(np.arange(first, min(first + _AT_ONCE, among), dtype=np.uint64))
            found = first + np.flatnonzero((begin <= places) & (places < end))
            chosen[filled : filled + len(found)] = found
            filled += len(found)
        return chosen


def numbers_in(indices: Any, total: int) -> NDArray[np.uint64]:
    """Record numbers, checked. Negative ones count from the end."""
    given = np.asarray(indices)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise TypeError(f"indices must be a list of integers, not {given.dtype} {given.shape}")
    if given.size:
        for extreme in (int(given.min()), int(given.max())):
            if not -total <= extreme < total:
                raise IndexError(f"record {extreme:,} is out of range: there are {total:,}")
    return (given.astype(np.int64) % max(total, 1)).astype(np.uint64)


def check_fractions(fractions: Sequence[Any]) -> None:
    example = "Pass one for each part, as in reader.split(0.95, 0.05)."
    for fraction in fractions:
        if isinstance(fraction, bool) or not isinstance(fraction, numbers.Real):
            raise TypeError(f"a fraction must be a number, not {fraction!r:.60}. {example}")
        if not 0 < float(fraction) <= 1:
            raise ValueError(f"a fraction must be above 0 and at most 1, not {fraction}. {example}")
    if not math.isclose(total := math.fsum(fractions), 1, abs_tol=1e-6):
        raise ValueError(f"the fractions must add up to 1, not {total:g}. {example}")
