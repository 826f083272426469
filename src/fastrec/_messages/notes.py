"""What is worth saying about a feature's values, beyond their kind and range."""

from __future__ import annotations

from collections import Counter
from typing import Any

from fastrec._base.text import listing
from fastrec._messages import contents
from fastrec._schema.dtypes import Kind

_HINTS = {"TensorProto": ": see fastrec.Tensor", "binary": ": see fastrec.Raw"}


def note_on(tally: dict[str, Any], kind: Kind) -> str:
    """`tally` is one of a Survey's, and `kind` the most frequent in it."""
    notes = []
    if others := [other.dtype_name for other in Kind if tally["lists"][other] and other != kind]:
        notes.append(f"also {listing(others)} in some records")
    elif tally["formats"]:
        notes.append(_formats(tally["formats"]))
    if tally["nans"]:
        notes.append(f"{tally['nans']:,} NaN")
    if tally["infinities"]:
        notes.append(f"{tally['infinities']:,} infinite")
    return ", ".join(notes)


def _formats(samples: dict[str, tuple[int, bytes]]) -> str:
    values: Counter[str] = Counter()
    for name, (number, start) in samples.items():
        values[_confirmed(name, start)] += number
    if "binary" in values:  # Some short arrays look like text.
        values["binary"] += values.pop("text", 0)
    if len(values) > 1:
        return "mixed: " + listing(f"{number:,} {name}" for name, number in values.most_common())
    [name] = values
    return name + _HINTS.get(name, "")


def _confirmed(name: str, start: bytes) -> str:
    """The core neither inflates nor decodes, so its guess is tried on the first value."""
    if name != "text" and (name not in contents.COMPRESSIONS or contents.encoding_of(start)):
        return name
    text = start.decode("utf-8", "replace").removesuffix("\ufffd")  # It may end inside a letter.
    return "text" if "\ufffd" not in text and "".join(text.split()).isprintable() else "binary"
