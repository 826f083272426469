"""Hash and Lookup. tests/tf/test_ids.py compares them with TensorFlow's."""

import pickle
import random
import sys

import numpy as np
import pytest
from support import (
    example,
    feature_lists,
    floats,
    ints,
    quietly,
    run_python,
    strings,
    tfds_folders,
    write,
)

import fastrec
from fastrec import Fixed, Hash, Lookup, Nested, Reader, SchemaError, Sequence, Stack, VarLen

WORDS = [b"zero", b"one", b"", b"caf\xc3\xa9", b"x" * 300, b"line\nbreak"]
BYTES = Fixed("bytes")


def decoded(spec, *records):
    return fastrec.decode(records, {"x": spec})["x"].tolist()


def ids_of(vocabulary, values, **options):
    return decoded(Lookup(VarLen("bytes"), vocabulary, **options), example(x=strings(*values)))[0]


def test_the_buckets_in_tensorflows_own_documentation():
    record = example(x=strings(b"Hello", b"TensorFlow", b"2.x"))
    assert decoded(Hash(VarLen("bytes"), 3), record) == [[0, 2, 2]]


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        (Fixed("bytes", key="a", default=b"zero"), [1, 0]),
        (Fixed("bytes", (3,), key="list", default=b""), [[4, 5, 3], [2, 2, 2]]),
        (VarLen("bytes", key="list"), [[4, 5, 3], []]),
        (VarLen("bytes", key="list", pad=-1, max_length=2, truncate=True), [[4, 5], [-1, -1]]),
        (Sequence(BYTES, key="steps", pad=9), [[1, 0], [9, 9]]),
        (Sequence(VarLen("bytes"), key="steps"), [[[1], [0]], []]),
        (Stack(Fixed("bytes", default="one"), ["a", "b", "c"]), [[1, 1, 3], [1, 2, 1]]),
        (Nested(VarLen("bytes", key="list"), row_lengths=["n"]), [[[4], [5, 3]], []]),
    ],
    ids=repr,
)
def test_they_have_the_shape_of_their_spec(inner, expected):
    first = example(
        a=strings(b"one"), c=strings(WORDS[3]), list=strings(*WORDS[4:], WORDS[3]), n=ints(1, 2)
    )
    first += feature_lists(steps=[strings(b"one"), strings(b"zero")])
    assert decoded(Lookup(inner, WORDS), first, example(b=strings(b""))) == expected


def test_they_go_inside_stack_and_sequence():
    record = example(a=strings(b"one"), b=strings(b"zero")) + feature_lists(x=[strings(b"one")])
    assert decoded(Stack(Lookup(BYTES, WORDS), ["a", "b"]), record) == [[1, 0]]
    assert decoded(Stack(Lookup(VarLen("bytes"), WORDS), ["a", "b"]), record) == [[[1, 0]]]
    assert decoded(Sequence(Lookup(BYTES, WORDS), pad=7, max_length=2), record) == [[1, 7]]


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_stack_in_any_order_of_keys_equals_a_dict(seed):
    rng = random.Random(seed)
    words = list(
        dict.fromkeys(rng.randbytes(rng.choice([0, 3, 8, 9, 20, 140])) for _ in range(999))
    )
    places, keys = {word: n for n, word in enumerate(words[:300])}, [f"k{n}" for n in range(150)]
    rows = [
        {key: rng.choice(words) for key in (keys if n % 3 else rng.sample(keys, 140))}
        for n in range(20)
    ]
    records = [example({key: strings(value) for key, value in row.items()}) for row in rows]
    records[5] = example(k3=strings(b"replaced"), k9=ints(1)) + records[5]
    spec = Stack(Lookup(Fixed("bytes", default=words[0]), list(places), default=-5), keys)
    expected = [[places.get(row.get(key, words[0]), -5) for key in keys] for row in rows]
    assert decoded(spec, *records) == expected


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 64, 65, 100_000])
def test_a_vocabulary_of_any_size(size):
    words = [b"%d" % n for n in range(2 * size)]
    assert ids_of(words[:size], words, default=-1) == [*range(size), *[-1] * size]


