"""fastrec against TensorFlow's parsers and protobuf's."""

import random

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from support import example, feature_lists, field, floats, ints, numbered, strings, varint, write
from support.reference import same, values_of

import fastrec
from fastrec import Fixed, Raw, SchemaError, Sequence, Tensor, VarLen, decode

KINDS = {
    "int64": (tf.int64, st.integers(-(2**63), 2**63 - 1) | st.integers(0, 70_000), ints),
    "float32": (
        tf.float32,
        st.binary(min_size=4, max_size=4),
        lambda *v: field(2, field(1, b"".join(v)) if v else b""),
    ),
    "bytes": (tf.string, st.binary(max_size=140), strings),
}


@st.composite
def batches(draw):
    """Records with keys in any order, and matching schemas for fastrec and TensorFlow."""
    keys = draw(
        st.lists(st.text("ab/é", min_size=1, max_size=20), min_size=1, max_size=5, unique=True)
    )
    plan = {
        key: (draw(st.sampled_from(list(KINDS))), draw(st.sampled_from([None, 1, 1, 2, 9, 40])))
        for key in keys
    }
    records = []
    for _ in range(draw(st.integers(1, 5))):
        features = {"unwanted": ints(1)}
        for key in draw(st.just(keys) | st.permutations(keys)):
            kind, count = plan[key]
            values = st.lists(KINDS[kind][1], min_size=count or 0, max_size=count or 70)
            features[key] = KINDS[kind][2](*draw(values))
        records.append(example(features))
    ours = {
        key: Fixed(kind, count) if count else VarLen(kind) for key, (kind, count) in plan.items()
    }
    theirs = {
        key: tf.io.FixedLenFeature([count], KINDS[kind][0])
        if count
        else tf.io.RaggedFeature(KINDS[kind][0])
        for key, (kind, count) in plan.items()
    }
    return records, ours, theirs


@settings(max_examples=150)
@given(batch=batches())
def test_examples_are_bit_identical(batch, tmp_path):
    records, ours, theirs = batch
    with tf.io.TFRecordWriter(str(tmp_path / "data")) as writer:
        for record in records:
            writer.write(record)
    expected = tf.io.parse_example(records, theirs)
    for found in (
        decode(records, ours),
        decode(records, theirs),
        *fastrec.Reader(tmp_path / "data", ours),
    ):
        assert all(same(found[key], expected[key]) for key in ours)


@given(data=st.data(), kind=st.sampled_from(list(KINDS)), width=st.sampled_from([1, 3, 31, 33]))
def test_sequence_examples_are_bit_identical(data, kind, width):
    dtype, value, make = KINDS[kind]

    def steps(low, high):
        return [
            make(*v)
            for v in data.draw(st.lists(st.lists(value, min_size=low, max_size=high), max_size=5))
        ]

    records = [
        example(c=ints(n)) + feature_lists(even=steps(width, width), uneven=steps(0, 3))
        for n in range(2)
    ]
    specs = {
        "even": tf.io.FixedLenSequenceFeature([width], dtype),
        "uneven": tf.io.RaggedFeature(dtype),
    }
    _, expected, lengths = tf.io.parse_sequence_example(records, {}, specs)
    found = decode(
        records,
        {"even": specs["even"], "uneven": Sequence(specs["uneven"]), "n": fastrec.Length("even")},
    )
    assert all(same(found[key], expected[key]) for key in specs) and same(
        found["n"], lengths["even"]
    )


def odd_encoding(rng):
    """A legal Example that no usual writer would make."""

    def unknown():
        return rng.choice(
            [
                b"",
                b"",
                b"",
                b"\x20\x81\x01",
                b"\x29" + bytes(8),
                field(9, b"x"),
                b"\x35abcd",
                b"\x23\x08\x01\x24",
            ]
        )

    def delimited(number, content):
        padded = len(content) < 128 and rng.random() < 0.1
        return (
            bytes([number << 3 | 2, len(content) | 128, 0]) + content
            if padded
            else field(number, content)
        )

    def values(kind):
        if kind == 1:
            return delimited(1, rng.randbytes(rng.randrange(3)))
        one = (
            (lambda: np.float32(rng.random()).tobytes())
            if kind == 2
            else (lambda: varint(rng.randrange(-9, 999)))
        )
        if rng.random() < 0.5:
            return (b"\x0d" if kind == 2 else b"\x08") + one()
        return delimited(1, b"".join(one() for _ in range(rng.randrange(3))))

    def some(make, most):
        return b"".join(make() + unknown() for _ in range(rng.randrange(most + 1)))

    def feature():
        return some(lambda: delimited(kind := rng.randint(1, 3), some(lambda: values(kind), 3)), 2)

    def entry():
        parts = [
            delimited(1, rng.choice([b"a", b"b", b""])) for _ in range(rng.choice([0, 1, 1, 1, 2]))
        ]
        parts += [delimited(2, feature()) for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        rng.shuffle(parts)
        return delimited(1, b"".join(parts))

    return some(lambda: delimited(1, some(entry, 4)), 2)


def agrees_with_protobuf(record, message, key):
    feature = message.features.feature.get(key, tf.train.Feature())
    dtype = {"float_list": "float32", "int64_list": "int64"}.get(
        feature.WhichOneof("kind"), "bytes"
    )
    expected = values_of(feature)
    specs = [VarLen(dtype, key=key), *([Fixed(dtype, len(expected), key=key)] if expected else [])]
    return all(
        repr(decode([record] * 2, {"x": spec})["x"][1].tolist()) == repr(expected) for spec in specs
    )


def test_every_legal_encoding_reads_as_in_protobuf():
    rng = random.Random(0)
    for _ in range(4000):
        record = odd_encoding(rng)
        message = tf.train.Example.FromString(record)
        assert all(agrees_with_protobuf(record, message, key) for key in ("a", "b", "")), (
            record.hex()
        )


def test_a_mutated_record_reads_as_in_protobuf_and_a_cut_one_is_refused():
    rng, compared = random.Random(0), 0
    sound = example(a=ints(1, 300, -1), b=floats(1.5), c=strings(b"xy"), d=ints(7))
    for _ in range(4000):
        record = bytearray(sound)
        record[rng.randrange(len(record))] = rng.randrange(256)
        try:
            message = tf.train.Example.FromString(bytes(record))
        except DecodeError:
            continue
        for key in set(message.features.feature) & set("abcd"):
            assert agrees_with_protobuf(bytes(record), message, key), record.hex()
            compared += 1
    assert compared > 2000
    for size in range(1, len(sound)):
        with pytest.raises(SchemaError):
            decode([sound[:size]], {"a": VarLen("int64")})


DTYPES = [
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "string",
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (1,), (0, 2), (2, 3)])
def test_tensor_protos(dtype, shape, path):
    dtype, numbers = tf.as_dtype(dtype), np.arange(np.prod(shape, dtype=int)).reshape(shape) - 2
    tensor = (
        tf.strings.as_string(numbers)
        if dtype == tf.string
        else tf.constant(numbers.astype(dtype.as_numpy_dtype))
    )
    serialized = tf.io.serialize_tensor(tensor).numpy()
    for proto in (serialized, tf.make_tensor_proto(tensor.numpy(), dtype).SerializeToString()):
        assert same(
            decode([example(x=strings(proto))], {"x": Tensor(dtype, shape)})["x"], tensor[None]
        )
        if shape:
            assert same(
                decode([example(x=strings(proto))], {"x": Tensor(dtype, (-1, *shape[1:]))})[
                    "x"
                ].values,
                tensor,
            )
    with fastrec.Writer(path, {"x": Tensor(dtype, shape)}) as writer:
        writer.write({"x": tensor})
    assert list(fastrec.Records(path)) == [example(x=strings(serialized))]


