"""Frames in windows: their pixels, their crops, and cameras that are missing."""

import numpy as np
import pytest
from support import example, feature_lists, ints, strings, write
from support.episodes import assert_as_indexed
from support.images import encoded, photo

import fastrec
from fastrec import Fixed, Image, Reader, Repeated, Sequence

pytestmark = pytest.mark.skipif(not fastrec._core.HAS_IMAGES, reason="built without images")


def frames(count, seed=0):
    return [encoded(photo(24, 32, seed + n), "JPEG") for n in range(count)]


@pytest.mark.parametrize("size", [None, (12, 12)])
def test_frames_are_those_of_the_whole_record(path, size):
    records = [
        example(id=ints(n), a=strings(*frames(5, n))) + feature_lists(b=map(strings, frames(5, 9)))
        for n in range(3)
    ]
    schema = {"id": Fixed("int64"), "a": Repeated(Image(size)), "b": Sequence(Image(size))}
    reader = Reader(write(path, records), schema, shuffle=True)
    for offsets in {"a": [-1, 0, 2]}, {"b": [3, 0]}:
        assert_as_indexed(reader, reader.windows(offsets), offsets, ["a", "b"])


def test_the_frames_of_a_row_share_a_crop_and_each_row_has_its_own(path):
    image = Image((8, 8), crop=fastrec.RandomResizedCrop(), flip=True)
    schema = {"x": Repeated(image), "where": fastrec.Geometry("x")}
    write(path, [example(x=strings(*frames(1) * 20))])
    [batch], [again] = (Reader(path, schema, threads=n).windows({"x": range(3)}) for n in (1, 4))
    assert (batch["x"] == batch["x"][:, :1]).all() and np.array_equal(batch["x"], again["x"])
    assert len(np.unique(batch["where"], axis=0)) > 15


def test_only_the_frames_that_a_row_needs_are_decoded(path):
    write(path, [example(x=strings(b"broken", *frames(1), b"broken"))])
    [batch] = Reader(path, {"x": Repeated(Image())}).windows({}, per_record=1)
    assert batch["x"].shape == (1, 24, 32, 3)


@pytest.mark.parametrize("offsets", [{}, {"wrist": [-1, 0]}], ids=repr)
def test_a_missing_camera_gives_the_default(path, offsets):
    cameras = [{"wrist": strings(*frames(2))}, {}, {"wrist": strings(b"", b"")}]
    write(path, [example(each, t=ints(0, 1)) for each in cameras])
    schema = {"t": fastrec.VarLen("int64"), "wrist": Repeated(Image((24, 32), default=7))}
    [batch] = Reader(path, schema | {"n": fastrec.Length("wrist")}).windows(offsets)
    assert [(row == 7).all() for row in batch["wrist"]] == [False] * 2 + [True] * 4
    assert batch["n"].tolist() == [2, 2, 0, 0, 2, 2]
    with pytest.raises(fastrec.SchemaError, match=r"record 1(.|\n)*Image\(default=0\)"):
        list(Reader(path, schema | {"wrist": Repeated(Image((24, 32)))}).windows(offsets))


def test_a_real_rlds_folder(samples):
    folder = samples.parent / "datasets/bridge_dataset"
    if not folder.is_dir():
        pytest.skip("there is no datasets/bridge_dataset beside FASTREC_SAMPLES")
    reader = fastrec.tfds.load(folder, "val[:5]", specs={"n": fastrec.RecordNumber()}, shuffle=True)
    offsets = {"steps/observation": [-1, 0], "steps/action": range(16)}
    assert_as_indexed(reader, reader.windows(offsets), offsets, ["steps"], key="n")


def test_one_key_may_be_read_in_colour_and_in_grey_at_other_offsets(path):
    colour, grey = Image((8, 8), key="x", flip=True), Image((8, 8), key="x", channels=1)
    write(path, [example(x=strings(*frames(3)))])
    [batch] = Reader(path, {"a": Repeated(colour), "b": Repeated(grey)}).windows({"a": [0, 1]})
    assert (batch["a"].shape, batch["b"].shape) == ((3, 2, 8, 8, 3), (3, 8, 8, 1))
