"""Stack, Present, Nested, dimensions from a list, zlib values and exact lengths."""

import pickle
import zlib

import numpy as np
import pytest
from support import example, feature_lists, floats, ints, quietly, strings, write

import fastrec
from fastrec import Fixed, Nested, Present, Raw, Repeated, SchemaError, Stack, VarLen, decode
from fastrec._schema.images import FloatImage

needs_zlib = pytest.mark.skipif(not fastrec._core.HAS_ZLIB, reason="built without zlib")


@pytest.mark.parametrize("seed", range(60))
def test_a_stack_equals_its_members_stacked(tmp_path, seed):
    rng = np.random.default_rng(seed)
    dtype = str(rng.choice(["float32", "int64", "float64", "int16", "uint8", "bytes"]))
    shape, varies = [(), (), (2,), (2, 3)][rng.integers(4)], rng.integers(3) == 0
    keys = [f"k{n}" * int(rng.choice([1, 1, 12])) for n in range(rng.integers(1, 6))]

    def spec(**more):
        if varies:
            return VarLen(
                dtype, shape, max_length=2 if seed % 2 else None, truncate=bool(seed % 2), **more
            )
        return Fixed(dtype, shape, default=b"none" if dtype == "bytes" else 7, **more)

    def feature(count):
        values = rng.integers(0, 200, count).tolist()
        if dtype == "bytes":
            return strings(*(b"%d" % value for value in values))
        return (floats if "float" in dtype else ints)(*values)

    records = []
    for _ in range(40):
        count = int(np.prod(shape)) * (rng.integers(4) if varies else 1)
        order = rng.permutation(keys).tolist() if seed % 3 == 0 else keys
        records.append(
            example({key: feature(count) for key in order if varies or rng.random() < 0.9})
        )
    path = write(tmp_path / "data", records)
    apart = fastrec.Reader(path, {key: spec(key=key) for key in keys}, batch_size=16)
    stacked = fastrec.Reader(path, {"x": Stack(spec(), keys)}, batch_size=16)
    for members, batch in zip(apart, stacked, strict=True):
        ours = batch["x"].values if varies else batch["x"]
        theirs = np.stack([m.values if varies else m for m in members.values()], -1)
        assert (ours.dtype, ours.shape, ours.tolist()) == (
            theirs.dtype,
            theirs.shape,
            theirs.tolist(),
        )
        assert not varies or batch["x"].lengths().tolist() == members[keys[0]].lengths().tolist()


def test_a_stack_pads_and_shares_its_keys():
    records = [example(a=ints(1, 2), b=ints(3, 4), c=ints(8)), example(c=ints(9))]
    schema = {
        "x": Stack(VarLen("int64", pad=-1), ["a", "b"]),
        "n": fastrec.Length("x"),
        "twice": Stack(Fixed("int64"), ["c", "c"]),
        "c": Fixed("int64"),
    }
    batch = {name: array.tolist() for name, array in decode(records, schema).items()}
    assert batch == {
        "x": [[[1, 3], [2, 4]], [[-1, -1], [-1, -1]]],
        "n": [2, 0],
        "twice": [[8, 8], [9, 9]],
        "c": [8, 9],
    }


@pytest.mark.parametrize(
    "spec, b, text",
    [
        (Fixed("int64"), {}, "missing"),
        (Fixed("int64"), {"b": floats(1)}, "found a FloatList"),
        (Fixed("int64"), {"b": ints(1, 2)}, "found 2"),
        (VarLen("int64"), {"b": ints(1, 2)}, "length is 2, but .* first key is 1"),
        (VarLen("int64"), {}, "length is 0"),
    ],
)
def test_a_stack_names_the_key_at_fault(spec, b, text):
    with pytest.raises(SchemaError, match=text) as caught:
        decode([example(b, a=ints(1))], {"x": Stack(spec, ["a", "b"])})
    assert caught.value.feature == "b"


def test_a_misspelt_key_of_a_stack_is_refused(tmp_path):
    path = write(tmp_path / "data", [example(left=ints(1), right=ints(2))] * 1500)
    with pytest.raises(SchemaError, match='"rigth" is in none'):
        list(fastrec.Reader(path, {"x": Stack(Fixed("int64", default=0), ["left", "rigth"])}))
    with pytest.raises(SchemaError, match='"rigth" is in none'):
        list(fastrec.Reader(path, {"x": Present("rigth")}))


def test_present_tells_a_default_from_a_value():
    records = [example(a=ints(0)), example(a=ints()), example(b=ints(1)), example(a=b"")]
    batch = decode(records, {"a": Fixed("int64", default=0), "has": Present("a")})
    assert batch["has"].dtype == bool and batch["has"].tolist() == [True, False, False, False]
    records = [example(a=strings(b"")), feature_lists(a=[ints(1)]), feature_lists(a=[])]
    assert decode(records, {"has": Present("a")})["has"].tolist() == [True, True, False]


