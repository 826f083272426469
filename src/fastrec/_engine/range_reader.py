"""Opens the files behind some rounds of an order; see _order/ranges.py."""

from __future__ import annotations

import os
import weakref

import numpy as np

from fastrec import _core
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import NO_BLOCKS, RUN_BYTES, native_span
from fastrec._engine.resources import Resources
from fastrec._files.pipe_writer import PipeWriter
from fastrec._order.ranges import Rounds
from fastrec._schema.dtypes import Array


class RangeReader:
    """Reads one rank's contiguous range of an epoch. Closes when it is dropped.

    Args:
        wanted: The rows of `rounds.extents` that the range has.
    """

    def __init__(
        self,
        files: Catalog,
        record_numbers: Array | None,
        rounds: Rounds,
        buffer_bytes: int,
        wanted: slice,
        resources: Resources,
    ) -> None:
        first_file, sharers, threads, pool, changes, faults = resources
        numbers = rounds.extents[wanted].copy()
        numbers[:, 1] -= 1  # The last, in place of the end.
        records = numbers if record_numbers is None else record_numbers[numbers].astype(np.int64)
        firsts = files.firsts.astype(np.int64)
        in_file = firsts.searchsorted(records[:, 0], "right") - 1
        records = records - firsts[in_file, None]
        distinct, lane_of = np.unique(rounds.lanes[wanted], return_inverse=True)

        # For each lane and each of its blocks in turn: the file, and its records from and up to.
        spans: list[dict[int, list[int]]] = [{} for _ in distinct]
        for lane, block, file, first, last in np.column_stack(
            [lane_of, rounds.blocks[wanted], in_file, records]
        ).tolist():
            spans[lane].setdefault(block, [file, first, 0])[2] = last + 1

        sharers *= len(spans)
        ahead = max(min(threads, 8) // sharers - 1, 0)
        pipe_writers, sources = [], []
        for lane in spans:
            pipe_writer = PipeWriter(files.options, pool, 1, 1 + ahead, changes, faults, sharers)
            listed = [
                native_span(
                    files.files[file], span._replace(file=first_file + file), pipe_writer, changes
                )
                for file, first, end in lane.values()
                for span in [files.span(file, first, end)]
            ]
            interleave, checks = _core.Interleave(1, RUN_BYTES, ahead), files.options.checks()
            span_list = _core.SpanList(listed, NO_BLOCKS, [])
            sources.append(_core.sequential_source(span_list, interleave, checks, pool, 0, 0))
            pipe_writers.append(pipe_writer)
        table = [numbers[:, 0], lane_of, first_file + in_file, records, rounds.expiries[wanted]]
        self.native = _core.RangeReader(
            sources, np.column_stack(table).astype(np.uint64), buffer_bytes
        )
        self.close = weakref.finalize(self, _close, self.native, pipe_writers, os.getpid())
        for pipe_writer in pipe_writers:
            pipe_writer.start()


def _close(native: _core.RangeReader, pipe_writers: list[PipeWriter], process: int) -> None:
    if os.getpid() != process:  # A thread that stayed with the parent may hold a pipe's lock.
        return
    native.cancel()
    for pipe_writer in pipe_writers:
        pipe_writer.stop()
