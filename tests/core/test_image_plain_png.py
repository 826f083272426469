"""The fast path for plain PNGs gives the pixels and the errors that libpng gives."""

import zlib

import numpy as np
import pytest
from support import example, flipped, strings
from support.images import chunk, photo, pixels_of
from support.pngs import compressed, filtered, header, png_of

import fastrec
from fastrec import CenterCrop, Image, SchemaError

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
EXTRAS = [b"", chunk(b"tEXt", b"a\0b"), chunk(b"gAMA", b"\0\0\0\x09") + chunk(b"prVt", b"")]
SPECS = [
    *(Image(channels=n, dtype=dtype) for n in MODES for dtype in ("uint8", "uint16")),
    *(Image((7, 9), channels=n, crop=CenterCrop(part)) for n in MODES for part in (0.2, 0.9)),
    Image((20, 3), resample="nearest"),
]


def outcome(file, spec):
    """The pixels, or what was wrong."""
    try:
        return fastrec.decode([example(x=strings(file))], {"x": spec})["x"].tobytes()
    except SchemaError as error:
        return str(error)


def by_libpng(file, spec):
    """A suggested palette changes no pixel, but the fast path leaves it alone."""
    return outcome(file[:33] + chunk(b"PLTE", bytes(3)) + file[33:], spec)


def pick(random, choices):
    return choices[random.integers(len(choices))]


def random_pixels(random, longest):
    shape = height, width, channels = *random.integers(1, longest, 2), random.integers(1, 5)
    makers = [
        lambda: photo(height, width, random.integers(99), channels),
        lambda: random.integers(0, 256, shape),
        lambda: random.integers(-2, 3, shape),  # Ties and wrapping.
        lambda: random.geometric(0.3, shape) * random.geometric(0.8, shape),  # Long codes.
        lambda: np.resize(random.integers(0, 256, random.integers(1, 20)), shape),  # Overlaps.
    ]
    return pick(random, makers)().astype(np.uint8)


def random_rows(random, pixels):
    return filtered(pixels, random.integers(0, pick(random, [1, 5, 5]), len(pixels)))


def random_stream(random, rows):
    level, strategy, memory = pick(random, [0, 1, 6, 9]), random.integers(5), random.integers(1, 10)
    return compressed(rows, level, strategy, memory, pick(random, [0, random.integers(len(rows))]))


def test_sound_files_equal_pillow_and_libpng():
    random = np.random.default_rng(0)
    for case in range(400):
        pixels = random_pixels(random, pick(random, [4, 40, 40, 160]))
        stream = random_stream(random, random_rows(random, pixels))
        chunks = header(*pixels.shape) + pick(random, EXTRAS)
        file = png_of(chunks, stream, pick(random, [1 + len(stream) // 50, 8192, 1 << 20]))
        assert outcome(file, Image(channels=pixels.shape[2])) == pixels.tobytes(), case
        channels, spec = pick(random, list(MODES)), pick(random, SPECS)
        expected = pixels_of(file, MODES[channels]).tobytes()
        assert outcome(file, Image(channels=channels)) == expected, case
        assert outcome(file, spec) == by_libpng(file, spec), case


def test_damaged_files_fare_as_in_libpng():
    random = np.random.default_rng(1)

    def damaged(data):
        at = random.integers(len(data))
        bit = random.integers(8 * min(len(data), pick(random, [40, 1 << 20])))
        return pick(random, [flipped(data, bit), data[: at + 1], data[:-1], data + data[at:]])

    refused = 0
    for case in range(1200):
        pixels, layer = random_pixels(random, 24), case % 3
        rows = random_rows(random, pixels)
        stream = random_stream(random, damaged(rows) if layer == 0 else rows)
        stream = damaged(stream) if layer == 1 else stream
        file = png_of(
            header(*pixels.shape) + pick(random, EXTRAS), stream, pick(random, [50, 8192])
        )
        file = file[:33] + damaged(file[33:]) if layer == 2 else file
        spec = pick(random, SPECS)
        result = outcome(file, spec)
        assert result == by_libpng(file, spec), case
        refused += isinstance(result, str)
    assert 400 < refused < 1100


PIXELS = np.tile(photo(4, 40), (3, 1, 1))
ROWS, HEADER = filtered(PIXELS, [0] * 12), header(*PIXELS.shape)
STREAM = compressed(ROWS)
# One grey row of 258 zeros, by a fixed block: a zero, and then a match under the invalid code 286.
INVALID_LENGTH = bytes.fromhex("789c 63180300") + zlib.adler32(bytes(259)).to_bytes(4, "big")
BROKEN = {
    "filter": (png_of(HEADER, compressed(b"\5" + ROWS[1:])), "filter"),
    "adler": (png_of(HEADER, flipped(STREAM, 8 * len(STREAM) - 1)), "data check|ADLER32"),
    "header crc": (png_of(HEADER[:-1] + b"?", STREAM), "IHDR: CRC"),
    "pixels crc": (png_of(HEADER, STREAM)[:-16] + bytes(4) + chunk(b"IEND", b""), "IDAT: CRC"),
    "row short": (png_of(HEADER, compressed(ROWS[:-1])), "Not enough"),
    "match beyond the header's limit": (png_of(HEADER, b"\x08\x1d" + STREAM[2:]), "too far back"),
    "length code": (png_of(header(1, 258, 1), INVALID_LENGTH), "invalid literal/length"),
    "critical chunk": (png_of(HEADER + chunk(b"NEWS", b""), STREAM), "NEWS"),
    "chunk name": (png_of(HEADER + chunk(b"a1Cd", b""), STREAM), "chunk|header"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_each_check_is_made(name):
    file, message = BROKEN[name]
    with pytest.raises(SchemaError, match=f"PNG is cut or broken(?s:.*)({message})"):
        fastrec.decode([example(x=strings(file))], {"x": Image()})


def test_a_transparent_colour_becomes_alpha():
    file = png_of(HEADER + chunk(b"tRNS", PIXELS[0, 0].astype(">u2").tobytes()), STREAM)
    expected = pixels_of(file, "RGBA")
    assert expected[0, 0, 3] == 0
    assert outcome(file, Image(channels=4)) == expected.tobytes()


@pytest.mark.parametrize("height", [1024, 1025])
def test_either_side_of_the_size_limit(height):
    pixels = np.resize(photo(8, 1365), (height, 1365, 3))
    rows = np.pad(pixels.reshape(height, -1), [(0, 0), (1, 0)]).tobytes()
    assert outcome(png_of(header(*pixels.shape), compressed(rows, 1)), Image()) == pixels.tobytes()
