"""Arrow data as a Writer's input."""

import datetime
import decimal
import os
import tracemalloc

import numpy as np
import pytest
from support import example, feature_lists, floats, ints, strings

from fastrec import (
    Fixed,
    Length,
    Nested,
    Present,
    Raw,
    Records,
    SchemaError,
    Sequence,
    Tensor,
    VarLen,
    Writer,
)

pa = pytest.importorskip("pyarrow")


def written(path, batch, schema=None):
    with Writer(path, schema) as writer:
        writer.write_batch(batch)
    return list(Records(path))


LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda t: pa.list_(t, 2)]
LEAVES = [
    *((t, [1, 127], ints) for t in ["int8", "uint8", "int16", "uint32"]),
    ("int64", [-(2**63), 2**53 + 1], ints),
    ("uint64", [0, 2**63 - 1], ints),
    ("bool", [True, False], ints),
    *((t, [0.5, np.nan], floats) for t in ["float32", "float64"]),
    ("float16", list(np.float16([0.5, np.inf])), floats),
    *((t, [b"", b"longer than a view\0"], strings) for t in ["string", "large_string", "binary"]),
    *((t, [b"", b"longer than a view\0"], strings) for t in ["string_view", "binary_view"]),
    (pa.binary(2), [b"a\0", b"cd"], strings),
    (pa.dictionary(pa.int8(), pa.string()), [b"a", b"b"], strings),
]


@pytest.mark.parametrize(("type_", "values", "feature"), LEAVES)
def test_each_type_alone_and_in_lists_sliced_and_chunked(path, type_, values, feature):
    type_, (a, b) = pa.type_for_alias(type_) if isinstance(type_, str) else type_, values

    def check(rows, type_, expected):
        array = pa.array(rows, type_)
        column = pa.chunked_array([array[1:], array[:0], array[:1]])
        for batch in pa.table({"x": column}), {"x": column}:
            assert written(path, batch) == expected[1:] + expected[:1]

    check([a, None, b], type_, [example(x=feature(a)), b"", example(x=feature(b))])
    for list_ in LISTS:
        expected = [example(x=feature(a, b)), b"", example(x=feature(b, a))]
        check([[a, b], None, [b, a]], list_(type_), expected)
    steps = [feature_lists(x=[feature(a), feature(), feature(b, a)]), b"", feature_lists(x=[])]
    check([[[a], [], [b, a]], None, []], pa.list_(pa.list_(type_)), steps)


def test_structs_runs_and_nulls(path):
    table = pa.table(
        {
            "a": [{"b": 1, "c": {"d": "x"}}, None, {"b": None, "c": {"d": "y"}}],
            "l": [[{"x": 1}, {"x": 2}], [], None],
            "r": pa.RunEndEncodedArray.from_arrays([2, 3], [None, 7]),
            "d": pa.DictionaryArray.from_arrays([0, 1, None], [None, 5]),
            "none": [None] * 3,
            "empty": [[], None, None],
        }
    )
    expected = [
        example({"a/b": ints(1), "a/c/d": strings(b"x"), "l/x": ints(1, 2), "empty": b""}),
        example({"l/x": ints(), "d": ints(5)}),
        example({"a/c/d": strings(b"y"), "r": ints(7)}),
    ]
    [batch] = table.to_batches()
    for source in table, batch, table.to_reader():
        assert written(path, source) == expected
    assert written(path, batch.to_struct_array()[1:]) == expected[1:]


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ([0.1], "would change 0.1.*cast.*Raw"),
        ([[1e300]], "would change 1e"),
        (pa.array([2**63], "uint64"), "does not fit.*reinterpret"),
        ([decimal.Decimal("1.5")], "decimal.*Cast"),
        ([datetime.datetime(2020, 1, 1)], "timestamp.*Cast"),
        ([[datetime.date(2020, 1, 1)]], "date32.*Cast"),
        ([[1, None]], "null inside a list"),
        ([[[1], None]], "null inside a list"),
        ([[[[1]]]], "3 levels"),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), "map.*struct"),
    ],
)
def test_what_an_example_cannot_hold_is_named(path, column, words):
    with Writer(path) as writer, pytest.raises(SchemaError, match=f'"x": .*{words}') as caught:
        writer.write_batch(pa.table({"good": [1], "x": column}))
    assert caught.value.feature == "x" and path.read_bytes() == b""


def test_columns_need_names_of_their_own(path):
    for batch in pa.table({"a": [{"b": 1}], "a/b": [2]}), {"a": pa.array([{"b": 1}]), "a/b": [2]}:
        with pytest.raises(SchemaError, match="two columns"):
            written(path, batch)
    for column in pa.array([1]), pa.chunked_array([[1]]):
        with pytest.raises(TypeError, match="named columns"):
            written(path, column)


