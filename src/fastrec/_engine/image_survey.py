"""Sums up the images among the records that inference looks at."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from fastrec._base.text import decode_key
from fastrec._messages import contents
from fastrec._messages.image_headers import (
    IMAGE_FORMATS,
    JPEG_START,
    PNG_START,
    Header,
    read_header,
)
from fastrec._schema.dtypes import Kind


@dataclasses.dataclass(frozen=True)
class ImageSummary:
    """What was seen of one feature's images. Only JPEG and PNG headers are read."""

    formats: dict[str, int]  # Counts of values, as `colours` and `depths` are.
    heights: tuple[int, int] | None  # The lowest and the highest.
    widths: tuple[int, int] | None
    most_pixels: int
    colours: dict[str, int]
    depths: dict[int, int]
    broken: int  # Values that start as JPEG or PNG, and whose header is cut or wrong.
    not_images: int  # Other bytes values, unless empty, and lists of another kind.
    has_empty: bool
    one_per_record: bool


class ImageSurvey:
    """Adds headers to what the core's Survey knows."""

    def __init__(self) -> None:
        # By key, and whether it is a feature list.
        self._headers: defaultdict[tuple[str, bool], Counter[Header]] = defaultdict(Counter)

    def add(self, records: Iterable[bytes]) -> None:
        for record in records:
            if JPEG_START not in record and PNG_START not in record:
                continue  # Far quicker than parsing it.
            for feature in contents.parse(record) or []:
                for value in feature.strings():
                    if header := read_header(value):
                        self._headers[feature.key, feature.is_list][header] += 1

    def summary(self, tally: dict[str, Any], examples: int) -> ImageSummary | None:
        """`tally` is the Survey's, of the same `examples` records. None if it is not of images."""
        headers = self._headers[decode_key(tally["key"]), tally["is_list"]]
        starts = Counter({name: number for name, (number, _) in tally["formats"].items()})
        images = sum(starts[name] for name in IMAGE_FORMATS)
        if not headers and 2 * images <= starts.total():
            return None  # Now and then an array starts like an image.
        formats = Counter({n: starts[n] for n in IMAGE_FORMATS if n not in ("JPEG", "PNG")})
        colours: Counter[str] = Counter()
        depths: Counter[int] = Counter()
        for header, number in headers.items():
            formats[header.format] += number
            colours[header.colour] += number
            depths[header.depth] += number
        other_lists = sum(tally["lists"]) - tally["lists"][Kind.BYTES]
        return ImageSummary(
            formats=dict((+formats).most_common()),
            heights=_bounds([header.height for header in headers]),
            widths=_bounds([header.width for header in headers]),
            most_pixels=max((header.height * header.width for header in headers), default=0),
            colours=dict(colours.most_common()),
            depths=dict(depths.most_common()),
            broken=images - formats.total(),
            not_images=starts.total() - images + other_lists,
            has_empty=tally["sizes"][0] == 0,
            one_per_record=(
                not tally["is_list"] and tally["counts"] == (1, 1) and tally["records"] == examples
            ),
        )


def _bounds(numbers: list[int]) -> tuple[int, int] | None:
    return (min(numbers), max(numbers)) if numbers else None
