"""Finds the images in records, and the boxes that belong on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fastrec._base.text import decode_key
from fastrec._messages import contents
from fastrec._messages.image_headers import IMAGE_FORMATS
from fastrec._schema.dtypes import Kind

MOST_PER_FEATURE = 4
MOST_BOXES = 100

# The keys of TensorFlow's Object Detection API.
_IMAGE = "image/encoded"
_CORNERS = [f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
_CLASSES = ["image/object/class/text", "image/object/class/label"]

_ROUNDING = 0.001  # How far a corner may lie outside the image without remark.


class Box(NamedTuple):
    corners: list[float]  # Left, top, right and bottom, from 0 to 1.
    label: str


class Picture(NamedTuple):
    """One value of a feature that holds images."""

    record: int
    name: str  # The key, and in a list the index.
    value: bytes
    format: str | None  # None if it is no image.
    boxes: list[Box]
    problem: str  # What is wrong with the boxes, if anything.


def pictures_in(payloads: Iterable[bytes], first: int = 0) -> Iterator[Picture]:
    image_keys = {_IMAGE}  # Under these, a value that is no image is worth showing too.
    for record, payload in enumerate(payloads, first):
        features = contents.parse(payload) or []
        for feature in features:
            values = feature.strings()
            if any(map(_format_of, values)):
                image_keys.add(feature.key)
            if feature.key not in image_keys:
                continue
            boxed = feature.key == _IMAGE and len(values) == 1
            boxes, problem = _boxes(features) if boxed else ([], "")
            for n in _spread(len(values)):
                name = f"{feature.key}[{n}]" if len(values) > 1 else feature.key
                yield Picture(record, name, values[n], _format_of(values[n]), boxes, problem)


def _format_of(value: bytes) -> str | None:
    name = contents.encoding_of(value)
    return name if name in IMAGE_FORMATS else None


def _spread(length: int) -> list[int]:
    """A few indices of a list, from its first to its last."""
    shown = min(length, MOST_PER_FEATURE)
    return [n * (length - 1) // max(shown - 1, 1) for n in range(shown)]


def _boxes(features: list[contents.Feature]) -> tuple[list[Box], str]:
    """The boxes that can be drawn, and what is wrong, if anything."""
    lists = {feature.key: feature.timesteps[0] for feature in features if not feature.is_list}
    corners = [lists.get(key, (Kind.NONE, [])) for key in _CORNERS]
    total = max(len(values) for _, values in corners)
    if any(len(values) != total for _, values in corners):
        return [], "no boxes: their four lists differ in length"
    if total and any(kind != Kind.FLOAT for kind, _ in corners):
        return [], "no boxes: their corners are not floats"
    classes = [lists[key][1] for key in _CLASSES if key in lists and len(lists[key][1]) == total]
    boxes, wrong = [], 0
    for n in range(min(total, MOST_BOXES)):
        left, top, right, bottom = given = [float(values[n]) for _, values in corners]
        wrong += not (_is_span(left, right) and _is_span(top, bottom))
        if left <= right and top <= bottom:  # So none is NaN.
            label = next(filter(None, (_label(values[n]) for values in classes)), "")
            boxes.append(Box([min(max(corner, 0), 1) for corner in given], label))
    if wrong:
        return boxes, f"boxes inverted or outside 0 to 1: {wrong} of {total:,}"
    return boxes, f"only the first {MOST_BOXES} of {total:,} boxes" if total > MOST_BOXES else ""


def _is_span(low: float, high: float) -> bool:
    return -_ROUNDING <= low <= high <= 1 + _ROUNDING


def _label(value: Any) -> str:
    return decode_key(value[:100]) if isinstance(value, bytes) else str(value)
