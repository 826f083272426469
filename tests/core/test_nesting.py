import pickle

import pytest
from support import example, feature_lists, floats, ints, strings, write

import fastrec
from fastrec import Fixed, Length, Reader, SchemaError, Segments, Sequence, VarLen, Writer

SCHEMA = {
    "image": {
        "size": {"height": Fixed("int64")},
        "name": Fixed("bytes", key="filename"),
        "boxes": VarLen("float32", pad=0),
        "count": Length("boxes"),
    },
    "count": Length("image/boxes"),
    "steps": {"reward": Sequence(Fixed("int64"))},
}
RECORDS = [
    example({"image/size/height": ints(n), "filename": strings(b"f%d" % n)})
    + example({"image/boxes": floats(*[1.5] * n)})
    + feature_lists(**{"steps/reward": [ints(n)] * n})
    for n in (1, 2)
]
EXPECTED = {
    "image": {
        "size": {"height": [1, 2]},
        "name": [b"f1", b"f2"],
        "boxes": [[1.5, 0], [1.5, 1.5]],
        "count": [1, 2],
    },
    "count": [1, 2],
    "steps": {"reward": [[1], [2, 2]]},
}


def as_lists(tree):
    return {k: as_lists(v) for k, v in tree.items()} if isinstance(tree, dict) else tree.tolist()


def test_a_batch_nests_as_its_schema_does(path):
    reader = Reader(write(path, RECORDS), SCHEMA)
    twin = pickle.loads(pickle.dumps(reader))
    for batch in (*reader, *twin, reader.gather([0, 1]), fastrec.decode(RECORDS, SCHEMA)):
        assert as_lists(batch) == EXPECTED
    assert reader.schema == SCHEMA
    assert next(reader())["steps"]["reward"][1].tolist() == [0, 1, 3]
    segment = next(iter(Segments(reader, 2, 2, key="image/name")))
    assert as_lists(segment.sequences) == {"steps": {"reward": [[1, 0], [2, 2]]}}
    assert as_lists(segment.context) == {name: EXPECTED[name] for name in ("image", "count")}


def test_the_writer_takes_nested_records_and_batches(path):
    with Writer(path, SCHEMA) as writer:
        writer.write_batch(fastrec.decode(RECORDS[:1], SCHEMA))
        image = {"size": {"height": 2}, "name": "f2", "boxes": [1.5, 1.5]}
        writer.write({"image": image, "steps": {"reward": [2, 2]}})
    assert as_lists(Reader(path, SCHEMA).gather([0, 1])) == EXPECTED
    with Writer(path) as writer:
        writer.write({"a": {"b": 7}})
    assert list(fastrec.Records(path)) == [example({"a/b": ints(7)})]


def test_mistakes_name_the_path(path):
    write(path, RECORDS)
    with pytest.raises(ValueError, match='both "a/b"'):
        Reader(path, {"a/b": Fixed("int64"), "a": {"b": Fixed("int64")}})
    with pytest.raises(TypeError, match='output "a/b" needs a spec'):
        Reader(path, {"a": {"b": "int64"}})
    with pytest.raises(ValueError, match="empty"):
        Reader(path, {"a": {}})
    with pytest.raises(SchemaError, match='(?s)"image/height".*Did you mean "image/size/height"'):
        list(Reader(path, {"image": {"height": Fixed("int64")}}))
