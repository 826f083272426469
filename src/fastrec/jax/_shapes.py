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

from fastrec._base.errors import warn
from fastrec._base.options import Options
from fastrec._base.text import count, listing, quote
from fastrec._schema.column import Output
from fastrec._schema.dtypes import BYTES
from fastrec._schema.tree import leaves
from fastrec._stream.driver import Driver

Shapes: TypeAlias = dict[str, tuple[int, ...]]  # Of this process's part of each array.

_RULE = "JAX needs the same shapes on every process"


class ShapeGuard:
    """Checks each batch on the loop's own thread, before the step that would use it."""

    def __init__(self, driver: Driver, processes: int) -> None:
        self._options, self._mapped = driver.options, bool(driver.maps)
        self._can_compare = processes == jax.process_count()
        self._first: Shapes | None = None
        self._warned = False
        for output in [] if self._mapped else leaves(driver.tree):
            if output.dtype != BYTES and None in output.shape[1:]:
                warn(
                    f"the shape of {quote(output.name)} depends on each batch's records, but "
                    f"{_RULE}. {_cure_for_shape(output)}."
                )

    def check(self, shapes: Shapes) -> None:
        if self._mapped:
            self._check_mapped(shapes)
        elif shapes:
            self._check_rows(next(iter(shapes.values()))[0])

    def _check_rows(self, rows: int) -> None:
        options = self._options
        if rows == options.batch_size:
            return
        skips = "skip" in (options.on_damage, options.on_mismatch)
        message = (
            f"this batch has {count(rows, 'row')}, not {options.batch_size}"
            f"{' (a skipped record leaves its batch short)' if skips else ''}. {_RULE}, and the "
            f"others may have another number. {cure_for_rows(options)}"
        )
        if options.drop_remainder:  # So it is no last batch, which may be equally short for all.
            raise ValueError(message)
        self._warn_once(message)

    def _check_mapped(self, shapes: Shapes) -> None:
        cure = "Make the `map` return fixed shapes, also for a short batch."
        if self._first is None:
            if self._can_compare and not _same_everywhere(shapes):
                raise ValueError(
                    f"{_RULE}, but the `map` has returned different ones. Process "
                    f"{jax.process_index()} has {_in_words(shapes)}. {cure}"
                )
            self._first = shapes
        if shapes != self._first:
            self._warn_once(
                f"the `map` has returned {_in_words(shapes, self._first)}, after "
                f"{_in_words(self._first, shapes)} at first. {_RULE} in each step. {cure}"
            )

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            warn(message)
            self._warned = True


def cure_for_rows(options: Options) -> str:
    drop = "" if options.drop_remainder else ", or drop an epoch's rest with drop_remainder=True"
    return f"Fill short batches up in a `map`, with a mask for the added rows{drop}."


def _cure_for_shape(output: Output) -> str:
    column = output.column
    if column and None in output.shape[1 : 1 + column.sequence + column.free]:
        return "Give the spec a max_length"
    return "Unless all records have one shape, give the spec a fixed shape or size"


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
