"""Advice for those who did not write the schema, because `fastrec.tfds.load` did."""

from __future__ import annotations

import copy
from typing import Any

from fastrec import _core
from fastrec._base.text import quote
from fastrec._schema.columns import Schema
from fastrec._schema.images import FloatImage, Image
from fastrec._schema.specs import EncodedSpec, Spec

_EXAMPLE_SIZE = (224, 224)


def specs_to_pass(facts: _core.Mismatch, schema: Schema) -> str:
    """Lines to add to a mismatch's explanation, if its cure is a `specs=`."""
    if facts.cause != _core.MismatchCause.SHAPES_DIFFER or facts.column < 0:
        return ""
    column = schema.columns[facts.column]
    spec = column.spec
    cures: dict[str, Spec]
    if isinstance(spec, FloatImage):
        cures = {'pad them, and take the batch\'s .view("float32")': Image(channels=4, pad=0)}
    elif isinstance(spec, Image) and spec.size is None:
        alike: dict[str, Any] = {"channels": spec.channels, "dtype": spec.dtype, "flip": spec.flip}
        cures = {
            "resize them": Image(_EXAMPLE_SIZE, **alike),
            "pad them to the batch's largest": Image(**alike, pad=0),
        }
    elif isinstance(spec, EncodedSpec):
        padded = copy.copy(spec)
        padded.pad, padded.key = 0, None
        cures = {"pad them to the batch's largest": padded}
    else:
        return ""
    lines = [
        f"\n  specs={{{quote(column.name, 200)}: {cure._source('fastrec.')}}}  # to {purpose}"  # noqa: SLF001
        for purpose, cure in cures.items()
    ]
    return f"\nPass this to fastrec.tfds.load:{''.join(lines)}"
