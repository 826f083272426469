import pickle

import numpy as np
import pytest
from support import example, feature_lists, field, floats, ids, ints, quietly, strings, write

import fastrec
from fastrec import (
    DataWarning,
    Fixed,
    Length,
    Raw,
    Reader,
    SchemaError,
    Sequence,
    Tensor,
    VarLen,
    decode,
)


def read(spec, *features):
    """Output "x" from one record for each Feature. None leaves the key out."""
    return decode([example(x=f) if f is not None else example() for f in features], {"x": spec})[
        "x"
    ]


def raw(values, dtype):
    return strings(np.array(values, dtype).tobytes())


@pytest.mark.parametrize(
    "dtype", ["int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64", "bool"]
)
def test_narrow_integers_take_their_whole_range_and_no_more(dtype):
    low, high = (
        (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))
    )
    result = read(Fixed(dtype, 2), ints(low, high))
    assert result.dtype == dtype and result.tolist() == [[low, high]]
    for value in {low - 1, high + 1} - {2**63}:
        with pytest.raises(SchemaError, match=f"value {value} is out of range for {dtype}"):
            read(Fixed(dtype, 2), ints(0, value))


@pytest.mark.parametrize("dtype", ["float16", "float64", "bfloat16"])
def test_floats_convert_as_numpy_does(dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    bits = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32)
    bits[::2] &= 0xFFFFF000  # Many ties.
    values = bits.view(np.float32)
    values = np.append(values[np.abs(values) < 65520], np.float32([np.inf, -np.inf, -0.0]))
    result = read(VarLen(dtype), field(2, field(1, values.tobytes()))).values
    assert result.tobytes() == values.astype(dtype).tobytes()
    assert np.isnan(read(Fixed(dtype), floats(np.nan)))


def test_a_float_never_overflows_in_silence():
    with pytest.raises(SchemaError, match="65520.0 is out of range for float16"):
        read(Fixed("float16"), floats(65520))


def test_bytes_keep_their_trailing_zeros():
    result = read(Fixed("bytes", 2), strings(b"a\0\0", b""))
    assert result.dtype == object and result.tolist() == [[b"a\0\0", b""]]


def test_the_three_ways_of_being_missing():
    missing = [None, b"", ints()]
    assert read(Fixed("int64", (2, 2), default=[7, 8]), *missing).tolist() == [[[7, 8], [7, 8]]] * 3
    assert read(Fixed("bytes", default="é"), *missing).tolist() == ["é".encode()] * 3
    assert read(Raw(">i2", 2, default=1), *missing).tolist() == [[1, 1]] * 3
    assert read(VarLen("int64"), *missing).tolist() == [[]] * 3
    for feature in missing:
        with pytest.raises(SchemaError, match="missing"):
            read(Fixed("int64"), feature)


def test_varlen_ragged_padded_and_truncated():
    rows = [ints(1, 2, 3, 4, 5, 6), None, ints(7, 8)]
    ragged = read(VarLen("int32", 2), *rows)
    assert ragged.row_splits.tolist() == [0, 3, 3, 4] and ragged.row_splits.dtype == np.int64
    assert (
        len(ragged) == 3
        and ragged[-1].tolist() == [[7, 8]]
        and ragged[1:].tolist() == [[], [[7, 8]]]
    )
    assert pickle.loads(pickle.dumps(ragged)).tolist() == [row.tolist() for row in ragged]
    assert read(VarLen("int64", pad=-1), *rows[1:]).tolist() == [[-1, -1], [7, 8]]
    assert read(VarLen("bytes", pad=b"?", max_length=2), strings(b"a")).tolist() == [[b"a", b"?"]]
    schema = {"n": Length("x"), "x": VarLen("int64", pad=258, max_length=3, truncate=True)}
    batch = decode([example(x=row or b"") for row in rows], schema)
    assert batch["x"].tolist() == [[1, 2, 3], [258] * 3, [7, 8, 258]]
    assert batch["n"].tolist() == [3, 0, 2]
    with pytest.raises(SchemaError, match="length is 6, over max_length=3.*truncate=True"):
        read(VarLen("int64", max_length=3), *rows)


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", ">f4", ">f8", ">c8", "<c16", ">u8", "f2"])
def test_raw_in_either_byte_order(dtype):
    values = np.arange(6).reshape(3, 2) * (1 + 2j if "c" in dtype else 1)
    result = read(Raw(dtype, (3, 2)), raw(values, dtype))
    assert result.dtype.isnative and (result == values).all()
    assert read(Raw(dtype, (-1, 2)), raw(values, dtype), strings(b"")).tolist() == [
        values.tolist(),
        [],
    ]


