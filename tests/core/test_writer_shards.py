"""Writer(shards=N)."""

import gzip
import os
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import IDS, example, flat, frame, ints, run_python

from fastrec import Reader, Records, Writer


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "first", "pattern"),
    [
        ("a", "a-00000-of-00003", "a@3"),
        ("a.tfrecord", "a-00000-of-00003.tfrecord", "a@3.tfrecord"),
        ("a@3.b.rec", "a-00000-of-00003.b.rec", "a@*.b.rec"),
        ("a-1.5b.rec", "a-1.5b-00000-of-00003.rec", "a-1.5b@3.rec"),
    ],
)
def test_records_are_dealt_in_turn_and_appear_on_close(tmp_path, name, first, pattern):
    with Writer(tmp_path / name, shards=3) as writer:
        writer.write({"id": 0})
        writer.write_batch({"id": np.arange(1, 6)})
        writer.write(example(id=ints(6)))
        writer.write_batch({"id": [7]})
        assert all(each.startswith(".") for each in os.listdir(tmp_path))
    assert min(os.listdir(tmp_path)) == first and len(os.listdir(tmp_path)) == 3
    assert flat(Reader(tmp_path / pattern, IDS)) == [0, 3, 6, 1, 4, 7, 2, 5]


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize(("compression", "module"), [("gzip", gzip), ("ZLIB", zlib)])
def test_a_compressed_shard_is_one_stream(tmp_path, compression, module, count):
    records = [bytes([n]) * 30_000 for n in range(count)]
    with Writer(tmp_path / "a", compression=compression, shards=2) as writer:
        for record in records:
            writer.write(record)
    for n, (_, data) in enumerate(sorted(contents(tmp_path).items())):
        expected = b"".join(map(frame, records[n::2]))
        assert module.decompress(data) == zlib.decompressobj(47).decompress(data) == expected
    assert list(Records(tmp_path / "a@2")) == records[::2] + records[1::2]


def test_many_shards_need_few_descriptors_and_little_memory(tmp_path):
    code = """
        import os, resource, sys, tracemalloc, fastrec
        resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
        os.fsync = lambda descriptor: None
        tracemalloc.start()
        with fastrec.Writer(sys.argv[1] + "/a", shards=2000, compression="gzip") as writer:
            for n in range(2000):
                writer.write(bytes(40_000))
        print(tracemalloc.get_traced_memory()[1])
    """
    assert int(run_python(code, tmp_path).stdout) < 45e6
    assert len(os.listdir(tmp_path)) == 2000


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", range(5))
def test_a_failure_while_closing_leaves_the_old_files(tmp_path, monkeypatch, failing, error):
    old = {"a-00000-of-00003": b"old", "a-00002-of-00003": b"older"}
    for name, data in old.items():
        (tmp_path / name).write_bytes(data)
    calls = iter(range(99))

    def replace(*paths, real=os.replace):
        if next(calls) == failing:
            raise error
        real(*paths)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(error), Writer(tmp_path / "a", shards=3) as writer:
        writer.write(b"new")
    assert contents(tmp_path) == old
    with Writer(tmp_path / "a", shards=3) as writer:
        writer.write(b"new")
    assert sorted(contents(tmp_path).values()) == [b"", b"", frame(b"new")]


@pytest.mark.parametrize(("old", "new"), [(4, 2), (2, 4), (None, 2), (2, None)])
def test_old_files_never_stay_as_part_of_the_new_set(tmp_path, old, new):
    with Writer(tmp_path / "a.rec", shards=old) as writer:
        writer.write(b"old")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"a[-\w]*\.rec .*would stay.*Delete the old"):
        Writer(tmp_path / "a.rec", shards=new)
    assert contents(tmp_path) == before
    for name, shards in ("a.rec", old), ("a.labels", new), ("aa.rec", new):
        Writer(tmp_path / name, shards=shards).close()
    assert list(Records(sorted(tmp_path.iterdir()))) == []


def test_an_exception_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), Writer(tmp_path / "a", shards=2) as writer:
        writer.write(bytes(300_000))
        raise KeyError
    assert os.listdir(tmp_path) == []


def test_threads_share_the_shards(tmp_path):
    with Writer(tmp_path / "a", shards=4) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.write({"id": n, "filler": bytes(5000)}), range(400)))
    shards = [flat(Reader(path, IDS)) for path in tmp_path.iterdir()]
    assert {len(shard) for shard in shards} == {100}
    assert sorted(n for shard in shards for n in shard) == list(range(400))


@pytest.mark.parametrize(
    ("name", "shards", "error", "words"),
    [
        ("a", 0, ValueError, "at least 1"),
        ("a", 100_000, ValueError, "at most 99,999"),
        ("a", True, TypeError, "an integer"),
        ("a@3", 2, ValueError, "names 3 shards"),
        ("", 2, ValueError, "need a name"),
        ("nowhere/a", 2, FileNotFoundError, "folder does not exist.*nowhere/a"),
        ("taken", 2, OSError, "not a regular file"),
        ("a" * 250, 2, OSError, "too long"),
    ],
)
def test_what_cannot_work_is_refused_at_once(tmp_path, name, shards, error, words):
    (tmp_path / "taken-00001-of-00002").mkdir()
    with pytest.raises(error, match=words):
        Writer(f"{tmp_path}/{name}", shards=shards)
    assert len(os.listdir(tmp_path)) == 1


def test_shards_may_be_written_one_at_a_time(tmp_path):
    for n in range(2):
        with Writer(tmp_path / f"train.tfrecord-{n:05}-of-00002") as writer:
            writer.write({"id": n})
    assert Reader(tmp_path).gather([0, 1])["id"].tolist() == [0, 1]