def test_reinterpret_takes_the_bits():
    records = [example(a=ints(-1), b=ints(-2, 3))]
    batch = decode(
        records, {"a": Fixed("uint64", reinterpret=True), "b": VarLen("uint64", reinterpret=True)}
    )
    assert batch["a"].dtype == np.uint64 and batch["a"].tolist() == [2**64 - 1]
    assert batch["b"].tolist() == [[2**64 - 2, 3]]


def test_dimensions_come_from_one_list():
    array = np.arange(18, dtype="uint8").reshape(2, 3, 3)
    schema = {"x": Raw("uint8", (("shape", 0), ("shape", 1), 3))}
    batch = decode([example(x=strings(array.tobytes()), shape=ints(2, 3, 3))], schema)
    assert batch["x"].tolist() == [array.tolist()]
    for shape in ints(2), ints(2, -3), floats(2, 3):
        with pytest.raises(SchemaError, match='"shape"'):
            decode([example(x=strings(array.tobytes()), shape=shape)], schema)


def test_each_step_may_have_dimensions_of_its_own():
    step = Raw("uint8", (("shape", 0, 2), ("shape", 1, 2)), pad=0)
    records = [
        example(x=strings(b"\1\2", b"\3\4"), shape=ints(1, 2, 2, 1)),
        example(x=strings(b"\5"), shape=ints(1, 1)),
    ]
    batch = decode(records, {"x": Repeated(step)})
    assert batch["x"].tolist() == [[[[1, 2], [0, 0]], [[3, 0], [4, 0]]], [[[5, 0], [0, 0]]]]


@needs_zlib
@pytest.mark.parametrize("size", [0, 1, 31, 32, 1024, 5000, 300_000])
def test_zlib_values(size):
    array = np.arange(size, dtype="float32") % 100
    value = zlib.compress(array.tobytes())
    records = [example(x=strings(value), n=ints(size), many=strings(value, value))] * 2
    for shape in (size,), (-1,), ("n",):
        spec = Raw("float32", shape, compression="zlib")
        batch = decode(records, {"x": spec, "many": Repeated(spec)})
        for found in batch["x"][1], batch["many"][1][1]:
            np.testing.assert_array_equal(found, array)


@needs_zlib
@pytest.mark.parametrize(
    "value, text",
    [
        (zlib.compress(bytes(8))[:-2], "cut short"),
        (zlib.compress(bytes(8))[:-1] + b"\x07", "incorrect data check"),
        (zlib.compress(bytes(8)) * 2, "other bytes follow"),
        (bytes(8), "no zlib stream"),
        (b"", "cut short"),
        (zlib.compress(bytes(12)), "needs 8 bytes, found 12"),
        (zlib.compress(bytes(1 << 22)), "inflates to over 1,048,576"),
    ],
    ids=range(7),
)
def test_bad_zlib_values(value, text):
    with pytest.raises(SchemaError, match=text):
        decode([example(x=strings(value))], {"x": Raw("int32", (2,), compression="zlib")})


@needs_zlib
def test_a_value_inflates_to_max_record_bytes_at_most(tmp_path):
    path = write(tmp_path / "data", [example(x=strings(zlib.compress(bytes(100_000))))])
    schema = {"x": Raw("uint8", (-1,), compression="zlib")}
    assert (
        len(next(iter(fastrec.Reader(path, schema, max_record_bytes=100_000)))["x"][0]) == 100_000
    )
    with pytest.raises(SchemaError, match="inflate to max_record_bytes"):
        list(fastrec.Reader(path, schema, max_record_bytes=99_999))


def test_an_exact_length():
    schema = {"x": Repeated(Raw("uint8", (1,)), length=2)}
    assert decode([example(x=strings(b"\1", b"\2"))], schema)["x"].tolist() == [[[1], [2]]]
    for values in [], [b"\1"], [b"\1"] * 3:
        with pytest.raises(SchemaError, match=f"{len(values)} step.*not length=2"):
            decode([example(x=strings(*values))], schema)


