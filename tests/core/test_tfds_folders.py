"""Finding, slicing and checking TFDS folders. tests/tf/test_tfds.py compares values with TFDS's."""

import json
import pickle
import re
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from support import example, flat, floats, ints, numbered, quietly, run_python, strings, write
from support import tfds_folders as folders
from support.servers import http_server
from support.tfds_folders import MODULES, TEXT, group, sequence, tensor, write_dataset

import fastrec
from fastrec import DamageError, DataWarning, FormatError
from fastrec._cli import main
from fastrec.tfds import info, load

ID = {"id": tensor("int64")}
FIRST = "set-train.tfrecord-00000-of-00004"


def write_ids(folder, first=0):
    train = [numbered(first, 10), [], numbered(first + 10, 10), numbered(first + 20, 5)]
    return write_dataset(folder, ID, train=train, test=[numbered(100, 4)])


@pytest.fixture
def folder(tmp_path):
    return write_ids(tmp_path / "set/1.0.0")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def serve(server, root):
    for path in root.rglob("*"):
        if path.is_file():
            server.files[f"/{path.relative_to(root)}"] = path.read_bytes()


def refusal(kind, pattern, action, *arguments, **options):
    with pytest.raises(kind, match=pattern) as caught:
        action(*arguments, **options)
    assert len(str(caught.value)) < 1600
    return str(caught.value)


def test_no_framework_is_imported(folder):
    code = """if True:
        import sys, fastrec
        assert len(list(fastrec.tfds.load(sys.argv[1], "train"))) == 1
        assert fastrec.tfds.info(sys.argv[1]).splits == {"train": 25, "test": 4}
        assert not [name for name in sys.modules if name.startswith(("tensorflow", "google.proto"))]
    """
    run_python(code, str(folder))


def test_the_highest_version_of_the_default_config_is_read(tmp_path, monkeypatch):
    for first, name in enumerate(["a/1.9.0", "a/1.10.0", "a/incomplete.x_2.0.0", "b/3.0.0"]):
        write_ids(tmp_path / "set" / name, first)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert flat(load("~/set/a", "train"))[0] == 1
    assert flat(load("~/set/a/1.9.0/", "train"))[0] == 0
    refusal(ValueError, '"a" or "b"', load, "~/set", "train")
    (tmp_path / "set/.config").mkdir()
    metadata = tmp_path / "set/.config/metadata.json"
    metadata.write_text('{"default_config_name": "b"}')
    assert flat(load("~/set", "train"))[0] == 3
    shutil.rmtree(tmp_path / "set/b")
    refusal(ValueError, 'default config, "b".*"a"', load, "~/set", "train")
    metadata.write_text('{"default_config_name": "../set/a"}')
    refusal(FormatError, "metadata.json.*must name a folder", load, "~/set", "train")
    (tmp_path / "set/a/1.10.0/dataset_info.json").unlink()
    refusal(FileNotFoundError, "no dataset_info.json.*1.10.0", load, "~/set/a", "train")
    refusal(FileNotFoundError, "no such folder", load, "cifar10", "train")


