"""Keeps a stream in step with a trainer's count of its epochs."""

from __future__ import annotations

from fastrec._base.options import Options
from fastrec._order.order import Position
from fastrec._stream.cursor import Cursor


class EpochCount:
    """A trainer's epoch n is the stream's pass n, until the user puts the stream somewhere.

    The pass from there is whichever epoch the trainer calls it, and later ones follow from that.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._shift = 0  # The number of the pass, less the trainer's.
        self._placed = 0 if cursor.start.position == Position() else None  # As last seen.
        self._users_move: int | None = None

    def follow(
        self, count: int, options: Options, *, forwards_only: bool = False, idle: bool = False
    ) -> None:
        """Makes the next pass that of the trainer's epoch `count`.

        Args:
            forwards_only: For a count that may have missed passes, or have started anew.
            idle: Whether the trainer has yet to use a batch of any pass that it has begun.
        """
        cursor, epochs = self._cursor, options.epochs or 1
        start = cursor.start
        current, wanted = start.position.epoch // epochs, count + self._shift
        unused = start.moves == self._users_move and (idle or not cursor.begun)
        if cursor.placed != self._placed or unused or wanted < 0:
            self._shift, self._users_move = current - count, start.moves
        elif wanted > current or (wanted < current and not forwards_only):
            cursor.seek(Position(wanted * epochs))
        self._placed = cursor.placed
