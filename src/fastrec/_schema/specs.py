"""Feature specs: what to read into each output."""

from __future__ import annotations

import copy
import math
from typing import Any, TypeVar

import numpy as np

from fastrec import _core
from fastrec._base import validate
from fastrec._base.text import decode_key, literal, quote, show
from fastrec._schema.dtypes import BYTES, as_dtype, convert, name_of

S = TypeVar("S", bound="Spec")
Dimension = int | str | tuple[Any, ...]  # The last is (key, position) or (key, position, stride).
Shape = tuple[Dimension, ...]
_MOST_DIMENSIONS = 30  # numpy 1 allows 32, and a batch of sequences adds two.
_NO_ZLIB = (
    'this fastrec was built without zlib, which compression="zlib" needs. Run\n'
    "  apt-get install zlib1g-dev\n"
    "  pip install --force-reinstall --no-deps .   # in the clone of fastrec"
)


class Spec:
    """What all specs share: equality, and printing as the Python that makes them."""

    __module__ = "fastrec"

    key: str | None = None
    default: Any = None
    pad: Any = None
    max_length: int | None = None
    length: int | None = None
    compression: str | None = None
    truncate = reinterpret = False
    _wraps: str | None = None  # The attribute that holds another spec.

    def _positional(self, prefix: str) -> list[str]:
        return []

    def _source(self, prefix: str = "") -> str:
        arguments = self._positional(prefix)
        for name in ("key", "default", "pad", "max_length", "length", "compression"):
            if (value := getattr(self, name)) is not None:
                arguments.append(f"{name}={_as_code(value)}")
        arguments += [f"{name}=True" for name in ("truncate", "reinterpret") if getattr(self, name)]
        return f"{prefix}{type(self).__name__}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return self._source()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._identity() == self._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> str:
        """Its source, with the content of any vocabulary in place of its path."""
        inner = self._inner
        return (
            repr(self).replace(repr(inner), inner._identity())
            if isinstance(inner, Spec)
            else repr(self)
        )

    @property
    def _inner(self) -> Any:
        return getattr(self, self._wraps) if self._wraps else None

    def _set_key(self, key: str | bytes | None) -> None:
        if not isinstance(key, str | bytes | None):
            raise TypeError(f"key must be a string, not {show(key)}")
        self.key = decode_key(key) if isinstance(key, bytes) else key

    def _set_length(self, pad: Any, max_length: int | None, truncate: bool) -> None:
        if np.ndim(pad) != 0:
            raise ValueError(f"pad must be a single value, not {show(pad)}")
        self.pad = pad
        if max_length is not None:
            self.max_length = validate.integer("max_length", max_length)
        self.truncate = validate.flag("truncate", truncate)
        if truncate and max_length is None:
            raise ValueError("truncate=True needs a max_length")


class FeatureSpec(Spec):
    """A spec that reads one Feature."""

    def __init__(self, dtype: Any, shape: Any, key: str | bytes | None) -> None:
        self.dtype = as_dtype(dtype)
        self.shape = _as_shape(shape)
        self._set_key(key)

    def _positional(self, prefix: str) -> list[str]:
        dtype = quote(name_of(self.dtype) if self.dtype.isnative else self.dtype.str)
        plain = not self.shape and isinstance(self, Fixed | VarLen)
        return [dtype] if plain else [dtype, format_shape(self.shape)]

    def _check_list(self, reinterpret: bool) -> None:
        self.reinterpret = validate.flag("reinterpret", reinterpret)
        if reinterpret and self.dtype != np.uint64:
            raise ValueError(f'reinterpret=True is for "uint64", not for {name_of(self.dtype)}')
        if self.dtype.kind == "c" or not self.dtype.isnative:
            raise TypeError(f"no list holds {self.dtype} values: use Raw or Tensor")
        if not _is_fixed(self.shape):
            raise ValueError(
                f"the shape {show(self.shape)} must be fixed. For any number of values use "
                "VarLen, whose shape is that of one item."
            )

    def _set_default(self, default: Any) -> None:
        if default is None:
            return
        if not _is_fixed(self.shape):
            raise ValueError(f"a default needs a fixed shape, not {show(self.shape)}")
        self.default = default
        self._default_cell()

    def _default_cell(self) -> Any:
        shape = [size for size in self.shape if isinstance(size, int)]
        try:
            values = convert(self.default, self.dtype.newbyteorder("="))
            fills = values.size == math.prod(shape)
            return values.reshape(shape) if fills else np.broadcast_to(values, shape)
        except ValueError as error:
            raise ValueError(f"the default does not suit {show(self)}: {error}") from None

    def _set_length(self, pad: Any, max_length: int | None, truncate: bool) -> None:
        super()._set_length(pad, max_length, truncate)
        _check_pad(self, self.dtype)