def test_raw_with_dimensions_from_other_features():
    def image(height, width):
        pixels = np.arange(1, height * width + 1)
        return example(x=raw(pixels, "u1"), height=ints(height), width=ints(width))

    spec = {"x": Raw("uint8", ("height", "width", 1)), "height": Fixed("int64")}
    assert decode([image(2, 3)] * 4, spec)["x"].shape == (4, 2, 3, 1)
    with pytest.raises(SchemaError, match=r"(?s)record 2.*\(3, 2, 1\).*\(2, 3, 1\).*pad="):
        decode([image(2, 3), image(2, 3), image(3, 2)], spec)
    padded = decode([image(1, 3), image(2, 1)], {"x": Raw("uint8", ("height", "width"), pad=9)})
    assert padded["x"].tolist() == [[[1, 2, 3], [9, 9, 9]], [[1, 9, 9], [2, 9, 9]]]
    with pytest.raises(SchemaError, match="needs 4,611,686,018,427,387,904 bytes"):
        decode([example(x=strings(b"a"), height=ints(2**31), width=ints(2**31))], spec)


SEQUENCES = [
    example(c=ints(1))
    + feature_lists(x=[ints(1, 2), ints(3, 4), ints(5, 6)], v=[ints(1), ints(), ints(2, 3)]),
    example(c=ints(2)),
    example(c=ints(3)) + feature_lists(x=[ints(7, 8)], v=[ints(4)]),
]


def test_sequences():
    schema = {
        "c": Fixed("int64"),
        "x": Sequence(Fixed("int64", 2)),
        "cut": Sequence(Fixed("int64", 2), key="x", pad=0, max_length=2, truncate=True),
        "n": Length("cut"),
        "v": Sequence(VarLen("int64")),
        "dense": Sequence(VarLen("int64", key="v"), pad=-1),
        "half": Sequence(VarLen("int64", pad=0), key="v"),
    }
    batch = {name: output.tolist() for name, output in decode(SEQUENCES, schema).items()}
    assert batch == {
        "c": [1, 2, 3],
        "x": [[[1, 2], [3, 4], [5, 6]], [], [[7, 8]]],
        "cut": [[[1, 2], [3, 4]], [[0, 0], [0, 0]], [[7, 8], [0, 0]]],
        "n": [2, 0, 1],
        "v": [[[1], [], [2, 3]], [], [[4]]],
        "dense": [[[1, -1], [-1, -1], [2, 3]], [[-1, -1]] * 3, [[4, -1], [-1, -1], [-1, -1]]],
        "half": [[[1, 0], [0, 0], [2, 3]], [], [[4, 0]]],
    }


def test_a_missing_step_takes_the_default_or_is_located():
    record = feature_lists(x=[floats(1), floats(2), b"", floats(4)])
    assert decode([record], {"x": Sequence(Fixed("float32", default=9))})["x"].tolist() == [
        [1, 2, 9, 4]
    ]
    with pytest.raises(SchemaError, match="record 0, step 2"):
        decode([record], {"x": Sequence(Fixed("float32"))})


