"""Notices a folder that mixes splits, such as train and test, and finds a glob for each."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from fastrec._base.errors import warn
from fastrec._base.text import count, printable, quote
from fastrec._files.search import Search
from fastrec._files.shards import SHARD_NAME
from fastrec._files.store import LOCAL, public_name

MOST_SPLITS_SHOWN = 12
MOST_GLOBS_FOR_A_SPLIT = 3

_ZEROS = str.maketrans("123456789", "0" * 9)
TFDS_INFO = "dataset_info.json"
_WORDS = r"train(?:ing)?|test(?:ing)?|val(?:id|idate|idation)?|eval|dev"
# Words that name a split beyond doubt. A folder that mixes them is refused.
_SPLIT = re.compile(rf"(?<![a-z])(?:{_WORDS})(?![a-z])", re.IGNORECASE)
# All that may name one. A folder that mixes only the others gets a warning.
_PERHAPS_SPLIT = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # A word starts, perhaps in camelCase.
    rf"(?P<word>(?i:{_WORDS}|evaluation|h[eo]ld[-_]?out|trainval|minival))"
    r"(?P<kind>(?i:[-_](?:(?:mis)?matched|(?:un)?seen|clean|other|easy|hard)))?"
    r"(?:(?i:set|data)?(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"|(?<![A-Za-z])(?P<youtube>train|validate|test)(?=[\w-]{2}\.tfrecord)"  # As in trainAb.
)


def check_splits(root: str, paths: list[str], search: Search) -> None:
    """Raises or warns if the paths, which are all that the folder `root` holds, mix splits."""
    names = {path: search.store.plain_name(path[len(root) :]) for path in paths}
    tfds = _tfds_splits(names, search)
    # Shards differ in their numbers only, so there are few names left to look at without those.
    shapes = {path: name.translate(_ZEROS) for path, name in names.items()}
    labels = {shape: _label(shape) for shape in set(shapes.values())}
    words = {frozenset(_SPLIT.findall(shape.lower())) for shape in labels} - {frozenset()}
    stems = set(tfds.values())
    tfds_folders = {os.path.dirname(stem) for stem in stems}
    certain = len(words) > 1 or (len(stems) > 1 and search.has_seen(root, TFDS_INFO))
    if not certain and len(stems) == len(tfds_folders) and len(set(labels.values()) - {()}) < 2:
        return

    splits: dict[object, set[str]] = defaultdict(set)
    for path, shape in shapes.items():
        splits[tfds.get(path) or labels[shape] or _any_numbers(shape)].add(path)
    shown = sorted(splits.values(), key=min)[:MOST_SPLITS_SHOWN]
    lines = [_choice(root, split, names, search) for split in shown]
    if len(splits) > len(shown):
        lines.append(f"and {len(splits) - len(shown):,} more")
    choices = "".join(f"\n  {line}" for line in lines)
    message = (
        f"{printable(public_name(root[:-1]))} {'holds' if certain else 'seems to hold'} more than "
        f"one split. Choose one:{choices}\n"
        f"To read them together, pass {_shown(root + '*', search)}."
    )
    if tfds and (folder := tfds_folder_of(min(tfds), search)):
        message += f" {tfds_pointer(folder)}"
    if certain:
        raise ValueError(message)
    warn(message)


def tfds_folder_of(path: str, search: Search) -> str | None:
    """The TFDS folder in which `path` is a shard, if any. Asks no server."""
    container = search.store.container
    folder, _, name = path.removesuffix(container).rpartition("/")
    described = SHARD_NAME.fullmatch(name) and (
        search.has_seen(f"{folder}/", TFDS_INFO)
        or (search.store is LOCAL and LOCAL.is_file(f"{folder}/{TFDS_INFO}"))
    )
    return folder + container if described else None


def tfds_pointer(folder: str) -> str:
    return (
        f"This is a TFDS dataset: fastrec.tfds.load({quote(public_name(folder))}, split) reads it "
        "with its own shapes, dtypes and decoded images."
    )


def _label(name: str) -> tuple[str, ...]:
    """The words in a name that may tell its split."""
    matches = _PERHAPS_SPLIT.finditer(name)
    return tuple(
        sorted({((m["word"] or m["youtube"]) + (m["kind"] or "")).lower() for m in matches})
    )


def _tfds_splits(names: dict[str, str], search: Search) -> dict[str, str]:
    """The stem of each shard of a TFDS dataset, where a split may have any name."""
    is_tfds: dict[str, bool] = {}
    stems = {}
    for path, name in names.items():
        if "-of-" in name:
            folder = path[: path.rfind("/") + 1]
            if folder not in is_tfds:
                is_tfds[folder] = search.has_seen(folder, TFDS_INFO)
            if is_tfds[folder] and (match := SHARD_NAME.fullmatch(name)):
                stems[path] = match[1]
    return stems


def _choice(root: str, split: set[str], names: dict[str, str], search: Search) -> str:
    """A glob, or a list of a few, that has been tried and gives just the files of this split."""
    globs: list[str] = []
    left = set(split)
    while left and len(globs) < MOST_GLOBS_FOR_A_SPLIT:
        best: set[str] = set()
        for candidate in dict.fromkeys(_globs_for(names[min(left)])):
            found = set(search.find(root, candidate))
            if found <= left and len(found) > len(best):
                best, chosen = found, candidate
            if best == left:
                break
        if not best:
            break
        globs.append(_shown(root + chosen, search))
        left -= best
    if left:
        example = printable(names[min(split)])
        return f"a list of your own for {count(len(split), 'file')} like {example}"
    return globs[0] if len(globs) == 1 else f"[{', '.join(globs)}]"


def _globs_for(name: str) -> Iterator[str]:
    """Globs that match a file and perhaps the rest of its split, the most natural first."""
    words = list(_PERHAPS_SPLIT.finditer(name))
    spans = [(m.start(), m.start() + len(m["youtube"] or m[0])) for m in words]
    # The character after a word tells "val-" from "validation".
    ends = [(end, re.sub(r"\d", "[0-9]", glob.escape(name[end : end + 1]))) for _, end in spans]
    for end, after in ends:
        yield _any_numbers(name[:end]) + after + "*"
    if shard := SHARD_NAME.fullmatch(name):
        yield glob.escape(shard[1]) + "*"
        yield glob.escape(shard[1]) + "[0-9]*-of-*"
    yield _any_numbers(name)
    for (start, end), (_, after) in zip(spans, ends, strict=True):
        word = glob.escape(name[start:end])
        for lead in (_any_numbers(name[:start]), "*", "**/", "**/*"):
            yield lead + word + after + "*"
            yield lead + word + "*"
    yield _any_numbers(name, "[0-9]*")
    yield glob.escape(name)


def _any_numbers(text: str, wildcard: str = "*") -> str:
    return re.sub(r"\d+", wildcard, glob.escape(text))


def _shown(pattern: str, search: Search) -> str:
    return quote(public_name(pattern + search.store.container))
