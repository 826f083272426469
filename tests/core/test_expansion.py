"""Folders and globs: links, listings that fail, leftovers, splits, and stores other than the disk."""

import ast
import errno
import glob
import os
import random
import re
import warnings
from urllib.parse import unquote

import pytest
from support import IDS, flat, numbered, quietly, write

from fastrec import DataWarning, Reader
from fastrec._files import expand as expansion
from fastrec._files.expand import expand
from fastrec._files.store import local_path


@pytest.fixture
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("d")


def make(root, *names):
    """A file for each name, whose one record has the name's number."""
    return [str(write(root / name, numbered(n, 1))) for n, name in enumerate(names)]


def read(files):
    return flat(Reader(files, IDS))


class Keys:
    """A store that has only keys, like S3, and quotes its names, like HTTP."""

    container = ""

    def __init__(self, keys):
        self.keys, self.failing, self.listed = keys, None, []

    def is_file(self, path):
        return path.removesuffix(self.container) in self.keys

    def is_folder(self, path):
        path = path.removesuffix(self.container)
        return path.endswith("/") or any(key.startswith(path + "/") for key in self.keys)

    def names_in(self, folder):
        self.listed.append(folder)
        if self.failing and folder == self.failing.filename:
            raise self.failing
        below = [key[len(folder) :] for key in self.keys if key.startswith(folder)]
        if not below:
            raise FileNotFoundError(errno.ENOENT, "no such folder", folder)
        return sorted({re.match(r"/*[^/]+/?", name)[0] for name in below})

    def plain_name(self, name):
        return unquote(name)

    def identity(self, folder):
        return folder


@pytest.fixture
def remote(monkeypatch):
    def serve(origin, names):
        store = Keys([origin + name for name in names])
        monkeypatch.setattr(expansion, "store_for", lambda path, options: store)
        return store

    return serve


@pytest.mark.parametrize("origin", [None, "s3://b/", "simplecache::s3://b/", "http://[::1]:80/"])
def test_random_globs_agree_with_the_standard_library(root, remote, origin):
    rng = random.Random(0)
    folders, files = ["a", "a-b", "ab", ".h"], ["x", "x.r", "a.r", ".x"]
    paths = [
        "/".join([*rng.choices(folders, k=rng.randrange(4)), rng.choice(files)]) for _ in range(80)
    ]
    make(root, *set(paths))
    if origin:
        remote(origin, paths)
    lead, matched = origin or f"{root}/", 0
    parts = ["*", "**", "a", "a*", "?", "[ax]*", "*.r", "x"]
    for _ in range(300):
        pattern = "/".join(rng.choices(parts, k=rng.randint(1, 4))) + rng.choice(["", "", "/"])
        found = glob.glob(f"{root}/{pattern}", recursive=True)
        found += [
            p for f in found if os.path.isdir(f) for p in glob.glob(f + "/**", recursive=True)
        ]
        expected = sorted({lead + os.path.relpath(p, root) for p in found if os.path.isfile(p)})
        if expected:
            assert expand(lead + pattern) == expected, pattern
            matched += 1
        else:
            with pytest.raises(FileNotFoundError):
                expand(lead + pattern)
    assert matched > 100


@pytest.mark.parametrize("form", ["d", "d/", "d/*", "d/**", "d/**/*.r"])
def test_a_store_s_odd_names_are_kept_and_each_folder_is_listed_once(remote, form):
    store = remote("s3://b/d/", ["/b.r", "a%20b.r", "a:b.r", "e//f/g.r"])
    assert expand(f"s3://b/{form}") == store.keys
    assert len(store.listed) == len(set(store.listed))
    assert expand("s3://b/d/a *") == ["s3://b/d/a%20b.r"]


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES, errno.ENOENT])
@pytest.mark.parametrize("form", ["", "*", "*/x", "**/x*"])
def test_a_store_s_failed_listing_is_raised(remote, form, code):
    remote("s3://b/", ["1/x", "2/x"]).failing = failure = OSError(code, "no", "s3://b/2/")
    with pytest.raises(OSError) as caught:
        expand(f"s3://b/{form}")
    assert caught.value is failure


