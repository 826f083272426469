"""Mixtures."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from fastrec._api.stream import Stream, driver_of, stream_of
from fastrec._base.text import count
from fastrec._rows.by_length import Bucketed
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.mixed import WHOLE_WEIGHT, Mixed
from fastrec._stream.driver import Driver


def mix(
    streams: Iterable[Stream], weights: Iterable[float], *, source: str | None = None
) -> Stream:
    """An endless stream of the rows of several Readers, or of several packed streams.

    Each runs through epochs of its own from epoch 0, so the proportions never drift.

    Args:
        streams: They must agree on `batch_size`, `shard` and their outputs.
        weights: Each one's share of the rows, in any unit.
        source: The name of an int32 output to add, which tells each row's stream.
    """
    for name, given in (("streams", streams), ("weights", weights)):
        if isinstance(given, Stream | Mapping | str) or not isinstance(given, Iterable):
            raise TypeError(
                f"{name} must be a list, not a {type(given).__name__}. "
                "Call mix([web, code], [0.7, 0.3])."
            )
    if not isinstance(source, str | None):
        raise TypeError(f'source is the name of an output, such as "source", not {source!r:.60}')
    drivers = [driver_of(stream, "fastrec.mix") for stream in streams]
    sources = [_source_of(number, driver) for number, driver in enumerate(drivers)]
    shares = _shares(list(weights), len(sources))
    for number, each in enumerate(sources):
        _check_agreement(sources[0], number, each)
    for number, each in enumerate(sources):
        if each.num_records == 0:
            raise ValueError(f"source {number} has no records. Leave it out of the mix.")
    mixed = Mixed(tuple(sources), shares, source)
    if (sharers := sum(each.in_rounds and each.shuffled for each in sources)) > 1:
        mixed = mixed.with_records(
            lambda rows: dataclasses.replace(rows, sharers=sharers) if rows.in_rounds else rows
        )
    mixed.decoded, mixed.outputs  # noqa: B018  (They raise if the outputs disagree.)
    return stream_of(Driver.of(mixed, parents=drivers), Stream)


def _source_of(number: int, driver: Driver) -> LaidOut:
    if driver.maps:
        raise TypeError(f"source {number} is a mapped stream. Mix first, and map the mix.")
    driver.cursor.refresh()
    source = driver.rows
    if not isinstance(source, LaidOut):
        raise TypeError(f"source {number} is a mix. List its sources, with their shares of it.")
    if isinstance(source, Bucketed):
        raise TypeError(f"source {number} is bucketed, and mix would undo that. Mix its Reader.")
    if driver.cursor.start.position.records:
        raise ValueError(
            f"source {number} stands in the middle of an epoch, but a mix starts each source at "
            "epoch 0. Mix first, and then call load_state_dict or seek on the mix."
        )
    return source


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


def _check_agreement(first: LaidOut, number: int, other: LaidOut) -> None:
    for name in ("batch_size", "shard"):
        ours, theirs = getattr(first.options, name), getattr(other.options, name)
        if ours != theirs:
            raise ValueError(
                f"source 0 has {name}={ours}, but source {number} has {name}={theirs}. Give all "
                f"the {name} that the mix is to have."
            )
    if first.row_length != other.row_length:
        ours, theirs = (
            f"packed to a length of {each.row_length}" if each.row_length else "not packed"
            for each in (first, other)
        )
        raise ValueError(
            f"source 0 is {ours}, but source {number} is {theirs}. Pack all to the same length. "
            "pack(length, split=False) leaves a record of that length in a row of its own."
        )
