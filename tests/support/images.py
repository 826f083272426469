"""Images for tests, made with Pillow or by hand."""

import io
import struct
import zlib

import numpy as np
import pytest

from fastrec import _core

from . import example, ints, strings, write

if not _core.HAS_IMAGES:
    pytest.skip("fastrec was built without libjpeg-turbo and libpng", allow_module_level=True)
Pillow = pytest.importorskip("PIL.Image")


def photo(height, width, seed=0, channels=3):
    """Smooth shapes with a little grain."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 256, (channels, height // 12 + 2, width // 12 + 2), np.uint8)
    planes = [Pillow.fromarray(p).resize((width, height), Pillow.BICUBIC) for p in coarse]
    grain = random.integers(-6, 7, (height, width, channels))
    return np.clip(np.stack(planes, -1) + grain, 0, 255).astype(np.uint8)


def encoded(pixels, kind="PNG", mode=None, **options):
    image = pixels if isinstance(pixels, Pillow.Image) else Pillow.fromarray(pixels)
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def opened(file, mode="RGB"):
    return Pillow.open(io.BytesIO(file)).convert(mode)


def pixels_of(file, mode="RGB"):
    return np.atleast_3d(np.asarray(opened(file, mode)))


def palette_png(indices, **options):
    image = Pillow.fromarray(indices.astype(np.uint8))
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return encoded(image, **options)


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def handmade_png(pixels, interlaced=False, claims=None):
    """What Pillow cannot write: colour of 16 bits, interlacing, and a header that lies."""
    height, width = claims or pixels.shape[:2]
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]]
    header = struct.pack(">II5B", width, height, 8 * pixels.itemsize, colour, 0, 0, interlaced)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    passes = [*adam7, (1, 2, 0, 1)] if interlaced else [(0, 1, 0, 1)]
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    rows = [row for y, down, x, across in passes for row in stored[y::down, x::across] if row.size]
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def write_images(path, files, compression="none", first=0):
    records = (example(id=ints(n), image=strings(file)) for n, file in enumerate(files, first))
    return write(path, records, compression)
