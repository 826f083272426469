"""A folder or glob gives one unambiguous set of files, or an error whose advice works."""

import ast
import os
import random
import re
import shlex
import shutil

import pytest
from click.testing import CliRunner
from support import IDS, example, flat, ints, numbered, strings, write
from support.servers import http_server

import fastrec
from fastrec import Reader
from fastrec._cli import main


@pytest.fixture
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("d")


def make(root, *names):
    """A file for each name, whose one record has the name's number."""
    return [write(root / name, numbered(n, 1)) for n, name in enumerate(names)]


def read(files):
    return sorted(flat(Reader(files, IDS)))


def offered(files, words, kind=ValueError):
    """The ids that each choice in the refusal gives."""
    with pytest.raises(kind, match=words) as caught:
        Reader(files, IDS)
    choices = re.findall(r'(?m)(?:^  |pass )(".*?"(?!\])|\[".*"\])', str(caught.value))
    return [read(ast.literal_eval(choice)) for choice in choices]


def serve(server, root):
    files = filter(os.path.isfile, root.rglob("*"))
    server.files = {f"/d/{path.relative_to(root)}": path.read_bytes() for path in files}
    return f"{server.url}/d/"


@pytest.fixture(scope="module")
def server():
    with http_server() as server:
        yield server


@pytest.fixture(params=["disk", "http"])
def place(request, root):
    """Gives the name of `root`, with a slash, once its files are made."""
    if request.param == "disk":
        return lambda: f"{root}/"
    pytest.importorskip("aiohttp")
    return lambda: serve(request.getfixturevalue("server"), root)


REFUSED = [  # The files, the error's words, and the files that each choice gives.
    (["k-0-of-3", "k-2-of-3"], "missing: k-1-of-3", [[0, 1]]),
    (["k-1-of-3", "k-3-of-3"], "missing: k-2-of-3", [[0, 1]]),
    (["k-0-of-3", "k-1-of-3", "k-3-of-3"], "missing: k-2-of-3", [[0, 1, 2]]),
    (["k-0-of-3", "k-2-of-3.gz"], "missing: k-1-of-3", [[0, 1]]),
    (["k-0-of-99999999999999"], "missing: k-1-.* and others", [[0]]),
    (["1/k-0-of-2", "1/k-1-of-2", "2/k-0-of-2"], "missing: 2/k-1-of-2", [[0, 1, 2]]),
    (["k-0-of-2.x", "k-1-of-2.x", "k-0-of-2.y"], r"missing: k-1-of-2\.y", [[0, 1, 2]]),
    (["k-0-of-1", "k-0-of-2", "k-1-of-2", "z"], "two shard counts", [[1, 2, 3], [0, 3]]),
    (["k-0-of-1", "k-2-of-3"], "two shard counts", [[0]]),
    (["1.9.0/a", "1.10.0/b"], "several versions", [[1], [0]]),
    (["v1/a", "v2/a"], "several versions", [[1], [0]]),
    *[
        (["a.tfrec", name], "copies", [[0]])
        for name in ["a.tfrec.gz", "a.tfrec.1", "a(1).tfrec", "a_old.tfrec", "a.tfrecord"]
    ],
    *[
        (["k-0-of-1.x", "k-0-of-1" + ending], "copies", [[0]])
        for ending in [".x.mine", ".fixed.x", ".x.bak"]
    ],
    *[
        (["a", name], "unfinished", [[0]])
        for name in ["a.part", "b_.gstmp", "b.tmp", "b.incomplete/a", "_temporary/0/a"]
    ],
    (["k-0-of-3", "k-0-of-3.bak", "k-1-of-3.tmp"], "unfinished.*copies.*missing", [[0]]),
]


@pytest.mark.parametrize(("names", "words", "choices"), REFUSED, ids=lambda v: str(v)[:30])
def test_refusals_and_their_cures(root, place, names, words, choices):
    paths = make(root, *names)
    assert offered(place(), words) == offered(place() + "*", words) == choices
    assert flat(Reader(paths * 2, IDS)) == [*range(len(paths))] * 2


