"""A cache's parts in a remote folder. It is used as Parts is.

A store has no locks. A *claim* is an empty file that only advises others to work elsewhere. Those
who have nothing else left write a claimed part too, so none waits for a process that was killed.
All get the same bytes, and the first upload stays.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, cast

from fastrec._base.options import Options
from fastrec._derive.parts import NAME, far_from, name_of
from fastrec._engine.catalog import Catalog
from fastrec._engine.indexes import index_of_sizes
from fastrec._files import index_cache, manifest
from fastrec._files.examiner import stats_of
from fastrec._files.manifest import Described
from fastrec._files.store import behind_caches
from fastrec._write.publishing import describe_written

_CLAIM = re.compile(r"\.part-(\d+)\.claim")


class RemoteParts:
    def __init__(self, folder: str, count: int, options: Options) -> None:
        from fastrec._files.remote import store_to_write

        self.folder, self.count, self._options = folder, count, options
        self._root = behind_caches(folder) + "/"
        self._store = store_to_write(self._root, options.storage_options)
        self._whole: dict[int, str] = {}
        self._claimed: set[int] = set()
        self._cut: set[str] = set()  # The names of parts that have another size.
        self._chosen: int | None = None

    def paths(self) -> list[str]:
        """Once none is missing."""
        return [f"{self.folder}/{self._whole[number]}" for number in range(self.count)]

    def missing(self) -> list[int]:
        names = []
        with contextlib.suppress(FileNotFoundError):
            names = self._store.names_in(self._root)
        self._claimed = {int(found[1]) for found in map(_CLAIM.fullmatch, names) if found}
        new = [f for f in map(NAME.fullmatch, names) if f and int(f[1]) not in self._whole]
        stats = stats_of([self._root + found[0] for found in new], self._options) if new else []
        pairs = zip(new, stats, strict=True)
        self._whole |= {
            int(found[1]): found[0] for found, stat in pairs if stat.size == int(found[2])
        }
        self._cut = {found[0] for found in new if int(found[1]) not in self._whole}
        return [number for number in range(self.count) if number not in self._whole]

    def choose(self, missing: list[int]) -> int | None:
        free = far_from(self._claimed, missing)
        self._chosen = missing[os.getpid() % len(missing)] if free is None else free
        return self._chosen

    @contextlib.contextmanager
    def writing(self, number: int) -> Iterator[BinaryIO | None]:
        """None if the part is whole, or if another process has claimed it and it was not chosen."""
        if number in self._whole or (number in self._claimed and number != self._chosen):
            yield None
            return
        import tempfile

        self._store.make_folder(self._root)
        self._store.write(claim := f"{self._root}.part-{number:05}.claim", b"")
        try:
            with tempfile.NamedTemporaryFile() as file:
                yield cast(BinaryIO, file)
                file.flush()
                name = name_of(number, file.tell())
                [described] = describe_written([file.name])
                self._store.upload(file.name, self._root + name, replaces=name in self._cut)
            self._save_index(described, self._root + name)
        finally:
            self._store.remove(claim)

    def _save_index(self, described: Described | None, path: str) -> None:
        """Stores the part's index beside it, so that making the manifest needs no download."""
        if described:
            sizes = manifest.unpacked(described.numbers[manifest.SIZES], described.records)
            file = described.file._replace(location=path, stat=self._store.stat(path), remote=True)
            stored = io.BytesIO(index_of_sizes(sizes, file).stored())
            with contextlib.suppress(OSError):
                index_cache.save_beside(stored, file, self._options)

    def list_in_manifest(self) -> None:
        """Once none is missing."""
        files = Catalog.open(self.paths(), self._options)
        if not all(file.entry for file in files.files):
            lists = ({manifest.SIZES: manifest.packed(index.sizes())} for index in files.indexes)
            described = list(map(Described, files.files, files.counts, files.sizes, lists))
            is_new = not any(file.entry for file in files.files)
            manifest.save(described, self._options, replaces=not is_new)
