"""How far one rank's Segments have come. docs/dev/formats.md describes the saved state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastrec._order.order import Position

VERSION = 1


class Origin(NamedTuple):
    """Where the stream stands before some batch."""

    position: Position
    arrival: int = 0  # The number of that batch's first record in the pass.


class Progress(NamedTuple):
    origin: Origin  # That of the oldest unfinished record.
    arrived: int  # The records that have been begun.
    unfinished: Mapping[int, int]  # The next window of each such, by its arrival.

    def as_dict(self) -> dict[str, Any]:
        unfinished = [list(each) for each in self.unfinished.items()]
        return {"first": self.origin.arrival, "arrived": self.arrived, "unfinished": unfinished}


def parse(state: Any, facts: Mapping[str, Any]) -> Progress:
    """Raises ValueError unless it is a state of Segments with these facts."""
    if not isinstance(state, Mapping) or state.get("segments") != VERSION:
        raise ValueError(
            "this is no state of Segments, or a newer release has saved it. Pass what "
            "segments.state_dict() returned."
        )
    for key, ours in facts.items():
        if (theirs := state.get(key)) != ours:
            raise ValueError(
                f"the state was saved with {key}={theirs!r:.60}, but these Segments have {ours}. "
                "Each rank resumes its own state, with the same arguments. Otherwise call the "
                "reader's set_epoch, to start the epoch again."
            )
    try:
        position = Position(state["stream"]["epoch"], state["stream"]["position"])
        unfinished = {int(arrival): int(window) for arrival, window in state["unfinished"]}
        return Progress(Origin(position, int(state["first"])), int(state["arrived"]), unfinished)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the state has been changed, and cannot be read: {error!r}") from None
