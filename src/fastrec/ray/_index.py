"""`fastrec index --beside`, with the files spread over a Ray cluster."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import ray

from fastrec._base.options import DEFAULT_RECORD_LIMIT, Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.describing import counting_specs, index_beside
from fastrec._engine.value_indexes import value_indexes_of
from fastrec._files import manifest
from fastrec._files.expand import Files
from fastrec._files.file import File
from fastrec._schema.specs import Spec

_TASK_BYTES, _MOST_TASK_FILES = 256 << 20, 32  # Small files share a task.


def index(
    files: Files,
    *,
    lengths: str | Iterable[str] = (),
    values: bool = False,
    force: bool = False,
    max_record_bytes: int = DEFAULT_RECORD_LIMIT,
    storage_options: Mapping[str, Any] | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
) -> int:
    """Stores a manifest and indexes beside the files, and returns the number of records.

    Args:
        lengths: The features whose lengths `pack` and `bucket` will need.
        values: Also indexes the values in each record, for `windows`.
        force: Scans even the files that a manifest lists already.
    """
    options = Options(max_record_bytes=max_record_bytes, storage_options=storage_options)
    catalog = Catalog.open(files, options)
    specs = counting_specs(catalog, [lengths] if isinstance(lengths, str) else lengths)
    distinct = list(dict.fromkeys(catalog.files))
    mean = sum(file.size for file in distinct) // len(distinct) + 1
    each = min(max(_TASK_BYTES // mean, 1), _MOST_TASK_FILES)
    task, options = (
        ray.remote(_index_some).options(**ray_remote_args or {}),
        options.replace(threads=1),
    )
    starts = range(0, len(distinct), each)
    tasks = [task.remote(distinct[at : at + each], options, specs, values, force) for at in starts]
    found = [result for results in ray.get(tasks) for result in results]
    manifest.save([described for _, described in found if described], options)
    return sum(records for records, _ in found)


def _index_some(
    files: list[File], options: Options, specs: Mapping[str, Spec], values: bool, force: bool
) -> list[tuple[int, manifest.Described | None]]:
    files = [file.as_seen_here() for file in files]
    found = [index_beside(file, options, specs, force=force) for file in files]
    if values:
        value_indexes_of(
            Catalog([file._replace(entry=None) for file in files], options), beside=True
        )
    return [(records, described) for records, _, described in found]
