"""A small file through which the workers of someone else's DataLoader follow a stream.

The main process posts where the next pass starts. The workers post how far they have moved it.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from time import monotonic_ns
from typing import Any, NamedTuple

from fastrec._base.options import Shard
from fastrec._order.order import Position
from fastrec._stream.passes import Start


class Move(NamedTuple):
    """One that workers have made."""

    start: Start
    when: int
    loaded: bool  # From a state, and so at the user's wish.


class Joined(NamedTuple):
    start: Start
    layout: Shard | None
    basis: dict[str, Any] | None
    peeks: int  # How many passes before this one have had the same start.


class Board:
    """Its fields:

    start   of the next pass
    layout  see Caller
    basis   see Cursor
    moves   whether the workers' passes move the stream, or only `start`
    move    the time of one that the main process has yet to take, and whether it was loaded
    peeks   see Joined
    pass    the workers' last: its loader, start, data, time, workers and whether it is over
    """

    def __init__(self, start: Start) -> None:
        import tempfile

        descriptor, self._path = tempfile.mkstemp(prefix="fastrec-board-")
        os.close(descriptor)
        self._owner = os.getpid()
        self._began: int | None = None  # In a worker: the time of the pass that it has joined.
        self._locking: set[int] = set()  # The threads that hold the file's lock, or wait for it.
        self._fields: dict[str, Any] = {"start": start, "layout": None, "moves": True}
        self._fields |= {"basis": None, "move": None, "peeks": 0, "pass": None}
        weakref.finalize(self, _remove, self._path, self._owner)
        with self._locked():
            pass

    @property
    def is_own(self) -> bool:
        """Whether this process has made it."""
        return os.getpid() == self._owner

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locking": set()}

    # In the main process

    def post(self, start: Start, *, overrides: bool) -> None:
        """With `overrides`, a pass that is under way in the workers no longer moves the stream."""
        if self.is_own:
            with self._locked() as fields:
                if overrides or _start(fields["start"]) != start:
                    fields.update(start=start, peeks=0)
                if overrides:
                    fields["move"] = None
                    (fields["pass"] or {})["overridden"] = True

    def post_caller(self, layout: Shard | None, moves: bool) -> None:
        with self._locked() as fields:
            fields.update(layout=layout, moves=moves)

    def post_basis(self, basis: Mapping[str, Any]) -> None:
        if self.is_own:
            with self._locked() as fields:
                fields["basis"] = basis

    def take_move(self) -> Move | None:
        if not self.is_own:
            return None
        with self._locked() as fields:
            move, fields["move"] = fields["move"], None
            return Move(_start(fields["start"]), *move) if move else None

    def hides_position(self, since: int) -> bool:
        """Whether workers have been reading since then, for a loop that has not had all."""
        with self._locked() as fields:
            found = fields["pass"]
        if not found or not fields["moves"] or found["finished"] or found["time"] < since:
            return False
        return bool(found["used"] or any(map(_is_alive, found["workers"].values())))

    # In a worker

    def join(self, loader: list[int], worker: int) -> Joined:
        """All workers get the same start, though one may finish before another arrives."""
        with self._locked() as fields:
            found, peeks = fields["pass"], 0
            if not found or found["loader"] != loader or str(worker) in found["workers"]:
                now, peeks = monotonic_ns(), fields["peeks"] * fields["moves"]
                found = {"loader": loader, "start": fields["start"], "began": now, "time": now}
                found |= {"workers": {}, "used": False, "finished": False}
                fields.update({"pass": found, "peeks": peeks + 1})
            found["workers"][str(worker)] = os.getpid()
            self._began, layout = found["began"], fields["layout"]
            return Joined(_start(found["start"]), layout and tuple(layout), fields["basis"], peeks)

    def first_seen(self, data: str) -> str:
        """The fingerprint that the first of this pass's workers has given here."""
        with self._locked() as fields:
            found = fields["pass"]
            return str(found.setdefault("data", data)) if found["began"] == self._began else data

    def move(self, start: Start, *, finished: bool = False, loaded: bool = False) -> None:
        with self._locked() as fields:
            found = fields["pass"]
            if found["began"] != self._began or found.get("overridden"):
                return
            if loaded and found.get("moved") and _start(fields["start"]).position >= start.position:
                return  # Another worker's state is later, or it has gone on already.
            now, earlier = monotonic_ns(), fields["move"]
            found.update(time=now, moved=True, used=not loaded)
            found["finished"] |= finished
            fields.update(start=start, peeks=0)
            if fields["moves"]:
                fields["move"] = now, loaded or bool(earlier and earlier[1])

    @contextlib.contextmanager
    def _locked(self) -> Iterator[dict[str, Any]]:
        """The fields, to read and change while no other process does."""
        if threading.get_ident() in self._locking:  # A signal handler may be saving a state.
            yield self._fields
            return
        import fcntl

        with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            try:
                self._locking.add(threading.get_ident())
                fcntl.flock(file, fcntl.LOCK_EX)
                stored = file.readline()
                self._fields = json.loads(stored) if stored else self._fields
                yield self._fields
                file.seek(0)
                file.write(json.dumps(self._fields) + "\n")
                file.flush()
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A child forked meanwhile would keep it locked.
                self._locking.discard(threading.get_ident())


def _start(stored: Any) -> Start:
    """JSON turns tuples into lists."""
    return Start(Position(*stored[0]), *stored[1:])


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.unlink(path)
