"""Holds the rounds of a rank's lanes; see _order/lanes.py and cpp/plan/round_buffer.h.

The core reads plain local files itself. The threads here inflate and download the others.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Iterator

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.crew import Crew
from fastrec._engine.resources import Resources
from fastrec._files.file import File
from fastrec._files.inflate import CHUNK_BYTES, BrokenStream, inflate
from fastrec._files.pipe_writer import LOCAL_BLOCK_BYTES, PipeFaults
from fastrec._files.store import MOST_REQUESTS
from fastrec._order.lanes import Cutting
from fastrec._schema.dtypes import Array

# What all of a pass's open files hold besides their rounds: as stored, and inflated.
_LOCAL_BYTES, _REMOTE_BYTES, _INFLATED_BYTES = 8 << 20, 128 << 20, 16 << 20
_LEAST_BYTES, _LEAST_REMOTE_BYTES = 16 << 10, 128 << 10  # For each.


class ShuffleBuffer:
    """For one epoch of one source. Closes when it is dropped.

    Args:
        rounds, lanes: As in a Schedule.
    """

    def __init__(
        self,
        files: Catalog,
        cutting: Cutting,
        rounds: Array,
        lanes: Array,
        ranks: int,
        resources: Resources,
    ) -> None:
        first_file, sharers, threads, pool, changes, faults = resources
        infos = [
            _core.FileInfo(number, b"", file.size) if file.piped else file.info(number, changes)
            for number, file in enumerate(files.files, first_file)
        ]
        table = [cutting.counts, cutting.sizes, cutting.first_rounds[:-1], cutting.round_records]
        self.native = native = _core.RoundBuffer(
            infos,
            files.indexes_to_stream,
            np.column_stack(table).view(np.uint64),
            rounds.view(np.uint64),
            lanes.tolist(),
            cutting.kept,
            files.options.checks(),
            pool,
        )
        own_lanes = min(-(-(len(lanes) - 1) // ranks) + 1, len(lanes) - 1)
        remote = any(file.remote for file in files.files)
        most = min(max(MOST_REQUESTS // sharers, 4) if remote else threads, own_lanes)
        loader = _Loader(files, cutting.whole, first_file, own_lanes * sharers, changes, faults)
        crew = Crew(
            native.next, loader.load, native.close, most * files.any_piped, waits_for_server=remote
        )
        self.close = weakref.finalize(self, crew.stop)


@dataclasses.dataclass
class _OpenFile:
    """The uncompressed bytes of a file, from where a lane has come to."""

    number: int
    index: _core.Index | None
    record: int
    offset: int
    chunks: Iterator[bytes]
    unused: memoryview = dataclasses.field(default_factory=lambda: memoryview(b""))


@dataclasses.dataclass
class _Loader:
    """Each lane's rounds come to it one at a time."""

    files: Catalog
    whole: Array
    first_file: int
    lanes: int  # That the pass has open, over all sources.
    changes: _core.ChangeLog
    faults: PipeFaults
    open_files: dict[int, _OpenFile] = dataclasses.field(default_factory=dict)  # By lane.

    def load(self, loading: _core.Loading) -> None:
        (number, first, end), has_failed = loading.extent, True
        try:
            self._fill(loading, number - self.first_file, first, end)
            self.files.files[number - self.first_file].note_changes(number, self.changes)
            has_failed = False
        except Exception as error:
            self.faults.errors[number] = error
        finally:
            loading.finish(has_failed)

    def _fill(self, loading: _core.Loading, number: int, first: int, end: int) -> None:
        file = self.open_files.pop(loading.lane, None)
        can_jump = file and file.index and not self.files.files[number].compressed
        if (
            not file
            or file.number != number
            or file.record > first
            or (can_jump and file.record < first)
        ):
            file = self._open(number, first, end)
        loading.begin(file.index, file.record, file.offset)
        try:
            while loading.wants_more:
                file.unused = file.unused or memoryview(next(file.chunks, b""))
                if not file.unused:
                    return loading.end(False)
                used = loading.feed(file.unused)
                file.unused, file.offset = file.unused[used:], file.offset + used
        except BrokenStream as how:
            self.faults.breaks[self.first_file + number] = str(how)
            return loading.end(True)
        if loading.is_sound and self.whole[number] and end < self.files.counts[number]:
            file.record, self.open_files[loading.lane] = end, file
        return None

    def _open(self, number: int, first: int, end: int) -> _OpenFile:
        file, index = self.files.files[number], self.files.indexes_to_stream[number]
        file.check_format()
        stored = functools.partial(_stored, file, lanes=self.lanes, options=self.files.options)
        if file.compressed:
            size = min(max(_INFLATED_BYTES // self.lanes, _LEAST_BYTES), CHUNK_BYTES)
            chunks = inflate(lambda: stored(0, file.size), file.format.compression, size)
            return _OpenFile(number, index, 0, 0, chunks)
        if first or not self.whole[number]:
            index = self.files.stored_index(number, or_built=not self.whole[number])
        if index is None:
            return _OpenFile(number, None, 0, 0, stored(0, file.size))
        begin, until = index.offset(first), file.size if self.whole[number] else index.offset(end)
        return _OpenFile(number, index, first, begin, stored(begin, until))


def _stored(file: File, begin: int, end: int, lanes: int, options: Options) -> Iterator[bytes]:
    """In ranges that leave room for as many of other `lanes`."""
    if not file.remote:
        size = min(max(_LOCAL_BYTES // lanes, _LEAST_BYTES), LOCAL_BLOCK_BYTES)
        return (file.read(at, at + size, options) for at in range(begin, end, size))
    from fastrec._files.download import MOST_RANGES, RANGE_BYTES, ranges_of

    ahead = MOST_RANGES // lanes
    size = min(max(_REMOTE_BYTES // (lanes * (ahead + 1)), _LEAST_REMOTE_BYTES), RANGE_BYTES)
    if end - begin <= RANGE_BYTES and end < file.size:  # A block, which is used up at once.
        size = RANGE_BYTES
    return ranges_of(file, range(begin, end, size), ahead, options)
