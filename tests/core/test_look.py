"""What `inspect` says of images, and the sheet that `head --images` draws."""

import io
import json
import random
import struct
import zlib

import numpy as np
import pytest
from click.testing import CliRunner
from support import example, feature_lists, floats, ints, run_python, strings, write

import fastrec
from fastrec._cli import main
from fastrec._messages.image_headers import read_header

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
WEBP = b"RIFF\x10\0\0\0WEBPVP8 \0\0\0\0"


def command(*arguments, status=0):
    result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def png(height=4, width=6, colour=RGB, depth=8):
    """A header, and too few pixels."""
    fields = struct.pack(">IIBB3x", width, height, depth, colour)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + fields, b"IDAT" + zlib.compress(b"\0")[:4])
    )


def jpeg(height=4, width=6, components=3, depth=8, marker=0xC0, before=b""):
    """A header alone."""
    frame = struct.pack(
        ">BBHBHHB", 0xFF, marker, 8 + 3 * components, depth, height, width, components
    )
    return b"\xff\xd8\xff\xfe\0\2" + before + frame + b"\1\x11\0" * components


def one_each(path, values, key="image"):
    return write(path, [example({key: strings(value)}) for value in values])


def images_of(path):
    return json.loads(command("inspect", "--json", path))["features"][0].get("images")


@pytest.mark.parametrize(
    ("values", "arguments"),
    [
        ([jpeg(), png()], ""),
        ([jpeg(), jpeg(height=5)], "(224, 224)"),
        ([jpeg(), jpeg(width=5)], "(224, 224)"),
        ([jpeg(components=1), png(colour=GREY, depth=1), png(colour=GREY_ALPHA)], "channels=1"),
        ([jpeg(components=1), jpeg(components=4), png(colour=RGBA)], ""),
        ([png(colour=PALETTE)], "channels=1"),
        (
            [png(colour=PALETTE), png(9, 9, PALETTE, 4)],
            '(224, 224), channels=1, resample="nearest"',
        ),
        ([png(colour=PALETTE), png(colour=GREY)], ""),
        ([png(colour=GREY, depth=16)], 'channels=1, dtype="uint16"'),
    ],
)
def test_the_offer_suits_the_images(path, values, arguments):
    output = command("inspect", one_each(path, values))
    assert f'"image": fastrec.Image({arguments}),' in output and "skip" not in output
    assert eval(output.partition("schema = ")[2]) == {"image": fastrec.Fixed("bytes")}


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([jpeg(), b"II*\0\1\0\1\0"], "TIFF"),
        ([jpeg(depth=12)], "12-bit JPEG"),
        ([jpeg(marker=0xC3)], "lossless"),
        ([png(), png(depth=16)], "depths"),
        ([png(), png(65_000, 65_000)], "pixels"),
    ],
)
def test_what_image_cannot_read_is_left_to_map(path, values, reason):
    found = images_of(one_each(path, values))
    assert found["spec"] is None
    assert reason in found["advice"][0] and "map" in found["advice"][0]
    assert "fastrec.Image" not in command("inspect", path)


@pytest.mark.parametrize("values", [[WEBP], [jpeg(), b"GIF89a\1\0\1\0"]])
def test_rare_formats_are_offered_a_size_and_pillow(path, values):
    found = images_of(one_each(path, values))
    assert found["spec"] == "fastrec.Image((224, 224))" and "Pillow" in found["advice"][0]


@pytest.mark.parametrize(
    "other", [example(image=strings(png(), png())), example(image=strings()), example(z=ints(1))]
)
def test_any_other_count_than_one_needs_repeated(path, other):
    write(path, [example(image=strings(png())), other])
    assert images_of(path)["spec"] == "fastrec.Repeated(fastrec.Image())"


def test_a_feature_list_is_told_from_the_feature_with_its_key(path):
    write(path, [example(a=strings(png())) + feature_lists(a=[strings(jpeg(8, 9))] * 2)])
    one, many = (f["images"] for f in json.loads(command("inspect", "--json", path))["features"])
    assert (one["formats"], one["spec"]) == ({"PNG": 1}, "fastrec.Image()")
    assert (many["formats"], many["heights"]) == ({"JPEG": 2}, [8, 8])
    assert many["spec"] == "fastrec.Sequence(fastrec.Image())"


