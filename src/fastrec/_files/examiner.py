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
        listed = [
            each
            for each in self._listed.get(location, ())
            if options.compression in ("auto", each.format.compression)
        ]
        # Of several manifests, the one that has most to tell.
        listed.sort(key=lambda each: -len(each.entry.numbers))
        if remote and stat:
            for each in listed:
                if each.has_version(stat):
                    return File(location, stat, each.format, each.sample, remote, entry=each.entry)
            if like and not listed:
                return File(location, stat, like.format, None, remote)
        file = File.examine(location, options, stat=stat if remote else None)
        return file._replace(
            entry=next((each.entry for each in listed if each.tells_of(file)), None)
        )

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
        manifests.update(filter(manifest.NAME.fullmatch, seen))

        def load(name: str) -> dict[str, manifest.Listed]:
            return manifest.load(folder, name, self._options, (hidden or {}).get(name))

        own = manifests & {manifest.name_for(names)}  # It lists them all.
        loaded = [found for found in map(load, own) if found]
        for found in loaded or map_in_threads(load, sorted(manifests - own), self.threads):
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
