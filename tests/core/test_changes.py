"""Files that change while a pass reads them, and a shuffle that cuts them into very many blocks."""

import os
import pickle
import shutil
import sys

import numpy as np
import pytest
from support import (
    IDS,
    example,
    flat,
    frame,
    ints,
    numbered,
    run_python,
    strings,
    write,
    write_shards,
)

import fastrec
from fastrec import Reader
from fastrec._files.store import LOCAL

ORDERS = [("none", False), ("none", True), ("none", "blocks"), ("gzip", False)]
# Its padding keeps the pipeline from reading far ahead.
SCHEMA = {**IDS, "wide": fastrec.VarLen("int64", key="id", pad=0, max_length=5000)}


def records(new=range(0)):
    return [example(id=ints(n in new), x=strings(bytes(1000))) for n in range(600)]


@pytest.fixture
def paths(tmp_path, compression):
    """More than are kept open, and more than is read ahead."""
    first = write(tmp_path / "first", records(), compression)
    return [first] * 120 + [write(tmp_path / "last", records(), compression)]


@pytest.mark.parametrize(("compression", "shuffle"), ORDERS)
@pytest.mark.parametrize("how", ["renamed", "in place"])
def test_a_replaced_file_is_an_error_before_its_records(paths, compression, shuffle, how):
    if shuffle is True and how == "in place":
        paths = paths[-1:]  # Mapped files are looked at in turn, so of many it is noticed late.
    options = {"shuffle": shuffle, "shuffle_buffer_bytes": 1 << 20, "epochs": None}
    next(batches := iter(Reader(paths, SCHEMA, batch_size=50, **options)))
    if how == "renamed":
        write(paths[-1].with_name("new"), records(range(600)), compression).replace(paths[-1])
    else:
        data = write(paths[-1].with_name("new"), records(range(600)), compression).read_bytes()
        with open(paths[-1], "r+b") as file:
            file.write(data)
    with pytest.raises(OSError, match="changed while"):
        for batch in batches:
            assert not batch["id"].any()


@pytest.mark.parametrize("compression", ["none"])
@pytest.mark.parametrize("through", ["reader", "records"])
def test_a_change_between_the_ends_is_an_error_before_its_records(paths, through):
    reader = Reader(paths, SCHEMA, batch_size=50)
    next(batches := iter(reader if through == "reader" else fastrec.Records(paths)))
    write(paths[-1].with_name("new"), records(range(100, 500))).replace(paths[-1])
    old = records()[0]
    with pytest.raises(OSError, match="changed while.*last|last.*changed while"):
        for batch in batches:
            assert not batch["id"].any() if through == "reader" else batch == old


@pytest.mark.parametrize("count", ["num_records", "steps_per_epoch"])
@pytest.mark.parametrize("selected", [False, True])
def test_a_count_looks_at_few_files(tmp_path, monkeypatch, count, selected):
    reader = Reader(write_shards(tmp_path, [1] * 200), IDS, batch_size=1)
    reader = reader.select(slice(None)) if selected else reader
    assert getattr(reader, count) == 200
    looked_at, stat = [], LOCAL.stat
    monkeypatch.setattr(LOCAL, "stat", lambda path: looked_at.append(path) or stat(path))
    assert [getattr(reader, count) for _ in range(5)] == [200] * 5
    assert len(looked_at) == len(set(looked_at)) == 5 * 16


def test_a_pass_refuses_a_change_that_a_count_has_missed(tmp_path):
    paths = write_shards(tmp_path, [1] * 200)
    reader = Reader(paths, IDS, batch_size=1, shuffle=True)
    selected = reader.select(slice(None))
    assert reader.steps_per_epoch == selected.steps_per_epoch == 200
    write(paths[-1], numbered(199, 3))
    assert reader.steps_per_epoch == selected.steps_per_epoch == 200
    with pytest.raises(ValueError, match="old count"):
        flat(reader)
    assert reader.steps_per_epoch == len(list(reader)) == 202
    with pytest.raises(ValueError, match="files have changed"):
        flat(selected)


def test_each_epochs_first_count_looks_at_all_files(tmp_path):
    paths = write_shards(tmp_path, [1] * 200)
    reader = Reader(paths, IDS, batch_size=1)
    for more in range(3):
        write(paths[-1], numbered(199, 1 + more))
        assert reader.steps_per_epoch == reader.steps_per_epoch == len(list(reader)) == 200 + more


@pytest.mark.parametrize(("files", "calls"), [(16, 1), (160, 10)])
def test_counts_come_round_to_a_change(tmp_path, files, calls):
    paths = write_shards(tmp_path, [1] * files)
    reader = Reader(paths, IDS)
    write(paths[-1], numbered(0, 2))
    assert reader.num_records == files + 1  # The first count looks at all.
    write(paths[-1], numbered(0, 3))
    assert [reader.num_records for _ in range(calls)][-1] == files + 2


@pytest.mark.parametrize("pickled", [False, True])
def test_a_selection_does_not_outlive_a_change_between_the_ends(path, pickled):
    selected = Reader(write(path, records()), IDS).select(np.arange(600) % 2 == 0)
    stored = pickle.dumps(selected)
    write(path.with_name("new"), records(range(100, 500))).replace(path)
    with pytest.raises(ValueError, match="changed since select"):
        flat(pickle.loads(stored) if pickled else selected)


def test_a_selection_outlives_a_copy_that_keeps_the_time(path):
    selected = Reader(write(path, numbered(0, 9)), IDS).select([2, 5])
    os.replace(shutil.copy2(path, path.with_name("copy")), path)
    assert flat(selected) == [2, 5]


def test_buckets_keep_to_max_tokens_when_records_grow_unnoticed(path):
    short, long = example(x=ints(300, 300)), example(x=ints(2, 2, 2, 2))  # As many bytes.
    reader = Reader(write(path, [short] * 6000), {"x": fastrec.VarLen("int64", pad=0)}, epochs=None)
    next(batches := iter(reader.bucket("x", max_tokens=64)))
    before = path.stat()
    with open(path, "r+b") as file:
        file.write(b"".join(map(frame, [short] * 2000 + [long] * 2000)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises((fastrec.SchemaError, OSError), match="changed"):
        for batch in batches:
            assert batch["x"].size <= 64


def test_a_new_mode_is_no_change(path):
    batches = iter(Reader(write(path, numbered(0, 10)), IDS, epochs=2))
    os.chmod(path, 0o600)
    assert len(list(batches)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_tiny_shuffle_buffer_takes_little_memory(path):
    path.write_bytes(b"".join(frame(example(id=ints(n))) for n in range(10_000)) * 100)
    code = """
        import sys, fastrec
        peak = lambda: int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
        reader = fastrec.Reader(sys.argv[1], {"id": fastrec.Fixed("int64")}, shuffle="blocks", shuffle_buffer_bytes=10_000)
        before = reader.num_records and peak()
        next(iter(reader))
        print(peak() - before)
    """
    assert int(run_python(code, path).stdout) < 50_000