def test_resizing_what_may_be_a_grey_mask_comes_with_advice(path):
    assert "nearest" in command("inspect", one_each(path, [png(colour=GREY), png(9, 9, GREY)]))
    assert "nearest" not in command("inspect", one_each(path, [png(), png(9, 9)]))


def test_bad_values_are_counted(path):
    wrong_crc = png()[:17] + b"\1" + png()[18:]
    broken = [jpeg()[:12], png()[:20], wrong_crc, jpeg(height=0), png(depth=3)]
    found = images_of(one_each(path, [jpeg(30, 20), png(10, 40, GREY), *broken, b"404", b""]))
    assert found["formats"] == {"JPEG": 1, "PNG": 1} and found["colours"] == {"RGB": 1, "grey": 1}
    assert (found["heights"], found["widths"]) == ([10, 30], [20, 40])
    assert (found["broken"], found["not_images"], found["has_empty"]) == (5, 1, True)
    output = command("inspect", path)
    assert "5 broken headers" in output and 'on_mismatch="skip"' in output
    assert images_of(one_each(path, broken))["spec"] is None


def test_an_array_that_starts_like_a_jpeg_is_no_image(path):
    assert images_of(one_each(path, [b"\xff\xd8\xff\0", b"\1\2\3\4", b"\4\3\2\1"])) is None


def test_a_sample_counts_each_image_once(path, monkeypatch):
    monkeypatch.setattr("fastrec._engine.inference.BUDGET_BYTES", 64 << 10)
    one_each(path, [png() + bytes(1000)] * 2000)
    found = json.loads(command("inspect", "--json", path))
    assert not found["complete"]
    assert found["features"][0]["images"]["formats"] == {"PNG": found["records"]}


def test_a_thumbnail_and_stray_bytes_come_before_the_frame():
    thumbnail = b"\xff\xe1" + struct.pack(">H", 2 + len(jpeg())) + jpeg()
    assert read_header(jpeg(70, 90, before=thumbnail + b"stray\xff\xff"))[1:3] == (70, 90)


def test_no_damage_to_a_header_raises():
    rng = random.Random(0)
    for value in (jpeg(), png()):
        for _ in range(2000):
            changed = bytearray(value[: rng.randint(1, len(value))])
            changed[rng.randrange(len(changed))] = rng.choice([0, 0xFF, rng.randrange(256)])
            header = read_header(bytes(changed))
            assert header is None or header.height * header.width > 0


def test_only_the_sheet_needs_pillow(path, tmp_path):
    code = "import sys; sys.modules['PIL'] = None; from fastrec._cli import main; main()"
    assert "fastrec.Image()" in run_python(code, "inspect", one_each(path, [png()])).stdout
    done = run_python(code, "head", "--images", tmp_path / "out.png", path, check=False)
    assert done.returncode == 2 and 'pip install ".[images]"' in done.stderr


@pytest.fixture
def pillow():
    return pytest.importorskip("PIL.Image")


@pytest.fixture
def encode(pillow):
    def encode(mode="RGB", colour=0, size=(56, 56), format="PNG", **options):
        pillow.new(mode, size, colour).save(file := io.BytesIO(), format, **options)
        return file.getvalue()

    return encode


@pytest.fixture
def draw(pillow, tmp_path):
    def draw(path, *options):
        output = tmp_path / "sheet.png"
        report = json.loads(command("head", "--json", "--images", output, *options, path))
        with pillow.open(output) as sheet:
            return np.asarray(sheet), report

    return draw


def tile(sheet, number):
    top, left = 8 + number // 8 * 274, 8 + number % 8 * 232
    return sheet[top : top + 224, left : left + 224]


def detection(image, label=b"", **corners):
    boxes = {f"image/object/bbox/{name}": values for name, values in corners.items()}
    labels = strings(label)
    return example({"image/encoded": strings(image), "image/object/class/text": labels, **boxes})


@pytest.mark.parametrize(
    ("mode", "options", "colour", "depth"),
    [
        ("L", {"format": "JPEG"}, "grey", 8),
        ("RGB", {"format": "JPEG", "progressive": True}, "RGB", 8),
        ("CMYK", {"format": "JPEG"}, "CMYK", 8),
        ("1", {}, "grey", 1),
        ("I;16", {}, "grey", 16),
        ("P", {"bits": 1}, "palette", 1),
        ("LA", {}, "grey with alpha", 8),
        ("RGBA", {}, "RGB with alpha", 8),
    ],
)
def test_headers_say_what_pillow_wrote(encode, mode, options, colour, depth):
    header = read_header(encode(mode, size=(300, 7), **options))
    assert header == (options.get("format", "PNG"), 7, 300, colour, depth)


