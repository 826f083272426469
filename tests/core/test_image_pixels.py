"""The pixels of whole images and of windows, against Pillow."""

import math

import numpy as np
import pytest
from support import example, run_python, strings
from support.images import (
    Pillow,
    encoded,
    handmade_png,
    opened,
    palette_png,
    photo,
    pixels_of,
    write_images,
)

import fastrec
from fastrec import CenterCrop, Geometry, Image, RandomResizedCrop, Reader

PHOTO = photo(75, 101)
RGBA = photo(75, 101, channels=4)
FILES = {
    "jpeg 4:2:0": encoded(PHOTO, "JPEG"),
    "jpeg 4:2:2": encoded(PHOTO, "JPEG", subsampling=1),
    "jpeg 4:4:4": encoded(PHOTO, "JPEG", subsampling=0),
    "jpeg progressive": encoded(PHOTO, "JPEG", progressive=True),
    "jpeg restarts": encoded(PHOTO, "JPEG", restart_marker_blocks=3),
    "jpeg grey": encoded(PHOTO, "JPEG", "L"),
    "png": encoded(PHOTO),
    "png alpha": encoded(RGBA),
    "png grey": encoded(PHOTO, mode="L"),
    "png grey alpha": encoded(RGBA, mode="LA"),
    "png 1 bit": encoded(PHOTO, mode="1"),
    "png palette": palette_png(PHOTO[..., 0]),
    "png palette 4 bits": palette_png(PHOTO[..., 0] % 16, bits=4),
    "png palette alpha": palette_png(PHOTO[..., 0], transparency=int(PHOTO[0, 0, 0])),
    "png interlaced": handmade_png(PHOTO, interlaced=True),
}


def decoded(file, spec):
    return fastrec.decode([example(image=strings(file))], {"image": spec})["image"][0]


def windows(path, file, spec, count=24):
    """Each window's pixels, with the flip undone, and its box as Pillow takes it."""
    schema = {"image": spec, "geometry": Geometry("image")}
    [batch] = Reader(write_images(path, [file] * count), schema, batch_size=count)
    for image, geometry in zip(batch["image"], batch["geometry"].tolist(), strict=True):
        top, left, height, width, flipped, *stored = geometry
        assert tuple(stored) == opened(file).size[::-1]
        yield image[:, ::-1] if flipped else image, (left, top, left + width, top + height)


def difference(ours, image):
    return np.abs(ours.astype(int) - np.atleast_3d(np.asarray(image)))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (4, "RGBA")])
def test_whole_images_equal_pillow(name, channels, mode):
    assert np.array_equal(
        decoded(FILES[name], Image(channels=channels)), pixels_of(FILES[name], mode)
    )


@pytest.mark.parametrize("name", [n for n in FILES if "palette" not in n])
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (2, "LA")])
def test_grey_equals_pillow(name, channels, mode):
    found = difference(decoded(FILES[name], Image(channels=channels)), opened(FILES[name], mode))
    # A colour JPEG gives the brightness that it stores, which Pillow works out again from RGB.
    assert found.mean() < 0.5 if name.startswith("jpeg") and "grey" not in name else not found.any()


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_palette_gives_its_indices_in_one_channel(bits):
    indices = PHOTO[..., 0].astype(int) % 2**bits
    assert np.array_equal(
        decoded(palette_png(indices, bits=bits), Image(channels=1))[..., 0], indices
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("interlaced", [False, True])
def test_sixteen_bits_are_kept(channels, interlaced):
    pixels = np.random.default_rng(0).integers(0, 2**16, (9, 13, channels), np.uint16)
    found = decoded(handmade_png(pixels, interlaced), Image(channels=channels, dtype="uint16"))
    assert found.dtype == np.uint16
    assert np.array_equal(found, pixels)


@pytest.mark.parametrize("name", ["png", "jpeg 4:2:0"])
def test_eight_bits_keep_their_values_as_uint16(name):
    assert np.array_equal(decoded(FILES[name], Image(dtype="uint16")), pixels_of(FILES[name]))


def test_sixteen_bits_are_resized_as_floats_would_be():
    depth = photo(60, 80)[..., :1].astype(np.uint16) * 257
    ours = decoded(handmade_png(depth), Image((25, 31), channels=1, dtype="uint16"))
    theirs = Pillow.fromarray(depth[..., 0].astype(np.float32)).resize((31, 25), Pillow.BILINEAR)
    assert difference(ours, theirs).max() < 8  # Of 65,535: the weights have 14 bits.


def test_cmyk_is_close_to_pillow():
    file = encoded(Pillow.frombytes("CMYK", (101, 75), RGBA.tobytes()), "JPEG")
    assert difference(decoded(file, Image()), opened(file)).max() <= 1


def test_exif_rotation_is_ignored():
    exif = Pillow.Exif()
    exif[0x0112] = 6
    assert np.array_equal(
        decoded(encoded(PHOTO, "JPEG", exif=exif), Image()), pixels_of(FILES["jpeg 4:2:0"])
    )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("size", [(40, 56), (97, 131)])
def test_windows_are_within_one_level_of_pillow(path, name, size):
    spec = Image(size, crop=RandomResizedCrop(), flip=True, resample="bilinear")
    for image, box in windows(path, FILES[name], spec):
        theirs = opened(FILES[name]).crop(box).resize(size[::-1], Pillow.BILINEAR)
        assert difference(image, theirs).max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (7, 5), (33, 2)])
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB")])
def test_any_factor_of_resizing(size, channels, mode):
    theirs = opened(FILES["png"], mode).resize(size[::-1], Pillow.BILINEAR)
    assert difference(decoded(FILES["png"], Image(size, channels=channels)), theirs).max() <= 1


