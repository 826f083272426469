"""The fast paths give the bytes of the general code, or leave the record to it."""

import random

import numpy as np
import pytest
from support import example, floats, frame, ints, quietly, strings

from fastrec import Fixed, Ragged, SchemaError, Sequence, VarLen
from fastrec._schema.columns import Schema
from fastrec._write.encode import encode_batch, encode_rows
from fastrec._write.encode_dict import DictEncoder
from fastrec._write.history import KeyHistory

INTS = [
    0,
    -1,
    True,
    300,
    2**24,
    2**24 + 1,
    -(2**63),
    2**63,
    np.uint64(2**63),
    np.int8(-3),
    np.True_,
]
FLOATS = [
    0.1,
    1.7e9 + 1,
    1.5e11,
    -0.0,
    2.0,
    1e-50,
    1e39,
    3.4028235e38,
    np.inf,
    np.nan,
    np.float32(0.1),
    np.float64(7),
]
STRINGS = ["", "é\0", b"\xff\0", "\ud800", np.str_("a"), np.bytes_(b"b"), bytearray(b"c")]
ODD = [None, 1j, np.timedelta64(1, "s"), np.ma.masked, np.float16(1), [1]]
DTYPES = [*"?bBhHiIlLqQefd", ">i4", ">f4", "M8[s]", "S2", "O"]
SPECS = [
    None,
    *(Fixed(dtype, shape) for dtype in ("int64", "float32", "bytes") for shape in ((), 2, (2, 1))),
    *(VarLen(dtype, shape) for dtype in ("int64", "float32", "bytes") for shape in ((), (2,))),
    Fixed("int64", default=0),
]


def random_value(rng):
    pool = rng.choice([INTS, FLOATS, STRINGS, INTS + FLOATS, INTS + FLOATS + STRINGS + ODD])
    items = rng.choices(pool, k=rng.randrange(4))
    shape = rng.choice([(), (0,), (2,), (3,), (2, 1), (2, 2), (0, 2)])
    numbers = rng.choices([0, 1, -1, 200, 2**24 + 1], k=int(np.prod(shape)))
    array = np.array(numbers, np.int64).reshape(shape).astype(rng.choice(DTYPES))
    return rng.choice([rng.choice(pool), items, tuple(items), array, array.T])


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("spec", SPECS, ids=repr)
def test_the_core_encodes_a_dict_as_python_does(spec):
    rng, taken = random.Random(0), 0
    schema = spec and Schema.of({"x": spec, "n": Fixed("int64", key="é", default=0)})
    for _ in range(400 if spec else 3000):
        record = {"n": rng.choice([5, None]), "x": random_value(rng)}
        record |= {"other": 1} if rng.random() < 0.05 else {}
        history = KeyHistory()
        history._samples["x"] = np.zeros(100)  # The core gets floats only after the sample.
        native = DictEncoder(schema, history)._native
        try:
            row = {name: [value] for name, value in record.items() if value is not None}
            expected = encode_rows(row, schema, 1, history)
        except SchemaError:
            for kind in 1, 2, 3:
                history.settled.update({b"x": kind, b"n": 3, "é".encode(): 3, b"other": 3})
                assert native.encode(record) is None, record
        else:
            history.settled.update({key: kind for (key, _), kind in history.kinds.items()})
            framed = native.encode(record)
            assert framed in (None, expected), record
            taken += framed is not None
    assert taken or (spec.dtype == object and len(spec.shape) > (isinstance(spec, Fixed)))


def test_the_core_encodes_a_dict_as_the_wire_format_has_it():
    rng, encoder = np.random.default_rng(0), DictEncoder(None, KeyHistory())
    encoder.encode({"i": 1, "f": [0.5] * 100, "s": ""})
    for size in range(1, 100):
        i = rng.integers(-(2**63), 2**63, size) >> size % 64
        f, s = rng.normal(size=size), rng.bytes(size * 3)
        expected = frame(example(i=ints(*i), f=floats(*f), s=strings(s)))
        assert encoder._native.encode({"i": i, "f": f, "s": s}) == expected
        assert encoder._native.encode({"i": i.tolist(), "f": f.tolist(), "s": [s]}) == expected


def outcome(rows, spec):
    try:
        with quietly():
            return encode_batch({"x": rows}, spec and Schema.of({"x": spec}))
    except SchemaError:
        return None


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float64", "bytes"])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_ragged_is_written_as_its_rows_are(dtype, shape):
    values = np.arange(6 * int(np.prod(shape))).reshape(6, *shape).astype(dtype)
    rows = Ragged(values.astype(object) if dtype == "bytes" else values, np.int32([0, 0, 4, 6]))
    specs = [VarLen(dtype, shape), VarLen("float32"), VarLen(dtype, shape, max_length=3)]
    assert outcome(rows, specs[0])
    for spec in specs:
        assert outcome(rows, spec) == outcome(list(rows), spec)
        steps = Ragged(rows, np.array([0, 2, 2, 3]))
        assert outcome(steps, Sequence(spec)) == outcome(list(map(list, steps)), Sequence(spec))
    assert outcome(Ragged(values, rows.row_splits), None) == outcome(
        list(Ragged(values, rows.row_splits)), None
    )