class Fixed(FeatureSpec):
    """A list with exactly `prod(shape)` values. Gives `[batch, *shape]`.

    Float dtypes read a FloatList, integer and bool dtypes an Int64List, and "bytes" a BytesList.
    A missing feature takes `default`, or is an error. With `reinterpret`, "uint64" takes a negative
    integer's bits.
    """

    __module__ = "fastrec"

    def __init__(
        self,
        dtype: Any,
        shape: Any = (),
        *,
        default: Any = None,
        reinterpret: bool = False,
        key: str | bytes | None = None,
    ) -> None:
        super().__init__(dtype, shape, key)
        self._check_list(reinterpret)
        self._set_default(default)


class VarLen(FeatureSpec):
    """A list of any number of items of `shape`. Gives a Ragged, or with `pad` a dense array."""

    __module__ = "fastrec"

    def __init__(
        self,
        dtype: Any,
        shape: Any = (),
        *,
        pad: Any = None,
        max_length: int | None = None,
        truncate: bool = False,
        reinterpret: bool = False,
        key: str | bytes | None = None,
    ) -> None:
        super().__init__(dtype, shape, key)
        self._check_list(reinterpret)
        if 0 in self.shape:
            raise ValueError(f"an item of shape {self.shape} holds no values")
        self._set_length(pad, max_length, truncate)


class EncodedSpec(FeatureSpec):
    """A spec that reads an array from one bytes value."""

    def __init__(
        self,
        dtype: Any,
        shape: Any,
        *,
        default: Any = None,
        pad: Any = None,
        max_length: int | None = None,
        truncate: bool = False,
        compression: str | None = None,
        key: str | bytes | None = None,
    ) -> None:
        super().__init__(dtype, shape, key)
        if compression is not None:
            self.compression = validate.choice("compression", compression, "zlib")
            if not _core.HAS_ZLIB:
                raise ImportError(_NO_ZLIB)
        if isinstance(self, Raw) and self.dtype == BYTES:
            raise TypeError('Raw reads numbers. For the bytes themselves use Fixed("bytes").')
        if isinstance(self, Tensor) and not self.dtype.isnative:
            raise TypeError("a TensorProto is always little-endian")
        if pad is not None and _is_fixed(self.shape):
            raise ValueError(f"pad needs a shape that varies, such as (-1, 3), not {self.shape}")
        if max_length is not None and self.shape[:1] != (-1,):
            raise ValueError(f"max_length needs a shape that starts with -1, not {self.shape}")
        self._set_default(default)
        self._set_length(pad, max_length, truncate)


class Raw(EncodedSpec):
    """One bytes value that holds an array's memory, as from `array.tobytes()`.

    The first dimension may be -1, which gives a Ragged, or with `pad` a dense array. Any dimension
    may be the key of the feature that holds its size, or `(key, i)` for element i of a list. A
    dtype such as ">f4" reads big-endian data. With `compression="zlib"` the value is a zlib stream.
    """

    __module__ = "fastrec"


class Tensor(EncodedSpec):
    """One bytes value made by `tf.io.serialize_tensor`. Shapes are as for Raw."""

    __module__ = "fastrec"


class StepsSpec(Spec):
    """A spec that reads any number of steps, each by `step`."""

    _wraps = "step"

    def __init__(
        self,
        step: Any,
        *,
        pad: Any = None,
        max_length: int | None = None,
        truncate: bool = False,
        key: str | bytes | None = None,
    ) -> None:
        self._check_step(step)
        self.step = step
        self._set_key(key)
        self._set_length(pad, max_length, truncate)
        if pad is not None:
            _check_pad(self, as_dtype(_within(step).dtype))

    def _check_step(self, step: Any) -> None:
        raise NotImplementedError

    def _positional(self, prefix: str) -> list[str]:
        return [self.step._source(prefix) if isinstance(self.step, Spec) else repr(self.step)]


class Sequence(StepsSpec):
    """A SequenceExample's feature list, whose every step is read by `step`.

    Gives a Ragged, or with `pad` a dense array.
    """

    __module__ = "fastrec"

    def _check_step(self, step: Any) -> None:
        inner = _within(step)
        if isinstance(inner, FeatureSpec) and _has_stride(inner.shape):
            raise ValueError("a dimension with a stride is for the steps of a Repeated")
        if not isinstance(inner, FeatureSpec) and not is_tensorflow_spec(step):
            raise TypeError(
                f"a Sequence's step is a Fixed, VarLen, Raw, Tensor or Image, not {show(step)}"
            )