@pytest.mark.parametrize("values", [[], [1.5], [1.5, 2.5]])
def test_a_tensor_proto_may_leave_out_repeats(values):
    proto = tf.make_tensor_proto(0.0, tf.float32, shape=[4])
    proto.float_val[:] = values
    found = decode([example(x=strings(proto.SerializeToString()))], {"x": Tensor("float32", 4)})
    assert same(found["x"], tf.io.parse_tensor(proto.SerializeToString(), tf.float32)[None])


@pytest.mark.parametrize("dtype", ["<f2", ">f4", ">i8", ">c8", "<u2", "bool"])
def test_raw_is_decode_raw(dtype):
    data = random.Random(0).randbytes(64)
    expected = tf.io.decode_raw([data], np.dtype(dtype).name, little_endian=dtype[0] != ">")
    assert same(
        decode([example(x=strings(data))], {"x": Raw(dtype, expected.shape[1:])})["x"], expected
    )


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_reads_what_the_writer_writes(path, compression):
    schema = {"n": Fixed("int64", 2), "s": VarLen("bytes"), "steps": Sequence(Fixed("float32", 2))}
    with fastrec.Writer(path, schema, compression=compression) as writer:
        writer.write_batch(
            {"n": [[1, -1]] * 3, "s": [["a"], [], ["b", ""]], "steps": np.ones((3, 200, 2))}
        )
    records = next(iter(tf.data.TFRecordDataset(str(path), compression).batch(9)))
    context, lists, _ = tf.io.parse_sequence_example(
        records,
        {"n": tf.io.FixedLenFeature([2], tf.int64), "s": tf.io.RaggedFeature(tf.string)},
        {"steps": tf.io.FixedLenSequenceFeature([2], tf.float32)},
    )
    assert context["n"].numpy().tolist() == [[1, -1]] * 3
    assert context["s"].to_list() == [[b"a"], [], [b"b", b""]]
    assert same(np.ones((3, 200, 2), np.float32), lists["steps"])


def test_a_snappy_block_file_is_refused(path):
    import pyarrow as pa

    block = pa.compress(write(path, numbered(0, 99)).read_bytes(), "snappy", asbytes=True)
    path.write_bytes(len(block).to_bytes(4, "big") + block)
    with pytest.raises(fastrec.Error):
        list(fastrec.Records(path))


@pytest.mark.parametrize("shape", [[], [1], [2]])
@pytest.mark.parametrize(
    ("dtype", "make", "defaults"),
    [
        (tf.int64, ints, [[-1], [[-1]], (3,), [1, 2], np.float32(2.5), np.uint64(2**63)]),
        (tf.int64, ints, [tf.constant([3], tf.int64), tf.Variable(3, dtype=tf.int64)]),
        (tf.float32, floats, [[0], 0.1, -1e39, [np.nan], np.array([0.1, 1e39])]),
        (tf.string, strings, [[""], [b"a\0"], np.array(["a"]), tf.constant(["a"])]),
    ],
)
def test_the_defaults_that_tensorflow_accepts(shape, dtype, make, defaults):
    values = [b"x" if dtype == tf.string else 7] * int(np.prod(shape))
    records, accepted = [example(x=make(*values)), example()], 0
    for default in defaults:
        for spec in (
            tf.io.FixedLenFeature(shape, dtype, default),
            tf.io.FixedLenSequenceFeature(shape, dtype, True, default),
        ):
            try:
                with np.errstate(over="ignore"):
                    expected = tf.io.parse_example(records, {"x": spec})["x"]
            except (ValueError, tf.errors.InvalidArgumentError):
                continue
            assert same(decode(records, {"x": spec})["x"], expected), spec
            accepted += 1
    assert accepted >= len(defaults) - 1