def test_no_records_still_give_the_rank_of_the_spec():
    schema = {
        "a": Fixed("int64", 2),
        "b": VarLen("bytes", pad=b""),
        "c": Sequence(VarLen("float32", 3), pad=0),
    }
    assert [output.shape for output in decode([], schema).values()] == [
        (0, 2),
        (0, 0),
        (0, 0, 0, 3),
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_skipping_a_mismatch_takes_back_all_of_its_record(path, threads):
    def record(n):
        values = example(
            id=ints(n), v=strings(*[b"%d" % n] * (n % 3)), last=floats(n) if n % 5 else ints(n)
        )
        return values + feature_lists(s=[ints(n)] * (n % 4))

    schema = {
        "id": Fixed("int64"),
        "v": VarLen("bytes"),
        "s": Sequence(Fixed("int64"), pad=-1),
        "last": Fixed("float32"),
    }
    reader = Reader(
        write(path, map(record, range(20_000))),
        schema,
        batch_size=9000,
        on_mismatch="skip",
        threads=threads,
    )
    with quietly():
        batches = list(reader)
    for step, batch in enumerate(batches):
        kept = [n for n in range(9000 * step, min(9000 * step + 9000, 20_000)) if n % 5]
        assert batch["id"].tolist() == batch["last"].tolist() == kept
        assert batch["v"].tolist() == [[b"%d" % n] * (n % 3) for n in kept]
        assert batch["s"].tolist() == [([n] * (n % 4) + [-1] * 3)[:3] for n in kept]
    assert reader.stats.skipped_records == 4000


def test_skipping_warns_a_few_times_only(path):
    write(path, [example(id=ints(n) if n == 50 else b"") for n in range(100)])
    with pytest.warns(DataWarning) as warned:
        assert ids(Reader(path, {"id": Fixed("int64")}, on_mismatch="skip", batch_size=50)) == [
            [],
            [50],
        ]
    assert len(warned) == 11 and "more records" in str(warned[-1].message)


def test_a_key_that_never_occurs_gets_one_warning(path):
    write(
        path,
        [example(label=ints(1), **({"rare": ints(1)} if n == 999 else {})) for n in range(3000)],
    )
    reader = Reader(
        path, {"weight": Fixed("int64", default=0), "rare": VarLen("int64")}, batch_size=64
    )
    with pytest.warns(DataWarning, match='"weight" is in none of the records.*"label"') as warned:
        list(reader)
        list(reader)
    assert len(warned) == 1


def test_keys_that_differ_only_in_the_middle_or_in_length():
    keys = [f"long/common/start/{n}/long/common/end" for n in range(40)] + ["a", "a\0", "", "a\0\0"]
    record = example({key: ints(n) for n, key in enumerate(keys)})
    batch = decode([record] * 3, {key: Fixed("int64") for key in keys[::-1]})
    assert [batch[key].tolist() for key in keys] == [[n] * 3 for n in range(len(keys))]


def test_deep_nesting_is_refused_without_recursion():
    assert read(Fixed("int64"), b"\x23" * 90 + b"\x24" * 90 + ints(5)).tolist() == [5]
    with pytest.raises(SchemaError, match="not a tf.train.Example"):
        read(Fixed("int64"), b"\x23" * 1_000_000)


def test_a_tensor_cannot_claim_more_than_the_limit():
    huge = b"\x08\x01" + field(2, field(2, b"\x08\x80\x80\x80\x80\x80\x01")) + b"\x2d\0\0\0\0"
    with pytest.raises(SchemaError, match="over the size limit"):
        read(Tensor("float32", (-1,)), strings(huge))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Fixed("int65"), "not a dtype"),
        (lambda: Fixed("complex64"), "use Raw or Tensor"),
        (lambda: Fixed("int64", (-1,)), "use VarLen"),
        (lambda: Fixed("int64", default=1.5), "1.5 does not fit int64"),
        (lambda: Fixed("uint8", default=-1), "-1 does not fit uint8"),
        (lambda: Fixed("int64", 3, default=[1, 2]), "default does not suit"),
        (lambda: Fixed("bytes", default=0), "expected bytes or str"),
        (lambda: VarLen("int64", truncate=True), "needs a max_length"),
        (lambda: VarLen("uint8", pad=-1), "pad=-1 does not suit uint8"),
        (lambda: Raw("bytes", ()), 'Fixed\\("bytes"\\)'),
        (lambda: Raw("uint8", (3, -1)), "only the first dimension"),
        (lambda: Raw("uint8", (3,), pad=0), "shape that varies"),
        (lambda: Sequence(Sequence(Fixed("int64"))), "step is a Fixed"),
        (lambda: decode([], {"n": Length("x"), "x": Fixed("int64")}), "whose length varies"),
        (lambda: decode([], {"x": "int64"}), "needs a spec"),
        (lambda: decode([], {}), "empty"),
        (lambda: decode(np.array([b"a"]), {"x": Fixed("int64")}), "trailing zeros"),
    ],
)
def test_bad_specs(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_specs_print_as_the_python_that_makes_them():
    for spec in [
        Raw(">f4", (-1, "w"), pad=0.5),
        Fixed(bytes, 2, default=b"\0", key='"'),
        Sequence(VarLen(int), max_length=3, truncate=True),
        Length("x"),
    ]:
        assert eval(repr(spec), vars(fastrec)) == spec


@pytest.mark.parametrize(("dtype", "default"), [("float32", 0), ("bytes", b"")])
def test_a_huge_default_is_named(dtype, default):
    with pytest.raises(MemoryError, match=r'default of output "x" takes .* \(1099511627776,\)'):
        decode([], {"x": Fixed(dtype, 2**40, default=default)})
