"""A row for each timestep of each record, or for a few."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._engine.excerpting import Excerpting
from fastrec._engine.plans import Supply
from fastrec._engine.step_counts import Timesteps, timesteps_of
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.records import RecordRows
from fastrec._schema import step_lists
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.excerpts import Excerpts, WindowArguments
from fastrec._schema.ragged import splits_of


@dataclasses.dataclass(frozen=True, eq=False)
class Windowed(LaidOut):
    of: RecordRows
    arguments: WindowArguments

    kind = "windows"
    even_epochs = expands = True
    row_length = 0

    @property
    def records(self) -> list[RecordRows]:
        return [self.of]

    def with_records(self, change: Callable[[RecordRows], RecordRows]) -> Windowed:
        records = change(self.of)
        return self if records is self.of else dataclasses.replace(self, of=records)

    @functools.cached_property
    def _timesteps(self) -> Timesteps:
        steps = {
            at: step_lists.may_lack(column) and not self.arguments.comes_whole(column)
            for at, column in enumerate(self.of.schema.columns)
            if column.output.name in self.arguments.steps
        }
        return timesteps_of(self.of.files, self.of.schema, steps, self.record_numbers)

    @functools.cached_property
    def _excerpts(self) -> Excerpts:
        """Only nested outputs have shapes that the records decide."""
        steps = [c for c in self.of.schema.columns if c.output.name in self.arguments.steps]
        sizes = self._timesteps.sizes if any(map(step_lists.levels_of, steps)) else {}
        return Excerpts(self.of.schema, self.arguments, sizes)

    @property
    def decoded(self) -> Schema:
        return self._excerpts.schema

    @functools.cached_property
    def _margins(self) -> tuple[int, int]:
        """The timesteps at a record's start and end at which some offset is outside it."""
        if self.arguments.edge != "drop" and not self.arguments.per_record:
            return 0, 0
        offsets = [0, *(offset for each in self.arguments.offsets.values() for offset in each)]
        return -min(offsets), max(offsets)

    def _weights(self) -> Array:
        lengths, per_record = self._timesteps.lengths.astype(np.int64), self.arguments.per_record
        rows = (lengths - sum(self._margins) * (self.arguments.edge == "drop")).clip(0)
        return np.asarray((rows > 0) * per_record if per_record else rows)

    @functools.cached_property
    def _starts(self) -> Array:
        """The rows before each record, and then all."""
        if not (rows := self._weights()).any():
            raise ValueError(
                f'with edge="drop" a row needs {sum(self._margins) + 1:,} timesteps, but no record '
                f'has more than {self._timesteps.lengths.max():,}. Use edge="repeat" or "wrap", or '
                "nearer offsets."
            )
        return splits_of(rows).view(np.uint64)

    def size(self, epoch: int, ranks: int) -> int:
        return int(self._starts[-1])

    def _layout(self, order: _core.EpochOrder) -> _core.Layout:
        lengths, per_record = self._timesteps.lengths, self.arguments.per_record or 0
        return _core.Windows(order, lengths, self._starts, *self._margins, per_record)

    @functools.cached_property
    def _checksum(self) -> str:
        return f"{zlib.crc32(self._timesteps.lengths.data):08x}"

    def facts(self, ranks: int) -> dict[str, Any]:
        """Other offsets leave the rows as they are, unless they move the margins."""
        return super().facts(ranks) | {
            "per_record": self.arguments.per_record,
            "margins": list(self._margins) if any(self._margins) else None,
            "edge": "drop" if self.arguments.edge == "drop" and any(self._margins) else None,
            "lengths": self._checksum,
        }

    def supplies(self) -> list[Supply]:
        excerpting = Excerpting(self._excerpts.cuts, self._timesteps.indexes, self.of.schema)
        return [supply._replace(excerpting=excerpting) for supply in super().supplies()]

    def as_plain(self) -> dict[str, Any]:
        return self.of.as_plain() | {"stream": self.kind, "arguments": vars(self.arguments)}
