"""select, split, locate and RecordNumber."""

from itertools import product

import numpy as np
import pytest
from support import (
    IDS,
    example,
    flat,
    flipped,
    frame,
    ids,
    ints,
    numbered,
    strings,
    write,
    write_shards,
)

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


def test_each_way_to_choose_keeps_its_order_in_full_batches(paths):
    reader, every = Reader(paths, IDS, batch_size=4), np.arange(43)
    for which in slice(3, 40, 3), slice(None, None, -5), every % 3 > 0, [30, 2, -1, 2], []:
        selected, expected = reader.select(which), every[which].tolist()
        assert selected.num_records == len(expected)
        assert flat([selected.gather(range(len(expected)))]) == expected
        if expected != sorted(expected) and paths[0].read_bytes()[:2] == b"\x1f\x8b":
            with pytest.raises(ValueError, match=r"sorted\(numbers\)"):
                list(selected)
            continue
        assert ids(selected) == [expected[at : at + 4] for at in range(0, len(expected), 4)]
        assert flat(selected.select(slice(1, None, 2))) == expected[1::2]
    assert flat(reader) == every.tolist()


def test_a_shuffled_selection_has_the_numbers_given_and_one_order(paths):
    chosen, schema = [30, 2, 42, 2, 17, 5], IDS | {"number": fastrec.RecordNumber()}
    reader = Reader(paths, schema, shuffle="blocks")
    [batch] = reader.select(chosen)
    assert [chosen[number] for number in batch["number"]] == flat([batch])
    assert sorted(batch["number"]) == list(range(6))
    assert flat([batch]) == flat(reader.select(sorted(chosen)))


def part_of(files, *fractions, **options):
    parts = Reader(files, IDS).split(*fractions, **options)
    return {n: part for part, reader in enumerate(parts) for n in flat(reader)}


def test_a_records_part_depends_on_its_content_and_the_seed_alone(tmp_path):
    records = numbered(0, 6000)
    one = write(tmp_path / "one", records[:5000])
    parts = part_of(one, 0.7, 0.2, 0.1)
    assert np.allclose(np.bincount(list(parts.values())) / 5000, [0.7, 0.2, 0.1], atol=0.02)
    others = [write(tmp_path / f"{n}.gz", records[n::3][::-1] * 2, "gzip") for n in range(3)]
    assert part_of(others, 0.7, 0.2, 0.1).items() > parts.items()
    other_seed = part_of(one, 0.7, 0.2, 0.1, seed=1)
    assert 0.5 < np.mean([other_seed[n] == parts[n] for n in parts]) < 0.58  # By chance: 0.54.
    assert [n for n in range(40) if parts[n] == 2] == [
        3,
        9,
        10,
        16,
        18,
        27,
        33,
        39,
    ]  # Released splits depend on these.


def test_a_split_of_a_part_is_independent_and_a_selection_changes_no_part(path):
    reader = Reader(write(path, numbered(0, 4000)), IDS)
    train, held = reader.split(0.75, 0.25)
    assert all(400 < half.num_records < 600 for half in held.split(0.5, 0.5))
    assert flat(reader.select(slice(1000)).split(0.75, 0.25)[0]) == [
        n for n in flat(train) if n < 1000
    ]


@pytest.mark.parametrize("key", ["name", "number"])
def test_a_split_by_a_feature_keeps_its_groups_together(path, key):
    groups = [{"name": strings(b"%d" % (n % 200)), "number": ints(n % 200)} for n in range(1000)]
    write(path, [example(group, id=ints(n)) for n, group in enumerate(groups)])
    parts = part_of(
        path, 0.5, 0.5, by=fastrec.Fixed("bytes" if key == "name" else "int32", key=key)
    )
    assert all(parts[n] == parts[n % 200] for n in range(1000)) and 380 < sum(parts.values()) < 620
    with pytest.raises(fastrec.SchemaError, match="patient"):
        Reader(path, IDS, on_mismatch="skip").split(
            0.5, 0.5, by=fastrec.Fixed("bytes", key="patient")
        )
    for wrong in key, fastrec.Fixed("bytes"), fastrec.VarLen("bytes", key=key):
        with pytest.raises(ValueError, match='key="patient"'):
            part_of(path, 0.5, 0.5, by=wrong)


def test_a_state_of_a_split_by_position_says_so(paths):
    state = Reader(paths, IDS).split(0.5, 0.5, by="position")[0].state_dict()
    with pytest.raises(ValueError, match='0.2, pass by="position"'):
        Reader(paths, IDS).split(0.5, 0.5)[0].load_state_dict(state)


def test_a_split_by_position_depends_on_the_count_the_fractions_and_its_seed_alone(paths, tmp_path):
    parts = [flat(part) for part in Reader(paths, IDS).split(0.7, 0.2, 0.1, by="position")]
    assert list(map(len, parts)) == [30, 9, 4]
    assert sorted(n for part in parts for n in part) == list(range(43))
    other = Reader(write(tmp_path / "one", numbered(0, 43)), shuffle=True, seed=9, batch_size=3)
    found = [flat(part) for part in other.split(0.7, 0.2, 0.1, by="position")]
    assert list(map(sorted, found)) == parts
    assert flat(Reader(paths, IDS).split(0.7, 0.2, 0.1, seed=1, by="position")[0]) != parts[0]
    with pytest.warns(fastrec.DataWarning, match="has none of"):
        other.split(0.999, 0.001, by="position")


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
    with pytest.raises(ValueError, match="astype.bool"):
        reader.select(mask.astype(int))
    assert flat(reader.select(mask & False)) == []
    with pytest.raises(AttributeError, match="Only a Reader has it"):
        reader.map(dict).split(0.5, 0.5)
