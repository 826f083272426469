"""Records by number."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import Sequential, Span, records_in, scan
from fastrec._files.store import LOCAL
from fastrec._messages.faults import Explainer, SkipLog
from fastrec._schema.columns import OFFSETS, PAYLOADS, Batch, Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import splits_of

_REMOTE_LANES = 16
_PLACED_PAYLOADS = Schema(PAYLOADS.columns + OFFSETS.columns)


class Gatherer:
    """Keeps some files open between calls."""

    def __init__(self, files: Catalog) -> None:
        self.files = files

    def refresh(self) -> None:
        """Starts afresh if any file has changed."""
        if (files := self.files.refreshed()) is not self.files:
            vars(self).clear()
            self.files = files

    def __reduce__(self) -> tuple[Any, ...]:
        return Gatherer, (self.files,)

    @functools.cached_property
    def _table(self) -> _core.FileTable:
        return self.files.table(may_map=False)

    @functools.cached_property
    def _firsts(self) -> Array:
        """Each file's first record number."""
        return splits_of([index.records for index in self.files.indexes]).astype(np.uint64)

    def _files_of(self, numbers: Array) -> Array:
        return np.asarray(np.searchsorted(self._firsts, numbers, "right") - 1)

    def _current_numbers(self, indices: Any) -> Array:
        """Looks only at the files that are about to be read: there may be thousands."""
        numbers = _record_numbers(indices, self.files.num_records)
        touched = [self.files.files[number] for number in set(self._files_of(numbers).tolist())]
        if all(file.remote or LOCAL.stat(file.location) == file.stat for file in touched):
            return numbers
        self.refresh()
        return _record_numbers(indices, self.files.num_records)

    def gather(self, indices: Any, schema: Schema, options: Options) -> Batch:
        numbers = self._current_numbers(indices if hasattr(indices, "__len__") else list(indices))
        explainer = Explainer(self.files.files, schema, options)
        places: list[_core.Location] = []

        def placed(facts: Any) -> Any:
            """The core numbers records from memory by their order in the list."""
            if places:
                facts.where = places[facts.where.record]
            return facts

        try:
            if self.files.direct:
                arguments = (self._table, numbers, options.checks())
                batch, events = _core.gather(*arguments, schema.outputs, options.skips())
            else:
                payloads, places = self._read_through(numbers, options)
                batch, events = _core.decode(payloads, schema.outputs, options.skips())
        except _core.Fault as fault:
            raise explainer.error(placed(fault.args[0])) from None
        if events:
            SkipLog().report(events.damage, [placed(m) for m in events.mismatches], explainer)
        return schema.finish(batch)

    def _read_through(
        self, numbers: Array, options: Options
    ) -> tuple[tuple[bytes, ...], list[_core.Location]]:
        """Streams what the core cannot fetch. Records that are skipped are left out."""
        in_file = self._files_of(numbers)
        wanted = list(
            zip(in_file.tolist(), (numbers - self._firsts[in_file]).tolist(), strict=True)
        )
        found: dict[tuple[int, int], bytes] = {}
        for file in sorted(set(in_file.tolist())):
            records = sorted({record for number, record in wanted if number == file})
            found |= {
                (file, offset): data for offset, data in self._read_file(file, records, options)
            }
        places = [_core.Location(f, r, self.files.indexes[f].offset(r)) for f, r in wanted]
        places = [place for place in places if (place.file, place.offset) in found]
        return tuple(found[place.file, place.offset] for place in places), places

    def _read_file(
        self, file: int, records: list[int], options: Options
    ) -> list[tuple[int, bytes]]:
        """The offset and the payload of each of these records that is sound."""
        files = self.files
        spans: list[Span] = [files.span(file, records[0], records[-1] + 1)]
        if not files.files[file].compressed:
            spans = [files.span(file, record, record + 1) for record in records]
        offsets = {files.indexes[file].offset(record) for record in records}
        # Damage to a record that merely lies in between is not this call's concern.
        lenient = options.replace(
            batch_size=records_in([files.files[file]], 1 << 20, 256),
            on_damage="skip" if options.check_crc else "raise",
        )
        execution = scan(files.files, _PLACED_PAYLOADS, lenient, Sequential(spans, _REMOTE_LANES))
        found, damage = [], []
        for batch, events in execution:
            pairs = zip(batch["offset"].tolist(), batch["payload"], strict=True)
            found += [pair for pair in pairs if pair[0] in offsets]
            damage += [d for d in events.damage if d.where.offset in offsets] if events else []
        if damage and options.on_damage == "raise":
            raise execution.explainer.error(damage[0])
        SkipLog().report(damage, [], execution.explainer)
        return found


def _record_numbers(indices: Any, total: int) -> Array:
    """Negative indices count from the end."""
    numbers = np.asarray(indices)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise TypeError(f"indices must be a list of integers, not {numbers.dtype} {numbers.shape}")
    if numbers.size:
        for extreme in (int(numbers.min()), int(numbers.max())):
            if not -total <= extreme < total:
                raise IndexError(f"record {extreme:,} is out of range: there are {total:,}")
    return (numbers.astype(np.int64) % max(total, 1)).astype(np.uint64)
