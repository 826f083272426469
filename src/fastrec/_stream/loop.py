"""Which of several passes is the user's loop, as far as that can be told."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastrec._order.order import Position
from fastrec._stream.cursor import Start


class Usage(NamedTuple):
    """How one pass has been used."""

    pass_: Any  # None for one in a DataLoader's workers.
    start: Start
    began: int
    used: int  # When it last returned a batch, or else began.
    batches: int
    position: Position
    open: bool
    finished: bool
    hidden_by: str | None  # What reads ahead of the loop unseen, so that `position` is no answer.


def find_loop(usages: Sequence[Usage], sought: int) -> tuple[Usage | None, bool]:
    """The pass that a stream's state should follow, and whether another might be meant.

    It is None if no pass has begun since the last seek, whose time is `sought`.
    """
    latest = max((u for u in usages if u.began > sought), key=lambda u: u.used, default=None)
    overtaken = [u for u in usages if u.began < sought and u.open and not u.hidden_by]
    goes_on = any(usage.used > max(sought, latest.used if latest else 0) for usage in overtaken)
    if latest is None or goes_on:
        return latest, goes_on
    others = [
        usage
        for usage in usages
        if usage is not latest and usage.batches and not usage.finished
        if usage.hidden_by or latest.hidden_by or usage.position != latest.position
    ]
    rivals = [usage for usage in others if usage.open and usage.began > sought]
    if latest.open and (latest.batches or latest.hidden_by):
        return latest, bool(rivals)
    if not rivals:
        return latest, not latest.open and any(_may_be_meant(u, latest, sought) for u in others)

    # The latest pass is over, or not yet under way, and an earlier one goes on.
    rival = max(rivals, key=lambda usage: (usage.batches > 1, usage.used))
    if rival.hidden_by:
        return (rival if latest.batches <= 1 else latest), True
    if not (latest.finished or latest.hidden_by) and latest.position < rival.position:
        # A peek from inside the loop. One of several batches could be a short loop itself.
        return rival, len(rivals) > 1 or latest.batches != 1
    return (rival if rival.batches > 1 else latest), True  # Else it is a peek that was kept.


def _may_be_meant(other: Usage, latest: Usage, sought: int) -> bool:
    """Once the latest pass is over: is the other a loop that this one has merely followed?"""
    if other.open:
        return True
    if latest.finished or other.began < sought or other.start != latest.start:
        return False
    return bool(other.hidden_by) or other.position > latest.position
