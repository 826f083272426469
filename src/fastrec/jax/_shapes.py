"""Keeps processes that read different records from making global arrays of different shapes.

JAX does not compare them: the step would hang, abort, or compute on the wrong values. Comparing
each batch would make the loop wait for the device, so each process holds its own batches to a shape
that all have in common: the schema's, or after a `map` the first batch's, which is compared once.
"""

from __future__ import annotations

import zlib
from typing import TypeAlias

import jax
import numpy as np
from jax.experimental import multihost_utils

from fastrec._base.options import Options
from fastrec._base.text import listing, quote
from fastrec._schema.dtypes import BYTES
from fastrec._schema.tree import leaves
from fastrec._stream.driver import Driver

Shapes: TypeAlias = dict[str, tuple[int, ...]]  # Of this process's part of each array.

_RULE = "JAX needs the same shapes on every process"


class ShapeGuard:
    """Checks each batch on the loop's own thread, before the step that would use it."""

    def __init__(self, driver: Driver, processes: int) -> None:
        self._driver = driver
        self._first: Shapes | None = None
        outputs = [] if driver.maps else leaves(driver.tree)
        varying = [o for o in outputs if o.dtype != BYTES and None in o.shape[1:]]
        self._compares = bool(driver.maps or varying) and processes == jax.process_count()
        self._cure = "Make the `map` return fixed shapes, also for a short batch."
        for output in varying:
            column = output.column
            if column and None in output.shape[1 : 1 + column.sequence + column.free]:
                raise ValueError(
                    f"the shape of {quote(output.name)} depends on each batch's records, but "
                    f"{_RULE}. Give the spec a max_length."
                )
            self._cure = f"Give the spec of {quote(output.name)} a fixed shape or size."

    def check(self, shapes: Shapes) -> None:
        options = self._driver.options
        if self._first is None:
            if self._compares and not _same_everywhere(shapes):
                raise ValueError(
                    f"{_RULE}, but their first batches differ. Process {jax.process_index()} has "
                    f"{_in_words(shapes)}. {self._cure}"
                )
            full = {name: (options.batch_size, *shape[1:]) for name, shape in shapes.items()}
            self._first = shapes if self._driver.maps else full
        if shapes == self._first:
            return
        if _of_a_row(shapes) != _of_a_row(self._first):
            raise ValueError(
                f"this batch has {_in_words(shapes, self._first)}, after "
                f"{_in_words(self._first, shapes)} at first. {_RULE} in each step. {self._cure}"
            )
        if not self._ranks_have_equal_rows():
            skips = " (a skipped record leaves its batch short)" * self._driver.rows.may_skip
            raise ValueError(
                f"this batch has {_in_words(shapes, self._first)}, not {options.batch_size} "
                f"rows{skips}. {_RULE}, and the others may have another number. "
                f"{cure_for_rows(options)}"
            )

    def _ranks_have_equal_rows(self) -> bool:
        """In an epoch's last batch too."""
        rows, ranks = self._driver.rows, self._driver.cursor.dealer.shard[1]
        is_plain = rows.even_epochs and not rows.may_skip and not rows.has_own_batches
        return is_plain and ranks > 1 and rows.size(0, ranks) % ranks == 0


def cure_for_rows(options: Options) -> str:
    drop = "" if options.drop_remainder else ", or drop an epoch's rest with drop_remainder=True"
    return f"Fill short batches up in a `map`, with a mask for the added rows{drop}."


def _of_a_row(shapes: Shapes) -> Shapes:
    return {name: shape[1:] for name, shape in shapes.items()}


def _same_everywhere(shapes: Shapes) -> bool:
    digest = np.uint32(zlib.crc32(ascii(sorted(shapes.items())).encode()))
    return bool((multihost_utils.process_allgather(digest) == digest).all())


def _in_words(shapes: Shapes, unlike: Shapes | None = None) -> str:
    named = [
        f"{quote(name)} of shape {shape}"
        for name, shape in shapes.items()
        if not unlike or unlike.get(name) != shape
    ]
    return listing(named) if named else "fewer arrays"
