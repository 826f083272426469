"""The files that a copy makes: their names, what stands in their way, and putting them in place."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Iterator, Sequence

from fastrec._base.text import listing, printable
from fastrec._files.atomic import check_renaming, draft_name, remove_folder, replace_together, sync
from fastrec._files.file import File
from fastrec._files.shards import SHARD_COUNT
from fastrec._files.store import is_url, local_path
from fastrec._write.shard_files import MOST_SHARDS, shard_paths, under_name


class Output:
    """A file or a set of shards, which replaces all that is under its name or nothing."""

    def __init__(self, path: str, shards: int | None, inputs: Sequence[File], force: bool) -> None:
        path = os.path.expanduser(local_path(path))
        if is_url(path):
            raise ValueError("copy writes local files. Write them, and then upload them.")
        self._folder, given = os.path.split(path)
        self.name = given
        if form := SHARD_COUNT.fullmatch(given):
            self.name, shards = form[1] + form[3], _shards_meant(form[2], shards)
        if not self.name or os.path.isdir(os.path.join(self._folder, self.name)):
            example = printable(os.path.join(path, "train.tfrecord"))
            raise ValueError(f"OUTPUT must name a file, not a folder: {example}, for example.")
        self._names = [self.name] if shards is None else shard_paths(given, shards)
        self.paths = [os.path.join(self._folder, name) for name in self._names]
        self.removed: list[str] = []  # Old files under the name, which no new one has replaced.
        self._inputs = {found: file for file in inputs if (found := _identity(on_disk(file)))}
        self._sources = list(map(on_disk, inputs))
        self._force = force
        _refuse_a_shard_of_the_input(path, inputs)
        self._replaceable()

    @contextlib.contextmanager
    def drafting(self) -> Iterator[tuple[str, list[str]]]:
        """Gives a hidden folder, and where in it to write each file. Then puts those in place."""
        folder = draft_name(os.path.join(self._folder, self.name))
        check_renaming(self.paths[0])
        try:
            os.mkdir(folder, 0o700)
            drafts = [os.path.join(folder, str(number)) for number in range(len(self.paths))]
            yield folder, drafts
            for draft in drafts:
                sync(draft)
            old = self._replaceable()  # Again, since hours may have passed.
            replace_together(old, drafts, self.paths, self._sources)
            self.removed = sorted(set(old) - set(self.paths))
        finally:
            remove_folder(folder)

    def _replaceable(self) -> list[str]:
        """What is under the name, whole or in any number of shards. Raises if it must stay."""
        paths = sorted({*under_name(self._folder, self.name), *filter(os.path.lexists, self.paths)})
        for path in paths:
            if file := self._inputs.get(_identity(path) or (0, 0)):
                raise ValueError(
                    f"the output would replace {printable(path)}, which is the input "
                    f"{printable(file.name)}. Choose another name or folder."
                )
            if os.path.exists(path) and not os.path.isfile(path):
                raise OSError(errno.EINVAL, "not a regular file", path)
        if paths and not self._force:
            one = len(paths) == 1
            raise ValueError(
                f"{listing(map(printable, paths), limit=3)} {'exists' if one else 'exist'}. Pass "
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


def _identity(path: str) -> tuple[int, int] | None:
    """The same for all links to a file."""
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
