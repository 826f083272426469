import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import (
    IDS,
    example,
    feature_lists,
    flat,
    floats,
    ints,
    numbered,
    quietly,
    strings,
    write,
)

import fastrec
from fastrec import Fixed, Raw, Reader, Sequence, VarLen
from fastrec._arrow import stream
from fastrec._engine import inference

CONSUMERS = {
    "pyarrow": lambda reader: pa.table(reader).to_pydict(),
    "polars": lambda reader: pl.DataFrame(reader).to_dict(as_series=False),
    "duckdb": lambda reader: duckdb.sql("SELECT * FROM reader").to_arrow_table().to_pydict(),
    "pandas": lambda reader: pa.Table.from_pandas(pd.DataFrame.from_arrow(reader)).to_pydict(),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_missing_features_are_null(path, consumer):
    records = [
        example(n=ints(1), x=floats(0.5), s=strings(b"\0\xff"), v=ints(1, 2)),
        example(n=ints(2), x=floats(), v=ints()) + feature_lists(f=[ints(7), ints()]),
        example(n=ints(3), s=strings(b""), v=b"") + feature_lists(f=[]),
    ]
    assert CONSUMERS[consumer](Reader(write(path, records))) == {
        "n": [1, 2, 3],
        "x": [0.5, None, None],
        "s": [b"\0\xff", None, b""],
        "v": [[1, 2], [], None],
        "f": [None, [[7], []], []],
    }


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_the_taxi_files_give_protobufs_values(samples, consumer):
    import tensorflow as tf

    files = sorted(map(str, samples.glob("tensorflow-tfx__*-of-*")))
    parsed = [tf.train.Example.FromString(r).features.feature for r in fastrec.Records(files)]

    def value(features, key):
        kind = key in features and features[key].WhichOneof("kind")
        return next(iter(getattr(features[key], kind).value), None) if kind else None

    expected = {key: [value(f, key) for f in parsed] for key in set().union(*parsed)}
    assert any(None in column for column in expected.values())
    assert CONSUMERS[consumer](Reader(files)) == expected


def test_a_given_schema(path):
    records = [
        example(
            n=ints(n), s=strings(*[b"a" * n] * 2), r=strings(bytes(range(4))), v=ints(*range(n))
        )
        + feature_lists(f=[strings(b"x", b"yz")] * n)
        for n in range(3)
    ]
    schema = {
        "inner": {"odd": Fixed("int8", key="n"), "there": fastrec.Present("v")},
        "s": Fixed("bytes", 2),
        "r": Raw("uint8", (2, 2)),
        "v": VarLen("int32", pad=-1),
        "f": Sequence(VarLen("bytes")),
        "number": fastrec.RecordNumber(),
    }
    table = pa.table(Reader(write(path, records), schema, batch_size=2))
    assert table.schema.field("r").type == pa.list_(pa.list_(pa.uint8(), 2), 2)
    assert table["v"].to_pylist() == [[-1], [0], [0, 1]]
    assert table.to_pylist()[2] == {
        "inner": {"odd": 2, "there": True},
        "s": [b"aa", b"aa"],
        "r": [[0, 1], [2, 3]],
        "v": [0, 1],
        "f": [[b"x", b"yz"]] * 2,
        "number": 2,
    }


@pytest.mark.parametrize("schema", [IDS, None])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True}, {"shard": (1, 3)}, {"drop_remainder": True}, {"shuffle": "blocks"}],
)
@pytest.mark.parametrize("selects", [False, True])
def test_each_scan_is_the_current_epoch_and_moves_nothing(path, schema, options, selects):
    def make(epochs):
        reader = Reader(path, schema, batch_size=8, epochs=epochs, **options)
        return reader.select(slice(5, None)) if selects else reader

    write(path, numbered(0, 50))
    reader, expected = make(None), make(1)
    expected.set_epoch(1)
    reader.seek(reader.steps_per_epoch + 1)
    state, rows = reader.state_dict(), flat(expected)
    twice = duckdb.sql("SELECT id FROM reader UNION ALL SELECT id FROM reader").fetchall()
    assert [n for (n,) in twice] == rows * 2 and reader.state_dict() == state


