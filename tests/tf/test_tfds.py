"""Folders that tensorflow-datasets writes, against what it reads from them."""

import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

import fastrec
from fastrec.tfds import info, load

tfds = pytest.importorskip("tensorflow_datasets")
tfds.core.utils.gcs_utils._is_gcs_disabled = True  # Or it would look for the dataset in the cloud.
tfds.disable_progress_bar()
F = tfds.features
IN_ORDER = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
RECORDS = 5
random = np.random.default_rng(0)


def build(root, features, shards=None, **splits):
    class Made(tfds.core.GeneratorBasedBuilder):
        name = f"made_{root.name.lower()}"  # TFDS takes each name once.
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features))

        def _split_generators(self, _):
            return {name: enumerate(records) for name, records in splits.items()}

        def _generate_examples(self):
            raise NotImplementedError

    builder = Made(data_dir=root, file_format="tfrecord")
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    builder.download_and_prepare(download_config=config)
    return root / Made.name / "1.0.0"


def values(dtype, *shape):
    if np.dtype(dtype).kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    return np.asarray(
        random.normal(size=shape) > 0 if dtype is np.bool_ else random.normal(size=shape), dtype
    )


def tensor(dtype, *shape, **more):
    """A feature, and what makes its value for record n. Unknown sizes vary with n."""
    feature = F.Tensor(shape=shape, dtype=dtype, **more)
    if more.get("optional"):
        return feature, lambda n: values(dtype, *shape) if n % 2 else None
    return feature, lambda n: values(dtype, *(n % 3 + 1 if s is None else s for s in shape))


def picture(dtype, *shape, **more):
    return F.Image(shape=shape, dtype=dtype, **more), tensor(dtype, *shape)[1]


def sequence(inner, length=None, kind=F.Sequence):
    feature, make = inner
    return kind(feature, length=length), lambda n: [make(n + k) for k in range(length or n % 4)]


def steps_alike(inner):
    feature, make = inner
    return F.Sequence(feature), lambda n: [make(n) for _ in range(n % 3 + 1)]


def group(**parts):
    features = F.FeaturesDict({name: part[0] for name, part in parts.items()})
    return features, lambda n: {name: part[1](n) for name, part in parts.items()}


