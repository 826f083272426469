"""The entries of a Lookup. A process holds each vocabulary once, however many specs use it."""

from __future__ import annotations

import codecs
import hashlib
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.text import count, decode_key, literal, printable, quote, show
from fastrec._schema.dtypes import BYTES, convert

_CHUNK_BYTES = 1 << 16

_loaded: weakref.WeakValueDictionary[str, _core.Vocabulary] = weakref.WeakValueDictionary()


class Vocabulary:
    """It pickles with its entries, so another process needs no file, and cannot get other ids."""

    def __init__(self, entries: _core.Entries, path: str | None) -> None:
        self.path, self.digest = path, hashlib.sha256(entries).hexdigest()
        known = _loaded.get(self.digest)
        self.native = _core.Vocabulary(entries) if known is None else known
        _loaded[self.digest] = self.native

    def __len__(self) -> int:
        return len(self.native)

    def __repr__(self) -> str:
        return literal(self.path) if self.path else f"<{len(self):,} entries>"

    def __reduce__(self) -> tuple[Callable[..., Vocabulary], tuple[Any, ...]]:
        return from_pickle, (bytes(self.native), self.path)


def from_pickle(entries: bytes, path: str | None) -> Vocabulary:
    """Pickles name it."""
    return Vocabulary(_core.Entries(entries), path)


def vocabulary_of(given: Any, *, integers: bool) -> Vocabulary:
    path = (
        os.path.expanduser(os.fsdecode(given))
        if isinstance(given, str | bytes | os.PathLike)
        else None
    )
    try:
        entries = _listed(given, integers) if path is None else _lines_of(path, integers)
        vocabulary = Vocabulary(entries, path)
    except _core.BadEntry as bad:
        raise ValueError(_fault(path, *bad.args)) from None
    if not len(vocabulary):
        raise ValueError(
            f"{printable(path or 'the vocabulary')} has no entries. To hash all values, use Hash."
        )
    return vocabulary


def _lines_of(path: str, integers: bool) -> _core.Entries:
    if (size := os.path.getsize(path)) > _core.MOST_VOCABULARY_BYTES:
        raise ValueError(
            f"{printable(path)} has {count(size, 'byte')}, and a vocabulary must be under 4 GiB. "
            "Keep its frequent entries, and give the others oov_buckets."
        )
    with open(path, "rb") as file:
        text = file.read()
    if not _is_text(text):
        raise ValueError(
            f"{printable(path)} is not UTF-8 text. Save it as that, with one entry a line. For "
            "other bytes, pass the entries as a list."
        )
    return _core.Entries.of_lines(text, integers)


def _is_text(data: bytes) -> bool:
    chunks = (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))
    try:  # UTF-16 with no mark passes for UTF-8, but for its zeros.
        return not any("\0" in text for text in codecs.iterdecode(chunks, "utf-8"))
    except UnicodeDecodeError:
        return False


def _listed(given: Any, integers: bool) -> _core.Entries:
    is_unordered = isinstance(given, Set) and not isinstance(given, type({}.keys()))
    if is_unordered or isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise TypeError(
            f"a vocabulary is a path, or a sequence in the order of the ids, not {show(given)}. "
            "Sort a set, and list a dict's keys by their ids."
        )
    try:
        listed = np.asarray(given) if hasattr(given, "__array__") else list(given)
        values = convert(listed, np.dtype(np.int64) if integers else BYTES)
        if values.ndim != 1:
            raise ValueError(f"it has the shape {values.shape}")
    except ValueError as error:
        wanted = "integers" if integers else "strings"
        raise ValueError(
            f"the spec reads {wanted}, so the vocabulary must list those: {error}"
        ) from None
    if not integers and len(values) > 1 and all(each.endswith(b"\n") for each in values[:-1]):
        raise ValueError("the vocabulary's entries end with line breaks. Pass the file's path.")
    return _core.Entries.of_integers(values) if integers else _core.Entries.of_strings(values)


def _fault(path: str | None, cause: _core.EntryCause, text: bytes, at: int, earlier: int) -> str:
    entry = quote(decode_key(text), 80)
    if path is None:
        return f"the vocabulary has {entry} at both {earlier:,} and {at:,}. Remove one."
    line = f"line {at + 1:,} of {printable(path)}"
    if cause == _core.EntryCause.REPEATED:
        return f"{line} repeats line {earlier + 1:,}: {entry}. Remove one, which moves later ids."
    if cause == _core.EntryCause.NO_INTEGER:
        return f"{line} is {entry}, but the spec reads int64. Give each line one integer."
    return f"{line} has a carriage return within it: {entry}. End all lines in the same way."
