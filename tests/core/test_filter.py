"""`filter`, and the spec that gives records of any kind."""

import pickle

import numpy as np
import pytest
from support import IDS, example, flat, flipped, ints, numbered, quietly, strings, write

import fastrec
from fastrec import Fixed, Length, Payload, Reader, VarLen


def is_odd(batch):
    return batch["id"] % 2 == 1


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_filter_is_the_selection_that_its_function_keeps(path, compression):
    write(path, numbered(0, 9000), compression)
    options = {"batch_size": 7, "shuffle": "blocks", "shard": (1, 3)}
    kept = Reader(path, IDS, **options).filter(is_odd)
    same = Reader(path, IDS, **options).select(slice(1, None, 2))
    assert kept.state_dict() == same.state_dict()
    assert flat(pickle.loads(pickle.dumps(kept))) == flat(same)


def test_filters_nest_with_selections_in_any_order(path):
    reader = Reader(write(path, numbered(0, 30)), IDS)
    chosen = reader.select([9, 2, 21, 9, 4, 3]).filter(is_odd).filter(lambda b: b["id"] > 3)
    assert flat(chosen) == [9, 21, 9]


def test_only_the_named_outputs_are_decoded(path):
    write(path, [example(id=ints(n), x=ints(*range(n)), bad=strings(b"")) for n in range(5)])
    schema = IDS | {"a": {"x": VarLen("int64", key="x"), "n": Length("x")}, "bad": Fixed("int64")}
    seen = []

    def is_long(batch):
        seen.append({name: sorted(child) for name, child in batch.items()})
        return batch["a"]["n"] > 2

    assert Reader(path, schema).filter(is_long, ["a/n"]).num_records == 2
    assert seen == [{"a": ["n", "x"]}]


def test_a_skipped_record_moves_no_other(path):
    records = list(numbered(0, 10))
    data = write(path, records).read_bytes()
    path.write_bytes(flipped(data, 8 * (data.index(records[2]) + 1)))
    with quietly():
        assert flat(Reader(path, IDS, on_damage="skip").filter(is_odd)) == [1, 3, 5, 7, 9]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([lambda batch: True], "a bool for each"),
        ([lambda batch: batch["id"] % 2], "not int64"),
        ([np.ones(4, bool)], "use select"),
        ([is_odd, ["di"]], 'Choose among "id"'),
    ],
)
def test_mistakes_get_a_cure(path, arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Reader(write(path, numbered(0, 4)), IDS).filter(*arguments)


def test_records_that_are_no_examples_are_shuffled_shared_and_resumed(path):
    records = [b"\xff message %d" % n for n in range(50)] + [b""]
    write(path, records)

    def reader(**options):
        return Reader(path, {"p": Payload(), "n": fastrec.RecordNumber()}, shuffle=True, **options)

    first = reader(batch_size=8)
    batches = [next(iterator := iter(first)), next(iterator)]
    for rank in range(3):
        rest = reader(batch_size=4, shard=(rank, 3))
        rest.load_state_dict(first.state_dict())
        batches += list(rest)
    found = [pair for batch in batches for pair in zip(batch["n"], batch["p"], strict=True)]
    assert sorted(found) == list(enumerate(records)) != found


def test_a_payload_may_come_beside_features(path):
    records = list(numbered(0, 3))
    [batch] = Reader(write(path, records), IDS | {"raw": Payload()})
    assert (batch["id"].tolist(), batch["raw"].tolist()) == ([0, 1, 2], records)


@pytest.mark.parametrize(
    ("nest", "words"),
    [
        (lambda r: r.map(dict).pack(4), r"reader.cache\(folder, function\).pack"),
        (lambda r: r.pack(4).filter(is_odd), "Call filter first, and then pack"),
        (lambda r: fastrec.mix([r, r]).pack(4), "Call pack on each source"),
    ],
)
def test_a_nesting_that_makes_no_sense_names_one_that_works(path, nest, words):
    with pytest.raises(AttributeError, match=words):
        nest(Reader(write(path, numbered(0, 4)), {"id": VarLen("int64")}))


def test_the_function_sees_the_numbers_of_a_reordered_selection(path):
    reader = Reader(write(path, numbered(0, 9)), IDS | {"n": fastrec.RecordNumber()})
    assert flat(reader.select([7, 3, 5]).filter(lambda batch: batch["n"] == 0)) == [7]


def test_a_writer_refuses_a_payload_that_it_would_leave_out(path):
    with pytest.raises(ValueError, match=r"write\(bytes\)"):
        fastrec.Writer(path, {"message": fastrec.Payload()})


def test_a_scan_decodes_only_the_named_outputs(path):
    reader = Reader(write(path, numbered(0, 9)), IDS | {"tokens": Fixed("float32")})
    assert flat(reader.scan(["id"])) == list(range(9))