TEXT = F.Text(), lambda n: "\xe9" * n
LABEL = F.ClassLabel(names=["cat", "big dog"]), lambda n: n % 3 - 1
BOX = F.BBoxFeature(), lambda n: F.BBox(0.0, 0.1, 0.5, 1 / (n + 1))
VIDEO = F.Video((None, 4, 5, 3)), lambda n: list(values(np.uint8, n % 3 + 1, 4, 5, 3))
DTYPES = [
    np.bool_,
    np.int8,
    np.int16,
    np.int32,
    np.int64,
    np.uint8,
    np.uint16,
    np.uint32,
    np.uint64,
]
DTYPES += [np.float16, np.float32, np.float64]
FEATURES = {
    **{np.dtype(d).name: tensor(d, 2, 3) for d in DTYPES},
    **{f"raw_{np.dtype(d).name}": tensor(d, 3, encoding="bytes") for d in (np.bool_, np.uint64, np.float64)},
    **{f"optional_{np.dtype(d).name}": tensor(d, optional=True) for d in (np.int32, np.float32)},
    "scalar": (F.Scalar(np.int32), lambda n: n),
    "strings": (F.Tensor(shape=(2,), dtype=np.str_), lambda n: ["a" * n, "b"]),
    "free_first": tensor(np.float32, None, 2),
    "free_later": tensor(np.int32, 3, None, 2),
    "zlib": tensor(np.int16, 2, 2, encoding="zlib"),
    "zlib_free": tensor(np.float32, None, 2, encoding="zlib"),
    "raw_free_later": tensor(np.uint8, 2, None, encoding="bytes"),
    "two_free": tensor(np.int32, None, 2, None, encoding="zlib"),
    "text": TEXT,
    "label": LABEL,
    "numbered": (F.ClassLabel(num_classes=3), lambda n: n % 3),
    "box": BOX,
    "rgb": picture(np.uint8, 4, 5, 3),
    "grey": picture(np.uint8, None, None, 1),
    "rgba": picture(np.uint8, 4, None, 4),
    "deep": picture(np.uint16, 4, 5, 1),
    "depth": picture(np.float32, 4, 5, 1),
    "mask": (F.LabeledImage(labels=["sky", "sea"], shape=(4, 5, 1)), lambda n: values(np.uint8, 4, 5, 1) % 2),
    "video": VIDEO,
    "audio": (F.Audio(), lambda n: values(np.int16, n + 1).astype(np.int64)),
    "translation": (F.Translation(["de", "en"]), lambda n: {"de": "ja" * n, "en": "yes"}),
    "translations": (F.TranslationVariableLanguages(["de", "en"]), lambda n: {"en": ["a"] * (n + 1), "de": "b"}),
    "a/b": group(type=LABEL, features=tensor(np.int64)),
    "objects": sequence(group(box=BOX, label=LABEL, text=TEXT, id=tensor(np.uint64))),
    "three": sequence(group(x=tensor(np.float32, 2), image=picture(np.uint8, 2, 2, 3), z=tensor(np.int8, 2, encoding="zlib")), 3),
    "three_free": (F.Sequence(F.Tensor(shape=(None,), dtype=np.int32), length=3), lambda n: values(np.int32, 3, n + 1)),
    "steps": sequence(group(action=tensor(np.float32, 7), image=picture(np.uint8, 4, 5, 3), raw=tensor(np.float64, 2, encoding="bytes")), kind=F.Dataset),
    "steps_free": steps_alike(tensor(np.int32, None, 2, encoding="bytes")),
    "steps_free_later": steps_alike(tensor(np.int32, 2, None, encoding="bytes")),
    "steps_two_free": steps_alike(tensor(np.int32, None, None, encoding="zlib")),
    "nested": sequence(sequence(group(x=tensor(np.int32, 2), text=TEXT))),
    "nested_thrice": sequence(sequence(sequence(tensor(np.int64)))),
    "nested_raw": sequence(sequence(tensor(np.int16, 2, encoding="zlib"))),
    "videos": steps_alike(VIDEO),
}  # fmt: skip


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    feature, make = group(**FEATURES)
    records = [make(n) for n in range(RECORDS)]
    return build(tmp_path_factory.mktemp("tfds"), dict(feature.items()), train=records)


def theirs(folder, split, decoders=None):
    return tfds.builder_from_directory(folder).as_dataset(
        split, read_config=IN_ORDER, decoders=decoders
    )


def flattened(tree, path=""):
    """Each leaf of one of TFDS's records. A nested dataset's steps are stacked."""
    if isinstance(tree, tf.data.Dataset):
        steps = [flattened(step, path) for step in tree]
        specs = flattened(tree.element_spec, path)
        return {
            k: tf.stack([s[k] for s in steps]) if steps else tf.zeros([0, *v.shape], v.dtype)
            for k, v in specs.items()
        }
    if isinstance(tree, dict):
        return {
            k: v
            for name, child in tree.items()
            for k, v in flattened(child, f"{path}/{name}").items()
        }
    return {path: tree}


def listed(value):
    if isinstance(value, fastrec.Ragged):
        return [listed(row) for row in value]
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.asarray(value).tolist()


def innermost(value):
    return innermost(value.values) if isinstance(value, fastrec.Ragged) else value


def assert_same(folder, split, decoders=None):
    pairs = list(
        zip(load(folder, split, batch_size=1), theirs(folder, split, decoders), strict=True)
    )
    assert pairs
    for batch, record in pairs:
        ours, expected = flattened(batch), flattened(record)
        assert ours.keys() == expected.keys()
        for path, value in expected.items():
            assert innermost(ours[path]).dtype == value.dtype.as_numpy_dtype, path
            if isinstance(ours[path][0], np.ndarray):
                assert ours[path][0].shape == tuple(value.shape), path
            assert listed(ours[path])[0] == listed(value), path


def test_every_feature_type(everything):
    assert_same(everything, "train")


def test_batches_hold_what_single_records_do(everything):
    specs = dict.fromkeys(["grey", "rgba", "two_free", "steps_two_free"])
    [whole] = map(flattened, load(everything, "train", specs=specs))
    singles = list(map(flattened, load(everything, "train", specs=specs, batch_size=1)))
    for path, value in whole.items():
        assert listed(value) == [listed(single[path])[0] for single in singles], path


