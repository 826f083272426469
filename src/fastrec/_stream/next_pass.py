"""Starts reading a stream's next pass while the last batches of this one are taken."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable

from fastrec._order.order import Position
from fastrec._stream.dealer import Dealer
from fastrec._stream.executed import ExecutedItems

# Each holds threads and batches, so only two do at a time: as a rule, training and evaluation.
_holders: weakref.WeakValueDictionary[int, NextPass] = weakref.WeakValueDictionary()
_MOST_HOLDERS = 2


class NextPass:
    """A stream has one. What it has begun goes with it, or with a pass that starts elsewhere."""

    def __init__(self) -> None:
        # One or none. It is a list because `pop` gives it to just one of several threads.
        self._begun: list[tuple[tuple[Dealer, Position, int], ExecutedItems]] = []

    def begin(self, dealer: Dealer, start: Position, open_: Callable[[], ExecutedItems]) -> None:
        """It makes only its first batch, until `read_ahead`."""
        self.drop()
        if len(_holders) < _MOST_HOLDERS:
            with contextlib.suppress(Exception):  # The pass itself will come to it.
                self._begun.append(((dealer, start, os.getpid()), open_()))
                _holders[id(self)] = self

    def read_ahead(self) -> None:
        """Once the pass before holds no batches."""
        for _, items in self._begun[:1]:
            items.read_ahead()

    def take(self, dealer: Dealer, start: Position) -> ExecutedItems | None:
        """Files that have changed make other rows, and so another dealer."""
        _holders.pop(id(self), None)
        with contextlib.suppress(IndexError):
            meant_for, items = self._begun.pop()
            if meant_for == (dealer, start, os.getpid()):
                return items
            items.close()
        return None

    def drop(self) -> None:
        _holders.pop(id(self), None)
        with contextlib.suppress(IndexError):
            self._begun.pop()[1].close()

    __del__ = drop
