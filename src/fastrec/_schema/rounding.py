"""When wider floats may be rounded to float32: 0.1 may, but a timestamp may not."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrec._schema.dtypes import Array
from fastrec._schema.ragged import Ragged
from fastrec._schema.structures import is_sparse

SAMPLE_SIZE = 100  # How many of a key's first values `check_distinct` is given.

_WHOLE_UP_TO = 2.0**24  # float32 holds all whole numbers up to here.
_COUNTS_UP_TO = 2.0**64  # What is larger is a measurement, and not a count, an id or a time.


def check_whole_part(values: Array) -> None:
    """Raises a ValueError if float32 would change more of a number than its fraction.

    A round number such as 1.5e11 is exempt: float32 keeps those of six digits apart.
    """
    sizes = np.abs(values)
    large = values[(sizes > _WHOLE_UP_TO) & (sizes < _COUNTS_UP_TO)]
    for value in map(float, large[large.astype(np.float32) != large]):
        if float(f"{value:.6g}") != value:
            raise ValueError(f"float32 would change {value!r} to {float(np.float32(value))!r}")


def check_distinct(sample: Array) -> None:
    """Raises a ValueError if float32 would merge more than a tenth of the distinct values.

    A few of any measured values meet by chance. Values that agree in 14 digits, as 0.1 + 0.2 and
    0.3 do, count as one.
    """
    distinct = {f"{value + 0:.14g}": value for value in sample[np.isfinite(sample)].tolist()}
    values = np.sort(list(distinct.values()))
    merged = np.flatnonzero(np.diff(values.astype(np.float32)) == 0)
    if 10 * len(merged) > len(values):
        one, other = values[merged[0] : merged[0] + 2].tolist()
        raise ValueError(f"float32 would make one value of {one!r} and {other!r}")


def real_numbers(rows: Any) -> Array:
    """All numbers of an output's rows, however they are nested, as one flat array."""
    if isinstance(rows, Ragged) or is_sparse(rows):
        return real_numbers(rows.values)
    if hasattr(rows, "numpy"):
        rows = rows.numpy()
    if isinstance(rows, list | tuple) and not set(map(type, rows)) <= {int, float}:
        return np.concatenate([real_numbers(row) for row in rows])
    array = np.asarray(rows)
    if array.dtype == object and array.ndim and not isinstance(rows, list | tuple):
        return real_numbers(array.tolist())
    return (array if array.dtype == np.float32 else array.astype(np.float64, copy=False)).ravel()
