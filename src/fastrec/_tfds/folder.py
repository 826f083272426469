"""Finds the version that a path or URL stands for, and reads its small files."""

from __future__ import annotations

import dataclasses
import errno
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

from fastrec._base.errors import FormatError
from fastrec._base.text import listing, printable, quote
from fastrec._files.any_store import store_for
from fastrec._files.expand import Path, absolute
from fastrec._files.splits import TFDS_INFO
from fastrec._files.store import Store, public_name
from fastrec._tfds.document import Node

LARGEST_FILE = 64 << 20  # Of JSON or labels.
_VERSION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})")
_HTTP = re.compile(r"(\w+::)*https?://")  # Perhaps behind a cache.
_LONGEST_NAME = 255  # No filesystem has longer ones.


@dataclasses.dataclass(frozen=True)
class Folder:
    root: str  # Ends with a slash, and lacks the store's container. May hold credentials.
    store: Store

    @property
    def name(self) -> str:
        return public_name((self.root[:-1] or "/") + self.store.container)

    def location(self, name: str) -> str:
        """Of a file whose name `stays_inside`."""
        return self.root + self._spelt(name) + self.store.container

    def below(self, name: str) -> Folder:
        return Folder(f"{self.root}{self._spelt(name)}/", self.store)

    def names(self) -> list[str]:
        """Those of folders end with a slash."""
        return [self.store.plain_name(name) for name in self.store.names_in(self.root)]

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        location = self.location(name)
        try:
            if self.store.is_folder(location):  # Some stores give a folder a size.
                return None
            stat = self.store.stat(location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.size > LARGEST_FILE:
            raise FormatError(
                f"{printable(public_name(location))} has {stat.size:,} bytes, over the limit of "
                f"{LARGEST_FILE >> 20} MiB for a dataset's description.",
                path=public_name(location),
            )
        return self.store.read(location, 0, stat.size, stat)

    def json(self, name: str) -> Node:
        """Absent if the file is."""
        nothing, data = Node(None, public_name(self.location(name))), self.read(name)
        if data is None:
            return nothing
        if not isinstance((found := nothing.parsed(data)).value, dict):
            raise found.error("must hold a JSON object")
        return found

    def _spelt(self, name: str) -> str:
        return urllib.parse.quote(name) if _HTTP.match(self.root) else name


def stays_inside(name: str) -> bool:
    """Whether a relative path from a JSON file is safe to put after a folder's, on any store."""
    if not name.isprintable() or "\\" in name or "::" in name:
        return False
    parts = name.split("/")
    return all(p not in ("", ".", "..") and len(p.encode()) <= _LONGEST_NAME for p in parts)


def find_version(given: Path, storage_options: Mapping[str, Any] | None) -> tuple[Folder, Node]:
    """From a version, a config or a dataset, to a version and its dataset_info.json."""
    path = absolute(given)
    if _HTTP.match(path) and "?" in path:
        raise ValueError(
            f"{printable(public_name(path))} is a folder, whose URL cannot have a query. Pass "
            'storage_options={"params": {...}}.'
        )
    store = store_for(path, storage_options)
    root = path.removesuffix(store.container)
    folder = Folder(root if root.endswith("://") else root.rstrip("/") + "/", store)
    if (info := folder.json(TFDS_INFO)).absent:
        folder = _highest_version(_config(folder))
        if (info := folder.json(TFDS_INFO)).absent:
            raise _no_dataset(folder, f"this version has no {TFDS_INFO}. Is its copy complete?")
    return folder, info


def _config(folder: Folder) -> Folder:
    """The folder that holds the versions."""
    names = _subfolders(folder)
    default = folder.json(".config/metadata.json")["default_config_name"]
    if chosen := default.text():
        if not stays_inside(chosen):
            raise default.error(f"must name a folder of the dataset, not {quote(chosen, 80)}")
        if chosen.partition("/")[0] in names:
            return folder.below(chosen)
    if not names or any(map(_VERSION.fullmatch, names)):
        return folder
    if len(names) == 1 and not chosen:
        return folder.below(names[0])
    problem = f"lacks its default config, {quote(chosen, 80)}" if chosen else "names no default"
    raise ValueError(
        f"{printable(folder.name)} has no {TFDS_INFO} and no versions, and {problem}. Add a "
        f"config or a dataset to the path: {_choices(names)}."
    )


def _highest_version(folder: Folder) -> Folder:
    names = _subfolders(folder)
    if versions := [name for name in names if _VERSION.fullmatch(name)]:
        return folder.below(max(versions, key=lambda name: [int(n) for n in name.split(".")]))
    cure = f"Add one of its folders to the path: {_choices(names)}"
    if not names:
        cure = "For TFRecord files that TFDS did not write, use fastrec.Reader"
    raise _no_dataset(folder, f"this folder has no {TFDS_INFO}, and no version like 1.0.0. {cure}")


def _subfolders(folder: Folder) -> list[str]:
    """Without hidden ones and unfinished builds."""
    try:
        names = folder.names()
    except (FileNotFoundError, NotADirectoryError):
        reason = "no such folder. Pass the folder of a TFDS dataset, not its name or a file of it"
        raise _no_dataset(folder, reason) from None
    firsts = {name.partition("/")[0] for name in names if "/" in name}
    return sorted(name for name in firsts if name and not name.startswith((".", "incomplete.")))


def _choices(names: list[str]) -> str:
    return listing((quote(name, 60) for name in names), "or", limit=12)


def _no_dataset(folder: Folder, reason: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, reason, folder.name)
