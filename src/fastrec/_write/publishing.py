"""Puts finished files in place, on any store, so that no part of a set passes for all of it."""

from __future__ import annotations

import dataclasses
import errno
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.describing import describe
from fastrec._engine.sharing import for_each_file
from fastrec._files import atomic, manifest
from fastrec._files.examiner import stats_of
from fastrec._files.file import REMOTE_REQUESTS, File, map_in_threads
from fastrec._files.manifest import Described
from fastrec._files.store import is_url, public_name

if TYPE_CHECKING:
    from fastrec._files.stores.generic import FsspecStore

_UPLOADS = 8  # At once. The clients hold a part of each in memory.
_NOT_AS_WRITTEN = (
    "no manifest was written, since this file does not read back as it was written, or has a "
    "record of 4 GiB. Run `fastrec verify` on it"
)


@dataclasses.dataclass
class Drafts:
    """A hidden folder beside a set, in which its files wait until all are there."""

    folder: str  # With its slash.
    storage_options: Mapping[str, Any] | None
    are_needed: bool = False  # The old files have begun to go.

    @classmethod
    def beside(cls, path: str, storage_options: Mapping[str, Any] | None) -> Drafts:
        """Nothing is made yet."""
        folder, _, name = path.rpartition("/")
        return cls(f"{folder}/{atomic.draft_name(name)}/", storage_options)

    @property
    def _store(self) -> FsspecStore:
        from fastrec._files.remote import store_to_write

        return store_to_write(self.folder, self.storage_options)

    def make(self) -> None:
        if not is_url(self.folder):
            os.makedirs(os.path.dirname(self.folder[:-1]), exist_ok=True)
            os.mkdir(self.folder)
        else:
            self._store.make_folder(self.folder)

    def check(self, paths: Sequence[str]) -> None:
        """Raises now if these URLs cannot be written, and not after hours of work."""
        if len(paths) == 1 and self._store.is_folder(paths[0]):  # A store would have both.
            name = public_name(paths[0])
            raise IsADirectoryError(
                errno.EISDIR, f"that is a folder. Name a file, such as {name}/train.tfrecord", name
            )
        self.make()
        self._store.write(self.folder + "probe", b"")
        self._store.remove(self.folder + "probe")
        self.discard()

    def add(self, local: str, label: str) -> str:
        """Takes a local file, from within it if it is local. Each attempt gets a new name."""
        draft = f"{self.folder}{label}.{os.urandom(8).hex()}"
        if is_url(draft):
            self._store.upload(local, draft)
        else:
            os.replace(local, draft)
        return draft

    def publish(self, old: Sequence[str], drafts: Sequence[str], paths: Sequence[str]) -> None:
        """Removes the `old` files, and moves the drafts to `paths`.

        A store cannot do that at once. So the first old file leaves first and the first new one
        comes last, and in between Readers refuse the set for its missing shard.
        """
        if not is_url(self.folder):
            return atomic.replace_together(old, drafts, paths)
        store = self._store
        leaving = [] if list(old) == list(paths[:1]) else sorted(old)  # One is simply replaced.
        moves = list(zip(drafts, paths, strict=True))
        map_in_threads(store.remove, leaving[:1], 1)
        self.are_needed = bool(leaving)
        try:
            map_in_threads(store.remove, leaving[1:], REMOTE_REQUESTS)
            for pairs in moves[1:], moves[:1]:
                map_in_threads(lambda pair: store.move(*pair), pairs, REMOTE_REQUESTS)
        except OSError as error:
            if not leaving:
                raise
            rest = (
                f"{error.strerror}. The old shards were being replaced. The new ones that are not "
                f"in place yet are kept in {public_name(self.folder)}, for you to move"
            )
            raise OSError(error.errno, rest, error.filename) from None
        self.are_needed = False
        return None

    def upload(
        self, files: Sequence[str], old: Callable[[], Sequence[str]], paths: Sequence[str]
    ) -> None:
        """All of it, for local files. `old` is asked once they are up."""
        try:
            self.make()
            drafts = map_in_threads(
                lambda pair: self.add(*pair),
                list(zip(files, map(os.path.basename, paths), strict=True)),
                _UPLOADS,
            )
            self.publish(old(), drafts, paths)
        finally:
            self.discard()

    def discard(self) -> None:
        if not is_url(self.folder):
            atomic.remove_folder(self.folder)
        elif not self.are_needed:
            self._store.remove_folder(self.folder)


def describe_written(paths: Sequence[str]) -> list[Described | None]:
    """Local files. Reading them back also shows that the disk has what was written."""
    options = Options(max_record_bytes=_core.LARGEST_RECORD)
    files = [File.examine(path, options) for path in paths]
    return for_each_file(lambda file, each, _: describe(file, each, {}), files, options)


def write_manifest(
    described: Sequence[Described | None],
    paths: Sequence[str],
    storage_options: Mapping[str, Any] | None,
) -> None:
    """For files that were described under other names, and have since been put at `paths`."""
    options = Options(storage_options=storage_options)
    placed = []
    for each, path, stat in zip(described, paths, stats_of(paths, options), strict=True):
        if each is None or stat.size != each.file.size:
            raise OSError(errno.EIO, _NOT_AS_WRITTEN, public_name(path))
        placed.append(each._replace(file=each.file._replace(location=path, stat=stat)))
    manifest.save(placed, options)
