"""Refuses the mistakes that come from taking a Reader's position for that of a stream made from it.

A map shares its stream's position. A selection, a pack, buckets, windows and a mix have other rows,
and so a position of their own.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

_OWN_POSITION = "A selection, a pack, buckets, windows and a mix have a position of their own."
_MOST_REPEATS = 2


class Family:
    """One position's ties to those of the streams that it was made from."""

    def __init__(self, parents: Sequence[Family] = ()) -> None:
        self._seeks: int = 0
        self._ancestors: list[Family] = [each for p in parents for each in (p, *p._ancestors)]
        self._seeks_seen = [each._seeks for each in self._ancestors]
        self._has_looped = self._child_has_looped = False
        self._repeated: tuple[Hashable, int] = (None, 0)  # What its last children gave, how often.

    @property
    def is_made(self) -> bool:
        return bool(self._ancestors)

    def note_seek(self) -> None:
        self._seeks += 1
        self._seeks_seen = [each._seeks for each in self._ancestors]

    def note_pass(self) -> None:
        for ancestor, seen in zip(self._ancestors, self._seeks_seen, strict=True):
            if ancestor._seeks > seen and not ancestor._has_looped:
                raise ValueError(
                    "the Reader that this stream was made from has been moved since, which does "
                    f"not move this one. {_OWN_POSITION} Call load_state_dict, seek and set_epoch "
                    "on the stream that you loop over."
                )

    def note_loop(self, batches: Hashable) -> None:
        """`batches` is equal for first loops that give the same random batches, else None."""
        self._has_looped = True
        for ancestor in self._ancestors:
            ancestor._child_has_looped = True
        if self._ancestors:
            root = self._ancestors[-1]
            last, repeats = root._repeated
            root._repeated = batches, repeats + 1 if batches == last else 1
            if batches is not None and root._repeated[1] > _MOST_REPEATS:
                raise ValueError(
                    "this is the third new stream in a row that gives the same batches. "
                    f"{_OWN_POSITION} Make it once, before the loop over epochs, or call set_epoch "
                    "on it."
                )

    def note_state(self) -> None:
        if self._child_has_looped and not self._has_looped:
            raise RuntimeError(
                "this Reader has not been looped over, while a stream made from it has. "
                f"{_OWN_POSITION} Call state_dict on the stream that you loop over."
            )