def test_remote_folders_and_archives(folder, tmp_path):
    pytest.importorskip("aiohttp")
    with http_server() as server:
        serve(server, tmp_path)
        options = {"storage_options": {"params": {"key": "k"}}}
        assert info(f"{server.url}/set", **options).splits == {"train": 25, "test": 4}
        assert flat(load(f"{server.url}/set/", "train", **options)) == list(range(25))
        assert all("key=k" in target for target in server.targets)
        server.targets.clear()
        assert flat(load(f"{server.url}/set/1.0.0", "train[12:15]")) == [12, 13, 14]
        assert {t for t in server.targets if "/set-" in t} == {
            "/set/1.0.0/set-train.tfrecord-00002-of-00004"
        }
        for records in (9, 11):
            write(folder / FIRST, numbered(0, records))
            serve(server, tmp_path)
            refusal(DamageError, "with 10 records", flat, load(f"{server.url}/set", "train"))
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.relative_to(tmp_path))
    assert flat(load(f"zip://set::{tmp_path}/set.zip", "test")) == [100, 101, 102, 103]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("all", [*range(25), *range(100, 104)]),
        ("test + train[:2]", [100, 101, 102, 103, 0, 1]),
        ("train[8:12]+train[:10]+train[9:11]", [8, 9, 10, 11, *range(10), 9, 10]),
        ("train[1shard]+test[-1:]", [103]),
        ("train[:0%]+train[90%:]", [22, 23, 24]),
        ("train[0:10%]+train[0:1shard]", [0, 1, *range(10)]),
    ],
)
def test_parts_keep_their_order_and_their_repeats(folder, split, expected):
    reader = load(folder, split, batch_size=4)
    assert flat(reader) == flat(pickle.loads(pickle.dumps(reader))) == expected
    assert reader.num_records == len(expected)
    assert reader.gather([-1])["id"] == expected[-1]

    assert sorted(flat(load(folder, split, shuffle=True))) == sorted(expected)


def test_only_the_shards_of_a_slice_are_needed(folder):
    (folder / FIRST).unlink()
    assert flat(load(folder, "train[10:]")) == list(range(10, 25))
    refusal(FileNotFoundError, f'4 shards.*all shards of "test".*{FIRST}', load, folder, "train")


def test_an_empty_shard_need_not_exist(folder):
    (folder / "set-train.tfrecord-00001-of-00004").unlink()
    assert flat(load(folder, "train")) == list(range(25))
    assert flat(load(folder, "train+test[1:2]")) == [*range(25), 101]


@pytest.mark.parametrize("total", [3, 5, 100_000])
@pytest.mark.parametrize("place", ["", "data/"])
def test_shards_under_another_count_are_named(folder, place, total):
    template = place + "{SPLIT}.{SHARD_X_OF_Y}"
    edit(folder / "dataset_info.json", lambda c: c["splits"][0].update(filepathTemplate=template))
    of = f"{total:05}"
    names = [f"{place}train.{n:0{len(of)}}-of-{of}" for n in range(2)]
    (folder / place).mkdir(exist_ok=True)
    for name in [*names, f"{place}test.00000-of-00003"]:
        write(folder / name, numbered(0, 10))
    pattern = f'lists 4 shards.*has 2 shards.*"{names[0]}".*fastrec.Reader'
    refusal(FileNotFoundError, pattern, load, folder, "train")


def test_a_split_with_bytes_but_no_lengths_is_not_taken_for_empty(folder):
    edit(folder / "dataset_info.json", lambda c: c["splits"].append({"name": "x", "numBytes": "9"}))
    refusal(FormatError, r"splits\[2\].shardLengths.*is missing", load, folder, "all")


@pytest.mark.parametrize(
    ("split", "pattern"),
    [
        ("val", 'dataset_info.json has no split "val". It lists "train" and "test"'),
        ("x" * 10**5, "has no split"),
        ("train[:26]", "dataset_info.json lists 25 records.*-25 to 25"),
        ("train[-101%:]", "-100 to 100%"),
        ("train[4shard]", "4 shards"),
        ("train[:5shard]", "4 shards"),
        ("train[5:5]", "has no records"),
        *[(f"train[{s}]", "different units") for s in ("10:50%", "0%:20", "1:3shard", "1shard:9%")],
        *[(f"test+train[{s}]", "before the first shard") for s in (":0shard", "2shard:0")],
        *[(f"test+train[{s}]", "not at its end") for s in ("-1%:", ":-1%", "-0:", "-0shard:")],
        *[(f"test+train[{s}]", "earlier bound") for s in ("5:2", "-2:5", "9%:0%", "3shard:1shard")],
        ("all[:5]", "cannot be sliced"),
        *[(f"train[{s}]", "is no slice") for s in ("3", "", "::2", "1.5:", "a:", "9" * 5000 + ":")],
        *[(text, "is no split") for text in ("", "train+", "train[:5", "a b")],
    ],
    ids=lambda value: value[:20],
)
def test_bad_splits(folder, split, pattern):
    refusal(ValueError, pattern, load, folder, split)