@pytest.fixture
def late(path, monkeypatch):
    """Writes a file whose record 9,000 the sample does not see."""
    monkeypatch.setattr(inference, "BUDGET_BYTES", 1000)
    monkeypatch.setattr(stream, "_MOST_ROWS", 700)

    def write_with(record):
        usual = [example(n=ints(n), pair=floats(n, n)) for n in range(20_000)]
        return write(path, [*usual[:9000], record, *usual[9001:]], "gzip")

    return write_with


@pytest.mark.parametrize("options", [{}, {"on_mismatch": "skip"}, {"drop_remainder": True}])
def test_a_feature_that_goes_missing_after_the_sample(late, options):
    reader = Reader(late(example(pair=floats(1))), **options)
    assert not reader.schema.complete and isinstance(reader.schema["n"], Fixed)
    table = pa.table(reader)
    assert table["n"].to_pylist() == [*range(9000), None, *range(9001, 20_000)]
    assert table["pair"][9000].as_py() == [1]


@pytest.mark.parametrize("record", [example(n=ints(1, 2)), example(n=ints(1), new=ints(2))])
def test_what_the_sample_did_not_foresee_is_an_error(late, record):
    reader = Reader(late(record))
    with pytest.raises(Exception, match="record 9,000"):
        pa.table(reader)
    schema, batches = stream.record_batches(reader._driver, exhaustive=True)
    row = pa.Table.from_batches(batches, schema).slice(9000, 1).to_pylist()[0]
    assert row["n"] == [1, 2] or row["new"] == 2


def test_damage_is_an_error_or_skipped(path):
    path.write_bytes(write(path, numbered(0, 50)).read_bytes()[:-1])
    with pytest.raises(Exception, match="record 49.*cut short"):
        pl.DataFrame(Reader(path, IDS))
    with quietly():
        assert pa.table(Reader(path, IDS, on_damage="skip"))["id"].to_pylist() == list(range(49))


def test_numbers_are_not_copied(path, monkeypatch):
    addresses, finish = [], fastrec._schema.columns.Schema.finish

    def spy(self, batch):
        addresses.append(batch["id"].ctypes.data)
        return finish(self, batch)

    monkeypatch.setattr(fastrec._schema.columns.Schema, "finish", spy)
    table = pa.table(Reader(write(path, numbered(0, 50)), IDS))
    assert table["id"].chunk(0).buffers()[1].address == addresses[-1]


def test_what_arrow_cannot_hold_is_named(path):
    write(path, [example({b"\xff": strings(np.complex64(1).tobytes())})])
    with pytest.raises(ValueError, match="UTF-8.*key="):
        pa.table(Reader(path))
    with pytest.raises(TypeError, match='"z" is complex64'):
        pa.table(Reader(path, {"z": Raw("complex64", (), key=b"\xff")}))


def test_files_with_no_records(path):
    assert pa.table(Reader(write(path, []), IDS)).to_pydict() == {"id": []}


def test_a_readers_inferred_schema_writes_its_frame(path, tmp_path):
    steps = feature_lists(f=[ints(1), ints(2)])
    reader = Reader(write(path, [example(n=ints(1), s=strings(b"a")) + steps, example(n=ints(2))]))
    with fastrec.Writer(tmp_path / "out", reader.schema) as writer:
        writer.write_batch(frame := pl.DataFrame(reader))
    assert pl.DataFrame(Reader(tmp_path / "out")).equals(frame)


def test_a_null_in_a_dict_of_series_is_a_missing_feature(path):
    with fastrec.Writer(path) as writer:
        writer.write_batch({"n": pl.Series([1, None]), "x": pl.Series([None, 0.5])})
    assert pa.table(Reader(path)).to_pydict() == {"n": [1, None], "x": [None, 0.5]}
