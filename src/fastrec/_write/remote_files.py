"""The files of a Writer with a URL, which are kept on this machine until it closes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from fastrec._files.atomic import AtomicFile, remove_folder
from fastrec._files.store import behind_caches, public_name
from fastrec._write.publishing import Drafts, describe_written, write_manifest
from fastrec._write.shard_files import (
    ShardFiles,
    name_of_set,
    refuse_other_sets,
    shard_paths,
    under_name,
)


class RemoteFiles:
    """One file or a set of shards. Used as an AtomicFile is."""

    def __init__(
        self,
        url: str,
        shards: int | None,
        compression: str,
        *,
        index: bool,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        import tempfile

        url = behind_caches(url)
        self.path, self._index, self._storage_options = public_name(url), index, storage_options
        if url.endswith("/"):
            raise ValueError(
                f'a Writer needs the name of a file, such as "{self.path}train.tfrecord"'
            )
        self._paths = [url] if shards is None else shard_paths(url, shards)
        self._drafts = Drafts.beside(url, storage_options)
        self._name = url if shards is None else name_of_set(self._paths[0])
        self._drafts.check(self._paths)
        refuse_other_sets(self._name, self._paths, storage_options)
        self._folder = tempfile.mkdtemp(prefix="fastrec-")
        local = os.path.join(self._folder, "data")
        self._local_paths = [local] if shards is None else shard_paths(local, shards)
        self._local = (
            AtomicFile(local) if shards is None else ShardFiles(local, shards, compression)
        )
        self.write, self.claim, self.leave = self._local.write, self._local.claim, self._local.leave

    @property
    def owner(self) -> int | None:
        return self._local.owner

    def restrict(self, sources: Iterable[str]) -> None:
        """The store decides who may read."""

    def commit(self) -> None:
        try:
            self._local.commit()
            described = describe_written(self._local_paths) if self._index else None
            self._drafts.upload(self._local_paths, self._existing, self._paths)
            if described:
                write_manifest(described, self._paths, self._storage_options)
        finally:
            self.discard()

    def discard(self) -> None:
        self._local.discard()
        remove_folder(self._folder)

    def _existing(self) -> list[str]:
        if len(self._paths) == 1:
            return []
        return sorted(set(under_name(self._name, self._storage_options)) & set(self._paths))