@pytest.mark.parametrize("path", ["two_free", "steps_two_free"])
def test_the_specs_that_an_error_shows_for_tensors_of_varying_shape_work(everything, path):
    others = {name: None for name in FEATURES if name != path}
    with pytest.raises(fastrec.SchemaError) as caught:
        list(load(everything, "train", specs=others))
    specs = eval(re.search(r"specs=(\{.*\})", str(caught.value))[1])
    [batch] = load(everything, "train", specs=others | specs)
    assert innermost(batch[path]).shape[-1] == 3


def test_class_names(everything):
    names, features = (
        info(everything).class_names,
        tfds.builder_from_directory(everything).info.features,
    )
    assert names.keys() == {"label", "numbered", "mask", "a/b/type", "objects/label"}
    assert names["a/b/type"] == features["a/b"]["type"].names == ["cat", "big dog"]
    assert names["objects/label"] == features["objects"]["label"].names
    assert all(names[path] == features[path].names for path in ("label", "numbered", "mask"))


def transitional(feature):
    """TFDS still writes this form for a feature that is asked for its JSON alone."""
    return feature.to_json()


def legacy(feature):
    name, kind = f"{type(feature).__module__}.{type(feature).__name__}", type(feature)
    if kind is F.FeaturesDict:
        content = {key: legacy(child) for key, child in feature.items()}
    elif kind in (F.Sequence, F.Dataset):
        content = {"feature": legacy(feature.feature), "length": feature._length}
    elif kind in (F.Translation, F.TranslationVariableLanguages):
        content = {"languages": feature.languages}
    elif kind is F.ClassLabel:
        content = {"num_classes": feature.num_classes}
    elif kind in (F.Text, F.BBoxFeature):
        content = {}
    else:
        content = {"shape": list(feature.shape), "dtype": feature.tf_dtype.name}
        if kind in (F.Tensor, F.Scalar):
            content |= {"encoding": feature._encoding.value, "optional": feature._optional}
    return {"type": name, "content": content}


@pytest.mark.parametrize("form", [transitional, legacy])
def test_the_older_forms_of_features_json(everything, tmp_path, form):
    folder = shutil.copytree(everything, tmp_path / "copy")
    (folder / "features.json").write_text(json.dumps(form(group(**FEATURES)[0])))
    assert info(folder).schema == info(everything).schema


def test_the_schema_of_info_may_be_passed_as_specs(everything):
    schema = info(everything).schema
    assert load(everything, "train", specs=schema).schema == schema


def test_slices(tmp_path):
    splits = {"train": range(25), "test-1": range(100, 107)}
    records = {name: [{"id": n} for n in numbers] for name, numbers in splits.items()}
    folder = build(tmp_path, {"id": np.int64}, shards=4, **records)
    assert info(folder).splits == {"train": 25, "test-1": 7}
    parts = [
        "[:10%]",
        "[:30%]",
        "[90%:]",
        "[-10%:]",
        "[2.5%:50%]",
        "[0:50%]",
        "[:0%]+train[10%:]",
        "[1_0:-3]",
    ]
    parts += [
        "[-25:25]",
        "[:2shard]",
        "[3shard]",
        "[-1shard]",
        "[-3shard:-1shard]",
        "[0:2shard]",
    ]
    for split in ["all", "test-1+train[3:9] + train[:5]", *(f"train{part}" for part in parts)]:
        expected = [int(record["id"]) for record in theirs(folder, split)]
        reader = load(folder, split)
        assert [n for batch in reader for n in batch["id"]] == expected, split
        assert reader.num_records == len(expected)


def test_a_real_rlds_folder(samples):
    folder = samples.parent / "datasets/bridge_dataset"
    if not folder.is_dir():
        pytest.skip("there is no datasets/bridge_dataset beside FASTREC_SAMPLES")

    @tfds.decode.make_decoder()
    def accurately(file, feature):  # TensorFlow's default is a faster, less exact way.
        return tf.ensure_shape(
            tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"), feature.shape
        )

    cameras = {f"image_{n}": accurately() for n in range(4)}
    assert_same(folder / "1.0.0", "val[10%:30%]", {"steps": {"observation": cameras}})
    assert info(folder).splits == {"train": 25, "val": 25}
    with pytest.raises(FileNotFoundError, match='all shards of "val"'):
        load(folder, "train")
