"""A spec that a message offers reads the file."""

import random
import re
import zlib

import numpy as np
import pytest
from support import example, feature_lists, floats, frame, ints, strings, write

import fastrec
from fastrec import Fixed, Raw, Reader, Repeated, SchemaError, Sequence, Tensor, VarLen

SPEC = re.compile(r"\b(?:Fixed|VarLen|Raw|Tensor|Repeated|Sequence|Image|Stack)\((?!dtype)")


def offered(message):
    """The specs in a message, but for the one at fault, with which its explanation may start."""
    text, found, end = message.partition(":\n")[2], [], 0
    for match in SPEC.finditer(text):
        if match.start() >= end:
            end, depth = match.end(), 1
            while depth:
                depth, end = depth + {"(": 1, ")": -1}.get(text[end], 0), end + 1
            if match.start():
                found.append(eval(text[match.start() : end], vars(fastrec).copy()))
    return found


def failure(path, spec, name="x", **options):
    with pytest.raises(SchemaError) as caught:
        list(Reader(path, {name: spec}, **options))
    return str(caught.value)


def tensor(values):
    size = bytes([8, len(values)])
    return b"\x08\x04\x12\x04\x12\x02" + size + bytes([0x22, len(values)]) + bytes(values)


LISTS = [
    lambda r, n: ints(*(r.randrange(-300, 300) for _ in range(n))),
    lambda r, n: ints(*range(n)),
    lambda r, n: floats(*(r.choice([0.5, 1e30]) for _ in range(n))),
    lambda r, n: strings(*(bytes(4) for _ in range(n))),
    lambda r, n: strings(*(bytes(r.choice([4, 6])) for _ in range(n))),
    lambda r, n: strings(bytes(4 * n)),
    lambda r, n: strings(zlib.compress(bytes(4 * n))),
    lambda r, n: strings(tensor([1] * (n + 1))),
    lambda r, n: r.choice([ints, floats])(*range(n)),
]
CELLS = [
    lambda **key: Fixed("int64", **key),
    lambda **key: Fixed("uint8", 2, **key),
    lambda **key: Fixed("float16", 3, **key),
    lambda **key: Fixed("bytes", **key),
    lambda **key: VarLen("uint64", **key),
    lambda **key: VarLen("int8", 2, **key),
    lambda **key: Raw("int32", 2, **key),
    lambda **key: Raw("uint8", "shape", **key),
    lambda **key: Tensor("uint8", 2, **key),
    lambda **key: Tensor("int32", (), **key),
    lambda **key: fastrec.Stack(Fixed("int8"), ["x", "x"]),
    lambda **key: Repeated(Raw("uint8", 4), **key),
]


def test_every_offered_spec_reads_the_file(tmp_path):
    r, tried = random.Random(14), 0
    for case in range(600):
        make, counts = r.choice(LISTS), r.choice([[1], [2], [3], [1, 2], [0, 1, 2, 3], [2, 4]])
        in_list, records = r.random() < 0.25, []
        for _ in range(6):
            steps = [make(r, n := r.choice(counts)) for _ in range(2)]
            lists = feature_lists(x=steps) if in_list else b""
            records.append(
                example(shape=ints(n, 4), **({} if in_list else {"x": steps[1]})) + lists
            )
        name = r.choice(["x", "other"])
        spec = r.choice(CELLS)(**({} if name == "x" else {"key": "x"}))
        if r.random() < 0.25 and not isinstance(spec, Repeated | fastrec.Stack):
            spec = Sequence(spec)
        path = write(tmp_path / str(case), records)
        try:
            list(Reader(path, {name: spec}, threads=1))
        except SchemaError as error:
            for other in offered(str(error)):
                batch = next(iter(Reader(path, {name: other}, threads=1)))
                assert len(batch[name]) == len(records), error
                assert name == "x" or '"x"' in repr(other), error
                tried += 1
    assert tried > 350


@pytest.mark.parametrize("compress", [bytes, zlib.compress])
def test_a_number_that_varies_is_not_told_a_shape(path, compress):
    records = [example(x=ints(*range(n))) for n in (2, 2, 0, 3, 1)]
    path.write_bytes(compress(b"".join(map(frame, records))))
    assert offered(failure(path, Fixed("int64"))) == [VarLen("int64")]
    with pytest.raises(SchemaError) as caught:
        fastrec.decode(records, {"x": Fixed("int64")})
    assert offered(str(caught.value)) == [VarLen("int64")]


def test_records_far_into_a_file_are_sampled_where_the_fault_is(path):
    late = [example(x=ints(1, 2))] * 300 + [example(x=ints(1, 2, 3))]
    assert offered(failure(write(path, late), Fixed("int64", 2))) == [VarLen("int64")]


def test_damage_and_other_messages_in_the_sample_do_not_hide_advice(path):
    write(path, [example(x=ints(1, 2)), b"plain words", example(x=ints(3, 4))])
    path.write_bytes(path.read_bytes() + b"\xff" * 30)
    assert Fixed("int64", 2) in offered(failure(path, Fixed("int64"), batch_size=1))


def test_a_negative_value_under_uint64(path):
    message = failure(write(path, [example(x=ints(-2))]), Fixed("uint64"))
    signed, unsigned = offered(message)
    assert "wider" not in message and signed == Fixed("int64")
    assert next(iter(Reader(path, {"x": unsigned})))["x"].tolist() == [2**64 - 2]


def test_zlib_values_and_shape_lists_are_told_their_specs(path):
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    write(path, [example(x=strings(zlib.compress(array.tobytes())))])
    assert offered(failure(path, Raw("int16", (2, 3)))) == [
        Raw("int16", (2, 3), compression="zlib")
    ]
    write(path, [example(x=strings(array.tobytes()), shape=ints(2, 3))])
    for spec in (Raw("int16", "shape"), Raw("int16", (5, 5))):
        [other] = offered(failure(path, spec))
        assert next(iter(Reader(path, {"x": other})))["x"].tolist() == [array.tolist()]


def test_mixed_kinds_get_no_spec(path):
    message = failure(write(path, [example(x=floats(1)), example(x=ints(1))]), Fixed("int64"))
    assert "the kinds are mixed" in message and not offered(message)
