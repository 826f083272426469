"""Advice for those who did not write the schema, because `fastrec.tfds.load` did."""

from __future__ import annotations

from fastrec import _core
from fastrec._base.text import quote
from fastrec._schema.columns import Schema
from fastrec._schema.images import FloatImage, Image
from fastrec._schema.specs import EncodedSpec, Spec, changed

_EXAMPLE_SIZE = (224, 224)
_PAD = "pad them to the batch's largest"


def specs_to_pass(facts: _core.Mismatch, schema: Schema) -> str:
    """Lines to add to a mismatch's explanation, if its cure is a `specs=`."""
    if facts.column < 0:
        return ""
    column = schema.columns[facts.column]
    lines = [
        f"\n  specs={{{quote(column.name, 200)}: {changed(cure, key=None)._source('fastrec.')}}}"  # noqa: SLF001
        f"  # to {purpose}"
        for purpose, cure in _cures(facts, column.spec).items()
    ]
    return f"\nPass this to fastrec.tfds.load:{''.join(lines)}" if lines else ""


def _cures(facts: _core.Mismatch, spec: Spec) -> dict[str, Spec]:
    """Specs by what they do."""
    shapes_differ = facts.cause == _core.MismatchCause.SHAPES_DIFFER
    if isinstance(spec, FloatImage) and shapes_differ:
        return {'pad them, and take the batch\'s .view("float32")': Image(channels=4, pad=0)}
    if isinstance(spec, EncodedSpec) and shapes_differ:
        return {_PAD: changed(spec, pad=0)}
    if type(spec) is not Image:
        return {}
    if facts.cause == _core.MismatchCause.NOT_AN_IMAGE and not facts.found:
        size, channels = spec.size or _EXAMPLE_SIZE, spec.channels or 3
        filled = changed(spec, size=size, channels=channels, pad=None, default=0)
        return {"fill those that are empty": filled}
    if not shapes_differ:
        return {}
    channels = max(facts.shape[2], facts.shape[5])
    if spec.size:
        return {"give all the same channels": changed(spec, channels=channels)}
    resized = changed(spec, size=_EXAMPLE_SIZE, channels=channels)
    purpose = "resize them"
    if channels == 1 and spec.resample is None:  # The feature does not say what it holds.
        resized.resample, purpose = "nearest", 'resize masks. Pictures take "bilinear"'
    return {purpose: resized, _PAD: changed(spec, channels=channels, pad=0)}