class Repeated(StepsSpec):
    """A BytesList with one Image, Raw or Tensor value for each step: frames, or masks.

    Gives a Ragged, or with `pad` a dense array. So does `length`, which every record must have.
    """

    __module__ = "fastrec"

    def __init__(
        self,
        step: Any,
        *,
        pad: Any = None,
        max_length: int | None = None,
        truncate: bool = False,
        length: int | None = None,
        key: str | bytes | None = None,
    ) -> None:
        super().__init__(step, pad=pad, max_length=max_length, truncate=truncate, key=key)
        if length is not None:
            self.length = validate.integer("length", length)
            if max_length is not None:
                raise ValueError("pass length or max_length, not both")
            if _within(step).shape[:1] == (-1,) and pad is None and step.pad is None:
                raise ValueError(f"length makes a dense array, so {show(step)} needs a pad= value")

    def _check_step(self, step: Any) -> None:
        if getattr(step, "row_lengths", None):
            raise ValueError("to cut the steps, write Nested(Repeated(step), row_lengths=...)")
        inner = _within(step)
        if not isinstance(inner, FeatureSpec) or isinstance(inner, Fixed | VarLen):
            raise TypeError(
                f"a Repeated's step is an Image, Raw or Tensor, not {show(step)}. For a plain "
                "list of any length, use VarLen."
            )


class IdSpec(Spec):
    """A spec that turns the values of another into ids."""

    _wraps = "spec"
    spec: Any


class OutputSpec(Spec):
    """A spec that reads no feature, and tells of the output `name`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"{type(self).__name__} takes the name of another output, not {show(name)}"
            )
        self.name = name

    def _positional(self, prefix: str) -> list[str]:
        return [literal(self.name)]


class Length(OutputSpec):
    """The length of each row of the output `name`, after truncating and before padding."""

    __module__ = "fastrec"


class RecordNumber(Spec):
    """Each record's number, as its Reader's `gather`, `locate` and `select` take it."""

    __module__ = "fastrec"


def changed(spec: S, /, **attributes: Any) -> S:
    """A copy with other attributes, which are not checked."""
    other = copy.copy(spec)
    vars(other).update(attributes)
    return other


class Payload(Spec):
    """Each record's own bytes. In a schema that reads no feature, records may be any message."""

    __module__ = "fastrec"


def is_tensorflow_spec(spec: object) -> bool:
    return isinstance(spec, tuple) and type(spec).__module__.startswith("tensorflow")


def _check_pad(spec: Spec, dtype: Any) -> None:
    """An integer for strings may yet be an id, within a Hash or Lookup."""
    if spec.pad is not None and not (dtype == BYTES and isinstance(spec.pad, int | np.integer)):
        pad_element(spec, dtype)


def pad_element(spec: Spec, dtype: Any) -> Any:
    """The spec's padding as an array of one element."""
    try:
        return convert(spec.pad, dtype.newbyteorder("="))
    except ValueError as error:
        raise ValueError(f"pad={show(spec.pad)} does not suit {name_of(dtype)}: {error}") from None


def format_shape(shape: Any) -> str:
    sizes = [format_shape(size) if isinstance(size, tuple) else _as_code(size) for size in shape]
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"


def _within(step: Any) -> Any:
    """What a Nested cuts into rows, or an IdSpec takes values from. Any other step is itself."""
    return (
        _within(step.spec)
        if getattr(step, "_wraps", None) == "spec" and not hasattr(step, "keys")
        else step
    )


def _has_stride(shape: Shape) -> bool:
    return any(isinstance(size, tuple) and len(size) == 3 for size in shape)


def _is_fixed(shape: Shape) -> bool:
    return all(isinstance(size, int) and size >= 0 for size in shape)


def _as_shape(given: Any) -> Shape:
    sizes = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    shape = tuple(map(_as_dimension, sizes))
    if -1 in shape[1:]:
        raise ValueError(f"only the first dimension may be -1, not as in {show(shape)}")
    elements = math.prod(max(size, 1) for size in shape if isinstance(size, int))
    if len(shape) > _MOST_DIMENSIONS or elements > 2**40:
        raise ValueError(f"the shape {show(shape)} is larger than any record")
    return shape


def _as_dimension(size: Any) -> Dimension:
    if isinstance(size, tuple | list) and len(size) in (2, 3) and isinstance(size[0], str):
        numbers = [validate.integer(f"a position in {quote(size[0])}", n) for n in size[1:]]
        if max(numbers) >= 2**31:
            raise ValueError(f"no list is long enough for the dimension {format_shape(size)}")
        return (size[0], *numbers)
    if isinstance(size, str):
        return size
    return validate.integer("a dimension", -1 if size is None else size, -1)


def _as_code(value: Any) -> str:
    if isinstance(value, str):
        return literal(value)
    return repr(value.tolist() if hasattr(value, "tolist") else value)
