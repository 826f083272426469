"""Filters, central crops, letterboxes, rare formats and decode_images, against Pillow."""

import io
import sys

import numpy as np
import pytest
from support import IDS, example, flat, quietly, run_python, strings, write
from support.images import Pillow, encoded, palette_png, photo, pixels_of, write_images

import fastrec
from fastrec import (
    CenterCrop,
    Geometry,
    Image,
    Letterbox,
    RandomResizedCrop,
    Reader,
    SchemaError,
    decode_images,
)

FILTERS = {"bilinear": Pillow.BILINEAR, "bicubic": Pillow.BICUBIC, "lanczos": Pillow.LANCZOS}
NOISE = np.random.default_rng(0).integers(0, 2, (75, 103, 3), np.uint8) * 255
RARE = {"BMP": {}, "GIF": {}, "WebP": {"lossless": True}}


def gap(ours, image):
    return np.abs(ours.astype(int) - np.atleast_3d(image)).max()


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize("size", [(1, 1), (9, 200), (40, 50), (75, 31), (74, 104), (300, 333)])
def test_each_filter_is_within_two_levels_of_pillow_on_hard_edges(resample, size):
    theirs = Pillow.fromarray(NOISE)
    for height in len(NOISE), size[0]:  # In one call, a recent Pillow may start with either.
        theirs = theirs.resize((size[1], height), FILTERS[resample])
    assert gap(decode_images(encoded(NOISE), Image(size, resample=resample)), theirs) <= 2


@pytest.mark.parametrize("resample", ["bicubic", "lanczos"])
def test_sixteen_bits_are_clamped_where_a_filter_overshoots(resample):
    step = np.repeat(np.array([[0, 65535]], np.uint16), 8, 1)
    ours = decode_images(
        encoded(step), Image((1, 50), channels=1, dtype="uint16", resample=resample)
    )
    theirs = Pillow.fromarray(step.astype("f4")).resize((50, 1), FILTERS[resample])
    assert gap(ours, np.clip(theirs, 0, 65535)) <= 8


def resized_and_cropped(pixels, short, side, resample):
    """torchvision's Resize(short) and CenterCrop(side)."""
    height, width = (int(short * length / min(pixels.shape[:2])) for length in pixels.shape[:2])
    top, left = (round((length - side) / 2) for length in (height, width))
    resized = Pillow.fromarray(pixels).resize((width, height), resample)
    return resized.crop((left, top, left + side, top + side))


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize(("short", "side"), [(256, 224), (232, 224), (342, 299), (64, 64)])
@pytest.mark.parametrize("stored", [(375, 500), (500, 333), (256, 341), (97, 90), (700, 1900)])
def test_a_central_crop_equals_resizing_and_then_cropping(resample, short, side, stored):
    file = encoded(np.resize(NOISE, (*stored, 3)), "JPEG")
    spec = Image((side, side), crop=CenterCrop(side / short), resample=resample)
    theirs = resized_and_cropped(pixels_of(file), short, side, FILTERS[resample])
    assert gap(decode_images(file, spec), theirs) <= 2


@pytest.mark.parametrize("crop", [CenterCrop(), Letterbox()])
@pytest.mark.parametrize("scale", [1, 3])
def test_boxes_and_masks_follow_a_central_crop_and_a_letterbox(path, crop, scale):
    box = np.zeros((90, 201), np.uint8)
    box[30:60, 81:126] = 255
    record = example(image=strings(encoded(box)), mask=strings(encoded(box[::scale, ::scale])))
    window = {"size": (100, 120), "crop": crop, "flip": True, "channels": 1}
    schema = {
        "image": Image(**window, resample="bicubic"),
        "mask": Image(**window, resample="nearest"),
        "at": Geometry("image"),
    }
    [batch] = Reader(write(path, [record] * 8), schema)
    assert set(batch["at"][:, 4]) == {0, 1}
    for row, (top, left, height, width, flipped, *_) in enumerate(batch["at"]):
        sides = (np.array([81, 126]) - left) / width * 120
        expected = [
            *(np.array([30, 60]) - top) / height * 100,
            *(120 - sides[::-1] if flipped else sides),
        ]
        for name in "image", "mask":
            rows, columns, _ = (batch[name][row] > 127).nonzero()
            found = rows.min(), rows.max() + 1, columns.min(), columns.max() + 1
            assert found == pytest.approx(expected, abs=1.3)


@pytest.mark.parametrize(("dtype", "fill"), [("uint8", 114), ("uint16", 40000)])
def test_a_letterbox_is_the_resized_image_between_bars(dtype, fill):
    picture = photo(50, 200)
    ours = decode_images(encoded(picture), Image((64, 64), dtype=dtype, crop=Letterbox(fill)))
    assert gap(ours[24:40], Pillow.fromarray(picture).resize((64, 16), Pillow.BILINEAR)) <= 1
    assert (np.delete(ours, range(24, 40), 0) == fill).all()


def test_a_letterbox_keeps_a_pixel_of_a_thin_image():
    ours = decode_images(encoded(np.full((900, 1), 9, np.uint8)), Image((8, 8), crop=Letterbox()))
    assert (ours[:, 3] == 9).all() and ours.sum() == 9 * 8 * 3


def test_a_fill_must_fit():
    with pytest.raises(ValueError, match="fill=256 does not fit uint8"):
        Image((8, 8), crop=Letterbox(256))


