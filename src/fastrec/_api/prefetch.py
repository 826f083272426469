"""Prefetching: a last stage that moves batches to a device, within the stream's own passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastrec._base.options import Shard
from fastrec._callers.find import caller_of
from fastrec._stream.caller import Caller
from fastrec._stream.driver import Driver
from fastrec._stream.items import Items
from fastrec._stream.passes import Batches
from fastrec._stream.threads import ThreadedItems


class Prefetcher:
    """Each loop over it is a pass of the stream, or the rest of one that `next` has begun.

    `prepare` is applied to each batch on a thread, and then `deliver` on the loop's own. `layout`
    is the shard that the target calls for, if it tells one.
    """

    def __init__(
        self,
        driver: Driver,
        prepare: Callable[[Any], Any],
        deliver: Callable[[Any], Any] | None = None,
        layout: Shard | None = None,
    ) -> None:
        driver.cursor.adopt(layout)
        self._driver, self._layout = driver, layout
        self._prepare = prepare
        self._deliver = deliver
        self._begun: _Prefetched | None = None

    def __iter__(self) -> Batches:
        begun, self._begun = self._current(), None
        return begun if begun and not begun._pass.finished else self._start()

    def __next__(self) -> Any:
        self._begun = self._current() or self._start()
        try:
            return self._begun.__next__()  # After the built-in `next`, Ctrl-C could lose it.
        except Exception:
            self._begun = None
            raise

    def state_dict(self) -> dict[str, Any]:
        """Of the pass that `next` has begun, or else the stream's."""
        begun = self._current()
        return begun.state_dict() if begun else self._driver.state()

    def _current(self) -> _Prefetched | None:
        """The pass that `next` has begun, unless something else has moved the stream since."""
        begun = self._begun
        return begun if begun and self._driver.cursor.is_current(begun._pass) else None

    def _start(self) -> _Prefetched:
        prepare = self._prepare  # The threads must not keep `self` alive, and so themselves.

        def stage(upstream: Items) -> Items:
            return ThreadedItems(upstream, lambda item: prepare(item.batch), threads=1, ahead=2)

        caller = (
            Caller(self._layout) if self._layout else caller_of(self._driver, self, own_loader=True)
        )
        return _Prefetched(self._driver.start(caller, stage, deliver=self._deliver))


class _Prefetched(Batches):
    def close(self) -> None:
        """Stops the pass, and so ends a loop over it."""
        self._pass.close(quietly=True)
