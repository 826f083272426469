"""Pairs the masks of a schema with their images, so that both show one window."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from fastrec._base.text import quote
from fastrec._schema.column import Column
from fastrec._schema.images import CenterCrop, Image, Letterbox

_MASK_WORD = re.compile(r"(?<![a-z])(masks?|seg|segmentation|labels?)(?![a-z])", re.IGNORECASE)


def with_masks_paired(columns: Sequence[Column]) -> list[Column]:
    """Fills in what columns know of masks. Raises if a mask cannot show its image's window."""
    images = {at: column for at, column in enumerate(columns) if isinstance(column.spec, Image)}
    among_images = len({column.key for column in images.values()}) > 1
    paired = list(columns)
    for at, column in images.items():
        mask_of = _images_of(column, images)
        paired[at] = dataclasses.replace(
            column, mask_of=mask_of, among_images=among_images, named_mask=_is_named_mask(column)
        )
    return paired


def _images_of(mask: Column, images: dict[int, Column]) -> tuple[int, ...]:
    """The least mask-like outputs of a view are its pictures. Any other must match one of them."""
    view = {at: column for at, column in images.items() if column.spec.view == mask.spec.view}
    least = min(_mask_likeness(column) for column in view.values())
    pictures = {at: column for at, column in view.items() if _mask_likeness(column) == least}
    if _mask_likeness(mask) == least:
        return ()
    if mask.spec.resample != "nearest" and any(p.key == mask.key for p in pictures.values()):
        return ()  # The same picture once more, in grey.
    alike = tuple(at for at, p in pictures.items() if _window(p.spec) == _window(mask.spec))
    if not alike:
        picture = next(iter(pictures.values()))
        unused_view = 1 + max(column.spec.view for column in images.values())
        raise ValueError(
            f"{quote(mask.name)} would show another window than {quote(picture.name)}: they are "
            f"{mask.spec!r} and {picture.spec!r}.\nIf it is that image's mask or depth map, give "
            "both the same crop and flip, and with a CenterCrop or a Letterbox sizes of the same "
            "proportions. If their windows are meant to differ, give one of them "
            f"view={unused_view}."
        )
    return alike


def _mask_likeness(column: Column) -> int:
    """A name or one channel suggests a mask, and so do samples that are never blended."""
    spec: Image = column.spec
    if spec.resample == "nearest":
        return 3 if spec.channels == 1 else 2
    if spec.channels != 1:
        return int(_is_named_mask(column))
    return 1 if spec.size and spec.resample != "none" else 2


def _is_named_mask(column: Column) -> bool:
    return any(_MASK_WORD.search(name) for name in (column.name, column.feature))


def _window(spec: Image) -> tuple[object, ...]:
    """All that a spec's windows depend on."""
    proportions = None
    if spec.size and isinstance(spec.crop, CenterCrop | Letterbox):
        proportions = spec.size[0] / spec.size[1]
    crop = Letterbox() if isinstance(spec.crop, Letterbox) else spec.crop  # Its fill may differ.
    return crop, spec.flip, proportions
