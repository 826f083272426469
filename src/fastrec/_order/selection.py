"""Some of a Reader's records, by number."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrec import _core
from fastrec._base.digests import key
from fastrec._base.text import count

_AT_ONCE = 1 << 16  # Records whose part in a split is worked out together.


class Selection:
    """Immutable. Made from `total` records by a recipe, each line of which narrows the one before:

    ("slice", start, stop, step)
    ("numbers", an array)
    ("part", a sorted array): those that a split has chosen by their checksums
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
            return self._narrowed("slice", chosen.start, chosen.stop, chosen.step)
        if isinstance(which, tuple) and len(which) == 1 and np.ndim(which[0]) == 1:
            which = which[0]  # As np.where gives them.
        given = np.asarray(sorted(which) if isinstance(which, Set) else which)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
            kind = f"{given.dtype} {given.shape}" if given.ndim else f"{which!r:.60}"
            raise TypeError(
                f"select takes a slice, a boolean mask or a list of record numbers, not {kind}. "
                "To choose by value, read that feature first, and pass a mask such as labels != 3."
            )
        if given.dtype.kind != "b":
            if len(given) == len(self) > 2 and given.min() >= 0 and given.max() <= 1:
                raise ValueError(
                    "these integers are all 0 or 1, and there is one for each record, so they look "
                    "like a mask. If they are one, pass mask.astype(bool). If you mean records 0 "
                    "and 1, select those two first."
                )
            return self._narrowed("numbers", numbers_in(given, len(self)).astype(self._dtype))
        if len(given) != len(self):
            raise ValueError(
                f"the mask has {count(len(given), 'value')}, but the reader has "
                f"{count(len(self), 'record')}. Give one for each. If a pass has made the mask, it "
                "may have skipped or dropped records: select by their fastrec.RecordNumber()."
            )
        return self._narrowed("numbers", np.flatnonzero(given).astype(self._dtype))

    def split_by_position(self, fractions: Sequence[float], seed: int) -> list[Selection]:
        sums = [0.0, *itertools.accumulate(fractions)]
        cuts = [round(len(self) * part / sums[-1]) for part in sums]
        return [self._narrowed("split", seed, *ends) for ends in itertools.pairwise(cuts)]

    def split_by_checksum(
        self, checksums: NDArray[Any], fractions: Sequence[float], seed: int
    ) -> list[Selection]:
        """`checksums` are those of all records. Released splits depend on this key and this rule.

        The key counts the earlier splits, or a part's records would all fall into one of its parts.
        """
        own = checksums[self.record_numbers] if self.recipe else checksums
        salt = np.uint64(key(seed, "part", self.splits_by_checksum))
        sums = np.cumsum(fractions)
        bounds = (sums[:-1] / sums[-1] * 2**53).astype(np.uint64)
        parts = np.empty(len(own), np.min_scalar_type(len(fractions)))
        for first in range(0, len(own), _AT_ONCE):
            places = scrambled(own[first : first + _AT_ONCE].astype(np.uint64) ^ salt)
            parts[first : first + _AT_ONCE] = bounds.searchsorted(places >> np.uint64(11), "right")
        return [
            self._narrowed("part", np.flatnonzero(parts == part).astype(self._dtype))
            for part in range(len(fractions))
        ]

    @property
    def splits_by_checksum(self) -> int:
        return sum(line[0] == "part" for line in self.recipe)

    def as_released(self) -> Selection:
        """What the same calls gave in release 0.2, which put each selection in file order."""

        def ascending(line: tuple[Any, ...]) -> tuple[Any, ...]:
            if line[0] == "slice" and line[3] < 0:
                chosen = range(*line[1:])[::-1]
                return "slice", chosen.start, max(chosen.stop, 0), chosen.step
            return ("numbers", np.sort(line[1])) if line[0] == "numbers" else line

        return Selection(self.total, list(map(ascending, self.recipe)))

    @functools.cached_property
    def in_file_order(self) -> bool:
        return bool((self.record_numbers[1:] >= self.record_numbers[:-1]).all())

    @functools.cached_property
    def record_numbers(self) -> NDArray[Any]:
        """The record that each of the selection's numbers stands for."""
        before = Selection(self.total, self.recipe[:-1])
        match self.recipe[-1]:
            case ("slice", start, stop, step):
                chosen: NDArray[Any] = np.arange(start, stop, step).astype(self._dtype)
            case ("split", seed, begin, end):
                chosen = self._split(len(before), seed, begin, end)
            case line:
                chosen = line[1]
        return np.ascontiguousarray(before.record_numbers[chosen] if before.recipe else chosen)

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


def scrambled(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser, under which similar numbers give unrelated ones."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
    return words ^ words >> np.uint64(31)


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
