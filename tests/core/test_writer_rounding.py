"""Measured floats are rounded to float32. Values that rounding would merge are refused."""

import numpy as np
import pytest
from support import example, floats

from fastrec import Fixed, Ragged, Raw, Reader, Records, SchemaError, Sequence, VarLen, Writer

STEPS = np.arange(200)
MERGED = {
    "seconds": 1.7e9 + 0.25 + STEPS,
    "nanoseconds": 1.7e18 + 1e9 * STEPS,
    "ids": -(2.0**24) - STEPS,
    "Julian days": np.random.default_rng(0).permutation(2_460_000.5 + STEPS / 1440),
    "latitudes": 59.9138688 + 1e-7 * STEPS,
    "p-values": 10.0 ** -(50 + STEPS),
    "a late timestamp": np.append(STEPS / 7, 1_700_000_001.0),
}
ORDINARY = {
    "normal": np.random.default_rng(0).normal(size=3000),
    "far from zero": np.random.default_rng(0).normal(1000, 1, 3000),
    "round and huge": np.array([1.5e11, 6.02214076e23, 2.0**40, -1e30]),
    "float64's own errors": np.array([0.1 + 0.2, 0.3, 1.0, 1 - 2**-53, 0.0, -0.0]),
    "repeated": np.array([0.1, np.inf, -np.inf] * 70),
}


def one_by_one(writer, values):
    for value in values.tolist():
        writer.write({"x": value})


def as_table(writer, values):
    writer.write_batch(pytest.importorskip("pyarrow").table({"x": values}))


def as_frame(writer, values):
    writer.write_batch(pytest.importorskip("pandas").DataFrame({"x": values}))


def as_batch(writer, values):
    writer.write_batch({"x": values})


def as_list(writer, values):
    writer.write({"x": values.tolist()})


def as_steps(writer, values):
    writer.write({"x": [values[:1], values[1:].tolist()]})


def as_ragged(writer, values):
    writer.write_batch({"x": Ragged(values, np.array([0, 1, len(values)]))})


WAYS = [
    *((way, None) for way in (one_by_one, as_batch, as_frame, as_list, as_ragged)),
    (one_by_one, Fixed("float32")),
    (as_batch, Fixed("float64")),
    (as_batch, Raw("float32", ())),
    (as_table, Fixed("float32")),
    (as_ragged, VarLen("float32")),
    (as_steps, Sequence(VarLen("float32"))),
]


@pytest.mark.parametrize(("way", "spec"), WAYS)
def test_distinct_values_are_not_merged(path, way, spec):
    for values in MERGED.values():
        refused = pytest.raises(SchemaError, match='"x": float32 would .*Raw.*numpy.float32')
        with refused, Writer(path, spec and {"x": spec}) as writer:
            way(writer, values)


@pytest.mark.parametrize(("way", "spec"), WAYS)
def test_ordinary_values_are_rounded(path, way, spec):
    for name, values in ORDINARY.items():
        files = []
        for given in values, np.float32(values):
            with Writer(path, spec and {"x": spec}) as writer:
                way(writer, given)
            files.append(path.read_bytes())
        assert files[0] == files[1] != b"", name


@pytest.mark.parametrize("name", MERGED)
def test_both_cures_work(path, name):
    values, schema = MERGED[name], {"x": Raw("float64", ())}
    with Writer(path, schema) as writer:
        as_batch(writer, values)
    assert [x for batch in Reader(path, schema) for x in batch["x"].tolist()] == values.tolist()
    with Writer(path) as writer:
        one_by_one(writer, np.float32(values))
    assert list(Records(path)) == [example(x=floats(x)) for x in values]


def test_an_integer_among_the_first_values_does_not_end_the_check(path):
    with pytest.raises(SchemaError, match="would make one value"), Writer(path) as writer:
        one_by_one(writer, np.array([0.5, 1, *MERGED["latitudes"]], object))


def test_a_refused_record_is_forgotten(path):
    with Writer(path) as writer:
        with pytest.raises(SchemaError):
            writer.write({"x": 1.0, "time": 1.7e9 + 1})
        writer.write({"x": 1 + 1e-9, "time": 5})
    assert len(Records(path)) == 1


def test_timestamps_are_not_narrowed_for_jax():
    pytest.importorskip("jax")
    from fastrec._schema.narrowing import narrowed_for_jax

    assert narrowed_for_jax("x", np.array([0.1])).tolist() == [np.float32(0.1)]
    with pytest.raises(SchemaError, match="would change.*jax_enable_x64"):
        narrowed_for_jax("x", MERGED["seconds"])


def test_leading_zeros_hide_no_merged_values(path):
    values = np.concatenate([np.zeros(100), 1e6 + np.arange(1000) / 1000])
    with Writer(path) as writer, pytest.raises(SchemaError, match="one value of"):
        writer.write_batch({"x": values})
