"""`fastrec copy` to and from Parquet."""

import os

import numpy as np
import pytest
from support import (
    example,
    feature_lists,
    flipped,
    floats,
    ints,
    numbered,
    run_python,
    strings,
    write,
)
from support.copies import held, refused, run, run_json, served

import fastrec
from fastrec import _core
from fastrec._copy import shuffle


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def pa():
    pytest.importorskip("pyarrow.parquet")
    return pytest.importorskip("pyarrow")


def rows_of(pa, *paths):
    return [row for path in paths for row in pa.parquet.read_table(path).to_pylist()]


def values_of(record):
    """Whatever the order of its features."""
    return sorted(
        (key, is_list, [(kind, list(values)) for kind, values in steps])
        for key, is_list, steps in _core.contents(record)
    )


def test_examples_survive_parquet(pa, here):
    full = example(n=ints(-(2**63)), x=floats(0.1), s=strings(b"\xff\0"), v=ints(1, 2))
    steps = feature_lists(t=[floats(1, 2), floats()])
    write(here / "a", [full + steps, example(n=ints(2), v=ints()), example(s=strings(b""))])
    made = run_json("a", "a.parquet")
    assert (made["format"], made["compression"], made["records"]) == ("parquet", "snappy", 3)
    nulls = dict.fromkeys("nxsvt")
    assert rows_of(pa, "a.parquet") == [
        {
            "n": -(2**63),
            "x": float(np.float32(0.1)),
            "s": b"\xff\0",
            "v": [1, 2],
            "t": [[1, 2], []],
        },
        {**nulls, "n": 2, "v": []},
        {**nulls, "s": b""},
    ]
    os.rename("a.parquet", "no ending")
    run("no ending", "back")
    assert list(map(values_of, held("back"))) == list(map(values_of, held("a")))


def test_the_taxi_files_survive_parquet(pa, samples):
    paths = sorted(samples.glob("tensorflow-tfx__*"))
    run(*paths, "taxi.parquet")
    run("taxi.parquet", "back")
    assert any(column.null_count for column in pa.parquet.read_table("taxi.parquet").columns)
    before, after = held(paths), held("back")
    assert len(before) == len(after)
    for one, other in zip(before[::97], after[::97], strict=True):
        assert values_of(other) == [each for each in values_of(one) if each[2][0][1]]


def test_parquet_is_sharded_shuffled_and_compressed_both_ways(pa, here, monkeypatch):
    from fastrec._copy import parquet

    monkeypatch.setattr(shuffle, "BUDGET_BYTES", 2000)
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 500)
    write(here / "a", numbered(0, 100))
    run("a", "mixed", "--shuffle")
    expected = list(map(values_of, held("mixed")))
    made = run_json("a", "set.parquet", "--shards", 3, "--shuffle", "--compression", "zstd")
    paths = [file["path"] for file in made["files"]]
    assert paths[2] == "set-00002-of-00003.parquet"
    metadata = [pa.parquet.read_metadata(path) for path in paths]
    assert [each.num_rows for each in metadata] == [34, 33, 33]
    assert metadata[0].num_row_groups > 1
    assert metadata[0].row_group(0).column(0).compression == "ZSTD"
    run("set@3.parquet", "back.gz", "--shards", 2)
    assert list(map(values_of, held("back@2.gz"))) == expected
    run("a", "whole.parquet")
    with served(here) as url:
        run(f"{url}/whole.parquet", "again", "--shuffle")
    assert list(map(values_of, held("again"))) == expected


def test_a_feature_that_a_sample_would_miss_is_kept(pa, here, monkeypatch):
    monkeypatch.setattr("fastrec._engine.inference.BUDGET_BYTES", 1000)
    filler = [example(n=ints(1), pad=strings(bytes(1000)))] * 300
    write(here / "a.gz", [*filler, example(n=ints(1, 2), late=floats(3))], "gzip")
    assert "late" not in fastrec.infer_schema("a.gz")
    run("a.gz", "a.parquet")
    assert rows_of(pa, "a.parquet")[-1] == {"n": [1, 2], "pad": None, "late": 3.0}


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (b"no Example", "record 2"),
        (example(n=floats(1)), "record 2"),
        (example(n=ints(1)) + feature_lists(n=[ints(1)]), "both a feature and a feature list"),
    ],
)
def test_records_that_no_columns_fit_are_refused(pa, here, odd, message):
    write(here / "a", [example(n=ints(1)), example(n=ints(2)), odd])
    assert message in refused(here, "a", "a.parquet", "--shuffle", status=1)


def test_a_column_that_an_example_cannot_hold_is_named(pa, here):
    for column in [pa.array([0.1]), pa.array([2**63], pa.uint64()), pa.array([[1, None]])]:
        pa.parquet.write_table(pa.table({"id": [1], "odd": column}), "a.parquet")
        message = refused(here, "a.parquet", "out", "--shards", 2, status=1)
        assert "a.parquet" in message and '"odd"' in message


def test_parquet_input_that_cannot_be_copied(pa, here):
    write(here / "a", numbered(0, 100))
    run("a", "a.parquet", "--compression", "none")
    assert "Parquet file already" in refused(here, "a.parquet", "b.parquet")
    assert "one format at a time" in refused(here, "a", "a.parquet", "out")
    assert "snappy or zstd" in refused(here, "a", "b.parquet", "--compression", "zlib")
    data = (here / "a.parquet").read_bytes()
    for damaged in (data[:-20], flipped(data, 8 * 300)):
        (here / "bad").write_bytes(damaged)
        assert "bad cannot be read as Parquet" in refused(here, "bad", "out", status=1)


def test_columns_in_the_names_of_folders_are_kept(pa):
    columns = {"year": [-3, 4, None], "code": ["007", "7", "1"], "city": ["a/é =", None, "b"]}
    pa.parquet.write_to_dataset(pa.table({"n": [0, 1, 2], **columns}), "run=1/set", [*columns])
    expected = [
        example(n=ints(0), year=ints(-3), code=strings(b"007"), city=strings("a/é =".encode())),
        example(n=ints(1), year=ints(4), code=strings(b"7")),
        example(n=ints(2), code=strings(b"1"), city=strings(b"b")),
    ]
    run("run=1/set", "out")
    assert held("out") == expected
    run("run=1/set/year=-3", "one")
    assert held("one") == expected[:1]


def test_a_folder_must_agree_with_a_column_of_its_name(pa, here):
    os.mkdir("month=01")
    pa.parquet.write_table(pa.table({"month": [1, 1]}), "month=01/a.parquet")
    run("month=01", "out")
    assert held("out") == [example(month=ints(1))] * 2
    pa.parquet.write_table(pa.table({"month": [1, 2]}), "month=01/a.parquet")
    assert '"month" another value' in refused(here, "month=01", "other", status=1)


def test_repeated_values_in_parquet_are_copied_in_little_memory(pa):
    column = pa.DictionaryArray.from_arrays(np.zeros(1500, "int32"), [b"x" * 100_000])
    pa.parquet.write_table(pa.table({"x": column}), "a.parquet", store_schema=False)
    code = """
        import pyarrow
        from fastrec._cli import main
        main(["copy", "a.parquet", "out.gz"], standalone_mode=False)
        print(pyarrow.default_memory_pool().max_memory())
    """
    assert int(run_python(code).stdout.split()[-1]) < 40e6  # Of 150 MB.
    assert len(fastrec.Records("out.gz")) == 1500