@pytest.mark.parametrize("form", ["d", "*", "**/k-*", "d/k@2", "d/k@*"])
def test_an_expansion_inside_an_archive(remote, form):
    store = remote("zip://", ["d/k-00000-of-00002", "d/k-00001-of-00002"])
    store.container = "::s3://b/a.zip"
    assert expand(f"zip://{form}::s3://b/a.zip") == [key + store.container for key in store.keys]


@pytest.fixture
def stranger(root):
    """Calls `expand` as someone for whom permissions hold."""

    def call(files):
        if os.geteuid() != 0:
            return expand(files)
        # The folders above the test's own are closed to others.
        descriptor = os.open(root, os.O_RDONLY)
        root.chmod(0o755)
        os.seteuid(65534)
        try:
            return expand(f"/proc/self/fd/{descriptor}/{os.path.relpath(files, root)}")
        finally:
            os.seteuid(0)
            os.close(descriptor)

    return call


@pytest.mark.parametrize("form", ["", "*", "*/x*", "*/x", "**/x", "2/x", "2/*"])
def test_a_closed_folder_is_not_left_out(root, stranger, form):
    make(root, "1/x", "2/x")
    (root / "2").chmod(0)
    with pytest.raises(PermissionError, match="/2"):
        stranger(root / form)
    assert len(stranger(root / "[13]/x*")) == 1
    (root / "2").chmod(0o111)  # A name that is spelled out needs no listing.
    assert len(stranger(root / "*/x")) == 2
    (root / "2").chmod(0o755)


@pytest.mark.parametrize("links", [{"now": "v2"}, {"a": ".", "b": "."}, {"v2/up": "..", "z": "v2"}])
@pytest.mark.parametrize("form", ["", "*", "**", "**/x", "*/x*", "**/**/*"])
def test_a_linked_folder_is_read_once(root, links, form):
    make(root, "v2/x")
    for link, target in links.items():
        (root / link).symlink_to(target)
    assert read(root / form) == [0]
    assert read([root / form, root / "v2/x", root / form]) == [0, 0, 0]


def test_a_linked_folder_has_the_place_of_its_first_name(root):
    make(root, "a-1/x", "a-b/x")
    (root / "a").symlink_to("a-1")
    assert read(root) == read(root / "**/x") == [1, 0]  # "a-b/x" sorts before "a/x".
    assert read(root / "**/a-1/x") == [0]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_linked_file_repeats_with_a_warning(root, link):
    link(make(root, "a")[0], root / "latest")
    with pytest.warns(DataWarning, match='latest" looks like .* a link to, .*/a"'):
        assert read(root) == [0, 0]
    assert read([root / "a", root / "latest"]) == [0, 0]


@pytest.mark.parametrize("target", ["gone", "2"])
def test_a_broken_link(root, target):
    make(root, "1/x")
    (root / "2").symlink_to(target)
    for form in ["", "*"]:
        with pytest.raises(OSError, match="Mend or delete this link"):
            read(root / form)
    for form in ["*/x", "**/x*"]:
        with pytest.warns(DataWarning, match='cannot be followed.*/2"'):
            assert read(root / form) == [0]
    assert read(root / "1*") == [0]


