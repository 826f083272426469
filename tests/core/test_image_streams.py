"""Images in a whole job: the same pixels however they are read; frames and masks; writing."""

import itertools
import json
import pickle
import zlib

import numpy as np
import pytest
from click.testing import CliRunner
from support import IDS, example, feature_lists, ints, quietly, run_python, strings, write
from support.images import encoded, palette_png, photo, pixels_of, write_images

import fastrec
from fastrec import Geometry, Image, Length, RandomResizedCrop, Raw, Reader, Repeated
from fastrec._cli import main

CROP = {"crop": RandomResizedCrop(), "flip": True}
SCHEMA = {**IDS, "image": Image((20, 24), **CROP), "geometry": Geometry("image")}
FILES = [encoded(photo(40 + n, 60, n), "JPEG" if n % 2 else "PNG") for n in range(7)]


def write_three(folder, compression="none"):
    files = [FILES[n % 7] for n in range(70)]
    return [write_images(folder / f"part-{n}", files, compression, 70 * n) for n in range(3)]


def by_id(batches):
    pairs = [
        (number, (zlib.crc32(image), geometry))
        for batch in batches
        for number, image, geometry in zip(
            batch["id"].tolist(), batch["image"], batch["geometry"].tolist(), strict=True
        )
    ]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize(
    ("compression", "shuffle"),
    [("none", True), *itertools.product(["none", "gzip"], [False, "blocks"])],
)
def test_pixels_do_not_depend_on_threads_ranks_order_or_resuming(tmp_path, compression, shuffle):
    expected = by_id(Reader(write_three(tmp_path / "plain"), SCHEMA, threads=1, seed=5))
    paths = write_three(tmp_path, compression)

    def reader(**options):
        return Reader(paths, SCHEMA, shuffle=shuffle, seed=5, **{"batch_size": 35, **options})

    assert by_id(reader(threads=7, batch_size=100)) == expected
    assert by_id(itertools.chain(*(reader(shard=(rank, 3)) for rank in range(3)))) == expected
    assert by_id([reader().gather(np.arange(210)[::-1])]) == expected
    assert by_id(pickle.loads(pickle.dumps(reader()))) == expected
    batches, resumed = iter(reader()), reader()
    before = [next(batches), next(batches)]
    resumed.load_state_dict(batches.state_dict())
    assert by_id([*before, *resumed]) == expected


def test_each_record_epoch_and_seed_has_its_own_windows(tmp_path):
    paths = write_three(tmp_path)
    reader = Reader(paths, SCHEMA, batch_size=64)
    first = by_id(reader)
    gathered, second = by_id([reader.gather(range(210))]), by_id(reader)
    assert gathered == second
    other_seed = by_id(Reader(paths, SCHEMA, batch_size=64, seed=1))
    drawn = [tuple(window) for each in (first, second, other_seed) for _, window in each.values()]
    assert len(set(drawn)) > 620


def test_the_windows_of_a_seed_are_frozen(tmp_path):
    batch = Reader(write_three(tmp_path), SCHEMA, seed=7).gather([0, 1, 209])
    assert batch["geometry"].tolist() == [
        [0, 6, 40, 37, 0, 40, 60],
        [2, 16, 36, 42, 0, 41, 60],
        [0, 13, 19, 24, 0, 46, 60],
    ]


def test_a_state_does_not_fit_another_seed(tmp_path):
    paths = write_three(tmp_path)
    with pytest.raises(ValueError, match="seed=1"):
        Reader(paths, SCHEMA).load_state_dict(Reader(paths, SCHEMA, seed=1).state_dict())


def test_an_image_its_mask_and_its_frames_get_one_window(path):
    pixels = photo(50, 70)
    file, mask = encoded(pixels), palette_png(pixels[..., 0])
    record = example(image=strings(file), mask=strings(mask), frames=strings(file, file))
    write(path, [record + feature_lists(clip=[strings(file)] * 3)] * 20)
    nearest = Image((16, 16), resample="nearest", **CROP)
    schema = {
        "image": nearest,
        "mask": Image((16, 16), channels=1, resample="nearest", **CROP),
        "frames": Repeated(nearest, pad=0),
        "clip": fastrec.Sequence(nearest, pad=0),
        "large": Image((90, 30), key="image", **CROP),
    }
    schema["of"] = {"x": Geometry("image")}
    schema |= {f"{name} geometry": Geometry(name) for name in ("frames", "clip", "large")}
    [batch] = Reader(path, schema, batch_size=20)
    assert np.array_equal(batch["mask"], batch["image"][..., :1])
    for name in "frames", "clip":
        assert (batch[name] == batch["image"][:, None]).all()
    for name in "frames", "clip", "large":
        assert np.array_equal(batch[f"{name} geometry"], batch["of"]["x"])


def test_images_as_stored_are_padded(path):
    write_images(path, FILES)
    [batch] = Reader(path, {"image": Image(pad=9), "geometry": Geometry("image")}, batch_size=7)
    for file, image, geometry in zip(FILES, batch["image"], batch["geometry"], strict=True):
        assert np.array_equal(image[: geometry[5]], pixels_of(file))
        assert (image[geometry[5] :] == 9).all()


