"""Broken and odd images, and wrong specs: a located error or one skipped record, and no print."""

import struct

import numpy as np
import pytest
from support import IDS, example, feature_lists, flat, flipped, quietly, run_python, strings, write
from support.images import (
    Pillow,
    chunk,
    encoded,
    handmade_png,
    opened,
    palette_png,
    photo,
    pixels_of,
    write_images,
)

import fastrec
from fastrec import CenterCrop, Geometry, Image, RandomResizedCrop, Reader, Repeated, SchemaError

PHOTO = photo(40, 56)
JPEG, PNG = encoded(PHOTO, "JPEG"), encoded(PHOTO)
PROGRESSIVE = encoded(PHOTO, "JPEG", progressive=True)
CLEAR = encoded(PHOTO, transparency=(1, 2, 3))


def claiming(file, height, width):
    at = file.index(b"\xff\xc2" if file is PROGRESSIVE else b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", height, width) + file[at + 4 :]


def decoded(file):
    return fastrec.decode([example(image=strings(file))], {"image": Image()})["image"][0]


BAD = {
    "cut jpeg": (JPEG[:-300], "JPEG is cut or broken"),
    "zero tail": (JPEG[:-300] + bytes(300), "JPEG is cut or broken"),
    "cut header": (JPEG[:100], "JPEG is cut or broken"),
    "cut between scans": (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xda")], "cut or broken"),
    "too few rows": (claiming(JPEG, 400, 56), "cut or broken"),
    "cut png": (PNG[:-300], "PNG is cut or broken"),
    "flipped png": (flipped(PNG, 8 * len(PNG) // 2), "PNG is cut or broken"),
    "flipped transparency": (flipped(CLEAR, 8 * CLEAR.index(b"tRNS") + 40), "tRNS"),
    "empty": (b"", "is empty"),
    "pixels": (bytes(range(90)), r"not an image file(?s:.*)Raw\("),
    "tiff": (encoded(PHOTO, "TIFF"), r"TIFF(?s:.*)reader\.map"),
    "16 bits": (handmade_png(PHOTO.astype(np.uint16)), 'dtype="uint16"'),
    "huge jpeg": (claiming(JPEG, 65000, 65000), "65,000 x 65,000"),
    "huge png": (handmade_png(PHOTO, claims=(65000, 65000)), "65,000 x 65,000"),
    "wide png": (handmade_png(PHOTO, claims=(1, 2**26)), "on a side"),
}


@pytest.mark.parametrize("name", BAD)
@pytest.mark.parametrize("size", [None, (16, 16)])
def test_a_bad_image_is_a_located_error_or_one_skipped_record(path, capfd, name, size):
    file, message = BAD[name]
    write_images(path, [PNG, PNG, file, JPEG])
    schema = {**IDS, "image": Image(size), "geometry": Geometry("image")}
    with pytest.raises(SchemaError, match=message) as raised:
        list(Reader(path, schema, batch_size=4))
    assert (raised.value.record, raised.value.feature) == (2, "image")
    with quietly():
        [batch] = Reader(path, schema, batch_size=4, on_mismatch="skip")
    assert flat([batch]) == [0, 1, 3]
    assert np.array_equal(batch["image"], Reader(path, schema).gather([0, 1, 3])["image"])
    assert batch["geometry"].tolist() == [[0, 0, 40, 56, 0, 40, 56]] * 3
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("file", [JPEG, PROGRESSIVE, PNG], ids=["jpeg", "progressive", "png"])
def test_no_cut_gives_other_pixels(file):
    whole, refused = pixels_of(file), 0
    for size in [*range(0, len(file), 13), *range(len(file) - 20, len(file))]:
        try:
            assert np.array_equal(decoded(file[:size]), whole), size
        except SchemaError:
            refused += 1
    assert refused >= len(file) // 13 - 1


def test_no_flipped_bit_in_a_png_gives_other_pixels(path):
    bits = range(0, 8 * len(PNG), 29)
    write_images(path, [flipped(PNG, bit) for bit in bits])
    for spec in Image(), Image((8, 8), crop=CenterCrop(0.3)):
        [sound] = fastrec.decode([example(image=strings(PNG))], {"image": spec})["image"]
        with quietly():
            [batch] = Reader(path, {"image": spec}, batch_size=len(bits), on_mismatch="skip")
        assert 0 < len(batch["image"]) < 10
        assert (batch["image"] == sound).all()


@pytest.mark.parametrize(
    ("file", "sound"),
    [
        (JPEG.replace(b"\xff\xc0", b"stray\xff\xc0"), JPEG),
        (JPEG[:-2] + bytes(9) + JPEG[-2:], JPEG),
        (JPEG + b"trailer", JPEG),
        (JPEG + bytes(99), JPEG),
        (PNG[:33] + chunk(b"iCCP", b"wrong\0\0") + chunk(b"gAMA", b"\0\0\0\x09") + PNG[33:], PNG),
    ],
    ids=["stray bytes", "stray bytes at the end", "trailer", "padding", "bad profile"],
)
def test_harmless_oddities_read_in_silence(capfd, file, sound):
    assert np.array_equal(decoded(file), pixels_of(sound))
    assert capfd.readouterr() == ("", "")


def test_huge_images_are_refused_before_memory_is_spent(path):
    write_images(
        path, [BAD["huge jpeg"][0], claiming(PROGRESSIVE, 65000, 65000), BAD["huge png"][0]]
    )
    code = """
        import resource, sys, fastrec
        resource.setrlimit(resource.RLIMIT_AS, (1536 << 20,) * 2)
        for number in range(3):
            try:
                fastrec.Reader(sys.argv[1], {"image": fastrec.Image()}).gather([number])
            except fastrec.SchemaError as error:
                print(error)
    """
    printed = run_python(code, path, OPENBLAS_NUM_THREADS="1").stdout
    assert printed.count("65,000 x 65,000") == 3


@pytest.mark.parametrize(
    ("record", "spec", "message"),
    [
        (example(x=strings(palette_png(PHOTO[..., 0]))), Image((9, 9), channels=1), '"nearest"'),
        (example(x=strings(PNG, PNG)), Image(), r"Use Repeated\(Image\(\)\)"),
        (example(x=strings(PNG, b"GIF89a")), Repeated(Image()), "step 1(?s:.*)GIF"),
        (feature_lists(x=[strings(PNG)]), Repeated(Image()), r"Use Sequence\(Image\(\)\)"),
        (example(x=strings(PNG)), fastrec.Sequence(Image()), r"Use Repeated\(Image\(\)\)"),
        (example(x=strings(PNG, PNG)), Repeated(Image(), max_length=1), "truncate=True"),
        (example(y=strings(PNG)), Image(), "missing(?s:.*)on_mismatch"),
        (example(x=strings(PNG)), fastrec.Raw("uint8", (40, 56, 3)), "fastrec.Image"),
    ],
    ids=range(8),
)
def test_a_wrong_spec_is_told_the_right_one(record, spec, message):
    with pytest.raises(SchemaError, match=message):
        fastrec.decode([record], {"x": spec})


def test_every_skipped_record_gets_its_own_reason(path):
    write_images(path, [BAD[name][0] for name in ("cut jpeg", "tiff", "empty")] + [PNG])
    with pytest.warns(fastrec.DataWarning) as caught:
        list(Reader(path, {"image": Image()}, on_mismatch="skip"))
    for warning, words in zip(caught, ["cut or broken", "TIFF", "is empty"], strict=True):
        assert words in str(warning.message) and "on_mismatch" not in str(warning.message)


@pytest.mark.parametrize("size", [(40, 56), (8, 8)])
def test_a_default_fills_images_that_are_empty_or_missing(path, size):
    write(path, [example(x=strings(PNG)), example(x=strings(b"")), example(y=strings(PNG))])
    for number in 1, 2:
        with pytest.raises(SchemaError, match="give the spec default=0"):
            Reader(path, {"x": Image(size)}).gather([number])
    spec = Image(size, dtype="uint16", default=300)
    [batch] = Reader(path, {"x": spec, "geometry": Geometry("x")})
    theirs = opened(PNG).resize(size[::-1], Pillow.BILINEAR)
    assert abs(batch["x"][0] - np.asarray(theirs, int)).max() <= 1
    assert (batch["x"][1:] == 300).all()
    assert batch["geometry"].any(axis=1).tolist() == [True, False, False]


def test_a_default_fills_the_frames_of_an_absent_camera_and_hides_no_damage():
    frame = Image((40, 56), resample="none", default=7)
    for record, spec in [
        (example(x=strings(b"", PNG, b"")), Repeated(frame, pad=0)),
        (feature_lists(x=[strings(b""), strings(PNG), strings()]), fastrec.Sequence(frame, pad=0)),
    ]:
        [frames] = fastrec.decode([record], {"x": spec})["x"]
        assert np.array_equal(frames[1], PHOTO)
        assert (frames[::2] == 7).all()
    with pytest.raises(SchemaError, match="cut or broken"):
        fastrec.decode([example(x=strings(PNG[:-300]))], {"x": frame})


def test_an_image_with_a_default_may_be_left_out_when_writing(path):
    schema = {**IDS, "x": Image((40, 56), default=7), "has": fastrec.Present("x")}
    with fastrec.Writer(path, schema) as writer:
        writer.write({"id": 0, "x": PNG, "has": True})
        writer.write({"id": 1, "has": False})
    [batch] = Reader(path, schema)
    assert batch["has"].tolist() == [True, False]
    assert np.array_equal(batch["x"], [PHOTO, np.full_like(PHOTO, 7)])


def test_sizes_that_differ_need_a_size_or_padding(path):
    write_images(path, [PNG, PNG, encoded(PHOTO[:30])])
    with pytest.raises(SchemaError, match=r"\(30, 56, 3\).*a size or a pad=") as raised:
        list(Reader(path, {"image": Image()}, batch_size=3))
    assert raised.value.record == 2


def test_one_geometry_cannot_tell_of_two_sizes(path):
    write(path, [example(x=strings(PNG, encoded(PHOTO[:30])))])
    schema = {"x": Repeated(Image((8, 8)))}
    assert next(iter(Reader(path, schema)))["x"].values.shape == (2, 8, 8, 3)
    with pytest.raises(SchemaError, match="30 x 56"):
        list(Reader(path, {**schema, "geometry": Geometry("x")}))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Image(224), r"\(height, width\)"),
        (lambda: Image((224, 224, 3)), r"\(height, width\)"),
        (lambda: Image((0, 5)), "at least 1"),
        (lambda: Image((65000, 65000)), "limit"),
        (lambda: Image(channels=0), "channels must"),
        (lambda: Image(dtype="float32"), "Convert batches"),
        (lambda: Image(crop=CenterCrop()), "needs a size"),
        (lambda: Image((8, 8), crop=CenterCrop), "crop must"),
        (lambda: Image((8, 8), pad=0), "as stored"),
        (lambda: Image(pad=256), "pad=256"),
        (lambda: Image(default=0), "needs a size"),
        (lambda: Image((8, 8), default=256), "does not suit"),
        (lambda: Image((8, 8), default=[0, 0, 0]), "single level"),
        (lambda: Image(view=-1), "at least 0"),
        (lambda: Image(resample="area"), "nearest"),
        (lambda: RandomResizedCrop(scale=(1, 0.5)), "lowest, highest"),
        (lambda: RandomResizedCrop(scale=(0.5, 2)), "at most 1"),
        (lambda: RandomResizedCrop(ratio=(1, float("inf"))), "finite"),
        (lambda: CenterCrop(float("nan")), "above 0"),
        (lambda: Repeated(fastrec.Fixed("bytes")), "use VarLen"),
        (lambda: fastrec.decode([], {**IDS, "g": Geometry("id")}), "that an Image reads"),
        (lambda: fastrec.decode([], {"x": Image(flip=True)}), "Use a Reader"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_build_without_the_libraries_says_what_to_run(monkeypatch):
    monkeypatch.setattr(fastrec._core, "HAS_IMAGES", False)
    with pytest.raises(ImportError, match="apt-get install libjpeg-dev libpng-dev"):
        Image()
