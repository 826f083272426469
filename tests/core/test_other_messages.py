"""Records and files that only look like Examples in a TFRecord file."""

import gzip
import struct
import zlib

import pytest
from support import (
    IDS,
    compress,
    entry,
    example,
    feature_lists,
    field,
    flat,
    floats,
    frame,
    ints,
    numbered,
    quietly,
    strings,
    write,
)

import fastrec
from fastrec import Fixed, Reader, SchemaError, Sequence, VarLen, decode
from fastrec._files.sniff import HEAD_BYTES, has_blank_checksums

OTHERS = {
    "later fields only": field(6, b"A") + field(7, b"T") + field(14, b"chr1"),
    "a number first": b"\x08\x07",
    "a scalar TensorProto": b"\x08\x01" + field(2, b"") + field(4, bytes(4)),
    "a TensorBoard event": b"\x09" + bytes(8) + b"\x10\x01",
    "a name that parses": field(1, b"HG"),
    "a name second": field(2, b"chr1") + b"\x18\x01",
    "a message of numbers": field(1, b"\x08\x01\x10\x02"),
    "a nested name that parses": field(1, field(1, b"HG")),
    "a map of numbers": field(1, field(1, field(1, b"age") + b"\x10\x21")),
    "a map of other messages": field(1, entry("age", b"\x11" + bytes(8))),
    "a list of Examples": field(1, example(x=ints(1))) + field(2, example(query=ints(2))),
}
EXAMPLES = {
    "no bytes": b"",
    "no features": example(),
    "no feature lists": feature_lists(),
    "no features, and an unknown field": example() + field(9, b"x"),
    "an unknown field first": field(9, b"x") + example(other=ints(1)),
    "anything in field 2": example(other=floats(1)) + field(2, b"chr1"),
    "a Feature with no kind": example(other=b""),
    "an entry with no value": field(1, field(1, field(1, b"other"))),
    "an empty list": example(other=strings()),
    "unpacked values": example(other=field(3, b"\x08\x01")),
    "a binary key": example({b"\0\1": ints(1)}),
    "garbage in one feature": example(bad=b"\xff", other=ints(1)),
    "a feature list": feature_lists(other=[b"", ints(1)]),
    "a feature list with no steps": feature_lists(other=[]),
}
LENIENT = [Fixed("int64", default=-1), VarLen("int64"), Sequence(Fixed("int64"))]


@pytest.mark.parametrize("name", OTHERS)
def test_another_message_takes_no_default(name):
    for spec in LENIENT:
        with pytest.raises(SchemaError, match="record 1:\nThe record is not a tf.train.Example"):
            decode([b"", OTHERS[name]], {"id": spec})


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_without_the_key_takes_the_default(name):
    batch = decode([EXAMPLES[name]], {"id": LENIENT[0], "more": LENIENT[1]})
    assert batch["id"].tolist() == [-1] and batch["more"].tolist() == [[]]


@pytest.mark.parametrize("schema", [None, {"id": LENIENT[0]}])
def test_other_messages_beside_examples_are_located_or_skipped(tmp_path, schema):
    write(tmp_path / "a", [example(id=ints(n)) for n in range(3)])
    others = write(tmp_path / "b", OTHERS.values())
    with pytest.raises(SchemaError, match='not a tf.train.Example(.|\n)*"skip"') as caught:
        list(Reader(tmp_path, schema))
    assert (caught.value.path, caught.value.record) == (str(others), 0)
    reader = Reader(tmp_path, schema, on_mismatch="skip")
    with quietly():
        assert flat(reader) == [0, 1, 2]
    assert reader.stats.skipped_records == len(OTHERS)
    assert list(fastrec.Records(others)) == list(OTHERS.values())


def test_inference_says_what_it_leaves_out(path):
    write(path, [example(id=ints(1)), OTHERS["later fields only"]])
    with pytest.warns(fastrec.DataWarning, match="1 of the 2"):
        assert fastrec.infer_schema(path) == IDS


@pytest.mark.parametrize("size", [1, 200, 20_000])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_an_example_with_no_framing(path, size, compression):
    record = example(blob=strings(bytes(size)), id=ints(7))
    for data in (record, record * 3, feature_lists(steps=[ints(1)] * size)):
        path.write_bytes(compress(data, compression))
        with pytest.raises(fastrec.FormatError, match="serialized Example.*decode.*Writer"):
            Reader(path)
    path.write_bytes(compress((struct.pack("<Q", len(record)) + record) * 2, compression))
    with pytest.raises(fastrec.FormatError, match="Examples that each follow a length of 8"):
        Reader(path)
    assert decode([record], IDS)["id"].tolist() == [7]
    with fastrec.Writer(path.with_name("framed")) as writer:
        writer.write(record)
    assert flat(Reader(path.with_name("framed"))) == [7]


def test_a_file_that_has_lost_its_first_header_is_only_damaged(path):
    path.write_bytes(write(path, numbered(0, 4)).read_bytes()[12:])
    with quietly():
        assert flat(Reader(path, IDS, on_damage="skip")) == [1, 2, 3]


def blank(records):
    return b"".join(struct.pack("<Q4x", len(record)) + record + bytes(4) for record in records)


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_blank_checksums_are_recognised_and_read_unchecked(path, size, compression):
    records = [example(id=ints(n), blob=strings(b"a" * size)) for n in range(3)]
    path.write_bytes(compress(blank(records), compression))
    assert has_blank_checksums(path.read_bytes()[:HEAD_BYTES])
    assert flat(Reader(path, check_crc=False)) == [0, 1, 2]
    assert sorted(flat(Reader(path, check_crc=False, shuffle="blocks"))) == [0, 1, 2]
    with fastrec.Writer(copy := path.with_name("copy")) as writer:
        for record in fastrec.Records(path, check_crc=False):
            writer.write(record)
    assert copy.read_bytes() == b"".join(map(frame, records))


def test_a_hole_is_no_blank_checksum():
    data = frame(numbered(0, 1)[0])
    for start in range(12):
        for end in range(start + 1, len(data) + 1):
            assert not has_blank_checksums(data[:start] + bytes(end - start) + data[end:])


def test_a_gzip_stream_may_begin_like_a_blank_header(path):
    """With zeros for the time and the system, as Java writes them, and a first block stored."""
    data = frame(example(id=ints(7), blob=strings(b"a" * 300)))
    stored = b"".join(
        struct.pack("<BHH", last, len(part), 0xFFFF - len(part)) + part
        for last, part in enumerate([data[:256], data[256:]])
    )
    end = struct.pack("<II", zlib.crc32(data), len(data))
    path.write_bytes(b"\x1f\x8b\x08" + bytes(7) + stored + end)
    assert gzip.decompress(path.read_bytes()) == data and flat(Reader(path)) == [7]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_blank_checksums_are_named(path, compression):
    path.write_bytes(compress(blank(numbered(0, 3)), compression))
    for schema in (None, IDS):
        with pytest.raises(fastrec.DamageError, match="blank.*check_crc=False"):
            list(Reader(path, schema))
    assert "check_crc=False" in str(fastrec.verify(path))
