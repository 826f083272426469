"""Mixtures."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastrec._api.stream import Stream, driver_of, stream_of
from fastrec._base.text import count, listing, show
from fastrec._order.order import Position
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.mixed import WHOLE_WEIGHT, Member, Mixed
from fastrec._schema.joining import joined, rows_in
from fastrec._schema.ragged import Ragged
from fastrec._schema.tree import map_leaves
from fastrec._stream.driver import Driver
from fastrec._stream.map import Map
from fastrec._stream.passes import Batches


def mix(
    streams: Iterable[Stream] | Mapping[str, Stream],
    weights: Iterable[float] | Mapping[str, float] | None = None,
    *,
    source: str | None = None,
) -> Stream:
    """An endless stream of the rows of several others, which may be mapped, packed or mixed.

    Each runs through epochs of its own from epoch 0, so the proportions never drift. Bucketed
    streams are mixed by whole batches.

    Args:
        streams: A list, or a dict by name. They must agree on `batch_size`, `shard` and outputs.
        weights: Each one's share of the rows, in any unit. By default, its number of rows.
        source: The name of an int32 output to add, which tells the number of each row's stream.
    """
    for name, given in (("streams", streams), ("weights", () if weights is None else weights)):
        if isinstance(given, Stream | str) or not isinstance(given, Iterable):
            raise TypeError(
                f"{name} must be a list or a dict, not a {type(given).__name__}. "
                "Call mix([web, code], [0.7, 0.3])."
            )
    if not isinstance(source, str | None):
        raise TypeError(f'source is the name of an output, such as "source", not {source!r:.60}')
    names: list[Any] = list(streams) if isinstance(streams, Mapping) else []
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"the streams' names must be strings, not {names!r:.80}")
    if isinstance(weights, Mapping):
        if set(weights) != set(names):
            raise ValueError(
                f"the weights are for {listing(map(show, weights))}, but the streams are "
                f"{listing(map(show, names)) or 'a list'}. Give both as dicts with the same names."
            )
        weights = [weights[name] for name in names]
    given_streams = streams.values() if isinstance(streams, Mapping) else streams
    drivers = [driver_of(stream, "fastrec.mix") for stream in given_streams]
    rows = [_rows_of(names[at] if names else at, driver) for at, driver in enumerate(drivers)]
    shares = _shares(list(map(_size_of, rows) if weights is None else weights), len(rows))
    maps = [
        tuple(tuple(m) for m in driver.maps if m.function is not _as_joined) for driver in drivers
    ]
    mixed = Mixed(tuple(map(Member, rows, shares, names or [None] * len(rows), maps)), source)
    _check_agreement(mixed)
    if (sharers := sum(s.rows.front_to_back and s.rows.shuffled for s in mixed.sources)) > 1:
        mixed = mixed.with_records(
            lambda rows: dataclasses.replace(rows, sharers=sharers) if rows.front_to_back else rows
        )
    driver = Driver.of(mixed, parents=drivers)
    if not mixed.is_joined:
        mixed.decoded, mixed.outputs  # noqa: B018  (They raise if the outputs disagree.)
        return stream_of(driver, Stream)
    _check_batches(mixed, drivers)
    return stream_of(driver.with_map(Map(_as_joined, 1)), Stream)


def _as_joined(batch: Any) -> Any:
    """As a map, this joins the batches on a thread, and tells adapters to go by the first one."""
    return batch


def _size_of(rows: LaidOut | Mixed) -> int:
    sources = Mixed((Member(rows, 1),), None).sources
    return sum(source.size(0, 1) for source in sources)


def _check_batches(mixed: Mixed, drivers: list[Driver]) -> None:
    """Goes by a first batch of each. A later one that differs raises then."""
    firsts = {}
    for number, (member, driver) in enumerate(zip(mixed.members, drivers, strict=True)):
        for batch in itertools.islice(Batches(driver.pass_from(Position())), 1):
            firsts[member.name or number] = batch
    pads = mixed.pads
    if mixed.sources[0].rows.has_own_batches:  # They are never joined, so their lengths may differ.
        firsts = {name: map_leaves(_flat_and_empty, batch) for name, batch in firsts.items()}
        pads = {}
    if firsts:
        joined(firsts, np.arange(min(map(rows_in, firsts.values()))), pads)


def _flat_and_empty(leaf: Any) -> Any:
    return leaf[:0] if isinstance(leaf, Ragged) else np.asarray(leaf).ravel()[:0]


def _rows_of(name: str | int, driver: Driver) -> LaidOut | Mixed:
    driver.cursor.refresh()
    source, number = driver.rows, show(name)
    assert isinstance(source, LaidOut | Mixed)
    if isinstance(source, LaidOut) and source.num_records == 0:
        raise ValueError(f"source {number} has no records. Leave it out of the mix.")
    if driver.cursor.start.position.records:
        raise ValueError(
            f"source {number} stands in the middle of an epoch, but a mix starts each source at "
            "epoch 0. Mix first, and then call load_state_dict or seek on the mix."
        )
    return source.in_own_order() if isinstance(source, LaidOut) else source


def _shares(weights: list[Any], sources: int) -> tuple[int, ...]:
    from fractions import Fraction

    if not sources:
        raise ValueError("a mix needs at least one stream")
    if len(weights) != sources:
        raise ValueError(
            f"there are {count(sources, 'stream')} and {count(len(weights), 'weight')}. "
            "Give one weight for each."
        )
    for weight in weights:
        if not isinstance(weight, numbers.Real):
            raise TypeError(f"a weight must be a number, not {weight!r:.60}")
        if not 0 <= float(weight) < math.inf:
            raise ValueError(f"a weight must be finite and at least 0, not {weight}")
    exact = [Fraction(float(weight)) for weight in weights]
    if not (total := sum(exact)):
        raise ValueError("all weights are 0. At least one must be above that.")
    return tuple(max(round(each / total * WHOLE_WEIGHT), int(each > 0)) for each in exact)


def _check_agreement(mixed: Mixed) -> None:
    (first, first_name), *others = (
        (source.rows, show(source.name or number)) for number, source in enumerate(mixed.sources)
    )
    for other, name in others:
        if first.has_own_batches != other.has_own_batches:
            raise TypeError(
                f"only one of source {first_name} and source {name} is bucketed, and mixing their "
                "rows would undo that. Bucket all sources, or none."
            )
        for option in ("batch_size", "shard"):
            ours, theirs = getattr(first.options, option), getattr(other.options, option)
            if ours != theirs:
                raise ValueError(
                    f"source {first_name} has {option}={ours}, but source {name} has "
                    f"{option}={theirs}. Give all the {option} that the mix is to have."
                )
        ours, theirs = _packing(first), _packing(other)
        if ours != theirs and not mixed.is_joined:
            raise ValueError(
                f"source {first_name} is {ours}, but source {name} is {theirs}. Pack all to the "
                "same length. pack(length, split=False) leaves a record of that length in a row of "
                "its own."
            )


def _packing(rows: LaidOut) -> str:
    if not rows.row_length:
        return "not packed"
    lengths = {column.name: column.whole_row or rows.row_length for column in rows.decoded.columns}
    is_one = len(set(lengths.values())) == 1
    return f"packed to a length of {rows.row_length if is_one else dict(sorted(lengths.items()))}"
