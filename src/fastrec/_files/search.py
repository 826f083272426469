"""Finds the data files in a folder, or that match a glob, on any store."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from fastrec._files.leftovers import NEVER_DATA, SIDECAR, UNFINISHED, Sidecars, by_products
from fastrec._files.store import LOCAL, Store

WILDCARD = re.compile(r"[*?[]")
# All before a URL's path, with the caches that are chained in front of it.
_ORIGIN = re.compile(r"(?:[^:/]+(?:://)?::)*[^:/]+://[^/]*")


def split_pattern(pattern: str, store: Store) -> tuple[str, str]:
    """The folder that is spelled out, and the glob below it."""
    origin = None if store is LOCAL else _ORIGIN.match(pattern)
    start = origin.end() if origin and not store.container else 0  # An archive has no host.
    wildcard = WILDCARD.search(pattern, start)
    lead = pattern.rfind("/", 0, wildcard.start() if wildcard else None) + 1
    # A folder that exists is meant as it is written, brackets and all.
    while store is LOCAL and (end := pattern.find("/", lead)) > 0 and os.path.isdir(pattern[:end]):
        lead = end + 1
    return pattern[:lead], pattern[lead:]


class _Part:
    """What a glob has between two slashes."""

    def __init__(self, text: str, only_folders: bool = False) -> None:
        self.text = text
        self.only_folders = only_folders
        self.fits = re.compile(fnmatch.translate(text)).match
        self.is_literal = not WILDCARD.search(text)
        # As in "*.txt", which can only be meant for files that are usually left out.
        self.asks = self.is_literal or bool(NEVER_DATA.fullmatch(text) or SIDECAR.fullmatch(text))
        self.next: frozenset[_Part] = frozenset()  # What the name after a match has to fit.

    def takes(self, name: str) -> bool:
        if not self.fits(name):
            return False
        if not NEVER_DATA.fullmatch(name):
            return True
        return self.asks and (self.text.startswith(".") or not name.startswith("."))


_Parts = frozenset[_Part]


def _parse(glob: str) -> _Parts:
    """The parts that a first name may fit. `**` makes them several, as it may stand for nothing."""
    parts = _EVERYTHING
    only_folders = glob.endswith("/")
    for text in reversed(list(filter(None, glob.split("/")))):
        part = _Part(text, only_folders or text == "**" or parts is not _EVERYTHING)
        if text != "**":
            part.next, parts = parts, frozenset([part])
        elif parts is not _EVERYTHING:
            part.next = parts = parts | {part}
        only_folders = only_folders or text == "**"
    return parts


# Follows the last part of every glob: a folder that matches stands for all that is in and below it.
_ANYTHING = _Part("*")
_EVERYTHING = _ANYTHING.next = frozenset([_ANYTHING])


class Matches(NamedTuple):
    files: dict[str, _Part]  # Sorted paths, each with the part of the glob that took its name.
    broken_links: list[str]  # Where the glob could have led further.


class Search:
    """Lists each folder once, however many globs it is asked for. No failure is passed over."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._listings: dict[str, list[str]] = {}
        self._sidecars = Sidecars(store)
        self.may_list = True  # Else a folder that has not been listed yet is a KeyError.

    def names_in(self, folder: str) -> list[str]:
        if self.may_list and folder not in self._listings:
            self._listings[folder] = self.store.names_in(folder)
        return self._listings[folder]

    def seen_in(self, folder: str) -> list[str]:
        """Its names, if it has been listed."""
        return self._listings.get(folder, [])

    def has_seen(self, folder: str, name: str) -> bool:
        return name in self.seen_in(folder)

    def find(self, root: str, glob: str = "") -> Matches:
        """The files below the folder `root`: those that match the glob, or else all."""
        start = _parse(self.store.plain_name(glob))
        try:
            self._candidates(root, start)
        except (FileNotFoundError, NotADirectoryError):
            return Matches({}, [])
        found: dict[tuple[Hashable, str], tuple[str, _Part]] = {}
        tried: dict[Hashable, set[_Part]] = defaultdict(set)
        pending, broken_links = [(root, start)], []
        while pending:  # Depth first and by name, which decides the path of a linked folder.
            folder, parts = pending.pop()
            identity = self.store.identity(folder)
            parts -= tried[identity]
            if not parts:
                continue
            tried[identity] |= parts
            try:
                files, below = self._matches(folder, parts)
            except OSError as error:
                self._raise_unless_broken_link(folder[:-1], error)
                if not SIDECAR.fullmatch(os.path.basename(folder[:-1])):
                    broken_links.append(folder[:-1])
                continue
            for name, part in files:
                if part.asks or not self._sidecars.is_one(root, folder + name):
                    found.setdefault((identity, name), (folder + name, part))
            pending += sorted(below, key=lambda each: each[0][:-1], reverse=True)
        return Matches(dict(sorted(found.values(), key=lambda each: each[0])), broken_links)

    def _candidates(self, folder: str, parts: _Parts) -> list[str]:
        if self.store is LOCAL and all(part.is_literal for part in parts):
            return [name for part in parts for name in LOCAL.look_up(folder, part.text)]
        return self.names_in(folder)

    def _matches(
        self, folder: str, parts: _Parts
    ) -> tuple[list[tuple[str, _Part]], list[tuple[str, _Parts]]]:
        """The names of the files that match, and the folders to go on in, each with its parts."""
        names = self._candidates(folder, parts)
        present, files, below = set(names), [], []
        unwanted = by_products(present)
        for name in names:
            following = frozenset(p for p in parts if p.asks) if name in unwanted else parts
            within, _, file = name.rpartition("/")
            for each in filter(None, within.split("/")):  # A key's "//" counts as one slash.
                plain = self.store.plain_name(each)
                following = frozenset(n for p in following if p.takes(plain) for n in p.next)
            if not file:
                below.append((folder + name, following))
            elif part := _taker(following, self.store.plain_name(file)):
                files.append((name, part))
            elif (finished := UNFINISHED.sub("", file)) not in present and (
                part := _taker(following, self.store.plain_name(finished))
            ):
                files.append((name, part))  # "*.gz" would lack a file without "a.gz.part".
        return files, [each for each in below if each[1]]

    def _raise_unless_broken_link(self, path: str, error: OSError) -> None:
        if self.store is not LOCAL:
            raise error
        if not os.path.islink(path) or os.path.exists(path):
            cure = "This folder may hold data: make it readable, or use a glob that avoids it"
            raise OSError(error.errno, f"{error.strerror}. {cure}", path) from None


def _taker(parts: Iterable[_Part], name: str) -> _Part | None:
    """The part that takes a file of this name. A folder that matched as a whole comes first."""
    taker = None
    for part in parts:
        if not part.only_folders and taker is not _ANYTHING and part.takes(name):
            taker = part
    return taker
