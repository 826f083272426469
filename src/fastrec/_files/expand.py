"""From the ways in which people name files to a list of them."""

from __future__ import annotations

import contextlib
import errno
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from fastrec._base.text import listing, quote, shorten
from fastrec._files import shards
from fastrec._files.any_store import FILES_WORTH_A_LISTING, store_for
from fastrec._files.search import WILDCARD, Matches, Search, split_pattern
from fastrec._files.store import LOCAL, SMALLEST_RECORD, folder_of, is_url, local_path, public_name

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Files: TypeAlias = "Path | Iterable[Path]"

_LONGEST_NAME = 1024  # As in S3 and GCS. Local ones are shorter.


class Expansion(NamedTuple):
    """What one name stands for."""

    search: Search
    locations: list[str]  # Absolute paths or URLs.
    matches: Matches | None = None  # Unless the name spells its files out.
    root: str = ""  # The folder that was searched.
    glob: str = ""  # Empty for the whole folder.


def expand(files: Files, storage_options: Mapping[str, Any] | None = None) -> list[Expansion]:
    """One for each name. A list keeps its order and its repeats."""
    if isinstance(files, str | bytes | os.PathLike):
        files = [files]
    elif isinstance(files, set | frozenset):
        files = sorted(files, key=os.fsdecode)  # A set's own order differs between processes.
    elif not isinstance(files, Iterable):
        kind = type(files).__name__
        raise TypeError(f"files must be a path, a glob, a URL or a list of them, not {kind}")
    if not (files := list(files)):
        raise FileNotFoundError(errno.ENOENT, "the list of files is empty")
    listed = _listed_files(list(map(absolute, files)), storage_options)
    return [
        each or _expand_one(given, storage_options)
        for given, each in zip(files, listed, strict=True)
    ]


def _listed_files(
    names: list[str], storage_options: Mapping[str, Any] | None
) -> list[Expansion | None]:
    """Many names in one bucket take a listing, in place of a request each."""
    folders: dict[str, list[str]] = defaultdict(list)
    for name in filter(is_url, names):
        if folder := folder_of(name):
            folders[folder].append(name.removeprefix(folder))
    found: dict[str, Expansion] = {}
    for folder, own in folders.items():
        if len(own) >= FILES_WORTH_A_LISTING:
            search = Search(store_for(folder, storage_options))
            stats = search.store.stats_in(folder, own) or {}
            files = (
                folder + name
                for name in own
                if name in stats and stats[name].size >= SMALLEST_RECORD
            )
            found |= {path: Expansion(search, [path]) for path in files}
    return [found.get(name) for name in names]


def absolute(given: Path) -> str:
    if not isinstance(given, str | bytes | os.PathLike):
        # Not the value, which may hold URLs with credentials.
        raise TypeError(f"a file must be named by a string or a path, not {type(given).__name__}")
    name = local_path(os.fsdecode(given))
    if is_url(name):
        return name
    if not name:
        raise FileNotFoundError(errno.ENOENT, "the path is empty", name)
    if not os.path.lexists(name):
        name = os.path.expanduser(name)
    # Not abspath, which gets ".." wrong after a link.
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name.removeprefix("./"))


def _expand_one(given: Path, storage_options: Mapping[str, Any] | None) -> Expansion:
    name = absolute(given)
    search = Search(store_for(name, storage_options))
    if search.store.is_file(name):
        return Expansion(search, [name])
    name, written = name.removesuffix(search.store.container), os.fsdecode(given)
    found = None
    if written.startswith("file://") and "%" in written:  # An unencoded pattern comes first.
        found = _find(absolute(written.removeprefix("file://")), search)
    if found := found or _find(name, search):
        return found
    raise _not_found(name, search)


def _find(name: str, search: Search) -> Expansion | None:
    store = search.store

    def below(root: str, glob: str = "") -> Expansion | None:
        matches = search.find(root, glob)
        locations = [path + store.container for path in matches.files]
        return Expansion(search, locations, matches, root, glob) if any(matches) else None

    if store.is_folder(name + store.container):
        found = below(name if name.endswith("://") else name.rstrip("/") + "/")
        # A remote store takes whatever ends with a slash for a folder, even a glob.
        if found or store is LOCAL:
            return found
    if form := shards.SHARD_COUNT.fullmatch(name):
        if form[2] != "*":
            paths = shards.numbered_shards(form[1], int(form[2]), form[3], store)
            return Expansion(search, [path + store.container for path in paths]) if paths else None
        name = f"{form[1]}-[0-9]*-of-[0-9]*{form[3]}"
    root, glob = split_pattern(name, store)
    return below(root, glob) if WILDCARD.search(glob) else None


def _not_found(name: str, search: Search) -> FileNotFoundError:
    form = shards.SHARD_COUNT.fullmatch(name)
    is_glob = WILDCARD.search(split_pattern(name, search.store)[1])
    if search.store.is_folder(name + search.store.container) and (
        search.store is LOCAL or not is_glob
    ):
        reason = "this folder holds no data files"
    elif form and form[2] != "*":
        reason = "no such shard" + _advice(name, search)
        name = f"{form[1]}-00000-of-{int(form[2]):05}{form[3]}"
    else:
        reason = "no data file matches this pattern" if is_glob else "no such file or folder"
        reason += _advice(name, search)
    shown = shorten(public_name(name + search.store.container), _LONGEST_NAME)
    return FileNotFoundError(errno.ENOENT, reason, shown)


def _advice(name: str, search: Search) -> str:
    """The shards that a name which matches nothing may have been meant for."""
    folder, glob = split_pattern(name.removesuffix("@*"), search.store)
    if not 0 < len(glob) <= _LONGEST_NAME or WILDCARD.search(glob) or folder.endswith("://"):
        return ""
    try:
        names = [search.store.plain_name(each) for each in search.names_in(folder)]
    except (OSError, ValueError) as error:
        if search.store is LOCAL and isinstance(error, PermissionError):
            with contextlib.suppress(FileNotFoundError):
                os.lstat(name)  # Raises if the file may well be there, out of our reach.
        return ""
    forms = shards.shards_meant_by(shards.SHARD_COUNT.sub(r"\1\3", glob), names)
    forms = [form for form in forms if folder + form != name]
    urls = (public_name(folder + form + search.store.container) for form in forms)
    choices = listing(map(quote, urls), "or", limit=4)
    return f". For the shards of that name, pass {choices}" if forms else ""
