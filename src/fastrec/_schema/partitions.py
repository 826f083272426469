"""Columns that Spark, Hive and pyarrow keep in the names of folders, as in day=3/part-0."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from fastrec._base.text import encode_key

FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # Not "007", which would merge with "7".
_NULL = "__HIVE_DEFAULT_PARTITION__"


def folders_of(path: str) -> list[str]:
    if "://" in path:  # Of "simplecache::zip://day=3/a::s3://bucket/b.zip", the first with a path.
        path = next(link for link in path.split("::") if "://" in link)
    elif "/../" in path:
        path = os.path.join(os.path.realpath(os.path.dirname(path)), "")
    return path.split("/")[:-1]


def texts_in(folders: Iterable[str]) -> dict[str, str | None]:
    """By key, with None for a null. Of two folders with one key, the inner counts."""
    from urllib.parse import unquote  # It is slow to import.

    found = filter(None, map(FOLDER.fullmatch, folders))
    unescape = functools.partial(unquote, errors="surrogateescape")
    return {unescape(each[1]): None if each[2] == _NULL else unescape(each[2]) for each in found}


def partitions_of(paths: Sequence[str]) -> list[dict[str, int | bytes | None]]:
    """For each file, those of the folders right above it, and of any that not all files are in.

    A key has integers if all its values are such, and else strings.
    """
    above = [folders_of(path) for path in paths]
    shared = set.intersection(*map(set, above))
    texts = []
    for folders in above:
        nearest = set(itertools.takewhile(FOLDER.fullmatch, reversed(folders)))
        texts.append(texts_in(f for f in folders if f in nearest or f not in shared))
    strings = {key for each in texts for key, text in each.items() if not _is_integer_or_null(text)}
    return [
        {
            key: text if text is None else (encode_key if key in strings else int)(text)
            for key, text in each.items()
        }
        for each in texts
    ]


def _is_integer_or_null(text: str | None) -> bool:
    return text is None or bool(_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63)


def parsed(text: str, kind: str) -> Any:
    """As a value of that kind of numpy dtype. Raises ValueError."""
    if kind == "O":
        return encode_key(text)
    if kind == "b" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kind == "b" or "_" in text:  # Python would read "2024_01" as a number.
        raise ValueError
    return int(text) if kind in "iu" else float(text)
