"""Rows from what their `as_plain` gives."""

from __future__ import annotations

from typing import Any

from fastrec._order.order import Position
from fastrec._rows.by_length import Bucketed, Packed
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.mixed import Continued, Member, Mixed
from fastrec._rows.records import RecordRows
from fastrec._rows.windows import Windowed
from fastrec._schema.excerpts import WindowArguments


def rows_from(plain: dict[str, Any]) -> LaidOut | Mixed:
    if plain.get("stream") != "mix":
        return _laid_out(plain)
    more = [plain[key] for key in ("weights", "names", "maps") if key in plain]
    members = tuple(map(Member, map(rows_from, plain["sources"]), *more))
    row, places, absent = plain.get("continued", Continued())
    continued = Continued(row, tuple(Position(*place) for place in places), absent)
    return Mixed(members, plain["label"], continued)


def _laid_out(plain: dict[str, Any]) -> LaidOut:
    records = RecordRows.from_plain(plain)
    if plain.get("stream") == "windows":
        return Windowed(records, WindowArguments(**plain["arguments"]))
    kind: Any = {"pack": Packed, "bucket": Bucketed}.get(plain.get("stream", ""))
    return kind(records, **plain["arguments"]) if kind else records
