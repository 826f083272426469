"""Images that are not stored as their TFDS feature declares, against the op that TFDS calls."""

import re
import struct

import numpy as np
import pytest
import tensorflow as tf
from support import example, strings
from support.images import Pillow, chunk, encoded, handmade_png, photo
from support.tfds_folders import node, shape, write_dataset

import fastrec

PHOTO = photo(9, 11, channels=4)
DEEP = np.random.default_rng(0).integers(0, 2**16, (9, 11, 4), np.uint16)
RGB = encoded(PHOTO[..., :3])
GREYS = Pillow.fromarray(PHOTO[..., 0] % 16)
GREYS.putpalette(np.repeat(np.arange(255, 0, -16, np.uint8), 3).tobytes())
FILES = {
    "grey": encoded(PHOTO[..., 0]),
    "grey and alpha": handmade_png(PHOTO[..., :2]),
    "RGB": RGB,
    "sRGB": RGB[:33] + chunk(b"sRGB", b"\0") + RGB[33:],
    "gamma": RGB[:33] + chunk(b"gAMA", struct.pack(">I", 60_000)) + RGB[33:],
    "RGBA": encoded(PHOTO),
    "interlaced": handmade_png(PHOTO, interlaced=True),
    "16-bit grey": handmade_png(DEEP[..., :1]),
    "16-bit RGBA": handmade_png(DEEP),
    "palette of greys": encoded(GREYS),
    "flat JPEG": encoded(np.full((9, 11), 200, np.uint8), "JPEG"),  # Equal under any DCT.
}


def dataset(folder, files, dtype, *sizes):
    feature = node("image_feature.Image", image={"dtype": dtype, "shape": shape(sizes)})
    return write_dataset(folder, {"x": feature}, train=[[example(x=strings(f)) for f in files]])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 3, -1])
@pytest.mark.parametrize("size", [(9, 11), (-1, -1)])
def test_depths_and_channels_are_converted_as_tfds_does(tmp_path, dtype, channels, size):
    reader = fastrec.tfds.load(
        dataset(tmp_path, FILES.values(), dtype, *size, channels), "train", batch_size=1
    )
    for (name, file), batch in zip(FILES.items(), reader, strict=True):
        theirs = tf.image.decode_image(file, max(channels, 0), dtype=dtype).numpy()
        np.testing.assert_array_equal(batch["x"][0], theirs, name, strict=True)


def test_a_spec_of_the_declared_form_keeps_the_values_of_tfds(tmp_path):
    folder = dataset(tmp_path, [FILES["grey"]], "uint16", -1, -1, 1)
    specs = {"x": fastrec.Image(channels=1, dtype="uint16", pad=0)}
    [batch] = fastrec.tfds.load(folder, "train", specs=specs)
    assert np.array_equal(batch["x"][0], PHOTO[..., :1].astype(int) * 257)


def test_a_narrower_spec_than_declared_drops_no_bits(tmp_path):
    folder = dataset(tmp_path, [FILES["16-bit grey"]], "uint16", -1, -1, 1)
    with pytest.raises(fastrec.SchemaError, match='dtype="uint16"'):
        list(fastrec.tfds.load(folder, "train", specs={"x": fastrec.Image(channels=1)}))


@pytest.mark.parametrize("size", [(9, 11), (-1, -1)])
@pytest.mark.parametrize("odd", [FILES["grey"], b""], ids=["channels", "empty"])
def test_advised_specs_keep_every_record(tmp_path, size, odd):
    folder = dataset(tmp_path, [RGB, odd], "uint8", *size, -1)
    with pytest.raises(fastrec.SchemaError, match="specs=") as raised:
        list(fastrec.tfds.load(folder, "train"))
    for line in re.findall("specs=(.*)", str(raised.value)):
        [batch] = fastrec.tfds.load(folder, "train", specs=eval(line))
        assert batch["x"].shape[::3] == (2, 3)


def test_a_mix_tells_tfds_rules_from_those_of_the_same_plain_spec(tmp_path):
    folder = dataset(tmp_path / "set", [FILES["grey"]], "uint16", 9, 11, 1)
    specs = {"x": fastrec.Image((9, 11), channels=1, dtype="uint16")}
    theirs = fastrec.tfds.load(folder, "train", specs=specs, batch_size=2)
    plain = fastrec.Reader(folder, specs, batch_size=2)
    levels = PHOTO[..., :1].astype(int)
    batch = next(iter(fastrec.mix([theirs, plain], source="source")))
    assert np.array_equal(batch["x"][np.argsort(batch["source"])], [levels * 257, levels])
    assert theirs.schema["x"] != plain.schema["x"]
