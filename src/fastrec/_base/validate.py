"""Checks of arguments, with messages that show the bad value."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fastrec._base.text import listing, show

LARGEST_INTEGER = 2**62


def _holds_several(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0)) and len(value) != 1


def integer(name: str, value: Any, lowest: int | None = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or _holds_several(value):
        raise TypeError(f"{name} must be an integer, not {value!r:.80}")
    number = operator.index(value)
    if lowest is not None and number < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {show(number)}")
    if lowest is not None and number > LARGEST_INTEGER:
        raise ValueError(f"{name} must be at most 2**62, not {show(number)}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {show(value)}")
    return bool(value)


def choice(name: str, value: Any, *allowed: str) -> str:
    """One of the allowed words, in any letter case."""
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ValueError(f"{name} must be {listing(map(repr, allowed), 'or')}, not {show(value)}")
    return value.lower()
