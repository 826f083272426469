"""A scan whose batches depend on the data alone, so that all ranks and runs get the same."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from fastrec._rows.records import RecordRows
from fastrec._schema.columns import Schema
from fastrec._stream.driver import Driver
from fastrec._stream.map import Map
from fastrec._stream.passes import Batches

_MOST_ROWS, _BATCH_BYTES = 4096, 1 << 20


class Scanner:
    """Reads the rows by another schema."""

    def __init__(self, rows: RecordRows, schema: Schema) -> None:
        self.record_bytes = _record_bytes(rows)
        decoded = sum(
            column.dtype.itemsize * math.prod(filter(None, column.output.shape))
            for column in schema.columns
        )
        fitting = _BATCH_BYTES / max(self.record_bytes, decoded, 1)
        self.batch_size = min(1 << int(math.log2(max(fitting, 1))), _MOST_ROWS)
        if any(map(_has_own_shape, schema.columns)):
            self.batch_size = 1
        self.steps = -(-rows.num_records // self.batch_size)
        rows = dataclasses.replace(rows.in_order(batch_size=self.batch_size), schema=schema)
        self._driver = Driver.of(rows)

    def batches(
        self, step: int = 0, function: Callable[[Any], Any] | None = None, threads: int = 1
    ) -> Batches:
        """From that step on, through the function."""
        driver = self._driver.with_map(Map(function, threads)) if function else self._driver
        start = driver.cursor.dealer.position_of(step, driver.cursor.start.position)
        return Batches(driver.pass_from(start))


def _record_bytes(rows: RecordRows) -> float:
    return sum(rows.files.sizes) / max(rows.files.num_records, 1)


def _has_own_shape(column: Any) -> bool:
    """Whether the records set a shape, in which those of a batch might disagree."""
    is_set = not all(isinstance(size, int) for size in column.shape)
    return is_set and not column.cell.padded