@pytest.mark.parametrize("form", ["", "*", "**/*"])
def test_temporary_folders_models_and_sidecars_are_left_out(root, form):
    make(root, "a", f"beam-temp-a-{'0a' * 16}/1.a", "model/assets/vocabulary.tfrecord")
    for name in [
        "model/saved_model.pb",
        "model/variables/variables.data-00000-of-00001",
        "transformed_metadata/asset_map",
        "run/checkpoint",
        "run/ckpt-1.data-00000-of-00001",
        "TRAIN.JSON",
        "TEST.Txt",
        "Readme.rst",
        "SHA256SUMS",
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\x08\x01\x12" + bytes(range(40)))
    assert read(root / form) == [0]
    assert read(root / "*/assets/*") == [2]


def test_records_are_not_taken_for_a_sidecar_or_a_model(root):
    names = ["A.TXT", "a.data-00000-of-00001", "a.meta", "assets/a", "beam-temp-a/a", "license/a"]
    paths = make(root, *names)
    assert expand(root) == paths


def test_a_glob_can_ask_for_what_is_left_out(root):
    make(root, "a.txt", "b.gstmp", "c.tmp", ".d.txt")
    assert [read(root / form) for form in ["*.txt", "*.gstmp", "*.tmp", ".*"]] == [
        [0],
        [1],
        [2],
        [3],
    ]


@pytest.mark.parametrize(
    "mark",
    ["_.gstmp", ".crdownload", "._COPYING_", ".tempstate12", ".tmp", ".part", ".incomplete/a"],
)
@pytest.mark.parametrize("form", ["", "k@*"])
def test_an_unfinished_file_is_left_out_with_one_warning(root, mark, form):
    make(root, "k-00000-of-00002", "k-00001-of-00002", "k-00001-of-00002" + mark)
    with pytest.warns(DataWarning, match="leaving out 1 unfinished file") as caught:
        assert read(root / form) == [0, 1]
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a", "b.tmp"], "may be unfinished"),
        (["a.r", "a.r.gz"], "a copy"),
        (["a (1).r", "a.r"], "a copy"),
        (["a - Copy.r", "a.r"], "a copy"),
        (["1.0.0/a", "1.1.0/a"], "a copy"),
        (["k-0-of-2", "k-1-of-2", "k-1-of-2.bak"], "a copy"),
        (["k-0-of-1", "k-0-of-2", "k-1-of-2"], "sets of 1 and 2 shards"),
        (["holdout", "train"], "seems to hold more than one split"),
        (["myTest", "myTrain"], "seems to hold more than one split"),
        (["testset", "trainset"], "seems to hold more than one split"),
    ],
)
def test_doubtful_files_are_read_with_one_warning(root, names, words):
    paths = make(root, *names)
    with pytest.warns(DataWarning, match=words) as caught:
        assert expand(root) == paths
    assert len(caught) == 1
    assert expand(paths) == paths


@pytest.mark.parametrize(
    "names",
    [
        ["day1/k-0-of-1", "day2/k-0-of-2", "day2/k-1-of-2"],
        ["a.1", "a.2", "b (1)", "b (2)"],
        ["contest", "device", "latest", "train", "values"],
        ["train_cats", "train_dogs"],
    ],
)
def test_ordinary_folders_get_no_warning(root, names):
    paths = make(root, *names)
    assert expand(root) == paths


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
]
TFDS_SPLITS = [
    [[f"{lead}g-{split}.tfrecord-0000{n}-of-00002" for n in range(2)] for split in splits]
    for lead in ["", "1.0.0/"]
    for splits in [["train", "val_a", "val_b"], ["fold1", "fold10", "fold2"], ["test", "test2"]]
]


@pytest.mark.parametrize("splits", SPLITS + TFDS_SPLITS, ids=lambda splits: splits[-1][0])
def test_each_choice_is_exactly_one_split(root, splits):
    expected = [sorted(make(root, *split)) for split in splits]
    if splits in TFDS_SPLITS:
        (root / splits[0][0]).with_name("dataset_info.json").write_text("{}")
    with warnings.catch_warnings(), pytest.raises((ValueError, DataWarning)) as caught:
        warnings.simplefilter("error")
        expand(root)
    choices = [ast.literal_eval(line.strip()) for line in str(caught.value).splitlines()[1:-1]]
    assert sorted(sorted(expand(choice)) for choice in choices) == sorted(expected)


def test_many_splits_fit_on_a_screen(root):
    make(root, *(f"g-fold{n}.tfrecord-00000-of-00001" for n in range(50)))
    (root / "dataset_info.json").write_text("{}")
    with pytest.raises(ValueError, match="and 38 more"):
        expand(root)


