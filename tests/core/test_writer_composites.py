import zlib

import numpy as np
import pytest
from support import example, ints

import fastrec
from fastrec import (
    Fixed,
    Nested,
    Present,
    Raw,
    Reader,
    Records,
    Repeated,
    SchemaError,
    Sequence,
    Stack,
    VarLen,
    Writer,
)
from fastrec._messages.contents import parse

SHAPED = Raw("uint8", (("shape", 0), ("shape", 1)), pad=0)


def stored(path):
    return [
        {f.key: [list(values) for _, values in f.timesteps] for f in parse(record)}
        for record in Records(path)
    ]


def write(path, schema, *records):
    with Writer(path, schema) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize(
    ("spec", "rows", "first"),
    [
        (Stack(Fixed("int64"), ["a", "b"]), [[1, 2], [3, 4]], {"a": [[1]], "b": [[2]]}),
        (Stack(VarLen("bytes"), ["a", "b"]), [[[b"p", b"q"]], []], {"a": [[b"p"]], "b": [[b"q"]]}),
        (VarLen("uint64", reinterpret=True), [[2**64 - 1, 5], []], {"x": [[-1, 5]]}),
        (Fixed("uint64", reinterpret=True), [2**63, 1], {"x": [[-(2**63)]]}),
        (Raw("uint8", 2, compression="zlib"), [[1, 2], [3, 4]], {"x": [[zlib.compress(b"\1\2")]]}),
        (SHAPED, [[[1, 2]], [[3, 4]]], {"x": [[b"\1\2"]], "shape": [[1, 2]]}),
        (
            Repeated(Raw("uint8", (("n", 0, 2), ("n", 1, 2)))),
            [[[[1]], [[2]]], []],
            {"x": [[b"\1", b"\2"]], "n": [[1, 1, 1, 1]]},
        ),
        (Repeated(Raw("uint8", [("n", 0)])), [[[1], [2]], []], {"x": [[b"\1", b"\2"]], "n": [[1]]}),
        (Repeated(Raw("uint8", ()), length=2), [[1, 2], [3, 4]], {"x": [[b"\1", b"\2"]]}),
        (
            Nested(VarLen("int64"), row_lengths=["m", "n"]),
            [[[[1], []], [], [[2, 3]]], [], [[]]],
            {"x": [[1, 2, 3]], "m": [[2, 0, 1]], "n": [[1, 0, 2]]},
        ),
        (Nested(VarLen("int64"), shape=(2,)), [[[1, 2], [3, 4]], [[], []]], {"x": [[1, 2, 3, 4]]}),
        (
            Nested(Repeated(Raw("uint8", 1)), row_lengths=["n"]),
            [[[[1], [2]], []], []],
            {"x": [[b"\1", b"\2"]], "n": [[2, 0]]},
        ),
        (
            Repeated(Nested(Raw("uint8", -1), shape=(2,))),
            [[[[1], [2]], [[3, 4], [5, 6]]], []],
            {"x": [[b"\1\2", b"\3\4\5\6"]]},
        ),
        (
            Sequence(Nested(VarLen("int64"), row_lengths=["n"])),
            [[[[1], [2, 3]], [[4]]], []],
            {"x": [[1, 2, 3], [4]], "n": [[1, 2], [1]]},
        ),
    ],
    ids=repr,
)
def test_records_and_batches_read_back(tmp_path, spec, rows, first):
    schema = {"x": spec}
    path = write(tmp_path / "records", schema, *({"x": row} for row in rows))
    assert stored(path)[0] == first
    [batch] = Reader(path, schema)
    assert batch["x"].tolist() == rows
    with Writer(tmp_path / "batch", schema) as writer:
        writer.write_batch(batch)
    assert stored(tmp_path / "batch") == stored(path)


def test_present_keeps_a_default_out_of_the_file(path):
    schema = {"x": Stack(Fixed("int64", default=-1), ["a", "b"]), "has": Present("b")}
    records = [example(a=ints(1)), example(a=ints(2), b=ints(-1)), example(a=ints(3))]
    with Writer(path, schema) as writer:
        writer.write_batch(fastrec.decode(records, schema))
        writer.write({"x": [4, -1], "has": False})
    assert [record.get("b") for record in stored(path)] == [None, [[-1]], None, None]


def test_a_shape_list_may_be_an_output_too(path):
    schema = {"x": SHAPED, "shape": VarLen("int64")}
    write(path, schema, {"x": [[1, 2]], "shape": [1, 2, 9]})
    assert stored(path)[0]["shape"] == [[1, 2, 9]]


@pytest.mark.parametrize(
    ("schema", "record", "words"),
    [
        ({"x": Stack(Fixed("int64"), ["a", "b"])}, {"x": [1, 2, 3]}, "a Stack of 2 times"),
        ({"p": Present("x")}, {"p": True}, 'no output gives "x" a value'),
        ({"p": Present("x"), "x": Fixed("int64", default=0)}, {"p": False, "x": 1}, "is False"),
        ({"x": SHAPED, "shape": VarLen("int64")}, {"x": [[1]], "shape": [1, 2]}, "element 1"),
        ({"x": Raw("uint8", [("n", 1)])}, {"x": [1]}, 'what element 0 of "n" is'),
        ({"x": Repeated(Raw("uint8", [("n", 0)]))}, {"x": [[1], [1, 2]]}, "does not agree"),
        ({"x": Repeated(Raw("uint8", ()), length=2)}, {"x": [1]}, "1 step, not length=2"),
        ({"x": Repeated(Raw("uint8", ()), length=2)}, {}, "has length=2"),
        ({"x": Nested(VarLen("int64"), shape=(2,))}, {"x": [[1], [2, 3]]}, "2 rows of one length"),
        ({"x": Nested(VarLen("bytes"), row_lengths=["n"])}, {"x": ["ab"]}, "one more level"),
        ({"x": Fixed("uint64", reinterpret=True)}, {"x": -1}, "does not fit uint64|do not fit"),
        (None, {"x": fastrec.Sparse(np.zeros(1), np.zeros(1), np.ones(1))}, "SparseFeature"),
    ],
)
def test_what_would_not_read_back_is_refused(path, schema, record, words):
    with pytest.raises(SchemaError, match=words):
        write(path, schema, record)
