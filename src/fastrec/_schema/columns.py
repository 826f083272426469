"""Turns a mapping of specs into the columns that the core decodes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.text import decode_key, encode_key, listing, quote
from fastrec._schema.dtypes import BYTES, TYPE_CODES, Array, DType, Kind, name_of
from fastrec._schema.images import Geometry, Image, require_libraries, warn_of_stray_masks
from fastrec._schema.inferred import InferredSchema
from fastrec._schema.ragged import Ragged, nest
from fastrec._schema.specs import (
    FeatureSpec,
    Fixed,
    Length,
    OutputSpec,
    Raw,
    RecordNumber,
    Repeated,
    Sequence,
    StepsSpec,
    Tensor,
    VarLen,
    format_shape,
    is_tensorflow_spec,
    pad_element,
)
from fastrec._schema.tf_defaults import default_of, padding_of
from fastrec._schema.tree import Output, Shape, Tree, flatten_dicts, map_leaves

Batch = dict[str, Any]

_LARGEST_DEFAULT = 2**31  # In bytes, once it fills its shape.


class Varying(NamedTuple):
    """What becomes of a length that varies."""

    padded: bool = False
    max_length: int | None = None
    truncate: bool = False


class Measure(NamedTuple):
    """Columns whose lengths a pack or buckets are planned from, and which must be equal."""

    columns: tuple[int, ...] = ()
    longest: int = _core.UNBOUNDED
    packs: bool = False


@dataclasses.dataclass(frozen=True)
class Column:
    """What the core decodes for one output. cpp/batch/column.h explains the fields."""

    name: str  # The output's path, joined with "/".
    encoding: _core.Encoding
    dtype: DType  # Of the output, in native byte order.
    key: bytes = b""
    # Of one cell: sizes, -1, keys of features, or None for the sides of an image as stored.
    shape: tuple[int | bytes | None, ...] = ()
    big_endian: bool = False
    cell: Varying = Varying()  # noqa: RUF009  (It is immutable.)
    sequence: bool = False
    repeated: bool = False
    or_feature: bool = False
    required: bool = False
    timesteps: Varying = Varying()  # noqa: RUF009
    default: tuple[bytes, ...] = ()
    pad: bytes = b""
    length_of: int = 0
    spec: Any = None  # The FeatureSpec that reads one cell.
    tf_spec: Any = None  # The tf.io spec that it stands for, if any.
    kind_seen: bool = False  # Inference has met values of the kind that it reads.

    @property
    def type_code(self) -> int:
        return TYPE_CODES[name_of(self.dtype)]

    @property
    def feature(self) -> str:
        return decode_key(self.key)

    @property
    def kind(self) -> Kind:
        """The kind of list that it reads."""
        return Kind.of(self.dtype) if self.encoding == _core.Encoding.LIST else Kind.BYTES

    @property
    def reads_feature_list(self) -> bool:
        return self.sequence and not self.repeated

    @property
    def free(self) -> bool:
        """Whether a cell's first dimension is however much there is."""
        return self.shape[:1] == (-1,)

    @property
    def ragged_rank(self) -> int:
        """The number of row splits that come with the values."""
        return (self.sequence and not self.timesteps.padded) + (self.free and not self.cell.padded)

    @property
    def pad_value(self) -> Any:
        if self.dtype == BYTES:
            return self.pad
        return np.frombuffer(self.pad or bytes(self.dtype.itemsize), self.dtype)[0]

    def unpadded(self) -> Column:
        """With its first dimension after the batch's left ragged."""
        if self.sequence:
            return dataclasses.replace(self, timesteps=self.timesteps._replace(padded=False))
        return dataclasses.replace(self, cell=self.cell._replace(padded=False))

    @functools.cached_property
    def output(self) -> Output:
        name = decode_key(encode_key(self.name))  # At the top of a schema it may be bytes.
        return Output(name, self.dtype, self._values_shape(), self.ragged_rank, self)

    def _values_shape(self) -> Shape:
        cell = [size if isinstance(size, int) else None for size in self.shape]
        if self.free:
            if not self.cell.padded:
                return (None, *cell[1:])
            cell[0] = self.cell.max_length
        if self.sequence and self.timesteps.padded:
            return (None, self.timesteps.max_length, *cell)
        return (None, *cell)


