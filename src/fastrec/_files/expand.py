"""From the ways in which people name files to a list of them."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from fastrec._base.errors import warn
from fastrec._base.text import count, listing, quote, shorten, show
from fastrec._files import leftovers, shards
from fastrec._files.search import WILDCARD, Search, split_pattern
from fastrec._files.splits import check_splits, tfds_folder_of
from fastrec._files.store import LOCAL, is_url, local_path, public_name, store_for

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Files: TypeAlias = "Path | Iterable[Path]"

_LONGEST_NAME = 1024  # As in S3 and GCS. Local ones are shorter.


class Found(NamedTuple):
    paths: list[str]
    namesakes: list[list[str]]  # Of one expansion. Only their content can tell if they are copies.
    tfds_folder: str | None  # If the first path is a shard in one.


def expand(files: Files, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """Absolute paths and URLs. A list keeps its order and its repeats; expansions are sorted."""
    return find_files(files, storage_options).paths


def find_files(files: Files, storage_options: Mapping[str, Any] | None) -> Found:
    """As `expand`, for a caller that goes on to look into the files."""
    if isinstance(files, str | bytes | os.PathLike):
        files = [files]
    elif isinstance(files, set | frozenset):
        files = sorted(files, key=os.fsdecode)  # A set's own order differs between processes.
    elif not isinstance(files, Iterable):
        raise TypeError(f"files must be a path, a glob, a URL or a list of them, not {show(files)}")
    paths: list[str] = []
    namesakes: list[list[str]] = []
    named = set()
    tfds_folder = None
    sets: dict[shards.ShardSet, dict[int, str]] = {}
    for given in files:
        name = absolute(given)
        store = store_for(name, storage_options)
        search = Search(store)
        if store.is_file(name):
            named.add(name)
            found, its_sets = [name], shards.shard_sets([name])
        else:
            found = _expand_one(os.fsdecode(given), name.removesuffix(store.container), search)
            its_sets = shards.shard_sets(found)
            copies = dict(shards.under_two_endings(its_sets)) | leftovers.copies_among(found, store)
            leftovers.warn_of_copies(copies)
            namesakes += leftovers.namesakes_among((p for p in found if p not in copies), store)
            its_sets = _without_stray_copies(its_sets, copies)
            shards.warn_of_two_counts(its_sets)
            found = [path + store.container for path in found]
        if not paths:
            tfds_folder = tfds_folder_of(found[0], search)
        paths += found
        for each, present in its_sets.items():
            sets.setdefault(each, {}).update(present)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "the list of files is empty")
    shards.warn_of_missing_shards(sets, named)
    return Found(paths, namesakes, tfds_folder)


def absolute(given: Path) -> str:
    if not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"a file must be named by a string or a path, not {show(given)}")
    name = local_path(os.fsdecode(given))
    if is_url(name):
        return name
    if not name:
        raise FileNotFoundError(errno.ENOENT, "the path is empty", name)
    if not os.path.lexists(name):
        name = os.path.expanduser(name)
    # Not abspath, which gets ".." wrong after a link.
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name.removeprefix("./"))


def _expand_one(given: str, name: str, search: Search) -> list[str]:
    paths = []
    if given.startswith("file://") and "%" in given:  # A pattern that nobody encoded comes first.
        paths = _find(absolute(given.removeprefix("file://")), search)
    paths = paths or _find(name, search)
    if links := sorted(search.broken_links):
        warn(
            f"{count(len(links), 'link')} cannot be followed, so any files there are not read: "
            f"{listing(map(quote, links), limit=3)}. Mend or delete what is broken."
        )
    if paths := leftovers.without_unfinished(paths, name):
        return paths
    raise _not_found(name, search)


def _find(name: str, search: Search) -> list[str]:
    store = search.store
    if store.is_folder(name + store.container):
        root = name if name.endswith("://") else name.rstrip("/") + "/"
        paths = search.find(root)
        check_splits(root, paths, search)
        # A remote store takes whatever ends with a slash for a folder, even a glob.
        if paths or store is LOCAL:
            return paths
    if form := shards.SHARD_COUNT.fullmatch(name):
        if form[2] != "*":
            return shards.numbered_shards(form[1], int(form[2]), form[3], store)
        name = f"{form[1]}-[0-9]*-of-[0-9]*{form[3]}"
    root, glob = split_pattern(name, store)
    return search.find(root, glob) if WILDCARD.search(glob) else []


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


def _without_stray_copies(
    sets: dict[shards.ShardSet, dict[int, str]], copies: dict[str, str]
) -> dict[shards.ShardSet, dict[int, str]]:
    """A shard's copy with ".bak" at its end is not the last survivor of a set of its own."""
    return {
        each: paths for each, paths in sets.items() if any(p not in copies for p in paths.values())
    }
