"""Decoding images that are in memory already."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base.errors import SchemaError
from fastrec._base.options import Options
from fastrec._base.text import show
from fastrec._messages.advice import SKIP_ADVICE
from fastrec._messages.faults import Explainer
from fastrec._schema.columns import Schema
from fastrec._schema.images import Image
from fastrec._schema.ragged import Ragged
from fastrec._schema.specs import Fixed
from fastrec._write.encode import encode_batch

_NAME = "values"
_HOW_TO_SKIP = (
    """To skip such records, put the Image in a Reader's schema, with on_mismatch="skip"."""
)


def decode_images(values: Any, spec: Image, *, rng: np.random.Generator | int | None = None) -> Any:
    """Decodes an array or a Ragged of image files, without the GIL.

    The result has the shape of `values`, and then height, width and channels. Each image gets a
    window and a flip of its own, which `rng` and its place decide.
    """
    if not isinstance(spec, Image):
        raise TypeError(
            f"decode_images takes a fastrec.Image, not {show(spec)}. For frames that share a "
            "window, or for a Geometry, put the spec in a Reader's schema."
        )
    if isinstance(values, Ragged):
        return Ragged(decode_images(values.values, spec, rng=rng), values.row_splits)
    if getattr(getattr(values, "dtype", None), "kind", None) == "S":
        raise TypeError("numpy's S dtype drops trailing zeros. Pass a list or an object array.")
    files = np.asarray(values.numpy() if hasattr(values, "numpy") else values, object)
    for value in files.flat:
        if not isinstance(value, bytes):
            raise TypeError(
                f"decode_images takes image files as bytes, not {show(value)}. Pass an output of a "
                "batch, a Ragged for lists of different lengths, or Path(path).read_bytes()."
            )
    key = spec.key or _NAME
    schema = Schema.of({_NAME: spec})
    if schema.random_outputs and rng is None:
        raise ValueError(
            "this Image has a random crop or flip, so pass rng=. In a stream, use "
            "random_map(lambda batch, rng: fastrec.decode_images(..., rng=rng))."
        )
    labels = _core.Labels(0 if rng is None else int(np.random.default_rng(rng).integers(2**63)))
    stored = Schema.of({_NAME: Fixed("bytes", key=key)})
    records = tuple(_payloads(encode_batch({_NAME: files.ravel()}, stored)))
    try:
        batch, _ = _core.decode(records, schema.native, Options().skips(), (), labels)
    except _core.Fault as fault:
        error = Explainer([], schema, Options(), records=records).error(fault.args[0])
        if isinstance(error, SchemaError) and error.record is not None:
            place = list(map(int, np.unravel_index(error.record, files.shape or 1)))
            reason = str(error).partition(":")[2].replace(SKIP_ADVICE, _HOW_TO_SKIP)
            error.args = (f"{_NAME}{place}:{reason}",)
        raise error from None
    images = schema.finish(batch)[_NAME]
    return images.reshape(files.shape + images.shape[1:])


def _payloads(framed: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(framed):
        [size] = struct.unpack_from("<Q", framed, at)
        yield framed[at + 12 : at + 12 + size]
        at += size + 16
