"""No message is longer than a screen, whatever was passed in."""

import warnings

import numpy as np
import pytest
from support import example, ints, write

import fastrec
from fastrec import Fixed, Raw, Reader, Sequence, VarLen, Writer

LONG = "k" * 20_000
HUGE = [
    LONG,
    "a/" * 1500,
    "line\n" * 3000,
    LONG.encode(),
    10**5000,
    -(10**3000),
    list(range(5000)),
    [LONG] * 30,
    [[[[LONG] * 9] * 9] * 9],
    (-1,) * 5000,
    (LONG, -1),
    {f"key{n}": [n] * n for n in range(200)},
    {LONG: 1},
    np.zeros((900, 1, 1)),
    Fixed("int64", 5000, default=list(range(5000))),
]
INT = {"x": Fixed("int64")}
READER_OPTIONS = [
    "batch_size",
    "shuffle",
    "shard",
    "epochs",
    "compression",
    "on_damage",
    "check_crc",
]


def written(path, schema, method, values):
    with Writer(f"{path}.out", schema) as writer:
        getattr(writer, method)(values)


CALLS = {
    "files": lambda p, v: list(Reader(v, INT)),
    "schema": lambda p, v: list(Reader(p, v)),
    "spec": lambda p, v: list(Reader(p, {"y": v})),
    "name": lambda p, v: list(Reader(p, {v: Fixed("int64")})),
    "absent": lambda p, v: list(Reader(p, {v: VarLen("int64")})),
    **{name: lambda p, v, n=name: list(Reader(p, INT, **{n: v})) for name in READER_OPTIONS},
    "dtype": lambda p, v: Fixed(v),
    "shape": lambda p, v: list(Reader(p, {"x": Fixed("int64", v)})),
    "raw shape": lambda p, v: list(Reader(p, {"x": Raw("int8", v, default=0)})),
    "default": lambda p, v: Fixed("int8", 2, default=v),
    "key": lambda p, v: list(Reader(p, {"x": Fixed("int8", key=v)})),
    "pad": lambda p, v: VarLen("int8", pad=v),
    "step": lambda p, v: fastrec.Repeated(v),
    "steps": lambda p, v: Sequence(v, max_length=v),
    "length": lambda p, v: Reader(p, {"n": fastrec.Length(v)}),
    "crop": lambda p, v: fastrec.CenterCrop(v),
    "decode": lambda p, v: fastrec.decode([b""], {"x": v}),
    "select": lambda p, v: Reader(p, INT).select(v),
    "gather": lambda p, v: Reader(p, INT).gather(v),
    "bucket": lambda p, v: Reader(p, INT).bucket(v),
    "map": lambda p, v: Reader(p, INT).map(v),
    "seek": lambda p, v: Reader(p, INT).seek(v),
    "state": lambda p, v: Reader(p, INT).load_state_dict(v),
    "version": lambda p, v: (r := Reader(p, INT)).load_state_dict(r.state_dict() | {"version": v}),
    "mix": lambda p, v: fastrec.mix([Reader(p, INT)], v),
    "segments": lambda p, v: fastrec.Segments(Reader(p, {"x": VarLen("int64")}), 1, 1, steps=v),
    "output": lambda p, v: Writer(p / v),
    "write": lambda p, v: written(p, INT, "write", {"x": v}),
    "write keys": lambda p, v: written(p, INT, "write", v),
    "guess": lambda p, v: written(p, None, "write", {"x": [v, 0.5]}),
    "batch": lambda p, v: written(p, None, "write_batch", v),
}


@pytest.mark.parametrize("call", CALLS)
def test_huge_arguments(path, call):
    write(path, [example(x=ints(1))])
    messages = []
    for value in HUGE:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                CALLS[call](path, value)
            except OSError as error:  # The system's own show the whole path.
                messages.append(str(error) if call == "files" and error.errno == 2 else "")
            except Exception as error:
                messages.append(str(error))
        messages += [str(warning.message) for warning in caught]
    assert messages
    assert [m[:60] + m[-60:] for m in messages if len(m) > 1920 or m.count("\n") >= 24] == []


def test_an_error_keeps_its_cure_and_its_whole_attributes():
    with pytest.raises(fastrec.SchemaError) as caught:
        fastrec.decode([example(x=ints(1))], {"x": HUGE[-1]})
    assert "needs 5,000 values, found 1" in str(caught.value)
    assert 'as in Fixed("int64")' in str(caught.value)
    error = fastrec.Error(f"start {LONG} end\n" * 50, path=LONG)
    assert len(str(error)) <= 1920 and str(error).startswith("start") and error.path == LONG


def test_specs_keep_long_keys_whole():
    makers = [
        lambda key: Fixed("int64", key=key),
        lambda key: Raw("int8", key),
        lambda key: Raw("int8", [(key, 0)]),
        lambda key: fastrec.Stack(Fixed("int64"), [key]),
        lambda key: fastrec.Nested(VarLen("int64"), row_lengths=[key]),
        fastrec.Present,
        fastrec.Length,
    ]
    for make in makers:
        assert LONG in repr(make(LONG)) and make(LONG + "a") != make(LONG + "b")
