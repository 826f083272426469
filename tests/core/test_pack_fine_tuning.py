"""Packs with an end-of-text token, and with outputs of different lengths."""

import pickle
from itertools import islice

import numpy as np
import pytest
from support import example, ints, quietly, write

import fastrec
from fastrec import Reader, VarLen

PAIR = {"inputs": VarLen("int32"), "targets": VarLen("int64", pad=-100)}


def pairs(path, lengths):
    """Record n has the values n + 10, and -n - 1000 in its targets."""
    records = (
        example(inputs=ints(*[n + 10] * a), targets=ints(*[-n - 1000] * b))
        for n, (a, b) in enumerate(lengths)
    )
    return write(path, records)


def test_eos_follows_each_record_even_an_empty_one(path):
    pairs(path, [(2, 2), (0, 0), (3, 3)])
    [batch] = Reader(path, PAIR).pack(5, eos={"inputs": 2, "targets": 3})
    assert batch["inputs"].tolist() == [[10, 10, 2, 2, 12], [12, 12, 2, 0, 0]]
    assert batch["targets"][1].tolist() == [-1002, -1002, 3, -100, -100]
    assert batch["inputs_segment_ids"].tolist() == [[1, 1, 1, 2, 3], [1, 1, 1, 0, 0]]
    assert batch["inputs_positions"][0].tolist() == [0, 1, 2, 0, 0]
    [plain] = Reader(path, PAIR).pack(5)  # Its lengths are cached apart.
    assert plain["inputs"].tolist() == [[10, 10, 12, 12, 12]]


def test_truncating_leaves_room_for_eos(path):
    schema = {"inputs": VarLen("int32", max_length=4, truncate=True)}
    [batch] = Reader(pairs(path, [(9, 0)]), schema).pack(4, split=False, eos=2)
    assert batch["inputs"].tolist() == [[10, 10, 10, 2]]


@pytest.mark.parametrize("length", [{"inputs": 40, "targets": 12}, 40])
@pytest.mark.parametrize("eos", [None, {"targets": 1}])
@pytest.mark.parametrize(("compression", "shuffle"), [("none", True), ("gzip", "blocks")])
def test_a_record_goes_whole_where_all_of_it_fits(path, length, eos, compression, shuffle):
    lengths = np.random.default_rng(0).integers([1, 0], [20, 9], (3000, 2)).tolist()
    write(path, list(fastrec.Records(pairs(path, lengths))), compression)
    found, rows = [], 0
    for rank in range(2):
        reader = Reader(path, PAIR, batch_size=16, shuffle=shuffle, shard=(rank, 2))
        for batch in pickle.loads(pickle.dumps(reader.pack(length, split=False, eos=eos))):
            assert batch["targets"].shape[1] == (40 if length == 40 else 12)
            for row in (
                {name: values[n] for name, values in batch.items()}
                for n in range(len(batch["inputs"]))
            ):
                rows += 1
                assert (row["targets"][row["targets_segment_ids"] == 0] == -100).all()
                for segment in range(1, row["inputs_segment_ids"].max() + 1):
                    inputs, targets = (
                        row[k][row[f"{k}_segment_ids"] == segment].tolist() for k in PAIR
                    )
                    found.append((inputs, targets))
    expected = [
        ([n + 10] * a, [-n - 1000] * b + [1] * bool(eos)) for n, (a, b) in enumerate(lengths)
    ]
    assert sorted(found) == expected
    room = [40, 40 if length == 40 else 12]
    assert rows < 1.15 * max(np.add(np.sum(lengths, 0), [0, 3000 * bool(eos)]) / room)


def test_it_resumes_on_another_world_size_and_refuses_other_arguments(path):
    pairs(path, np.random.default_rng(1).integers(1, 9, (500, 2)).tolist())

    def packed(eos=1, **options):
        return Reader(path, PAIR, shuffle=True, **options).pack(
            {"inputs": 30, "targets": 20}, split=False, eos=eos
        )

    stream = packed(batch_size=6)
    stream.seek(3)
    state, [expected] = stream.state_dict(), islice(stream, 1)
    halves = [packed(batch_size=3, shard=(rank, 2)) for rank in range(2)]
    for half in halves:
        half.load_state_dict(state)
    assert np.array_equal(
        np.vstack([next(iter(half))["targets"] for half in halves]), expected["targets"]
    )
    with pytest.raises(ValueError, match="eos=1"):
        packed(eos=2).load_state_dict(state)


def test_a_record_that_is_too_long_in_one_output_is_an_error_or_skipped_whole(path):
    pairs(path, [(2, 2), (2, 4), (1, 1)])
    length = {"inputs": 8, "targets": 3}
    with pytest.raises(fastrec.SchemaError, match=r"(?s)targets.*record 1.*a row's 3"):
        list(Reader(path, PAIR).pack(length, split=False))
    with quietly():
        [batch] = Reader(path, PAIR, on_mismatch="skip").pack(length, split=False)
    assert batch["inputs"].tolist() == [[10, 10, 12, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"length": {"inputs": 4, "targets": 2}}, "split=False"),
        ({"length": {"inputs": 4}, "split": False}, "one for each"),
        ({"length": 4, "eos": {"inputs": 1}}, "one for each"),
        ({"length": 4, "eos": {"input": 1}, "split": False}, "only those"),
        ({"length": 4, "eos": 2**31}, 'does not fit "inputs"'),
        ({"length": 4, "eos": "</s>"}, "eos"),
    ],
)
def test_mistakes_raise_when_the_pack_is_made(path, arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Reader(pairs(path, [(1, 1)]), PAIR).pack(**arguments)


def test_a_file_that_lacks_one_of_the_keys_is_refused(tmp_path):
    for name, key in ("a", "targets"), ("b", "target"):
        write(tmp_path / name, [example({"inputs": ints(1, 2), key: ints(3)})] * 50)
    schema = dict.fromkeys(["inputs", "targets"], VarLen("int32"))
    with pytest.raises(fastrec.SchemaError, match='has "targets"'):
        list(Reader([tmp_path / "a", tmp_path / "b"], schema).pack(4, split=False))
