"""The stages that `map` and `random_map` add."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastrec._base.digests import key
from fastrec._base.options import Options
from fastrec._stream.protocol import Item, Items
from fastrec._stream.threads import ThreadedItems


class Map(NamedTuple):
    function: Callable[..., Any]
    threads: int
    # For `random_map`, how many others come before it. Two in a row must not draw the same numbers.
    random: int | None = None

    def open(self, upstream: Items, options: Options) -> Items:
        def apply(item: Item) -> Any:
            if self.random is None:
                return self.function(item.batch)
            # Released seeds depend on this key and on PCG64, whose output numpy keeps stable.
            seed = key(options.seed, item.epoch, "map", self.random, item.step, options.rank)
            return self.function(item.batch, np.random.Generator(np.random.PCG64(seed)))

        # Twice the threads, so that they stay busy behind one slow batch.
        return ThreadedItems(upstream, apply, threads=self.threads, ahead=2 * self.threads)
