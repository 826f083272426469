"""One execution of the core's pipeline over some records, with the threads that fill its pipes."""

from __future__ import annotations

import atexit
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._files.file import File
from fastrec._files.pipe_writer import READ_AHEAD_BYTES, PipeFaults, PipeWriter
from fastrec._messages.faults import Explainer
from fastrec._order.steps import EVERY_STEP, Stride
from fastrec._schema.columns import Batch, Schema
from fastrec._schema.dtypes import Array

PREFETCH_BYTES = 64 << 20
RUN_BYTES = 256 << 10  # Stays in a core's cache from reading to decoding. No order depends on it.
NO_LABELS = _core.Labels()  # For a schema with no random output and no RecordNumber.
NO_BLOCKS = np.empty((0, 3), np.uint64)
_EXPANDING = (_core.Encoding.IMAGE, _core.Encoding.TENSOR)

_running: weakref.WeakSet[Execution] = weakref.WeakSet()


class Span(NamedTuple):
    """Consecutive records of one file: all of them unless narrowed."""

    file: int
    first_record: int = 0  # The number of the record at `begin`.
    begin: int = 0
    end: int = _core.UNBOUNDED
    keep_from: int = 0  # Record numbers, for a compressed file, which has no offsets to go by.
    keep_until: int = _core.UNBOUNDED


class Sequential(NamedTuple):
    """Spans read from front to back."""

    spans: Sequence[Span]
    lanes: int = 1
    turn_bytes: int = RUN_BYTES
    shuffle_bytes: int = 0
    shuffle_key: int = 0
    framing_only: bool = False
    # If there are any, these give the order; see cpp/source/span_list.h.
    blocks: Array = NO_BLOCKS
    indexes: Sequence[_core.Index] = ()  # Of all files, if there are blocks of local ones.
    read_ahead_bytes: int = READ_AHEAD_BYTES  # Of pipes.
    peeks: bool = False  # Whether so little is wanted that nothing should be downloaded ahead.
    mappings: Sequence[_core.Mapping | None] = ()  # Of all files, if the caller keeps them.


class ByNumber(NamedTuple):
    """Records fetched by number."""

    table: _core.FileTable
    share: _core.Share
    shuffle_key: int | None


class Planned(NamedTuple):
    """The records of a plan."""

    source: _core.Source
    explainer: Explainer
    waits: bool  # For Python threads that inflate or download.


def native_span(
    file: File,
    span: Span,
    pipe_writer: PipeWriter | None,
    changes: _core.ChangeLog | None,
    mapping: _core.Mapping | None = None,
) -> _core.Span:
    """A piped file needs the pipe writer."""
    pipe = (
        pipe_writer.add(span.file, file, span.begin, span.end)
        if pipe_writer and file.piped
        else None
    )
    reads_all = span._replace(keep_from=0) == Span(span.file)
    listed = file.known_records if reads_all else None
    listed = _core.UNBOUNDED if listed is None else listed
    return _core.Span(file.info(span.file, changes, mapping), *span[1:4], pipe, *span[4:], listed)


def open_schedule(
    options: Options, lead: int = 0, stride: Stride = EVERY_STEP, batch_bytes: int = 0
) -> _core.BatchSchedule:
    """Full batches until the records run out, after `lead` records that are left out."""
    return _core.BatchSchedule(
        batch_size=options.batch_size,
        full_steps=_core.UNBOUNDED,
        tail=[],
        drop_remainder=options.drop_remainder,
        lead=lead,
        stride=stride.every,
        phase=stride.phase,
        batch_bytes=batch_bytes,
    )


