"""What a JPEG or PNG value says of itself, read without decoding it."""

from __future__ import annotations

import re
import struct
import zlib
from typing import NamedTuple

IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "WebP", "BMP", "TIFF")  # As `_core.file_format` names them.
JPEG_START = b"\xff\xd8\xff"
PNG_START = b"\x89PNG\r\n"

# The signature, then the IHDR chunk: its length, name, fields and CRC.
_PNG = struct.Struct(">16sIIBB3xI")
_PNG_PREFIX = PNG_START + b"\x1a\n\0\0\0\x0dIHDR"
_PNG_COLOURS = {  # For each colour type, its name and the depths that it may have.
    0: ("grey", (1, 2, 4, 8, 16)),
    2: ("RGB", (8, 16)),
    3: ("palette", (1, 2, 4, 8)),
    4: ("grey with alpha", (8, 16)),
    6: ("RGB with alpha", (8, 16)),
}

# A marker that a length follows. Searching passes over stray bytes, as libjpeg does.
_JPEG_SEGMENT = re.compile(rb"\xff([^\x00\x01\xd0-\xd7\xff])(..)", re.DOTALL)
_JPEG_FRAME = struct.Struct(">BHHB")
_JPEG_COLOURS = {1: "grey", 3: "RGB", 4: "CMYK"}
_COMMON_FRAMES = b"\xc0\xc1\xc2\xc9\xca"  # Sequential and progressive.
_RARE_FRAMES = b"\xc3\xc5\xc6\xc7\xcb\xcd\xce\xcf"  # Lossless and hierarchical.
_NOT_BEFORE_A_FRAME = b"\xd8\xd9\xda"  # The start of an image, its end, and the start of a scan.


class Header(NamedTuple):
    format: str  # "JPEG", "PNG", or a rare sort of JPEG, such as "12-bit JPEG".
    height: int
    width: int
    colour: str
    depth: int  # Bits in a sample.


def read_header(value: bytes) -> Header | None:
    """None if the value is neither JPEG nor PNG, or its header is cut or broken."""
    try:
        header = _jpeg_header(value) if value.startswith(JPEG_START) else _png_header(value)
    except struct.error:
        return None
    return header if header and header.height and header.width else None


def _png_header(value: bytes) -> Header | None:
    prefix, width, height, depth, colour_type, crc = _PNG.unpack_from(value)
    colour, depths = _PNG_COLOURS.get(colour_type, ("", ()))
    if prefix != _PNG_PREFIX or depth not in depths or crc != zlib.crc32(value[12:29]):
        return None
    return Header("PNG", height, width, colour, depth)


def _jpeg_header(value: bytes) -> Header | None:
    offset = 2
    while (segment := _JPEG_SEGMENT.search(value, offset)) is not None:
        marker, length = segment[1], int.from_bytes(segment[2], "big")
        if marker in _NOT_BEFORE_A_FRAME:
            break
        if marker in _COMMON_FRAMES + _RARE_FRAMES:
            depth, height, width, components = _JPEG_FRAME.unpack_from(value, segment.end())
            if components not in _JPEG_COLOURS or length != 8 + 3 * components:
                break
            if marker in _RARE_FRAMES:
                name = "lossless or hierarchical JPEG"
            elif depth in (8, 12):
                name = "JPEG" if depth == 8 else "12-bit JPEG"
            else:
                break
            return Header(name, height, width, _JPEG_COLOURS[components], depth)
        offset = segment.start(2) + max(length, 2)  # Past any thumbnail, which has its own frame.
    return None
