import json
import math
import tempfile
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    IDS,
    compress,
    example,
    flat,
    flipped,
    ids,
    ints,
    numbered,
    quietly,
    strings,
    write,
    write_shards,
)

from fastrec import DataWarning, Reader, VarLen, _core

SCHEMA = {**IDS, "tokens": VarLen("int64")}
sizes = st.lists(st.integers(0, 25), min_size=1, max_size=4)


def feasible(records, batch_size, ranks):
    steps = math.ceil(records / (batch_size * ranks))
    return steps * ranks <= records


def through_json(state):
    text = json.dumps(state)
    assert len(text) < 1000
    return json.loads(text)


@settings(max_examples=150)
@given(
    sizes=sizes,
    batch_size=st.integers(1, 9),
    ranks=st.integers(1, 4),
    shuffle=st.sampled_from([False, True, "blocks"]),
    compression=st.sampled_from(["none", "none", "gzip"]),
    drop=st.booleans(),
    threads=st.integers(1, 4),
    buffer=st.sampled_from([1, 500, 10**6]),
)
def test_every_record_once_equal_steps_and_exact_resume(
    sizes, batch_size, ranks, shuffle, compression, drop, threads, buffer
):
    def reader(rank, threads=threads):
        options = {
            "shuffle": shuffle,
            "shuffle_buffer_bytes": buffer,
            "drop_remainder": drop,
            "epochs": 2,
        }
        return Reader(
            paths, SCHEMA, batch_size=batch_size, shard=(rank, ranks), threads=threads, **options
        )

    total = sum(sizes)
    with tempfile.TemporaryDirectory() as folder, quietly():
        paths = write_shards(Path(folder), sizes, compression)
        if not drop and not feasible(total, batch_size, ranks):
            with pytest.raises(ValueError, match="drop_remainder"):
                list(reader(0))
            return
        passes = [list(reader(rank)) for rank in range(ranks)]
        steps = reader(0).steps_per_epoch
        assert all(len(batches) == 2 * steps for batches in passes)
        for batch in (batch for batches in passes for batch in batches):
            assert (batch_size if drop else 1) <= len(batch["id"]) <= batch_size
            assert batch["tokens"].tolist() == [[n] * (n % 7) for n in batch["id"].tolist()]
        for epoch in range(2):
            seen = [
                n for batches in passes for n in flat(batches[epoch * steps : (epoch + 1) * steps])
            ]
            assert (
                len(seen)
                == len(set(seen))
                == (total - total % (batch_size * ranks) if drop else total)
            )

        # Rank 0's states serve the last rank, at every step and on other threads.
        first, expected = reader(0), ids(passes[-1])
        states = [first.state_dict()] + [through_json(first.state_dict()) for _ in first]
        for step, state in enumerate(states[:-1]):
            resumed = reader(ranks - 1, threads=1 + step % 3)
            if step % 2:
                resumed.seek(step)
            assert step % 2 == 0 or resumed.state_dict() == state
            if step % 4 != 1:
                resumed.load_state_dict(state)
            assert ids(resumed) == expected[step:]


@given(
    sizes=sizes,
    shuffle=st.booleans(),
    before=st.tuples(st.integers(2, 6), st.integers(1, 3)),
    after=st.tuples(st.integers(2, 6), st.integers(1, 3)),
    stop=st.integers(0, 9),
)
def test_resume_on_another_world_size_and_batch_size(sizes, shuffle, before, after, stop):
    def readers(batch_size, ranks):
        return [
            Reader(paths, IDS, batch_size=batch_size, shard=(r, ranks), shuffle=shuffle)
            for r in range(ranks)
        ]

    with tempfile.TemporaryDirectory() as folder:
        paths = write_shards(Path(folder), [*sizes, 3])
        old = readers(*before)
        seen = [n for reader in old for n in flat(islice(reader, stop % reader.steps_per_epoch))]
        for reader in readers(*after):
            if not feasible(sum(sizes) + 3 - len(seen), *after):
                with pytest.raises(ValueError, match="drop_remainder"):
                    reader.load_state_dict(old[-1].state_dict())
                return
            reader.load_state_dict(old[-1].state_dict())
        for reader in readers(*after):
            reader.load_state_dict(old[0].state_dict())
            seen += flat(reader)
        assert sorted(seen) == list(range(sum(sizes) + 3))