@pytest.mark.parametrize("kind", RARE)
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_rare_formats_among_jpegs_equal_pillow(path, kind, mode):
    pixels = photo(20, 30)
    files = [encoded(pixels, "JPEG"), encoded(pixels, kind, mode, **RARE[kind])] * 20
    with fastrec.Writer(path, {"image": Image()}) as writer:
        writer.write_batch({"image": files})
    [batch] = Reader(path, {"image": Image()}, batch_size=40, threads=3)
    assert np.array_equal(batch["image"], [pixels_of(file) for file in files])


def test_a_mask_in_a_gif_keeps_its_indices():
    indices = np.arange(256).reshape(16, 16)
    file = encoded(Pillow.open(io.BytesIO(palette_png(indices))), "GIF")
    assert np.array_equal(
        decode_images(file, Image(channels=1, resample="nearest"))[..., 0], indices
    )
    assert np.array_equal(decode_images(file, Image(channels=1)), pixels_of(file, "L"))


@pytest.mark.parametrize(
    ("file", "words"),
    [
        *[(encoded(photo(40, 40), kind)[:-200], f"{kind} is cut or broken") for kind in RARE],
        (
            encoded(NOISE, "GIF", save_all=True, append_images=[Pillow.new("RGB", (103, 75))]),
            "animation",
        ),
        (
            (bmp := encoded(NOISE, "BMP"))[:18] + b"\0\0\1\0" * 2 + bmp[26:],
            "claims 65,536 x 65,536",
        ),
    ],
    ids=[*RARE, "animated", "huge"],
)
def test_a_bad_file_of_a_rare_format_is_an_error_or_one_skipped_record(path, file, words):
    write_images(path, [encoded(NOISE), file, encoded(NOISE)])
    schema = IDS | {"image": Image((8, 8))}
    with pytest.raises(SchemaError, match=words) as caught:
        list(Reader(path, schema))
    with quietly():
        assert caught.value.record == 1 and flat(Reader(path, schema, on_mismatch="skip")) == [0, 2]


def test_without_pillow_a_rare_format_is_refused_and_never_skipped(path, monkeypatch):
    write_images(path, [encoded(NOISE, "BMP"), encoded(NOISE)])
    monkeypatch.setitem(sys.modules, "PIL.BmpImagePlugin", None)
    with pytest.raises(SchemaError, match="pip install pillow"):
        list(Reader(path, {"image": Image()}, on_mismatch="skip"))


def test_passes_over_rare_formats_may_be_dropped_and_left_open_at_exit(path):
    code = """
        import sys, fastrec
        for _ in range(30):
            reader = fastrec.Reader(sys.argv[1], {"image": fastrec.Image()}, epochs=None, threads=4)
            batches = iter(reader)
            print(next(batches)["image"].shape)
    """
    done = run_python(code, write_images(path, [encoded(NOISE, "WebP")] * 99), timeout=60)
    assert (done.stdout, done.stderr) == ("(32, 75, 103, 3)\n" * 30, "")


def test_decode_images_keeps_the_shape_of_its_values():
    files = np.array([encoded(photo(6, 8, seed), "JPEG") for seed in range(6)], object)
    pixels = np.array([pixels_of(file) for file in files])
    assert np.array_equal(
        decode_images(files.reshape(2, 3), Image()), pixels.reshape(2, 3, 6, 8, 3)
    )
    assert np.array_equal(decode_images(list(files), Image(key="other")), pixels)
    assert decode_images(files[:0].reshape(2, 0), Image((4, 4))).shape == (2, 0, 4, 4, 3)
    ragged = decode_images(fastrec.Ragged(files, np.array([0, 1, 6])), Image())
    assert np.array_equal(ragged[1], pixels[1:])
    assert (decode_images([b""], Image((2, 2), default=7)) == 7).all()


def test_decode_images_draws_from_the_generator(path):
    spec = Image((8, 8), crop=RandomResizedCrop(), flip=True)
    reader = Reader(
        write_images(path, [encoded(photo(40, 40))] * 8),
        {"image": fastrec.Fixed("bytes")},
        batch_size=4,
    )
    stream = reader.random_map(lambda batch, rng: decode_images(batch["image"], spec, rng=rng))
    first, second = (np.concatenate(list(stream)) for _ in range(2))
    assert len({image.tobytes() for image in [*first, *second]}) == 16
    stream.set_epoch(0)
    assert np.array_equal(np.concatenate(list(stream)), first)
    with pytest.raises(ValueError, match="pass rng="):
        decode_images([encoded(NOISE)], spec)


@pytest.mark.parametrize(
    ("values", "spec", "error", "words"),
    [
        (
            [encoded(NOISE), b"text"],
            Image((4, 4)),
            SchemaError,
            r"values\[1\](?s:.*)Reader's schema",
        ),
        (np.array([encoded(NOISE)]), Image(), TypeError, "object array"),
        (["cat.jpg"], Image(), TypeError, "read_bytes"),
        (NOISE, Image(), TypeError, "as bytes"),
        ([encoded(NOISE)], fastrec.Fixed("bytes"), TypeError, "takes a fastrec.Image"),
    ],
)
def test_decode_images_says_what_is_wrong(values, spec, error, words):
    with pytest.raises(error, match=words):
        decode_images(values, spec)