def test_each_tile_shows_its_image(path, encode, draw):
    formats = ["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"]
    values = [encode(colour=(200, 40 * n, 0), format=name) for n, name in enumerate(formats)]
    values += [encode("CMYK", (255, 0, 0, 0), format="JPEG"), encode("L", 100)]
    values += [encode("L", 1), encode("I;16", 3000), encode("L", 0)]
    expected = [(200, 40 * n, 0) for n in range(6)] + [(0, 255, 255), 100, 255, 255, 0]
    sheet, report = draw(one_each(path, values))
    assert (report["tiles"], report["full"], report["problems"]) == (11, False, [])
    for number, colour in enumerate(expected):
        assert np.abs(tile(sheet, number).astype(int) - colour).max() <= 3, number


def test_a_box_is_drawn_where_it_belongs(path, encode, draw):
    box = {"xmin": floats(0.25), "xmax": floats(0.5), "ymin": floats(0.125), "ymax": floats(0.75)}
    sheet, _ = draw(write(path, [detection(encode(size=(448, 224)), **box)]))
    rows, columns = np.nonzero(tile(sheet, 0)[112:].any(axis=2))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (56, 112, 14, 83)


@pytest.mark.parametrize(
    ("xmax", "problem"),
    [
        (floats(300), "outside"),
        (floats(float("inf")), "outside"),
        (floats(float("nan")), "outside"),
        (floats(0.1), "inverted"),
        (floats(1, 1), "differ in length"),
        (strings(b"1"), "not floats"),
    ],
)
def test_wrong_boxes_are_reported(path, encode, draw, xmax, problem):
    box = {"xmin": floats(0.5), "xmax": xmax, "ymin": floats(0), "ymax": floats(1)}
    _, report = draw(write(path, [detection(encode(), b"\xff\n\xe7\x8c\xab" * 9999, **box)]))
    assert problem in report["problems"][0]["problem"]


def test_a_bad_image_gets_a_marked_tile(path, encode, draw, tmp_path):
    huge_gif = b"GIF89a" + b"\xff" * 4 + encode(format="GIF")[10:]
    huge = [png(65_000, 65_000), jpeg(9000, 9000), png(1, 10**7), huge_gif]
    values = [encode(), encode(format="JPEG")[:-20], png(), b"", *huge]
    sheet, report = draw(one_each(path, values, "\u009b[2J" + "\u732b" * 999))
    problems = [found["problem"].partition(":")[0] for found in report["problems"]]
    assert problems == ["broken JPEG", "broken PNG", "not an image", *["too large to draw"] * 4]
    assert [tuple(tile(sheet, n)[112, 112]) for n in range(8)] == [(0, 0, 0), *[(192, 0, 0)] * 7]
    output = command("head", "--images", tmp_path / "sheet.png", path)
    assert 'record 1, "\\x9b[2J' in output and len(output) < 1000


def test_a_sheet_is_bounded_and_spreads_over_a_list(path, encode, draw):
    frames = strings(*(encode(colour=(n, 0, 0)) for n in range(10)))
    sheet, report = draw(write(path, [example(frames=frames)] * 20))
    assert (sheet.shape, report["tiles"], report["full"]) == ((2200, 1864, 3), 64, True)
    assert [tile(sheet, n)[0, 0, 0] for n in range(5)] == [0, 3, 6, 9, 0]
    assert draw(path, "-n", 2)[1]["tiles"] == 8


def test_a_refused_sheet_changes_no_file(tmp_path, encode):
    data = one_each(tmp_path / "data.png", [encode()])
    other = one_each(tmp_path / "other.png", [b"raw pixels"], "image/encoded")
    (tmp_path / "link.png").symlink_to(data)
    (tmp_path / "folder.png").mkdir()
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}
    for output, source, message in [
        ("data.png", data, "one of FILES"),
        ("link.png", data, "one of FILES"),
        ("other.png", data, "is no PNG"),
        ("folder.png", data, "is no PNG"),
        ("train.tfrecord", data, "ends in .png"),
        ("absent/out.png", data, "absent/out.png: Its folder does not exist"),
        ("out.png", other, "no feature"),
    ]:
        assert message in command("head", "--images", tmp_path / output, source, status=2)
    assert {file: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()} == before