@pytest.mark.parametrize(
    "names",
    [
        ["day1/k-0-of-1", "day2/k-0-of-2", "day2/k-1-of-2"],
        ["disk1/k-0-of-2", "disk2/k-1-of-2"],
        ["k-1-of-2", "k-2-of-2"],
        ["k-0-of-3", "k-1-of-3.gz", "k-2-of-3.repaired"],
        ["k-0-of-1.images", "k-0-of-1.labels"],
        ["train-00000-of-00002-9a7c3be1f0d2", "train-00001-of-00002-0b1de44fa7c9"],
        ["2024.01.15/a", "2024.1.16/a", "15.01.24/a", "16.01.24/a"],
        ["a.1", "a.2", "b (1)", "b (2)", "cars_new", "cars_old"],
        ["contest", "device", "latest", "train", "values"],
        ["train00-2071.tfrec", "train01-2071.tfrec", "train_cats", "train_dogs"],
    ],
)
def test_ordinary_folders_read(root, names):
    make(root, *names)
    assert read(root) == read(root / "*") == [*range(len(names))]


def test_a_glob_may_ask_for_some_shards_but_must_find_those(root):
    make(root, *(f"k-{n}-of-6" for n in range(6)))[4].unlink()
    assert read(root / "k-[0-2]-*") == [0, 1, 2]
    assert offered(root / "k-[3-5]-*", "missing: k-4-of-6") == [[3, 5]]


def test_the_cure_for_random_gaps_gives_all_that_is_there(root):
    paths, rng = make(root, *(f"k[a]-{n:05}-of-00120" for n in range(120))), random.Random(0)
    left = list(range(120))
    for _ in range(6):
        paths[left.pop(rng.randrange(len(left)))].unlink()
        assert offered(root / "k*", "missing") == [left]


@pytest.mark.parametrize("form", ["k@3", "k@*", ""])
def test_shards_named_after_the_last_number(root, form):
    make(root, *(f"k-{n:05}-of-00003" for n in range(4)))
    assert read(root / form) == [0, 1, 2, 3]


def test_a_glob_does_not_overlook_a_download(root):
    make(root, "a.rec", "b.rec.crdownload", "a.rec.tmp", "c.zip.part")
    assert offered(root / "*.rec", r"unfinished: b\.rec\.crdownload\.") == [[0]]


@pytest.mark.parametrize("copy", ["tmp/train-1", "latest", "train-1b"])
def test_a_copy_is_known_by_its_content(root, place, copy):
    make(root, "train-0", "train-1")
    write(root / copy, numbered(1, 1))
    assert offered(place(), "copies") == [[0, 1]]


def test_a_link_to_a_sibling_is_a_copy(root):
    (root / "a0").symlink_to(make(root, "a1")[0])
    assert offered(root, r"copies: a0 \(of a1\)") == [[0]]


def test_equal_parts_and_files_with_equal_ends_are_no_copies(root):
    for name in ["day=1/part-0", "day=1/part-1", "day=2/part-0"]:
        write(root / name, numbered(0, 1))
    write(root / "x", [], "gzip"), write(root / "y", [], "gzip")
    end = example(id=ints(9), padding=strings(bytes(5000)))
    write(root / "a", [end, example(id=ints(1)), end])
    write(root / "b", [end, example(id=ints(2)), end])
    assert read(root) == [0, 0, 0, 1, 2, 9, 9, 9, 9]


@pytest.mark.parametrize("form", ["", "*", "*/x", "**/x*"])
@pytest.mark.parametrize("target", ["gone", "2"])
def test_a_broken_link(root, target, form):
    make(root, "1/x")
    (root / "2").symlink_to(target)
    assert offered(root / form, "cannot be followed: 2", OSError) == [[0]]


