"""The Column that a spec stands for."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base import validate
from fastrec._base.text import encode_key, quote, show
from fastrec._schema.column import Column, Element, RowPartition, SparseIndex, Varying
from fastrec._schema.composites import Nested, Partition, Present, Stack
from fastrec._schema.dtypes import BYTES, Array
from fastrec._schema.ids import Hash, Lookup, as_integers, lists_in
from fastrec._schema.images import Geometry, Image, require_libraries
from fastrec._schema.specs import (
    Dimension,
    FeatureSpec,
    Fixed,
    Length,
    Payload,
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

_Cut = _core.PartitionKind
_TF_PARTITIONS = {
    "RowLengths": _Cut.ROW_LENGTHS,
    "RowSplits": _Cut.ROW_SPLITS,
    "RowStarts": _Cut.ROW_STARTS,
    "RowLimits": _Cut.ROW_LIMITS,
    "ValueRowIds": _Cut.VALUE_ROW_IDS,
}
_LARGEST_DEFAULT = 2**31  # In bytes, once it fills its shape.


def column_of(name: str, spec: Any) -> Column:
    if not isinstance(name, str | bytes):
        raise TypeError(f"an output's name must be a string, not {show(name)}")
    if isinstance(spec, Length):
        return Column(name, _core.Encoding.LENGTH, np.dtype(np.int64))
    if isinstance(spec, RecordNumber):
        return Column(name, _core.Encoding.NUMBER, np.dtype(np.int64))
    if isinstance(spec, Payload):
        return Column(name, _core.Encoding.PAYLOAD, BYTES)
    if isinstance(spec, Geometry):
        return Column(name, _core.Encoding.GEOMETRY, np.dtype(np.int32), shape=(7,))
    if isinstance(spec, Present):
        key = encode_key(spec.key or "")
        return Column(name, _core.Encoding.PRESENT, spec.dtype, key, spec=spec)
    if isinstance(spec, Partition):
        column = _feature_column(name, Fixed(spec.dtype, default=spec.default, key=spec.key))
        return dataclasses.replace(column, encoding=_core.Encoding.PARTITION, spec=None)
    if isinstance(spec, Hash | Lookup):
        column = column_of(name, as_integers(spec, spec.spec))
        return dataclasses.replace(
            column,
            ids=spec,
            identity=spec._identity(),
            spec=column.spec and lists_in(spec, spec.spec),
        )
    if isinstance(spec, Stack):
        member, keys = column_of(name, spec.spec), tuple(map(encode_key, spec.keys))
        shape: tuple[Any, ...] = (*member.shape, len(keys))
        return dataclasses.replace(member, key=keys[0], stacked=keys, shape=shape)
    if isinstance(spec, Nested):
        return _partitioned(column_of(name, spec.spec), _partitions_of(spec))
    if isinstance(spec, StepsSpec):
        return _sequence_column(name, spec)
    if isinstance(spec, Image):
        require_libraries()  # It may have been pickled on another machine.
        shape = (*(spec.size or (None, None)), spec.channels)
        column = _feature_column(name, spec)
        return dataclasses.replace(
            column, encoding=_core.Encoding.IMAGE, shape=shape, identity=spec._identity()
        )
    if isinstance(spec, FeatureSpec):
        return _feature_column(name, spec)
    if is_tensorflow_spec(spec):
        return dataclasses.replace(_tensorflow_column(name, spec), tf_spec=spec)
    raise TypeError(
        f'output {quote(name)} needs a spec such as fastrec.Fixed("int64"), not {show(spec)}'
    )


def _feature_column(name: str, spec: FeatureSpec) -> Column:
    encoding = _core.Encoding.LIST
    if isinstance(spec, Raw | Tensor):
        encoding = _core.Encoding.RAW if isinstance(spec, Raw) else _core.Encoding.TENSOR
    shape = tuple(map(_dimension, spec.shape))
    return Column(
        name,
        encoding,
        spec.dtype if spec.dtype.isnative else spec.dtype.newbyteorder("="),
        key=encode_key(name if spec.key is None else spec.key),
        shape=(-1, *shape) if isinstance(spec, VarLen) else shape,
        big_endian=not spec.dtype.isnative,
        compressed=spec.compression is not None,
        reinterpret=spec.reinterpret,
        cell=Varying(spec.pad is not None, spec.max_length, spec.truncate),
        default=() if spec.default is None else _default_memory(name, spec),
        pad=b"" if spec.pad is None else memory_of(pad_element(spec, spec.dtype))[0],
        spec=spec,
    )


def _dimension(size: Dimension) -> int | bytes | Element:
    if isinstance(size, tuple):
        key, *numbers = size
        return Element(encode_key(key), *numbers)
    return encode_key(size) if isinstance(size, str) else size


def _partitions_of(spec: Nested) -> list[RowPartition]:
    if not spec.shape:
        return [RowPartition(_Cut.ROW_LENGTHS, encode_key(key)) for key in spec.row_lengths]
    outer = [RowPartition(_Cut.UNIFORM_ROW_LENGTH, size=size) for size in spec.shape[1:]]
    return [*outer, RowPartition(_Cut.EVEN_ROWS, size=math.prod(spec.shape))]


def _partitioned(column: Column, partitions: list[RowPartition]) -> Column:
    cut = Varying(partitions=tuple(partitions))
    if not column.sequence:
        return dataclasses.replace(column, cell=cut)
    return dataclasses.replace(column, timesteps=cut)


def _sequence_column(name: str, spec: StepsSpec) -> Column:
    step = column_of(name, spec.step)
    padded = spec.pad is not None
    if step.sparse or (step.partitions and padded):
        raise ValueError(
            f"output {quote(name)}: "
            + ("a SparseFeature is no step" if step.sparse else "partitioned steps take no pad")
        )
    timesteps = Varying(padded or step.timesteps.padded, spec.max_length, spec.truncate)
    if spec.length is not None:
        timesteps = Varying(True, spec.length, exact=True)
    pad = memory_of(pad_element(spec, step.dtype))[0] if padded else step.pad
    if step.cell.padded and pad != step.pad:
        raise ValueError(f"output {quote(name)} has two different values for pad")
    return dataclasses.replace(
        step,
        key=step.key if spec.key is None else encode_key(spec.key),
        sequence=True,
        repeated=isinstance(spec, Repeated),
        or_feature=False,
        timesteps=timesteps,
        cell=step.cell._replace(padded=padded or step.cell.padded),
        pad=pad,
    )


def _tensorflow_column(name: str, spec: Any) -> Column:
    kind = type(spec).__name__
    if kind == "FixedLenFeature":
        return _feature_column(name, Fixed(spec.dtype, spec.shape, default=default_of(name, spec)))
    if kind == "VarLenFeature":
        return _feature_column(name, VarLen(spec.dtype))
    if kind == "RaggedFeature":
        return _ragged_column(name, spec)
    if kind == "SparseFeature":
        return _sparse_column(name, spec)
    if kind == "FixedLenSequenceFeature":
        step = Fixed(spec.dtype, spec.shape)
        column = _sequence_column(name, Sequence(step, pad=padding_of(name, spec)))
        return dataclasses.replace(column, or_feature=True, required=not spec.allow_missing)
    raise TypeError(f"output {quote(name)}: tf.io.{kind} is no feature spec")


def _ragged_column(name: str, spec: Any) -> Column:
    """As in TensorFlow, uniform rows at the inner end are plain dimensions of the values."""
    partitions = [_tensorflow_partition(partition) for partition in spec.partitions]
    item: list[int] = []
    while partitions and partitions[-1].kind == _Cut.UNIFORM_ROW_LENGTH:
        item.insert(0, partitions.pop().size)
    column = _feature_column(name, VarLen(spec.dtype, item, key=spec.value_key))
    return _partitioned(column, partitions)


def _tensorflow_partition(partition: Any) -> RowPartition:
    if (kind := _TF_PARTITIONS.get(type(partition).__name__)) is not None:
        return RowPartition(kind, encode_key(partition.key))
    size = validate.integer("a UniformRowLength", partition.length, 1)
    return RowPartition(_Cut.UNIFORM_ROW_LENGTH, size=size)


def _sparse_column(name: str, spec: Any) -> Column:
    keys = [spec.index_key] if isinstance(spec.index_key, str | bytes) else list(spec.index_key)
    sizes = list(spec.size) if np.iterable(spec.size) else [spec.size]
    if not keys or len(keys) != len(sizes):
        raise ValueError(
            f"output {quote(name)}: a SparseFeature needs one size for each index key, but has "
            f"{len(sizes)} for {len(keys)}"
        )
    index = SparseIndex(
        tuple(map(encode_key, keys)),
        tuple(validate.integer("a SparseFeature's size", size) for size in sizes),
        bool(spec.already_sorted),
    )
    column = _feature_column(name, VarLen(spec.dtype, key=spec.value_key))
    return dataclasses.replace(column, sparse=index)


def _default_memory(name: str, spec: FeatureSpec) -> tuple[bytes, ...]:
    cell = spec._default_cell()  # A broadcast view, which takes no memory yet.
    if cell.nbytes <= _LARGEST_DEFAULT:
        with contextlib.suppress(MemoryError):
            return memory_of(cell)
    raise MemoryError(
        f"the default of output {quote(name)} takes {cell.nbytes:,} bytes in the shape "
        f"{format_shape(spec.shape)}. It must fit in memory, and in {_LARGEST_DEFAULT >> 30} GiB. "
        "Check the shape, or read the feature with a length that varies, which needs no default."
    )


def memory_of(values: Array) -> tuple[bytes, ...]:
    return tuple(values.flat) if values.dtype == BYTES else (values.tobytes(),)