@pytest.mark.parametrize(
    ("shuffle", "compression"),
    [(False, "none"), (True, "none"), ("blocks", "none"), ("blocks", "gzip")],
)
def test_skipped_records_leave_the_plan_as_it_was(tmp_path, shuffle, compression):
    paths = write_shards(tmp_path, [30, 30])
    data = paths[1].read_bytes()
    paths[1].write_bytes(compress(flipped(flipped(data, 2), 8 * len(data) - 9), compression))

    def reader(rank):
        return Reader(
            paths,
            IDS,
            batch_size=4,
            shard=(rank, 2),
            shuffle=shuffle,
            on_damage="skip",
            shuffle_buffer_bytes=900,
        )

    with quietly():
        passes = [ids(reader(rank)) for rank in range(2)]
        assert [len(batches) for batches in passes] == [8, 8]
        assert sorted(sum(passes[0] + passes[1], [])) == [*range(30), *range(31, 59)]  # noqa: RUF017
        resumed = reader(1)
        resumed.seek(3)
        assert ids(resumed) == passes[1][3:]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_threads_never_change_a_large_shuffle(tmp_path, shuffle, compression):
    blobs = [strings(bytes(size)) for size in (10, 500, 3000, 100_000)]
    for file in range(20):
        records = [
            example(id=ints(200 * file + n), x=blobs[n % 3 if n % 50 else 3]) for n in range(200)
        ]
        write(tmp_path / f"{file:02}", records, compression)
    with quietly():
        orders = [
            flat(
                Reader(
                    tmp_path, IDS, shuffle=shuffle, threads=threads, shuffle_buffer_bytes=2 << 20
                )
            )
            for threads in (1, 2, 8)
        ]
    assert orders[0] == orders[1] == orders[2] != sorted(orders[0]) == list(range(4000))


@pytest.fixture
def shuffled(path):
    return Reader(write(path, numbered(0, 40)), IDS, batch_size=10, shuffle=True)


def test_two_batches_use_an_epoch_and_one_does_not(shuffled):
    peek, first, second = (ids(islice(shuffled, steps)) for steps in (1, 2, 4))
    third = ids(shuffled)
    for epoch, seen in [(0, peek), (0, first), (1, second), (2, third)]:
        shuffled.set_epoch(epoch)
        assert ids(shuffled)[: len(seen)] == seen


def test_an_epoch_of_one_batch_is_used_by_a_loop_and_not_by_a_peek(path):
    reader = Reader(write(path, numbered(0, 40)), IDS, batch_size=40, shuffle=True)
    assert ids([next(iter(reader))]) == ids(reader) != ids(reader)


def test_passes_open_at_once_give_the_same_batches(shuffled):
    one, other = iter(shuffled), iter(shuffled)
    assert ids(one) == ids(other)
    assert shuffled.state_dict()["epoch"] == 1


@pytest.mark.parametrize("drop", [False, True])
def test_a_plain_pass_knows_its_last_batch_without_an_index(path, cache, drop):
    reader = Reader(
        write(path, numbered(0, 23 if drop else 20)), IDS, batch_size=10, drop_remainder=drop
    )
    list(islice(reader, 2))
    assert (reader.state_dict()["epoch"], reader.state_dict()["position"]) == (1, 0)
    assert not list(cache.iterdir())


def test_a_peek_does_not_use_up_a_seek_and_a_seek_outlives_an_older_pass(shuffled):
    older = iter(shuffled)
    shuffled.seek(6)
    whole, peek = ids(older), ids(islice(shuffled, 1))
    rest = ids(shuffled)
    assert len(rest) == 2 and rest[:1] == peek and rest != whole[2:]


def test_the_end_of_a_pass_is_the_start_of_the_next(shuffled):
    shuffled.seek(8)
    assert len(ids(shuffled)) == 4 and shuffled.state_dict()["epoch"] == 3


def test_a_loop_that_only_peeks_is_refused(shuffled):
    for _ in range(3):  # Beside real loops, any number is fine.
        for _ in range(50):
            next(iter(shuffled))
        list(shuffled)
    with pytest.raises(RuntimeError, match="Make one iterator"):
        for _ in range(100):
            next(iter(shuffled))


def test_shuffling_compressed_files_says_once_that_it_uses_blocks(path):
    with pytest.warns(DataWarning, match="blocks") as warned:
        reader = Reader(write(path, numbered(0, 40), "gzip"), IDS, shuffle=True)
        assert flat(reader) != flat(reader)
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed=0"),
        ({"shuffle": False}, "order='lanes'"),
        ({"shuffle_buffer_bytes": 9}, "shuffle_buffer_bytes"),
    ],
)
def test_a_state_for_other_options_is_refused(path, change, words):
    reader = Reader(write(path, numbered(0, 99)), IDS, shuffle="blocks")
    reader.seek(1)
    with pytest.raises(ValueError, match=words):
        Reader(path, IDS, **{"shuffle": "blocks"} | change).load_state_dict(reader.state_dict())


