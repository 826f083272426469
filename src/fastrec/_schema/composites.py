"""Specs that put one output together from several features, or read no values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Set
from typing import Any

import numpy as np

from fastrec._base import validate
from fastrec._base.text import decode_key, literal, show
from fastrec._schema.specs import FeatureSpec, Fixed, IdSpec, Repeated, Spec, VarLen, format_shape

_MOST_LEVELS = 28  # With a batch, steps and values, numpy 1 can still pad them.
_MOST_EVEN_ROWS = 1 << 24


class Stack(Spec):
    """The same Fixed or VarLen spec for each key, in one output with a last axis of `len(keys)`."""

    __module__ = "fastrec"
    _wraps = "spec"

    def __init__(self, spec: Fixed | VarLen | IdSpec, keys: Iterable[str | bytes]) -> None:
        lists = spec.spec if isinstance(spec, IdSpec) else spec
        if not isinstance(lists, Fixed | VarLen):
            raise TypeError(
                "Stack takes a Fixed or a VarLen, or a Hash or Lookup of one, and then the keys, "
                f"not {spec!r:.80}"
            )
        if lists.key is not None:
            raise ValueError(f"Stack gives {show(spec)} its keys. Leave key= out.")
        self.spec, self.keys = spec, _keys("keys", keys)
        if not self.keys:
            raise ValueError("Stack needs at least one key")

    def _positional(self, prefix: str) -> list[str]:
        return [self.spec._source(prefix), _format_keys(self.keys)]


class Present(Spec):
    """Whether the feature `key` has a value, or the feature list a step. Gives bool `[batch]`."""

    __module__ = "fastrec"

    dtype, shape = np.dtype(bool), ()

    def __init__(self, key: str | bytes) -> None:
        if key is None:
            raise TypeError("Present needs the key of a feature")
        self._set_key(key)

    def _source(self, prefix: str = "") -> str:
        return f"{prefix}Present({literal(self.key or '')})"


class Partition(Spec):
    """The value of `key=value` in the path of each record's file, as Spark and Hive write it.

    Gives `[batch]`. A null, or a file with no such folder, takes `default` or is a mismatch.
    """

    __module__ = "fastrec"

    def __init__(
        self, dtype: Any = "bytes", *, key: str | bytes | None = None, default: Any = None
    ) -> None:
        checked = Fixed(dtype, default=default, key=key)
        self.shape = ()
        self.dtype, self.key, self.default = checked.dtype, checked.key, default

    def _positional(self, prefix: str) -> list[str]:
        return Fixed(self.dtype)._positional(prefix)


class Nested(Spec):
    """The items that a variable `spec` reads, cut into rows within each record. Gives Raggeds
    within a Ragged.

    Args:
        row_lengths: Keys of Int64Lists, outermost first. Each has the lengths of one level's rows.
        shape: In their place: sizes that stand before the free dimension. All rows of a record are
            then equally long.
    """

    __module__ = "fastrec"
    _wraps = "spec"

    def __init__(
        self, spec: Any, *, row_lengths: Iterable[str | bytes] = (), shape: Iterable[int] = ()
    ) -> None:
        if isinstance(spec, IdSpec):
            raise TypeError(f"put the Nested within: {type(spec).__name__}(Nested(...), ...)")
        free = isinstance(spec, FeatureSpec) and spec.shape[:1] == (-1,)
        if not (free or isinstance(spec, VarLen | Repeated)):
            raise TypeError(
                "Nested takes a VarLen, a Repeated, or a Raw or Tensor whose shape starts with -1, "
                f"not {spec!r:.80}"
            )
        if any(limit is not None for limit in (spec.pad, spec.max_length, spec.length)):
            raise ValueError(
                f"Nested cuts all that {show(spec)} reads into rows, so that takes no pad, "
                "max_length or length. Call to_padded(value) on the output."
            )
        self.spec, self.row_lengths = spec, _keys("row_lengths", row_lengths)
        sizes = shape if np.iterable(shape) else [shape]
        self.shape = tuple(validate.integer("a size in shape", size, 1) for size in sizes)
        if bool(self.row_lengths) == bool(self.shape):
            raise ValueError("Nested needs either row_lengths= or shape=")
        if len(self.row_lengths + self.shape) > _MOST_LEVELS:
            raise ValueError(f"Nested makes at most {_MOST_LEVELS} levels")
        if math.prod(self.shape) > _MOST_EVEN_ROWS:
            raise ValueError(f"shape makes over {_MOST_EVEN_ROWS:,} rows of each record")

    def _positional(self, prefix: str) -> list[str]:
        if self.shape:
            return [self.spec._source(prefix), f"shape={format_shape(self.shape)}"]
        return [self.spec._source(prefix), f"row_lengths={_format_keys(self.row_lengths)}"]


def _keys(name: str, given: Any) -> tuple[str, ...]:
    if isinstance(given, Set) and not isinstance(given, type({}.keys())):
        raise TypeError(f"{name} must have an order, which a set lacks. Pass sorted({name}).")
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise TypeError(f'{name} must be a list of keys, such as ["x", "y"], not {given!r:.60}')
    keys = list(given)
    for key in keys:
        if not isinstance(key, str | bytes):
            raise TypeError(f"each of {name} must be a string, not {key!r:.60}")
    return tuple(decode_key(key) if isinstance(key, bytes) else str(key) for key in keys)


def _format_keys(keys: tuple[str, ...]) -> str:
    return f"[{', '.join(map(literal, keys))}]"
