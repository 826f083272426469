"""Many records with the same keys are decoded a key at a time. One that differs must not be."""

import pickle
import random

import pytest
from support import entry, field, floats, ints, run_python, strings, write

import fastrec
from fastrec import Fixed, Lookup, Reader, Stack, _core

LONG = "a/key/that/is/as/long/as/those/of/some/sets"
SCHEMA = {
    "n": Fixed("int64", default=-7),
    "x": Fixed("float32"),
    LONG: Fixed("int64"),
    "pair": Fixed("float32", 2),
    "three": Fixed("int64", 3),
    "name": Fixed("bytes"),
    "word": Lookup(Fixed("bytes"), ["no", "yes"]),
    "ints": Stack(Fixed("int64"), ["i0", "i1"]),
    "floats": Stack(Fixed("float32"), ["f0", "f1"]),
}


def draw(rng):
    """A row, and its features."""
    n, big, *some = (rng.getrandbits(rng.randint(1, 56)) for _ in range(7))
    reals = [rng.randrange(-999, 999) / 4 for _ in range(5)]
    row = {"n": n, "x": reals[0], LONG: big, "pair": reals[1:3], "three": some[:3]}
    row |= {"name": rng.randbytes(rng.randrange(40)), "word": rng.randrange(2)}
    row |= {"ints": some[3:], "floats": reals[3:]}
    features = {"n": ints(n), "x": floats(reals[0]), LONG: ints(big), "pair": floats(*reals[1:3])}
    features |= {"unread": strings(rng.randbytes(rng.randrange(9))), "three": ints(*some[:3])}
    features |= {"name": strings(row["name"]), "word": strings([b"no", b"yes"][row["word"]])}
    features |= {f"i{at}": ints(value) for at, value in enumerate(row["ints"])}
    features |= {f"f{at}": floats(value) for at, value in enumerate(row["floats"])}
    return row, features


def payload(features, *more):
    return field(1, b"".join(entry(*pair) for pair in [*features.items(), *more]))


def odd_ones(row, features):
    """Valid records that differ from their neighbours, each with its row."""
    without_n = {key: value for key, value in features.items() if key != "n"}
    return [
        (row | {"n": -5}, payload(features | {"n": ints(-5)})),
        (row | {"n": 2**62}, payload(features | {"n": ints(2**62)})),
        (row | {"n": 9}, payload(features, ("n", ints(9)))),
        (row | {"n": 9}, payload(features) + payload({"n": ints(9)})),
        (row | {"n": -7}, payload(without_n)),
        (row | {"n": -7}, payload(features | {"n": ints()})),
        (row | {"n": -7}, payload({"m": ints(1)} | without_n)),
        (row | {"name": bytes(200)}, payload(features | {"name": strings(bytes(200))})),
        (row, payload(dict(reversed(features.items())))),
    ]


@pytest.mark.parametrize("kernels", [kernels.name for kernels in _core.supported_kernels()])
def test_each_row_is_its_own_records(path, kernels):
    rng, rows, payloads = random.Random(0), [], []
    for number in range(9 * 401):
        row, features = draw(rng)
        is_odd = number % 401 == 400
        row, record = odd_ones(row, features)[number // 401] if is_odd else (row, payload(features))
        rows.append(row), payloads.append(record)
    code = """
        import pickle, sys
        reader = pickle.loads(bytes.fromhex(sys.argv[1]))
        columns = [{key: values.tolist() for key, values in batch.items()} for batch in reader]
        print(pickle.dumps([dict(zip(c, row)) for c in columns for row in zip(*c.values())]).hex())
    """
    reader = Reader(write(path, payloads), SCHEMA, batch_size=100)
    done = run_python(code, pickle.dumps(reader).hex(), FASTREC_KERNELS=kernels)
    assert pickle.loads(bytes.fromhex(done.stdout)) == rows


@pytest.mark.parametrize(
    "wrong",
    [
        {"x": floats(1, 2)},
        {"x": ints(2**22)},  # Also four bytes.
        {"n": ints(1, 2)},
        {"n": floats(1)},
        {"pair": floats(1)},
        {"three": ints(1, 2)},
        {"name": strings(b"a", b"b")},
        {"word": strings(b"maybe")},
        {"f1": floats()},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_record_that_does_not_fit_is_named_or_skipped_alone(path, wrong):
    rng = random.Random(1)
    rows, features = zip(*(draw(rng) for _ in range(200)), strict=True)
    write(path, [payload(each | wrong if n == 77 else each) for n, each in enumerate(features)])
    with pytest.raises(fastrec.SchemaError, match="record 77"):
        list(Reader(path, SCHEMA, batch_size=200))
    with pytest.warns(fastrec.DataWarning):
        [batch] = Reader(path, SCHEMA, batch_size=200, on_mismatch="skip")
    for key, values in batch.items():
        assert values.tolist() == [row[key] for row in rows[:77] + rows[78:]]
