"""Masks, mixed numbers and kinds of list: the Writer changes no value in silence."""

import numpy as np
import pytest
from support import example, feature_lists, floats, ints, strings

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

PART = np.ma.array([1, 99], mask=[False, True])
WHOLE = np.ma.array([99, 99], mask=True)
CLEAR = np.ma.array([1, 2], mask=False)


def written(path, batch, schema=None):
    with Writer(path, schema) as writer:
        writer.write_batch(batch)
    return list(Records(path))


def in_objects(*items):
    array = np.empty(len(items), object)
    for at, item in enumerate(items):
        array[at] = item
    return array


class Lazy:
    """As a netCDF variable is."""

    def __array__(self, dtype=None, copy=None):
        return PART


@pytest.mark.parametrize(
    ("spec", "rows"),
    [
        (None, PART[None]),
        (None, [PART]),
        (None, [[1, np.ma.masked]]),
        (None, [(CLEAR, WHOLE)]),
        (None, [Lazy()]),
        (None, in_objects(CLEAR, PART)),
        (None, Ragged(PART, np.array([0, 2]))),
        (None, [np.ma.array(["a", "b"], mask=[0, 1])]),
        (None, np.ma.array([[b"a", b"b"]], object, mask=[[0, 1]])),
        (Fixed("int64", 2, default=0), PART[None]),
        (VarLen("float32"), [[1.0, np.ma.masked]]),
        (Raw("uint8", (-1, 2)), [[CLEAR, PART]]),
        (Tensor("int64", (-1,)), [PART]),
        (Sequence(Fixed("int64", 2)), [[CLEAR, WHOLE]]),
        (Sequence(VarLen("int64")), Ragged(Ragged(PART, np.arange(3)), np.array([0, 2]))),
    ],
)
def test_a_value_that_is_masked_in_part_is_refused(path, spec, rows):
    with Writer(path, spec and {"x": spec}) as writer:
        with pytest.raises(SchemaError, match='"x".*masked in part'):
            writer.write_batch({"x": rows})
        with pytest.raises(SchemaError, match='"x".*masked in part'):
            writer.write({"x": rows[-1]})
    assert path.read_bytes() == b""


@pytest.mark.parametrize("spec", [None, VarLen("int64"), Fixed("int64", 2, default=0)])
@pytest.mark.parametrize(
    "rows",
    [
        np.ma.stack([WHOLE, CLEAR]),
        np.ma.stack([WHOLE, CLEAR]).astype(object),
        [WHOLE, CLEAR],
        [np.ma.masked, [1, 2]],
        [[np.ma.masked] * 2, [1, 2]],
        [None, [1, 2]],
        Ragged(np.ma.concatenate([WHOLE, CLEAR]), np.array([0, 2, 4])),
    ],
)
def test_a_value_that_is_masked_whole_is_a_missing_feature(path, spec, rows):
    schema = spec and {"id": Fixed("int64"), "x": spec}
    with Writer(path, schema) as writer:
        writer.write_batch({"id": [0, 1], "x": rows})
        writer.write({"id": 0, "x": rows[0]})
        writer.write({"id": 1, "x": rows[1]})
    assert list(Records(path)) == [example(id=ints(0)), example(id=ints(1), x=ints(1, 2))] * 2


def test_a_required_feature_cannot_be_masked(path):
    with pytest.raises(SchemaError, match="no value in row 1.*masked.*no default"):
        written(path, {"x": PART}, {"x": Fixed("int64")})


def test_each_row_keeps_its_own_values_among_random_masks(path):
    a, b, s = np.random.default_rng(0).random((3, 200)) < 0.3
    numbers = np.arange(200)
    schema = {"id": Fixed("int64"), "a": Fixed("float32", default=0), "b": VarLen("bytes")}
    batch = {
        "id": numbers,
        "a": np.ma.array(np.where(a, 1e300, numbers), mask=a),  # What is hidden need not fit.
        "b": [None if b[n] else [b"%d" % n] * (n % 3) for n in range(200)],
        "s": [WHOLE if s[n] else [[n], [], [n, n]][: n % 4] for n in range(200)],
    }
    expected = []
    for n in range(200):
        features = {"id": ints(n)}
        features |= {} if a[n] else {"a": floats(n)}
        features |= {} if b[n] else {"b": strings(*[b"%d" % n] * (n % 3))}
        steps = b"" if s[n] else feature_lists(s=[ints(n), ints(), ints(n, n)][: n % 4])
        expected.append(example(features) + steps)
    assert written(path, batch, schema | {"s": Sequence(VarLen("int64"))}) == expected


def test_padding_may_be_masked(path):
    schema = {"x": VarLen("int64", pad=0), "n": Length("x")}
    rows, lengths = np.ma.stack([PART, WHOLE, WHOLE]), np.ma.array([1, 0, 2], mask=[0, 0, 1])
    expected = [example(x=ints(1)), example(x=ints()), b""]
    assert written(path, {"x": rows, "n": lengths}, schema) == expected
    with pytest.raises(SchemaError, match="masked in part"):
        written(path, {"x": [PART], "n": [2]}, schema)
    with pytest.raises(SchemaError, match="its Length is --"):
        written(path, {"x": [CLEAR], "n": lengths[2:]}, schema)


def test_masked_splits_are_refused(path):
    with pytest.raises(SchemaError, match="row_splits are masked"):
        written(path, {"x": Ragged(np.arange(2), np.ma.array([0, 1, 2], mask=[0, 1, 0]))})


