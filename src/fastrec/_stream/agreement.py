"""Refuses ranks that share out the same data in different ways.

Each process keeps a log of its sharded streams and their passes in its process group's store, and
compares it with those of its two neighbours. It writes first and then reads, so of two ranks at
least one sees the other. Nothing waits, since a rank may run a pass alone, or be epochs ahead.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import threading
import weakref
from collections.abc import Callable
from typing import Any

from fastrec._base.digests import digest
from fastrec._base.job import Group, group_to_talk_to
from fastrec._base.text import listing
from fastrec._order.order import Position
from fastrec._stream.dealer import Dealer
from fastrec._stream.passes import Pass

_MOST_KEPT = 32  # Streams, and passes of each. What has been forgotten proves nothing.
_WORDS = {"data": "their files, or the order of those", "sources": "their sources' files or seeds"}

# For each stream: what it is, how many loops it has had, and as which ranks. For each pass: its
# start, its steps so far, whether it went on from the pass before, and the count of collectives at
# its first batch, its latest and its last.
_log: dict[str, dict[str, Any]] = {}
_latest: dict[str, weakref.ref[Pass]] = {}
_lock = threading.RLock()


def checker(pass_: Pass, varies: bool, *, goes_on: bool) -> Callable[[int, bool], None] | None:
    """A `Pass.check`, if there are ranks to agree with. `varies` is whether epochs differ."""
    dealer = pass_.dealer
    if dealer.shard[1] == 1 or not group_to_talk_to():
        return None
    stream = _describe(dealer)
    name = digest(json.dumps(stream)).hex()
    matters = varies or dealer.options.epochs is None
    start = [pass_.start.epoch * matters, pass_.start.records] if pass_.caller.is_in_step else []
    entry: dict[str, Any] = {"start": start, "steps": 0, "goes_on": goes_on and matters}
    entry |= dict.fromkeys(["first", "latest", "last"])
    with _lock:
        stream = _log[name] = _log.pop(name, stream)
        if (before := _latest.get(name, lambda: None)()) and stream["passes"]:
            stream["passes"][-1]["steps"] = before.batches
        loops = [each for each in stream["passes"] if each["steps"] > 1]
        stream["passes"], _latest[name] = [*loops[1 - _MOST_KEPT :], entry], weakref.ref(pass_)
        for old in list(_log)[:-_MOST_KEPT]:
            del _log[old], _latest[old]
    ahead = pass_.caller.ahead

    def check(steps: int, last: bool) -> None:
        # Asked for each time, so that a pass does not keep a destroyed group's threads running.
        if not (group := group_to_talk_to()):
            return
        # Another thread may be ahead of the loop, or behind it.
        in_step = not ahead and threading.current_thread() is threading.main_thread()
        now = group.collectives() if group.collectives and in_step else None
        with _lock:
            if entry["steps"] < 2 and (steps > 1 or last):
                stream["loops"] += 1
                stream["ranks"] = sorted({*stream["ranks"], dealer.shard[0]})[:2]
            entry.update(steps=steps, latest=now, last=now if last else None)
            entry["first"] = now if steps == 1 else entry["first"]
            mine = json.dumps(_log)
        for rank, theirs in _exchange(group, mine).items():
            all_share = dealer.shard[1] == group.size
            if fault := _disagreement(name, json.loads(mine), theirs, all_share):
                raise ValueError(
                    f"ranks {min(group.rank, rank)} and {max(group.rank, rank)} share out the same "
                    f"data, so some records would be lost and others repeated if they {fault}"
                )

    return check


def _describe(dealer: Dealer) -> dict[str, Any]:
    rows, options = dealer.rows, dealer.options
    facts = dealer.save(Position()) | {"batch_size": options.batch_size}
    files = {digest(f.size, f.sample).hex()[:8] for r in rows.records for f in r.files.files}
    names = [column.name for column in rows.outputs.columns]
    return {
        "kind": digest(repr((names, rows.kind, dealer.shard[1], rows.shuffled))).hex(),
        "facts": {key: digest(repr(value)).hex()[:8] for key, value in facts.items()},
        "files": sorted(files)[:8],  # Sets that mostly overlap share some of these.
        "loops": 0,
        "ranks": [],
        "passes": [],
    }


def _exchange(group: Group, log: str) -> dict[int, Any]:
    found = {}
    with contextlib.suppress(RuntimeError):  # The store ends with the rank that keeps it.
        group.put(f"fastrec/{group.rank}/streams", log)
        for rank in {(group.rank + step) % group.size for step in (-1, 1)}:
            if stored := group.get(f"fastrec/{rank}/streams"):
                found[rank] = json.loads(stored)
    return found


def _disagreement(name: str, mine: Any, theirs: Any, all_share: bool) -> str | None:
    if not (ours := mine.get(name)):
        return None
    if same := theirs.get(name):
        if all_share and len(ours["ranks"]) == 1 and ours["ranks"] == same["ranks"]:
            return f"went on: both have the rank {ours['ranks'][0]} in shard=. Give each its own."
        if fault := _in_position(ours["passes"], same["passes"]):
            return fault
    if _MOST_KEPT in (len(mine), len(theirs)) or not _has_more_loops(name, mine, theirs):
        return None
    for other in (theirs[key] for key in theirs if _has_more_loops(key, theirs, mine)):
        facts = ours["facts"]
        differing = [
            key for key in facts | other["facts"] if facts.get(key) != other["facts"].get(key)
        ]
        # Other files, or another part of them, may be for a pass that one rank runs alone.
        alike = set(ours["files"]) & set(other["files"]) and (
            "data" in differing or "selection" not in differing
        )
        in_step = _in_step(ours["passes"][-1], other["passes"][-1])
        if ours["kind"] == other["kind"] and (alike or (all_share and in_step and not same)):
            words = listing(_WORDS.get(key, key) for key in differing[:2])
            return (
                f"went on: they differ in {words}. Give every rank the same files, seed and "
                "options. Only the rank in shard= differs."
            )
    return None


def _has_more_loops(name: str, one: Any, other: Any) -> bool:
    return bool(one[name]["loops"] > other.get(name, {"loops": 0})["loops"])


def _in_step(*passes: dict[str, Any]) -> bool:
    """Whether they have both spanned the same collective."""
    spans = [(each["first"], each["latest"]) for each in passes]
    return None not in itertools.chain(*spans) and max(spans)[0] < min(end for _, end in spans)


def _in_position(*logs: list[dict[str, Any]]) -> str | None:
    one, other = ([each for each in log if each["steps"] > 1] for log in logs)
    if not one or not other:
        return None
    is_whole = max(map(len, logs)) < _MOST_KEPT
    starts, others_starts = ([each["start"] for each in log] for log in (one, other))
    apart = is_whole and starts[-1] not in others_starts and others_starts[-1] not in starts
    if is_whole and (_went_on_alone(one, other) or _went_on_alone(other, one)) and not apart:
        return (
            "went on: one has looped over this stream alone, and so is in a later epoch. For that, "
            "use reader.scan() or another Reader, or call set_epoch on every rank afterwards."
        )
    together = one[-1]["first"] == other[-1]["first"] and _in_step(one[-1], other[-1])
    if apart or (together and starts[-1] != others_starts[-1]):
        return (
            "went on: they stand in different epochs or steps. Call load_state_dict, seek and "
            "set_epoch alike on every rank. For a loop on one rank alone, use reader.scan()."
        )
    return None


def _went_on_alone(ahead: list[dict[str, Any]], behind: list[dict[str, Any]]) -> bool:
    """Whether one rank has left the pass that the other is in, before that one took its part."""
    current = behind[-1]
    same = [at for at, each in enumerate(ahead) if each["start"] == current["start"]]
    if len(same) < sum(each["start"] == current["start"] for each in behind):
        return False
    left, *later = ahead[same[-1] :]
    if not later or not later[0]["goes_on"]:
        return False
    end, first, latest = left["last"], current["first"], current["latest"]
    over_before = None not in (end, first, latest) and end <= first and end < latest
    return bool(current["steps"] > left["steps"] or over_before)
