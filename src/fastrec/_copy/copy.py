"""The steps of a copy: read, shuffle, cut into shards, write."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fastrec._base.errors import warn
from fastrec._base.text import count
from fastrec._copy import formats
from fastrec._copy.output import Output
from fastrec._copy.records import RECORDS, Report, count_records, read_records, write_records
from fastrec._copy.shuffle import Holding, Rows, Shuffle
from fastrec._engine.catalog import Catalog

# Shows one step of the work under a label.
ProgressBar: TypeAlias = Callable[[str], contextlib.AbstractContextManager[Report]]


class Copied(NamedTuple):
    format: formats.Format
    records: list[int]  # In each of the output's paths.


class _Route(NamedTuple):
    """What differs between the formats that are written."""

    read: Callable[[Report], Iterator[Rows]]
    holding: Holding
    write: Callable[[str, Iterable[Rows]], None]


def copy_files(
    files: Catalog, output: Output, compression: str | None, seed: int | None, progress: ProgressBar
) -> Copied:
    """Shuffles unless `seed` is None."""
    format_ = formats.format_for(output.name, compression)
    from_parquet = formats.holds_parquet(files, format_)
    with output.drafting() as (folder, drafts), contextlib.ExitStack() as stack:
        total = None
        if from_parquet:
            files, total = _as_records(files, os.path.join(folder, "records"), progress)
        elif format_.name == "parquet" or (len(drafts) > 1 and seed is None):
            with progress("Counting") as report:
                total = count_records(files, report)
        route = _route(files, format_, total)
        if seed is None:
            report = stack.enter_context(progress("Copying"))
            batches = route.read(report)
        else:
            shuffle = stack.enter_context(contextlib.closing(Shuffle(seed, route.holding, folder)))
            with progress("Shuffling") as report:
                for rows in route.read(report):
                    shuffle.add(rows)
            total = shuffle.count
            batches = _reported(shuffle, total, stack.enter_context(progress("Writing")))
        cutter = _Cutter(batches)
        for draft, size in zip(drafts, _shard_sizes(total, len(drafts)), strict=True):
            route.write(draft, cutter.cut(size))
        if total not in (None, sum(cutter.sizes)):
            raise OSError(
                errno.ESTALE,
                "the input changed while it was being read. Let whatever writes it finish, and "
                "start again",
            )
    if len(drafts) > 1 and (empty := cutter.sizes.count(0)):
        warn(f"{empty:,} of the shards are empty: the input has {count(total or 0, 'record')}.")
    return Copied(format_, cutter.sizes)


def _reported(batches: Iterable[Rows], total: int, report: Report) -> Iterator[Rows]:
    done = 0
    for rows in batches:
        yield rows
        done += len(rows)
        report(done / max(total, 1))


def _as_records(files: Catalog, path: str, progress: ProgressBar) -> tuple[Catalog, int]:
    """Parquet files as one temporary TFRecord file, so that errors arise in the input's order."""
    from fastrec._copy import parquet

    with progress("Converting") as report:
        total = parquet.encode(files, path, report)
    return Catalog.open(path, files.options), total


def _route(files: Catalog, format_: formats.Format, total: int | None) -> _Route:
    if format_.name == "tfrecord":
        write = functools.partial(write_records, compression=format_.compression)
        return _Route(functools.partial(read_records, files), RECORDS, write)
    from fastrec._copy import parquet

    schema, tables = parquet.decode(files)
    write = functools.partial(parquet.write, schema=schema, compression=format_.compression)
    return _Route(functools.partial(_reported, tables, total or 0), parquet.TABLES, write)


def _shard_sizes(total: int | None, shards: int) -> list[int | None]:
    """They differ by one at most. The last is None, since that shard takes all that is left."""
    size, larger = divmod(total or 0, shards)
    return [*(size + (number < larger) for number in range(shards - 1)), None]


class _Cutter:
    """Cuts batches into consecutive parts."""

    def __init__(self, batches: Iterator[Rows]) -> None:
        self.sizes: list[int] = []
        self._batches = batches
        self._rest: Rows = ()

    def cut(self, size: int | None) -> Iterator[Rows]:
        done = 0
        while done != size:
            rows = self._rest if len(self._rest) else next(self._batches, None)
            if rows is None:
                break
            taken = len(rows) if size is None else min(len(rows), size - done)
            self._rest = rows[taken:]
            done += taken
            yield rows[:taken]
        self.sizes.append(done)
