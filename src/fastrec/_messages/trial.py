"""Tries a spec on real records, so that a message offers only what works."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator, Sequence

from fastrec import _core
from fastrec._base.errors import Error
from fastrec._base.options import Options
from fastrec._files.file import File
from fastrec._files.sniff import WINDOW_BITS
from fastrec._schema.columns import Column, Schema
from fastrec._schema.specs import Spec

SAMPLE_RECORDS = 200  # From each place that is sampled.
_SAMPLE_BYTES = 2 << 20
_EXPANDED_RECORDS = 8  # Images and zlib streams take time and memory to decode.
_MOST_INFLATED = 16 << 20  # Of a record, for a mere hint.
_LARGEST_CELL = 256 << 20
_HEADER_BYTES, _FOOTER_BYTES = 12, 4

Others = Callable[[], Sequence[bytes]]


class Trial:
    """The record at fault, and others of its file, which are fetched only if a spec is tried."""

    def __init__(self, facts: _core.Mismatch, schema: Schema, others: Others) -> None:
        # Of skipped records the core keeps few. One that lacks the feature is like an empty one.
        self.has_record = bool(facts.payload) or facts.cause == _core.MismatchCause.MISSING
        self._record, self._others = facts.payload, others
        self._largest_cell = min(schema.largest_cell, _LARGEST_CELL)

    @functools.cached_property
    def _sample(self) -> list[bytes]:
        """Without the records that are no Examples, which no spec can help."""
        others = dict.fromkeys(self._others())
        return [r for r in others if r != self._record and _core.Survey().add([r])]

    def others_hold(self, column: Column) -> bool:
        """Whether any has values of the kind that the column reads."""
        wanted = (column.key, column.reads_feature_list)
        return any(
            kind == column.kind and len(values)
            for record in self._sample
            for key, is_list, timesteps in _core.contents(record) or []
            if (key, is_list) == wanted
            for kind, values in timesteps
        )

    def reads(self, name: str, spec: Spec) -> bool:
        """Whether the spec, as the output `name`, makes one batch of the records."""
        if not self.has_record:
            return False
        try:
            schema = Schema.of({name: spec}, largest_cell=self._largest_cell)
            column = schema.columns[0]
            if column.compressed:
                limit = min(self._largest_cell, _MOST_INFLATED)
                schema = dataclasses.replace(schema, largest_cell=limit)
            expands = column.compressed or column.encoding == _core.Encoding.IMAGE
            records = (self._record, *self._sample)[: _EXPANDED_RECORDS if expands else None]
            _core.decode(records, schema.native, Options().skips())
        except (_core.Fault, ValueError, MemoryError, ImportError):
            return False
        return True


def sample_file(file: File, offset: int, options: Options) -> list[bytes]:
    """A local file's first records, and those from `offset` on unless it is compressed."""
    records: list[bytes] = []
    if file.remote:  # A request could hold the error up for long.
        return records
    with contextlib.suppress(OSError, Error, zlib.error):
        for start in [0] if file.compressed else sorted({0, offset}):
            data = file.read(start, start + _SAMPLE_BYTES, options)
            if file.compressed:
                inflater = zlib.decompressobj(WINDOW_BITS[file.format.compression])
                data = inflater.decompress(data, _SAMPLE_BYTES)
            records += _payloads(data, options.check_crc)
    return records


def sample_list(records: Sequence[bytes]) -> list[bytes]:
    """Some records from all over a list."""
    sample, size = [], 0
    for record in records[:: max(1, len(records) // SAMPLE_RECORDS)]:
        if (size := size + len(record)) > _SAMPLE_BYTES:
            break
        sample.append(record)
    return sample


def _payloads(data: bytes, check_crc: bool) -> Iterator[bytes]:
    """Up to the first record that is cut or damaged."""
    at = 0
    for _ in range(SAMPLE_RECORDS):
        end = at + _HEADER_BYTES + int.from_bytes(data[at : at + 8], "little") + _FOOTER_BYTES
        payload = data[at + _HEADER_BYTES : end - _FOOTER_BYTES]
        if end > len(data) or (check_crc and _core.frame(payload) != data[at:end]):
            return
        yield payload
        at = end
