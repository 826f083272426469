"""Turns Arrow columns into the arrays and Raggeds that are written. Imported only when needed."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.errors import needs_extra
from fastrec._base.text import printable, quote, shorten
from fastrec._schema.columns import Column, Schema
from fastrec._schema.dtypes import BYTES, Array, Kind
from fastrec._schema.ragged import Ragged, nest, splits_of
from fastrec._write.agreement import refusal
from fastrec._write.lists import Typed

with needs_extra("arrow", "Writing Arrow data"):
    import pyarrow as pa
    import pyarrow.compute as pc

_PART_BYTES = 4 << 20
_PART_ROWS = 16_384

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_VIEWS = (pa.string_view(), pa.binary_view())
_STRINGS = {pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), *_VIEWS}


def parts_of(source: Any) -> Iterator[Any]:
    """The rows of a table, batch or stream, in record batches of a bounded size."""
    _refuse_polars_objects(source)
    for batch in _batches(source):
        size = sum(map(_plain_bytes, batch.columns))
        rows = min(_PART_ROWS, 1 + batch.num_rows * _PART_BYTES // max(size, 1))
        for start in range(0, batch.num_rows, rows):
            yield batch.slice(start, rows)


def _plain_bytes(array: Any) -> int:
    """About the size of an array once each repeat of a value has its own copy."""
    type_ = array.type
    if pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_):
        values = array.dictionary if pa.types.is_dictionary(type_) else array.values
        if values.type in _STRINGS:
            return len(array) * int(_string_lengths(values).max(initial=0))
        return len(array) * _plain_bytes(values) // max(len(values), 1)
    if type_ in _VIEWS:
        return int(_string_lengths(array).sum())
    if pa.types.is_struct(type_):
        return sum(map(_plain_bytes, array.flatten()))
    return _plain_bytes(array.flatten()) if isinstance(type_, _LISTS) else int(array.nbytes)


def _string_lengths(strings: Any) -> Array:
    if len(strings) and strings.type in _VIEWS:
        # pyarrow has no kernel for views. Each is four int32, and the first is the length.
        views = np.frombuffer(strings.buffers()[1], np.int32, 4 * (strings.offset + len(strings)))
        return views[4 * strings.offset :: 4]
    return np.asarray(pc.binary_length(strings.cast(pa.large_binary())).fill_null(0))


def _refuse_polars_objects(source: Any) -> None:
    """Polars exports Python objects as their addresses, under a type that does not say so."""
    polars = sys.modules.get("polars")
    if not polars or not isinstance(source, polars.DataFrame | polars.Series):
        return
    types = source.schema if isinstance(source, polars.DataFrame) else {source.name: source.dtype}
    for name, dtype in types.items():
        if dtype == polars.Object:  # Polars cannot nest them.
            raise _unfit(name, dtype, "Turn its Python objects into numbers or strings")


def _batches(source: Any) -> Iterable[Any]:
    try:
        if hasattr(source, "__arrow_c_array__"):
            return [pa.RecordBatch.from_struct_array(pa.array(source))]
        return pa.RecordBatchReader.from_stream(source)  # type: ignore[no-any-return]
    except (pa.ArrowInvalid, TypeError) as error:
        raise TypeError(
            f"write_batch needs named columns, and this {type(source).__name__} gives none "
            f'({printable(str(error))}). For one column, pass {{"name": column}}.'
        ) from None


def outputs_of(columns: Iterable[tuple[str, Any]], schema: Schema | None) -> dict[str, Any]:
    """Each leaf of the named Arrow arrays, under its path."""
    specs = {column.name: column for column in schema.columns} if schema else {}
    outputs: dict[str, Any] = {}
    for name, array in columns:
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        for path, values, splits, present in _leaves(name, array, [], None, shaped=bool(schema)):
            if path in outputs:
                raise refusal(path, "two columns have this name. Rename one.")
            numbers = _as_numpy(path, values)
            kind = Kind.NONE if pa.types.is_null(values.type) else Kind.of(numbers.dtype)
            if not schema:
                _check_exact(path, numbers, len(splits))
            column = specs.get(path)
            outputs[path] = rows = Typed(_shaped(numbers, splits, column), present, kind)
            if column and column.encoding in (_core.Encoding.LENGTH, _core.Encoding.PRESENT):
                outputs[path] = list(rows)
    return outputs


def _leaves(
    name: str, array: Any, splits: list[Array], present: Array | None, *, shaped: bool
) -> Iterator[tuple[str, Any, list[Array], Array | None]]:
    """Flat values with no nulls, the splits of the lists around them, and the rows with a value.

    A tensor is one flat list, unless it is to be `shaped`.
    """
    is_tensor = shaped and isinstance(array.type, pa.FixedShapeTensorType)
    shape = array.type.shape if is_tensor else None
    array = _plain(name, array)
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}/{field.name}", child, splits, present, shaped=shaped)
        return
    if pa.types.is_map(array.type):
        raise _unfit(name, array.type, "Make it a struct, or a list of structs")
    if array.null_count:
        if splits:
            raise refusal(
                name, "it has a null inside a list, and a list can have no gaps. Fill or drop it."
            )
        present = array.is_valid().to_numpy(zero_copy_only=False)
    if isinstance(array.type, _LISTS):
        lengths = pc.list_value_length(array).drop_null().to_numpy()
        levels = [splits_of(lengths)] if shape is None else _even_splits(len(lengths), shape)
        yield from _leaves(name, array.flatten(), splits + levels, present, shaped=shaped)
    else:
        yield name, array.drop_null() if array.null_count else array, splits, present


def _even_splits(rows: int, shape: list[int]) -> list[Array]:
    return [np.arange(rows * math.prod(shape[:at]) + 1) * size for at, size in enumerate(shape)]


def _plain(name: str, array: Any) -> Any:
    """The same values with no dictionary, runs or extension, and with one type for all strings."""
    type_ = array.type
    if pa.types.is_dictionary(type_):
        return _plain(name, array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(type_):
        return _plain(name, pc.run_end_decode(array))
    if isinstance(type_, pa.FixedShapeTensorType):
        if type_.permutation and list(type_.permutation) != sorted(type_.permutation):
            raise _unfit(name, type_, "Store its tensors without a permutation")
        return array.storage
    if isinstance(type_, pa.BaseExtensionType):
        # The storage of periods, intervals and a vendor's own types means nothing by itself.
        if type_.extension_name.startswith(("pandas.", "arrow.opaque")):
            raise _unfit(name, type_, "Cast it to numbers or strings")
        return _plain(name, array.storage)
    if type_ in _STRINGS or pa.types.is_fixed_size_binary(type_):
        return array.cast(pa.large_binary())
    return array


def _as_numpy(name: str, values: Any) -> Array:
    type_, types = values.type, pa.types
    if types.is_null(type_):
        return np.empty(0, BYTES)
    if types.is_decimal(type_):
        raise _unfit(name, type_, "Cast it to a string, to int64 in its smallest unit, or to float")
    if types.is_temporal(type_):
        raise _unfit(name, type_, "Cast it to an integer, which counts its unit, or to a string")
    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_large_binary)
    if not any(test(type_) for test in tests):
        raise _unfit(name, type_, "Cast it to numbers or strings")
    array: Array = values.to_numpy(zero_copy_only=False)
    return array


def _unfit(name: str, type_: Any, cure: str) -> Exception:
    shown = printable(shorten(str(type_), 100))
    return refusal(name, f"an Example cannot hold the type {shown}. {cure}, or leave it out.")


def _check_exact(name: str, values: Array, depth: int) -> None:
    """With no spec to ask for it, nothing is rounded or flattened."""
    if depth > 2:
        raise refusal(
            name,
            f"it has {depth} levels of lists, and a feature list has two. Flatten it, or give the "
            "Writer a schema with its shape or with Nested.",
        )
    if values.dtype == np.float64:
        with np.errstate(all="ignore"):
            rounded = (values.astype(np.float32) != values) & ~np.isnan(values)
        if rounded.any():
            raise refusal(
                name,
                f"a FloatList holds float32, which would change {values[rounded][0]}. To round, "
                f"cast {quote(name)} to float32. To keep every digit, give the Writer a schema "
                'of all columns, with fastrec.Raw("float64", shape) for this one.',
            )
    if values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
        raise refusal(
            name,
            f"{values.max()} does not fit an Int64List. Cast it to a string, or keep its bits with "
            'a schema that has Fixed("uint64", reinterpret=True), or VarLen likewise.',
        )


def _shaped(values: Array, splits: list[Array], column: Column | None) -> Any:
    """Inner lists become dimensions as far as the spec has those, and their lengths are equal."""
    splits = list(splits)
    if column and column.encoding == _core.Encoding.LIST:  # Scalars and lists of one are alike.
        if not splits and column.shape == (-1,) and not column.sequence:
            splits = [np.arange(len(values) + 1)]
        elif (
            not column.shape and len(splits) > column.sequence and (np.diff(splits[-1]) == 1).all()
        ):
            splits.pop()
    for _ in range(len(column.shape) - column.free if column else 0):
        if not splits or len(lengths := np.diff(splits[-1])) == 0 or (lengths != lengths[0]).any():
            break
        values = values.reshape(len(lengths), lengths[0], *values.shape[1:])
        splits.pop()
    return nest(Ragged, values, *splits)