def test_nested_rows(tmp_path):
    records = [
        example(x=strings(b"\1", b"\2\3", b""), outer=ints(0, 2), inner=ints(2, 1)),
        example(x=strings(b"\1"), outer=ints(2), inner=ints(1)),
        example(),
        example(x=strings(b"\4"), outer=ints(1), inner=ints(1)),
    ]
    spec = Nested(Repeated(Raw("uint8", (-1,))), row_lengths=["outer", "inner"])
    reader = fastrec.Reader(
        write(tmp_path / "data", records), {"x": spec, "n": fastrec.Length("x")}, on_mismatch="skip"
    )
    with quietly():
        [batch] = pickle.loads(pickle.dumps(reader))
    assert batch["x"].tolist() == [[[], [[[1], [2, 3]], [[]]]], [], [[[[4]]]]]
    assert batch["n"].tolist() == [2, 0, 1]
    for make in (lambda: reader.pack(4)), (lambda: reader.bucket("x")):
        with pytest.raises(ValueError, match="varying|varies"):
            make()


def test_a_free_dimension_that_is_not_the_first():
    arrays = [np.arange(12 * n).reshape(2, 3, n, 2) for n in (2, 0, 1)]
    records = [example(x=ints(*array.ravel().tolist())) for array in arrays]
    schema = {"x": Nested(VarLen("int64", (2,)), shape=(2, 3))}
    assert decode(records, schema)["x"].tolist() == [array.tolist() for array in arrays]
    with pytest.raises(SchemaError, match="2 items cannot be cut into 6 rows"):
        decode([example(x=ints(1, 2, 3, 4))], schema)
    steps = {"x": Repeated(Nested(Raw("uint8", (-1,)), shape=(2,)))}
    assert decode([example(x=strings(b"\1\2", b""))], steps)["x"].tolist() == [
        [[[1], [2]], [[], []]]
    ]


def test_specs_print_as_the_python_that_makes_them():
    for spec in [
        Stack(VarLen("uint64", reinterpret=True, pad=0), ["a", b"b"]),
        Present("a"),
        Nested(VarLen("int64", key="v"), row_lengths=["a"]),
        Nested(VarLen("int64"), shape=(3,)),
        Repeated(Raw("uint8", (("shape", 0, 2), "w")), length=3),
    ]:
        assert eval(repr(spec), vars(fastrec)) == spec == pickle.loads(pickle.dumps(spec))


@pytest.mark.parametrize(
    "make, text",
    [
        (lambda: Stack(Fixed("int64"), "ab"), "list of keys"),
        (lambda: Stack(Fixed("int64"), {"a", "b"}), "sorted"),
        (lambda: Stack(Fixed("int64"), []), "at least one"),
        (lambda: Stack(Fixed("int64", key="a"), ["b"]), "Leave key= out"),
        (lambda: Stack(Raw("uint8", (2,)), ["a"]), "Fixed or a VarLen"),
        (lambda: Nested(Fixed("int64"), shape=(2,)), "takes a VarLen"),
        (lambda: Nested(VarLen("int64", pad=0), shape=(2,)), "to_padded"),
        (lambda: Nested(VarLen("int64")), "either"),
        (lambda: Fixed("int32", reinterpret=True), "uint64"),
        (lambda: Raw("uint8", (2,), compression="gzip"), "zlib"),
        (lambda: Raw("uint8", (("shape", -1),)), "at least 0"),
        (lambda: Repeated(Raw("uint8", (-1,)), length=2), "pad="),
        (lambda: fastrec.Sequence(Raw("uint8", (("shape", 0, 2),))), "Repeated"),
    ],
)
def test_bad_arguments(make, text):
    with pytest.raises((TypeError, ValueError), match=text):
        make()


@pytest.mark.skipif(not fastrec._core.HAS_IMAGES, reason="built without images")
def test_exact_and_float_images():
    from support.images import encoded

    floats_stored = np.random.default_rng(0).normal(size=(3, 5, 1)).astype("<f4")
    records = [example(x=strings(encoded(floats_stored.view("uint8"))))]
    for spec in FloatImage(), FloatImage((3, 5)):
        np.testing.assert_array_equal(decode(records, {"x": spec})["x"][0], floats_stored)
    assert decode(records, {"x": fastrec.Image((3, 5), resample="none")})["x"].shape == (1, 3, 5, 3)
    with pytest.raises(SchemaError, match="is 3 x 5"):
        decode(records, {"x": fastrec.Image((5, 3), resample="none")})


@needs_zlib
def test_a_zlib_stream_is_not_read_as_numbers():
    stream = zlib.compress(np.int32(0).tobytes())
    assert len(stream) % 4 == 0
    spec = {"x": fastrec.Raw("int32", (-1,))}
    with pytest.raises(fastrec.SchemaError, match='compression="zlib"'):
        fastrec.decode([example(x=strings(stream))], spec)
    numbers = stream[:-1] + b"?"
    decoded = fastrec.decode([example(x=strings(numbers))], spec)
    assert decoded["x"].values.tobytes() == numbers