def test_bad_arguments(folder):
    refusal(TypeError, "must be a string", load, folder, ["train"] * 10**4)
    refusal(TypeError, "batch_size", load, folder, "train", shuffle_files=True)
    refusal(TypeError, "must be a dict", load, folder, "train", specs=[1] * 10**4)
    refusal(ValueError, "no feature is left", load, folder, "train", specs={"id": None})


def test_counts_need_no_reading(folder, monkeypatch):
    monkeypatch.setattr("fastrec._engine.indexes.indexes_of", None)
    reader = load(folder, "train", batch_size=10)
    assert (reader.num_records, reader.steps_per_epoch) == (25, 3)
    assert load(folder, "train[:50%]").num_records == 12
    assert flat(reader) == list(range(25))


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("records", [0, 9, 11])
@pytest.mark.parametrize(
    ("split", "options", "use"),
    [
        ("train", {}, flat),
        ("train", {"drop_remainder": True}, flat),
        ("train", {"on_damage": "skip"}, flat),
        ("train", {"shuffle": "blocks"}, flat),
        ("train", {"shard": (1, 2)}, flat),
        ("train", {}, lambda reader: reader.gather([24])),
        ("train", {}, lambda reader: flat(pickle.loads(pickle.dumps(reader)))),
        ("train[2:5]", {}, flat),
    ],
)
def test_a_shard_that_disagrees_is_damage(folder, split, options, use, records, compression):
    write(folder / FIRST, numbered(0, records), compression)
    pattern = f"{FIRST}: dataset_info.json lists this shard with 10 records"
    refusal(DamageError, pattern, lambda: use(load(folder, split, **options)))


@pytest.mark.parametrize("records", [0, 29_999, 30_001, 60_000])
def test_a_large_shard_is_held_to_its_count_after_it_changes(tmp_path, records):
    write_dataset(tmp_path, ID, train=[numbered(0, 30_000)])
    reader, seen = load(tmp_path, "train", batch_size=1000, threads=3), []
    assert len(flat(reader)) == 30_000
    write(tmp_path / "set-train.tfrecord-00000-of-00001", numbered(0, records))
    with pytest.raises(DamageError, match="30,000 records"):
        seen.extend(batch["id"][-1] for batch in reader)
    assert max(seen, default=0) < 30_000


