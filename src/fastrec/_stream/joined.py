"""A pass over a mix that one plan cannot read; see Mixed.is_joined.

Each source is read by itself, in batches of just the rows that it has in a step. Each member's maps
see those. The batches are then joined, and their rows put in the mix's order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrec._order.order import Position
from fastrec._order.steps import Stride
from fastrec._rows.mixed import Mixed
from fastrec._schema.joining import joined, rows_in
from fastrec._stream.dealer import Dealer
from fastrec._stream.items import NO_ROWS, Item, Items, Stats, add_stats, closed_error
from fastrec._stream.map import Map
from fastrec._stream.planned import PlannedItems


def open_joined(dealer: Dealer, start: Position, stride: Stride) -> Items:
    root = dealer.rows
    assert isinstance(root, Mixed)
    numbers, opened = itertools.count(), list[Items]()

    def open_mix(mixed: Mixed, path: tuple[int, ...], is_read: bool) -> Items | None:
        members: list[Items | None] = []
        for number, (rows, weight, _, maps) in enumerate(mixed.members):
            items, reads = None, is_read and weight != 0
            if isinstance(rows, Mixed):
                items = open_mix(rows, (*path, number), reads)
            else:
                source = root.one_source(next(numbers))
                if reads:
                    items = PlannedItems(
                        Dealer(source, dealer.shard), start, None, stride, early=False
                    )
                    opened.append(items)
            for map_ in map(Map._make, maps if items else ()):
                checked = map_._replace(function=functools.partial(_keeping_rows, map_.function))
                assert items
                items = checked.open(
                    items, rows.options.replace(shard=dealer.shard), (*path, number)
                )
                opened.append(items)
            members.append(items)
        steps = _steps(dealer, start, stride, path)
        return _JoinedItems(mixed, members, steps) if is_read else None

    try:
        items = open_mix(root, (), True)
    except BaseException:
        for each in opened:
            each.close()
        raise
    assert items
    return items


def _steps(
    dealer: Dealer, start: Position, stride: Stride, path: tuple[int, ...]
) -> Iterator[tuple[int, int, Any]]:
    """Each step in which the mix at `path` has rows, the position after it, and their members.

    A step with no members stands for many in which it has none; see NO_ROWS.
    """
    dealing, at_once = dealer.dealing(start), 64
    for first in itertools.count(stride.phase, at_once * stride.every):
        steps = first + stride.every * np.arange(at_once)
        rows, counts = dealing.rows(steps)
        mixed: Any = dealer.rows
        rows, count = rows.astype(np.uint64), int(counts[0])
        step_of = np.arange(at_once).repeat(count)
        members, taken = mixed.mixing.deal(rows, count)
        for number in path:
            mixed, step_of = mixed.members[number].rows, step_of[members == number]
            members, taken = mixed.mixing.deal(taken[number], 1)
        each = np.split(members, step_of.searchsorted(np.arange(1, at_once)))
        found = zip(
            (dealing.first + steps).tolist(),
            dealing.positions_after(steps).tolist(),
            each,
            strict=True,
        )
        yield from [step for step in found if len(step[2])] or [(0, 0, members)]


class _JoinedItems:
    def __init__(
        self, mixed: Mixed, members: list[Items | None], steps: Iterator[tuple[int, int, Any]]
    ) -> None:
        self._mixed, self._members, self._steps = mixed, members, steps
        self._names = [member.name or number for number, member in enumerate(mixed.members)]
        self._whole_batches = mixed.sources[0].rows.has_own_batches

    def next(self) -> Item:
        step, position, members = next(self._steps)
        if not len(members):
            return Item(NO_ROWS, 0, step, (0, position), False)
        batches, places = {}, []
        for number in np.unique(members).tolist():
            batch = _next_batch(self._members[number])
            batches[self._names[number]], rows = batch, rows_in(batch)
            # A skipped record leaves its batch short.
            own = np.arange(rows) if self._whole_batches else np.flatnonzero(members == number)
            places.append(np.stack([own[:rows], np.full(rows, number)]))
        place, member = np.concatenate(places, axis=1)
        order = place.argsort()
        batch = joined(batches, order, self._mixed.pads)
        if (label := self._mixed.label) is not None:
            if not isinstance(batch, dict) or label in batch:
                raise ValueError(
                    "source= adds an output, so the sources' batches must be dicts that lack its "
                    "name. Choose another name, or have their maps return dicts."
                )
            batch[label] = member[order].astype(np.int32)
        return Item(batch, 0, step, (0, position), False)

    def close(self) -> None:
        for items in filter(None, self._members):
            items.close()

    @property
    def stats(self) -> Stats:
        return functools.reduce(add_stats, (items.stats for items in filter(None, self._members)))


def _next_batch(items: Items | None) -> Any:
    while items and (item := items.next()):
        if item.batch is not NO_ROWS:
            return item.batch
    raise closed_error()


def _keeping_rows(function: Any, batch: Any, *rng: Any) -> Any:
    if batch is NO_ROWS:
        return batch
    before = rows_in(batch)
    if (result := function(batch, *rng)) is not None and (after := rows_in(result)) != before:
        raise ValueError(
            f"the map of a mix's source has made {after:,} rows of {before:,}, but must keep their "
            "number. To drop or add rows, use the Reader's filter or cache."
        )
    return result
