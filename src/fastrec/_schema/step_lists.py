"""How an output's timesteps lie in the lists of a record."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastrec import _core
from fastrec._base.text import quote
from fastrec._schema.column import Column, RowPartition, Varying


class StepList(NamedTuple):
    key: bytes
    is_feature_list: bool = False
    or_feature: bool = False  # With no feature list, it is the feature.
    width: int = 1  # A feature's values in a timestep, or in one item of a nested one.
    of_bytes: bool = False  # The feature is one string, whose bytes are those values.

    @property
    def own(self) -> int:
        """The list's id in an index of values."""
        return _core.list_id(self.is_feature_list, self.key)

    @property
    def other(self) -> int:
        """That of the same key in the other section of the record."""
        return _core.list_id(not self.is_feature_list, self.key)


def lists_of(column: Column) -> list[StepList]:
    """One for each key. Empty if its timesteps can be told apart only by decoding."""
    item = column.shape[column.free :]
    width = math.prod(size if isinstance(size, int) else 0 for size in item)
    if column.sequence:
        width = width if column.or_feature else 1
        return (
            [StepList(column.key, not column.repeated, column.or_feature, width)] if width else []
        )
    if width and column.encoding == _core.Encoding.LIST:
        keys = column.stacked or [column.key]
        return [StepList(key, width=width // len(keys)) for key in keys]
    if width and column.encoding == _core.Encoding.RAW and not column.compressed:
        return [StepList(column.key, width=width * column.dtype.itemsize, of_bytes=True)]
    return []


def timesteps_in(column: Column) -> Varying:
    """What its spec says of their number."""
    return column.timesteps if column.sequence else column.cell


def levels_of(column: Column) -> tuple[RowPartition, ...]:
    """Where each timestep is a list of items, or a list of those: their lengths' features."""
    return timesteps_in(column).partitions


def may_lack(column: Column) -> bool:
    """Whether a record that has none of its timesteps gets the default for each."""
    return column.sequence and bool(column.default) and not levels_of(column)


def check_cuttable(column: Column) -> None:
    levels, inner = levels_of(column), column.cell.partitions * column.sequence
    is_ragged = column.sequence and column.free and not column.cell.padded
    if (
        any(level.kind != _core.PartitionKind.ROW_LENGTHS for level in levels)
        or any(partition.key for partition in inner)
        or (levels and is_ragged)
    ):
        raise ValueError(
            f"windows cannot cut the nested rows of {quote(column.name)} into timesteps. Leave it "
            "out of the schema, or out of steps=, to have it whole in each row."
        )
