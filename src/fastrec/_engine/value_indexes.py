"""Builds the indexes of values that the cache lacks, each in one checked scan."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator

from fastrec import _core
from fastrec._base.options import Options
from fastrec._base.progress import progress
from fastrec._engine.catalog import Catalog
from fastrec._engine.per_record import NUMBER
from fastrec._engine.scan import Scan
from fastrec._engine.sharing import Work, for_each_file
from fastrec._files import value_cache
from fastrec._files.file import File
from fastrec._files.store import changed_error
from fastrec._schema.columns import Column, Schema
from fastrec._schema.dtypes import BYTES

_MAPS = Schema((Column("map", _core.Encoding.VALUE_MAP, BYTES), NUMBER))


def value_indexes_of(
    files: Catalog, *, force: bool = False, beside: bool = False
) -> list[_core.ValueIndex]:
    """With `beside`, it builds them all, and also stores each beside its file."""
    records = {f.location: i.records for f, i in zip(files.files, files.indexes, strict=True)}

    def load(file: File, options: Options, *_: object) -> _core.ValueIndex | None:
        return None if force or beside else value_cache.load(file, records[file.location], options)

    found = dict(zip(files.files, for_each_file(load, files.files, files.options), strict=True))
    missing = [file for file, index in found.items() if index is None]
    total, done = sum(records[file.location] for file in missing), itertools.count(1)
    with progress("Indexing values", hidden=not missing) as report:

        def scan(
            file: File, options: Options, stop: threading.Event
        ) -> Iterator[tuple[int, bytes]]:
            labels, options = _core.Labels(firsts=[0]), options.replace(batch_size=1 << 12)
            for batch in Scan([file], _MAPS, options, quiet=True, labels=labels):
                if stop.is_set():
                    raise InterruptedError
                numbers = batch[NUMBER.name].tolist()
                if numbers and numbers[-1] >= records[file.location]:
                    raise changed_error(file.name)
                yield from zip(numbers, batch["map"], strict=True)
                report(max((next(done) for _ in numbers), default=0) / max(total, 1))

        def build(file: File, options: Options, given_up: threading.Event) -> _core.ValueIndex:
            maps = scan(file, options, given_up)
            return value_cache.build(file, records[file.location], options, maps, beside)

        work = Work("values", lambda file: load(file, files.options), build)
        built = dict(
            zip(missing, work.results(missing, files.options, "", lambda _: None), strict=True)
        )
    return [found[file] or built[file] for file in files.files]
