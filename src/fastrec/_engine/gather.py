"""One batch of records by number."""

from __future__ import annotations

import numpy as np

from fastrec import _core
from fastrec._base.errors import Error
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import Sequential, Span
from fastrec._engine.numbering import Numbering
from fastrec._engine.scan import Scan
from fastrec._engine.watch import Watch
from fastrec._messages.faults import Explainer
from fastrec._schema.columns import OFFSETS, PAYLOADS, Batch, Schema
from fastrec._schema.dtypes import Array

_REMOTE_LANES = 16
_PAYLOADS_AND_OFFSETS = Schema(PAYLOADS.columns + OFFSETS.columns)


def gather(
    numbering: Numbering,
    numbers: Array,
    schema: Schema,
    options: Options,
    epoch: int = 0,
    known_as: Array | None = None,
) -> Batch:
    """`known_as` has the numbers that a selection gives the records."""
    files = numbering.files
    explainer, watch = Explainer(files.files, schema, options), Watch(files.files)
    labels, outputs = files.labels(schema, epoch), files.outputs(schema)
    try:
        if files.any_piped:
            payloads, locations = _read_through(numbering, numbers, options, watch)
            batch, events = _core.decode(payloads, outputs, options.skips(), locations, labels)
        else:
            arguments = (numbering.table, numbers, options.checks())
            batch, events = _core.gather(*arguments, outputs, options.skips(), labels)
    except _core.Fault as fault:
        raise explainer.error(fault.args[0]) from None
    if events:
        watch.report_skips(events.damage, events.mismatches, explainer)
    if known_as is not None:
        for name in schema.numbered:
            batch[name] = known_as[np.isin(numbers, batch[name].view(np.uint64))].astype(np.int64)
    return schema.finish(batch)


def error_in(files: Catalog, number: int, schema: Schema) -> Error | None:
    """What reading one record raises, if nothing is skipped."""
    strict = files.options.replace(on_damage="raise", on_mismatch="raise")
    try:
        gather(Numbering(files), np.array([number], np.uint64), schema, strict)
    except Error as error:
        return error.with_traceback(None)
    return None


def _read_through(
    numbering: Numbering, numbers: Array, options: Options, watch: Watch
) -> tuple[tuple[bytes, ...], list[_core.Location]]:
    """Reads through pipes what the core cannot fetch. Records that are skipped are left out."""
    files, in_file = numbering.files, numbering.files_of(numbers)
    wanted = list(zip(in_file.tolist(), (numbers - files.firsts[in_file]).tolist(), strict=True))
    found: dict[tuple[int, int], bytes] = {}
    for file in sorted(set(in_file.tolist())):
        records = sorted({record for number, record in wanted if number == file})
        for offset, payload in _read_file(files, file, records, options, watch):
            found[file, offset] = payload
    locations = [_core.Location(f, r, files.indexes[f].offset(r)) for f, r in wanted]
    locations = [where for where in locations if (where.file, where.offset) in found]
    return tuple(found[where.file, where.offset] for where in locations), locations


def _read_file(
    files: Catalog, file: int, records: list[int], options: Options, watch: Watch
) -> list[tuple[int, bytes]]:
    """The offset and the payload of each of these records that is sound."""
    spans: list[Span] = [files.span(file, records[0], records[-1] + 1)]
    if not files.files[file].compressed:
        spans = [files.span(file, record, record + 1) for record in records]
    offsets = {files.indexes[file].offset(record) for record in records}
    # Damage to a record that merely lies in between is not this call's concern.
    lenient = options.replace(batch_size=256, on_damage="skip" if options.check_crc else "raise")
    reading = Sequential(spans, _REMOTE_LANES)
    batches, found = Scan(files.files, _PAYLOADS_AND_OFFSETS, lenient, reading, quiet=True), []
    for batch in batches:
        pairs = zip(batch["offset"].tolist(), batch["payload"], strict=True)
        found += [pair for pair in pairs if pair[0] in offsets]
    damage = [damaged for damaged in batches.damage if damaged.where.offset in offsets]
    if damage and options.on_damage == "raise":
        raise batches.explainer.error(damage[0])
    watch.report_skips(damage, [], batches.explainer)
    return found
