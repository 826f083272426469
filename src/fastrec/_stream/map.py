"""The stages that `map` and `random_map` add."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastrec._base.digests import key
from fastrec._base.options import Options
from fastrec._stream.items import Item, Items
from fastrec._stream.threads import ThreadedItems


class Map(NamedTuple):
    function: Callable[..., Any]
    threads: int
    # For `random_map`, how many others come before it. Two in a row must not draw the same numbers.
    random: int | None = None

    def open(self, upstream: Items, options: Options, source: tuple[int, ...] = ()) -> Items:
        """`source` has the numbers of a mix's member, if the map is that one's."""

        def apply(item: Item) -> Any:
            rng = [] if self.random is None else [self._generator(item, options, source)]
            if (result := self.function(item.batch, *rng)) is None:
                raise TypeError("the function given to map returned None. Return the batch.")
            return result

        # Twice the threads, so that they stay busy behind one slow batch.
        return ThreadedItems(upstream, apply, threads=self.threads, ahead=2 * self.threads)

    def _generator(
        self, item: Item, options: Options, source: tuple[int, ...]
    ) -> np.random.Generator:
        """Released seeds depend on this key and on PCG64, whose output numpy keeps stable."""
        seed = key(
            options.seed, item.epoch, "map", self.random or 0, item.step, options.rank, *source
        )
        return np.random.Generator(np.random.PCG64(seed))


def check_function(function: Any, *, takes_rng: bool, user: str = "map") -> None:
    if not callable(function):
        raise TypeError(f"{user} needs a function, not {function!r:.60}")
    try:
        with contextlib.suppress(ValueError):  # Some built-in functions tell no signature.
            inspect.signature(function, follow_wrapped=False).bind(*[None] * (1 + takes_rng))
    except TypeError as error:
        raise TypeError(
            f"{user} calls function(batch), and random_map function(batch, rng). This one: {error}."
        ) from None
