"""Where a reader's next pass starts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from fastrec._engine.planner import Position


class Cursor:
    """Moved by seeking, and by a pass that hands out its last batch.

    Its fields live in a dict, which `share` puts in a file for DataLoader workers to see:
        position  where the next pass starts
        moves     how often that has been set
        open      the passes that have started since
        driver    the framework, if the last of those reads ahead where we cannot see
        round     the workers that have joined the last pass of a DataLoader
    """

    def __init__(self, position: Position = Position(), shared_path: str | None = None) -> None:  # noqa: B008
        self._fields: dict[str, Any] = {"position": position, "moves": 0, "open": 0, "driver": None}
        self._path = shared_path
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursor, (self.position,)  # A copy goes its own way.

    @property
    def position(self) -> Position:
        with self.fields() as fields:
            return Position(*fields["position"])

    @property
    def moves(self) -> int:
        with self.fields() as fields:
            return int(fields["moves"])

    def move(self, position: Position, *, unless_moved_since: int | None = None) -> None:
        with self.fields() as fields:
            if unless_moved_since in (None, fields["moves"]):
                fields.update(position=position, moves=fields["moves"] + 1, open=0, driver=None)

    def begin(self, driver: str | None) -> tuple[Position, int, int]:
        """Notes a new pass. Returns its start, the moves so far, and the passes since the last."""
        with self.fields() as fields:
            fields.update(open=fields["open"] + 1, driver=driver)
            return Position(*fields["position"]), fields["moves"], fields["open"]

    def join(self, driver: str, loader: list[int], worker: int) -> tuple[Position, int, int]:
        """`begin` for one of a loader's workers, all of which must get the same start, although
        the quickest may have finished the pass before the slowest arrives."""
        with self.fields() as fields:
            round_, unfinished = fields.get("round"), 0
            if not round_ or round_["loader"] != loader or worker in round_["workers"]:
                round_ = {
                    "loader": loader,
                    "workers": [],
                    "start": fields["position"],
                    "moves": fields["moves"],
                }
                unfinished = fields["open"] + 1
                fields.update(round=round_, open=unfinished, driver=driver)
            round_["workers"].append(worker)
            return Position(*round_["start"]), round_["moves"], unfinished

    def share(self) -> str:
        """Returns the path with which another process can make a cursor that is this one."""
        if self._path is None or self._process != os.getpid():
            import tempfile
            import weakref

            descriptor, self._path = tempfile.mkstemp(prefix="fastrec-cursor-")
            os.close(descriptor)
            self._process = os.getpid()
            weakref.finalize(self, _remove, self._path, self._process)
            with self.fields():
                pass  # Writes them.
        return self._path

    @contextlib.contextmanager
    def fields(self) -> Iterator[dict[str, Any]]:
        """The fields, to read and change while no other process does."""
        if self._path is None or self._process != os.getpid():  # A forked copy is not shared.
            yield self._fields
            return
        import fcntl
        import json

        with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                stored = file.readline()
                self._fields = json.loads(stored) if stored else self._fields
                yield self._fields
                file.seek(0)
                file.write(json.dumps(self._fields) + "\n")
                file.flush()
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A child forked meanwhile would keep it locked.


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.unlink(path)