def test_repeated_images(path):
    rows = [FILES[:2], [], FILES[2:5], [FILES[0], FILES[1][:200]]]
    write(path, [example(x=strings(*files)) for files in rows] + [example(other=ints(1))])
    schema = {
        "ragged": Repeated(Image(pad=0), key="x"),
        "cut": Repeated(Image((4, 4)), key="x", pad=7, max_length=1, truncate=True),
        "length": Length("ragged"),
        "geometry": Geometry("cut"),
    }
    with quietly():
        [batch] = Reader(path, schema, batch_size=5, on_mismatch="skip")
    assert batch["length"].tolist() == [2, 0, 3, 0]
    for image, file in zip(batch["ragged"].values, FILES[:5], strict=True):
        assert np.array_equal(image[: len(pixels_of(file))], pixels_of(file))
    assert batch["cut"].shape == (4, 1, 4, 4, 3)
    assert (batch["cut"][[1, 3]] == 7).all()
    assert batch["geometry"][:, 5].tolist() == [40, 0, 42, 0]


def test_repeated_arrays_and_images_are_written_as_they_are_read(path):
    arrays = [np.arange(6, dtype="f4").reshape(3, 2), np.zeros((0, 2), "f4"), np.ones((1, 2), "f4")]
    schema = {
        "raw": Repeated(Raw("float32", (2,))),
        "tensor": Repeated(fastrec.Tensor("float32", (2,))),
        "image": Image((4, 4)),
        "frames": Repeated(Image((4, 4))),
        "geometry": Geometry("image"),
    }
    with fastrec.Writer(path, schema) as writer:
        for n, array in enumerate(arrays):
            writer.write({"raw": array, "tensor": array, "image": FILES[n], "frames": FILES[:n]})
        with pytest.raises(fastrec.SchemaError, match="Encode pixels first"):
            writer.write({"image": photo(4, 4)})
    [batch] = Reader(path, schema, batch_size=3)
    for name in "raw", "tensor":
        assert [row.tolist() for row in batch[name]] == [array.tolist() for array in arrays]
    stored = {name: fastrec.VarLen("bytes") for name in ("raw", "image", "frames")}
    [batch] = Reader(path, stored, batch_size=3)
    assert batch["raw"].values.tolist() == [row.tobytes() for row in np.concatenate(arrays)]
    assert batch["image"].values.tolist() == FILES[:3]
    assert [row.tolist() for row in batch["frames"]] == [[], FILES[:1], FILES[:2]]


def test_a_spec_prints_as_the_python_that_makes_it():
    spec = Repeated(Image((3, 4), channels=1, dtype="uint16", resample="nearest", key="k", **CROP))
    assert eval(repr(spec), vars(fastrec)) == spec != Repeated(Image((3, 4)))
    assert eval(spec._source("fastrec.")) == spec


@pytest.mark.parametrize("spec", ["Image((224, 224))", "Image()"])
def test_read_ahead_is_bounded_for_large_batches_of_small_files(path, spec):
    write_images(path, [encoded(np.zeros((224, 224, 3), np.uint8), "JPEG")] * 256 * 12)
    code = f"""
        import sys, time, fastrec
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        reader = fastrec.Reader(sys.argv[1], {{"image": fastrec.{spec}}}, batch_size=256, threads=16)
        before, batches = peak(), iter(reader)
        batch = next(batches)
        time.sleep(1)
        print(peak() - before)
    """
    # The batch in hand, the next (twice, while its pieces are joined), 64 MiB, and the threads.
    assert int(run_python(code, path).stdout) < 37 * 3 + 64 + 50


def test_real_files(samples):
    folder = samples.parent / "datasets"
    if not folder.is_dir():
        pytest.skip("no folder `datasets` lies beside FASTREC_SAMPLES")
    for path, key in [
        (folder / "buoys.record", "image/encoded"),
        (folder / "bridge_dataset/1.0.0/*.tfrecord*", "steps/observation/image_0"),
    ]:
        schema = {"images": Repeated(Image(), key=key), "files": fastrec.VarLen("bytes", key=key)}
        for batch in itertools.islice(Reader(path, schema, batch_size=1), 5):
            assert len(batch["files"].values)
            for image, file in zip(batch["images"].values, batch["files"].values, strict=True):
                assert np.array_equal(image, pixels_of(file))


@pytest.mark.parametrize(
    ("records", "shape"),
    [
        ([example(x=strings(FILES[0]))], (40, 60, 3)),
        ([example(x=strings(file)) for file in FILES], (224, 224, 3)),
        ([example(x=strings(palette_png(photo(n, 9)[..., 0]))) for n in (8, 9)], (224, 224, 1)),
        ([example(x=strings(encoded(np.full((n, 9), 999, "u2")))) for n in (8, 9)], (224, 224, 1)),
        ([example(x=strings(*FILES[:2])), example(y=ints(1))], (224, 224, 3)),
        ([feature_lists(x=[strings(FILES[1])] * 2)], (41, 60, 3)),
    ],
    ids=["alike", "sizes", "masks", "depths", "repeated", "feature list"],
)
def test_the_spec_that_inspect_offers_reads_the_file(path, records, shape):
    printed = CliRunner().invoke(main, ["inspect", "--json", str(write(path, records))]).stdout
    spec = eval(json.loads(printed)["features"][0]["images"]["spec"])
    [batch] = Reader(path, {"x": spec})
    assert getattr(batch["x"], "values", batch["x"]).shape[1:] == shape
