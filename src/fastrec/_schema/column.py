"""What the core decodes for one output. cpp/batch/column.h explains the fields."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastrec import _core
from fastrec._base.text import decode_key, encode_key
from fastrec._schema.dtypes import BYTES, TYPE_CODES, DType, Kind, name_of
from fastrec._schema.sparse import Sparse

Shape: TypeAlias = tuple[int | None, ...]  # None is any size.


class RowPartition(NamedTuple):
    """Cuts items into rows."""

    kind: _core.PartitionKind
    key: bytes = b""
    size: int = 0


class Element(NamedTuple):
    """A dimension that is one element of an integer list."""

    key: bytes
    position: int
    stride: int = 0


class SparseIndex(NamedTuple):
    keys: tuple[bytes, ...]
    size: tuple[int, ...]
    already_sorted: bool


class Varying(NamedTuple):
    """What becomes of a length that varies."""

    padded: bool = False
    max_length: int | None = None
    truncate: bool = False
    exact: bool = False
    partitions: tuple[RowPartition, ...] = ()


@dataclasses.dataclass(frozen=True)
class Column:
    name: str  # The output's path, joined with "/".
    encoding: _core.Encoding
    dtype: DType  # Of the output, in native byte order.
    key: bytes = b""
    # Of one cell: sizes, -1, keys, Elements, or None for a size of an image as stored.
    shape: tuple[int | bytes | Element | None, ...] = ()
    big_endian: bool = False
    compressed: bool = False
    reinterpret: bool = False
    ids: Any = None  # The Hash or Lookup that its values go through.
    identity: str = ""  # What its spec's repr hides. Caches and mixes go by the column's repr.
    stacked: tuple[bytes, ...] = ()
    aliases: tuple[bytes, ...] = ()  # What its keys are called in an excerpt.
    sparse: SparseIndex | None = None
    cell: Varying = Varying()  # noqa: RUF009  (It is immutable.)
    sequence: bool = False
    repeated: bool = False
    or_feature: bool = False
    required: bool = False
    timesteps: Varying = Varying()  # noqa: RUF009
    window: tuple[int, ...] = ()
    default: tuple[bytes, ...] = ()
    pad: bytes = b""
    eos: bytes = b""
    whole_row: int = 0  # In a pack of whole records, the length of its rows.
    by_file: tuple[bytes | None, ...] = ()
    first_file: int = 0
    length_of: int = 0
    mask_of: tuple[int, ...] = ()
    among_images: bool = False  # The schema reads images under several keys.
    named_mask: bool = False  # Its name or key says that it is a mask.
    spec: Any = None  # The FeatureSpec that reads one cell, or one member of a stack.
    tf_spec: Any = None  # The tf.io spec that it stands for, if any.
    kind_seen: bool = False  # Inference has met values of the kind that it reads.

    @property
    def type_code(self) -> int:
        return TYPE_CODES[name_of(self.dtype)]

    @property
    def feature(self) -> str:
        return decode_key(self.key)

    @property
    def keys(self) -> list[str]:
        """The features that it reads values from."""
        return [decode_key(key) for key in self.stacked or [self.key]] if self.spec else []

    @property
    def helper_keys(self) -> list[bytes]:
        """Those that give its shape, its rows or its indices."""
        sizes = [size.key if isinstance(size, Element) else size for size in self.shape]
        keys = [
            *sizes,
            *(p.key for p in self.partitions),
            *(self.sparse.keys if self.sparse else ()),
        ]
        return [key for key in keys if isinstance(key, bytes) and key]

    @property
    def partitions(self) -> tuple[RowPartition, ...]:
        return self.timesteps.partitions + self.cell.partitions

    @property
    def kind(self) -> Kind:
        """The kind of list that it reads."""
        dtype = self.spec.dtype if self.ids and self.spec else self.dtype
        return Kind.of(dtype) if self.encoding == _core.Encoding.LIST else Kind.BYTES

    @property
    def is_one_list(self) -> bool:
        """Whether a cell is one Feature's values as they are, with no help from other features."""
        return (
            self.encoding == _core.Encoding.LIST
            and not (self.stacked or self.sparse or self.partitions or self.reinterpret)
            and all(isinstance(size, int) for size in self.shape)
        )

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
        ragged_cells = self.free and not self.cell.padded and not self.sparse
        return (self.sequence and not self.timesteps.padded) + ragged_cells + len(self.partitions)

    @property
    def pad_value(self) -> Any:
        if self.dtype == BYTES:
            return self.pad
        return np.frombuffer(self.pad or bytes(self.dtype.itemsize), self.dtype)[0]

    def member(self, number: int) -> Column:
        """What would read one key of a stack alone. Any other column is its own member."""
        if not self.stacked:
            return self
        return dataclasses.replace(
            self, key=self.stacked[number], shape=self.shape[:-1], stacked=()
        )

    def unpadded(self) -> Column:
        """With its first dimension after the batch's left ragged."""
        if self.sequence:
            return dataclasses.replace(self, timesteps=self.timesteps._replace(padded=False))
        return dataclasses.replace(self, cell=self.cell._replace(padded=False))

    @functools.cached_property
    def output(self) -> Output:
        name = decode_key(encode_key(self.name))  # At the top of a schema it may be bytes.
        return Output(name, self.dtype, self._values_shape(), self.ragged_rank, self)

    @property
    def tree(self) -> Output | Sparse:
        """What stands for it in the output tree."""
        if not self.sparse:
            return self.output
        int64, rank = np.dtype(np.int64), 1 + len(self.sparse.size)
        forms = [(int64, (None, rank)), (self.dtype, (None,)), (int64, (rank,))]
        return Sparse._make(
            Output(f"{self.output.name}/{field}", *form, column=self, per_row=False)
            for field, form in zip(Sparse._fields, forms, strict=True)
        )

    def _values_shape(self) -> Shape:
        cell = [size if isinstance(size, int) else None for size in self.shape]
        if self.free:
            if not self.cell.padded:
                return (None, *cell[1:])
            cell[0] = self.cell.max_length
        if self.sequence and self.timesteps.padded:
            return (None, *(self.window or [self.timesteps.max_length]), *cell)
        return (None, *cell)


@dataclasses.dataclass(frozen=True)
class Output:
    """What one leaf is in every batch: an array of values, and `ragged_rank` arrays of splits."""

    name: str  # Its path in the tree, joined with "/".
    dtype: DType
    shape: Shape  # Of the values.
    ragged_rank: int = 0
    column: Column | None = None  # What the core decodes for it, unless a `map` has made it.
    per_row: bool = True  # Whether the first dimension is the batch's, as it is not in a Sparse.

    def arrays(self, rows: int | None = None) -> list[tuple[DType, Shape]]:
        """The dtype and shape of the values, and of the splits from the outermost in."""
        if not self.ragged_rank:
            sized = rows is not None and self.per_row
            return [(self.dtype, (rows, *self.shape[1:]) if sized else self.shape)]
        splits = [(rows and rows + 1,), *[(None,)] * (self.ragged_rank - 1)]
        return [(self.dtype, self.shape), *((np.dtype(np.int64), shape) for shape in splits)]

    @property
    def pad_value(self) -> Any:
        if self.column:
            return self.column.pad_value
        return b"" if self.dtype == BYTES else 0
