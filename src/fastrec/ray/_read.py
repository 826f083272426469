"""TFRecord files as a Ray Dataset."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowTensorArray

from fastrec import _core
from fastrec._api.reader import Reader, records_of
from fastrec._api.stream import Stream
from fastrec._arrow.arrays import check_outputs, fields_of, lists
from fastrec._base.options import DEFAULT_RECORD_LIMIT, Options
from fastrec._base.text import quote
from fastrec._engine.execution import Sequential, Span, for_scan, in_file_order
from fastrec._engine.indexes import indexes_of
from fastrec._engine.scan import Scan
from fastrec._files.expand import Files
from fastrec._files.file import File
from fastrec._order.order import crops_key
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.strings import JoinedStrings

_BLOCK_BYTES = 16 << 20  # Of records. Ray joins blocks up to its own target size.
_INFLATION = 3  # A guess, for a compressed file.


def read(
    files: Files,
    schema: Mapping[str, Any] | None = None,
    *,
    override_num_blocks: int | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
    compression: str | None = "auto",
    check_crc: bool = True,
    on_damage: str = "raise",
    on_mismatch: str = "raise",
    max_record_bytes: int = DEFAULT_RECORD_LIMIT,
    storage_options: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> ray.data.Dataset:
    """A Ray Dataset with a row for each record. The options are Reader's and Ray's own.

    Small files share a task. A large uncompressed file is indexed and split over many. Random
    crops and flips of images need a `seed`, and are those of a Reader's first epoch with it.
    """
    if isinstance(files, Stream):
        raise TypeError(
            "fastrec.ray.read takes files, not a stream. Call fastrec.ray.read(files, schema), "
            "and select or split with the Ray Dataset's own methods."
        )
    reader = Reader(
        files,
        schema,
        threads=1,  # Ray runs a task on each core.
        compression=compression,
        check_crc=check_crc,
        on_damage=on_damage,
        on_mismatch=on_mismatch,
        max_record_bytes=max_record_bytes,
        storage_options=storage_options,
        seed=0 if seed is None else seed,
    )
    if seed is None and (random := records_of(reader).schema.random_outputs):
        raise ValueError(
            f"{quote(random[0])} has a random crop or flip, but a Ray Dataset has no epochs, and "
            "would draw the same each time. Pass seed=, and read with another one for each epoch."
        )
    source = _Datasource(reader)
    return ray.data.read_datasource(
        source, override_num_blocks=override_num_blocks, ray_remote_args=dict(ray_remote_args or {})
    )


class _Part(NamedTuple):
    file: File
    span: Span
    size: int  # Uncompressed bytes.
    records: int | None
    first: int = 0  # The number of the file's first record, if the schema has a RecordNumber.


class _Datasource(ray.data.Datasource):
    def __init__(self, reader: Reader) -> None:
        super().__init__()
        records = records_of(reader).refreshed()
        self._files, self._schema = records.files, records.schema
        self._files.check_formats()
        self._schema = dataclasses.replace(self._schema, joins_strings=True)
        check_outputs(self._schema)

    def get_name(self) -> str:
        return "Fastrec"

    def estimate_inmemory_data_size(self) -> int:
        return int(sum(map(_uncompressed_size, self._files.files)) * self._expansion)

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        self._files = self._files.refreshed()
        total = sum(map(_uncompressed_size, self._files.files))
        share = max(1, math.ceil(total / parallelism))
        groups: dict[int, list[_Part]] = {}
        before = 0
        for part in self._parts(share):
            if self._schema.numbered:
                part = part._replace(first=int(self._files.firsts[part.span.file]))
            groups.setdefault((before + part.size // 2) // share, []).append(part)
            before += part.size
        return [self._task(parts, only=len(groups) == 1) for parts in groups.values()]

    @functools.cached_property
    def _expansion(self) -> float:
        """Bytes in Arrow for each byte of records, going by the first ones."""
        files = self._files.files
        options = for_scan(self._schema, self._files.options, 1024, 1 << 20)
        labels = _core.Labels(firsts=[0] * len(files))  # Only a RecordNumber's size matters here.
        execution = in_file_order(files, self._schema, options, labels=labels)
        for batch, _ in execution:
            return float(
                _table(batch, self._schema).nbytes / max(execution.pipeline.progress().bytes, 1)
            )
        return 1.0

    def _parts(self, share: int) -> Iterator[_Part]:
        options = self._files.options.replace(threads=None)
        large = [f for f in self._files.files if not f.compressed and f.stat.size > 1.5 * share]
        indexes = dict(zip(large, indexes_of(large, options), strict=True))
        for number, file in enumerate(self._files.files):
            if (index := indexes.get(file)) is None:
                yield _Part(file, Span(number), _uncompressed_size(file), None)
                continue
            count = round(file.stat.size / share)
            cuts = [index.first_from(file.stat.size * n // count) for n in range(count)]
            for first, end in zip(cuts, [*cuts[1:], index.records], strict=True):
                span = Span(number, first, index.offset(first), index.offset(end))
                if first < end:
                    yield _Part(file, span, span.end - span.begin, end - first)

    def _task(self, parts: list[_Part], *, only: bool) -> ray.data.ReadTask:
        options = self._files.options
        counts = [part.records for part in parts if part.records is not None]
        exact = len(counts) == len(parts) and options.on_damage == options.on_mismatch == "raise"
        metadata = BlockMetadata(
            num_rows=sum(counts) if exact else None,
            size_bytes=int(sum(part.size for part in parts) * self._expansion),
            input_files=list(dict.fromkeys(part.file.name for part in parts)),
            exec_stats=None,
        )
        schema = self._schema
        return ray.data.ReadTask(lambda: _blocks(parts, schema, options, only), metadata)


def _uncompressed_size(file: File) -> int:
    return file.stat.size * (_INFLATION if file.compressed else 1)


def _blocks(parts: list[_Part], schema: Schema, options: Options, only: bool) -> Iterator[pa.Table]:
    """What one task reads."""
    files = [part.file.as_seen_here() for part in parts]
    spans = [part.span._replace(file=number) for number, part in enumerate(parts)]
    for file in files:
        file.check_intact()
    batches = Scan(
        files,
        schema,
        for_scan(schema, options, 1 << 16, _BLOCK_BYTES),
        Sequential(spans),
        batch_bytes=_BLOCK_BYTES,
        whole=only,
        labels=_core.Labels(
            crops_key(options.seed, 0), [p.span.file for p in parts], [p.first for p in parts]
        ),
    )
    for batch in batches:
        if (table := _table(batch, schema)).num_rows:
            yield table


def _table(columns: dict[str, Any], schema: Schema) -> pa.Table:
    return pa.table(fields_of(schema.tree, schema.finish(columns), _dense))


def _dense(values: Array | JoinedStrings) -> pa.Array:
    if isinstance(values, JoinedStrings) or values.ndim == 1 or not values.size:
        return lists(values)
    return ArrowTensorArray.from_numpy(values)