def test_a_state_follows_the_data_not_its_path(shuffled, path, tmp_path):
    shuffled.seek(1)
    state = shuffled.state_dict()
    moved = Reader(path.rename(tmp_path / "moved"), IDS, batch_size=10, shuffle=True)
    moved.load_state_dict(state)
    assert len(ids(moved)) == 3
    with pytest.raises(ValueError, match="other data"):
        Reader(write(path, numbered(1, 40)), IDS, shuffle=True).load_state_dict(state)
    for wrong in [
        {},
        {**state, "order_version": 99},
        {**state, "position": 41},
        {**state, "epoch": "1"},
    ]:
        with pytest.raises(ValueError, match="state"):
            moved.load_state_dict(wrong)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_gather(tmp_path, compression):
    reader = Reader(write_shards(tmp_path, [5, 0, 5], compression), SCHEMA)
    batch = reader.gather([9, 0, 9, -2, 4])
    assert batch["id"].tolist() == [9, 0, 9, 8, 4] and batch["tokens"][3].tolist() == [8]
    assert reader.gather([])["id"].shape == (0,)
    with pytest.raises(IndexError, match="record 10 is out of range"):
        reader.gather([10])
    with pytest.raises(ValueError, match=r"part-002, record 1 \(byte"):
        Reader(tmp_path, {"tokens": VarLen("int64", max_length=5)}).gather([0, 6])


def chi_square_z(counts, cells):
    """How many standard deviations the counts are from being uniform."""
    expected = sum(counts) / cells
    statistic = (
        sum((c - expected) ** 2 for c in counts) / expected + (cells - len(counts)) * expected
    )
    return abs(statistic - (cells - 1)) / math.sqrt(2 * (cells - 1))


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_every_order_of_four_records_is_equally_likely(path, shuffle):
    reader = Reader(write(path, numbered(0, 4)), IDS, shuffle=shuffle, epochs=1500, threads=1)
    assert chi_square_z(Counter(map(tuple, ids(reader))).values(), 24) < 4


@pytest.mark.parametrize(
    "count", [2**14 - 1, 2**14, 2**14 + 1, 2**15 - 1, 2**15, 2**15 + 1, 100_003]
)
def test_the_permutation_is_uniform_around_powers_of_two(count):
    places, pairs, gaps = np.zeros(256), np.zeros(256), np.zeros(64)
    bins = np.arange(count) * 16 // count
    shares = np.bincount(bins) / count
    for key in range(60):
        order = _core.permutation(count, key).astype(np.int64)
        assert (np.sort(order) == np.arange(count)).all()
        places += np.bincount(bins * 16 + bins[order], minlength=256)
        pairs += np.bincount(bins[order[:-1]] * 16 + bins[order[1:]], minlength=256)
        gaps += np.bincount(np.diff(order) % 64, minlength=64)
    assert np.ptp(shares) < 1e-4
    assert max(chi_square_z(places, 256), chi_square_z(pairs, 256), chi_square_z(gaps, 64)) < 4.5


@pytest.mark.parametrize(
    ("compression", "share", "classes"),
    [("none", 1, 43), ("gzip", 2, 43), ("gzip", 1, 25), ("gzip", 0.1, 8)],
)
def test_classes_in_a_batch_from_data_stored_by_class(tmp_path, compression, share, classes):
    records = [example(id=ints(n // 500)) for n in range(40_000)]
    for shard, (begin, end) in enumerate(pairwise(range(0, 40_001, 5000))):
        write(tmp_path / str(shard), records[begin:end], compression)
    buffer = int(share * sum(len(record) + 16 for record in records))
    with quietly():
        batches = ids(
            Reader(tmp_path, IDS, batch_size=64, shuffle=True, shuffle_buffer_bytes=buffer)
        )
    assert np.mean([len(set(batch)) for batch in batches]) >= classes


def test_a_peek_from_inside_a_loop_does_not_disturb_its_state(path):
    reader = Reader(write(path, numbered(0, 40)), IDS, batch_size=4, epochs=None)
    for step, _ in enumerate(islice(reader, 8), 1):
        if step == 3:
            next(iter(reader))
        assert reader.state_dict()["position"] == reader.stats.records == 4 * step


def test_a_rank_that_only_ever_skips_gives_up(path):
    reader = Reader(
        write(path, numbered(0, 64)),
        {"id": VarLen("bytes")},
        shard=(0, 16),
        epochs=None,
        on_mismatch="skip",
    )
    with quietly(), pytest.raises(ValueError, match="every record"):
        list(islice(reader, 100))


def test_gather_sees_rewritten_files(tmp_path):
    paths = write_shards(tmp_path, [5, 5])
    reader = Reader(paths, IDS)
    assert reader.gather([0])["id"].tolist() == [0]
    for n, path in enumerate(paths):
        write(tmp_path / "new", numbered(100 + 6 * n, 6)).replace(path)
    assert reader.gather([0, 6])["id"].tolist() == [100, 106]
