"""Deals any rows to steps and ranks. It is all that knows what a position means."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.options import Options, Shard
from fastrec._order import state as states
from fastrec._order.dealing import BatchDealing, Dealing, EvenDealing
from fastrec._order.order import Position
from fastrec._rows.records import RecordRows
from fastrec._rows.rows import Rows
from fastrec._stream.adoption import adopting, with_todays_fingerprints


@dataclasses.dataclass(frozen=True)
class Dealer:
    rows: Rows
    shard: Shard

    @functools.cached_property
    def options(self) -> Options:
        return self.rows.options.replace(shard=self.shard)

    def in_epoch(self, epoch: int) -> Dealer:
        rows = self.rows.in_epoch(epoch)
        return self if rows is self.rows else Dealer(rows, self.shard)

    @property
    def direct_rows(self) -> RecordRows | None:
        """The rows, if they are all records of their files, in an order that needs no plans."""
        rows = self.rows
        if not isinstance(rows, RecordRows) or rows.kind or rows.in_lanes:
            return None
        return None if rows.order_name == "full" and rows.files.any_piped else rows

    def dealing(self, position: Position) -> Dealing:
        """The steps from here to the end of its epoch."""
        (epoch, start), ranks = position, self.shard[1]
        rows = self.rows.in_epoch(epoch)
        ranges = rows.has_ranges(ranks)
        if (cuts := rows.cuts(epoch, ranks)) is not None:
            return BatchDealing(cuts, self.options, start, ranges=ranges)
        size, packed = rows.size(epoch, ranks), bool(rows.row_length)
        if not rows.has_epochs:
            size -= (size - start) % (self.options.batch_size * ranks)  # It has only full steps.
        return EvenDealing(size, self.options, start, ranges=ranges, may_pad=packed)

    def steps_from(self, position: Position) -> int:
        if not self.rows.has_epochs:
            raise no_epochs_error()
        return self.dealing(position).total

    def cheap_to_count(self) -> bool:
        """Whether `steps_from` takes little time, or time that a pass would take anyway.

        It decides whether a tf.data pipeline asserts its length. Checkpoints name that stage, so
        this rule cannot change.
        """
        rows = self.rows
        if not isinstance(rows, RecordRows) or rows.kind or self.shard[1] > 1:
            return True
        return (rows.shuffled and not rows.files.any_piped) or rows.files.cheap_to_count()

    def position_of(self, step: int, start: Position) -> Position:
        """Where a step starts, counted from `start`."""
        while step and step >= (steps := self.dealing(start).total):
            if steps == 0 and not start.records:
                raise ValueError(f"there is no step {step}: an epoch of this stream has no batches")
            epochs = step // steps if self.rows.even_epochs and not start.records else 1
            step, start = step - epochs * steps, Position(start.epoch + epochs)
        if step == 0:
            return start
        after = self.dealing(start).positions_after(np.array([step - 1]))
        return Position(start.epoch, int(after[0]))

    def save(self, position: Position) -> dict[str, Any]:
        places = self.rows.places(position.records, self.shard[1])
        facts = self.in_epoch(position.epoch)._facts()
        return states.save(position, self.rows.fingerprint, facts, places)

    def load(self, state: Mapping[str, Any]) -> tuple[Position, Rows]:
        """Raises ValueError unless reading on from there gives exactly the remaining rows."""
        state = with_todays_fingerprints(states.checked(state), self.rows)
        rows = adopting(self.rows, states.sources_in(state), state["epoch"])
        return Dealer(rows, self.shard)._load(state)

    def _load(self, state: Mapping[str, Any]) -> tuple[Position, Rows]:
        position, places = states.load(state, self.rows.fingerprint, self._facts())
        rows = self.direct_rows
        if rows and position.records and state["version"] == 1:
            _refuse_tears(rows)
        uncounted = rows and rows.front_to_back and self.shard[1] == 1
        if position.records and not uncounted and self.dealing(position).total == 0:
            position = Position(position.epoch + 1)
        return position, self.rows.at(position.records, self.shard[1], places, state)

    def _facts(self) -> dict[str, Any]:
        facts = self.rows.facts(self.shard[1])
        if self.direct_rows and facts["order"] == "blocks" and self.options.on_damage == "skip":
            facts["skips_over_bytes"] = self.options.max_record_bytes
        return facts


def no_epochs_error() -> TypeError:
    return TypeError(
        "a mix is endless and has no epochs: each of its sources has its own. Count your steps, "
        "and resume with a state or with seek(step)."
    )


def _refuse_tears(rows: RecordRows) -> None:
    """As far as indexes that are at hand or cheap tell."""
    if rows.options.on_damage == "skip" and rows.files.cheap_to_count():
        causes = {found.cause for index in rows.files.indexes for found in index.damage(0)}
        if _core.DamageCause.TORN in causes:
            raise ValueError(
                "a file has a torn record, and the release that saved this state did not count the "
                "records inside it, so this epoch would lose or repeat some. To start it again, "
                "call set_epoch(state['epoch'])."
            )
