"""A mask keeps its classes and shows its image's window. Pictures need no argument for it."""

import pickle
import re

import numpy as np
import pytest
from support import example, quietly, strings, write
from support.images import Pillow, encoded, handmade_png, opened, palette_png, photo, write_images
from support.tfds_folders import image as tfds_image
from support.tfds_folders import node, shape, write_dataset

import fastrec
from fastrec import CenterCrop, Geometry, Image, RandomResizedCrop, Reader, Repeated, SchemaError

RANDOM = np.random.default_rng(0)
WINDOW = {"size": (32, 32), "crop": RandomResizedCrop(), "flip": True}
GREY = photo(64, 96)[..., 0]


def blocks(values, side):
    return np.asarray(values).repeat(side, 0).repeat(side, 1)


def disc(side, radius):
    return np.hypot(*np.indices((side, side)) - side / 2) < radius


def digit(fineness, slant):
    """A stroke drawn on a finer grid and averaged, as MNIST's are. A fineness of 2 gives 5 levels."""
    down, across = np.indices((28 * fineness,) * 2) / fineness - 14
    ink = (abs(across - slant * down) < 1.4) & (abs(down) < 10)
    return (255 * ink.reshape(28, fineness, 28, fineness).mean((1, 3))).astype("u1")


def with_palette(indices, levels):
    image = Pillow.fromarray(indices.astype("u1"))
    image.putpalette(np.repeat(levels, 3).astype("u1").tobytes())
    return encoded(image)


def decoded(file, spec):
    return fastrec.decode([example(x=strings(file))], {"x": spec})["x"][0]


