"""One number for each record, such as its length, from one scan and then from the cache."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import for_scan
from fastrec._engine.scan import Scan
from fastrec._engine.sharing import Work
from fastrec._files import length_cache
from fastrec._files.file import File
from fastrec._files.store import changed_error
from fastrec._schema.columns import Batch, Column, Schema
from fastrec._schema.dtypes import Array

NUMBER = Column("number", _core.Encoding.NUMBER, np.dtype(np.int64))


def number_for_each_record(
    files: Catalog,
    schema: Schema,
    description: str,
    numbers_of: Callable[[Batch], Array],
    *,
    of_mismatch: int | None = None,
    listed: Mapping[str, Array],
) -> Array:
    """As uint32. That of a damaged record is 0.

    Args:
        schema: What `numbers_of` needs, and `NUMBER`.
        description: All that the numbers depend on, besides the file.
        of_mismatch: For a record that does not fit the schema. Without it, that is an error.
        listed: The numbers that manifests tell, by their files' locations.
    """
    firsts, numbers = files.firsts.tolist(), np.zeros(files.num_records, "<u4")
    parts = [numbers[firsts[at] : firsts[at + 1]] for at in range(len(files.files))]
    by_location = {file.location: part for file, part in zip(files.files, parts, strict=True)}

    def read(file: File, options: Options, part: Array, given_up: threading.Event) -> None:
        part[:] = of_mismatch or 0
        options = options.replace(on_mismatch="raise" if of_mismatch is None else "skip")
        options = for_scan(schema, options, 1 << 14, 1 << 20)
        batches = Scan([file], schema, options, quiet=True, labels=_core.Labels(firsts=[0]))
        try:
            for batch in batches:
                if given_up.is_set():
                    raise InterruptedError
                part[batch[NUMBER.name]] = numbers_of(batch)
            part[[damaged.where.record for damaged in batches.damage]] = 0
        except IndexError:  # It has more records than were counted.
            raise changed_error(file.name) from None

    def load(file: File) -> Array | None:
        part = by_location[file.location]
        return part if not len(part) or length_cache.load(file, description, part) else None

    def build(file: File, options: Options, given_up: threading.Event) -> Array:
        read(file, options, part := by_location[file.location], given_up)
        with contextlib.suppress(OSError):  # Without a cache, the next process scans again.
            length_cache.save(file, description, part)
        return part

    work = Work(
        description, load, build, (np.ndarray.tobytes, lambda _, sent: np.frombuffer(sent, "<u4"))
    )
    rest = [file for file in files.files if file.location not in listed]
    results = work.results(rest, files.options, "Scanning")
    found = {**listed, **{file.location: each for file, each in zip(rest, results, strict=True)}}
    for part, file in zip(parts, files.files, strict=True):
        part[:] = found[file.location]
    return numbers
