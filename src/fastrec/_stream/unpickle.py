"""A source from what its `as_plain` gives."""

from __future__ import annotations

import dataclasses
from typing import Any

from fastrec._stream.by_length import Bucketed, Packed
from fastrec._stream.mixed import Mixed
from fastrec._stream.planned import Selected
from fastrec._stream.protocol import Source
from fastrec._stream.records import RecordSource

_KINDS = {source.kind: source for source in (Selected, Packed, Bucketed)}


def source_from(plain: dict[str, Any]) -> Source:
    if "stream" not in plain:
        return RecordSource.from_plain(plain)
    if plain["stream"] != "mix":
        return _KINDS[plain["stream"]].from_plain(plain)
    sources = [
        dataclasses.replace(_KINDS[each["stream"]].from_plain(each), sharers=each["sharers"])
        for each in plain["sources"]
    ]
    return Mixed(tuple(sources), plain["weights"], plain["label"])
