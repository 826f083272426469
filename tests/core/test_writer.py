import contextlib
import errno
import gzip
import os
import stat
import zlib

import numpy as np
import pytest
from support import example, floats, frame, ints, run_python, strings

from fastrec import (
    Fixed,
    Length,
    Ragged,
    Raw,
    Reader,
    Records,
    SchemaError,
    Sequence,
    Tensor,
    VarLen,
    Writer,
)


@pytest.mark.parametrize("compression", [None, "GZIP", "zlib"])
def test_values_without_a_schema(path, compression):
    with Writer(path, compression=compression) as writer:
        writer.write(b"as it is")
        writer.write(
            {"i": [True, -2], "f": [1, 2.5], "s": "é", "b": [b"a\0"], "gone": None, "none": []}
        )
        writer.write_batch({"i": np.arange(4, dtype="u1").reshape(2, 2), "s": ["a", "b"]})
    assert list(Records(path)) == [
        b"as it is",
        example(
            i=ints(1, -2), f=floats(1, 2.5), s=strings("é".encode()), b=strings(b"a\0"), none=b""
        ),
        example(i=ints(0, 1), s=strings(b"a")),
        example(i=ints(2, 3), s=strings(b"b")),
    ]


SCHEMA = {
    "fixed": Fixed("uint8", (2,)),
    "text": Fixed("bytes", key="other"),
    "ragged": VarLen("float32", (2,)),
    "padded": VarLen("int64", pad=-1),
    "length": Length("padded"),
    "big": Raw(">i4", (-1,)),
    "image": Raw("uint8", ("height", 2)),
    "tensor": Tensor("float64", (-1,)),
    "words": Tensor("bytes", (2,)),
    "steps": Sequence(Raw("int16", ())),
    "nested": Sequence(VarLen("bytes")),
}
ROWS = [
    {"fixed": [1, 2], "text": b"\0", "ragged": [[1, 2], [3, 4]], "padded": [5], "big": [1, 2], "image": [[1, 2]], "tensor": [0.1], "words": [b"a", b""], "steps": [1, 2], "nested": [[b"a"], []]},
    {"fixed": [3, 4], "text": b"", "ragged": [], "padded": [6, 7], "big": [], "image": [[3, 4]], "tensor": [], "words": [b"", b"b"], "steps": [], "nested": []},
]  # fmt: skip


def test_every_spec_survives_writing_reading_and_writing_the_batch_again(tmp_path):
    with Writer(tmp_path / "a", SCHEMA) as writer:
        for row in ROWS:
            writer.write(row)
    [batch] = Reader(tmp_path / "a", SCHEMA)
    expected = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    expected |= {"padded": [[5, -1], [6, 7]], "length": [1, 2]}
    assert {name: output.tolist() for name, output in batch.items()} == expected
    with Writer(tmp_path / "b", SCHEMA) as writer:
        writer.write_batch(batch)
    assert (tmp_path / "b").read_bytes() == (tmp_path / "a").read_bytes()


@pytest.mark.parametrize(
    ("schema", "record", "words"),
    [
        (None, {"x": 2**63}, "do not fit int64"),
        (None, {"x": np.uint64([2**63])}, "does not fit int64"),
        (None, {"x": 1e300}, "does not fit float32"),
        (None, {"x": [1, "a"]}, "expected bytes or str"),
        (None, {"x": np.array([1j])}, "do not fit"),
        ({"x": Fixed("int64")}, {"x": 0.5}, "0.5 does not fit int64"),
        ({"x": Fixed("int64")}, {"x": "1"}, "do not fit int64"),
        ({"x": Raw("uint8", 1)}, {"x": [256]}, "256 does not fit uint8"),
        ({"x": Fixed("int64", 2)}, {"x": [1, 2, 3]}, r"shape \(3,\)"),
        ({"x": Fixed("int64")}, {}, "no value"),
        (None, {"x": [[1, 2], [3]]}, "differ in length"),
        ({"x": Sequence(Fixed("bytes"))}, {"x": "abc"}, "needs a list"),
        ({"x": Sequence(Fixed("int64"))}, {"x": 1}, "needs a list"),
        ({"x": VarLen("int64", max_length=1)}, {"x": [1, 2]}, "over max_length"),
        ({"x": VarLen("int64"), "n": Length("x")}, {"x": [1, 2], "n": 1}, "its Length is 1"),
        ({"x": Fixed("int64")}, {"x": 1, "y": 1}, "no such output"),
        ({"x": Raw("uint8", "n"), "n": Fixed("int64")}, {"x": [1], "n": 2}, "other values"),
    ],
)
def test_a_value_is_never_changed_to_fit(path, schema, record, words):
    with Writer(path, schema) as writer, pytest.raises(SchemaError, match=words):
        writer.write(record)
    assert path.read_bytes() == b""


