"""Wording that messages share. Text from a file passes through `quote` or `printable`."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable

LONGEST_VALUE = 200  # In characters, of a key or an argument in a message.
SCREEN_CHARACTERS, SCREEN_LINES = 1920, 24
_LONGEST_LINE = 900


def decode_key(key: bytes) -> str:
    """A feature's key as text. Bytes that are not UTF-8 survive the way back."""
    return key.decode("utf-8", "surrogateescape")


def encode_key(key: str | bytes) -> bytes:
    return key if isinstance(key, bytes) else key.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """The text with an escape for everything that a terminal would not simply show."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(text: str | bytes, limit: int | None = LONGEST_VALUE) -> str:
    """A Python string literal in double quotes, cut short after `limit` characters."""
    if isinstance(text, bytes):
        text = decode_key(text)
    more = "..." if limit is not None and len(text) > limit else ""
    return '"' + printable(text[:limit].replace("\\", "\\\\").replace('"', '\\"')) + '"' + more


def literal(text: str | bytes) -> str:
    """All of the text as a string literal, for code: a spec's `repr`, or a printed schema."""
    return quote(text, None)


class _Brief(reprlib.Repr):
    """Looks at only the start of a large container."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxstring = self.maxother = LONGEST_VALUE

    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to print more than 4,300 digits."""
        return repr(x) if x.bit_length() <= 256 else f"<an integer of {x.bit_length():,} bits>"

    def repr_bytes(self, x: bytes, level: int) -> str:
        return repr(x[: self.maxstring + 1])


def show(value: object, limit: int = LONGEST_VALUE) -> str:
    """`repr` for messages: one line of about `limit` characters at most, whatever the value."""
    return shorten(printable(" ".join(map(str.strip, _Brief().repr(value).split("\n")))), limit)


def shorten(text: str, limit: int = LONGEST_VALUE) -> str:
    """Leaves out the middle, since both ends of a path or a sentence tell the most."""
    if len(text) <= limit:
        return text
    kept = (limit - 3) // 2
    return f"{text[:kept]}...{text[-kept:]}"


def fit_screen(message: str) -> str:
    """The message, without the middle of whatever makes it longer than a screen."""
    lines = message.split("\n")
    if len(lines) > SCREEN_LINES:
        kept = (SCREEN_LINES - 1) // 2
        lines[kept:-kept] = ["..."]
    if len(message) > SCREEN_CHARACTERS:
        lines = [shorten(line, _LONGEST_LINE) for line in lines]
    return shorten("\n".join(lines), SCREEN_CHARACTERS)


def count(number: int, noun: str) -> str:
    """As in "1 record" and "2,000 records"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[str], last: str = "and", limit: int = 8) -> str:
    """As in "a, b and c"."""
    words = list(items)
    if len(words) > limit:
        words[limit:] = [f"{len(words) - limit:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def location(path: str | None, record: int | None, offset: int | None) -> str:
    """As in "train.tfrecord, record 17 (byte 209,304)"."""
    if path is None:
        return f"record {record:,}"
    return f"{printable(path)}, record {record:,} (byte {offset:,})"