def test_skipped_damage_explains_a_shorter_shard(folder):
    data = (folder / FIRST).read_bytes()
    (folder / FIRST).write_bytes(data[: len(data) // 2 + 3])
    with pytest.warns(DataWarning, match="skipped"):
        kept = flat(load(folder, "train[:22]", on_damage="skip"))
    assert kept[-12:] == list(range(10, 22))
    refusal(DamageError, "slice by shards", load, folder, "train[8:]", on_damage="skip")


def test_json_and_labels_as_windows_saves_them(tmp_path):
    features = {"a/b": group({"c": folders.label(2)}), "unnamed": folders.label(3)}
    write_dataset(tmp_path, features, train=[[b""]])
    labels = tmp_path / "a.b-c.labels.txt"
    labels.write_text(" caf\xe9 \n\ndog\n", "utf-8")
    for path in [*tmp_path.glob("*.json"), labels]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert info(tmp_path).class_names == {"a/b/c": ["caf\xe9", "dog"], "unnamed": ["0", "1", "2"]}
    labels.write_bytes(b"caf\xe9\ndog")
    refusal(FormatError, "labels.txt is not UTF-8", info, tmp_path)
    labels.write_text("dog")
    refusal(FormatError, "labels.txt has 1 name, but .* 2 classes", info, tmp_path)


def names_from(folder, text, classes):
    write_dataset(folder, {"label": folders.label(classes)}, train=[[b""]])
    (folder / "label.labels.txt").write_bytes(text.encode())
    return info(folder).class_names["label"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("more_lines", [0, 2])
@pytest.mark.parametrize(
    "names", [["a", "", "b"], ["", "a"], ["a", ""], [""], ["a", " ", ""], ["a", " a", "b "]]
)
def test_blank_and_spaced_class_names_keep_their_places(tmp_path, names, more_lines, ending):
    text = ending.join(names) + ending * (1 + more_lines)
    assert names_from(tmp_path, text, len(names)) == names


def test_a_blank_line_that_may_be_a_class_is_refused(tmp_path):
    refusal(FormatError, "2 names and 2 blank lines.*3 cl", names_from, tmp_path, "\na\n\nb", 3)
    refusal(FormatError, "whether a blank line is a class", names_from, tmp_path, "a\n\nb\n", 0)
    refusal(FormatError, "has 0 names, but", names_from, tmp_path, "", 1)
    assert names_from(tmp_path, "a\nb\n\n", 0) == ["a", "b"]


def test_the_limit_on_unnamed_classes_is_for_all_features_together(tmp_path):
    labels = {name: folders.label(4_000_000) for name in "abc"}
    write_dataset(tmp_path, labels, train=[[example(dict.fromkeys(labels, ints(7)))]])
    tracemalloc.start()
    try:
        refusal(FormatError, "12,000,000 classes with no names", info, tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert next(iter(load(tmp_path, "train")))["c"].tolist() == [7]


def test_json_that_is_not_utf_8(folder):
    (folder / "dataset_info.json").write_bytes(b'{"description": "caf\xe9"}')
    refusal(FormatError, "dataset_info.json is not UTF-8, at byte 20. Save", info, folder)


@pytest.mark.parametrize("name", ["features.json", "dataset_info.json"])
@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("", "is not valid JSON"),
        ('{"a": 1,\n}', "is not valid JSON.*line [12]"),
        ("[]", "must hold a JSON object"),
        ("[" * 10**6, "is nested more than 200"),
        ('{"a":' * 201 + "1" + "}" * 201, "is nested more than 200"),
    ],
    ids=range(5),
)
def test_bad_json(folder, name, text, pattern):
    (folder / name).write_text(text)
    refusal(FormatError, f"{name} {pattern}", load, folder, "train")


@pytest.mark.parametrize("name", ["features.json", "dataset_info.json"])
def test_any_value_may_be_of_the_wrong_kind(folder, name):
    features = {"id": tensor("int64", 1), "s": sequence(TEXT), "l": folders.label(2)}
    (folder / "features.json").write_text(json.dumps(group(features)))
    content, refused = json.loads((folder / name).read_text()), 0

    def places(value):
        if isinstance(value, dict | list):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                yield value, key
                yield from places(value[key])

    for parent, key in places(content):
        right = parent[key]
        for parent[key] in (None, True, -7, 1e300, "x" * 10**4, "9" * 18, "\ud800", [[]], {"a": 1}):
            (folder / name).write_text(json.dumps(content))
            try:
                with quietly():
                    info(folder), load(folder, "all")
            except (fastrec.Error, FileNotFoundError, ValueError) as error:
                assert len(str(error)) < 1600 and str(folder) in str(error)
                refused += 1
        parent[key] = right
    assert refused > 50


@pytest.mark.parametrize(
    "template",
    [
        "../{SHARD_INDEX}",
        "./../{SHARD_INDEX}",
        "//{SHARD_INDEX}",
        "/{SHARD_INDEX}",
        "a::{SHARD_INDEX}",
        "\0{SHARD_INDEX}",
        "{X}",
        "one",
    ],
)
def test_templates_cannot_lead_outside(folder, template):
    edit(folder / "dataset_info.json", lambda c: c["splits"][0].update(filepathTemplate=template))
    refusal(FormatError, r"splits\[0\].filepathTemplate", load, folder, "train")


@pytest.mark.parametrize("start", ["./", ".//./", "data/./", "data//"])
def test_templates_may_have_dots_and_doubled_slashes(folder, start):
    (folder / start).mkdir(exist_ok=True)
    next(folder.glob("set-test*")).rename(folder / start / "00000")
    template = start + "{SHARD_INDEX}"
    edit(folder / "dataset_info.json", lambda c: c["splits"][1].update(filepathTemplate=template))
    assert flat(load(folder, "test")) == [100, 101, 102, 103]
    (folder / FIRST).unlink()
    refusal(FileNotFoundError, 'all shards of "test"', load, folder, "train")


def test_templates_names_and_formats(folder):
    (folder / "test").mkdir()
    next(folder.glob("set-test*")).rename(folder / "test/[00000]*.00001")
    split = {
        "name": "test",
        "shard_lengths": [4],
        "filepath_template": "{SPLIT}/[{SHARD_INDEX}]*.{NUM_SHARDS}",
    }
    edit(
        folder / "dataset_info.json",
        lambda c: c.update(name="../set", splits=[c["splits"][0], split]),
    )
    assert flat(load(folder, "test")) == [100, 101, 102, 103]
    refusal(FormatError, "no file inside the folder", load, folder, "train")
    edit(folder / "dataset_info.json", lambda c: c.update(fileFormat="array_record"))
    refusal(FormatError, "array_record.*only TFRecord", load, folder, "test")
    edit(folder / "dataset_info.json", lambda c: c.update(alternativeFileFormats=["tfrecord"]))
    assert load(folder, "test").num_records == 4


def test_a_folder_with_no_features_json(folder):
    described = json.loads((folder / "features.json").read_text())
    (folder / "features.json").unlink()
    assert info(folder).schema == {"id": fastrec.Fixed("int64"), "tokens": fastrec.VarLen("int64")}
    reader = load(folder, "test")
    assert flat(reader) == [100, 101, 102, 103]
    write(next(folder.glob("set-test*")), [example(id=ints(1), unseen=ints(2))] * 4)
    refusal(fastrec.SchemaError, "unseen", flat, reader)
    edit(folder / "dataset_info.json", lambda content: content.update(features=described))
    assert info(folder).schema == {"id": fastrec.Fixed("int64")}


def test_token_ids_and_audio_files_are_read_as_they_are(tmp_path):
    encoder = {"type": MODULES + "text_feature.Text", "content": {"use_encoder": True}}
    audio = folders.node("audio_feature.Audio", audio={"lazyDecode": True, "dtype": "int64"})
    record = example(tokens=ints(4, 5), audio=strings(b"ID3"))
    write_dataset(tmp_path, {"tokens": encoder, "audio": audio}, train=[[record]])
    [batch] = load(tmp_path, "train")
    assert batch["tokens"].tolist() == [[4, 5]] and batch["audio"].tolist() == [b"ID3"]


def test_what_cannot_be_decoded_is_refused_until_specs_names_it(tmp_path):
    custom = {"pythonClassName": "this.Custom", "jsonFeature": {"json": "{}"}}
    scaled = tensor("int64") | {"pythonClassName": "this.Scaled"}
    features = {"one": custom, "two": custom, "absent": custom, "scaled": scaled}
    features |= {"rows": sequence(tensor("int64", -1)), "id": tensor("int64")}
    record = {"one": floats(1, 2), "two/a": ints(3), "scaled": ints(4), "rows": ints(5, 6)}
    write_dataset(tmp_path, features, train=[[example(record | {"id": ints(7)})]])
    message = refusal(fastrec.SchemaError, '"one".*this.Custom.*"rows"', load, tmp_path, "train")
    advised = eval(re.search(r"specs=(\{.*\})", message)[1])
    for specs in (advised, info(tmp_path).schema | {"absent": None}):
        [batch] = load(tmp_path, "train", specs=specs)
        assert batch.pop("two")["a"].tolist() == [[3]]
        found = {name: values.tolist() for name, values in batch.items()}
        assert found == {"one": [[1, 2]], "scaled": [4], "rows": [[5, 6]], "id": [7]}
    specs = dict.fromkeys(features) | {"one": fastrec.Fixed("float32", 2)}
    assert next(iter(load(tmp_path, "train", specs=specs)))["one"].tolist() == [[1, 2]]


def test_specs_replace_and_drop(tmp_path):
    features = {"s": group({"a": tensor("int64"), "b": tensor("int64")}), "c": TEXT}
    write_dataset(
        tmp_path, features, train=[[example({"s/a": ints(1), "s/b": ints(2), "c": strings(b"")})]]
    )
    assert list(load(tmp_path, "train", specs={"s": None}).schema) == ["c"]
    specs = {"s": None, "s/b": fastrec.Fixed("int8"), "c": None}
    [batch] = load(tmp_path, "train", specs=specs)
    assert batch == {"s": {"b": 2}} and batch["s"]["b"].dtype == np.int8
    refusal(
        ValueError, 'mean "s/a".*"s/a", "s/b" or "c"', load, tmp_path, "train", specs={"a": None}
    )
    refusal(ValueError, "dict of features", load, tmp_path, "train", specs={"s": specs["s/b"]})


def test_specs_add_outputs(tmp_path):
    features = {"s": sequence(group({"a": tensor("int64")}))}
    write_dataset(tmp_path, features, train=[[example({"s/a": ints(4, 5)})] * 2])
    specs = {"n": fastrec.RecordNumber(), "s/length": fastrec.Length("a")}
    [batch] = load(tmp_path, "train", specs=specs | {"b": fastrec.Fixed("int8", 2, key="s/a")})
    assert (batch["n"].tolist(), batch["s"]["length"].tolist()) == ([0, 1], [2, 2])
    step = fastrec.Raw("uint8", (), key="s/c")
    assert load(tmp_path, "train", specs={"s/c": step}).schema["s"]["c"] == fastrec.Repeated(step)
    assert batch["b"].tolist() == batch["s"]["a"].tolist() == [[4, 5]] * 2
    refusal(
        ValueError,
        "give its spec a key=",
        load,
        tmp_path,
        "train",
        specs={"b": fastrec.Fixed("int8")},
    )


@pytest.mark.skipif(not fastrec._core.HAS_IMAGES, reason="built without the image libraries")
@pytest.mark.parametrize("levels", [0, 1, 2])
def test_the_specs_that_an_error_shows_for_images_of_varying_size_work(tmp_path, levels):
    from support.images import encoded, photo

    feature, key = folders.image(-1, -1, 3), "a/image" + "/ragged_flat_values" * (levels == 2)
    for _ in range(levels):
        feature = sequence(feature)
    lengths = {"a/image/ragged_row_lengths_0": ints(1)}
    records = [example({key: strings(encoded(photo(n, 9))), **lengths}) for n in (5, 6)]
    write_dataset(tmp_path, {"a": group({"image": feature})}, train=[records])
    message = refusal(fastrec.SchemaError, "fastrec.tfds.load", list, load(tmp_path, "train"))
    shapes = []
    for text in re.findall(r"specs=(\{.*\})", message):
        images = next(iter(load(tmp_path, "train", specs=eval(text))))["a"]["image"]
        for _ in range(levels):
            images = images.values
        shapes.append(images.shape)
    assert shapes == [(2, 224, 224, 3), (2, 6, 9, 3)]


def test_reader_and_inspect_point_to_load(folder):
    pointer = re.escape(f'fastrec.tfds.load("{folder}", split)')
    refusal(ValueError, pointer, fastrec.Reader, folder.parent)
    assert flat(fastrec.Reader(folder / "*test*")) == [100, 101, 102, 103]
    assert fastrec.Reader(folder / "*test*", {"id": fastrec.Fixed("int64")}).num_records == 4
    for files in (folder, folder / FIRST):
        assert re.search(pointer, CliRunner().invoke(main, ["inspect", str(files)]).output)
