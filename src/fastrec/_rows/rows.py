"""What all kinds of rows have in common."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from fastrec._base.options import Options, Shard
from fastrec._engine.plans import Part, Plans, Supply
from fastrec._order.dealing import Shares
from fastrec._order.order import Position
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import Array

Self = TypeVar("Self", bound="Rows")

ENDLESS = 1 << 61  # The size of an epoch that never ends.


class Rows(abc.ABC):
    """A numbered sequence of rows for each epoch, of the files as they were at one moment.

    Immutable, with no position, rank or thread. Some orders give each rank a contiguous range, so
    some methods are told the number of `ranks`.
    """

    even_epochs: bool  # Whether all epochs have the same number of steps.
    has_epochs: ClassVar[bool] = True  # Or else one that is ENDLESS.
    row_length: int  # Of packed rows, and otherwise 0.
    has_own_batches: ClassVar[bool] = False  # See `cuts`.

    @property
    @abc.abstractmethod
    def kind(self) -> str | None:
        """As states and pickles name it. None for all of a Reader's records."""

    @property
    @abc.abstractmethod
    def records(self) -> Sequence[Any]:
        """The RecordRows that these rows are made from."""

    @abc.abstractmethod
    def with_records(self: Self, change: Callable[[Any], Any]) -> Self:
        """The same kind of rows, made from what `change` gives for each of `records`."""

    def in_epoch(self: Self, epoch: int) -> Self:
        """The rows to use for it. An order that was adopted from a state holds for one pass."""
        adopted = self.records[0].adopted
        is_over = adopted and adopted.end_epoch is not None and epoch >= adopted.end_epoch
        return self.in_own_order() if is_over else self

    def in_own_order(self: Self) -> Self:
        return self._in_own_order if self.records[0].adopted else self

    @functools.cached_property
    def _in_own_order(self) -> Any:
        return self.with_records(lambda records: records.adopting({}, None))

    @property
    @abc.abstractmethod
    def options(self) -> Options: ...

    @property
    @abc.abstractmethod
    def outputs(self) -> Schema: ...

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Of the data. A position within an epoch means nothing for other data."""

    @abc.abstractmethod
    def facts(self, ranks: int) -> dict[str, Any]:
        """All that decides the rows, besides the data. A state holds them."""

    @abc.abstractmethod
    def size(self, epoch: int, ranks: int) -> int: ...

    def cuts(self, epoch: int, ranks: int) -> Array | None:
        """If the rows come in batches of their own: the first row of each, and then the end."""
        return None

    def has_ranges(self, ranks: int) -> bool:
        """Whether each rank must have consecutive rows."""
        return False

    def places(self, row: int, ranks: int) -> list[Position]:
        """For rows that are drawn from several sources: where each stands before this row."""
        return []

    def at(self: Self, row: int, ranks: int, places: Sequence[Position], state: Any) -> Self:
        """These rows, knowing the `places` that a state gives. Raises if those are wrong."""
        return self

    @abc.abstractmethod
    def supplies(self) -> list[Supply]:
        """What a pass decodes, for each of `records`."""

    @property
    @abc.abstractmethod
    def scattered(self) -> bool:
        """Whether the records come in another order than that of the files."""

    @abc.abstractmethod
    def planner(self, plans: Plans, epoch: int, shard: Shard, first: int, last: int) -> RowPlanner:
        """For one pass over some rows of an epoch, from `first` to `last`."""

    @abc.abstractmethod
    def as_plain(self) -> dict[str, Any]:
        """For a pickle. docs/dev/formats.md describes it."""

    @property
    def shuffled(self) -> bool:
        return any(records.options.shuffle for records in self.records)

    @property
    def random_values(self) -> bool:
        """Whether a record's values depend on the seed and the epoch."""
        return any(records.schema.random_outputs for records in self.records)

    @property
    def may_skip(self) -> bool:
        return any("skip" in (r.options.on_damage, r.options.on_mismatch) for r in self.records)


class PlannedRows(NamedTuple):
    parts: list[Part]
    sources: Array  # That of each row. Empty if there is just one.
    epochs_done: Sequence[int] = ()  # The sources that have begun another epoch in these rows.
    counts: Array | None = None  # The rows of each step, if not those of its share.


class RowPlanner(Protocol):
    records_in_a_row: float  # On average.
    most_rows: float  # That one plan may span.

    def plan(self, shares: Shares) -> PlannedRows:
        """The steps must rise, within a call and from one to the next."""
