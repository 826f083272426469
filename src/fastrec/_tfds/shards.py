"""The splits of dataset_info.json, and their files."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from fastrec._base.options import Options
from fastrec._base.text import count, listing, quote
from fastrec._files.examiner import Examiner
from fastrec._files.file import File, map_in_threads
from fastrec._files.fileset import MOST_SHARDS_ALL_SAMPLED, SHARDS_SAMPLED
from fastrec._files.search import Search
from fastrec._files.shards import check_file_count
from fastrec._files.sniff import Format
from fastrec._files.store import SMALLEST_RECORD, public_name
from fastrec._messages.faults import not_as_listed
from fastrec._tfds.document import Node
from fastrec._tfds.folder import Folder, stays_inside

_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_VARIABLE = re.compile(r"\{([^{}]*)\}")
_DIGITS = re.compile("[0-9]{5,9}")  # A shard's number or count.


@dataclasses.dataclass(frozen=True)
class Split:
    name: str
    lengths: list[int]  # Of its shards, in records.
    dataset: str
    template: Node

    @property
    def records(self) -> int:
        return sum(self.lengths)

    def file_name(self, shard: int, total: int | None = None) -> str:
        """Relative to the dataset's folder. `total` replaces the listed number of shards."""
        total = total or len(self.lengths)
        index, of = (f"{number:0{max(5, len(str(total)))}}" for number in (shard, total))
        values = {
            "DATASET": self.dataset,
            "SPLIT": self.name,
            "FILEFORMAT": "tfrecord",
            "SHARD_INDEX": index,
            "NUM_SHARDS": of,
            "SHARD_X_OF_Y": f"{index}-of-{of}",
        }
        template = self.template.text() or _DEFAULT_TEMPLATE
        used = set(_VARIABLE.findall(template))
        if unknown := sorted(used - values.keys()):
            raise self.template.error(
                f"has the unknown variable {quote(unknown[0], 60)}. Use {listing(values, 'or')}"
            )
        if len(self.lengths) > 1 and not used & {"SHARD_INDEX", "SHARD_X_OF_Y"}:
            raise self.template.error(f"gives all {total:,} shards one name")
        name = _VARIABLE.sub(lambda match: values[match[1]], template)
        name = str(PurePosixPath(name))  # Drops "./" and doubled slashes, and keeps "..".
        if not stays_inside(name):
            raise self.template.error(
                f"and the names of the dataset and the split make {quote(name, 200)}, which is no "
                "file inside the folder"
            )
        return name


class Shard(NamedTuple):
    split: Split
    number: int

    @property
    def records(self) -> int:
        return self.split.lengths[self.number]


def splits_in(info: Node) -> dict[str, Split]:
    """In the order of the file."""
    splits: dict[str, Split] = {}
    for node in info["splits"].items():
        name = node["name"].text()
        if not name or name in splits:
            raise node["name"].error(f"repeats {quote(name, 60)}" if name else "is missing")
        lengths = [length.integer() for length in node["shard_lengths"].items()]
        if not lengths and (node["num_shards"].integer() or node["num_bytes"].integer()):
            raise node["shard_lengths"].error("is missing. Pass the shards to fastrec.Reader")
        splits[name] = Split(name, lengths, info["name"].text(), node["filepath_template"])
    return splits


def require_tfrecord(info: Node) -> None:
    main = info["file_format"]
    others = [node.text() for node in info["alternative_file_formats"].items()]
    if "tfrecord" not in (main.text() or "tfrecord", *others):
        raise main.error(
            f"is {quote(main.text(), 60)}, and fastrec reads only TFRecord files. Build the "
            'dataset with file_format="tfrecord", or run `tfds convert_format` on it'
        )


def open_shards(
    folder: Folder, shards: Sequence[Shard], splits: Mapping[str, Split], options: Options
) -> list[File]:
    """Their names are exact, so nothing is globbed. An empty one need not exist.

    Of many remote ones only the first are read, since all are alike.
    """
    check_file_count(len(shards))
    located = [(each, folder.location(each.split.file_name(each.number))) for each in shards]
    search = Search(folder.store)
    examiner = Examiner({location: search for _, location in located}, options)

    def examine(some: Sequence[tuple[Shard, str]], like: File | None = None) -> list[File]:
        files = map_in_threads(lambda each: examine_one(*each, like), some, examiner.threads)
        return [file for file in files if file is not None]

    def examine_one(shard: Shard, location: str, like: File | None) -> File | None:
        try:
            file = examiner.examine(location, like)._replace(listed_records=shard.records)
        except FileNotFoundError:
            if not shard.records:
                return None
            raise _Missing(shard, location) from None
        too_small = not file.compressed and file.size < SMALLEST_RECORD * shard.records
        if too_small and options.on_damage == "raise":
            file.check_format()
            raise not_as_listed(file, None)
        return file

    filled = [at for at, shard in enumerate(shards) if shard.records]
    sampled = filled[SHARDS_SAMPLED] if len(filled) > MOST_SHARDS_ALL_SAMPLED else len(shards)
    try:
        files = examine(located[:sampled])
        is_plain = all(file.format[:2] == Format()[:2] for file in files)
        return files + examine(located[sampled:], files[-1] if files and is_plain else None)
    except _Missing as missing:
        shard, location = missing.args
    reason = _why_missing(folder, shard, splits)
    raise FileNotFoundError(errno.ENOENT, reason, public_name(location))


class _Missing(Exception):
    """Its arguments are a Shard and its location."""


def _why_missing(folder: Folder, shard: Shard, splits: Mapping[str, Split]) -> str:
    @functools.cache
    def names_in(subfolder: str) -> set[str]:
        with contextlib.suppress(OSError):
            names = (folder.below(subfolder) if subfolder else folder).names()
            return {posixpath.join(subfolder, name) for name in names}
        return set()

    def is_there(name: str) -> bool:
        return name in names_in(posixpath.dirname(name))

    split = shard.split
    reason = (
        f"no such shard. dataset_info.json lists {count(len(split.lengths), 'shard')} for the "
        f"split {quote(split.name, 60)}"
    )
    beside = names_in(posixpath.dirname(split.file_name(shard.number)))
    if others := sorted(name for name in beside if _has_another_count(name, split)):
        return (
            f"{reason}, but the folder has {count(len(others), 'shard')} of it under another "
            f"count, such as {quote(others[0], 200)}. Copy the JSON files and the shards from one "
            "build. To read these shards as they are, pass a list of them to fastrec.Reader, with "
            "the schema of fastrec.tfds.info(folder)"
        )
    reason += ". Copy the missing ones, or read a slice that needs none of them"
    if any(split.lengths[: shard.number]):
        reason += f", such as {quote(f'{split.name}[:{shard.number}shard]', 80)}"
    complete = [
        quote(each.name, 60)
        for each in splits.values()
        if each.records
        and all(is_there(each.file_name(n)) for n, length in enumerate(each.lengths) if length)
    ]
    return reason + (f". The folder has all shards of {listing(complete)}" if complete else "")


def _has_another_count(name: str, split: Split) -> bool:
    """Whether the template gives this name to a shard of the split, were there more or fewer."""
    numbers = {int(digits) for digits in _DIGITS.findall(name)}
    return any(
        name == split.file_name(index, total) != split.file_name(index)
        for index, total in itertools.permutations(numbers, 2)
        if index < total
    )
