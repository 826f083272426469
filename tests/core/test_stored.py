"""What release c10399a has stored opens whole."""

import gzip
import pickle
import shutil
import sys

import pytest
from support import IDS, flat
from support.documents import TOKENS
from support.servers import http_server
from support.stored import KINDS, STORED, cases, listed, open_stream, rest_of

import fastrec

pytestmark = pytest.mark.filterwarnings("ignore:compressed or remote files cannot")


def stored_pickles(name, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("they name their files through /proc")
    monkeypatch.chdir(STORED)
    return pickle.loads(gzip.decompress((STORED / f"{name}.pickle.gz").read_bytes()))


@pytest.mark.parametrize("kind", KINDS)
def test_states_give_what_was_left(kind):
    for case in (case for case in cases("states") if case["kind"] == kind):
        for rank, rest in enumerate(case["rest"]):
            stream = open_stream(kind, case["way"], (rank, len(case["rest"])))
            stream.load_state_dict(case["state"])
            assert rest_of(stream, kind) == rest, (case["way"], rank)


def test_pickled_streams_give_what_was_left(monkeypatch):
    pickles = stored_pickles("streams", monkeypatch)
    for case in cases("states"):
        name = f"{case['kind']}; {case['way']}; {len(case['rest'])}"
        assert rest_of(pickle.loads(pickles[name]), case["kind"]) == case["rest"][-1], name


@pytest.mark.parametrize("name", ["specs", "inferred", "tfds", "segments", "records"])
def test_pickled_specs_and_other_classes(name, monkeypatch):
    stored, expected = stored_pickles("others", monkeypatch)[name]
    read = {"segments": lambda step: listed(step.sequences), "records": bytes}.get(name, listed)
    assert list(map(read, pickle.loads(stored))) == expected


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_an_index_beside_its_file_is_used(name, tmp_path, cache):
    for each in (name, f".{name}.fastrec-index"):  # In this order, as the index must be no older.
        shutil.copy(STORED / each, tmp_path)
    reader = fastrec.Reader(tmp_path / name, IDS)
    assert flat([reader.gather([29, 3])]) == [29, 3]
    assert not list(cache.rglob("*.fastrec-index"))  # None had to be built.


@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize("kind", ["pack", "bucket"])
def test_cached_indexes_and_lengths_are_used(name, kind, cache):
    def rows():
        schema = IDS | TOKENS if kind == "bucket" else TOKENS
        return list(map(listed, KINDS[kind](fastrec.Reader(server.url + "/data", schema))))

    with http_server() as server:
        server.files["/data"] = (STORED / name).read_bytes()
        expected = rows()  # This also shows where the cache keeps what belongs to this URL.
        [index], [lengths] = cache.rglob("*.fastrec-index"), cache.rglob("*.fastrec-lengths")
        shutil.copyfile(STORED / f"cache/{name}.fastrec-index", index)
        shutil.copyfile(STORED / f"cache/{name}-{kind}.fastrec-lengths", lengths)
        before = index.stat().st_ino, lengths.stat().st_ino
        assert rows() == expected
        assert (index.stat().st_ino, lengths.stat().st_ino) == before  # Neither was made anew.
