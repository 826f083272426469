"""TFRecord files as arrays of framed records: counting, reading and writing them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from fastrec import _core
from fastrec._copy.shuffle import Holding
from fastrec._engine.catalog import Catalog
from fastrec._engine.scan import Scan
from fastrec._files.inflate import BrokenStream, fastest_library, inflate
from fastrec._files.sniff import WINDOW_BITS
from fastrec._schema.columns import NOTHING, PAYLOADS, Batch, Schema
from fastrec._schema.dtypes import Array

Report: TypeAlias = Callable[[float], None]  # Hears the share that is done.

_OBJECT_BYTES = 56  # What Python adds to each record.
_SAMPLE_BYTES = 128 << 10

RECORDS = Holding(lambda rows: sum(map(len, rows)) + _OBJECT_BYTES * len(rows), np.concatenate)


def count_records(files: Catalog, report: Report) -> int:
    """Unlike an index, this takes no memory for each record."""
    return max((records for _, records in _scan(files, NOTHING, report)), default=0)


def read_records(files: Catalog, report: Report) -> Iterator[Array]:
    """They are framed at once, so that their checksums also cover the time in a shuffle."""
    for batch, _ in _scan(files, PAYLOADS, report):
        payloads = batch["payload"]
        yield np.fromiter(map(_core.frame, payloads), object, len(payloads))


def write_records(path: str, batches: Iterable[Array], compression: str) -> None:
    bits = WINDOW_BITS.get(compression)
    deflater = fastest_library().compressobj(wbits=bits) if bits else None
    with open(path, "xb") as file:
        for records in batches:
            data = b"".join(records.tolist())
            file.write(deflater.compress(data) if deflater else data)
        if deflater:
            file.write(deflater.flush())


def _scan(files: Catalog, schema: Schema, report: Report) -> Iterator[tuple[Batch, int]]:
    """Each batch, with the number of records so far."""
    total = _inflated_size(files)
    batches = Scan(files.files, schema, files.options.replace(batch_size=8192))
    try:
        for batch in batches:
            done = batches.progress
            report(min(done.bytes / total, 0.99))
            yield batch, done.records
    finally:
        batches.stop()


def _inflated_size(files: Catalog) -> float:
    """An estimate for the progress bar, from the start of the largest compressed file."""
    ratio = 1.0
    if compressed := [file for file in files.files if file.compressed]:
        largest = max(compressed, key=lambda file: file.size)
        sample, inflated = largest.read(0, _SAMPLE_BYTES, files.options), 0
        with contextlib.suppress(BrokenStream):
            for chunk in inflate(lambda: [sample], largest.format.compression):
                inflated += len(chunk)
        ratio = inflated / len(sample)
    return max(1, sum(file.size * (ratio if file.compressed else 1) for file in files.files))
