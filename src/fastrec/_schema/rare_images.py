"""BMP, GIF and WebP, which Pillow decodes for the core's threads."""

from __future__ import annotations

import io
from typing import Any

from fastrec import _core

RARE_FORMATS = ("BMP", "GIF", "WebP")
Refusal = tuple[_core.MismatchCause, list[int], str]  # With the mismatch's shape and detail.


def as_png(value: bytes, keeps_palette: bool) -> bytes | Refusal:
    """An uncompressed PNG of the same pixels, to which all rules for PNGs then apply."""
    try:
        from PIL.BmpImagePlugin import BmpImageFile
        from PIL.GifImagePlugin import GifImageFile
        from PIL.WebPImagePlugin import SUPPORTED, WebPImageFile
    except ImportError:
        return _core.MismatchCause.NEEDS_PILLOW, [], ""
    if value[:1] == b"R" and not SUPPORTED:
        return _core.MismatchCause.NEEDS_PILLOW, [], ""
    opener: Any = {b"B": BmpImageFile, b"G": GifImageFile, b"R": WebPImageFile}[value[:1]]
    try:
        # Unlike Image.open, this leaves the limit on pixels to us.
        with opener(io.BytesIO(value)) as image:
            width, height = image.size
            if height * width > _core.MOST_PIXELS or max(height, width) > _core.LONGEST_SIDE:
                return _core.MismatchCause.IMAGE_TOO_LARGE, [height, width], ""
            if getattr(image, "is_animated", False):
                return _core.MismatchCause.ANIMATED, [], ""
            colours = "RGBA" if "transparency" in image.info else "RGB"
            pixels = image if keeps_palette or image.mode != "P" else image.convert(colours)
            pixels.save(png := io.BytesIO(), "PNG", compress_level=0)
    except MemoryError:
        raise
    except Exception as error:  # Pillow has no one class for broken files.
        return _core.MismatchCause.BROKEN_IMAGE, [], str(error) or type(error).__name__
    return png.getvalue()
