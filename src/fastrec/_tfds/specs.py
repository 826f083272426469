"""The spec that reads a leaf as TFDS does."""

from __future__ import annotations

import dataclasses
from typing import Any, cast

import numpy as np

from fastrec._base.text import printable
from fastrec._schema.composites import Nested
from fastrec._schema.dtypes import BYTES, as_dtype, name_of
from fastrec._schema.images import FloatImage, Image
from fastrec._schema.specs import EncodedSpec, Fixed, IdSpec, Raw, Repeated, Spec, VarLen, changed
from fastrec._tfds.features import Leaf, Shape, Storage

FLAT_VALUES = "/ragged_flat_values"
_CHANNELS = (1, 2, 3, 4, None)


def readable(leaf: Leaf) -> Leaf:
    """The leaf, or if no spec gives what it declares, a leaf that is its values as stored."""
    if leaf.storage == Storage.IMAGE:
        channels = {"uint8": _CHANNELS, "uint16": _CHANNELS, "float32": (1,)}
        if len(leaf.shape) != 3 or leaf.shape[2] not in channels.get(leaf.dtype, ()):
            what = printable(f"an image of {leaf.dtype} {leaf.shape}"[:80])
            return dataclasses.replace(
                leaf, storage=Storage.LIST, dtype="string", shape=(), undecoded=what
            )
    ambiguous = len(leaf.levels) > 1 or (*leaf.levels, *leaf.shape).count(None) > 1
    if leaf.storage == Storage.LIST and None in leaf.shape and ambiguous:
        what = "a list with two unknown dimensions"
        return dataclasses.replace(leaf, storage=Storage.UNKNOWN, undecoded=what)
    return leaf


def spec_of(leaf: Leaf) -> Spec:
    """Of a `readable` leaf whose storage is known."""
    try:
        if leaf.storage == Storage.LIST:
            return _list(leaf)
        return _in_levels(leaf, _image(leaf) if leaf.storage == Storage.IMAGE else _raw(leaf))
    except (TypeError, ValueError) as error:
        raise leaf.node.error(f"cannot be read: {printable(str(error)[:300])}") from None


def replacement(leaf: Leaf, spec: Any) -> Any:
    """A user's spec for a leaf, with the keys and the steps that it leaves unsaid."""
    if isinstance(spec, IdSpec):
        return changed(spec, spec=replacement(leaf, spec.spec))
    if isinstance(spec, Image | EncodedSpec) and spec.key is None:
        return _in_levels(leaf, _for_feature(leaf, spec))
    if isinstance(spec, Fixed | VarLen | Repeated) and spec.key is None:
        if isinstance(spec, Repeated) and spec.step.key is None:
            spec = changed(spec, step=_for_feature(leaf, spec.step))
        nests = not isinstance(spec, Fixed) and spec.pad is None
        return _in_rows(leaf, spec) if nests else _keyed(leaf, spec)
    return spec


def _list(leaf: Leaf) -> Spec:
    dtype = _dtype(leaf)
    reinterpret = dtype == np.uint64
    if len(leaf.levels) > 1:
        return _in_rows(leaf, VarLen(dtype, leaf.shape, reinterpret=reinterpret))
    shape = (*leaf.levels, *leaf.shape)
    if None not in shape:
        return Fixed(dtype, shape, default=_default(leaf), reinterpret=reinterpret)
    outer, inner = _around_unknown(shape)
    items = VarLen(dtype, inner, reinterpret=reinterpret)
    return Nested(items, shape=outer) if outer else items


def _raw(leaf: Leaf) -> Spec:
    """Of one step."""
    dtype, shape = _dtype(leaf), leaf.shape
    compression = "zlib" if leaf.storage == Storage.ZLIB else None
    if None not in shape:
        return Raw(dtype, shape, default=_default(leaf), compression=compression)
    if _has_stored_shape(leaf):
        key = f"{leaf.path}/shape{FLAT_VALUES if len(leaf.levels) > 1 else ''}"
        stride = (len(shape),) if leaf.levels else ()
        sizes = [(key, at, *stride) if size is None else size for at, size in enumerate(shape)]
        return Raw(dtype, sizes, compression=compression)
    outer, inner = _around_unknown(shape)
    items = Raw(dtype, (-1, *inner), compression=compression)
    return Nested(items, shape=outer) if outer else items


def _image(leaf: Leaf) -> Spec:
    """Of one step."""
    height, width, channels = leaf.shape
    size = None if height is None or width is None else (height, width)
    if leaf.dtype == "float32":
        return FloatImage(size)
    resample = "none" if size else None
    image = Image(size, channels=channels, dtype=leaf.dtype, resample=resample)
    return cast(Spec, _for_feature(leaf, image))


def _for_feature(leaf: Leaf, spec: Any) -> Any:
    """An Image keeps a LabeledImage's classes, and in the declared form it gives TFDS's values."""
    if type(spec) is not Image or leaf.storage != Storage.IMAGE:
        return spec
    declared = leaf.shape[-1] in (None, spec.channels) and name_of(spec.dtype) == leaf.dtype
    image = changed(spec, _as_tensorflow=declared, _holds_classes=leaf.classes is not None)
    if image._holds_classes and image.resample is None:
        image.resample = "nearest"
    return image


def _in_levels(leaf: Leaf, step: Any) -> Spec:
    """From the spec of one bytes value to that of the leaf, which may have one for each step."""
    if not leaf.levels:
        return _keyed(leaf, step)
    ragged = isinstance(step, Nested) or step.shape[:1] == (-1,)
    length = None if ragged or len(leaf.levels) > 1 else leaf.levels[0]
    return _in_rows(leaf, Repeated(step, length=length))


def _in_rows(leaf: Leaf, steps: Any) -> Spec:
    """From the spec of the innermost steps to that of the leaf."""
    keys = [f"{_stem(leaf)}/ragged_row_lengths_{n}" for n in range(len(leaf.levels) - 1)]
    return Nested(_keyed(leaf, steps), row_lengths=keys) if keys else _keyed(leaf, steps)


def _keyed(leaf: Leaf, spec: Spec) -> Spec:
    key = _stem(leaf) + (FLAT_VALUES if len(leaf.levels) > 1 else "")
    return spec if key == leaf.path else changed(spec, key=key)


def _stem(leaf: Leaf) -> str:
    return f"{leaf.path}/value" if _has_stored_shape(leaf) else leaf.path


def _has_stored_shape(leaf: Leaf) -> bool:
    return leaf.storage in (Storage.BYTES, Storage.ZLIB) and leaf.shape.count(None) > 1


def _around_unknown(shape: Shape) -> tuple[Any, Any]:
    at = shape.index(None)
    return shape[:at], shape[at + 1 :]


def _dtype(leaf: Leaf) -> Any:
    return BYTES if leaf.dtype in ("string", "object", "str") else as_dtype(leaf.dtype)


def _default(leaf: Leaf) -> Any:
    """What TFDS gives for an optional feature that is None."""
    if not leaf.optional or leaf.levels:
        return None
    if (dtype := _dtype(leaf)) == BYTES:
        return b""
    if dtype.kind in "iub":
        return False if dtype.kind == "b" else int(np.iinfo(dtype).min)
    if dtype.kind == "f":
        return float(np.finfo(dtype).min)
    import ml_dtypes  # It made the dtype.

    return float(ml_dtypes.finfo(dtype).min)  # type: ignore[no-untyped-call]