@dataclasses.dataclass(frozen=True)
class Schema:
    """Columns ready for the core, and the tree that a batch makes of them. Picklable."""

    columns: tuple[Column, ...]
    inferred: bool = False  # Then a key that it lacks is a mismatch: it would be lost unasked.
    largest_cell: int = 2**31
    nesting: Tree = None  # Dicts whose leaves are the columns' names, unless the schema is flat.
    measure: Measure = Measure()  # noqa: RUF009  (It is immutable.)

    @classmethod
    def of(
        cls, specs: Mapping[str, Any], *, inferred: bool = False, largest_cell: int = 2**31
    ) -> Schema:
        if not isinstance(specs, Mapping):
            raise TypeError(f"a schema is a dict of output names and specs, not {specs!r}")
        flat = flatten_dicts(specs)
        if not flat and not inferred:
            raise ValueError("the schema is empty. Leave it out to have it inferred.")
        columns = [_column(name, spec) for name, spec in flat.items()]
        nested = any(isinstance(spec, Mapping) for spec in specs.values())
        numbers = {name: at for at, name in enumerate(flat)}
        for at, (name, spec) in enumerate(flat.items()):
            if isinstance(spec, OutputSpec):
                subject = _subject(spec, "" if name in specs else name, columns, numbers)
                columns[at] = dataclasses.replace(columns[at], length_of=subject)
        warn_of_stray_masks({c.name: c.spec for c in columns if isinstance(c.spec, Image)})
        if isinstance(specs, InferredSchema):
            columns = [_with_kind_seen(column, specs) for column in columns]
        nesting = _nesting(specs, iter(flat)) if nested else None
        return cls(tuple(columns), inferred, largest_cell, nesting)

    @functools.cached_property
    def native(self) -> _core.Outputs:
        return _core.Outputs(self.columns, self.inferred, self.largest_cell, *self.measure[:2])

    @functools.cached_property
    def tree(self) -> Tree:
        """A batch's form, with an Output for each leaf. The leaves are in the columns' order."""
        return self._nested({column.name: column.output for column in self.columns})

    @functools.cached_property
    def _ragged(self) -> list[str]:
        return [column.name for column in self.columns if column.ragged_rank]

    @property
    def is_plain(self) -> bool:
        """Whether the core's dict of columns is the batch, and `finish` has nothing to do."""
        return not self._ragged and self.nesting is None

    @property
    def random_outputs(self) -> list[str]:
        """Those whose values depend on the seed and the epoch."""
        return [c.name for c in self.columns if isinstance(c.spec, Image) and c.spec._random]

    @property
    def numbered(self) -> list[str]:
        """The outputs that are a RecordNumber."""
        return [c.name for c in self.columns if c.encoding == _core.Encoding.NUMBER]

    def finish(self, batch: Batch) -> Batch:
        """From the core's dict of columns, with `(values, *splits)` for each ragged one."""
        for name in self._ragged:
            batch[name] = nest(Ragged, *batch[name])
        return batch if self.nesting is None else self._nested(batch)

    def _nested(self, flat: Batch) -> Batch:
        return flat if self.nesting is None else dict(map_leaves(flat.__getitem__, self.nesting))

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.inferred, self.largest_cell, self.nesting, self.measure)


PAYLOADS = Schema((Column("payload", _core.Encoding.PAYLOAD, BYTES),))
OFFSETS = Schema((Column("offset", _core.Encoding.OFFSET, np.dtype(np.uint64)),))
NOTHING = Schema(())


def _column(name: str, spec: Any) -> Column:
    if not isinstance(name, str | bytes):
        raise TypeError(f"an output's name must be a string, not {name!r}")
    if isinstance(spec, Length):
        return Column(name, _core.Encoding.LENGTH, np.dtype(np.int64))
    if isinstance(spec, RecordNumber):
        return Column(name, _core.Encoding.NUMBER, np.dtype(np.int64))
    if isinstance(spec, Geometry):
        return Column(name, _core.Encoding.GEOMETRY, np.dtype(np.int32), shape=(7,))
    if isinstance(spec, StepsSpec):
        return _sequence_column(name, spec)
    if isinstance(spec, Image):
        require_libraries()  # It may have been pickled on another machine.
        shape = (*(spec.size or (None, None)), spec.channels)
        column = _feature_column(name, spec)
        return dataclasses.replace(column, encoding=_core.Encoding.IMAGE, shape=shape)
    if isinstance(spec, FeatureSpec):
        return _feature_column(name, spec)
    if is_tensorflow_spec(spec):
        return dataclasses.replace(_tensorflow_column(name, spec), tf_spec=spec)
    raise TypeError(
        f'output {quote(name)} needs a spec such as fastrec.Fixed("int64"), not {spec!r}'
    )