CLASSES = blocks(RANDOM.permutation(24).reshape(4, 6), 16).astype("u1")
MASKS = {
    "blocks": encoded(CLASSES),
    "binary": encoded(disc(64, 20).astype("u1") * 255),
    "one bit": encoded(disc(64, 20)),
    "one small object": encoded(disc(200, 2).astype("u1") * 3),
    "sky and ground": encoded(blocks([[0], [9]], 32).astype("u1")),
    "thin lines": encoded(np.eye(64, dtype="u1") * 5),
    "outlined": encoded(np.select([disc(64, 19), disc(64, 20)], [200, 100]).astype("u1")),
    "speckled": encoded(RANDOM.choice(np.array([11, 21, 41, 42, 82], "u1"), (64, 64))),
    "many instances": handmade_png(
        blocks(RANDOM.integers(0, 9999, (20, 20)), 4).astype("u2")[..., None]
    ),
    "interlaced": handmade_png(CLASSES[..., None], interlaced=True),
    "grey as RGB": encoded(CLASSES, mode="RGB"),
    "palette": palette_png(CLASSES),
    "palette of its indices": with_palette(CLASSES, np.arange(24)),
}
PICTURES = {
    "photograph": GREY,
    "noise": RANDOM.integers(0, 256, (64, 64), "u1"),
    "dark": RANDOM.poisson(0.7, (64, 64)).astype("u1"),
    "scan on black": photo(96, 96)[..., 0] * disc(96, 25),
    "16 levels": GREY // 16 * 17,
    "gradient": np.tile(np.arange(200, dtype="u1") // 3, (40, 1)),
    "blank": np.zeros((64, 64), "u1"),
    "digit": digit(8, 0.3),
    "digit of 5 levels": digit(2, 0.1),
}


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("size", [(23, 23), (301, 301)])
def test_a_mask_is_refused_until_nearest_keeps_its_classes(name, size):
    form = {"channels": 1, "dtype": "uint16"}
    with pytest.raises(SchemaError, match='resample="nearest"'):
        decoded(MASKS[name], Image(size, **form))
    kept = decoded(MASKS[name], Image(size, **form, resample="nearest"))
    assert np.isin(kept, decoded(MASKS[name], Image(**form))).all()


@pytest.mark.parametrize("name", PICTURES)
def test_a_grey_picture_needs_no_argument_in_any_window(path, name):
    file = encoded(PICTURES[name])
    theirs = np.asarray(opened(file, "L").resize((32, 32), Pillow.BILINEAR), int)
    assert abs(decoded(file, Image((32, 32), channels=1))[..., 0] - theirs).max() <= 1
    small = Image((32, 32), channels=1, crop=RandomResizedCrop(scale=(0.01, 0.1)))
    [batch] = Reader(write_images(path, [file] * 100), {"image": small}, batch_size=100)
    assert len(batch["image"]) == 100


def test_bilinear_is_obeyed():
    theirs = np.asarray(opened(MASKS["binary"]).resize((23, 23), Pillow.BILINEAR), int)
    assert abs(decoded(MASKS["binary"], Image((23, 23), resample="bilinear")) - theirs).max() <= 1


def test_three_channels_are_checked_if_stored_grey_or_read_beside_another_image():
    with pytest.raises(SchemaError, match="is a mask"):
        decoded(MASKS["blocks"], Image((23, 23)))
    coloured = encoded(RANDOM.integers(0, 256, (24, 3), "u1")[CLASSES])
    assert decoded(coloured, Image((23, 23))).shape == (23, 23, 3)  # Such as a game's screen.
    record = example(x=strings(encoded(photo(64, 96))), y=strings(coloured))
    with pytest.raises(SchemaError, match=r'"y"(?s:.*)is a mask'):
        fastrec.decode([record], {"x": Image((23, 23)), "y": Image((23, 23))})


@pytest.mark.parametrize(
    "file",
    [MASKS["blocks"], MASKS["palette"], with_palette(CLASSES, 255 - np.arange(24))],
    ids=["grey", "palette", "grey palette"],
)
def test_a_refusal_is_never_skipped(path, file):
    write_images(path, [encoded(GREY), b"broken", file, encoded(GREY)])
    schema = {"image": Image(**WINDOW | {"crop": CenterCrop()}, channels=1)}
    with quietly(), pytest.raises(SchemaError, match='resample="nearest"') as raised:
        list(Reader(path, schema, on_mismatch="skip", on_damage="skip"))
    assert raised.value.record == 2


def test_a_palette_of_greys_gives_what_resample_asks_for():
    levels = 250 - 10 * np.arange(24)
    file = with_palette(CLASSES, levels)
    with pytest.raises(SchemaError, match=r'"nearest" for the indices.*"bilinear" for the levels'):
        decoded(file, Image(channels=1))
    assert np.array_equal(decoded(file, Image(channels=1, resample="nearest"))[..., 0], CLASSES)
    for spec in Image(channels=1, resample="bilinear"), Image():
        assert np.array_equal(decoded(file, spec)[..., 0], levels[CLASSES])


def test_a_picture_whose_palette_equals_its_indices_is_plain_grey():
    spec = Image((20, 30), channels=1)
    assert np.array_equal(
        decoded(with_palette(GREY, range(256)), spec), decoded(encoded(GREY), spec)
    )


def write_pairs(path, mask, count=64):
    """Images whose first channel is ten times the class."""
    image = photo(64, 96)
    image[..., 0] = 10 * CLASSES
    return write(
        path, [example(image=strings(encoded(image)), mask=strings(encoded(mask)))] * count
    )


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        (WINDOW, {"size": (32, 32), "resample": "nearest"}),
        (WINDOW, WINDOW | {"flip": False, "channels": 1}),
        (WINDOW, WINDOW | {"crop": RandomResizedCrop(scale=(0.5, 1)), "resample": "nearest"}),
        (WINDOW, {"channels": 1}),
        (WINDOW | {"channels": 1}, {"channels": 1}),
        (WINDOW | {"resample": "nearest"}, {"channels": 1, "resample": "nearest"}),
        (
            {"size": (32, 32), "crop": CenterCrop()},
            {"size": (8, 32), "crop": CenterCrop(), "resample": "nearest"},
        ),
    ],
)
def test_a_mask_with_another_window_is_refused_unless_it_has_another_view(path, image, mask):
    write(path, [example(image=strings(encoded(GREY)), mask=strings(encoded(GREY)))])
    with pytest.raises(ValueError, match=r'"mask" would show another window(?s:.*)view=1'):
        list(Reader(path, {"image": Image(**image), "mask": Repeated(Image(**mask))}))
    apart = Image(**{"resample": "nearest"} | mask, view=1)
    assert list(Reader(path, {"image": Image(**image), "mask": apart}))


