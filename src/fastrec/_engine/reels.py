"""Opens the files behind some rounds of an order; see _order/rounds.py and cpp/plan/reels.h."""

from __future__ import annotations

import os
import weakref

import numpy as np

from fastrec import _core
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import NO_BLOCKS, RUN_BYTES, native_span
from fastrec._files.filler import Filler, PipeFaults
from fastrec._order.rounds import Rounds
from fastrec._schema.dtypes import Array


class Reels:
    """Closes when it is dropped.

    Args:
        wanted: Which of the rounds' stretches.
        first_file: The number that the first of `files` has in the core.
        sharers: How many sources share the memory for reading ahead.
    """

    def __init__(
        self,
        files: Catalog,
        members: Array | None,
        rounds: Rounds,
        wanted: slice,
        *,
        first_file: int,
        buffer_bytes: int,
        sharers: int,
        threads: int,
        pool: _core.Pool,
        changes: _core.ChangeLog,
        faults: PipeFaults,
    ) -> None:
        numbers = rounds.stretches[wanted].copy()
        numbers[:, 1] -= 1  # The last, in place of the end.
        records = numbers if members is None else members[numbers].astype(np.int64)
        firsts = files.firsts.astype(np.int64)
        in_file = firsts.searchsorted(records[:, 0], "right") - 1
        records = records - firsts[in_file, None]
        distinct, reel_of = np.unique(rounds.reels[wanted], return_inverse=True)

        # For each reel and each of its blocks in turn: the file, and its records from and up to.
        spans: list[dict[int, list[int]]] = [{} for _ in distinct]
        for reel, block, file, first, last in np.column_stack(
            [reel_of, rounds.blocks[wanted], in_file, records]
        ).tolist():
            spans[reel].setdefault(block, [file, first, 0])[2] = last + 1

        sharers *= len(spans)
        ahead = max(min(threads, 8) // sharers - 1, 0)
        fillers, sources = [], []
        for reel in spans:
            filler = Filler(files.options, pool, 1, 1 + ahead, changes, faults, sharers)
            listed = [
                native_span(
                    files.files[file], span._replace(file=first_file + file), filler, changes
                )
                for file, first, end in reel.values()
                for span in [files.span(file, first, end)]
            ]
            interleave, checks = _core.Interleave(1, RUN_BYTES, ahead), files.options.checks()
            span_list = _core.SpanList(listed, NO_BLOCKS, [])
            sources.append(_core.sequential_source(span_list, interleave, checks, pool, 0, 0))
            fillers.append(filler)
        table = [numbers[:, 0], reel_of, first_file + in_file, records, rounds.expiries[wanted]]
        self.native = _core.Reels(sources, np.column_stack(table).astype(np.uint64), buffer_bytes)
        self.close = weakref.finalize(self, _close, self.native, fillers, os.getpid())
        for filler in fillers:
            filler.start()


def _close(native: _core.Reels, fillers: list[Filler], process: int) -> None:
    if os.getpid() != process:  # A thread that stayed with the parent may hold a pipe's lock.
        return
    native.cancel()
    for filler in fillers:
        filler.stop()