@pytest.mark.parametrize(
    ("package", "make"),
    [
        ("pyarrow", lambda pa, values: pa.array(values)),
        ("polars", lambda pl, values: pl.Series(values)),
        ("pandas", lambda pd, values: pd.Series(values, dtype="Int64")),
    ],
)
@pytest.mark.parametrize("schema", [None, {"x": VarLen("float32")}])
def test_a_null_in_a_records_list_does_not_become_nan(path, package, make, schema):
    package = pytest.importorskip(package)
    with Writer(path, schema) as writer:
        with pytest.raises(SchemaError, match='"x".*null'):
            writer.write({"x": make(package, [3, None])})
        with pytest.raises(SchemaError, match='"x".*null'):
            writer.write_batch({"x": [make(package, [3, None])]})
        writer.write({"x": make(package, [3, 4])})
    assert [batch["x"].tolist() for batch in Reader(path)] == [[[3, 4]]]


def test_a_dict_is_no_list_of_steps(path):
    schema = {"x": Sequence(Fixed("bytes"))}
    with Writer(path, schema) as writer, pytest.raises(SchemaError, match="needs a list"):
        writer.write_batch({"x": [{"key": b"value"}]})


def test_pandas_na_is_missing_and_nan_is_a_value(path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"i": pd.array([None, 2**53 + 1], "Int64"), "f": [np.nan, 1.0]}, [7, 3])
    assert written(path, dict(frame)) == [
        example(f=floats(np.nan)),
        example(i=ints(2**53 + 1), f=floats(1)),
    ]
    square = pd.DataFrame([[5, 6], [7, 8]])
    assert written(path, {"x": square}) == [example(x=ints(5, 6)), example(x=ints(7, 8))]


@pytest.mark.parametrize(
    "rows",
    [
        [[2**24 + 1, 0.5]],
        [[0.5, np.int64(-(2**53) - 1)]],
        [[2**64 + 1, 0.5]],
        [[np.array([2**24 + 1]), np.array([0.5])]],
        [2**24 + 1, 0.5],
        [np.array([2**62 + 1], np.uint64), [0.5]],
    ],
)
def test_an_integer_among_floats_is_not_rounded(path, rows):
    with pytest.raises(SchemaError, match=r"would round -?\d+"):
        written(path, {"x": rows})


def test_integers_that_a_float_holds_may_be_among_floats(path):
    values = [True, np.True_, 2**24, -(2**70), 0.1, 2.0**24 + 2]
    assert written(path, {"x": [values]}) == [example(x=floats(*map(float, values)))]
    with pytest.raises(SchemaError, match="do not fit float32"):
        written(path, {"x": [[10**400, 0.5]]})


@pytest.mark.parametrize(
    ("dtype", "exact"), [("float16", 2**11), ("float32", 2**24), ("float64", 2**53)]
)
def test_a_spec_of_floats_rounds_no_integer(path, dtype, exact):
    schema = {"x": Raw(dtype, 2)}
    assert written(path, {"x": [[exact, 2 * exact]]}, schema)
    for rows in [[exact + 1, 2.0 * exact]], np.array([[exact + 1, 2 * exact]]):
        with pytest.raises(SchemaError, match=f'"x": {dtype} would round {exact + 1}'):
            written(path, {"x": rows}, schema)


def test_a_list_that_is_read_as_float64_still_holds_float32(path):
    with pytest.raises(SchemaError, match="float32 would round 123457001"):
        written(path, {"x": [123_457_001]}, {"x": Fixed("float64")})


def test_an_empty_row_does_not_turn_integers_into_floats(path):
    batch = {"i": [np.array([]), np.array([2**24 + 1])], "s": [np.array([]), ["a"]]}
    assert written(path, batch) == [
        example(i=ints(), s=strings()),
        example(i=ints(2**24 + 1), s=strings(b"a")),
    ]


@pytest.mark.parametrize("between", [[], np.array([]), None, np.ma.masked, 2])
def test_a_change_of_kind_is_refused(path, between):
    with Writer(path) as writer:
        writer.write({"a": {"x": 1}})
        writer.write({"a/x": between})
        with pytest.raises(SchemaError, match='"a/x": it is a FloatList here, but an Int64List'):
            writer.write_batch({"new": [1], b"a/x": np.array([0.5])})
        with pytest.raises(SchemaError, match="a BytesList here"):
            writer.write({"a/x": "text"})
        writer.write({"new": "text"})
    assert list(Records(path))[2:] == [example(new=strings(b"text"))]


@pytest.mark.parametrize("earlier", [1, 200])
def test_integers_join_the_floats_of_their_key(path, earlier):
    with Writer(path) as writer:
        writer.write_batch({"x": [0.5] * earlier})
        writer.write({"x": 1})
        writer.write_batch({"x": np.array([[2, 3]])})
        with pytest.raises(SchemaError, match="would round 16777217"):
            writer.write({"x": 2**24 + 1})
    assert list(Records(path))[earlier:] == [example(x=floats(1)), example(x=floats(2, 3))]


def test_only_values_that_are_written_set_a_kind(path):
    with Writer(path) as writer:
        writer.write_batch({"x": np.zeros(0)})
        writer.write({"x": np.array([])})
        with pytest.raises(SchemaError):
            writer.write({"x": 0.5, "y": 1j})
        writer.write({"x": 1})
    assert [batch["x"].tolist() for batch in Reader(path)] == [[[], [1]]]


def test_a_file_url_is_written_where_it_is_read(tmp_path):
    path = tmp_path / "two words.tfrecord"
    with Writer(path.as_uri()) as writer:
        writer.write({"x": 7})
    assert [batch["x"].tolist() for batch in Reader(path)] == [[7]]