@pytest.mark.parametrize("stored", [CLASSES, CLASSES[::2, ::2], blocks(CLASSES, 3)], ids=len)
@pytest.mark.parametrize("crop", [RandomResizedCrop(), CenterCrop(0.5)])
def test_a_mask_at_another_scale_shows_the_window_of_its_image(path, stored, crop):
    window = WINDOW | {"crop": crop}
    image = {"image": Image(**window), "of image": Geometry("image")}
    mask = {"mask": Image(**window, channels=1, resample="nearest"), "of mask": Geometry("mask")}
    [batch] = Reader(write_pairs(path, stored, 200), mask | image, batch_size=200)
    [alone] = Reader(path, image, batch_size=200)
    assert np.array_equal(batch["of image"], alone["of image"])
    scale = len(stored) / len(CLASSES)
    assert abs(batch["of mask"][:, :4] - scale * batch["of image"][:, :4]).max() <= 0.5
    assert np.array_equal(batch["of mask"][:, 4], batch["of image"][:, 4])
    agree = batch["image"][..., :1] == 10 * batch["mask"]  # But where the image is blended.
    assert agree.mean(axis=(1, 2, 3)).min() > 0.55


def test_a_mask_of_other_proportions_is_not_cropped(path):
    write_pairs(path, CLASSES.T, 1)
    mask = {"channels": 1, "resample": "nearest"}
    with pytest.raises(SchemaError, match=r"96 x 64, but the record's image is 64 x 96.*view=1"):
        list(Reader(path, {"image": Image(**WINDOW), "mask": Image(**WINDOW, **mask)}))
    assert list(Reader(path, {"image": Image(**WINDOW), "mask": Image(**WINDOW, **mask, view=1)}))


def test_views_are_independent_and_their_windows_are_frozen(path):
    schema = {}
    for view in range(3):
        schema[f"image{view}"] = Image(**WINDOW, key="image", view=view)
        schema[f"mask{view}"] = Image(
            **WINDOW, channels=1, resample="nearest", key="mask", view=view
        )
    schema |= {f"of {name}": Geometry(name) for name in schema}
    [batch] = Reader(write_pairs(path, CLASSES, 400), schema, batch_size=400)
    for view in range(3):
        own, other = batch[f"of image{view}"], batch[f"of image{view - 1 if view else 2}"]
        assert np.array_equal(own, batch[f"of mask{view}"])
        assert all(abs(np.corrcoef(own[:, at], other[:, at])[0, 1]) < 0.2 for at in range(5))
    assert batch["of image1"][0].tolist() == [
        14,
        20,
        45,
        37,
        1,
        64,
        96,
    ]  # Users' seeds depend on it.


def test_a_spec_that_was_pickled_before_views_opens():
    spec = Image(**WINDOW)
    vars(spec)["resample"] = "bilinear"
    del spec.view
    assert pickle.loads(pickle.dumps(spec)) == Image(**WINDOW)
    for spec in Image(resample="bilinear"), Image((2, 2), view=2, default=1):
        assert pickle.loads(pickle.dumps(spec)) == eval(repr(spec)) == spec != Image()


@pytest.mark.parametrize("labelled", [True, False])
def test_advised_specs_keep_the_classes_of_a_tfds_mask(tmp_path, labelled):
    described = {"dtype": "uint8", "shape": shape([-1, -1, 1]), "label": {"numClasses": "24"}}
    feature = (
        node("labeled_image.LabeledImage", image=described) if labelled else tfds_image(-1, -1, 1)
    )
    records = [example(x=strings(encoded(CLASSES[:height] * 2))) for height in (64, 50)]
    folder = write_dataset(tmp_path, {"x": feature}, train=[records])
    with pytest.raises(SchemaError) as raised:
        list(fastrec.tfds.load(folder, "train"))
    advised = [eval(line) for line in re.findall("specs=(.*)", str(raised.value))]
    assert len(advised) == 2
    for specs in advised + [{"x": Image((9, 9), channels=1)}] * labelled:
        [batch] = fastrec.tfds.load(folder, "train", specs=specs)
        assert not (batch["x"] % 2).any()


@pytest.mark.parametrize("spec", [Image(channels=1), Image((64, 96), channels=1, resample="none")])
def test_advice_to_resize_one_channel_names_nearest(spec):
    records = [example(x=strings(encoded(mask))) for mask in (CLASSES, CLASSES.T)]
    with pytest.raises(SchemaError, match='To resize masks, pass resample="nearest"'):
        fastrec.decode(records, {"x": spec})


@pytest.mark.parametrize("name", ["mask", "image/segmentation/class/encoded"])
def test_a_name_tells_a_mask_that_looks_like_a_photograph(path, name):
    write(path, [example({"image": strings(encoded(GREY)), name: strings(encoded(GREY))})])
    with pytest.raises(SchemaError, match='resample="nearest"'):
        list(Reader(path, {"x": Image((32, 32), key=name)}))
    with pytest.raises(ValueError, match="another window"):
        list(Reader(path, {"image": Image(flip=True), name: Image()}))
