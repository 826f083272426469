"""Gives the column of a Partition its value for each file."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from fastrec._base.errors import SchemaError
from fastrec._base.text import listing, printable, quote
from fastrec._schema.column import Column
from fastrec._schema.column_of import memory_of
from fastrec._schema.dtypes import convert
from fastrec._schema.partitions import folders_of, texts_in, value_in


def with_values(column: Column, paths: Sequence[str], first_file: int) -> Column:
    folders = [path.partition("::")[0].rpartition("/")[0] + "/" for path in paths]
    values = {folder: _memory(column, folder) for folder in dict.fromkeys(folders)}
    return dataclasses.replace(
        column, by_file=tuple(map(values.get, folders)), first_file=first_file
    )


def _memory(column: Column, folder: str) -> bytes | None:
    try:
        if (value := value_in(folder, column.feature, column.dtype.kind)) is None:
            return column.default[0] if column.default else None
        return memory_of(convert(value, column.dtype))[0]
    except ValueError as error:
        raise SchemaError(
            f"{printable(folder)}: {quote(column.name)} cannot be read as {column.dtype}: {error}. "
            'Use another dtype, such as Partition("bytes").',
            feature=column.feature,
        ) from None


def check_partition(column: Column, paths: Sequence[str]) -> None:
    """Raises unless some file has the key, and all values fit."""
    keys = {key for path in paths for key in texts_in(folders_of(path))}
    if paths and column.feature not in keys:
        raise SchemaError(
            f"no folder above {printable(paths[0])} is named {quote(column.feature + '=...')}. "
            + (
                f"Give the Partition key={listing(map(quote, sorted(keys)), 'or')}."
                if keys
                else "For a feature of the records, use Fixed."
            ),
            feature=column.feature,
        )
    with_values(column, paths, 0)
