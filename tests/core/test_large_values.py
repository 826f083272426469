"""Values that are copied only once: large ones into their rows, and steps into their padding."""

import numpy as np
import pytest
from support import (
    IDS,
    entry,
    example,
    feature_lists,
    field,
    flat,
    flipped,
    floats,
    ints,
    quietly,
    strings,
    write,
)

import fastrec
from fastrec import DamageError, Fixed, Raw, Reader, SchemaError, Sequence, VarLen

SIZE = 140_001
X = {"x": Raw("uint8", SIZE)}


def noise(seed, size=SIZE):
    return np.random.default_rng(seed).bytes(size)


def epochs(path, schema, **options):
    """The rows of each of three epochs, as lists of bytes."""
    reader = Reader(path, schema, batch_size=3, threads=3, **options)
    for _ in range(3):
        yield [
            [row.tobytes() for row in rows]
            for b in reader
            for rows in zip(*b.values(), strict=True)
        ]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_values_in_any_order_among_other_features(path, shuffle):
    rng, expected, records = np.random.default_rng(0), [], []
    for n in range(20):
        x, y = noise(n), rng.standard_normal(9000, np.float32)
        features = {"id": ints(n), "x": strings(x), "y": floats(*y), "k" * 5000: ints(1)}
        features |= {f"unread {n}": strings(noise(n, size)) for n, size in enumerate([50, 70_000])}
        records.append(example({key: features[key] for key in rng.permutation(list(features))}))
        expected.append([np.int64(n).tobytes(), x, y.tobytes()])
    schema = {**IDS, **X, "y": Fixed("float32", (30, 300))}
    for rows in epochs(write(path, records), schema, shuffle=shuffle):
        assert sorted(rows) == sorted(expected) and (shuffle or rows == expected)


@pytest.mark.parametrize(
    "record",
    [
        field(1, entry("x", strings(noise(0))) + entry("x", strings(noise(1)))),
        example(x=strings(noise(0))) + example(x=strings(noise(1))),
        field(1, entry("x", strings(noise(1))) + field(7, b"unknown")),
        field(7, b"unknown") + example(x=strings(noise(1))),
        field(1, field(1, field(2, strings(noise(1))) + field(1, b"x"))),
        example(x=strings(noise(1)) + field(7, b"unknown")),
        example(x=floats(*range(35_000)) + strings(noise(1))),
    ],
    ids=["twice", "joined", "unknown last", "unknown first", "key last", "in feature", "oneof"],
)
def test_other_encodings(path, record):
    assert list(epochs(write(path, [record] * 4), X)) == [[[noise(1)]] * 4] * 3


def test_a_later_empty_entry_counts(path):
    record = field(1, entry("x", floats(*[1] * 40_000)) + entry("x", b""))
    schema = {"x": Fixed("float32", 40_000, default=2)}
    for rows in epochs(write(path, [record]), schema):
        assert rows == [[np.full(40_000, 2, "f").tobytes()]]


def test_a_key_that_two_outputs_read(path):
    write(path, [example(x=strings(noise(1)), y=strings(noise(2)))])
    schema = {**X, "again": Raw("uint8", SIZE, key="x"), "y": Raw("uint8", SIZE)}
    schema["bytes"] = VarLen("bytes", key="y")
    reader = Reader(path, schema)
    for [batch] in (reader, reader):
        assert batch["x"].tobytes() == batch["again"].tobytes() == noise(1)
        assert batch["y"].tobytes() == batch["bytes"].values[0] == noise(2)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("byte", [13, 20, 40, 5000, 100_000, -10, -1])
def test_damage_anywhere_is_found(path, shuffle, byte):
    write(path, [example(x=strings(noise(n)), id=ints(n)) for n in range(8)])
    size = path.stat().st_size // 8
    path.write_bytes(flipped(path.read_bytes(), 8 * (5 * size + byte % size)))
    reader = Reader(path, {**X, **IDS}, batch_size=2, shuffle=shuffle)
    for _ in range(4):
        with pytest.raises(DamageError, match="checksum") as caught, quietly():
            for batch in reader:
                assert [row.tobytes() for row in batch["x"]] == [noise(n) for n in batch["id"]]
        assert (caught.value.record, caught.value.offset) == (5, 5 * size)


def test_a_mismatch_is_told_from_the_whole_record_and_can_be_skipped(path):
    records = [example(x=strings(noise(n)), id=floats(n) if n == 1 else ints(n)) for n in range(4)]
    records[2] = example(x=strings(noise(2, SIZE + 1)), id=ints(2))
    with pytest.raises(SchemaError, match=r'"id" in .*record 1 .*\n.*found a FloatList'):
        list(Reader(write(path, records), {**X, **IDS}))
    with quietly():
        for rows in epochs(path, {**X, **IDS}, on_mismatch="skip"):
            assert rows == [[noise(n), np.int64(n).tobytes()] for n in (0, 3)]


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("shuffle", [False, "blocks"])
@pytest.mark.parametrize("max_length", [None, 30])
def test_padded_steps_are_taken_from_their_records(path, compression, shuffle, max_length):
    """Among them are rows that are empty, skipped, partly in another encoding, or a small part."""
    rng, records, expected = np.random.default_rng(1), [], {}
    for n in range(400):
        steps = rng.standard_normal((rng.integers(0, 40) * (n % 9 != 0), 50), np.float32)
        features = [floats(*step) for step in steps]
        if n % 5 == 0:
            features[3:] = [feature + field(7, b"unknown") for feature in features[3:]]
        context = example(id=floats(n) if n % 7 == 0 else ints(n), x=strings(bytes(n % 4 * 3000)))
        records.append(context + feature_lists(steps=features))
        if n % 7 != 0:
            expected[n] = steps[:max_length]
    limit = {"max_length": max_length, "truncate": True} if max_length else {}
    schema = {"steps": Sequence(Fixed("float32", 50), pad=-1, **limit), **IDS}
    options = {"batch_size": 64, "shuffle": shuffle, "on_mismatch": "skip", "epochs": 3}
    with quietly():
        batches = list(Reader(write(path, records, compression), schema, threads=3, **options))
    assert sorted(flat(batches)) == sorted([*expected] * 3)
    for batch in batches:
        for n, row in zip(batch["id"], batch["steps"], strict=True):
            assert np.array_equal(row[: len(expected[n])], expected[n])
            assert (row[len(expected[n]) :] == -1).all()


@pytest.mark.parametrize("threads", [1, 4])
def test_records_of_any_size_cross_pages(tmp_path, threads):
    rng = np.random.default_rng(0)
    sizes = rng.permutation([*rng.integers(0, 3000, 1500), 40_000, 300_000, 700_000])
    values = [rng.integers(0, 4, size, np.uint8).tobytes() for size in sizes]
    schema = {"value": fastrec.Fixed("bytes")}
    with fastrec.Writer(tmp_path / "a.gz", schema, compression="gzip") as writer:
        for value in values:
            writer.write({"value": value})
    reader = fastrec.Reader(tmp_path / "a.gz", schema, batch_size=100, threads=threads)
    assert [value for batch in reader for value in batch["value"]] == values
