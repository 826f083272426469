"""What a stream is told of whoever takes a pass's batches, where that is no plain loop."""

from __future__ import annotations

import dataclasses
from typing import Literal, NamedTuple

from fastrec._base.options import Shard

RESUME_BY_STEP = "Save your own step counter instead, and resume with reader.seek(step)."


@dataclasses.dataclass
class ReadAhead:
    """Something that takes batches before the user's loop does. A subclass may know more.

    Attributes:
        by: Its name.
        cure: For a user who asks for a state, which such a pass cannot tell.
        peek: How many batches it takes when the loop takes one.
        may_lose_batches: Whether an endless stream may go on after the batches that it has taken.
    """

    by: str
    cure: str = RESUME_BY_STEP
    peek: int = 1
    may_lose_batches: bool = False

    def is_loop(self, batches: int, finished: bool) -> bool:
        """Whether it is more than a peek."""
        return finished or batches > self.peek

    def caught_up(self) -> bool:
        """Of a finished pass: whether the user's loop has had all of it."""
        return True

    def received(self) -> int | None:
        """How many batches the user's loop has had, if that is known."""
        return None


class Caller(NamedTuple):
    """Who takes a pass's batches.

    Attributes:
        layout: The shard that a framework gives this process. A Reader's own comes first.
        role: A "loop" moves the stream on. Under a "trainer", the count of its steps does that.
            A pass that is "aside", as for validation, moves nothing.
        is_in_step: Whether all ranks start at the same position.
    """

    layout: Shard | None = None
    role: Literal["loop", "trainer", "aside"] = "loop"
    ahead: ReadAhead | None = None
    is_in_step: bool = True


PLAIN_LOOP = Caller()
