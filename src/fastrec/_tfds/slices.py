"""TFDS's split syntax, as in "train[:10%]+test", and the records that it stands for."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastrec._base.errors import DamageError
from fastrec._base.text import count, listing, printable, quote
from fastrec._engine.catalog import Catalog
from fastrec._schema.dtypes import Array
from fastrec._tfds.shards import Shard, Split

_PART = re.compile(r"([\w-]+)(?:\[([^\]]*)\])?")
_BOUND = re.compile(r"(-?[0-9](?:_?[0-9]){0,20})(\.[0-9]{0,20})?(%|shard)?")
_SYNTAX = (
    'Write "train", "train[10:1000]", "train[:10%]", "train[:4shard]", "train[3shard]" or "all", '
    'or join several with "+".'
)


class Extent(NamedTuple):
    """The records of a shard from `begin` up to `end`."""

    shard: Shard
    begin: int
    end: int

    @property
    def whole(self) -> bool:
        return self.end - self.begin == self.shard.records


def extents_of(text: str, splits: Mapping[str, Split], file: str) -> list[Extent]:
    """In the order of the parts, which may overlap. `file` lists the splits."""
    if not isinstance(text, str):
        raise TypeError(
            f'split must be a string such as "train", not {printable(repr(text)[:60])}. For '
            "several splits, call load for each."
        )
    extents: list[Extent] = []
    for part in map(str.strip, text.split("+")):
        if not (match := _PART.fullmatch(part)):
            raise ValueError(f"{quote(part, 80)} is no split. {_SYNTAX}")
        name, bounds = match.groups()
        if name == "all" and bounds is not None:
            raise ValueError('"all" cannot be sliced. Slice each split, and join them with "+".')
        if name != "all" and name not in splits:
            choices = listing((quote(each, 60) for each in splits), limit=12) or "none"
            raise ValueError(
                f"{printable(file)} has no split {quote(name, 60)}. It lists {choices}."
            )
        for split in splits.values() if name == "all" else [splits[name]]:
            if bounds is None:
                extents += (Extent(Shard(split, n), 0, e) for n, e in enumerate(split.lengths))
            else:
                extents += _between(split, *_range(part, bounds, split, file))
    if not any(extent.end for extent in extents):
        raise ValueError(f"{quote(text, 80)} has no records, going by {printable(file)}.")
    return extents


def selection_of(extents: Sequence[Extent], files: Catalog) -> slice | Array:
    """The numbers of the records, among those of `files`, which are the extents' shards."""
    ranges = []
    ends = itertools.pairwise(files.firsts.tolist())
    filled = [each for each in zip(files.files, ends, strict=True) if each[0].listed_records]
    extents = [extent for extent in extents if extent.shard.records]
    for extent, (file, (first, after)) in zip(extents, filled, strict=True):
        if extent.whole:
            ranges.append((first, after))
        elif after - first == extent.shard.records:
            ranges.append((first + extent.begin, first + extent.end))
        else:
            raise DamageError(
                f"{printable(file.name)} is damaged, so that there is no telling where in it the "
                'slice lies. Copy it again, or slice by shards, as in "train[:4shard]".',
                path=file.name,
            )
    if all(before[1] == after[0] for before, after in itertools.pairwise(ranges)):
        return slice(ranges[0][0], ranges[-1][1])
    return np.concatenate([np.arange(*each) for each in ranges])


def _between(split: Split, begin: int, end: int) -> Iterator[Extent]:
    first = 0
    for number, length in enumerate(split.lengths):
        low, high = max(begin - first, 0), min(end - first, length)
        if low < high:
            yield Extent(Shard(split, number), low, high)
        first += length


def _range(part: str, bounds: str, split: Split, file: str) -> tuple[int, int]:
    """Record numbers in the split. Refuses a slice that means something else to TFDS."""
    texts = [text.strip() for text in bounds.split(":")]
    matches = [_BOUND.fullmatch(text) for text in texts]
    given = [match for match in matches if match]
    unit = next((match[3] for match in given if match[3]), None)
    if (
        len(given) != sum(map(bool, texts))
        or len(texts) not in ((1, 2) if unit == "shard" else (2,))
        or (unit != "%" and any(match[2] for match in given))
    ):
        raise ValueError(f"{quote(part, 80)} is no slice. {_SYNTAX}")
    if any(match[3] != unit and match[0] != "0" for match in given):
        raise ValueError(
            f"the bounds of {quote(part, 80)} have different units, and TFDS would take both in "
            f'{unit}. Give them the same, as in "train[10%:50%]" or "train[10:500]".'
        )
    values = [m and (float(m[1] + m[2]) if m[2] else int(m[1])) for m in matches]

    def check(most: int, holds: str) -> None:
        if any(abs(value) > most for value in values if value):
            raise ValueError(
                f"{quote(part, 80)} is out of range: {printable(file)} lists {holds} for "
                f"{quote(split.name, 60)}, and a bound lies from -{most:,} to {most:,}{unit or ''}."
            )

    total, shards = split.records, len(split.lengths)
    if unit == "shard":
        if len(values) == 1:
            values.append(int(values[0] or 0) + 1 or None)
        check(shards, count(shards, "shard"))
        first, last = (None if value is None else int(value) for value in values)
        if last == 0:
            raise ValueError(
                f"{quote(part, 80)} ends before the first shard, but TFDS would read on to the "
                "split's end. Leave out the part to read none of it, or the bound to read on."
            )
        begin, end = sum(split.lengths[: first or 0]), sum(split.lengths[:last])
    else:
        check(100 if unit else total, count(total, "record"))
        begin, end = (
            default if value is None else round(value * total / 100.0 if unit else value)
            for value, default in zip(values, (0, total), strict=True)
        )
    for text, bound in zip(texts, values if unit == "shard" else (begin, end), strict=False):
        if text.startswith("-") and bound == 0:
            raise ValueError(
                f"in {quote(part, 80)}, {text} is none of {count(total, 'record')}, so TFDS would "
                "put that bound at the split's start, not at its end. Count in records, as in "
                '"train[-1:]", or from the start, as in "train[99%:]".'
            )
    begin, end = (number + total if number < 0 else number for number in (begin, end))
    if begin > end:
        raise ValueError(
            f"{quote(part, 80)} starts at record {begin:,} and ends before that, at {end:,}. Put "
            "the earlier bound first."
        )
    return begin, end
