"""The files that a copy makes: their names, what stands in their way, and putting them in place."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Hashable, Iterator, Sequence

from fastrec._base.text import listing, printable
from fastrec._engine.catalog import Catalog
from fastrec._files.atomic import check_renaming, draft_name, remove_folder, replace_together, sync
from fastrec._files.expand import absolute
from fastrec._files.file import File
from fastrec._files.shards import SHARD_COUNT
from fastrec._files.store import behind_caches, is_url, local_path, public_name
from fastrec._write.publishing import Drafts, describe_written, write_manifest
from fastrec._write.shard_files import MOST_SHARDS, shard_paths, under_name


class Output:
    """A file or a set of shards, which replaces all that is under its name or nothing."""

    def __init__(
        self, path: str, shards: int | None, inputs: Catalog, *, force: bool, index: bool
    ) -> None:
        path = behind_caches(os.path.expanduser(local_path(path)))
        given = os.path.basename(path)
        self._folder, self._storage_options = (
            path.removesuffix(given),
            inputs.options.storage_options,
        )
        self.name = given
        if form := SHARD_COUNT.fullmatch(given):
            self.name, shards = form[1] + form[3], _shards_meant(form[2], shards)
        if not self.name or os.path.isdir(os.path.join(self._folder, self.name)):
            example = printable(os.path.join(path, "train.tfrecord"))
            raise ValueError(f"OUTPUT must name a file, not a folder: {example}, for example.")
        self._names = [self.name] if shards is None else shard_paths(given, shards)
        self.paths = [self._folder + name for name in self._names]
        self.sizes: list[int] = []  # Once they are written.
        self.removed: list[str] = []  # Old files under the name, which no new one has replaced.
        self._inputs = {found: file for file in inputs.files if (found := _identity(on_disk(file)))}
        self._sources = list(map(on_disk, inputs.files))
        self._force, self._index = force, index
        _refuse_a_shard_of_the_input(path, inputs.files)
        self._remote = Drafts.beside(path, self._storage_options) if is_url(path) else None
        if self._remote:
            self._remote.check(self.paths)
        self._replaceable()

    @contextlib.contextmanager
    def drafting(self) -> Iterator[tuple[str, list[str]]]:
        """Gives a hidden folder, and where in it to write each file. Then puts those in place."""
        if not (remote := self._remote):
            check_renaming(self.paths[0])
        folder = draft_name(
            os.path.join(tempfile.gettempdir() if remote else self._folder, self.name)
        )
        try:
            os.mkdir(folder, 0o700)
            drafts = [os.path.join(folder, str(number)) for number in range(len(self.paths))]
            yield folder, drafts
            self.sizes = list(map(os.path.getsize, drafts))
            described = describe_written(drafts) if self._index else None
            if remote:
                remote.upload(drafts, self._leaving, self.paths)
            else:
                for draft in drafts:
                    sync(draft)
                replace_together(self._leaving(), drafts, self.paths, self._sources)
            if described:
                write_manifest(described, list(map(absolute, self.paths)), self._storage_options)
        finally:
            remove_folder(folder)

    def _leaving(self) -> list[str]:
        old = self._replaceable()  # Again, since hours may have passed.
        self.removed = sorted(set(old) - set(self.paths))
        return old

    def _replaceable(self) -> list[str]:
        """What is under the name, whole or in any number of shards. Raises if it must stay."""
        found = under_name(self._folder + self.name, self._storage_options)
        paths = sorted({*found, *filter(os.path.lexists, self.paths)})
        for path in paths:
            if file := self._inputs.get(_identity(path) or ""):
                raise ValueError(
                    f"the output would replace {printable(public_name(path))}, which is the input "
                    f"{printable(file.name)}. Choose another name or folder."
                )
            if os.path.exists(path) and not os.path.isfile(path):
                raise OSError(errno.EINVAL, "not a regular file", path)
        if paths and not self._force:
            one, names = len(paths) == 1, (printable(public_name(path)) for path in paths)
            raise ValueError(
                f"{listing(names, limit=3)} {'exists' if one else 'exist'}. Pass "
                f"--force to replace {'it' if one else 'them'}, or choose another name. "
                "The last argument is always OUTPUT."
            )
        return paths


def _shards_meant(written: str, asked: int | None) -> int:
    if not written.isdecimal() or not 1 <= int(written) <= MOST_SHARDS:
        raise ValueError(f"the @ in OUTPUT needs a number of shards from 1 to {MOST_SHARDS:,}.")
    if asked not in (None, int(written)):
        raise ValueError(f"OUTPUT asks for {written} shards, but --shards for {asked}.")
    return int(written)


def on_disk(file: File) -> str:
    """A member of a local archive lies in that archive. A remote file stays a URL."""
    path = local_path(file.location.rpartition("::")[2]) if file.remote else file.location
    return os.path.expanduser(path)


def _identity(path: str) -> Hashable:
    """The same for all links to a file. None if there is none."""
    if is_url(path):
        return public_name(path).partition("://")[2]
    try:
        stat = os.stat(os.path.expanduser(path))
    except OSError:
        return None
    return stat.st_dev, stat.st_ino


def _refuse_a_shard_of_the_input(path: str, inputs: Sequence[File]) -> None:
    """As in `fastrec copy train-*`, where the shell makes OUTPUT of the last shard."""

    def set_of(shard: str) -> str:
        return re.sub(r"-\d+(?=-of-\d+[^/]*$)", "", os.path.abspath(shard))

    ours = set_of(path)
    if ours != os.path.abspath(path) and any(set_of(file.name) == ours for file in inputs):
        raise ValueError(
            f"the output {printable(path)} is a shard of the input's own set. Was OUTPUT left "
            "out? It comes last: fastrec copy FILES OUTPUT."
        )
