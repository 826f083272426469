"""Rows from what their `as_plain` gives."""

from __future__ import annotations

from typing import Any

from fastrec._rows.by_length import Bucketed, Packed
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.mixed import Mixed
from fastrec._rows.records import RecordRows
from fastrec._rows.rows import Rows


def rows_from(plain: dict[str, Any]) -> Rows:
    if plain.get("stream") == "mix":
        return Mixed(tuple(map(_laid_out, plain["sources"])), plain["weights"], plain["label"])
    return _laid_out(plain)


def _laid_out(plain: dict[str, Any]) -> LaidOut:
    records = RecordRows.from_plain(plain)
    kind: Any = {"pack": Packed, "bucket": Bucketed}.get(plain.get("stream", ""))
    return kind(records, **plain["arguments"]) if kind else records