class Execution:
    """Starts its threads at once. `stop` ends them, and may be called from any thread."""

    def __init__(
        self,
        files: Sequence[File],
        schema: Schema,
        options: Options,
        reading: Sequential | ByNumber | Planned,
        schedule: _core.BatchSchedule,
        *,
        pool: _core.Pool | None = None,
        changes: _core.ChangeLog | None = None,
        labels: _core.Labels = NO_LABELS,
        prefetch_bytes: int = PREFETCH_BYTES,
        starts_early: bool = False,
    ) -> None:
        self._changes = changes
        pool = pool or _core.Pool()
        threads = options.thread_count()
        self._pipe_writer: PipeWriter | None = None
        self._faults = PipeFaults()
        self.explainer = Explainer(files, schema, options, self._faults)
        waits = False
        # A plan has its own decodings.
        outputs = (
            schema.native
            if isinstance(reading, Planned)
            else schema.native_for(f.name for f in files)
        )
        if isinstance(reading, Planned):
            source, self.explainer, waits = reading
        elif isinstance(reading, ByNumber):
            source = _core.indexed_source(
                reading.table, schedule, reading.share, reading.shuffle_key, options.checks(), pool
            )
        else:
            source = self._sequential_source(files, options, reading, pool, threads)
            waits = self._pipe_writer is not None or options.on_damage == "skip"
        # The caller stands in for one worker, unless it could be kept waiting, deaf to Ctrl-C:
        # for a pipe, or for a search through damage.
        helps = threads > 1 and not waits
        self.pipeline = _core.Pipeline(
            source,
            outputs,
            pool,
            schedule,
            options.skips(),
            workers=threads - helps,
            caller_helps=helps,
            prefetch_bytes=prefetch_bytes,
            changes=changes,
            labels=labels,
            starts_early=starts_early,
        )
        _running.add(self)
        if self._pipe_writer:
            self._pipe_writer.start()

    def _sequential_source(
        self,
        files: Sequence[File],
        options: Options,
        reading: Sequential,
        pool: _core.Pool,
        threads: int,
    ) -> _core.Source:
        ahead = min(threads, 8) - 1 if reading.lanes == 1 else 1
        if any(files[span.file].piped for span in reading.spans):
            lanes = reading.lanes
            self._pipe_writer = PipeWriter(
                options,
                pool,
                lanes,
                lanes + ahead,
                self._changes,
                self._faults,
                read_ahead_bytes=reading.read_ahead_bytes,
                peeks=reading.peeks,
            )
        mappings = reading.mappings or [None] * len(files)
        spans = [
            native_span(files[s.file], s, self._pipe_writer, self._changes, mappings[s.file])
            for s in reading.spans
        ]
        indexed = [
            (files[n].info(n, self._changes, mappings[n]), index)
            for n, index in enumerate(reading.indexes)
        ]
        interleave = _core.Interleave(reading.lanes, reading.turn_bytes, ahead)
        checks = options.checks(framing_only=reading.framing_only)
        return _core.sequential_source(
            _core.SpanList(spans, reading.blocks, indexed),
            interleave,
            checks,
            pool,
            reading.shuffle_bytes,
            reading.shuffle_key,
        )

    def next(self) -> tuple[Batch, _core.Events | None] | None:
        """The next batch as the core makes it, or None at the end."""
        try:
            return self.pipeline.next()
        except _core.Fault as fault:
            facts = fault.args[0]
        raise self.explainer.error(facts)

    def stop(self) -> None:
        self.pipeline.stop()
        if self._pipe_writer:
            self._pipe_writer.stop()

    def __iter__(self) -> Iterator[tuple[Batch, _core.Events | None]]:
        try:
            yield from iter(self.next, None)
        finally:
            self.stop()


def whole_spans(files: Sequence[File]) -> list[Span]:
    return [Span(number) for number in range(len(files))]


def in_file_order(
    files: Sequence[File],
    schema: Schema,
    options: Options,
    reading: Sequential | None = None,
    lead: int = 0,
    *,
    batch_bytes: int = 1 << 20,
    changes: _core.ChangeLog | None = None,
    labels: _core.Labels = NO_LABELS,
    prefetch_bytes: int = 16 << 20,
) -> Execution:
    """Reads files in order, once, whatever the options say, leaving out `lead` records.

    A batch has at most `options.batch_size` records. Unless it has just one, they take at most
    `batch_bytes` in the files, and so do its outputs of fixed size.
    """
    reading = reading or Sequential(whole_spans(files))
    options = options.replace(drop_remainder=False)
    schedule = open_schedule(options, lead, batch_bytes=batch_bytes)
    return Execution(
        files,
        schema,
        options,
        reading,
        schedule,
        changes=changes,
        labels=labels,
        prefetch_bytes=prefetch_bytes,
    )


def for_scan(schema: Schema, options: Options, most: int, batch_bytes: int) -> Options:
    """With the `batch_size` for a scan, whose `batch_bytes` does not count variable outputs.

    Padding to a stated length can be worked out. How far a value inflates or decodes cannot, so
    such outputs come in batches of the size that the user has chosen.
    """
    varying = [c for c in schema.columns if c.sequence or not all(map(_is_size, c.shape))]
    if any(c.compressed or c.encoding in _EXPANDING for c in varying):
        most = min(most, options.batch_size)
    padded = [c.output for c in varying if not c.ragged_rank and not c.sparse]
    row_bytes = sum(o.dtype.itemsize * math.prod(filter(None, o.shape)) for o in padded)
    return options.replace(batch_size=max(1, min(most, batch_bytes // max(row_bytes, 1))))


def _is_size(dimension: object) -> bool:
    return isinstance(dimension, int) and dimension >= 0


@atexit.register
def _stop_all() -> None:
    for execution in list(_running):
        execution.stop()