def test_integers(path):
    path.write_text("7\n-3\n 009 \n9223372036854775807\n")
    values = [9, 2**63 - 1, -3, 7] * 20
    for vocabulary in path, np.array([7, -3, 9, 2**63 - 1]):
        spec = Lookup(VarLen("int64"), vocabulary)
        assert decoded(spec, example(x=ints(*values))) == [[2, 3, 1, 0] * 20]
    assert decoded(Lookup(Fixed("int64", default=9), path), example(x=ints(-3)), b"") == [1, 2]
    steps = feature_lists(x=[ints(7), ints(9)])
    assert decoded(Lookup(Sequence(Fixed("int64")), path), steps) == [[0, 2]]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("last", [0, 1, 2])
def test_a_file_gives_the_same_ids_however_it_was_saved(path, ending, encoding, last):
    words = ["café", "", " a b ", "x" * 300]
    path.write_bytes((ending.join(words) + ending * last).encode(encoding))
    assert ids_of(path, [word.encode() for word in [*words, "?"]], oov_buckets=1) == [0, 1, 2, 3, 4]
    assert Lookup(BYTES, path) == Lookup(BYTES, words) != Lookup(BYTES, words[::-1])


@pytest.mark.parametrize(
    ("text", "dtype", "words"),
    [
        (b"a\nb\nc\nb\n", "bytes", r'line 4 of .* repeats line 2: "b"'),
        (b"1\n01\n", "int64", "line 2 of .* repeats line 1"),
        (b"1\nid\n", "int64", 'line 2 of .* is "id"'),
        (b"a\nb\rc\nd\n", "bytes", "line 2 of .* carriage return"),
        ("a\nb\n".encode("utf-16"), "bytes", "not UTF-8"),
        ("café\n".encode("cp1252"), "bytes", "not UTF-8"),
        (b"\n", "bytes", "no entries"),
    ],
)
def test_a_bad_file_is_refused(path, text, dtype, words):
    path.write_bytes(text)
    with pytest.raises(ValueError, match=words):
        Lookup(Fixed(dtype), path)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Hash(Fixed("int64"), 5), 'a spec of "bytes"'),
        (lambda: Hash(BYTES, 0), "buckets"),
        (lambda: Hash(Hash(BYTES, 2), 2), "takes a Fixed or a VarLen"),
        (lambda: Hash(VarLen("bytes", pad=b""), 5), "is an id"),
        (lambda: Lookup(Fixed("float32"), [1]), '"bytes" or "int64"'),
        (lambda: Lookup(BYTES, {"a", "b"}), "Sort a set"),
        (lambda: Lookup(BYTES, ["a\n", "b"]), "Pass the file's path"),
        (lambda: Lookup(BYTES, [1, 2]), "must list those"),
        (lambda: Lookup(Fixed("int64"), ["a"]), "must list those"),
        (lambda: Lookup(BYTES, ["a", "b", "a"]), "at both 0 and 2"),
        (lambda: Lookup(BYTES, ["a"], oov_buckets=1, default=0), "not both"),
        (lambda: Lookup(Fixed("bytes", default=""), ["a"]), "not in the vocabulary"),
        (lambda: decoded(VarLen("bytes", pad=0), b""), "pad=0 does not suit bytes"),
        (lambda: fastrec.Writer("never", {"x": Hash(BYTES, 2)}), "spec within its Hash"),
    ],
)
def test_mistakes(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


@pytest.mark.parametrize(
    "inner", [Fixed("bytes", key="b"), VarLen("bytes", key="b"), Stack(BYTES, ["a", "b"])], ids=repr
)
def test_an_unknown_value_is_a_mismatch(path, inner):
    write(path, [example(a=strings(b"one"), b=strings(word)) for word in (b"one", b"two", b"zero")])
    with pytest.raises(SchemaError, match='"two" is not in the vocabulary.*oov_buckets') as caught:
        list(Reader(path, {"x": Lookup(inner, WORDS)}))
    assert (caught.value.record, caught.value.feature) == (1, "b")
    with quietly():
        [batch] = Reader(path, {"x": Lookup(inner, WORDS)}, on_mismatch="skip")
    assert [np.ravel(row)[-1] for row in batch["x"]] == [1, 0]


def test_what_is_truncated_need_not_be_known():
    spec = Lookup(VarLen("bytes", max_length=1, truncate=True), WORDS)
    assert decoded(spec, example(x=strings(b"one", b"unknown"))) == [[1]]
    assert decoded(Stack(spec, ["x"]), example(x=strings(b"one", b"unknown"))) == [[[1]]]


def test_an_embedding_has_a_row_for_the_padding():
    assert Lookup(VarLen("bytes", pad=6), WORDS).num_ids == 7
    assert Hash(Sequence(BYTES, pad=-1), 5).num_ids == 5


def test_a_nested_feature_of_tfds(tmp_path):
    features = {"x": tfds_folders.sequence(tfds_folders.sequence(tfds_folders.TEXT))}
    record = example(
        {
            "x/ragged_flat_values": strings(b"one", b"", b"zero"),
            "x/ragged_row_lengths_0": ints(2, 1),
        }
    )
    folder = tfds_folders.write_dataset(tmp_path, features, train=[[record]])
    [batch] = fastrec.tfds.load(folder, "train", specs={"x": Lookup(VarLen("bytes"), WORDS)})
    assert batch["x"].tolist() == [[[1, 2], [0]]]


def test_advice_keeps_the_hash():
    with pytest.raises(SchemaError, match=r'Hash\(VarLen\("bytes"\), 9\)'):
        decoded(Hash(BYTES, 9), example(x=strings(b"a", b"b")))
    with pytest.raises(SchemaError, match="reads a BytesList, found a FloatList"):
        decoded(Hash(BYTES, 9), example(x=floats(1)))


@pytest.fixture
def texts(path):
    return write(
        path, [example(x=strings(*[b"a", b"b"][n % 2 :] * (n % 5 + 1))) for n in range(40)]
    )


def test_a_pickle_has_the_entries_and_a_state_does_not(texts, tmp_path):
    def packed(vocabulary):
        return Reader(texts, {"x": Lookup(VarLen("bytes"), vocabulary)}, batch_size=2).pack(8)

    (words := tmp_path / "words").write_text("a\nb\n")
    (stream := packed(words)).seek(2)
    copy, state, rest = pickle.dumps(stream), stream.state_dict(), next(iter(stream))["x"]
    words.write_text("b\na\n")
    assert (next(iter(pickle.loads(copy)))["x"] == rest).all()
    (other := packed(words)).load_state_dict(state)
    assert (next(iter(other))["x"] == 1 - rest).all()


def test_a_mix_and_a_cache_tell_two_vocabularies_of_one_path_apart(texts, tmp_path):
    readers = []
    for text in "a\nb\n", "b\na\n":
        (tmp_path / "words").write_text(text)
        readers.append(Reader(texts, {"x": Lookup(VarLen("bytes"), tmp_path / "words")}))
    batch = next(iter(fastrec.mix(readers, source="source")))
    assert [row[-1] for row in batch["x"]] == (1 - batch["source"]).tolist()
    caches = [each.cache(tmp_path / "c", lambda b: {"n": b["x"].lengths()}) for each in readers]
    assert caches[0].locate(0) != caches[1].locate(0)


def test_windows(texts):
    reader = Reader(texts, {"x": Lookup(VarLen("bytes"), ["b", "a"])}, batch_size=4)
    assert next(iter(reader.windows({"x": [0, 1]})))["x"].tolist() == [
        [1, 0],
        [0, 0],
        [0, 0],
        [0, 0],
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_process_holds_a_vocabulary_once_in_under_three_times_its_text(path):
    path.write_text("\n".join(map("{:08x}".format, range(2_000_000))))
    code = """
        import pickle, re, sys, fastrec
        def memory(name):
            return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        before = memory("VmRSS")
        specs = [fastrec.Lookup(fastrec.Fixed("bytes"), sys.argv[1])]
        peak = memory("VmHWM")
        specs += [fastrec.Lookup(fastrec.VarLen("bytes"), sys.argv[1]), pickle.loads(pickle.dumps(specs[0]))]
        print(peak - before, memory("VmRSS") - before)
    """
    output = run_python(code, path, MALLOC_MMAP_THRESHOLD_="131072").stdout
    assert max(map(int, output.split())) < 3 * path.stat().st_size
