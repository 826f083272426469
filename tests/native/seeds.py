"""Writes a starting corpus for each fuzzer into the given folder."""

import struct
import sys
import zlib
from pathlib import Path

import PIL.Image

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import example, feature_lists, field, floats, ints, strings
from support.images import encoded, handmade_png, photo
from support.pngs import filtered, header, png_of


def tensor(code, sizes, values):
    shape = b"".join(field(2, bytes([8, size])) for size in sizes)
    return bytes([8, code]) + field(2, shape) + values


tensors = [
    tensor(1, [2], field(4, bytes(8))),
    tensor(9, [], field(10, b"\x05")),
    tensor(7, [2], field(8, b"a") + field(8, b"")),
    tensor(7, [2, 1], field(4, b"\x01\x00a")),
    tensor(19, [2, 2], b"\x68\x01"),
]


def columns_program(closed, columns, edit, before):
    """For fuzz_columns.cc: records that fit, then some after one edit, then some that fit again."""
    write, reset = bytes(3), bytes([12, 0, 0])
    schema = bytes([closed, len(columns) - 1, *(byte for column in columns for byte in column)])
    return schema + bytes([0, 0, before - 1]) + bytes(edit) + write * 2 + reset + write * 5


# Each column is (key, form), as fuzz_columns.cc numbers them. 128 more gives the form a default.
schemas = [
    [(0, 0), (1, 0), (2, 0), (3, 1)],  # Shortcuts, with the shortest keys.
    [(5, 128), (6, 128), (7, 129), (8, 129)],  # With keys around 8 bytes, and defaults.
    [(9, 130), (10, 130), (11, 130), (12, 130)],  # With keys around 16 bytes.
    [(10, 0), (13, 0), (14, 128), (15, 128), (16, 1), (17, 1)],  # With long keys.
    [(0, 4), (4, 8), (5, 5), (6, 10), (10, 3), (11, 7), (12, 11), (1, 6)],  # Mixed with others.
    [(0, 0), (1, 1), (0, 136), (1, 11)],  # With keys that two columns read.
    [(18, 128), (19, 129), (20, 10), (14, 12)],  # With the longest keys that are read columnwise.
]
edits = [(edit, target, 1 + 2 * edit + target) for edit in range(1, 12) for target in (0, 1, 2)]
edits += [(3, target, target + 1) for target in range(3)]  # Swaps of neighbours.
features = [
    ints(1),
    ints(300, -1),
    floats(1),
    floats(1, 2),
    strings(bytes(8)),
    *map(strings, tensors),
]
records = [example(a=feature, b=ints(2)) + feature_lists(a=[feature] * 3) for feature in features]
composites = [
    example(cell) + feature_lists(**{key: [feature] * 2 for key, feature in cell.items()})
    for values in (ints(5, 6), strings(b"x", b"y"), strings(zlib.compress(bytes(40))))
    for cuts in (ints(2), ints(1, 1), ints(0, 2), ints(2, 0))
    for outer in (ints(2), ints(1, 0))
    for cell in [{"a": values, "b": cuts, "c": outer}]
]
index = struct.pack("<8sII4Q", b"FRECIDX\n", 1, 0, 4, 0, 1, 1) + struct.pack(
    "<4Q5I", 1, 0, 20, 0, 0, 20, 40, 60, 80
)


def image(mode, kind, **options):
    gradient = PIL.Image.linear_gradient("L").rotate(30).resize((35, 19))
    return encoded(gradient, kind, mode, **options)


images = [
    *(image(mode, "JPEG", optimize=True) for mode in ("L", "RGB", "CMYK")),
    image("RGB", "JPEG", progressive=True),
    image("RGB", "JPEG", subsampling=1, restart_marker_blocks=2),
    *(image(mode, "PNG") for mode in ("1", "L", "LA", "RGB", "RGBA", "I;16")),
    image("P", "PNG", transparency=0),
    handmade_png(photo(9, 11), interlaced=True),
    handmade_png(photo(5, 7, channels=4).astype("u2")),
    *(
        png_of(header(5, 4, n), zlib.compress(filtered(photo(5, 4, 0, n), range(5))), 40)
        for n in (1, 2, 3, 4)
    ),
]
corpora = {
    "framing": [
        b"\x02\x10" + b"\x04\x03abc" * 3 + b"\x00\x00\x01\x40\x04\x00",
        b"\x01\x00\x04\x01a\x03\x02",
    ],
    "example": [struct.pack("<H", schema) + records[schema % 10] for schema in range(444)]
    + [struct.pack("<H", schema) + record for schema in range(34) for record in composites],
    "columns": [
        columns_program(closed, schema, edit, before)
        for closed, before in [(0, 2), (1, 2), (0, 9), (1, 17)]
        for schema in schemas
        for edit in edits
    ],
    "tensor": tensors,
    "image": [
        bytes([form, side, side + form % 3, form]) + file
        for file in images
        for form in range(0, 256, 13)
        for side in (0, 1, 6, 38)
    ],
    "jpeg": [
        bytes([window]) + encoded(picture, "JPEG", mode, subsampling=subsampling, **options)
        for window in (1, 3)
        for picture in (photo(19, 35), photo(70, 90))
        for mode, subsampling in [("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2)]
        for options in [{"optimize": True}, {"restart_marker_blocks": 5}, {"quality": 93}]
    ],
    "index": [index + b"s"],
    "values": [
        bytes([key, form, 1, 40, 0, 1, 200, 9 * form, 0, 1]) + record
        for record in [
            example(a=floats(*range(200)), b=ints(*range(0, 9000, 30)), c=strings(bytes(4200))),
            example(a=strings(*[b"x" * 90] * 9)) + feature_lists(b=[ints(1, 2)] * 90),
        ]
        for key in range(3)
        for form in range(6)
    ],
}
for name, seeds in corpora.items():
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