@pytest.mark.parametrize(
    ("given", "form"),
    [
        ("s.r", "s.r-{:05}-of-00002"),
        ("s", "s-{:05}-of-00002.gz"),
        ("s.r", "s-{:05}-of-00002.r"),
        ("s@3", "s-{:05}-of-00002"),
        ("s", "s_{}-of-2.r"),
        ("s", "s-{:03}.r"),
    ],
)
def test_the_common_part_of_shards_is_told_of_them(root, given, form):
    paths = make(root, form.format(0), form.format(1), "other")[:2]
    with pytest.raises(FileNotFoundError, match="For the shards") as caught:
        expand(root / given)
    (offered,) = re.findall(r'"(.*?)"', caught.value.strerror)
    assert expand(offered) == paths


def test_file_urls_are_decoded(root):
    make(root, "my data/é #1")
    path = root / "my data/é #1"
    url = path.as_uri()
    for files in [
        url,
        path.parent.as_uri() + "/*",
        url.replace("//", "//localhost"),
        f"file:{path}",
    ]:
        assert read(files) == [0]
    assert local_path((root / "not yet").as_uri()) == f"{root}/not yet"
    assert [local_path(name) for name in ["a%20b", "s3://a%20b"]] == ["a%20b", "s3://a%20b"]


def test_a_file_url_that_was_never_encoded(root):
    make(root, "a%20b/c%20d-00000-of-00001")
    for name in ["a%20b", "a%20b/c%20d-00000-of-00001", "a%20b/c%20d@1", "a%20*/c%20*"]:
        assert read(f"file://{root}/{name}") == [0]
    (root / "a b").mkdir()
    with pytest.raises(ValueError, match="exists too"):
        read(f"file://{root}/a%20b")


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        ("", ".repaired"),
        ("", "_mine"),
        (".gz", ".fixed.gz"),
        (".tfrecord", ".repaired2"),
        (".images", ".images.mine"),
    ],
)
@pytest.mark.parametrize("size", [1, 3])
def test_a_shard_under_two_endings_is_a_probable_copy(root, original, copy, size):
    make(root, *(f"k-{n}-of-{size}{original}" for n in range(size)), f"k-0-of-{size}{copy}")
    with pytest.warns(DataWarning, match=f'-of-{size}{copy}" looks like a copy') as caught:
        assert len(read(root / "k-*")) == size + 1
    assert len(caught) == 1


def test_companions_are_no_copies_and_do_not_stand_in_for_each_other(root):
    paths = make(root, *(f"k-{n}-of-2.{kind}" for n in range(2) for kind in ["images", "labels"]))
    assert expand(root) == paths
    os.remove(paths[3])
    with pytest.warns(DataWarning, match=r"1 of the 2 shards of .*\.labels") as caught:
        expand(root)
    assert len(caught) == 1


@pytest.mark.parametrize("ending", [".gz", ".repaired", "-mine"])
def test_endings_make_one_set_together(root, ending):
    paths = make(root, "k-0-of-4", "k-1-of-4", "k-2-of-4", "k-3-of-4" + ending)
    assert expand(root) == expand(paths) == paths
    os.remove(paths[1])
    with pytest.warns(DataWarning, match=r"only 3 of the 4 .* Missing: 1\.") as caught:
        expand(root)
    assert len(caught) == 1


def test_namesakes_are_copies_only_if_they_are_equal(root):
    for day in range(1, 4):
        write(root / f"day={day}/part-0", numbered(day, 1))
        write(root / f"day={day}/part-1", [])
        write(root / f"day={day}/part-2", [], "gzip")
    assert read(root) == [1, 2, 3]
    write(root / "day=1/a/part-0", numbered(2, 1))
    with pytest.warns(DataWarning, match='a/part-0" looks like a copy .*day=2/part-0"') as caught:
        assert read(root / "**/part-*") == [2, 1, 2, 3]
    assert len(caught) == 1
    assert read([root / "day=1/a/part-0", root / "day=2/part-0"]) == [2, 2]


@pytest.mark.parametrize("first", [[], ["k-00000-of-00003"]])
def test_what_failed_is_not_offered_again(root, first):
    paths = make(root, *first, "k-00001-of-00003.gz", "k-00002-of-00003.gz")
    with pytest.raises(FileNotFoundError, match="For the shards") as caught:
        expand(root / "k@3.gz")
    (offered,) = re.findall(r'"(.*?)"', caught.value.strerror)
    with quietly():
        assert expand(offered) == paths
