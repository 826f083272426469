"""A Ray Dataset as TFRecord shards with a manifest.

Each task leaves a draft under a new name. The driver hears only of the attempts that Ray has
accepted, and gives just their drafts the shards' names. So a task that is retried adds nothing.
"""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import ray.data
from ray.data.block import BlockAccessor

from fastrec._base import validate
from fastrec._base.text import decode_key, listing, printable, quote
from fastrec._files.expand import Path, absolute
from fastrec._files.manifest import Described
from fastrec._files.store import behind_caches, is_url, public_name
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Kind
from fastrec._write.publishing import Drafts, describe_written, write_manifest
from fastrec._write.shard_files import shard_paths, under_name
from fastrec._write.writer import Writer, compression_for, kinds_written


def write(
    dataset: ray.data.Dataset,
    folder: Path,
    schema: Mapping[str, Any] | None = None,
    *,
    name: str = "data.tfrecord",
    compression: str | None = None,
    overwrite: bool = False,
    min_rows_per_file: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
    concurrency: int | None = None,
) -> list[str]:
    """Writes a record for each row, in a shard for each task. Returns the shards' paths.

    They appear together, with their manifest, once all tasks have succeeded.

    Args:
        folder: A URL, or a folder that all of the cluster's machines share.
        schema, compression: As for Writer.
        name: The shards of "data.tfrecord" are "data-00000-of-00008.tfrecord" and so on.
        overwrite: Replaces the files of that name. Otherwise they are an error.
    """
    if not isinstance(dataset, ray.data.Dataset):
        raise TypeError(f"fastrec.ray.write takes a Ray Dataset, not {type(dataset).__name__}")
    if schema is not None:
        Schema.of(schema)  # Raises here, and not in each task.
    path = f"{behind_caches(absolute(folder)).removesuffix('/')}/{name}"
    shard_paths(path, 1)  # Checks the name.
    validate.flag("overwrite", overwrite)
    drafts = Drafts.beside(path, storage_options)
    sink = _Sink(drafts, schema, compression_for(name, compression), min_rows_per_file)

    def old() -> list[str]:
        if (found := under_name(path, storage_options)) and not overwrite:
            names = listing((printable(public_name(each)) for each in found), limit=3)
            cure = "Pass overwrite=True, or another folder or name="
            raise FileExistsError(errno.EEXIST, f"there are files of that name: {names}. {cure}")
        return found

    if is_url(path):
        drafts.check([])
    drafts.make()
    try:
        old()
        dataset.write_datasink(
            sink, ray_remote_args=dict(ray_remote_args or {}), concurrency=concurrency
        )
        shards = sorted(sink.shards, key=lambda shard: shard.task)
        shards = [shard for shard in shards if shard.draft] or [sink.draft_of([], 0)]
        _check_kinds(shards)
        paths = shard_paths(path, len(shards))
        drafts.publish(old(), [shard.draft for shard in shards], paths)
    finally:
        drafts.discard()
    write_manifest([shard.described for shard in shards], paths, storage_options)
    return list(map(public_name, paths))


class _Shard(NamedTuple):
    task: int
    draft: str = ""  # Empty if the task had no rows.
    described: Described | None = None
    kinds: Mapping[tuple[bytes, bool], Kind] = {}


class _Sink(ray.data.Datasink):
    def __init__(
        self,
        drafts: Drafts,
        schema: Mapping[str, Any] | None,
        compression: str,
        min_rows: int | None,
    ) -> None:
        self._drafts, self._schema, self._compression = drafts, schema, compression
        self._min_rows = min_rows
        self.shards: list[_Shard] = []

    def get_name(self) -> str:
        return "Fastrec"

    @property
    def min_rows_per_write(self) -> int | None:
        return self._min_rows

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Shard:
        tables = (BlockAccessor.for_block(block).to_arrow() for block in blocks)
        filled = [table for table in tables if table.num_rows]
        return self.draft_of(filled, ctx.task_idx) if filled else _Shard(ctx.task_idx)

    def on_write_complete(self, write_result: Any) -> None:
        self.shards = list(write_result.write_returns)

    def draft_of(self, tables: list[Any], task: int) -> _Shard:
        beside = None if is_url(self._drafts.folder) else self._drafts.folder
        with tempfile.TemporaryDirectory(dir=beside) as folder:
            path = os.path.join(folder, "shard")
            with Writer(path, self._schema, compression=self._compression) as writer:
                for table in tables:
                    writer.write_batch(_with_plain_tensors(table))
            [described] = describe_written([path])
            return _Shard(
                task, self._drafts.add(path, f"task-{task:05}"), described, kinds_written(writer)
            )


def _with_plain_tensors(table: Any) -> Any:
    """Ray's own types for tensors keep their shapes where no other library looks."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    tensors = [
        name
        for name, column in columns.items()
        if getattr(column.type, "extension_name", "").startswith("ray.data.")
    ]
    return columns | BlockAccessor.for_block(table).to_numpy(tensors) if tensors else table


def _check_kinds(shards: list[_Shard]) -> None:
    """As one Writer would. Ray's blocks need not agree on a column's type."""
    kinds: dict[tuple[bytes, bool], Kind] = {}
    for key, kind in (each for shard in shards for each in shard.kinds.items()):
        if (other := kinds.setdefault(key, kind)) != kind:
            raise ValueError(
                f"{quote(decode_key(key[0]))} is {other.list_name} in some rows and "
                f"{kind.list_name} in others, and no spec reads both. Give its values one type, or "
                "pass a schema."
            )
