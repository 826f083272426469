import pytest
from support import (
    example,
    feature_lists,
    field,
    flat,
    flipped,
    floats,
    ints,
    numbered,
    strings,
    write,
)

import fastrec
from fastrec import Fixed, Reader, SchemaError, Sequence, VarLen, infer_schema


def test_specs_where_keys_differ_between_records(path):
    records = [
        example(one=ints(1), pair=floats(1, 2), some=strings(b"a"), count=ints(1), both=ints(1))
        + feature_lists(steps=[floats(1, 2)], both=[ints(1), ints()]),
        example(
            one=ints(-5),
            pair=floats(3, 4),
            some=b"",
            count=ints(1, 2),
            both=ints(1),
            late=floats(1),
        ),
    ]
    schema = infer_schema(write(path, records))
    assert schema == {
        "one": Fixed("int64"),
        "pair": Fixed("float32", (2,)),
        "some": VarLen("bytes"),
        "count": VarLen("int64"),
        "late": VarLen("float32"),
        "both": Fixed("int64"),
        "both_list": Sequence(VarLen("int64"), key="both"),
        "steps": Sequence(Fixed("float32", (2,))),
    }
    assert (schema.records, schema.complete, schema.features["one"].values) == (2, True, (-5, 1))
    assert next(iter(Reader(path)))["late"].tolist() == [[], [1]]


def test_the_printed_schema_is_python_whatever_the_keys(path):
    keys = ['": exit(), "', "back\\slash", "日本語", "\u2028", b"\xff"]
    schema = infer_schema(write(path, [example({key: ints(1) for key in keys})]))
    pasted = eval(str(schema), {"fastrec": fastrec})
    assert pasted == schema and "all 1 record" in str(schema)
    assert len(next(iter(Reader(path, pasted)))) == len(keys)


@pytest.fixture(scope="module")
def filler():
    return [example(x=ints(1), blob=strings(bytes(10_000)))] * 2000


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_large_input_is_sampled_across_its_files(tmp_path, filler, compression):
    write(tmp_path / "a", filler, compression)
    write(tmp_path / "b", [example(x=ints(1, 2), blob=strings(b""))], compression)
    schema = infer_schema(tmp_path)
    assert schema["x"] == VarLen("int64")
    assert not schema.complete and "a sample of" in str(schema)


def test_a_large_file_is_sampled_to_its_end(path, filler):
    assert "late" in infer_schema(write(path, [*filler, example(late=ints(1))]))


@pytest.mark.parametrize(
    ("late", "words"),
    [
        ({"x": ints(1, 2)}, r'Use VarLen\("int64"\)'),
        ({"x": ints(1), "new": floats(1)}, r'"new"(.|\n)*VarLen\("float32"\)'),
    ],
)
def test_a_later_record_that_does_not_fit_shows_the_spec_to_use(path, filler, late, words):
    reader = Reader(write(path, [*filler, example(late, blob=strings(b""))], "gzip"))
    with pytest.raises(SchemaError, match=words + r"(.|\n)*schema was inferred"):
        list(reader)


@pytest.mark.parametrize(
    "record",
    [
        b"",
        b"some text",
        b"\x09" + bytes(8) + b"\x10\x01",
        field(1, field(1, field(1, b"\x0a\x05query"))),
    ],
)
def test_records_that_are_no_examples(path, record):
    with pytest.raises(SchemaError, match="not tf.train.Examples.*fastrec.Records"):
        Reader(write(path, [record] * 3))


def test_damage_is_left_for_the_pass_to_tell(path):
    path.write_bytes(flipped(write(path, numbered(0, 10)).read_bytes(), 2000))
    reader = Reader(path)
    with pytest.raises(fastrec.DamageError):
        flat(reader)


def test_an_empty_file_has_no_outputs_and_no_batches(path):
    reader = Reader(write(path, []))
    assert reader.schema == {} and list(reader) == []
