"""From a set of files back to a glob, or a list of a few, that gives exactly them."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from fastrec._base.text import count, literal, printable
from fastrec._files.expand import Expansion
from fastrec._files.search import Matches, Search
from fastrec._files.shards import SHARD_NAME, missing_shards
from fastrec._files.splits import SPLIT, ZEROS
from fastrec._files.store import public_name

_MOST_LOOSE_GLOBS = 3
_LONGEST_LIST = 40


def gaps_in(matches: Matches, paths: Iterable[str], search: Search) -> Iterator[str]:
    """The missing shards that the glob would have matched. It may well ask for only some."""
    plain = search.store.plain_name
    return missing_shards(paths, lambda path, name: bool(matches.files[path].fits(plain(name))))


def argument_for(paths: list[str], found: Expansion) -> str:
    """What to pass, as Python. `paths` are among those found, and hold no copies or rivals."""
    root, store = found.root, found.search.store
    names = {store.plain_name(path[len(root) :]): path for path in paths}
    patterns = _loose_globs(names, found) or sorted(_exact_globs(names, root))
    if len(patterns) > _LONGEST_LIST:
        return f"a list of your own for {count(len(paths), 'file')} like {printable(min(names))}"
    shown = [literal(public_name(pattern + store.container)) for pattern in patterns]
    return shown[0] if len(shown) == 1 else f"[{', '.join(shown)}]"


def _loose_globs(names: dict[str, str], found: Expansion) -> list[str]:
    """Globs such as people write, each of which has been tried. Empty if a few do not suffice."""
    globs: list[str] = []
    left = {path: name for name, path in names.items()}
    while left and len(globs) < _MOST_LOOSE_GLOBS:
        best: set[str] = set()
        for candidate in dict.fromkeys(_globs_for(left[min(left)])):
            paths = _try(candidate, found)
            if paths <= left.keys() and len(paths) > len(best):
                best, chosen = paths, candidate
            if len(best) == len(left):
                break
        if not best:
            break
        globs.append(found.root + chosen)
        left = {path: name for path, name in left.items() if path not in best}
    return [] if left else globs


def _try(pattern: str, found: Expansion) -> set[str]:
    found.search.may_list = False  # The user's own glob may have avoided a vast or closed folder.
    try:
        matches = found.search.find(found.root, pattern)
    except (KeyError, OSError):
        return set()
    refused = matches.broken_links or any(gaps_in(matches, matches.files, found.search))
    return set() if refused else set(matches.files)


def _globs_for(name: str) -> Iterator[str]:
    """Globs that match a file and perhaps the rest of its set, the most natural first."""
    yield "*"
    spans = [(m.start(), m.end()) for m in SPLIT.finditer(name)]
    # The character after a word tells "val-" from "validation".
    afters = [re.sub(r"\d", "[0-9]", glob.escape(name[end : end + 1])) for _, end in spans]
    for (_, end), after in zip(spans, afters, strict=True):
        yield _any_numbers(name[:end]) + after + "*"
    if "/" in name:
        yield glob.escape(name.rpartition("/")[0]) + "/*"
    if shard := SHARD_NAME.fullmatch(name):
        yield glob.escape(shard[1]) + "*"
        yield f"{glob.escape(shard[1])}[0-9]*-of-{shard[3]}{glob.escape(shard[4])}"
    for (start, end), after in zip(spans, afters, strict=True):
        for lead in (_any_numbers(name[:start]), "*", "**/", "**/*"):
            yield lead + glob.escape(name[start:end]) + after + "*"
            yield lead + glob.escape(name[start:end]) + "*"
    if any(map(str.isdigit, name)):
        yield _any_numbers(name)


def _any_numbers(text: str) -> str:
    return re.sub(r"\d+", "*", glob.escape(text))


def _exact_globs(names: dict[str, str], root: str) -> Iterator[str]:
    """Paths, and globs that can match no other name, as "d-0000[013]-of-00004" cannot."""
    numbers = defaultdict(list)
    for name in names:
        numbers[name.translate(ZEROS)].append(re.sub("[^0-9]", "", name))
    for shape, digits in numbers.items():
        for places in _digit_classes(digits):
            is_path = all(len(place) == 1 for place in places)
            first, *texts = (shape if is_path else glob.escape(shape)).split("0")
            classes = (place if len(place) == 1 else f"[{place}]" for place in places)
            name = first + "".join(map(str.__add__, classes, texts))
            yield names[name] if is_path else root + name.replace("[0123456789]", "[0-9]")


def _digit_classes(numbers: list[str]) -> list[tuple[str, ...]]:
    """Covers numbers of one length: 10, 11, 20, 21 and 35 give ("12", "01") and ("3", "5")."""
    if len(numbers) == 1:
        return [tuple(numbers[0])]
    rests = defaultdict(list)
    for number in sorted(numbers):
        rests[number[0]].append(number[1:])
    firsts: dict[tuple[str, ...], str] = defaultdict(str)
    for digit, rest in rests.items():
        for places in _digit_classes(rest):
            firsts[places] += digit
    return [(digits, *places) for places, digits in firsts.items()]
