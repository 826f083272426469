"""Makes the outputs that bear on one feature agree, before it is written."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from fastrec._base.errors import SchemaError
from fastrec._base.text import decode_key, encode_key, quote
from fastrec._schema.column import Column
from fastrec._schema.dtypes import Array, Kind, convert
from fastrec._schema.images import Image
from fastrec._schema.ragged import Ragged, splits_of
from fastrec._write.lists import Claim, Lists, lists_of


class Written(NamedTuple):
    """What an output writes under one key."""

    output: str
    lists: Lists  # For the rows that have a value.
    present: Array | None  # Which rows those are, unless they are all.

    def row_numbers(self, rows: int) -> Array:
        return np.arange(rows) if self.present is None else np.flatnonzero(self.present)


def refusal(name: str, reason: str) -> SchemaError:
    key = decode_key(encode_key(name))
    return SchemaError(f"cannot write {quote(name)}: {reason}", feature=key)


def with_shape_lists(
    features: list[Written], claims: list[tuple[str, Claim]], rows: int
) -> list[Written]:
    """Adds the lists that hold dimensions. Those that an output gives are checked instead."""
    keys = {claim.key for _, claim in claims}
    given: dict[tuple[bytes, int], list[int]] = {
        (lists.key, row): values.tolist() if lists.kind == Kind.INT64 else []
        for feature in features
        if (lists := feature.lists).key in keys and lists.timestep_splits is None
        for row, values in zip(
            feature.row_numbers(rows).tolist(), Ragged(lists.values, lists.cell_splits), strict=True
        )
    }
    made: dict[tuple[str, bytes], dict[int, dict[int, int]]] = defaultdict(dict)
    firsts: dict[bytes, str] = {}
    for output, (key, row, position, size) in claims:
        if (key, row) in given:
            agrees = given[key, row][position : position + 1] == [size]
        else:
            sizes = made[firsts.setdefault(key, output), key].setdefault(row, {})
            agrees = sizes.setdefault(position, size) == size
        if not agrees:
            raise refusal(
                output,
                f"it needs {size:,} as element {position:,} of {quote(key)}, but another dimension "
                "or output does not agree",
            )
    return features + [_shape_list(*names, sizes, rows) for names, sizes in made.items()]


def _shape_list(output: str, key: bytes, sizes: dict[int, dict[int, int]], rows: int) -> Written:
    values = []
    numbers = sorted(sizes)
    for row in numbers:
        for position in range(len(sizes[row])):
            if position not in sizes[row]:
                raise refusal(
                    output,
                    f"no dimension says what element {position:,} of {quote(key)} is. Give the "
                    'list an output of its own, such as VarLen("int64")',
                )
            values.append(sizes[row][position])
    splits = splits_of([len(sizes[row]) for row in numbers])
    present = None if len(numbers) == rows else np.isin(np.arange(rows), numbers)
    return Written(output, Lists(key, Kind.INT64, np.array(values, np.int64), splits), present)


def with_presence(
    features: list[Written], present: Column, given: Any, columns: dict[str, Column], rows: int
) -> list[Written]:
    """Leaves a default out where a Present output is False, so that it reads back as False."""
    try:
        wanted = convert(given, np.dtype(bool))
    except ValueError as error:
        raise refusal(present.name, str(error)) from None
    if wanted.shape != (rows,):
        raise refusal(present.name, "it needs one bool for each record")
    kept, found = [], np.zeros(rows, bool)
    for feature in features:
        if feature.lists.key == present.key:
            feature = _without_defaults(feature, columns[feature.output], wanted)
            lists = feature.lists
            splits = lists.cell_splits if lists.timestep_splits is None else lists.timestep_splits
            found[feature.row_numbers(rows)] |= np.diff(splits) > 0
        kept.append(feature)
    if (found != wanted).any():
        row = int((found != wanted).argmax())
        where, key = f" in row {row:,}" if rows > 1 else "", quote(present.key)
        if wanted[row]:
            raise refusal(present.name, f"it is True{where}, but no output gives {key} a value")
        raise refusal(
            present.name, f"it is False{where}, but {key} has a value other than a default"
        )
    return kept


def _without_defaults(feature: Written, column: Column, wanted: Array) -> Written:
    """Drops the rows that are not wanted, as far as they hold what a missing one reads as."""
    is_file = isinstance(column.spec, Image)  # Which never equals its default, a level.
    if not column.default or column.sequence or is_file or wanted.all():
        return feature
    default = lists_of(column.member(0), [column.spec._default_cell()])[0][0].values
    lists, numbers = feature.lists, feature.row_numbers(len(wanted))
    cells = lists.values.reshape(len(numbers), len(default))
    same = (cells == default) | ((cells != cells) & (default != default))  # NaN is unequal to all.
    keep = wanted[numbers] | ~same.all(axis=1)
    lists = lists._replace(
        values=cells[keep].ravel(), cell_splits=lists.cell_splits[: keep.sum() + 1]
    )
    return Written(feature.output, lists, np.isin(np.arange(len(wanted)), numbers[keep]))
