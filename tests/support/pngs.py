"""The parts of an 8-bit PNG, to be put together in ways that no encoder offers."""

import struct
import zlib

import numpy as np

from .images import chunk


def header(height, width, channels):
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    return chunk(b"IHDR", struct.pack(">II5B", width, height, 8, colour, 0, 0, 0))


def filtered(pixels, filters):
    """The rows as they are stored, each under its own filter."""
    padded = np.pad(pixels.astype(int), [(1, 0), (1, 0), (0, 0)])
    left, above, corner = near = np.stack([padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]])
    paeth = np.choose(abs(left + above - corner - near).argmin(0), near)
    guesses = [0 * left, left, above, (left + above) // 2, paeth]
    return b"".join(
        bytes([kind]) + (pixels[row] - guesses[kind][row]).astype(np.uint8).tobytes()
        for row, kind in enumerate(filters)
    )


def compressed(data, level=6, strategy=zlib.Z_DEFAULT_STRATEGY, memory=8, flush_at=0):
    deflate = zlib.compressobj(level, zlib.DEFLATED, 15, memory, strategy)
    start = (
        deflate.compress(data[:flush_at]) + deflate.flush(zlib.Z_SYNC_FLUSH) if flush_at else b""
    )
    return start + deflate.compress(data[flush_at:]) + deflate.flush()


def png_of(chunks, stream, chunk_size=8192):
    """`chunks` are those before the pixels."""
    parts = (stream[at : at + chunk_size] for at in range(0, len(stream), chunk_size))
    pixels = b"".join(chunk(b"IDAT", part) for part in parts)
    return b"\x89PNG\r\n\x1a\n" + chunks + pixels + chunk(b"IEND", b"")