SPLITS = [
    [["train0000.r"], ["validate0000.r"]],
    [["test00-1.r"], [f"train{n:02}-1.r" for n in range(12)]],
    [["val-0"], ["validation-0"]],
    [["test"], ["train"], ["train_val"], ["trainval"]],
    [["a/test-0", "b/test-0"], ["a/train-0", "b/train-0", "train-1"]],
    [["cats_test.r", "dogs_test.r"], ["cats_train.r", "dogs_train.r"]],
    [["Train-0", "train-1"], ["extra-0", "extra-1"], ["test[1]/a"]],
    [["test00.tfrecord"], ["train00.tfrecord", "trainAb.tfrecord", "traina0.tfrecord"]],
    [["train.r"], ["validation_matched.r"], ["validation_mismatched.r"]],
    [["holdout/a"], ["myTrain"], ["testset"]],
    [["Split-train/a"], ["Split-unlabelled/a"]],
    [["test-0-of-1"], ["train-0-of-3", "train-2-of-3"]],
]
TFDS_SPLITS = [
    [[f"{lead}g-{split}.tfrecord-0000{n}-of-00002" for n in range(2)] for split in splits]
    for lead in ["", "1.0.0/"]
    for splits in [["train", "val_a", "val_b"], ["fold1", "fold10", "fold2"], ["test", "test2"]]
]


@pytest.mark.parametrize("splits", SPLITS + TFDS_SPLITS, ids=lambda splits: splits[-1][0])
def test_each_choice_is_exactly_one_split(root, splits):
    names = [name for split in splits for name in split]
    make(root, *names)
    if splits in TFDS_SPLITS:
        (root / names[0]).with_name("dataset_info.json").write_text("{}")
    *choices, together = offered(root, "more than one split")
    assert sorted(choices) == [[names.index(name) for name in split] for split in splits]
    assert together == [*range(len(names))]


def test_many_splits_fit_on_a_screen(root):
    make(root, *(f"g-fold{n}.tfrecord-00000-of-00001" for n in range(50)))
    (root / "dataset_info.json").write_text("{}")
    with pytest.raises(ValueError, match="and 38 more"):
        Reader(root, IDS)


def test_remote_sidecars_cost_no_request_each(root, server):
    pytest.importorskip("aiohttp")
    for path in make(root, *(f"k-{n}" for n in range(20)), "more.txt")[:20]:
        path.with_suffix(".idx").write_text("0 30\n")
    server.targets.clear()
    assert read(serve(server, root)) == [*range(21)]
    assert len({target for target in server.targets if target.endswith(".idx")}) == 1


@pytest.mark.parametrize("call", [fastrec.Records, fastrec.verify, fastrec.infer_schema])
def test_other_entry_points_refuse_too(root, call):
    make(root, "k-0-of-2")
    with pytest.raises(ValueError, match="missing"):
        call(root)


def test_a_command_offers_arguments_for_a_shell(root):
    make(root, "a", "b", "b.gz")
    refused = CliRunner().invoke(main, ["count", str(root)])
    assert refused.exit_code != 0
    arguments = shlex.split(re.search(r'pass (".*")', refused.stderr)[1])
    assert read(arguments) == [0, 1]


def test_a_whole_file_beside_its_shards(root):
    make(root, "set10.tfrecord.gz", "set10-0-of-2.tfrecord", "set10-1-of-2.tfrecord")
    assert offered(root, "two shard counts") == [[1, 2], [0]]


@pytest.mark.parametrize("form", ["", "*.rec"])
def test_an_empty_file_that_waits_for_its_download(root, form):
    make(root, "a.rec", "b.rec.part")
    (root / "b.rec").touch()
    assert offered(root / form, r"to be downloaded: b\.rec") == [[0]]


def test_the_original_is_the_shard_or_the_longer_download(root):
    shutil.copy(make(root, "k-0-of-2", "k-1-of-2")[1], root / "spare")
    write(root / "x", numbered(2, 1)), write(root / "x.1", numbered(2, 2))
    assert offered(root, r"copies: spare \(of k-1-of-2\) and x \(of x.1\)") == [[0, 1, 2, 3]]
