"""Which records a function keeps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fastrec._base.progress import progress
from fastrec._base.text import listing, quote, show
from fastrec._derive.scanning import Scanner
from fastrec._rows.records import RecordRows
from fastrec._schema.columns import Batch, Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.specs import OutputSpec, RecordNumber
from fastrec._schema.tree import flatten_dicts, named_leaves

_NUMBER = "fastrec.filter.number"  # It tells which records have been skipped.


def mask_of(
    rows: RecordRows, function: Callable[[Batch], Any], outputs: Iterable[str] | None
) -> Array:
    if not callable(function):
        raise TypeError(
            f"filter needs a function of a batch, not {show(function)}. For a mask, use select."
        )
    specs = rows.specs if outputs is None else _only(rows.specs, outputs)
    schema = Schema.of({**specs, _NUMBER: RecordNumber()}, largest_cell=rows.schema.largest_cell)
    # A mask needs no order, and any files can be read in their own.
    selection = rows.selection
    order = None if selection is None or selection.in_file_order else selection.members.argsort()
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


def _only(specs: Mapping[str, Any], outputs: Iterable[str]) -> dict[str, Any]:
    """The specs at these paths or under them, and those that they tell of."""
    flat, wanted = flatten_dicts(specs), [outputs] if isinstance(outputs, str) else list(outputs)
    kept = set()
    for name in wanted:
        if not (found := [path for path in flat if f"{path}/".startswith(f"{name}/")]):
            raise ValueError(
                f"there is no output {show(name)}. Choose among {listing(map(quote, flat))}."
            )
        kept.update(found)
    for path in list(kept):
        if isinstance(spec := flat[path], OutputSpec):
            kept |= {spec.name, path[: path.rfind("/") + 1] + spec.name}

    def pruned(nested: Mapping[str, Any], above: str) -> dict[str, Any]:
        branches = {
            name: pruned(spec, f"{above}{name}/") if isinstance(spec, Mapping) else spec
            for name, spec in nested.items()
            if isinstance(spec, Mapping) or f"{above}{name}" in kept
        }
        return {name: spec for name, spec in branches.items() if not isinstance(spec, dict) or spec}

    return pruned(specs, "")