def test_rows_must_agree(path):
    with Writer(path) as writer, pytest.raises(ValueError, match='"a" has 1 and "b" has 2'):
        writer.write_batch({"a": [1], "b": [1, 2]})


def test_the_file_appears_whole_or_not_at_all(path):
    path.write_bytes(b"old")
    with pytest.raises(KeyError), Writer(path) as writer:
        writer.write(bytes(100_000))
        raise KeyError
    writer = Writer(path)
    writer.write(b"new")
    writer.discard()
    assert os.listdir(path.parent) == [path.name] and path.read_bytes() == b"old"


def test_a_full_disk_leaves_no_file_and_no_cache(tmp_path, cache):
    with Writer(tmp_path / "data") as writer:
        writer.write_batch({"x": np.arange(10_000)})
    code = """
        import resource, signal, sys, fastrec
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(fastrec.Reader(sys.argv[1] + "/data").num_records)
        for size in (2000, 200_000):  # One fails on closing, and one on writing.
            writer = fastrec.Writer(sys.argv[1] + "/out")
            for step in (lambda: writer.write(bytes(size)), writer.close):
                try:
                    step()
                except OSError:
                    print("failed")
    """
    assert run_python(code, tmp_path).stdout.split() == ["10000", "failed", "failed", "failed"]
    assert os.listdir(tmp_path) == ["data"] and os.listdir(cache) == []


def test_a_forked_child_does_not_write_the_parents_records_again(path):
    code = """
        import os, sys, fastrec
        writer = fastrec.Writer(sys.argv[1])
        writer.write(b"once")
        if os.fork() == 0:
            sys.exit(0)
        os.wait()
        writer.close()
    """
    run_python(code, path)
    assert list(Records(path)) == [b"once"]


@pytest.mark.parametrize("schema", [None, {"x": VarLen("bytes")}])
def test_bytearrays_are_strings(path, schema):
    with Writer(path, schema) as writer:
        writer.write({"x": [bytearray(b"ab"), memoryview(b"cd")]})
    assert list(Records(path)) == [example(x=strings(b"ab", b"cd"))]


def test_splits_must_fit_their_values(path):
    with Writer(path) as writer, pytest.raises(SchemaError, match="row_splits"):
        writer.write_batch({"x": Ragged(np.arange(3), np.array([0, 2, 9]))})


def test_the_name_chooses_compression_and_shards(tmp_path):
    for name in "a.tfrecord.GZ", "b.zlib", "c@2.gz":
        with Writer(tmp_path / name) as writer:
            writer.write(b"a")
    assert gzip.decompress((tmp_path / "a.tfrecord.GZ").read_bytes()) == frame(b"a")
    assert zlib.decompress((tmp_path / "b.zlib").read_bytes()) == frame(b"a")
    assert gzip.decompress((tmp_path / "c-00000-of-00002.gz").read_bytes()) == frame(b"a")
    with pytest.raises(ValueError, match='name of a gzip file, but compression is "zlib"'):
        Writer(tmp_path / "d.gz", compression="zlib")


@pytest.mark.parametrize("shards", [None, 2])
def test_a_file_system_without_renaming_is_refused_at_once(path, monkeypatch, shards):
    def rename(*paths):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr(os, "replace", rename)
    with pytest.raises(OSError, match="cannot rename.*local disk"):
        Writer(path, shards=shards)
    assert os.listdir(path.parent) == []


def test_a_plain_file_may_have_any_name(tmp_path):
    for shard, compression in enumerate(["GZIP", "none"]):
        with Writer(tmp_path / f"a-0000{shard}-of-00002.gz", compression=compression) as writer:
            writer.write(bytes([shard]))
    assert list(Records(tmp_path / "a@2.gz")) == [b"\0", b"\1"]


def test_the_file_is_synced_before_its_rename_and_the_folder_after(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    Writer(path).close()
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


@pytest.mark.parametrize("code", [errno.EINVAL, errno.EIO])
def test_a_folder_that_cannot_be_synced_keeps_the_file(path, monkeypatch, code):
    def fsync(fd):
        if stat.S_ISDIR(os.fstat(fd).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    refused = pytest.raises(OSError, match="could not be synced")
    with refused if code == errno.EIO else contextlib.nullcontext(), Writer(path) as writer:
        writer.write(b"a")
    assert list(Records(path)) == [b"a"]