@pytest.mark.parametrize("side", [5, 12, 40])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
def test_windows_that_shrink_many_times_are_within_one_level_of_pillow(path, side, options):
    file = encoded(photo(603, 797), "JPEG", quality=90, **options)
    spec = Image((side, side), crop=RandomResizedCrop(), flip=True)
    whole = opened(file)
    gaps = [
        difference(image, whole.crop(box).resize((side, side), Pillow.BILINEAR)).max()
        for image, box in windows(path, file, spec)
    ]
    assert max(gaps) <= 1


@pytest.mark.parametrize("side", [8, 16, 32, 64, 128, 256])
def test_fine_patterns_in_a_large_jpeg_are_close_to_pillow(side):
    down, across = np.indices((512, 512))
    for width in 1, 2, 3, 5, 7, 9, 17:
        for pattern in across // width, across // width + down // width:
            file = encoded((pattern % 2 * 255).astype(np.uint8), "JPEG", quality=95)
            theirs = opened(file, "L").resize((side, side), Pillow.BILINEAR)
            assert difference(decoded(file, Image((side, side), channels=1)), theirs).max() <= 1


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_window_too_tall_to_hold_has_the_same_pixels(dtype):
    file = encoded(photo(6000, 9))
    theirs = opened(file).resize((601, 37), Pillow.BILINEAR)
    assert difference(decoded(file, Image((37, 601), dtype=dtype)), theirs).max() <= 1


def test_a_tall_image_is_resized_in_little_memory(path):
    write_images(path, [encoded(np.full((1 << 18, 1), 9, np.uint8))])
    code = """
        import sys, fastrec
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        before = peak()
        for size in (224, 224), (1, 224):
            [batch] = fastrec.Reader(sys.argv[1], {"image": fastrec.Image(size)}, threads=1)
            assert (batch["image"] == 9).all()
        print(peak() - before)
    """
    assert int(run_python(code, path).stdout) < 50  # All its resized rows would take 176 MiB.


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("jpeg grey", "L"),
        ("jpeg 4:2:0", "RGB"),
        ("png grey alpha", "LA"),
        ("png 1 bit", "L"),
        ("png alpha", "RGBA"),
        ("png palette", "RGB"),
        ("png palette alpha", "RGBA"),
    ],
)
@pytest.mark.parametrize("size", [None, (75, 101)])
def test_channels_as_stored(name, mode, size):
    found = decoded(FILES[name], Image(size, channels=None))
    assert np.array_equal(found, pixels_of(FILES[name], mode))


def test_nearest_takes_the_pixel_under_each_centre(path):
    indices = PHOTO[..., 0]
    spec = Image((31, 47), channels=1, crop=RandomResizedCrop(), flip=True, resample="nearest")
    for image, (left, top, right, bottom) in windows(path, palette_png(indices), spec):
        rows = top + (2 * np.arange(31) + 1) * (bottom - top) // 62
        columns = left + (2 * np.arange(47) + 1) * (right - left) // 94
        assert np.array_equal(image[..., 0], indices[np.ix_(rows, columns)])


def test_a_flip_needs_no_size(path):
    for image, _ in windows(path, FILES["png"], Image(flip=True)):
        assert np.array_equal(image, PHOTO)


def test_the_central_window(path):
    file = encoded(photo(256, 400))
    [(image, box)] = windows(path, file, Image((224, 224), crop=CenterCrop()), count=1)
    assert box == (88, 16, 312, 240)
    assert np.array_equal(image, opened(file).crop(box))
    [(_, box)] = windows(path, file, Image((10, 40), crop=CenterCrop(1)), count=1)
    assert box == (0, 82, 400, 184)  # Rows 8 to 18 of 25.


def torchvision_law(random, height, width):
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
            return top, left, rows, columns
    columns = min(width, round(height * 4 / 3))
    return 0, (width - columns) // 2, height, columns


@pytest.mark.parametrize("stored", [(75, 100), (30, 200)])  # The second often runs out of tries.
def test_windows_follow_the_law_of_torchvision(path, stored):
    count, random = 10_000, np.random.default_rng(0)
    spec = Image((1, 1), crop=RandomResizedCrop(), flip=True, resample="nearest")
    write_images(path, [encoded(np.zeros(stored, np.uint8))] * count)
    [batch] = Reader(path, {"image": spec, "geometry": Geometry("image")}, batch_size=count)
    ours = batch["geometry"]
    theirs = np.array([torchvision_law(random, *stored) for _ in range(count)])

    def measures(drawn):
        top, left, height, width = drawn.T[:4]
        return top, left, height, width, height * width, width / height

    for one, other in zip(measures(ours), measures(theirs), strict=True):
        values = np.union1d(one, other)
        below = [np.searchsorted(np.sort(sample), values, "right") for sample in (one, other)]
        assert np.abs(below[0] - below[1]).max() / count < 0.028  # Kolmogorov-Smirnov, at 0.1%.
    assert abs(ours[:, 4].mean() - 0.5) < 0.02
    assert abs(np.corrcoef(ours[:, 4], ours[:, 2])[0, 1]) < 0.04


def test_the_portable_kernels_give_the_same_pixels(path):
    code = """
        import sys, zlib, fastrec
        spec = fastrec.Image((37, 50), crop=fastrec.RandomResizedCrop(), flip=True, resample="bilinear")
        print([zlib.crc32(b["image"]) for b in fastrec.Reader(sys.argv[1], {"image": spec})])
    """
    write_images(path, FILES.values())
    assert (
        run_python(code, path).stdout == run_python(code, path, FASTREC_KERNELS="portable").stdout
    )
