"""Sets of files that are named as in train-00002-of-00008."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastrec._base.errors import warn
from fastrec._base.text import listing, printable
from fastrec._files.store import Store, public_name

SHARD_COUNT = re.compile(r"(.*)@(\d+|\*)((?:\.\w+)*)")
SHARD_NAME = re.compile(r"((?:.*/)?[^/]*?)(\d+)-of-(\d+)([^/]*)")

# Words in an ending that tell how a shard is stored or what was done to it, not what it holds.
_EMPTY_WORD = re.compile(
    r"(tf)?rec(ord)?s?|tfr|pb|bin|data?|gz|gzip|zlib|zz|bak|backup|copy|old|new|orig(inal)?|te?mp"
    r"|fix(ed)?|repair(ed)?|mended|recovered|clean(ed)?|good|ok|bad|broken|damaged|corrupt(ed)?"
)

_MOST_FILES = 8_000_000  # The core has 23 bits for the number of a record's file.


class ShardSet(NamedTuple):
    stem: str
    size: int
    extension: str

    def __str__(self) -> str:
        return printable(f"{self.stem}*{self.extension}")


def shard_sets(paths: Iterable[str]) -> dict[ShardSet, dict[int, str]]:
    """The paths of each set, by their numbers."""
    sets: dict[tuple[str, int, str], dict[int, str]] = defaultdict(dict)
    for path in paths:
        if "-of-" in path and (match := SHARD_NAME.fullmatch(public_name(path))):
            sets[match[1], int(match[3]), match[4]][int(match[2])] = path
    return {ShardSet(*key): present for key, present in sets.items()}


def under_two_endings(sets: dict[ShardSet, dict[int, str]]) -> Iterator[tuple[str, str]]:
    """Each shard that is also there under a plainer ending, with that other.

    Endings that each have a word of their own, as ".images" and ".labels" do, hold other data.
    """
    for family in _families(sets):
        if len(family) == 1:
            continue
        originals: dict[tuple[int, frozenset[str]], str] = {}
        for each in sorted(family, key=lambda s: (len(_words(s)), len(s.extension), s.extension)):
            words = _words(each)
            plainer = [words, *(words - {word} for word in sorted(words)), frozenset()]
            for number, path in sets[each].items():
                if found := [originals[number, w] for w in plainer if (number, w) in originals]:
                    yield path, found[0]
                else:
                    originals[number, words] = path


def _families(sets: Iterable[ShardSet]) -> Iterable[list[ShardSet]]:
    """The sets that differ in their endings alone."""
    families = defaultdict(list)
    for each in sets:
        families[each.stem, each.size].append(each)
    return families.values()


def _words(shards: ShardSet) -> frozenset[str]:
    """What an ending may tell about the content."""
    words = re.findall(r"[^\W\d_]+", shards.extension.lower())
    return frozenset(word for word in words if not _EMPTY_WORD.fullmatch(word))


def _joined(sets: dict[ShardSet, dict[int, str]]) -> Iterator[tuple[ShardSet, dict[int, str]]]:
    """Sets whose endings stand in for each other, as one. Those with other data stay apart."""
    for family in _families(sets):
        by_words = defaultdict(list)
        for each in family:
            by_words[_words(each)].append(each)
        numbers = [set().union(*(sets[each] for each in alike)) for alike in by_words.values()]
        overlap = sum(map(len, numbers)) > len(set().union(*numbers))
        for alike in by_words.values() if overlap else [family]:
            name = alike[0] if len(alike) == 1 else alike[0]._replace(extension="")
            yield name, {n: path for each in alike for n, path in sets[each].items()}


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
    return [shard(number, width) for number in range(count)]


def shards_meant_by(name: str, names: list[str]) -> list[str]:
    """How to ask for each set among a folder's `names` that `name` is the common part of."""
    forms = set()
    sets = shard_sets(names)
    numbers = {
        family[0][:2]: set().union(*(sets[each] for each in family)) for family in _families(sets)
    }
    for each in names:
        if match := SHARD_NAME.fullmatch(each):
            stem, number, count, extension = match.groups()
            if stem.startswith(name) or stem.rstrip("-_.") + extension == name:
                form = f"{stem[:-1]}@{int(count)}{extension}"
                padded = stem.endswith("-") and len(number) >= 5 and count == f"{int(count):05}"
                start = f"{glob.escape(stem)}[0-9]*-of-{count}"
                present = sets[ShardSet(stem, int(count), extension)]
                if len(present) < len(numbers[stem, int(count)]):  # Others end in another way.
                    form = start + "*"
                elif not padded or 0 not in present or not SHARD_COUNT.fullmatch(form):
                    form = start + glob.escape(extension)
                forms.add(form)
        elif each.startswith(name) and re.match(r"[-_.]\d+(\.|$)", each[len(name) :]):
            forms.add(glob.escape(each[: len(name) + 1]) + "[0-9]*")
    return sorted(forms)


def warn_of_two_counts(sets: Iterable[ShardSet]) -> None:
    sizes = defaultdict(set)
    for each in sets:
        sizes[each.stem].add(each.size)
    if mixed := [stem for stem in sizes if len(sizes[stem]) > 1]:
        counts = listing(f"{size:,}" for size in sorted(sizes[mixed[0]]))
        more = f" So it is with {len(mixed) - 1:,} more names." if len(mixed) > 1 else ""
        warn(
            f"records may be read twice: {printable(mixed[0])}* has sets of {counts} shards, as if "
            f"it had been written more than once.{more} Delete the old set, or choose one with a "
            'glob that has its "-of-" number.'
        )


def warn_of_missing_shards(sets: dict[ShardSet, dict[int, str]], named: set[str]) -> None:
    """`named` are the paths that were given one by one."""
    for shards, present in _joined(sets):
        count = shards.size
        chosen = named.issuperset(present.values()) and 2 * len(present) <= count
        if len(present) >= count or chosen:
            continue
        first = 1 if count in present else 0
        candidates = range(first, first + min(count, len(present) + 8))
        missing = [str(number) for number in candidates if number not in present][:8]
        more = ["others"] if count - len(present) > len(missing) else []
        warn(
            f"only {len(present):,} of the {count:,} shards of {shards} will be read. "
            f"Missing: {listing(missing + more, limit=9)}."
        )
