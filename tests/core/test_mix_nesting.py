"""Mixes of mapped, mixed and bucketed streams, and mixes that go on from another's state."""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import IDS, example, flat, flipped, ints, numbered, quietly, write

from fastrec import Reader, VarLen, mix

SIZES = {"a": 23, "b": 40, "c": 7}
TOKENS = IDS | {"tokens": VarLen("int64")}


@pytest.fixture
def make(tmp_path):
    """The ids of a start at 0, those of b at 1000, and those of c at 2000."""
    for first, (name, size) in zip(range(0, 3000, 1000), SIZES.items(), strict=True):
        records = [
            example(id=ints(n), tokens=ints(*[n] * (1 + n % 9))) for n in range(first, first + size)
        ]
        write(tmp_path / name, records)
        write(tmp_path / f"{name}.gz", records, "gzip")

    def make(name, schema=IDS, **options):
        shuffle = "blocks" if name.endswith("gz") else True
        return Reader(tmp_path / name, schema, **{"batch_size": 6, "shuffle": shuffle} | options)

    return make


def negated(batch):
    return {**batch, "id": -batch["id"]}


def noisy(batch, rng):
    return {"id": batch["id"] + rng.random(len(batch["id"]))}


def of_source(ids, name):
    return [n for n in map(abs, ids) if n // 1000 == list(SIZES).index(name)]


def assert_own_order(make, ids, names="abc"):
    for name in names:
        own = of_source(ids, name)
        assert own and own == flat(islice(make(name, epochs=None), 999))[: len(own)]


@pytest.mark.parametrize("schema", [TOKENS, IDS | {"tokens": VarLen("int64", pad=-1)}])
def test_a_mapped_source_has_the_rows_of_a_plain_one_and_its_map_sees_only_those(make, schema):
    def only_c(batch):
        assert len(batch["id"]) and (batch["id"] >= 2000).all()
        return negated(batch)

    a, b, c = (make(name, schema) for name in SIZES)
    plain = mix([a, b, c], [5, 9, 1], source="from")
    mapped = mix(
        {"a": a, "b": b, "c": c.map(only_c, threads=2)}, {"c": 1, "a": 5, "b": 9}, source="from"
    )
    for ours, theirs in islice(zip(mapped, plain, strict=True), 200):
        theirs["id"][theirs["from"] == 2] *= -1
        assert {k: v.tolist() for k, v in ours.items()} == {
            k: v.tolist() for k, v in theirs.items()
        }


def nested(make, gz="", **options):
    inner = mix({"b": make("b" + gz, **options), "c": make("c", **options).map(negated)}, [3, 1])
    return mix({"a": make("a", **options), "rest": inner.map(negated)}, [1, 2])


def test_a_mix_of_mixes_keeps_each_share_and_order(make):
    ids = flat(islice(pickle.loads(pickle.dumps(nested(make))), 100))
    assert Counter((abs(n) // 1000, n < 0) for n in ids) == {
        (0, False): 200,
        (1, True): 300,
        (2, False): 100,
    }
    assert_own_order(make, ids)


def test_it_resumes_on_any_world_size(make):
    stream = nested(make)
    list(islice(stream, 7))
    state, expected = json.loads(json.dumps(stream.state_dict())), flat(islice(stream, 90))
    ranks = [nested(make, batch_size=2, shard=(rank, 3), threads=1 + rank) for rank in range(3)]
    for each in ranks:
        each.load_state_dict(state)
    assert [n for step in islice(zip(*ranks, strict=True), 90) for n in flat(step)] == expected


def test_ranks_share_each_epoch_of_a_compressed_source_in_an_inner_mix(make):
    ranks = [nested(make, ".gz", batch_size=2, shard=(rank, 3)) for rank in range(3)]
    ids = of_source([n for step in islice(zip(*ranks, strict=True), 40) for n in flat(step)], "b")
    assert [sorted(ids[at : at + 40]) for at in (0, 40, 80)] == [list(range(1000, 1040))] * 3


def test_each_sources_random_map_has_its_own_numbers_and_resumes(make):
    stream = mix([make("a").random_map(noisy), make("a").random_map(noisy)])
    ids = flat(islice(stream, 10))
    stream.seek(4)
    assert len({round(n % 1, 9) for n in ids}) == 60 and flat(islice(stream, 6)) == ids[24:]


def test_without_weights_the_rows_weigh(make):
    assert sorted(flat(islice(mix([make(name, batch_size=10) for name in SIZES]), 7))) == sorted(
        n for name in SIZES for n in flat(make(name))
    )


@pytest.mark.parametrize("gz", ["", ".gz"])
def test_bucketed_sources_are_mixed_by_whole_batches(make, gz):
    def bucketed(name, **options):
        return make(name + gz, TOKENS, **options).bucket("tokens", max_tokens=20)

    def ids_of(batches):
        return [batch["id"].tolist() for batch in batches]

    stream = mix([bucketed("a"), bucketed("b")], [1, 3], source="from")
    batches = list(islice(stream, 80))
    for number, name in enumerate("ab"):
        own = ids_of(batch for batch in batches if (batch["from"] == number).all())
        assert own == ids_of(islice(bucketed(name, epochs=None), 20 + 40 * number))
    stream.seek(31)
    state = stream.state_dict()
    for rank in range(0 if gz else 2):
        half = mix([bucketed(name, shard=(rank, 2)) for name in "ab"], [1, 3])
        half.load_state_dict(state)
        assert ids_of(islice(half, 20)) == ids_of(batches[31 + rank : 71 : 2])


def test_a_skipped_record_leaves_its_batch_short(make, path):
    path.write_bytes(flipped(write(path, numbered(1000, 3)).read_bytes(), -1))
    with quietly():
        damaged = Reader(path, IDS, batch_size=6, on_damage="skip").map(negated)
        [batch] = islice(mix([make("a"), damaged], [1, 1], source="from"), 1)
    assert batch["id"][batch["from"] == 1].tolist() == [-1000, -1001] and len(batch["id"]) == 5


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (
            lambda r: r.map(lambda b: {"id": b["id"][1:]}),
            "must keep their number|Make their maps agree",
        ),
        (lambda r: r.map(lambda b: {"x": b["id"]}), "Make their maps agree"),
        (lambda r: r.map(lambda b: b | {"id": b["id"] / 2}), "int64.*float64"),
        (lambda r: r.map(lambda b: b | {"id": 1}), "an array or a Ragged"),
        (lambda r: r.bucket("tokens"), "Bucket all sources, or none"),
    ],
)
def test_sources_that_cannot_share_a_batch_raise_when_they_are_mixed(make, other, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mix([make("a", TOKENS), other(make("b", TOKENS))])


def test_a_sources_map_must_keep_its_rows(make):
    stream = mix([make("a"), make("b").map(lambda batch: {"id": batch["id"].repeat(2)})])
    with pytest.raises(ValueError, match="filter or cache"):
        next(iter(stream))


@pytest.mark.parametrize("seed", range(12))
def test_no_source_repeats_or_skips_however_the_mix_changes(make, seed):
    random, ids, state = np.random.default_rng(seed), [], None
    for phase in range(6):
        names = random.permutation(list(SIZES))[
            : 3 if phase == 5 else random.integers(1, 4)
        ].tolist()
        weights, mapped = (random.integers(1, 5, len(names))).tolist(), random.random() < 0.5
        for turn in "continue_from", "load_state_dict":
            ranks, steps = int(random.choice([1, 2, 3])), int(random.integers(4, 15))
            streams = []
            for rank in range(ranks):
                sources = {n: make(n, batch_size=6 // ranks, shard=(rank, ranks)) for n in names}
                stream = mix(
                    {n: s.map(negated) if mapped else s for n, s in sources.items()}, weights
                )
                if state:
                    getattr(stream, turn)(state)
                streams.append(pickle.loads(pickle.dumps(stream)))
            ids += [n for step in islice(zip(*streams, strict=True), steps) for n in flat(step)]
            state = json.loads(json.dumps(streams[-1].state_dict()))
    assert_own_order(make, ids)


def test_packs_whose_epochs_differ_go_on_too(make):
    def packed(name):
        return make(name, {"tokens": VarLen("int64")}, epochs=None).pack(11, split=False)

    def rows(stream, steps):
        return [row for batch in islice(stream, steps) for row in batch["tokens"].tolist()]

    first, second = (mix([packed("a"), packed("b")], weights) for weights in ([1, 5], [4, 1]))
    found = rows(first, 30)
    second.continue_from(first.state_dict())
    found += rows(second, 30)
    own = [row for row in found if row[0] >= 1000]
    assert own == rows(packed("b"), 99)[: len(own)]


def test_what_cannot_go_on_exactly_is_refused(make):
    def state_of(sources):
        (stream := mix(sources)).seek(3)
        return stream.state_dict()

    state = state_of({"a": make("a"), "b": make("b")})
    with pytest.raises(ValueError, match="continue_from"):
        mix({"a": make("a"), "b": make("b")}, [9, 1]).load_state_dict(state)
    for other, words in (make("c"), "other data"), (make("b", seed=1), "seed=0"):
        with pytest.raises(ValueError, match=f"{words}.*another name"):
            mix({"a": make("a"), "b": other}).continue_from(state)
    (stream := mix({"a": make("a")})).continue_from(state)
    stream.seek(1)
    with pytest.raises(ValueError, match="later step"):
        next(iter(stream))
    sharded = {"b": make("b.gz", shard=(0, 2), shuffle=False)}
    with pytest.raises(ValueError, match="reader.cache"):
        mix(sharded | {"a": make("a", shard=(0, 2))}).continue_from(state_of(sharded))
    with pytest.raises(TypeError, match="only a mix"):
        make("a").continue_from(state)


def test_names_alone_decide_between_sources_of_the_same_data(make):
    def positions(stream):
        return {source["name"]: source["position"] for source in stream.state_dict()["sources"]}

    before = mix({"x": make("b"), "y": make("b")}, [2, 1])
    before.seek(3)
    for names, expected in ("yx", {"x": 12, "y": 6}), ("zy", {"z": 0, "y": 6}):
        after = mix({name: make("b") for name in names}, [2, 1])
        after.continue_from(before.state_dict())
        assert positions(after) == expected


def test_mapped_sources_are_padded_only_with_a_value_that_all_have(make):
    def padded(name, pad):
        return make(name, IDS | {"tokens": VarLen("int64", pad=pad)}).map(negated)

    for batch in islice(mix([padded("a", -1), padded("b", -1)]), 30):
        for n, row in zip((-batch["id"]).tolist(), batch["tokens"].tolist(), strict=True):
            assert row == [n] * (1 + n % 9) + [-1] * (len(row) - 1 - n % 9)
    with pytest.raises(ValueError, match="one pad in all"):
        mix([padded("a", 0), padded("b", -100)])