def test_a_schema_takes_arrow_as_it_takes_lists(path, tmp_path):
    outputs = {
        "rounded": (Fixed("float32", default=0), [0.1, None, 0.3]),
        "there": (Present("rounded"), [True, False, True]),
        "kept": (Raw("float64", ()), [0.1, 0.2, 0.3]),
        "square": (Fixed("uint8", (1, 2)), [[[1, 2]], [[3, 4]], [[5, 6]]]),
        "pairs": (VarLen("bytes", (2,)), [[["a", "b"]], [], None]),
        "padded": (VarLen("int64", pad=0), [[1, 0], [2, 3], None]),
        "length": (Length("padded"), [1, 2, None]),
        "image": (Raw("uint8", ("h", "w")), [[[1, 2]], [[3], [4]], [[5]]]),
        "tensor": (Tensor("float64", (-1,)), [[0.1], [], [1.0, 2.0]]),
        "steps": (Sequence(VarLen("int64")), [[[1], []], None, [[2, 3]]]),
        "frames": (Sequence(Fixed("float32", 2)), [[[1, 2]], [], [[3, 4], [5, 6]]]),
        "nested": (Nested(VarLen("int64"), row_lengths=["n"]), [[[1], [2, 3]], [], [[]]]),
        "never": (VarLen("int64"), [[], None, []]),
    }
    schema = {name: spec for name, (spec, _) in outputs.items()} | {"s": {"t": Fixed("bytes")}}
    rows = {name: values for name, (_, values) in outputs.items()}
    table = pa.table(rows | {"s": [{"t": "é"}] * 3})
    assert written(path, table, schema) == written(path, rows | {"s/t": ["é"] * 3}, schema)
    bits = {"x": Fixed("uint64", reinterpret=True)}
    assert written(path, pa.table({"x": np.uint64([2**64 - 1])}), bits) == [example(x=ints(-1))]
    with pytest.raises(SchemaError, match="no value in row 1"):
        written(path, pa.table({"x": [1, None]}), bits)


def test_tensors_keep_their_shape(path):
    values = np.arange(12).reshape(2, 2, 3)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    for schema in None, {"x": Fixed("int64", (2, 3))}:
        assert written(path, table, schema) == [example(x=ints(*row.flat)) for row in values]


def stream(batches):
    return pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), batches)


def test_a_stream_is_not_held_in_memory(path):
    held = []

    def batches():
        for _ in range(20):
            held.append(pa.total_allocated_bytes())
            yield pa.record_batch({"x": pa.repeat(0.5, 20_000)})

    with Writer(path) as writer:
        writer.write_batch(stream(batches()))
    assert len(Records(path)) == 400_000 and max(held) - held[0] < 4 * 160_000


def test_a_stream_that_fails_midway_leaves_no_file(path):
    writer = Writer(path)
    with pytest.raises(SchemaError, match="starts at row 1"):
        writer.write_batch(stream(pa.record_batch({"x": [x]}) for x in (0.5, 0.1)))
    with pytest.raises(OSError, match="earlier write failed"):
        writer.close()
    assert os.listdir(path.parent) == []


def test_polars_and_duckdb(path):
    pl, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    frame = pl.DataFrame({"i": [1, None], "s": [["a"], []], "c": ["x", None]})
    expected = [example(i=ints(1), s=strings(b"a"), c=strings(b"x")), example(s=strings())]
    assert written(path, frame.with_columns(pl.col("c").cast(pl.Categorical))) == expected
    query = "select * from (values (1, ['a'], 'x'), (null, [], null)) as t(i, s, c)"
    assert written(path, duckdb.sql(query)) == expected


def test_values_that_only_their_maker_understands_are_refused(path):
    pl = pytest.importorskip("polars")
    objects = pl.DataFrame({"x": pl.Series([path], dtype=pl.Object)})
    opaque = pa.ExtensionArray.from_storage(pa.opaque(pa.binary(), "n", "v"), pa.array([b"1"]))
    nested = pa.ListArray.from_arrays([0, 1], opaque)
    for batch in objects, {"x": objects["x"]}, pa.table({"x": opaque}), {"x": nested}:
        with pytest.raises(SchemaError, match='cannot write "x"'):
            written(path, batch)


def test_feature_lists_keep_their_kind(path):
    with Writer(path) as writer:
        writer.write_batch(pa.table({"x": [[[0.5]]]}))
        writer.write_batch(pa.table({"x": [[[1]]]}))
        with pytest.raises(SchemaError, match="a BytesList here"):
            writer.write_batch(pa.table({"x": [[["a"]]]}))
    assert list(Records(path)) == [feature_lists(x=[floats(x)]) for x in (0.5, 1)]


def test_repeats_of_one_string_are_expanded_a_few_at_a_time(path):
    value, zeros = b"x" * 100_000, pa.array(np.zeros(400, "int32"))
    shared = pa.DictionaryArray.from_arrays(zeros, [value])
    views = pa.concat_arrays([pa.array([value], pa.binary_view())] * 400)
    runs = pa.RunEndEncodedArray.from_arrays([400], [value])
    for column in shared, views, runs, pa.ListArray.from_arrays(np.arange(401), shared):
        tracemalloc.start()
        try:
            with Writer(path) as writer:
                writer.write_batch(pa.table({"x": column}))
            assert tracemalloc.get_traced_memory()[1] < 30e6 < 40e6 < path.stat().st_size
        finally:
            tracemalloc.stop()


def test_a_pandas_frame_is_still_a_dict_of_columns(path):
    frame = pytest.importorskip("pandas").DataFrame({"x": [0.1, np.nan]}, [7, 3])
    assert written(path, frame) == [example(x=floats(0.1)), example(x=floats(np.nan))]
