"""Specs that turn strings into ids, in the core."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base import validate
from fastrec._base.text import show
from fastrec._schema.composites import Partition
from fastrec._schema.dtypes import BYTES, Array
from fastrec._schema.specs import Fixed, IdSpec, Spec, VarLen, changed
from fastrec._schema.vocabulary import vocabulary_of

_INT64 = np.dtype(np.int64)


class Hash(IdSpec):
    """The bucket of each string that `spec` reads, as `tf.strings.to_hash_bucket_fast` gives it.

    Gives int64 in the shape of `spec`. Its `default` is hashed too, and its `pad` is an id.
    """

    __module__ = "fastrec"

    def __init__(self, spec: Any, buckets: int) -> None:
        if lists_in(self, spec).dtype != BYTES:
            raise TypeError(
                f'Hash takes a spec of "bytes", not {show(spec)}. Lookup takes integers.'
            )
        self.spec, self.buckets = spec, validate.integer("buckets", buckets, 1)
        as_integers(self, spec)  # Raises if the pad or the default does not suit.

    @property
    def num_ids(self) -> int:
        """The rows that an embedding needs."""
        return max(self.buckets, _least_rows(self.spec))

    @property
    def _native(self) -> _core.Ids:
        return _core.Ids(False, None, self.buckets, None)

    def _source(self, prefix: str = "") -> str:
        return f"{prefix}Hash({self.spec._source(prefix)}, {self.buckets})"


class Lookup(IdSpec):
    """The place of each value in a vocabulary, as `tf.lookup.StaticVocabularyTable` gives it.

    Gives int64 in the shape of `spec`, which reads bytes or integers. Its `default` is looked up
    too, and its `pad` is an id.

    Args:
        vocabulary: A sequence, or the path of a text file with one entry a line.
        oov_buckets: Other values are hashed into so many ids after the vocabulary's.
        default: In place of those, the id of all other values. With neither, they are a mismatch.
    """

    __module__ = "fastrec"

    def __init__(
        self,
        spec: Any,
        vocabulary: str | os.PathLike[str] | Iterable[Any],
        *,
        oov_buckets: int = 0,
        default: int | None = None,
    ) -> None:
        dtype = lists_in(self, spec).dtype
        if dtype != BYTES and dtype.kind != "i":
            raise TypeError(f'Lookup takes a spec of "bytes" or "int64", not {show(spec)}')
        self.spec, self.oov_buckets = spec, validate.integer("oov_buckets", oov_buckets, 0)
        if default is not None:
            self.default = validate.integer("default, which is an id,", default, -(2**63))
            if oov_buckets:
                raise ValueError("pass oov_buckets or default, but not both")
        self._vocabulary = vocabulary_of(vocabulary, integers=dtype != BYTES)
        self.path = self._vocabulary.path
        as_integers(self, spec)  # Raises if the pad or the default does not suit.

    @property
    def num_ids(self) -> int:
        """The rows that an embedding needs."""
        return max(
            len(self._vocabulary) + self.oov_buckets,
            (self.default or 0) + 1,
            _least_rows(self.spec),
        )

    @property
    def _native(self) -> _core.Ids:
        integers = lists_in(self, self.spec).dtype != BYTES
        return _core.Ids(integers, self._vocabulary.native, self.oov_buckets, self.default)

    def _source(self, prefix: str = "") -> str:
        return f"{prefix}Lookup({self.spec._source(prefix)}, {self._vocabulary!r}{self._others})"

    def _identity(self) -> str:
        return f"Lookup({self.spec!r}, {self._vocabulary.digest}{self._others})"

    @property
    def _others(self) -> str:
        if self.default is not None:
            return f", default={self.default}"
        return f", oov_buckets={self.oov_buckets}" if self.oov_buckets else ""


def lists_in(owner: IdSpec, spec: Any) -> Fixed | VarLen | Partition:
    """The spec within any Sequence, Stack or Nested."""
    within = spec
    while isinstance(within, Spec) and within._wraps and not isinstance(within, IdSpec):
        within = within._inner
    if not isinstance(within, Fixed | VarLen | Partition):
        raise TypeError(
            f'{type(owner).__name__} takes a Fixed or a VarLen, such as Fixed("bytes"), or a '
            f"Sequence, Stack, Nested or Partition, not {show(spec)}"
        )
    return within


def as_integers(owner: Hash | Lookup, spec: Any) -> Any:
    """What would read the same output if the records held the ids themselves."""
    if spec.pad is not None and not isinstance(spec.pad, int | np.integer):
        raise ValueError(
            f"the pad of {show(spec)} is an id, so give it an integer, such as 0 or -1"
        )
    if spec._wraps:
        return changed(spec, **{spec._wraps: as_integers(owner, spec._inner)})
    if spec.default is None:
        return changed(spec, dtype=_INT64)
    cell = Fixed(spec.dtype, spec.shape, default=spec.default)._default_cell()
    return changed(spec, dtype=_INT64, default=ids_of(owner, cell, f"the default of {show(spec)}"))


def ids_of(owner: Hash | Lookup, values: Array, what: str) -> Array:
    strings = values.flat if values.dtype == BYTES else (b"%d" % value for value in values.flat)
    if None in (ids := list(map(owner._native.of, strings))):
        raise ValueError(
            f"{what} is not in the vocabulary. Add it, or give the Lookup oov_buckets= or default=."
        )
    return np.array(ids, _INT64).reshape(values.shape)


def _least_rows(spec: Any) -> int:
    """Of an embedding that has one for the padding."""
    return (
        0
        if spec is None
        else max(0 if spec.pad is None else int(spec.pad) + 1, _least_rows(spec._inner))
    )
