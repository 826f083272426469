"""select, split, locate and RecordNumber."""

from itertools import product

import numpy as np
import pytest
from support import IDS, flat, flipped, frame, ids, numbered, write, write_shards

import fastrec
from fastrec import Reader, RecordNumber

NUMBERED = IDS | {"n": RecordNumber()}


@pytest.fixture(params=["none", "gzip"])
def paths(request, tmp_path):
    return write_shards(tmp_path, [20, 0, 23], request.param)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda r: r.select([True] * 4), ValueError, "4 values.*5 records"),
        (lambda r: r.select([5]), IndexError, "record 5 is out of range"),
        (lambda r: r.select([0.5]), TypeError, "float64"),
        (lambda r: r.select(len), TypeError, "pass a mask"),
        (lambda r: r.split(0.9, 0.2), ValueError, "add up to 1, not 1.1"),
        (lambda r: r.split(), ValueError, "add up to 1"),
        (lambda r: r.split(95, 5), ValueError, "at most 1, not 95"),
        (lambda r: r.split([0.5, 0.5]), TypeError, "one for each part"),
        (lambda r: r.split(0.5, 0.5, seed=0.5), TypeError, "seed"),
        (lambda r: r.select([1]).locate(1), IndexError, "there are 1"),
    ],
)
def test_bad_arguments(path, call, error, words):
    with pytest.raises(error, match=words):
        call(Reader(write(path, numbered(0, 5)), IDS))


def test_each_way_to_choose_comes_ascending_in_full_batches(paths):
    reader, every = Reader(paths, IDS, batch_size=4), np.arange(43)
    for which in slice(3, 40, 3), slice(None, None, -5), every % 3 > 0, [30, 2, -1, 2], []:
        selected, expected = reader.select(which), sorted(every[which].tolist())
        assert selected.num_records == len(expected)
        assert ids(selected) == [expected[at : at + 4] for at in range(0, len(expected), 4)]
        assert flat(selected.select(slice(1, None, 2))) == expected[1::2]
    assert flat(reader) == every.tolist()


def test_a_split_depends_on_the_count_the_fractions_and_its_seed_alone(paths, tmp_path):
    parts = [flat(part) for part in Reader(paths, IDS).split(0.7, 0.2, 0.1)]
    assert list(map(len, parts)) == [30, 9, 4]
    assert sorted(n for part in parts for n in part) == list(range(43))
    other = Reader(write(tmp_path / "one", numbered(0, 43)), shuffle=True, seed=9, batch_size=3)
    found = [flat(part) for part in other.split(0.7, 0.2, 0.1)]
    assert list(map(sorted, found)) == parts
    assert flat(Reader(paths, IDS).split(0.7, 0.2, 0.1, seed=1)[0]) != parts[0]
    with pytest.warns(fastrec.DataWarning, match="that part is empty"):
        other.split(0.999, 0.001)


def test_record_numbers_are_those_that_gather_and_locate_take(paths):
    whole = Reader(paths, NUMBERED, shuffle="blocks", batch_size=5)
    chosen = [1, 7, 7, 20, 42]
    for reader, members in (whole, range(43)), (whole.select(chosen), chosen):
        pairs = sorted(pair for b in reader for pair in zip(b["n"], b["id"], strict=True))
        assert pairs == list(enumerate(members))
        batch = reader.gather([4, 2, 1, -1])
        assert batch["n"].tolist() == [4, 2, 1, len(members) - 1]
        assert batch["id"].tolist() == [members[n] for n in (4, 2, 1, -1)]
        for number, member in pairs:
            file, first = (0, 0) if member < 20 else (2, 20)
            offset = sum(len(frame(payload)) for payload in numbered(first, member - first))
            assert reader.locate(number) == (str(paths[file]), member - first, offset)


def test_a_skipped_record_keeps_its_number(tmp_path):
    for compression, shuffle in product(["none", "gzip"], [False, "blocks"]):
        path = tmp_path / f"{compression}{shuffle}"
        write(path, [*numbered(0, 3), b"", *numbered(4, 3)], compression)
        schema = IDS | {"in": {"n": RecordNumber()}}
        reader = Reader(path, schema, on_mismatch="skip", shuffle=shuffle)
        with pytest.warns(fastrec.DataWarning):
            [batch] = reader
        assert batch["in"]["n"].tolist() == batch["id"].tolist() and len(batch["id"]) == 6


def test_damage_leaves_a_short_batch_in_a_selection(path):
    reader = Reader(write(path, numbered(0, 9)), IDS)
    path.write_bytes(flipped(path.read_bytes(), 8 * (reader.locate(3)[2] + 14)))
    reader = Reader(path, NUMBERED, on_damage="skip", batch_size=2).select([1, 3, 5, 7])
    with pytest.warns(fastrec.DataWarning, match="record 3"):
        assert [(b["id"].tolist(), b["n"].tolist()) for b in reader] == [
            ([1], [0]),
            ([5, 7], [2, 3]),
        ]


def test_decode_refuses_a_record_number_and_a_writer_ignores_it(path):
    with pytest.raises(ValueError, match="RecordNumber"):
        fastrec.decode(numbered(0, 2), NUMBERED)
    with fastrec.Writer(path, NUMBERED) as writer:
        writer.write_batch({"id": np.array([5, 6]), "n": np.array([8, 9])})
    assert list(Reader(path).schema) == ["id"] and flat(Reader(path, IDS)) == [5, 6]


def test_a_state_fits_the_same_members_only(paths):
    reader = Reader(paths, IDS)
    state = reader.select(slice(4)).state_dict()
    reader.select([3, 2, 1, 0]).load_state_dict(state)
    with pytest.raises(ValueError, match="selection='4 records.*Select the same records"):
        reader.select(slice(1, 5)).load_state_dict(state)
    with pytest.raises(ValueError, match="made by select or split, but this is a Reader of all"):
        reader.load_state_dict(state)
    with pytest.raises(ValueError, match="all its records, but this is a Reader made by"):
        reader.select([1]).load_state_dict(reader.state_dict())


def test_a_selection_of_files_that_have_changed_is_refused(path):
    selected = Reader(write(path, numbered(0, 9)), IDS).select([1, 2])
    assert flat(selected) == [1, 2]
    write(path, numbered(100, 12))
    for use in list, lambda reader: reader.gather([0]):
        with pytest.raises(ValueError, match="changed since select"):
            use(selected)


def test_the_usual_slips_with_masks_are_noticed(tmp_path):
    reader = fastrec.Reader(write_shards(tmp_path, [6]), IDS)
    mask = np.arange(6) % 2 == 1
    assert flat(reader.select(np.where(mask))) == [1, 3, 5]
    with pytest.warns(fastrec.DataWarning, match="astype.bool"):
        reader.select(mask.astype(int))
    with pytest.warns(UserWarning, match="selection is empty"):
        reader.select(mask & False)
    with pytest.raises(AttributeError, match="split or select first"):
        reader.map(dict).split(0.5, 0.5)
