"""The source behind `mix`: one endless sequence of rows, whose position counts them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from fastrec import _core
from fastrec._base.digests import digest
from fastrec._base.options import Options
from fastrec._engine.plans import Plans, Supply
from fastrec._order import state as states
from fastrec._order.order import Position
from fastrec._order.steps import Stride
from fastrec._schema import measured
from fastrec._schema.columns import Schema
from fastrec._schema.tree import Tree
from fastrec._stream.draws import Draws, EpochStarts
from fastrec._stream.executed import options_of_worker
from fastrec._stream.legs import Leg, PlannedItems, leg_sizes
from fastrec._stream.planned import Selected

WHOLE_WEIGHT = 10**12  # What the weights add up to, but for rounding.
_MOST_EPOCHS_A_LEG = 8  # Of a source, which may open its files for each.


@dataclasses.dataclass(frozen=True)
class Mixed:
    """A Source; see there for the methods."""

    sources: tuple[Selected, ...]
    weights: tuple[int, ...]
    label: str | None  # The name of the output that tells each row's source.

    kind = "mix"
    identity = "mix"
    even_epochs = False

    @functools.cached_property
    def options(self) -> Options:
        asked = [source.options.threads for source in self.sources if source.options.threads]
        return self.sources[0].options.replace(epochs=None, threads=max(asked, default=None))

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
    def tree(self) -> Tree:
        return self.outputs.tree

    @property
    def fingerprint(self) -> str:
        return digest(*(source.fingerprint for source in self.sources)).hex()

    @property
    def shuffled(self) -> bool:
        return any(source.shuffled for source in self.sources)

    @property
    def random_values(self) -> bool:
        return any(source.random_values for source in self.sources)

    @property
    def constant_rows(self) -> int | None:
        policies = {p for s in self.sources for p in (s.options.on_damage, s.options.on_mismatch)}
        full = self.sources[0].row_length or "skip" not in policies
        return self.options.batch_size if full else None

    def steps_from(self, position: Position) -> NoReturn:
        raise no_epochs_error()

    def cheap_to_count(self) -> bool:
        return False

    def refreshed(self) -> Mixed:
        sources = tuple(source.refreshed() for source in self.sources)
        same = all(new is old for new, old in zip(sources, self.sources, strict=True))
        return self if same else dataclasses.replace(self, sources=sources)

    def release(self) -> None:
        for source in self.sources:
            source.release()

    def with_true_lengths(self, outputs: Collection[str]) -> Mixed:
        return dataclasses.replace(
            self, sources=tuple(s.with_true_lengths(outputs) for s in self.sources)
        )

    # The position

    @functools.cached_property
    def _mixing(self) -> _core.Mixing:
        return _core.Mixing(self.weights)

    @functools.cached_property
    def _starts(self) -> list[EpochStarts]:
        return [EpochStarts(source) for source in self.sources]

    @functools.cached_property
    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "stream": "mix",
            "weights": [w / WHOLE_WEIGHT for w in self.weights],
        }
        if self.options.world_size > 1 and any(source.has_ranges for source in self.sources):
            facts["batch_size"] = self.options.batch_size
        return facts | {"seed": self.options.seed if self.shuffled else None}

    @functools.cached_property
    def _facts_of_sources(self) -> list[dict[str, Any]]:
        return [
            source.facts()
            | {"data": source.fingerprint, "batch_size": None, "drop_remainder": None}
            | ({"seed": source.options.seed} if source.random_values else {})
            for source in self.sources
        ]

    def position_of(self, step: int, start: Position) -> Position:
        return Position(0, start.records + step * self.options.batch_size * self.options.world_size)

    def save(self, position: Position) -> dict[str, Any]:
        places = [
            starts.find(self._mixing.rows_from(number, position.records))
            for number, starts in enumerate(self._starts)
        ]
        return states.save_mix(
            position, self.fingerprint, self._facts, self._facts_of_sources, places
        )

    def load(self, state: Mapping[str, Any]) -> Position:
        position, places = states.load_mix(state, self._facts, self._facts_of_sources)
        for number, (starts, (epoch, row)) in enumerate(zip(self._starts, places, strict=True)):
            starts.learn(self._mixing.rows_from(number, position.records), epoch, row)
        return position

    def as_plain(self) -> dict[str, Any]:
        sources = [source.as_plain() | {"sharers": source.sharers} for source in self.sources]
        return {"stream": "mix", "sources": sources, "weights": self.weights, "label": self.label}

    # Reading

    def open(self, start: Position, end_epoch: int | None, stride: Stride) -> PlannedItems:
        plans = Plans(
            [
                Supply(source.records.files, source.members, schema)
                for source, schema in zip(self.sources, self.decoded, strict=True)
            ],
            self.outputs,
            options_of_worker(self.options, stride),
            row_length=self.sources[0].row_length,
            scattered=True,
        )
        return PlannedItems(plans, self._legs(plans, start.records, stride), None)

    def _legs(self, plans: Plans, start: int, stride: Stride) -> Iterator[Leg]:
        size, (rank, ranks) = self.options.batch_size, self.options.shard
        width, step = size * ranks, stride.phase
        draws = [Draws(n, starts, self._mixing, plans) for n, starts in enumerate(self._starts)]
        records_a_row, most_rows = self._rates(start)
        for records in leg_sizes():
            count = int(min(records / records_a_row / size, most_rows / width / stride.every)) + 1
            steps = step + stride.every * np.arange(count)
            step += stride.every * count
            firsts = (start + steps * width + rank * size).astype(np.uint64)
            sources, drawn = self._mixing.deal(firsts, size)
            parts = [
                part
                for source, its in zip(draws, drawn, strict=True)
                for part in source.parts(its.view(np.int64))
            ]
            yield Leg(
                plans.make(parts, np.full(count, size), sources),
                parts,
                0,
                (-(-start // width) + steps).tolist(),
                (start + (steps + 1) * width).tolist(),
                sources_done=[n for n, source in enumerate(draws) if source.take_epoch_end()],
            )

    def _rates(self, start: int) -> tuple[float, float]:
        """The records in a row on average, and the most rows of all ranks that a leg may span."""
        records, most = 0.0, float("inf")
        piped = [source.records.files.any_piped for source in self.sources]
        for number, source, weight in zip(itertools.count(), self.sources, self.weights):
            if share := weight / WHOLE_WEIGHT:
                epoch, _ = self._starts[number].find(self._mixing.rows_from(number, start))
                records += share * max(source.size / source.rows_in(epoch), 1)
                # Each epoch of a piped source has threads from the time that it is planned.
                epochs = max(_MOST_EPOCHS_A_LEG // (sum(piped) if piped[number] else 1), 1)
                most = min(most, epochs * source.rows_in(epoch) / share)
        return records, most


def no_epochs_error() -> TypeError:
    return TypeError(
        "a mix is endless and has no epochs: each of its sources has its own. Count your steps, "
        "and resume with a state or with seek(step)."
    )
