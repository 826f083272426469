"""Gives the column of a Partition its value for each file."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from fastrec._base.errors import SchemaError
from fastrec._base.text import listing, printable, quote
from fastrec._schema.column import Column
from fastrec._schema.column_of import memory_of
from fastrec._schema.dtypes import convert
from fastrec._schema.ids import ids_of
from fastrec._schema.partitions import folders_of, parsed, texts_in


def with_values(column: Column, paths: Sequence[str], first_file: int) -> Column:
    texts = [texts_in(folders_of(path)).get(column.feature) for path in paths]
    values = {text: _memory(column, text) for text in dict.fromkeys(texts)}
    return dataclasses.replace(column, by_file=tuple(map(values.get, texts)), first_file=first_file)


def _memory(column: Column, text: str | None) -> bytes | None:
    if text is None:
        return column.default[0] if column.default else None
    folder, dtype = (
        quote(f"{column.feature}={text}"),
        column.ids.spec.dtype if column.ids else column.dtype,
    )
    try:
        value = convert(parsed(text, dtype.kind), dtype)
    except ValueError:
        message = f'the folder {folder} cannot be read as {dtype}. Use Partition("bytes").'
        raise SchemaError(message, feature=column.feature) from None
    return memory_of(ids_of(column.ids, value, f"the folder {folder}") if column.ids else value)[0]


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
    with_values(column, paths, 0)  # Raises if a value does not fit.
