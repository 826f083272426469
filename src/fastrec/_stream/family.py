"""Warns of the mistakes that come from taking a derived stream's position for its Reader's.

Each could be meant, so these are no DataWarnings, which programs turn into errors.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from fastrec._base.errors import warn

_OWN_POSITION = "A stream made from another has a position of its own."


@dataclasses.dataclass
class _Family:
    """What a Reader and the streams made from it have last done."""

    looped_over: Member | None = None
    sought: Member | None = None
    seeks: int = 0
    first_pass: Hashable = None  # What the last new stream gave,
    repeats: int = 0  # and how many in a row gave the same.


class Member:
    """One stream's part in its family."""

    def __init__(self, parent: Member | None = None) -> None:
        self._family: _Family = parent._family if parent else _Family()
        self._ancestors: tuple[Member, ...] = (*parent._ancestors, parent) if parent else ()
        self._seeks_seen = self._family.seeks
        self._has_looped = False

    def note_seek(self) -> None:
        family = self._family
        family.sought, family.seeks = self, family.seeks + 1

    def note_pass(self, batches: Hashable) -> None:
        """`batches` is equal for passes that give the same random batches, and None for others."""
        family, sought = self._family, self._family.sought
        missed = family.seeks > self._seeks_seen and sought in self._ancestors
        first, self._seeks_seen = not self._has_looped, family.seeks
        family.looped_over, self._has_looped = self, True
        if missed and sought and not sought._has_looped:
            warn(
                "the stream that this one was made from has been moved since, which does not move "
                f"this one. {_OWN_POSITION} Call load_state_dict, seek and set_epoch on the stream "
                "that you loop over.",
                UserWarning,
            )
        if first and self._ancestors and batches is not None:
            family.repeats = family.repeats + 1 if batches == family.first_pass else 1
            family.first_pass = batches
            if family.repeats == 3:
                warn(
                    "this is the third new stream in a row that gives the same batches. "
                    f"{_OWN_POSITION} Make it once, before the loop over epochs.",
                    UserWarning,
                )

    def note_state(self) -> None:
        looped_over = self._family.looped_over
        if not self._has_looped and looped_over and self in looped_over._ancestors:
            warn(
                "this state is of a stream that has given no batch, while one made from it has. "
                f"{_OWN_POSITION} Call state_dict on the stream that you loop over.",
                UserWarning,
            )
