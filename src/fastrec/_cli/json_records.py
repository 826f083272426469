"""Records as JSON, for `cat` and `head --json`."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastrec import _core
from fastrec._base.text import decode_key
from fastrec._cli.common import finite
from fastrec._messages.contents import is_garbage_key

_EMPTY_EXAMPLE_BYTES = b"\n\x12\0"  # The tags of its two maps, and a size of 0.
_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def json_array(payloads: Iterable[bytes]) -> Iterator[str]:
    """An indented array, in parts. An error leaves it open, so that nobody takes it for whole."""
    before = "[\n"
    for payload in payloads:
        record = _example(_core.contents(payload), _reversible_key) or _whole(payload)
        yield before + json.dumps([finite(record)], indent=2)[2:-2]
        before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"


def json_line(payload: bytes) -> str:
    """Stricter than `json_array`: any parser takes its keys, and no other message comes out as an
    empty Example."""
    entries = _core.contents(payload)
    record = _example(entries, _unicode_key)
    if record is None or (not entries and payload.strip(_EMPTY_EXAMPLE_BYTES)):
        record = _whole(payload)
    try:
        return _compact(record) + "\n"
    except ValueError:  # Most records have no NaN or infinity, and looking for them is slow.
        return _compact(finite(record)) + "\n"


def as_text(value: bytes) -> str | None:
    try:
        return None if b"\0" in value else value.decode()
    except UnicodeDecodeError:
        return None


def _example(entries: Any, name_of: Callable[[bytes], str | None]) -> dict[str, Any] | None:
    """None unless each entry of `_core.contents` gets a name of its own."""
    if entries is None:
        return None
    features, lists = {}, {}
    for key, is_list, timesteps in entries:
        if (name := name_of(key)) is None:
            return None
        if is_list:
            lists[name] = [_values(values) for _, values in timesteps]
        else:
            features[name] = _values(timesteps[0][1])
    distinct = len(features) + len(lists) == len(entries)
    return {"features": features, "feature_lists": lists} if distinct else None


def _whole(payload: bytes) -> dict[str, Any]:
    return {"bytes": _string(payload)}


def _values(values: Any) -> Any:
    return list(map(_string, values)) if type(values) is list else values.tolist()


def _string(value: bytes) -> Any:
    text = as_text(value)
    return {"base64": base64.b64encode(value).decode()} if text is None else text


def _reversible_key(key: bytes) -> str | None:
    return None if is_garbage_key(key) else decode_key(key)


@functools.lru_cache(maxsize=4096)
def _unicode_key(key: bytes) -> str | None:
    """jq reads all lone surrogates as one character, and so would drop one of two such keys."""
    return None if is_garbage_key(key) else key.decode("utf-8", "backslashreplace")
