"""Draws pictures as a contact sheet, with Pillow."""

from __future__ import annotations

import io
import warnings
import zlib

import numpy as np

from fastrec._base.errors import needs_extra
from fastrec._base.text import encode_key, printable
from fastrec._cli.pictures import Box, Picture
from fastrec._messages.image_headers import read_header

with needs_extra("images", "--images"):
    from PIL import Image, ImageDraw, ImageFont

MOST_TILES = 64
_COLUMNS = 8
_SIDE = 224  # Of the square that an image is fitted into.
_LINE = 13
_GAP = 8
_TILE = (_SIDE, _SIDE + 3 * _LINE + 3)

# Larger images are not decoded.
_MOST_PIXELS = 40_000_000
_LONGEST_SIDE = 65_535

_DARKEST_SHOWN = 32  # A grey PNG with no level this high is likely a mask, and would look black.
_PAPER, _INK, _RED, _PINK = "#eeeeee", "#111111", "#c00000", "#f6d5d5"
_BOX_COLOURS = ["#00e676", "#ffea00", "#00e5ff", "#ff80ff", "#ff9100", "#b0b0ff"]


class _NotShown(Exception):
    """Says why, in a few words."""


class Sheet:
    """Keeps a tile of each picture, never the picture itself."""

    def __init__(self) -> None:
        self.tiles: list[Image.Image] = []
        self.problems: list[tuple[int, str, str]] = []  # A record, a picture's name, and what.
        self._font = ImageFont.load_default()

    def add(self, picture: Picture) -> None:
        tile = Image.new("RGB", _TILE, _PAPER)
        problem, about = picture.problem, f"{len(picture.value):,} bytes"
        try:
            image, about = _thumbnail(picture)
        except _NotShown as reason:
            image, problem = _crossed_out(), str(reason)
        else:
            self._draw_boxes(image, picture.boxes)
        tile.paste(image, ((_SIDE - image.width) // 2, _SIDE - image.height))
        lines = [(picture.name, _INK), (f"record {picture.record:,}: {about}", _INK)]
        draw = ImageDraw.Draw(tile)
        for n, (text, colour) in enumerate([*lines, (problem, _RED)]):
            draw.text((0, _SIDE + 3 + n * _LINE), self._fit(text, _SIDE), colour, self._font)
        self.tiles.append(tile)
        if problem:
            self.problems.append((picture.record, picture.name, problem))

    def png(self) -> bytes:
        columns = min(len(self.tiles), _COLUMNS)
        rows = -(-len(self.tiles) // columns)
        across, down = _TILE[0] + _GAP, _TILE[1] + _GAP
        sheet = Image.new("RGB", (_GAP + columns * across, _GAP + rows * down), _PAPER)
        for n, tile in enumerate(self.tiles):
            sheet.paste(tile, (_GAP + n % columns * across, _GAP + n // columns * down))
        sheet.save(encoded := io.BytesIO(), "PNG")
        return encoded.getvalue()

    def _draw_boxes(self, image: Image.Image, boxes: list[Box]) -> None:
        draw = ImageDraw.Draw(image)
        scales = [image.width - 1, image.height - 1] * 2
        frames = [[round(c * s) for c, s in zip(box.corners, scales, strict=True)] for box in boxes]
        named = set()
        for box, frame in zip(boxes, frames, strict=True):
            text = self._fit(box.label, _SIDE // 2)
            width = int(self._font.getlength(text))
            left = max(0, min(frame[0], image.width - width - 1))
            top = frame[1] - _LINE if frame[1] >= _LINE else min(frame[3] + 1, image.height - _LINE)
            area = [left, top, left + width, top + _LINE]
            if box.label in named and any(_overlap(area, other) for other in frames):
                continue  # In a crowd, the colour must do.
            named.add(box.label)
            colour = _colour_of(box)
            draw.text((left, top), text, colour, self._font, stroke_width=1, stroke_fill=_INK)
        for box, frame in zip(boxes, frames, strict=True):  # Last, so that no label hides one.
            draw.rectangle(frame, outline=_colour_of(box))

    def _fit(self, text: str, width: int) -> str:
        """One line that the font can draw, cut at the front: keys tend to differ at the end."""
        shown = whole = printable(text[-100:]).encode("ascii", "backslashreplace").decode()
        while self._font.getlength(shown) > width:
            whole = whole[1:]
            shown = f"...{whole}"
        return shown


def _overlap(a: list[int], b: list[int]) -> bool:
    """Of two rectangles, each as left, top, right and bottom."""
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _colour_of(box: Box) -> str:
    return _BOX_COLOURS[zlib.crc32(encode_key(box.label)) % len(_BOX_COLOURS)]


def _thumbnail(picture: Picture) -> tuple[Image.Image, str]:
    """An RGB image that just fits a tile, and a few words about the original."""
    if picture.format is None:
        raise _NotShown("not an image")
    if header := read_header(picture.value):  # Pillow would refuse without giving the size.
        _check_size(header.height, header.width)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of odd metadata.
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            return _decode(picture.value, picture.format)
    except _NotShown:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _NotShown("too large to draw") from None
    except Exception:  # Pillow's decoders raise errors of many types.
        raise _NotShown(f"broken {picture.format}") from None


def _decode(value: bytes, format_: str) -> tuple[Image.Image, str]:
    image: Image.Image = Image.open(io.BytesIO(value), formats=[format_.upper()])
    _check_size(image.height, image.width)
    about = f"{format_}, {image.height} x {image.width}"
    scale = _SIDE / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    image.draft(None, size)
    if image.mode.startswith(("I", "F")) or (format_, image.mode) == ("PNG", "L"):
        levels = np.nan_to_num(np.asarray(image.resize(size, Image.Resampling.NEAREST), float))
        if image.mode != "L" or 0 < levels.max() < _DARKEST_SHOWN:
            bright = levels.clip(0) * 255 / (levels.max() or 1)
            return Image.fromarray(bright.astype(np.uint8)).convert("RGB"), f"{about}, rescaled"
    resample = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR
    return image.convert("RGB").resize(size, resample), about


def _check_size(height: int, width: int) -> None:
    if height * width > _MOST_PIXELS or max(height, width) > _LONGEST_SIDE:
        raise _NotShown(f"too large to draw: {height} x {width}")


def _crossed_out() -> Image.Image:
    image = Image.new("RGB", (_SIDE, _SIDE), _PINK)
    draw = ImageDraw.Draw(image)
    draw.line([0, 0, _SIDE, _SIDE], _RED, 2)
    draw.line([0, _SIDE, _SIDE, 0], _RED, 2)
    return image
