"""Finds the data files in a folder, or that match a glob, on any store."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable

from fastrec._files.leftovers import NEVER_DATA, SELDOM_DATA, may_hold_records, model_folders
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
        self.asks = self.is_literal or bool(NEVER_DATA.fullmatch(text))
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


class Search:
    """Lists each folder once, however many globs it is asked for. No failure is passed over."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._listings: dict[str, list[str]] = {}
        self._holds_records: dict[str, bool] = {}
        self.broken_links: set[str] = set()  # Where a glob could have led further.

    def names_in(self, folder: str) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = self.store.names_in(folder)
        return self._listings[folder]

    def has_seen(self, folder: str, name: str) -> bool:
        return name in self._listings.get(folder, ())

    def find(self, root: str, glob: str = "") -> list[str]:
        """The sorted paths below the folder `root`: those that match the glob, or else all."""
        start = _parse(self.store.plain_name(glob))
        try:
            self._candidates(root, start)
        except (FileNotFoundError, NotADirectoryError):
            return []
        found: dict[tuple[Hashable, str], str] = {}
        tried: dict[Hashable, set[_Part]] = defaultdict(set)
        pending = [(root, start)]
        while pending:  # Depth first and by name, which decides the path of a linked folder.
            folder, parts = pending.pop()
            identity = self.store.identity(folder)
            parts -= tried[identity]
            if not parts:
                continue
            tried[identity] |= parts
            files, below = self._matches(folder, parts)
            for name in files:
                found.setdefault((identity, name), folder + name)
            pending += sorted(below, key=lambda each: each[0][:-1], reverse=True)
        return sorted(set(found.values()))

    def _candidates(self, folder: str, parts: _Parts) -> list[str]:
        if self.store is LOCAL and all(part.is_literal for part in parts):
            return [name for part in parts for name in LOCAL.look_up(folder, part.text)]
        return self.names_in(folder)

    def _matches(self, folder: str, parts: _Parts) -> tuple[list[str], list[tuple[str, _Parts]]]:
        """The names of the files that match, and the folders to go on in, each with its parts."""
        try:
            names = self._candidates(folder, parts)
        except OSError as error:
            self._pass_broken_link(folder, parts, error)
            return [], []
        files, below = [], []
        of_a_model, lasts = model_folders(names), _for_files(parts)
        for name in names:
            if "/" not in name:
                for last in lasts:
                    if self._takes(folder, name, last):
                        files.append(name)
                continue
            within, _, file = name.rpartition("/")
            following = frozenset(p for p in parts if p.is_literal) if name in of_a_model else parts
            for each in filter(None, within.split("/")):  # A key's "//" counts as one slash.
                plain = self.store.plain_name(each)
                following = frozenset(n for p in following if p.takes(plain) for n in p.next)
            if not file:
                below.append((folder + name, following))
            elif any(self._takes(f"{folder}{within}/", file, p) for p in _for_files(following)):
                files.append(name)
        return files, [each for each in below if each[1]]

    def _takes(self, folder: str, name: str, last: _Part) -> bool:
        """Whether a file, whose name holds no slash, is a match for the glob's last part."""
        plain = self.store.plain_name(name)
        if not last.takes(plain):
            return False
        if not SELDOM_DATA.fullmatch(plain) or last.asks or SELDOM_DATA.fullmatch(last.text):
            return True
        path = folder + name
        if path not in self._holds_records:
            self._holds_records[path] = may_hold_records(path + self.store.container, self.store)
        return self._holds_records[path]

    def _pass_broken_link(self, folder: str, parts: _Parts, error: OSError) -> None:
        """Raises the error, unless it comes of a broken link that is itself no match."""
        path = folder[:-1]
        if self.store is not LOCAL:
            raise error
        if not os.path.islink(path) or os.path.exists(path):
            cure = "This folder may hold data: make it readable, or use a glob that avoids it"
            raise OSError(error.errno, f"{error.strerror}. {cure}", path) from None
        if _ANYTHING in parts:
            raise OSError(
                error.errno, f"{error.strerror}. Mend or delete this link", path
            ) from None
        self.broken_links.add(path)


def _for_files(parts: Iterable[_Part]) -> list[_Part]:
    return [part for part in parts if not part.only_folders]
