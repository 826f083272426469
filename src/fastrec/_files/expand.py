"""From the ways in which people name files to a list of them."""

from __future__ import annotations

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from fastrec._base.errors import warn
from fastrec._base.text import listing, printable, quote
from fastrec._files.store import LOCAL, Store, is_url, public_name, store_for

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Files: TypeAlias = "Path | Iterable[Path]"

_NOT_DATA = re.compile(
    r"\..*|_SUCCESS|_temporary|_(common_)?metadata|_(committed|started)_.*|LICENSE|README"
    r"|.*\.(json|idx|tfindex|index|spec|crc|md5|sha256|txt|md|ya?ml|pbtxt)|.*_\$folder\$"
)
_SHARD_COUNT = re.compile(r"(.*)@(\d+|\*)((?:\.\w+)*)")
_SHARD_NAME = re.compile(r"(.*?)(\d+)-of-(\d+)([^/]*)")
_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id|idation)?|eval|dev)(?![a-z])", re.IGNORECASE
)


def expand(files: Files, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """Absolute paths and URLs. A list keeps its order and its repeats; expansions are sorted."""
    if isinstance(files, str | bytes | os.PathLike):
        files = [files]
    elif isinstance(files, set | frozenset):
        files = sorted(files, key=os.fsdecode)  # A set's own order differs between processes.
    elif not isinstance(files, Iterable):
        raise TypeError(f"files must be a path, a glob, a URL or a list of them, not {files!r}")
    paths: list[str] = []
    named = set()
    for given in files:
        name = _absolute(given)
        store = store_for(name, storage_options)
        if store.is_file(name):
            named.add(name)
            paths.append(name)
        else:
            paths += _expand_one(name, store)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "the list of files is empty")
    _warn_of_missing_shards(paths, named)
    return paths


def _absolute(given: Path) -> str:
    if not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"a file must be named by a string or a path, not {given!r}")
    name = os.fsdecode(given).removeprefix("file://")
    if is_url(name):
        return name
    if not name:
        raise FileNotFoundError(errno.ENOENT, "the path is empty", name)
    if not os.path.lexists(name):
        name = os.path.expanduser(name)
    # Not abspath, which gets ".." wrong after a link.
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name.removeprefix("./"))


def _expand_one(name: str, store: Store) -> list[str]:
    if store.is_folder(name):
        paths = _data_in(name, store)
        _refuse_mixed_splits(name, paths, store)
        reason = "this folder holds no data files"
    elif (shards := _SHARD_COUNT.fullmatch(name)) and shards[2] != "*":
        return _numbered_shards(shards[1], int(shards[2]), shards[3], store)
    else:
        pattern = f"{shards[1]}-[0-9]*-of-[0-9]*{shards[3]}" if shards else name
        is_glob = re.search(r"[*?[]", pattern) is not None
        paths = _matches(pattern, store) if is_glob else []
        reason = "no data file matches this pattern" if is_glob else "no such file or folder"
    if not paths:
        raise FileNotFoundError(errno.ENOENT, reason, public_name(name))
    return paths


def _is_data(relative_path: str) -> bool:
    return not any(_NOT_DATA.fullmatch(part) for part in relative_path.split("/"))


def _data_in(folder: str, store: Store) -> list[str]:
    lead = len(folder.rstrip("/")) + 1
    return sorted(p for p in store.walk(folder) if _is_data(p[lead:]))


def _matches(pattern: str, store: Store) -> list[str]:
    lead = re.split(r"[*?[]", pattern)[0].rfind("/") + 1  # Folders that were spelled out.
    while store is LOCAL and (end := pattern.find("/", lead)) > 0 and os.path.isdir(pattern[:end]):
        lead = end + 1
    found = [path for path in store.glob(pattern) if _is_data(path[lead:])]
    paths = set()
    for path in found:
        is_folder = path.endswith("/") if is_url(path) else store.is_folder(path)
        paths.update(_data_in(path, store) if is_folder else [path])
    return sorted(paths)


def _numbered_shards(stem: str, count: int, extension: str, store: Store) -> list[str]:
    def shard(number: int, width: int) -> str:
        return f"{stem}-{number:0{width}}-of-{count:05}{extension}"

    # TFDS pads both numbers alike, and TensorFlow each to five digits.
    width = max(5, len(str(count)))
    if not store.is_file(shard(0, width)):
        width = 5
    if not store.is_file(shard(0, width)) or count == 0:
        raise FileNotFoundError(errno.ENOENT, "no such shard", public_name(shard(0, width)))
    return [shard(number, width) for number in range(count)]


def _refuse_mixed_splits(folder: str, paths: list[str], store: Store) -> None:
    prefix = folder.rstrip("/") + "/"
    names = [path[len(prefix) :] for path in paths]
    splits = [{word.lower() for word in _SPLIT.findall(name)} for name in names]
    everywhere = set.intersection(*filter(None, splits)) if any(splits) else set()
    globs = set()
    if len({frozenset(words) for words in splits if words}) > 1:
        for name in names:
            words = [m for m in _SPLIT.finditer(name) if m[0].lower() not in everywhere]
            globs.add(_glob_for(name, words[0]) if words else re.sub(r"\d+", "*", name))
    else:  # TFDS allows any name for a split.
        stems = {match[1] for name in names if (match := _SHARD_NAME.fullmatch(name))}
        if len(stems) > 1 and store.glob(prefix + "dataset_info.json"):
            globs = {stem + "*" for stem in stems}
    if globs:
        choices = "".join(f"\n  {quote(public_name(prefix + glob))}" for glob in sorted(globs)[:20])
        raise ValueError(
            f"{printable(public_name(folder))} holds more than one split. Choose one:{choices}\n"
            f"To read them together, pass {quote(public_name(prefix + '*'))}."
        )


def _glob_for(name: str, split: re.Match[str]) -> str:
    lead = re.sub(r"\d+", "*", name[: split.end()])
    return lead + name[split.end() :][:1] + "*"


def _warn_of_missing_shards(paths: list[str], named: set[str]) -> None:
    sets: dict[tuple[str, int, str], dict[int, str]] = defaultdict(dict)
    for path in paths:
        if "-of-" in path and (match := _SHARD_NAME.fullmatch(public_name(path))):
            sets[match[1], int(match[3]), match[4]][int(match[2])] = path
    for (stem, count, extension), present in sets.items():
        chosen = named.issuperset(present.values()) and 2 * len(present) <= count
        if len(present) >= count or chosen:
            continue
        first = 1 if count in present else 0
        candidates = range(first, first + min(count, len(present) + 8))
        missing = [str(number) for number in candidates if number not in present][:8]
        more = ["others"] if count - len(present) > len(missing) else []
        warn(
            f"only {len(present):,} of the {count:,} shards of {printable(stem + '*' + extension)} "
            f"will be read. Missing: {listing(missing + more, limit=9)}."
        )
