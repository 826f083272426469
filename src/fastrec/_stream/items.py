"""What flows through a pass: Items, from the core and through Stages.

Each Item says where the stream stands once the user has it, so a stage keeps no position, and may
run ahead as far as it likes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias


@dataclasses.dataclass(frozen=True)
class Stats:
    """What a pass has handed out so far. Bytes are those of the uncompressed files."""

    __module__ = "fastrec"

    records: int = 0
    bytes: int = 0
    skipped_records: int = 0
    skipped_bytes: int = 0
    wait_seconds: float = 0.0


def add_stats(stats: Stats, more: Any) -> Stats:
    """`more` is anything with the same attributes."""
    return Stats(*(value + getattr(more, name) for name, value in vars(stats).items()))


@dataclasses.dataclass(slots=True)
class Item:
    batch: Any
    epoch: int
    step: int  # In its epoch.
    after: tuple[int, int]  # The Position once the user has it. A plain tuple is quicker to make.
    last: bool  # Of the pass.


# The batch of an item that stands for many steps in which a mix's member has no rows. A rank may
# never get any of a member's, and whatever reads ahead must not wait for one.
NO_ROWS: Any = object()


class Items(Protocol):
    """One thread at a time calls `next`. Any thread may call the others."""

    def next(self) -> Item | None:
        """None at the end. After an exception, only `close` and `stats` are used."""

    def close(self) -> None:
        """Stops all threads. A `next` that is waiting raises, once any user's function returns."""

    @property
    def stats(self) -> Stats: ...


Stage: TypeAlias = Callable[[Items], Items]


def end_epoch_of(epoch: int, epochs: int | None) -> int | None:
    """Where a pass ends that starts in this epoch: at the next multiple of `epochs`."""
    return epochs and (epoch // epochs + 1) * epochs


def closed_error() -> ValueError:
    return ValueError("this pass has been closed")
