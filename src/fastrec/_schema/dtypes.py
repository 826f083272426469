"""The dtypes that features are read as, and conversions to them that never change a value."""

from __future__ import annotations

import enum
from typing import Any, TypeAlias

import numpy as np

from fastrec._base.text import show

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"

BYTES = np.dtype(object)

# TensorFlow's codes, which the core and TensorProto use.
TYPE_CODES = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "bytes": 7,
    "complex64": 8,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "uint16": 17,
    "complex128": 18,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
}
TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}

# Each of these dtypes holds all integers up to this size exactly.
_EXACT_UP_TO = {
    "bfloat16": 2**8,
    "float16": 2**11,
    "float32": 2**24,
    "complex64": 2**24,
    "float64": 2**53,
    "complex128": 2**53,
}


class Kind(enum.IntEnum):
    """The list that a Feature holds. The values are its field numbers."""

    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3

    @property
    def dtype_name(self) -> str:
        return ("bytes", "bytes", "float32", "int64")[self]

    @property
    def list_name(self) -> str:
        return ("no list", "a BytesList", "a FloatList", "an Int64List")[self]

    @classmethod
    def of(cls, dtype: DType) -> Kind:
        if dtype == BYTES:
            return cls.BYTES
        return cls.INT64 if dtype.kind in "biu" else cls.FLOAT


def name_of(dtype: DType) -> str:
    return "bytes" if dtype == BYTES else dtype.name


def as_dtype(given: Any) -> DType:
    """Takes whatever `numpy.dtype` takes, a TensorFlow dtype, or "bytes"."""
    wanted = getattr(given, "as_numpy_dtype", given)
    if isinstance(wanted, str) and wanted == "bfloat16":
        import ml_dtypes  # noqa: F401  (Importing it teaches numpy the name.)
    try:
        if wanted is None:
            raise TypeError
        dtype: DType = BYTES if isinstance(wanted, str) and wanted == "string" else np.dtype(wanted)
    except TypeError:
        raise TypeError(
            f'{show(given)} is not a dtype. Use one such as "float32", "int64" or "bytes".'
        ) from None
    if dtype.kind in "SU" and dtype.itemsize == 0:
        return BYTES
    if name_of(dtype) not in TYPE_CODES:
        raise TypeError(f"fastrec cannot read {dtype}. It reads {', '.join(sorted(TYPE_CODES))}.")
    return dtype


def convert(values: Any, dtype: DType) -> Array:
    """The values as an array of `dtype`. A float dtype may round; any other change is an error."""
    if hasattr(values, "numpy"):
        values = values.numpy()
    if dtype == BYTES:
        if is_bytes(values) or (type(values) is np.ndarray and values.dtype.kind == "S"):
            return np.array(values, object)
        items = objects(values)
        strings = np.empty(items.size, dtype=object)
        strings[:] = [item if type(item) is bytes else _as_bytes(item) for item in items.flat]
        return strings.reshape(items.shape)

    source = np.asarray(values)
    if source.dtype == dtype:
        return source
    integral = dtype.kind in "biu"
    if integral and source.dtype.kind == "f" and not isinstance(values, np.ndarray):
        source = np.asarray(values, dtype=object)  # numpy makes floats of some lists of integers.
    elif source.dtype.kind in "SUMm" or (source.dtype.kind == "c" and dtype.kind != "c"):
        raise ValueError(f"values of type {source.dtype} do not fit {dtype}")
    try:
        if source.dtype == object and any(isinstance(v, str | bytes | None) for v in source.flat):
            raise TypeError("they are not all numbers")
        with np.errstate(all="ignore"):
            result = source.astype(dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"the values do not fit {dtype}: {error}") from None
    if integral:
        wrong = (result != source) | ((result < 0) != (source < 0))
    else:
        wrong = np.isinf(result) & ~np.isinf(source.astype(complex, copy=False))
    if np.any(wrong):
        raise ValueError(f"{source[np.asarray(wrong, bool)].flat[0]} does not fit {dtype}")
    return result


def rounded_integer(values: Any, converted: Array) -> int | None:
    """The first integer among the values that `convert` has rounded to a float, if any."""
    if Kind.of(converted.dtype) != Kind.FLOAT or isinstance(values, float):
        return None
    if hasattr(values, "numpy"):
        values = values.numpy()
    if isinstance(values, np.ndarray) and values.dtype.kind not in "iuO":
        return None
    with np.errstate(invalid="ignore"):
        large = np.abs(converted) >= _EXACT_UP_TO[converted.dtype.name]
    if large.any():
        given = np.asarray(values, dtype=object)[large]
        for item, stored in zip(given, converted[large].tolist(), strict=True):
            if isinstance(item, int | np.integer) and int(item) != stored:  # Python's is exact.
                return int(item)
    return None


def is_bytes(values: Any) -> bool:
    """Whether it is an array of `bytes` objects, at least one, and nothing else."""
    is_objects = type(values) is np.ndarray and values.dtype == object
    return is_objects and set(map(type, values.ravel().tolist())) == {bytes}


def objects(values: Any) -> Array:
    """An object array, in which a bytearray or a memoryview is one string and not many numbers."""

    def frozen(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [frozen(item) for item in value]
        return bytes(value) if isinstance(value, bytearray | memoryview) else value

    return np.asarray(frozen(values), dtype=object)


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, list | np.ndarray):
        raise ValueError("its lists differ in length")
    raise ValueError(f"expected bytes or str, found {type(item).__name__}")
