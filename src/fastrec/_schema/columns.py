"""A schema as the columns that the core decodes, and the tree that a batch makes of them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.text import listing, quote, show
from fastrec._schema.by_file import with_values
from fastrec._schema.column import Column as Column
from fastrec._schema.column_of import column_of
from fastrec._schema.dtypes import BYTES
from fastrec._schema.images import Geometry, Image
from fastrec._schema.inferred import InferredSchema
from fastrec._schema.masks import with_masks_paired
from fastrec._schema.ragged import Ragged, nest
from fastrec._schema.sparse import Sparse
from fastrec._schema.specs import OutputSpec
from fastrec._schema.strings import JoinedStrings
from fastrec._schema.tree import Tree, flatten_dicts, map_leaves

Batch = dict[str, Any]


class Measure(NamedTuple):
    """Columns whose lengths a pack or buckets are planned from, and which must be equal."""

    columns: tuple[int, ...] = ()
    longest: int = _core.UNBOUNDED
    packs: bool = False


@dataclasses.dataclass(frozen=True)
class Schema:
    """Columns ready for the core, and the tree that a batch makes of them. Picklable."""

    columns: tuple[Column, ...]
    inferred: bool = False  # Then a key that it lacks is a mismatch: it would be lost unasked.
    largest_cell: int = 2**31
    nesting: Tree = None  # Dicts whose leaves are the columns' names, unless the schema is flat.
    measure: Measure = Measure()  # noqa: RUF009  (It is immutable.)
    joins_strings: bool = False  # Then a batch has JoinedStrings in place of arrays of bytes.

    @classmethod
    def of(
        cls, specs: Mapping[str, Any], *, inferred: bool = False, largest_cell: int = 2**31
    ) -> Schema:
        if not isinstance(specs, Mapping):
            raise TypeError(f"a schema is a dict of output names and specs, not {show(specs)}")
        flat = flatten_dicts(specs)
        if not flat and not inferred:
            raise ValueError("the schema is empty. Leave it out to have it inferred.")
        columns = [column_of(name, spec) for name, spec in flat.items()]
        nested = any(isinstance(spec, Mapping) for spec in specs.values())
        numbers = {name: at for at, name in enumerate(flat)}
        for at, (name, spec) in enumerate(flat.items()):
            if isinstance(spec, OutputSpec):
                subject = _subject(spec, "" if name in specs else name, columns, numbers)
                columns[at] = dataclasses.replace(columns[at], length_of=subject)
        if isinstance(specs, InferredSchema):
            columns = [_with_kind_seen(column, specs) for column in columns]
        nesting = _nesting(specs, iter(flat)) if nested else None
        return cls(tuple(columns), inferred, largest_cell, nesting)

    @functools.cached_property
    def native(self) -> _core.Outputs:
        join = JoinedStrings if self.joins_strings else None
        columns = with_masks_paired(self.columns)
        return _core.Outputs(columns, self.inferred, self.largest_cell, *self.measure[:2], join)

    def native_for(self, paths: Iterable[str], first_file: int = 0) -> _core.Outputs:
        """For records of these files, which the core numbers from `first_file`."""
        if not self.from_folders:
            return self.native
        listed = list(paths)
        columns = (
            with_values(c, listed, first_file) if c in self.from_folders else c
            for c in self.columns
        )
        return dataclasses.replace(self, columns=tuple(columns)).native

    @functools.cached_property
    def from_folders(self) -> list[Column]:
        return [c for c in self.columns if c.encoding == _core.Encoding.PARTITION]

    @functools.cached_property
    def tree(self) -> Tree:
        """A batch's form, with an Output for each leaf. The leaves are in the columns' order."""
        return self._nested({column.name: column.tree for column in self.columns})

    @functools.cached_property
    def _ragged(self) -> list[str]:
        return [column.name for column in self.columns if column.ragged_rank]

    @functools.cached_property
    def _sparse(self) -> list[str]:
        return [column.name for column in self.columns if column.sparse]

    @property
    def is_plain(self) -> bool:
        """Whether the core's dict of columns is the batch, and `finish` has nothing to do."""
        return not self._ragged and not self._sparse and self.nesting is None

    @property
    def random_outputs(self) -> list[str]:
        """Those whose values depend on the seed and the epoch."""
        return [c.name for c in self.columns if isinstance(c.spec, Image) and c.spec._random]

    @property
    def numbered(self) -> list[str]:
        """The outputs that are a RecordNumber."""
        return [c.name for c in self.columns if c.encoding == _core.Encoding.NUMBER]

    def finish(self, batch: Batch) -> Batch:
        """From the core's dict of columns, with a tuple of arrays for each ragged or sparse one."""
        for name in self._ragged:
            batch[name] = nest(Ragged, *batch[name])
        for name in self._sparse:
            batch[name] = Sparse(*batch[name])
        return batch if self.nesting is None else self._nested(batch)

    def _nested(self, flat: Batch) -> Batch:
        return flat if self.nesting is None else dict(map_leaves(flat.__getitem__, self.nesting))

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, tuple(getattr(self, field.name) for field in dataclasses.fields(self))


PAYLOADS = Schema((Column("payload", _core.Encoding.PAYLOAD, BYTES),))
OFFSETS = Schema((Column("offset", _core.Encoding.OFFSET, np.dtype(np.uint64)),))
NOTHING = Schema(())


def _nesting(specs: Mapping[str, Any], names: Iterator[str]) -> Tree:
    return {
        key: _nesting(spec, names) if isinstance(spec, Mapping) else next(names)
        for key, spec in specs.items()
    }


def _subject(spec: OutputSpec, path: str, columns: list[Column], numbers: dict[str, int]) -> int:
    """The column that a spec at `path` names: one beside it, or else by its whole path."""
    beside = path[: path.rfind("/") + 1] + spec.name
    at = numbers.get(beside, numbers.get(spec.name))
    if isinstance(spec, Geometry):
        if at is None or columns[at].encoding != _core.Encoding.IMAGE:
            names = [quote(c.name) for c in columns if c.encoding == _core.Encoding.IMAGE]
            raise ValueError(
                f"{show(spec)} must name an output of this schema that an Image reads: "
                f"{listing(names, 'or') if names else 'there is none'}"
            )
    elif at is None or not (columns[at].sequence or columns[at].free):
        raise ValueError(f"{show(spec)} must name an output of this schema whose length varies")
    return at


def _with_kind_seen(column: Column, specs: InferredSchema) -> Column:
    """The user may have changed the schema since it was inferred."""
    seen = getattr(specs, "features", {}).get(column.name)
    if seen and seen.lengths and seen.lengths[1] and seen.key == column.feature:
        return dataclasses.replace(column, kind_seen=seen.kind == column.kind.dtype_name)
    return column
