"""Starts reading a stream's next pass while the last batches of this one are taken."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections import deque
from collections.abc import Callable

from fastrec._order.order import Position
from fastrec._stream.dealer import Dealer
from fastrec._stream.executed import ExecutedItems

# Each holds threads and batches, so only the latest are kept: those of training and evaluation.
_latest: deque[weakref.ref[NextPass]] = deque()
_MOST_KEPT = 2


class NextPass:
    """A stream has one. What it has begun goes with it, or with a pass that starts elsewhere."""

    def __init__(self) -> None:
        self._begun: list[tuple[tuple[Dealer, Position, int], ExecutedItems]] = []  # One or none.

    def begin(self, dealer: Dealer, start: Position, open_: Callable[[], ExecutedItems]) -> None:
        """It makes only its first batch, until `read_ahead`."""
        self.drop()
        with contextlib.suppress(Exception):  # The pass itself will come to it.
            self._begun.append(((dealer, start, os.getpid()), open_()))
        if (own := weakref.ref(self)) not in list(_latest):
            _latest.append(own)
        if len(_latest) > _MOST_KEPT and (oldest := _latest.popleft()()):
            oldest.drop()

    def read_ahead(self) -> None:
        """Once the pass before holds no batches."""
        for _, items in self._begun[:1]:
            items.read_ahead()

    def take(self, dealer: Dealer, start: Position) -> ExecutedItems | None:
        """Files that have changed make other rows, and so another dealer."""
        with contextlib.suppress(IndexError):
            meant_for, items = self._begun.pop()
            if meant_for == (dealer, start, os.getpid()):
                return items
            items.close()
        return None

    def drop(self) -> None:
        while self._begun:
            self._begun.pop()[1].close()

    __del__ = drop
