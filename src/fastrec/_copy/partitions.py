"""Columns that Spark, Hive and pyarrow keep in the names of folders, as in year=2024/part-0."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from fastrec._base.text import printable, quote
from fastrec._files.file import File

_FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # Not "007", which would merge with "7".
_NULL = "__HIVE_DEFAULT_PARTITION__"


class Partition(NamedTuple):
    """A column's value in all rows of one file."""

    key: str
    value: int | bytes | None


def partitions_of(files: Sequence[File]) -> list[list[Partition]]:
    """For each file, those of the folders right above it, and of any that not all files are in.

    A key has integers if all its values are such, and else strings.
    """
    paths = [_folders(file) for file in files]
    shared = set.intersection(*map(set, paths))
    texts = []
    for folders in paths:
        nearest = set(itertools.takewhile(_FOLDER.fullmatch, reversed(folders)))
        matches = (_FOLDER.fullmatch(f) for f in folders if f in nearest or f not in shared)
        texts.append([(unquote(match[1]), match[2]) for match in matches if match])
    strings = {key for each in texts for key, text in each if not _is_integer_or_null(text)}
    return [[Partition(key, _value(text, key in strings)) for key, text in each] for each in texts]


def refuse_partitioned_records(files: Sequence[File]) -> None:
    """Records are copied as they are, so nothing would tell those of two partitions apart."""
    found = [{name for name in _folders(file) if _FOLDER.fullmatch(name)} for file in files]
    for file, folders in zip(files, found, strict=True):
        if differing := folders ^ found[0]:
            raise ValueError(
                f"{printable(files[0].name)} and {printable(file.name)} are in different "
                f"partitions, and a copy of their records would lose {quote(max(differing))}. "
                "Copy each partition's folder on its own."
            )


def _folders(file: File) -> list[str]:
    return file.name.partition("::")[0].split("/")[:-1]


def _is_integer_or_null(text: str) -> bool:
    return text == _NULL or bool(_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63)


def _value(text: str, is_string: bool) -> int | bytes | None:
    if text == _NULL:
        return None
    if is_string:
        return unquote(text, errors="surrogateescape").encode(errors="surrogateescape")
    return int(text)
