"""Which records a function keeps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastrec._base.progress import progress
from fastrec._base.text import show
from fastrec._derive.scanning import Scanner
from fastrec._rows.records import RecordRows
from fastrec._schema.choosing import specs_for
from fastrec._schema.columns import Batch, Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.specs import RecordNumber
from fastrec._schema.tree import named_leaves

_NUMBER = "fastrec.filter.number"  # It tells which records have been skipped.


def mask_of(
    rows: RecordRows, function: Callable[[Batch], Any], outputs: Iterable[str] | None
) -> Array:
    if not callable(function):
        raise TypeError(
            f"filter needs a function of a batch, not {show(function)}. For a mask, use select."
        )
    specs = rows.specs if outputs is None else specs_for(rows.specs, outputs)
    schema = Schema.of({**specs, _NUMBER: RecordNumber()}, largest_cell=rows.schema.largest_cell)
    # A mask needs no order, and any files can be read in their own.
    selection = rows.selection
    order = (
        None if selection is None or selection.in_file_order else selection.record_numbers.argsort()
    )
    if selection is not None and order is not None:
        rows = rows.selected(selection.select(order))
    scanner, mask = Scanner(rows, schema), np.zeros(rows.num_records, bool)
    with progress("Filtering") as report:
        for step, batch in enumerate(scanner.batches()):
            numbers = batch.pop(_NUMBER)
            if order is not None:
                numbers = order[numbers]
                for name, leaf in named_leaves(batch):
                    if name in schema.numbered:
                        leaf[:] = numbers
            if len(numbers):
                mask[numbers] = _checked(function(batch), len(numbers))
            report(step / scanner.steps)
    return mask


def _checked(result: Any, rows: int) -> Array:
    kept = np.asarray(result)
    if (kept.dtype, kept.shape) != (np.dtype(bool), (rows,)):
        raise ValueError(
            f"filter's function gets a batch, and must return a bool for each of its {rows:,} "
            f"rows, not {kept.dtype} of shape {kept.shape}. An example: "
            'lambda batch: batch["label"] != 3.'
        )
    return kept
