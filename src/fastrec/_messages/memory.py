"""Says which output there was no memory for."""

from __future__ import annotations

import math

from fastrec import _core
from fastrec._base.text import quote
from fastrec._schema.columns import Schema
from fastrec._schema.dtypes import BYTES, name_of

_STRING_BYTES = 16  # What the core keeps for each element of a bytes output, besides its text.


def output_too_large(facts: _core.OutputTooLarge, schema: Schema) -> MemoryError:
    column = schema.columns[facts.column]
    if facts.shape:  # The core's own count of bytes stops at 2**64.
        width = _STRING_BYTES if column.dtype == BYTES else column.dtype.itemsize
        need = f"the shape {tuple(facts.shape)} takes {math.prod(facts.shape) * width:,} bytes"
    else:
        need = f"the values of some of its records alone take {facts.bytes:,} bytes"
    varying = [column.cell] * column.free + [column.timesteps] * column.sequence
    lengths = [length.max_length for length in varying if length.padded]
    if None in lengths:
        other = "set max_length and truncate=True, since every row is padded to the longest"
    elif lengths:
        other = "lower max_length, to which every row is padded"
    else:
        other = "check the output's shape in the schema"
    return MemoryError(
        f"there is no memory for a batch of the output {quote(column.name, 200)}: "
        f"as {name_of(column.dtype)}, {need}.\nLower batch_size, or {other}."
    )
