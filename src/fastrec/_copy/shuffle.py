"""A uniform shuffle of more rows than fit in memory.

Each row gets a random key, and the rows are sorted by their keys. What does not fit is scattered to
temporary buckets by the keys' first bits, and each bucket is then sorted in the same way by the
next bits. So the order depends on the seed and the number of rows alone, and not on the memory.
"""

from __future__ import annotations

import contextlib
import pickle
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from fastrec._schema.dtypes import Array

Rows: TypeAlias = Any  # With `len`, slices and `take`: an array of records, or an Arrow table.

BUDGET_BYTES = 32 << 20
KEY_BITS = 64
BUCKET_BITS = 6  # Each level of buckets keeps 64 files open.
_PORTIONS = 16  # In which a bucket is handed on, since what takes a portion copies it.
_BYTES_TO_SORT = 40  # For each row: its key and its place, and copies of them.


class Holding(NamedTuple):
    """How one type of Rows is held in memory."""

    size: Callable[[Rows], int]
    join: Callable[[list[Rows]], Rows]


class Shuffle:
    """Add all rows, then loop over it once. Its files in `folder` never have a name."""

    def __init__(self, seed: int, holding: Holding, folder: str) -> None:
        self.count = 0
        self._seed = seed
        self._bits = np.random.PCG64(seed)  # numpy keeps its raw output the same in every release.
        self._pile = _Pile(holding, folder, KEY_BITS)

    def add(self, rows: Rows) -> None:
        self.count += len(rows)
        self._pile.add(_draw(self._bits, len(rows)), rows)

    def __iter__(self) -> Iterator[Rows]:
        for keys, rows in self._pile.buckets():
            order = _order(keys, [self._seed])
            for portion in np.array_split(order, min(_PORTIONS, len(order))):
                yield rows.take(portion)
            del keys, rows, order, portion  # Before the next bucket is loaded.

    def close(self) -> None:
        self._pile.close()


def _draw(bits: np.random.PCG64, count: int) -> Array:
    return bits.random_raw(count) >> np.uint64(64 - KEY_BITS)


def _order(keys: Array, seeds: list[int]) -> Array:
    """Sorts the keys. Those that are equal draw again, or the first would have an advantage."""
    order = np.argsort(keys)
    ranked = keys[order]
    for key in np.unique(ranked[1:][ranked[1:] == ranked[:-1]]):
        tied = np.flatnonzero(keys == key)
        again = [*seeds, int(key), len(tied)]
        order[ranked == key] = tied[_order(_draw(np.random.PCG64(again), len(tied)), again)]
    return order


class _Pile:
    """Rows whose keys differ only in their last `bits`."""

    def __init__(self, holding: Holding, folder: str, bits: int) -> None:
        self._holding = holding
        self._folder = folder
        self._bits = bits
        self._lower_bits = max(bits - BUCKET_BITS, 0)
        self._held: list[tuple[Array, Rows]] = []
        self._held_bytes = 0
        self._files: dict[int, IO[bytes]] = {}

    def add(self, keys: Array, rows: Rows) -> None:
        if not len(keys):
            return
        self._held.append((keys, rows))
        self._held_bytes += self._holding.size(rows) + _BYTES_TO_SORT * len(keys)
        divisible = self._bits and (len(self._held) > 1 or len(keys) > 1)
        if self._held_bytes > BUDGET_BYTES and divisible:
            self._scatter()

    def buckets(self) -> Iterator[tuple[Array, Rows]]:
        """The keys and rows of groups that fit in memory, those with the lowest keys first."""
        if self._held and self._files:
            self._scatter()
        elif self._held:
            yield self._release()
        for _, file in sorted(self._files.items()):
            with contextlib.closing(_Pile(self._holding, self._folder, self._lower_bits)) as pile:
                with file:
                    file.seek(0)
                    while file.peek(1):  # type: ignore[attr-defined]
                        pile.add(*pickle.load(file))
                yield from pile.buckets()

    def close(self) -> None:
        for file in self._files.values():
            with contextlib.suppress(OSError):  # It would flush to a disk that may be full.
                file.close()

    def _release(self) -> tuple[Array, Rows]:
        held, self._held, self._held_bytes = self._held, [], 0
        keys, rows = zip(*held, strict=True)
        return np.concatenate(keys), self._holding.join(list(rows))

    def _scatter(self) -> None:
        keys, rows = self._release()
        buckets = (keys >> np.uint64(self._lower_bits)).astype(np.uint8) % (1 << BUCKET_BITS)
        for bucket in np.flatnonzero(np.bincount(buckets)).tolist():
            if bucket not in self._files:
                self._files[bucket] = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            inside = np.flatnonzero(buckets == bucket)
            pickle.dump((keys[inside], rows.take(inside)), self._files[bucket], protocol=5)
