"""Reads records one by one from some record on, and passes those before it as cheaply as it can."""

from __future__ import annotations

from collections.abc import Generator

from fastrec._base.errors import DamageError
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import Sequential, Span, whole_spans
from fastrec._engine.indexes import scan_framing
from fastrec._engine.scan import Scan
from fastrec._files import index_cache
from fastrec._files.file import File
from fastrec._files.standard_input import StandardInput
from fastrec._schema.columns import PAYLOADS

_AHEAD_BYTES = 2 << 20  # Whoever takes single records is far slower than the core.
_MOST_RECORDS = 1 << 62  # More than any files hold, and few enough for the core's integers.


def records_from(files: Catalog, first: int = 0) -> Generator[bytes]:
    """Damage is raised after every record before it, with no second look at the files."""
    spans, lead = _start(files, min(first, _MOST_RECORDS))
    batches = Scan(
        files.files,
        PAYLOADS,
        files.options.replace(batch_size=1, threads=1),  # A fault takes its batch with it.
        Sequential(spans, read_ahead_bytes=_AHEAD_BYTES),
        lead,
        prefetch_bytes=_AHEAD_BYTES,
    )
    for batch in batches:
        yield from batch["payload"]


def _start(files: Catalog, first: int) -> tuple[list[Span], int]:
    """The spans to read, and how many of their records are still to be left out."""
    spans = whole_spans(files.files)
    for number, file in enumerate(files.files):
        found = _seek(file, files.options, first) if first else None
        if found is None:
            return spans[number:], first
        records, offset = found
        if offset is not None:
            return [Span(number, records, offset), *spans[number + 1 :]], 0
        first -= records
    return [], 0


def _seek(file: File, options: Options, record: int) -> tuple[int, int | None] | None:
    """The record and its offset; or, if the file ends before it, how many it has and no offset.

    None if reading up to the record is as quick, or is the way to meet a fault in its turn.
    """
    if isinstance(file, StandardInput) or file.format.objection:
        return None
    index = index_cache.load(file, options)
    if index is not None and not index.damage(0):
        if index.records <= record:
            return index.records, None
        return None if file.compressed else (record, index.offset(record))
    if file.piped:
        return None
    passed = 0
    try:
        for batch in scan_framing(file, options):
            if record - passed < len(batch["offset"]):
                return record, int(batch["offset"][record - passed])
            passed += len(batch["offset"])
    except DamageError:
        return None
    return passed, None
