"""Two ways from a Reader's schema to Arrow's columns: as given, or with nulls if it is inferred."""

from __future__ import annotations

import dataclasses
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fastrec._arrow.arrays import fields_of, fixed_lists, flat, in_rows, lists
from fastrec._core import Encoding
from fastrec._schema.column import Column
from fastrec._schema.column_of import column_of
from fastrec._schema.columns import Schema
from fastrec._schema.composites import Present
from fastrec._schema.inferred import FeatureSummary, InferredSchema
from fastrec._schema.ragged import Ragged, unnest
from fastrec._schema.specs import Fixed, Sequence, VarLen


class Table(Protocol):
    schema: Schema  # What to decode.

    def columns(self, batch: dict[str, Any]) -> dict[str, pa.Array]: ...


class GivenTable:
    def __init__(self, schema: Schema) -> None:
        self.schema = dataclasses.replace(schema, joins_strings=True)

    def columns(self, batch: dict[str, Any]) -> dict[str, pa.Array]:
        return fields_of(self.schema.tree, batch, fixed_lists)


class InferredTable:
    """A feature with at most one value is a scalar, and any other a list. A missing one is null.

    With `trusting`, a feature that was always there with one length is read as such, which is
    quicker, and fails on a record that differs. The columns' types are the same either way.
    """

    def __init__(self, specs: InferredSchema, largest_cell: int, *, trusting: bool) -> None:
        self._features = specs.features
        columns: list[Column] = []
        for name, seen in specs.features.items():
            if trusting and isinstance(specs[name], Fixed):
                columns.append(column_of(name, specs[name]))
                continue
            scalar = _is_scalar(seen)
            dtype = "bytes" if seen.kind == "none" else seen.kind
            if seen.is_feature_list:
                columns.append(column_of(name, Sequence(VarLen(dtype), key=seen.key)))
            else:
                columns.append(column_of(name, VarLen(dtype, max_length=1 if scalar else None)))
            if not scalar:
                there = column_of(_there(name), Present(seen.key))
                kind = Encoding.HAS_FEATURE_LIST if seen.is_feature_list else Encoding.HAS_LIST
                columns.append(dataclasses.replace(there, encoding=kind))
        self.schema = Schema(tuple(columns), True, largest_cell, joins_strings=True)

    def columns(self, batch: dict[str, Any]) -> dict[str, pa.Array]:
        return {name: _column(batch, name, seen) for name, seen in self._features.items()}


def _there(name: str) -> str:
    """The name of the output that tells a missing list from an empty one. No key decodes to it."""
    return f"{name}\udcc3\udca9"


def _is_scalar(seen: FeatureSummary) -> bool:
    return not seen.is_feature_list and (seen.lengths is None or seen.lengths[1] <= 1)


def _column(batch: dict[str, Any], name: str, seen: FeatureSummary) -> pa.Array:
    if not isinstance(leaf := batch[name], Ragged):
        return lists(leaf)
    values, splits, *inner = unnest(leaf)
    items = in_rows(flat(values), inner)
    if not _is_scalar(seen):
        return pa.LargeListArray.from_arrays(splits, items, mask=pa.array(~batch[_there(name)]))
    if len(items) == len(leaf):
        return items
    return items.take(pa.array(splits[:-1], mask=np.diff(splits) == 0))
