"""A mix: one endless epoch, whose rows are those of its members in fixed shares."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.digests import digest
from fastrec._base.options import Options, Shard
from fastrec._engine.plans import Plans, Supply
from fastrec._order.dealing import Shares
from fastrec._order.order import Position
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.mixed_sources import EpochStarts, Source, SourcePlanner
from fastrec._rows.records import RecordRows
from fastrec._rows.rows import ENDLESS, PlannedRows, Rows
from fastrec._schema import measured
from fastrec._schema.columns import Schema

WHOLE_WEIGHT = 10**12  # What the weights add up to, but for rounding.
_MOST_EPOCHS_A_PLAN = 8  # Of a source, which may open its files for each.


class Member(NamedTuple):
    """One of the streams that were mixed."""

    rows: LaidOut | Mixed
    weight: int
    name: str | None = None
    maps: tuple[tuple[Any, ...], ...] = ()  # The fields of each Map.


class Continued(NamedTuple):
    """Where the sources stood at some row, in a mix that has gone on from another."""

    row: int = 0
    places: tuple[Position, ...] = ()
    absent: tuple[dict[str, Any], ...] = ()  # The states of sources that only earlier mixes had.


@dataclasses.dataclass(frozen=True, eq=False)
class Mixed(Rows):
    members: tuple[Member, ...]
    label: str | None  # The name of the output that tells each row's member.
    continued: Continued = Continued()  # noqa: RUF009  (It is immutable.)
    only: int | None = None  # If just this source's rows are planned, for a mix that is joined.

    kind = "mix"
    even_epochs = has_epochs = False

    @functools.cached_property
    def sources(self) -> list[Source]:
        """Those of its members, and of the mixes among them."""
        return list(self._sources())

    def _sources(self) -> Iterator[Source]:
        for number, (rows, weight, name, maps) in enumerate(self.members):
            inner = rows.sources if isinstance(rows, Mixed) else [Source(rows, None, (), 1, False)]
            for each in inner:
                path = "/".join(filter(None, [name, each.name])) or None
                yield Source(
                    each.rows,
                    path if each.name or not isinstance(rows, Mixed) else None,
                    ((self.mixing, number), *each.route),
                    each.share * weight / WHOLE_WEIGHT,
                    each.has_random_map or any(random is not None for *_, random in maps),
                )

    @functools.cached_property
    def mixing(self) -> _core.Mixing:
        return _core.Mixing([member.weight for member in self.members])

    @property
    def is_joined(self) -> bool:
        """Whether each source is read by itself. Otherwise one plan reads all into one batch."""
        some_are_windows = len({m.rows.kind == "windows" for m in self.members}) > 1
        return some_are_windows or any(
            m.maps or isinstance(m.rows, Mixed) or m.rows.has_own_batches for m in self.members
        )

    @functools.cached_property
    def pads(self) -> dict[str, Any]:
        """For each output that a source pads to its batch's longest row: the value, if all do so
        with the same, and otherwise None."""
        each = [measured.pads_of(source.rows.outputs) for source in self.sources]
        first = each[0]
        return {
            name: first[name] if all(repr(o.get(name)) == repr(pad) for o in each) else None
            for pads in each
            for name, pad in pads.items()
        }

    @property
    def _planned(self) -> list[Source]:
        return self.sources if self.only is None else [self.sources[self.only]]

    @property
    def row_length(self) -> int:  # type: ignore[override]
        return self._planned[0].rows.row_length

    @property
    def scattered(self) -> bool:
        return self.only is None or self._planned[0].rows.scattered

    @property
    def random_values(self) -> bool:
        return super().random_values or any(source.has_random_map for source in self.sources)

    @property
    def records(self) -> list[RecordRows]:
        return [records for source in self._planned for records in source.rows.records]

    def with_records(self, change: Callable[[RecordRows], RecordRows]) -> Mixed:
        members = tuple(each._replace(rows=each.rows.with_records(change)) for each in self.members)
        return self if members == self.members else dataclasses.replace(self, members=members)

    @functools.cached_property
    def options(self) -> Options:
        first = self._planned[0].rows
        threads = max((each.rows.options.threads or 0 for each in self.sources), default=0) or None
        options = first.options.replace(epochs=None, threads=threads)
        if self.only is not None:
            threads = math.ceil(options.thread_count() * self._planned[0].share)
        batch_size = 1 if first.has_own_batches else options.batch_size
        return options.replace(batch_size=batch_size, threads=threads)

    @functools.cached_property
    def decoded(self) -> list[Schema]:
        schemas = measured.alike([source.rows.decoded for source in self._planned])
        return [self._labelled(schema) for schema in schemas]

    @functools.cached_property
    def outputs(self) -> Schema:
        return self._labelled(self._planned[0].rows.outputs)

    def _labelled(self, schema: Schema) -> Schema:
        return (
            schema
            if self.label is None or self.is_joined
            else measured.with_source(schema, self.label)
        )

    # Its state

    @property
    def fingerprint(self) -> str:
        return digest(*(source.rows.fingerprint for source in self.sources)).hex()

    def facts(self, ranks: int) -> dict[str, Any]:
        ranges = any(source.rows.has_ranges(ranks) for source in self.sources)
        return {
            "stream": self.kind,
            "weights": self._weights(),
            "sources": [_facts_of(source, ranks) for source in self.sources],
            "batch_size": self.options.batch_size if ranges else None,
            "seed": self.options.seed if self.shuffled else None,
            "continued": bool(self.continued.places) or None,
            "absent": list(self.continued.absent) or None,
        }

    def _weights(self) -> list[Any]:
        """An inner mix has its own weight, and then its members'."""
        return [
            [weight / WHOLE_WEIGHT, rows._weights()]
            if isinstance(rows, Mixed)
            else weight / WHOLE_WEIGHT
            for rows, weight, *_ in self.members
        ]

    def size(self, epoch: int, ranks: int) -> int:
        return ENDLESS

    def places(self, row: int, ranks: int) -> list[Position]:
        if row < self.continued.row:
            raise ValueError(
                "this mix has gone on from a state, and does not know what came before that. Seek "
                "to a later step, or make the mix anew."
            )
        return [each.find(each.source.taken_before(row)) for each in self._starts(ranks)]

    def at(self, row: int, ranks: int, places: Sequence[Position], state: Any) -> Mixed:
        continued = Continued()
        if state.get("continued"):
            continued = Continued(row, tuple(places), tuple(state.get("absent", ())))
        mixed = (
            self if continued == self.continued else dataclasses.replace(self, continued=continued)
        )
        for starts, place in zip(mixed._starts(ranks), places, strict=True):
            starts.learn(starts.source.taken_before(row), place)
        return mixed

    @functools.cached_property
    def _starts(self) -> Callable[[int], list[EpochStarts]]:
        row, places, _ = self.continued
        known = list(zip(self.sources, places or [Position()] * len(self.sources), strict=True))
        return functools.cache(
            lambda ranks: [EpochStarts(s, ranks, s.taken_before(row), place) for s, place in known]
        )

    def as_plain(self) -> dict[str, Any]:
        rows, weights, names, maps = zip(*self.members, strict=True)
        row, places, absent = self.continued
        return {
            "stream": "mix",
            "sources": [each.as_plain() for each in rows],
            "weights": weights,
            "names": names,
            "maps": maps,
            "label": self.label,
            "continued": (row, [tuple(place) for place in places], absent),
        }

    # Reading it

    def one_source(self, number: int) -> Mixed:
        rows = dataclasses.replace(self, only=number)
        vars(rows)["_starts"] = self._starts  # What a state has taught them spares layouts.
        return rows

    def supplies(self) -> list[Supply]:
        pairs = zip(self._planned, self.decoded, strict=True)
        return [source.rows.supplies()[0]._replace(schema=schema) for source, schema in pairs]

    def planner(self, plans: Plans, epoch: int, shard: Shard, first: int, last: int) -> _Planner:
        known = list(zip(self._starts(shard[1]), self.places(first, shard[1]), strict=True))
        known = known if self.only is None else [known[self.only]]
        planner = _Planner(
            self, [SourcePlanner(n, s, plans, shard[0]) for n, (s, _) in enumerate(known)]
        )
        piped = sum(source.rows.records[0].files.any_piped for source in self.sources)
        for starts, place in known:
            if (source := starts.source).share:
                rows = source.size(place.epoch, shard[1])
                planner.records_in_a_row += source.share * max(source.rows.num_records / rows, 1)
                # Each epoch of a piped source has threads from the time that it is planned.
                sharers = piped if source.rows.records[0].files.any_piped else 1
                epochs = max(_MOST_EPOCHS_A_PLAN // sharers, 1)
                planner.most_rows = min(planner.most_rows, epochs * rows / source.share)
        planner.records_in_a_row = max(planner.records_in_a_row, 1)
        return planner


def _facts_of(source: Source, ranks: int) -> dict[str, Any]:
    rows = source.rows
    facts = rows.facts(ranks) | {"stream": rows.kind or "selection", "data": rows.fingerprint}
    if not rows.has_own_batches:
        facts |= {"batch_size": None, "drop_remainder": None}
    if rows.random_values or source.has_random_map:
        facts["seed"] = rows.options.seed
    sharers = rows.records[0].sharers if rows.front_to_back else None
    return facts | {"name": source.name, "sharers": sharers}


@dataclasses.dataclass
class _Planner:
    mixed: Mixed
    sources: list[SourcePlanner]
    records_in_a_row: float = 0.0
    most_rows: float = math.inf

    def plan(self, shares: Shares) -> PlannedRows:
        if self.mixed.only is not None:
            return self._plan_one(self.mixed.sources[self.mixed.only], shares)
        firsts, count = shares.firsts.astype(np.uint64), int(shares.counts[0])
        sources, taken = self.mixed.mixing.deal(firsts, count)
        parts = [
            part
            for source, rows in zip(self.sources, taken, strict=True)
            for part, _ in source.parts(rows.view(np.int64), shares)
        ]
        return PlannedRows(parts, sources, self._done())

    def _plan_one(self, source: Source, shares: Shares) -> PlannedRows:
        taken, counts = source.taken_in(shares.firsts, int(shares.counts[0]))
        found = list(self.sources[0].parts(taken, shares))
        if batches := [sizes for _, sizes in found if sizes is not None]:
            counts[counts != 0] = np.concatenate(batches)
        return PlannedRows(
            [part for part, _ in found], np.empty(0, np.uint32), self._done(), counts
        )

    def _done(self) -> list[int]:
        return [number for number, source in enumerate(self.sources) if source.take_epoch_end()]
