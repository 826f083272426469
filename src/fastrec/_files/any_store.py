"""The store of a path or URL. Those of URLs need fsspec, and are loaded on first use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fastrec._files.store import LOCAL, Stat, Store, folder_of, is_url

FILES_WORTH_A_LISTING = 8  # The Hub allows about a sixth as many listings as requests for files.


def store_for(path: str, storage_options: Mapping[str, Any] | None) -> Store:
    if not is_url(path):
        return LOCAL
    from fastrec._files import remote

    return remote.store_for(path, storage_options or {})


def known_unchanged(
    stats: Mapping[str, Stat], storage_options: Mapping[str, Any] | None
) -> set[str]:
    """Paths that need no `stat` each, as their store has confirmed many of them at once."""
    folders: dict[str, dict[str, Stat]] = defaultdict(dict)
    for path, stat in stats.items():
        if folder := folder_of(path):
            folders[folder][path.removeprefix(folder)] = stat
    return {
        folder + name
        for folder, files in folders.items()
        if len(files) >= FILES_WORTH_A_LISTING
        for name in store_for(folder, storage_options).unchanged_in(folder, files)
    }
