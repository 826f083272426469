"""Encodes one record: in the core if its values are ordinary, and as a batch of one if not."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastrec import _core
from fastrec._schema.columns import Column, Schema
from fastrec._schema.tree import flatten_dicts
from fastrec._write.encode import encode_rows, may_be_left_out
from fastrec._write.history import KeyHistory


class DictEncoder:
    def __init__(self, schema: Schema | None, history: KeyHistory) -> None:
        self._schema = schema
        self._history = history
        self._native = None
        if schema is None:
            self._native = _core.DictEncoder(None, history.settled)
        elif _is_plain(schema):
            specs = [(c.name, c.key, c.kind, c.shape, may_be_left_out(c)) for c in schema.columns]
            self._native = _core.DictEncoder(specs, history.settled)

    def encode(self, record: Mapping[str, Any]) -> bytes:
        """A framed Example."""
        if self._native and (framed := self._native.encode(record)):
            return framed
        flat = flatten_dicts(record)
        if self._native and (framed := self._native.encode(flat)):
            return framed
        row = {name: [value] for name, value in flat.items() if value is not None}
        return encode_rows(row, self._schema, 1, self._history)


def _is_plain(schema: Schema) -> bool:
    keys = {column.key for column in schema.columns}
    return len(keys) == len(schema.columns) and all(map(_is_plain_column, schema.columns))


def _is_plain_column(column: Column) -> bool:
    """Whether it is one list of values in the list's own dtype, with only a shape to check."""
    return (
        isinstance(column.name, str)
        and column.is_one_list
        and not column.sequence
        and column.cell.max_length is None
        and column.dtype.name in ("int64", "float32", "object")
    )
