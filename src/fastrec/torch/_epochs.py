"""Keeps a stream in step with a trainer's count of its epochs."""

from __future__ import annotations

from fastrec._order.order import Position
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Start


class EpochCount:
    """A trainer's epoch n is the stream's pass n, until the user puts the stream somewhere.

    The pass from there is whichever epoch the trainer calls it, and later ones follow from that.
    """

    def __init__(self, driver: Driver) -> None:
        self._cursor = driver.cursor
        self._shift = 0  # The number of the pass, less the trainer's.
        self._placed = 0  # As last seen.

    def follow(self, count: int, *, forwards_only: bool = False) -> None:
        """Makes the next pass that of the trainer's epoch `count`."""
        cursor, epochs = self._cursor, self._cursor.rows.options.epochs or 1
        position, wanted = cursor.start.position, Position((count + self._shift) * epochs)
        if cursor.is_as_placed or cursor.placed != self._placed or wanted.epoch < 0:
            self._shift, self._placed = position.epoch // epochs - count, cursor.placed
        elif wanted > position or not forwards_only:
            cursor.move(Start(wanted))
