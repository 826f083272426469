"""How far one rank's Segments have come. docs/dev/formats.md describes the saved state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastrec._order.order import Position
from fastrec._stream.cursor import SEGMENTS, Cursor
from fastrec._stream.passes import Pass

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


def next_start(cursor: Cursor) -> Progress:
    """Of the stream's next pass."""
    position = cursor.start.position
    if not (loaded := cursor.loaded(SEGMENTS)):
        return Progress(Origin(position), 0, {})
    unfinished = dict(map(tuple, loaded["unfinished"]))
    return Progress(Origin(position, loaded["first"]), loaded["arrived"], unfinished)


def current(cursor: Cursor, passes: Mapping[Pass, Progress]) -> Progress:
    """That of the user's loop. A peek does not count."""
    loops = [
        pass_
        for pass_ in passes
        if cursor.is_current(pass_) and pass_.batches and not pass_.was_dropped_at_once
    ]
    last = max(loops, key=lambda pass_: (pass_.is_open and pass_.is_loop, pass_.used), default=None)
    return next_start(cursor) if last is None else passes[last]


def for_stream(state: Any, facts: Mapping[str, Any]) -> dict[str, Any]:
    """What the stream loads. Raises ValueError unless it is of Segments with these facts."""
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
    within = {key: state[key] for key in ("first", "arrived", "unfinished")}
    return {**state["stream"], SEGMENTS: within if within["arrived"] else None}
