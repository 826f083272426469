"""How the records of an epoch are dealt to steps and ranks."""

from __future__ import annotations

from typing import NamedTuple

from fastrec._base.options import Options
from fastrec._base.text import count


class Stride(NamedTuple):
    """Which steps one of several workers makes: every `every`-th, from the one numbered `phase`."""

    every: int = 1
    phase: int = 0


EVERY_STEP = Stride()


class Steps(NamedTuple):
    """The steps that take an epoch's order from `start` on.

    A step takes consecutive records of that order, and each rank a consecutive part of those. The
    steps from any step's start on are the same whether or not the earlier ones were dealt, which
    is why a position in the order is all that a saved state needs.
    """

    start: int
    batch_size: int
    world_size: int
    full: int  # Steps in which every rank gets `batch_size` records.
    tail: tuple[int, ...]  # The records, over all ranks, in each shorter step after those.

    @classmethod
    def of(cls, records: int, options: Options, start: int = 0) -> Steps:
        size, ranks = options.batch_size, options.world_size
        full, rest = divmod(records - start, size * ranks)
        tail: tuple[int, ...] = () if rest == 0 or options.drop_remainder else (rest,)
        if tail and rest < ranks:  # Too few to go round: even out the last two steps.
            if full == 0 or size == 1:
                raise ValueError(
                    f"{count(records - start, 'record')} cannot give each of {ranks} ranks the "
                    f"same number of non-empty batches of up to {size}. Pass drop_remainder=True."
                )
            both = size * ranks + rest
            full, tail = full - 1, (both - both // 2, both // 2)
        return cls(start, size, ranks, full, tail)

    @property
    def total(self) -> int:
        return self.full + len(self.tail)

    @property
    def first(self) -> int:
        """The number of the first of these steps in its epoch."""
        return -(-self.start // (self.batch_size * self.world_size))

    def position_after(self, steps: int) -> int:
        if steps <= self.full:
            return self.start + steps * self.batch_size * self.world_size
        return self.position_after(self.full) + sum(self.tail[: steps - self.full])

    def steps_before(self, position: int) -> int | None:
        """The step that starts at this position, if one does."""
        near = min((position - self.start) // (self.batch_size * self.world_size), self.full)
        return next((n for n in range(near, near + 3) if self.position_after(n) == position), None)

    def records_before(self, rank: int, steps: int) -> int:
        """The records that all ranks below `rank` get in the first `steps` steps."""
        tail = self.tail[: max(steps - self.full, 0)]
        return min(steps, self.full) * self.batch_size * rank + sum(
            self._below(t, rank) for t in tail
        )

    def tail_sizes(self, rank: int) -> list[int]:
        """This rank's records in each shorter step."""
        return [self._below(size, rank + 1) - self._below(size, rank) for size in self.tail]

    def tail_positions(self, rank: int) -> list[int]:
        """Where this rank's part of each shorter step starts."""
        return [
            self.position_after(self.full + n) + self._below(size, rank)
            for n, size in enumerate(self.tail)
        ]

    def _below(self, records: int, rank: int) -> int:
        each, extra = divmod(records, self.world_size)
        return each * rank + min(rank, extra)
