"""Some consecutive batches of a stream, as the PyDataset that Keras reads."""

from __future__ import annotations

import threading
from typing import Any

import keras
import numpy as np

from fastrec._base.text import show
from fastrec._order.order import Position
from fastrec._schema.narrowing import narrowed_for_jax
from fastrec._schema.ragged import Ragged
from fastrec._schema.tree import named_leaves
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Batches, Pass


class NumberedBatches(keras.utils.PyDataset):
    """Keras peeks, reads ahead and drops iterators as it likes. So a batch depends on its number
    alone, and reading one never moves the stream. Asked for in order, they come from one pass."""

    def __init__(self, driver: Driver, start: Position, steps: int) -> None:
        super().__init__()
        self._driver = driver
        self._lock = threading.Lock()
        self._open: tuple[Pass, Batches] | None = None
        self.cover(start, steps)

    def cover(self, start: Position, steps: int) -> None:
        """From now on, these are the batches."""
        with self._lock:
            self._starts, self._steps = [start], steps

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            if not 0 <= index < self._steps:
                raise IndexError(f"there is no batch {index} among {self._steps}")
            for skipped in range(len(self._starts) - 1, index):
                self._read(skipped)
            return self._read(index)

    def position_after(self, steps: int) -> Position:
        """Of batches that have been read. It does not wait for one that is being read."""
        return self._starts[min(steps, self._steps)]

    def close(self) -> None:
        if self._open:
            self._open[0].close()

    def _read(self, index: int) -> Any:
        start, driver = self._starts[index], self._driver
        fresh = self._open is None or not _stands_at(self._open[0], start)
        if self._open is None or fresh:
            self.close()
            pass_ = driver.pass_from(start)
            self._open = pass_, Batches(pass_)
        pass_, batches = self._open
        batch = next(batches)
        if fresh:
            _require_dense(batch)
        if keras.backend.backend() == "jax":
            _require_integers_to_fit(batch)
        if index + 1 == len(self._starts):
            self._starts.append(pass_.position)
        return batch


def _stands_at(pass_: Pass, position: Position) -> bool:
    return pass_.is_open and not pass_.finished and pass_.position == position


def _require_integers_to_fit(batch: Any) -> None:
    for name, leaf in named_leaves(batch):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "iu":
            narrowed_for_jax(name, leaf)


def _require_dense(batch: Any) -> None:
    for name, leaf in named_leaves(batch):
        if isinstance(leaf, Ragged):
            raise TypeError(
                f"Keras takes dense arrays, but the batch's {show(name)} is a Ragged. Give its "
                "spec pad=, or leave it out with map."
            )