def _feature_column(name: str, spec: FeatureSpec) -> Column:
    encoding = _core.Encoding.LIST
    if isinstance(spec, Raw | Tensor):
        encoding = _core.Encoding.RAW if isinstance(spec, Raw) else _core.Encoding.TENSOR
    shape = tuple(encode_key(size) if isinstance(size, str) else size for size in spec.shape)
    return Column(
        name,
        encoding,
        spec.dtype if spec.dtype.isnative else spec.dtype.newbyteorder("="),
        key=encode_key(name if spec.key is None else spec.key),
        shape=(-1, *shape) if isinstance(spec, VarLen) else shape,
        big_endian=not spec.dtype.isnative,
        cell=Varying(spec.pad is not None, spec.max_length, spec.truncate),
        default=() if spec.default is None else _default_memory(name, spec),
        pad=b"" if spec.pad is None else _memory(pad_element(spec, spec.dtype))[0],
        spec=spec,
    )


def _sequence_column(name: str, spec: StepsSpec) -> Column:
    step = _column(name, spec.step)
    padded = spec.pad is not None
    pad = _memory(pad_element(spec, step.dtype))[0] if padded else step.pad
    if step.cell.padded and pad != step.pad:
        raise ValueError(f"output {quote(name)} has two different values for pad")
    return dataclasses.replace(
        step,
        key=step.key if spec.key is None else encode_key(spec.key),
        sequence=True,
        repeated=isinstance(spec, Repeated),
        or_feature=False,
        timesteps=Varying(padded or step.timesteps.padded, spec.max_length, spec.truncate),
        cell=step.cell._replace(padded=padded or step.cell.padded),
        pad=pad,
    )


def _tensorflow_column(name: str, spec: Any) -> Column:
    kind = type(spec).__name__
    if kind == "FixedLenFeature":
        return _feature_column(name, Fixed(spec.dtype, spec.shape, default=default_of(name, spec)))
    if kind == "VarLenFeature":
        return _feature_column(name, VarLen(spec.dtype))
    if kind == "RaggedFeature" and not spec.partitions:
        return _feature_column(name, VarLen(spec.dtype, key=spec.value_key))
    if kind == "FixedLenSequenceFeature":
        step = Fixed(spec.dtype, spec.shape)
        column = _sequence_column(name, Sequence(step, pad=padding_of(name, spec)))
        return dataclasses.replace(column, or_feature=True, required=not spec.allow_missing)
    raise TypeError(
        f"output {quote(name)}: fastrec does not read tf.io.{kind}"
        f"{' with partitions' if kind == 'RaggedFeature' else ''}. Read each feature that it is "
        "made of with fastrec.VarLen, and put them together afterwards."
    )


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
                f"{spec!r} must name an output of this schema that an Image reads: "
                f"{listing(names, 'or') if names else 'there is none'}"
            )
    elif at is None or not (columns[at].sequence or columns[at].free):
        raise ValueError(f"{spec!r} must name an output of this schema whose length varies")
    return at


def _with_kind_seen(column: Column, specs: InferredSchema) -> Column:
    """The user may have changed the schema since it was inferred."""
    seen = getattr(specs, "features", {}).get(column.name)
    if seen and seen.lengths and seen.lengths[1] and seen.key == column.feature:
        return dataclasses.replace(column, kind_seen=seen.kind == column.kind.dtype_name)
    return column


def _default_memory(name: str, spec: FeatureSpec) -> tuple[bytes, ...]:
    cell = spec._default_cell()  # A broadcast view, which takes no memory yet.
    if cell.nbytes <= _LARGEST_DEFAULT:
        with contextlib.suppress(MemoryError):
            return _memory(cell)
    raise MemoryError(
        f"the default of output {quote(name)} takes {cell.nbytes:,} bytes in the shape "
        f"{format_shape(spec.shape)}. It must fit in memory, and in {_LARGEST_DEFAULT >> 30} GiB. "
        "Check the shape, or read the feature with a length that varies, which needs no default."
    )


def _memory(values: Array) -> tuple[bytes, ...]:
    return tuple(values.flat) if values.dtype == BYTES else (values.tobytes(),)
