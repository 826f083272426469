"""Images beside TensorFlow: its pixels, its op, and its copies of the same libraries."""

import numpy as np
import pytest
import tensorflow as tf
from support import IDS, run_python
from support.images import Pillow, encoded, handmade_png, palette_png, photo, write_images

import fastrec

PHOTO, FOUR = photo(75, 101), photo(75, 101, channels=4)
CMYK = encoded(Pillow.frombytes("CMYK", (101, 75), FOUR.tobytes()), "JPEG")
JPEGS = [
    *(encoded(PHOTO, "JPEG", subsampling=n, progressive=n == 1) for n in range(3)),
    encoded(PHOTO, "JPEG", "L"),
    CMYK,
    CMYK.replace(b"Adobe", b"Other"),
]
PNGS = [
    *(encoded(FOUR, mode=mode) for mode in ("1", "L", "LA", "RGB", "RGBA")),
    palette_png(PHOTO[..., 0]),
    handmade_png(PHOTO, interlaced=True),
]


def test_whole_images_equal_those_of_the_accurate_dct(path):
    [batch] = fastrec.Reader(write_images(path, JPEGS + PNGS), {"image": fastrec.Image()})
    theirs = [tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE") for file in JPEGS]
    theirs += [tf.io.decode_png(file, 3) for file in PNGS]
    assert [np.array_equal(*pair) for pair in zip(batch["image"], theirs, strict=True)] == [
        True
    ] * 13


def test_images_pass_through_the_op_with_their_shapes(path):
    window = {"crop": fastrec.RandomResizedCrop(), "flip": True, "resample": "bilinear"}
    cropped = fastrec.Image((20, 24), **window, key="image")
    schema = {
        **IDS,
        "cropped": cropped,
        "geometry": fastrec.Geometry("cropped"),
        "stored": fastrec.Image(channels=1, dtype="uint16", key="image"),
        "frames": fastrec.Repeated(cropped, pad=0),
    }
    write_images(path, JPEGS + PNGS)
    reader, twin = (fastrec.Reader(path, schema, batch_size=5, epochs=2) for _ in range(2))
    dataset = fastrec.tf.dataset(reader)
    assert {name: spec.shape.as_list()[1:] for name, spec in dataset.element_spec.items()} == {
        "id": [],
        "cropped": [20, 24, 3],
        "geometry": [7],
        "stored": [None, None, 1],
        "frames": [None, 20, 24, 3],
    }
    for theirs, ours in zip(dataset.as_numpy_iterator(), twin, strict=True):
        np.testing.assert_equal(theirs, ours)


@pytest.mark.parametrize("modules", ["tensorflow as tf, fastrec", "fastrec, tensorflow as tf"])
def test_either_may_be_imported_first(path, modules):
    code = f"""
        import sys, {modules}
        schema = {{"image": fastrec.Image(), "file": fastrec.Fixed("bytes", key="image")}}
        [batch] = fastrec.Reader(sys.argv[1], schema)
        for image, file in zip(batch["image"], batch["file"]):
            print((image == tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE").numpy()).all())
    """
    assert run_python(code, write_images(path, [JPEGS[2], PNGS[3]])).stdout == "True\nTrue\n"


@pytest.mark.parametrize("size", [(320, 320), (64, 100), (33, 7)])
def test_a_letterbox_is_placed_as_by_resize_with_pad(size):
    spec = fastrec.Image(size, channels=1, crop=fastrec.Letterbox())
    for stored in np.random.default_rng(0).integers(60, 500, (60, 2)):
        white = np.full((*stored, 1), 255, np.uint8)
        theirs = tf.image.resize_with_pad(white, *size).numpy()
        assert np.array_equal(fastrec.decode_images(encoded(white[..., 0]), spec), theirs), stored
