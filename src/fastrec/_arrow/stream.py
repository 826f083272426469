"""A Reader's rows as a stream of Arrow record batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import cast

import pyarrow as pa

from fastrec import _core
from fastrec._arrow.arrays import check_outputs
from fastrec._arrow.tables import GivenTable, InferredTable, Table
from fastrec._base.errors import SchemaError
from fastrec._base.options import EVERYTHING, Options
from fastrec._base.text import quote
from fastrec._engine.execution import for_scan
from fastrec._engine.inference import infer_from_all
from fastrec._engine.scan import Scan
from fastrec._order.order import Position
from fastrec._order.steps import EVERY_STEP
from fastrec._rows.records import RecordRows
from fastrec._schema.columns import Batch, Schema
from fastrec._schema.inferred import InferredSchema
from fastrec._schema.tree import leaves
from fastrec._stream.dealer import Dealer
from fastrec._stream.driver import Driver
from fastrec._stream.passes import open_items

_MOST_ROWS = 1 << 16
_BATCH_BYTES = 4 << 20


def record_batches(
    driver: Driver, *, exhaustive: bool = False
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The whole of the epoch that the reader is in. Moves nothing, and reads only when asked.

    Args:
        exhaustive: Infer the schema from all records, where the reader has gone by a sample.
    """
    driver.cursor.refresh()
    rows = _Rows(cast(RecordRows, driver.rows), driver.cursor.start.position.epoch, exhaustive)
    return rows.arrow_schema, iter(rows)


def arrow_stream(driver: Driver) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(*record_batches(driver))


class _Rows:
    def __init__(self, records: RecordRows, epoch: int, exhaustive: bool) -> None:
        self._records, self._epoch = records, epoch
        options, schema = records.options, records.schema
        self._table: Table = GivenTable(schema)
        self._quick_table: Table | None = None
        if schema.inferred and isinstance(specs := records.specs, InferredSchema):
            specs = infer_from_all(records.files) if exhaustive and not specs.complete else specs
            self._table = InferredTable(specs, schema.largest_cell, trusting=False)
            if options.on_damage == options.on_mismatch == "raise":
                self._quick_table = InferredTable(specs, schema.largest_cell, trusting=True)
        check_outputs(schema := self._table.schema)
        nothing, _ = _core.decode((), schema.native, Options().skips())
        try:
            self.arrow_schema = pa.record_batch(self._table.columns(schema.finish(nothing))).schema
        except UnicodeEncodeError as error:
            raise ValueError(
                f"Arrow's names are UTF-8, and the key {quote(error.object)} is not. Give the "
                "Reader a schema that has it under another name, with key=."
            ) from None

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if not self._may_rebatch():
            yield from self._converted(self._table, self._own_batches())
            return
        done = 0
        if table := self._quick_table:
            try:
                for batch in self._converted(table, self._scanned(table.schema, 0)):
                    done += batch.num_rows
                    yield batch
                return
            except SchemaError:
                pass  # Perhaps only a feature is missing. If it is worse, it will be met again.
        yield from self._converted(self._table, self._scanned(self._table.schema, done))

    def _converted(self, table: Table, batches: Iterator[Batch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            columns = list(table.columns(batch).values())
            yield pa.RecordBatch.from_arrays(columns, schema=self.arrow_schema)

    def _may_rebatch(self) -> bool:
        """Whether the rows are all records in file order, and owe nothing to their batch."""
        source, options = self._records, self._records.options
        whole = source.selection is None and options.world_size == 1 and not options.drop_remainder
        shaped_by_batch = any(None in out.shape[1:] for out in leaves(self._table.schema.tree))
        return whole and not source.shuffled and not shaped_by_batch

    def _scanned(self, schema: Schema, lead: int) -> Iterator[Batch]:
        files = self._records.files
        batches = Scan(
            files.files,
            schema,
            for_scan(schema, files.options, _MOST_ROWS, _BATCH_BYTES),
            lead=lead,
            batch_bytes=_BATCH_BYTES,
            whole=True,
            labels=files.labels(schema, self._epoch),
        )
        return map(schema.finish, batches)

    def _own_batches(self) -> Iterator[Batch]:
        rows = dataclasses.replace(self._records, schema=self._table.schema)
        dealer = Dealer(rows, rows.options.shard or EVERYTHING)
        items = open_items(dealer, Position(self._epoch), self._epoch + 1, EVERY_STEP)
        try:
            while (item := items.next()) is not None:
                yield item.batch
        finally:
            items.close()
