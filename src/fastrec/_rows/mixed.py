"""A mix: one endless epoch, whose rows are those of its sources in fixed shares."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.digests import digest
from fastrec._base.options import Options, Shard
from fastrec._engine.plans import Plans, Supply
from fastrec._order.order import Position
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.mixed_sources import EpochStarts, SourcePlanner
from fastrec._rows.records import RecordRows
from fastrec._rows.rows import ENDLESS, PlannedRows, Rows
from fastrec._schema import measured
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array

WHOLE_WEIGHT = 10**12  # What the weights add up to, but for rounding.
_MOST_EPOCHS_A_PLAN = 8  # Of a source, which may open its files for each.


@dataclasses.dataclass(frozen=True, eq=False)
class Mixed(Rows):
    sources: tuple[LaidOut, ...]
    weights: tuple[int, ...]
    label: str | None  # The name of the output that tells each row's source.

    kind = "mix"
    even_epochs = has_epochs = False
    scattered = True

    @property
    def row_length(self) -> int:  # type: ignore[override]
        return self.sources[0].row_length

    @property
    def records(self) -> list[RecordRows]:
        return [records for source in self.sources for records in source.records]

    def with_records(self, change: Callable[[RecordRows], RecordRows]) -> Mixed:
        sources = tuple(source.with_records(change) for source in self.sources)
        return self if sources == self.sources else dataclasses.replace(self, sources=sources)

    @functools.cached_property
    def options(self) -> Options:
        asked = [source.options.threads for source in self.sources if source.options.threads]
        threads = max(asked, default=None)
        return self.sources[0].options.replace(epochs=None, threads=threads)

    @functools.cached_property
    def decoded(self) -> list[Schema]:
        schemas = measured.alike([source.decoded for source in self.sources])
        return [self._labelled(schema) for schema in schemas]

    @functools.cached_property
    def outputs(self) -> Schema:
        return self._labelled(self.sources[0].outputs)

    def _labelled(self, schema: Schema) -> Schema:
        return schema if self.label is None else measured.with_source(schema, self.label)

    @property
    def fingerprint(self) -> str:
        return digest(*(source.fingerprint for source in self.sources)).hex()

    def facts(self, ranks: int) -> dict[str, Any]:
        ranges = any(source.has_ranges(ranks) for source in self.sources)
        return {
            "stream": self.kind,
            "weights": [weight / WHOLE_WEIGHT for weight in self.weights],
            "sources": [
                source.facts(ranks)
                | {"stream": source.kind or "selection", "data": source.fingerprint}
                | {"batch_size": None, "drop_remainder": None}
                | ({"seed": source.options.seed} if source.random_values else {})
                for source in self.sources
            ],
            "batch_size": self.options.batch_size if ranges else None,
            "seed": self.options.seed if self.shuffled else None,
        }

    def size(self, epoch: int, ranks: int) -> int:
        return ENDLESS

    def places(self, row: int, ranks: int) -> list[Position]:
        starts = enumerate(self._starts(ranks))
        return [each.find(self._mixing.rows_from(number, row)) for number, each in starts]

    def note_places(self, row: int, ranks: int, places: Sequence[Position]) -> None:
        for number, (starts, place) in enumerate(zip(self._starts(ranks), places, strict=True)):
            starts.learn(self._mixing.rows_from(number, row), place)

    @functools.cached_property
    def _mixing(self) -> _core.Mixing:
        return _core.Mixing(self.weights)

    @functools.cached_property
    def _starts(self) -> Callable[[int], list[EpochStarts]]:
        sources = self.sources
        return functools.cache(lambda ranks: [EpochStarts(source, ranks) for source in sources])

    def supplies(self) -> list[Supply]:
        pairs = zip(self.sources, self.decoded, strict=True)
        return [source.supplies()[0]._replace(schema=schema) for source, schema in pairs]

    def planner(self, plans: Plans, epoch: int, shard: Shard, first: int, last: int) -> _Planner:
        starts = enumerate(self._starts(shard[1]))
        sources = [SourcePlanner(n, each, self._mixing, plans, shard[0]) for n, each in starts]
        planner = _Planner(self._mixing, sources)
        piped = [records.files.any_piped for records in self.records]
        places = self.places(first, shard[1])
        for source, weight, place, is_piped in zip(
            self.sources, self.weights, places, piped, strict=True
        ):
            if share := weight / WHOLE_WEIGHT:
                rows = source.size(place.epoch, shard[1])
                planner.records_in_a_row += share * max(source.num_records / rows, 1)
                # Each epoch of a piped source has threads from the time that it is planned.
                epochs = max(_MOST_EPOCHS_A_PLAN // (sum(piped) if is_piped else 1), 1)
                planner.most_rows = min(planner.most_rows, epochs * rows / share)
        return planner

    def as_plain(self) -> dict[str, Any]:
        sources = [source.as_plain() for source in self.sources]
        return {"stream": "mix", "sources": sources, "weights": self.weights, "label": self.label}


@dataclasses.dataclass
class _Planner:
    mixing: _core.Mixing
    sources: list[SourcePlanner]
    records_in_a_row: float = 0.0
    most_rows: float = math.inf

    def plan(self, firsts: Array, counts: Array) -> PlannedRows:
        sources, taken = self.mixing.deal(firsts.astype(np.uint64), int(counts[0]))
        parts = [
            part
            for source, rows in zip(self.sources, taken, strict=True)
            for part in source.parts(rows.view(np.int64))
        ]
        done = [number for number, source in enumerate(self.sources) if source.take_epoch_end()]
        return PlannedRows(parts, sources, done)
