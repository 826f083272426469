"""Sets of files that are named as in train-00002-of-00008."""

from __future__ import annotations

import functools
import glob
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from fastrec._files.store import Store

T = TypeVar("T")

SHARD_COUNT = re.compile(r"(.*)@(\d+|\*)((?:\.\w+)*)")
SHARD_NAME = re.compile(r"((?:.*/)?[^/]*?)(\d+)-of-(\d+)([^/]*)")

# Words in an ending that tell how a shard is stored or what was done to it, not what it holds.
_EMPTY_WORD = re.compile(
    r"(tf)?rec(ord)?s?|tfr|pb|bin|data?|gz|gzip|zlib|zz|bak|backup|copy|old|new|orig(inal)?|te?mp"
    r"|fix(ed)?|repair(ed)?|mended|recovered|clean(ed)?|good|ok|bad|broken|damaged|corrupt(ed)?"
)

_MOST_FILES = 8_000_000  # The core has 23 bits for the number of a record's file.
_MOST_GAPS_TRIED = 100_000  # In one set, whose names can claim any size.


class Shard(NamedTuple):
    path: str
    folder: str
    stem: str
    number: str
    size: str  # Of its set.
    ending: str

    @property
    def words(self) -> frozenset[str]:
        return _words(self.ending)


@functools.lru_cache(64)
def _words(ending: str) -> frozenset[str]:
    """What an ending may tell about the content, as ".images" and ".labels" do."""
    words = re.findall(r"[^\W\d_]+", re.sub("[0-9a-f]{8,}", "", ending.lower()))
    return frozenset(word for word in words if not _EMPTY_WORD.fullmatch(word))


def shards_among(paths: Iterable[str]) -> Iterator[Shard]:
    for path in paths:
        folder, _, name = path.rpartition("/")
        if "-of-" in name and (match := SHARD_NAME.fullmatch(name)):
            yield Shard(path, folder, *match.groups())


def under_two_endings(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each shard that is also there under a plainer ending, with that other."""
    for alike in grouped(shards_among(paths), lambda s: (s.folder, s.stem, s.number, s.size)):
        if len(alike) > 1:
            alike.sort(key=lambda shard: (len(shard.words), len(shard.ending)))
            for at, shard in enumerate(alike):
                if plainer := [other for other in alike[:at] if other.words <= shard.words]:
                    yield shard.path, plainer[0].path


def missing_shards(
    paths: Iterable[str], is_asked_for: Callable[[str, str], bool] = lambda path, name: True
) -> Iterator[str]:
    """The paths that the sets lack. `is_asked_for` gets a shard, and the name of a missing one."""
    for shards in _sets(paths):
        some, size = min(shards, key=lambda shard: len(shard.number)), int(shards[0].size)
        present = {int(shard.number) for shard in shards}
        # Sets count from 0 or from 1, and some scripts put the last number in place of the size.
        first = int(size in present and 0 not in present)
        for number in range(first, min(first + size, len(present) + _MOST_GAPS_TRIED)):
            if number not in present:
                name = f"{some.stem}{number:0{len(some.number)}}-of-{some.size}{some.ending}"
                if is_asked_for(some.path, name):
                    yield f"{some.folder}/{name}"


def _sets(paths: Iterable[str]) -> Iterator[list[Shard]]:
    """Shards in several folders, or with several endings, are one set unless a number repeats."""

    def apart(shards: list[Shard], key: Callable[[Shard], Hashable]) -> Iterable[list[Shard]]:
        repeats = len({shard.number for shard in shards}) < len(shards)
        return grouped(shards, key) if repeats else [shards]

    for namesakes in grouped(shards_among(paths), lambda shard: (shard.stem, shard.size)):
        for neighbours in apart(namesakes, lambda shard: shard.folder):
            yield from apart(neighbours, lambda shard: shard.words)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def check_file_count(count: int) -> None:
    if count > _MOST_FILES:
        raise ValueError(
            f"{count:,} files are more than the {_MOST_FILES:,} that one reader can take. Give "
            "each reader a part of them, or join them into larger files. To read the same files "
            "many times, use epochs."
        )


def numbered_shards(stem: str, count: int, extension: str, store: Store) -> list[str]:
    """All of them if the first exists, else none."""

    def shard(number: int, width: int) -> str:
        return f"{stem}-{number:0{width}}-of-{count:05}{extension}"

    # TFDS pads both numbers alike, and TensorFlow each to five digits.
    width = max(5, len(str(count)))
    if not store.is_file(shard(0, width) + store.container):
        width = 5
    if not store.is_file(shard(0, width) + store.container) or count == 0:
        return []
    check_file_count(count)
    # Some scripts put the last number in place of the count.
    has_one_more = store.is_file(shard(count, width) + store.container)
    return [shard(number, width) for number in range(count + has_one_more)]


def shards_meant_by(name: str, names: list[str]) -> list[str]:
    """How to ask for each set among a folder's `names` that `name` is the common part of."""
    forms = set()
    for shards in _sets(names):
        _, _, stem, number, size, ending = shards[0]
        if any(stem.startswith(name) or stem.rstrip("-_.") + s.ending == name for s in shards):
            form = f"{stem[:-1]}@{int(size)}{ending}"
            start = f"{glob.escape(stem)}[0-9]*-of-{size}"
            padded = stem.endswith("-") and len(number) >= 5 and size == f"{int(size):05}"
            if any(shard.ending != ending for shard in shards):
                form = start + "*"
            elif not padded or int(number) != 0 or not SHARD_COUNT.fullmatch(form):
                form = start + glob.escape(ending)
            forms.add(form)
    for each in names:
        if each.startswith(name) and re.match(r"[-_.]\d+(\.|$)", each[len(name) :]):
            forms.add(glob.escape(each[: len(name) + 1]) + "[0-9]*")
    return sorted(forms)
