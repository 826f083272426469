"""Folders and globs: links, listings that fail, sidecars, and stores other than the disk."""

import errno
import glob
import os
import random
import re
from urllib.parse import unquote

import pytest
from support import IDS, flat, numbered, write

from fastrec import Reader
from fastrec._files import expand as expansion
from fastrec._files.store import local_path


@pytest.fixture
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("d")


def make(root, *names):
    """A file for each name, whose one record has the name's number."""
    return [str(write(root / name, numbered(n, 1))) for n, name in enumerate(names)]


def expand(files):
    return [location for each in expansion.expand(files) for location in each.locations]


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
    names += ["m.json", "m.spec", "out.txt/part-0", "train.txt"]
    paths = make(root, *names)
    make(root, "m.json.spec", ".hidden")
    (root / "out.txt/part-1").write_text("cat\ndog\n")
    (root / "empty.txt").touch()
    (root / "gone.md").symlink_to("nowhere")
    assert expand(root) == expand(root / "*") == paths
    assert expand(root / "train*") == paths[-1:]


def test_a_glob_can_ask_for_what_is_left_out(root):
    make(root, "a.txt", "b.gstmp", "c.tmp", ".d.txt")
    assert [read(root / form) for form in ["*.txt", "*.gstmp", "*.tmp", ".*"]] == [
        [0],
        [1],
        [2],
        [3],
    ]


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


@pytest.mark.parametrize("first", [[], ["k-00000-of-00003"]])
def test_what_failed_is_not_offered_again(root, first):
    paths = make(root, *first, "k-00001-of-00003.gz", "k-00002-of-00003.gz")
    with pytest.raises(FileNotFoundError, match="For the shards") as caught:
        expand(root / "k@3.gz")
    (offered,) = re.findall(r'"(.*?)"', caught.value.strerror)
    assert expand(offered) == paths
