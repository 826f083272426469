"""What a checkpoint of an iterator holds: where its pass began. See docs/dev/formats.md."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from fastrec._base.options import Options
from fastrec._base.text import count
from fastrec._order.order import Position
from fastrec._order.state import require_same_order
from fastrec._stream.driver import Driver
from fastrec._stream.items import end_epoch_of
from fastrec._stream.passes import Pass

VERSION = 1
_DEALING = ("batch_size", "world_size", "drop_remainder", "epochs")


def saved_start_of(pass_: Pass | None) -> bytes:
    """For a pass that has given no batch yet, or None for one that could not start."""
    facts: dict[str, Any] = {"version": VERSION}
    if pass_:
        facts |= {"reader": pass_.state_dict(), **_dealing(pass_.dealer.options)}
    return json.dumps(facts).encode()


def _dealing(options: Options) -> dict[str, Any]:
    """What decides how far a step and a pass go, which a state need not hold."""
    return {name: getattr(options, name) for name in _DEALING}


class Resume(NamedTuple):
    saved_start: bytes
    steps: int  # The batches that the pass had given.

    def move(self, driver: Driver) -> Position | None:
        """Puts the stream where it stood then. Returns where the pass goes on, if it does."""
        saved, options = json.loads(self.saved_start), driver.cursor.dealer.options
        if saved["version"] != VERSION:
            raise ValueError("this checkpoint is from a later fastrec. Upgrade fastrec.")
        if "reader" not in saved:
            raise ValueError(
                "this checkpoint is of a pass that had failed. Restore an earlier one."
            )
        for name, value in _dealing(options).items():
            if saved[name] != value:
                raise ValueError(
                    f"this checkpoint counts steps with {name}={saved[name]}, but this reader has "
                    f"{value}. Use the same, or restore no iterator and call reader.seek(step)."
                )
        start = self._start_of_pass(driver, saved["reader"])
        position = driver.cursor.dealer.position_of(self.steps, start)
        over = position.epoch == end_epoch_of(start.epoch, options.epochs)
        driver.seek(position if over else start)
        return None if over else position

    def _start_of_pass(self, driver: Driver, state: dict[str, Any]) -> Position:
        try:
            start = driver.position_for(state)
            if self.steps:
                require_same_order(state, driver.cursor.dealer.save(start))
        except ValueError as error:
            raise ValueError(
                f"{error} This checkpoint is {count(self.steps, 'step')} into a pass that began in "
                f"epoch {state.get('epoch')}."
            ) from None
        return start
