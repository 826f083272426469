"""Looks at many files with few requests: by their folders' listings and manifests."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fastrec._base.options import Options
from fastrec._files import manifest
from fastrec._files.any_store import FILES_WORTH_A_LISTING, store_for
from fastrec._files.file import REMOTE_REQUESTS, File, map_in_threads
from fastrec._files.search import Search
from fastrec._files.store import LOCAL, Stat, behind_caches, folder_of, is_url


class Examiner:
    """For the files of `searches`, each with the Search that has found it."""

    def __init__(self, searches: Mapping[str, Search], options: Options) -> None:
        self._options = options
        self._stats: dict[str, Stat] = {}
        self._listed: dict[str, list[manifest.Listed]] = defaultdict(list)
        folders: dict[str, list[str]] = defaultdict(list)
        for location in searches:
            if folder := folder_of(location):
                folders[folder].append(location.removeprefix(folder))
        self.threads = REMOTE_REQUESTS if any(map(is_url, searches)) else 1
        map_in_threads(
            lambda folder: self._look_in(
                folder, folders[folder], searches[folder + folders[folder][0]]
            ),
            folders,
            self.threads,
        )

    def examine(self, location: str, like: File | None = None) -> File:
        """A remote file that is known to be `like` another in its format is not read."""
        options, remote = self._options, is_url(location)
        stat = self._stats.get(location)
        if remote and not stat and (like or location in self._listed):
            stat = store_for(location, options.storage_options).stat(location)
        file = None if remote and stat else File.examine(location, options)
        stat = file.stat if file else stat
        assert stat
        fitting = [
            File(location, stat, each.format, each.sample, remote, entry=each.entry)
            for each in self._listed.get(location, ())
            if each.tells_of(stat, remote)
            and options.compression in ("auto", each.format.compression)
            and (file is None or (file.sample, file.format) == (each.sample, each.format))
        ]
        if fitting:  # Of several manifests, the one that has most to tell.
            return max(fitting, key=lambda each: len(each.entry.numbers if each.entry else ()))
        if like and not file:
            return File(location, stat, like.format, None, remote)
        return file or File.examine(location, options, stat=stat)

    def _look_in(self, folder: str, names: list[str], search: Search) -> None:
        store, seen = search.store, search.seen_in(folder)
        # The web address of one file says nothing of a folder, and a server may answer any path.
        is_lone_address = len(names) == 1 and behind_caches(folder).startswith(("http:", "https:"))
        hidden, manifests = None, set() if is_lone_address else {manifest.name_for(names)}
        if seen or len(names) >= FILES_WORTH_A_LISTING:
            if (stats := store.stats_in(folder, names)) is not None:
                self._stats |= {folder + name: stats[name] for name in names if name in stats}
                hidden = store.stats_in(folder, ["."])
            with contextlib.suppress(OSError):
                seen = seen or (search.names_in(folder) if store is LOCAL else [])
        if hidden is not None:
            manifests, seen = set(), list(hidden)
        for name in sorted(manifests.union(filter(manifest.NAME.fullmatch, seen))):
            found = manifest.load(folder, name, self._options, (hidden or {}).get(name))
            for each in found.keys() & names:
                self._listed[folder + each].append(found[each])


def stats_of(paths: Sequence[str], options: Options) -> list[Stat]:
    """Of files in one folder."""
    store, folder = store_for(paths[0], options.storage_options), paths[0].rpartition("/")[0] + "/"
    names = [path.removeprefix(folder) for path in paths]
    listed = (len(names) >= FILES_WORTH_A_LISTING and store.stats_in(folder, names)) or {}
    threads = 1 if store is LOCAL else REMOTE_REQUESTS
    return map_in_threads(
        lambda name: listed.get(name) or store.stat(folder + name), names, threads
    )
