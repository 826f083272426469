"""The rule for folders and globs: one unambiguous set of files, or an error with what to pass."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

from fastrec._base.options import Options
from fastrec._base.text import listing, printable
from fastrec._files import leftovers, shards
from fastrec._files.expand import Expansion
from fastrec._files.file import File
from fastrec._files.patterns import argument_for, gaps_in
from fastrec._files.search import Search
from fastrec._files.splits import ZEROS, splits_of, tfds_folder_of, tfds_pointer
from fastrec._files.store import public_name

# Sets of paths that stand in for each other: by what they share, then by what they differ in.
Rivals: TypeAlias = dict[Any, dict[str, list[str]]]

_MOST_CHOICES_SHOWN = 12
_VERSION = re.compile(r"(?<![^/])(v\d+(\.\d+)*|((0|[1-9]\d?)\.){2}(0|[1-9]\d?))/")  # Not a date.


def check_unambiguous(found: Expansion, files: list[File], options: Options) -> None:
    """`files` are those of the expansion. The error has all that is wrong, so one step mends it."""
    if found.matches is None:
        return
    search, root, links = found.search, found.root, found.matches.broken_links
    by_path = dict(zip(found.matches.files, files, strict=True))
    splits = splits_of(list(by_path), root, search)
    faults = []

    def note(what: str, paths: Iterable[str], cure: str = "") -> None:
        if names := [path.removeprefix(root) for path in itertools.islice(paths, 4)]:
            names[3:] = ["others"] * len(names[3:])
            faults.append(f"{what}: {printable(listing(names))}.{cure and ' '}{cure}")

    note("Links cannot be followed", links, "Mend or delete them.")

    unfinished = [path for path in by_path if leftovers.UNFINISHED.search(path[len(root) :])]
    if leftovers.UNFINISHED.search(found.glob):  # As in "*.tmp", which asks for them.
        unfinished = []
    note("Files are unfinished", unfinished, "Let their writer finish, or delete them.")
    paths = sorted(by_path.keys() - unfinished)
    # Firefox keeps the final name free with an empty file.
    reserved = [path for path in paths if not by_path[path].size and _is_awaited(path, search)]
    note("Files are still to be downloaded", reserved, "Let that finish.")
    paths = sorted(set(paths).difference(reserved))

    copies: dict[str, str] = {}
    for copy, original in leftovers.named_as_copies(paths, search.store):
        ours, theirs = by_path[copy], by_path[original]
        completes = ours.format == theirs.format and ours.size > theirs.size  # As a second wget.
        copies |= {original: copy} if completes else {copy: original}
    copies |= shards.under_two_endings(path for path in paths if path not in copies)
    paths = [path for path in paths if path not in copies]

    choices, versions = [], _versions(paths, root)
    note("It has several versions", _examples(versions))
    for version in _alternatives(paths, versions):
        counts = _shard_counts(version)
        note(
            "One name has two shard counts",
            _examples(counts),
            "If one set replaces the other, remove that. To read both, pass a list of the files.",
        )
        for choice in _alternatives(version, counts):
            equal = dict(leftovers.equal_files({p: by_path[p] for p in choice}, splits, options))
            choices.append([path for path in choice if path not in equal])
            copies |= equal
    pairs = (f"{copy} (of {copies[copy].removeprefix(root)})" for copy in sorted(copies))
    note("Files look like copies", pairs, "Delete the first of each pair.")
    gaps = (gap for choice in choices for gap in gaps_in(found.matches, choice, search))
    note("Shards are missing", gaps, "Fetch them, or write the set again.")

    together, last = choices, ""
    if not found.glob and any(len({splits[p] for p in each} - {""}) > 1 for each in choices):
        faults.append("It holds more than one split.")
        choices = [split for each in choices for split in _by_split(each, splits)]
        last = f"\nTo read the splits together, pass {argument_for(together[0], found)}."
        if folder := tfds_folder_of(together[0][0], search):
            last += f" {tfds_pointer(folder)}"
    if faults:
        name = printable(public_name(root + found.glob + search.store.container))
        first = f"{name} is not one clear set of files. {' '.join(dict.fromkeys(faults))}"
        raise (OSError if links else ValueError)(first + _offer(choices, found) + last)


def _is_awaited(path: str, search: Search) -> bool:
    folder, _, name = path.rpartition("/")
    return search.has_seen(f"{folder}/", f"{name}.part")


def _versions(paths: list[str], root: str) -> Rivals:
    rivals: Rivals = defaultdict(lambda: defaultdict(list))
    for path in paths:
        if version := _VERSION.search(path, len(root)):
            rivals[path[: version.start()]][version[1]].append(path)
    return rivals


def _shard_counts(paths: list[str]) -> Rivals:
    rivals: Rivals = defaultdict(lambda: defaultdict(list))
    for shard in shards.shards_among(paths):
        rivals[shard.folder, shard.stem, shard.words][shard.size].append(shard.path)
    wholes = {leftovers.without_format(path): path for path in paths} if rivals else {}
    for (folder, stem, words), sets in rivals.items():
        if not words and (whole := wholes.get(leftovers.without_format(f"{folder}/{stem[:-1]}"))):
            sets["0"].append(whole)  # The same data in one file.
    return rivals


def _examples(rivals: Rivals) -> Iterable[str]:
    return (paths[0] for group in rivals.values() if len(group) > 1 for paths in group.values())


def _alternatives(paths: list[str], rivals: Rivals) -> list[list[str]]:
    """Ways to take `paths` with one of each group of rivals: a whole set, the highest first."""
    ranked, others = [], set(paths)
    for group in rivals.values():
        if len(group) > 1:
            names = sorted(group, key=lambda name: [*map(int, re.findall(r"\d+", name))])
            sets = [group[name] for name in reversed(names)]
            ranked.append([each for each in sets if not any(shards.missing_shards(each))] or sets)
            others.difference_update(*sets)
    if not ranked:
        return [paths]
    return [
        sorted(others.union(*(sets[min(rank, len(sets) - 1)] for sets in ranked)))
        for rank in range(max(map(len, ranked)))
    ]


def _by_split(paths: list[str], splits: dict[str, str]) -> Iterable[list[str]]:
    return shards.grouped(paths, lambda path: splits[path] or path.translate(ZEROS))


def _offer(choices: list[list[str]], found: Expansion) -> str:
    if len(choices) == 1:
        rest = choices[0]
        return f"\nTo read only what is sound, pass {argument_for(rest, found)}." if rest else ""
    lines = [argument_for(choice, found) for choice in choices[:_MOST_CHOICES_SHOWN]]
    if len(choices) > len(lines):
        lines.append(f"and {len(choices) - len(lines):,} more")
    return " Choose one:" + "".join(f"\n  {line}" for line in lines)
