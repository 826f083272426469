"""One shuffled order for any world size, on files that are read from front to back."""

import json
import pickle
import random
import sys
from collections import Counter
from itertools import islice

import pytest
from support import (
    IDS,
    compress,
    example,
    flat,
    ids,
    in_order_1,
    ints,
    numbered,
    run_python,
    strings,
    write,
    write_shards,
)
from support.documents import KINDS, as_lists, stream_of_kind, write_documents

import fastrec
from fastrec import Reader


def rows_in(batch):
    """Each row of a batch from `as_lists`, as text."""
    columns = [rows_in(each) if isinstance(each, dict) else each for each in batch.values()]
    return list(map(repr, zip(*columns, strict=True)))


def steps_of(streams, limit=10_000):
    """The rows of each step, over all ranks."""
    each = [list(map(rows_in, as_lists(stream, limit))) for stream in streams]
    assert all(rows for batches in each for rows in batches)
    return [sorted(row for rows in step for row in rows) for step in zip(*each, strict=True)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["reader", *KINDS, "clips"])
def test_any_world_size_has_the_same_steps_and_resumes(tmp_path, kind, seed):
    rng = random.Random(f"{kind}{seed}")
    lengths = [rng.randrange(1, 13) for _ in range(rng.randrange(300, 900))]
    compression = ["gzip", "none"][seed % 2]
    paths = write_documents(tmp_path, lengths, rng.choice([1, 5, 17, 130]), compression)
    buffer = rng.choice([500, 9000, 1 << 28])

    def ranks(world, state=None):
        for rank in range(world):
            options = {"shard": (rank, world), "shuffle_buffer_bytes": buffer, "threads": rank + 1}
            stream = stream_of_kind(kind, paths, batch_size=12 // world, **options)
            if state:
                stream.load_state_dict(json.loads(json.dumps(state)))
            yield stream

    def rows(steps):
        return Counter(
            row
            for step in steps
            for row in step
            if "[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]," not in row[:42]
        )

    limit = 150 if "mix" in kind else 10_000
    alone, three = steps_of(ranks(1), limit), steps_of(ranks(3), limit)
    assert rows(three) == rows(alone)
    if kind != "bucket":  # Its step has a whole batch for each rank.
        assert three[:-2] == alone[: len(three) - 2]
    if kind in ("reader", "bucket"):
        assert len(rows(alone)) == rows(alone).total() == len(lengths)
    stopped = list(ranks(3))[1]
    list(islice(stopped, 7))
    rest = steps_of(ranks(4, stopped.state_dict()), limit - 7)
    assert rows(three[:7] + rest) == rows(alone)


def test_the_order_does_not_depend_on_the_batch_size_and_seek_works_anywhere(tmp_path):
    write_shards(tmp_path, [90, 0, 300, 41, 169], "gzip")

    def make(**options):
        return Reader(tmp_path, IDS, shuffle="blocks", shuffle_buffer_bytes=6000, **options)

    first, second = flat(reader := make(batch_size=7)), flat(reader)
    assert first == flat(make(batch_size=50)) and first != second
    assert sorted(first) == sorted(second) == list(range(600))
    seen = first[:240]
    for rank in range(5):
        (reader := make(batch_size=4, shard=(rank, 5))).seek(12)
        seen += flat(reader)
    assert sorted(seen) == list(range(600))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_batch_from_shards_sorted_by_class_is_mixed(tmp_path, compression):
    for shard in range(256):
        write(
            tmp_path / f"{shard}",
            [example(id=ints(shard), n=ints(n)) for n in range(20)],
            compression,
        )
    batches = ids(Reader(tmp_path, IDS, batch_size=256, shuffle="blocks"))
    assert min(len(set(batch)) for batch in batches) >= 162  # What a uniform shuffle gives.


def test_a_selection_may_repeat_records_and_leave_out_files(tmp_path):
    write_shards(tmp_path, [200] * 5, "gzip")
    numbers = [*range(0, 150, 3), *range(830, 1000), 5, 5, 999]
    chosen = Reader(tmp_path, IDS, shuffle="blocks", shuffle_buffer_bytes=2000).select(numbers)
    assert sorted(flat(chosen)) == sorted(numbers)
    assert flat(Reader(tmp_path, IDS, shuffle="blocks").select([])) == []


def test_a_mix_of_compressed_sources_changes_on_another_world_size(tmp_path):
    paths = {
        name: write(tmp_path / name, numbered(1000 * n, 400), "gzip")
        for n, name in enumerate("abc")
    }

    def ranks(weights, world):
        for rank in range(world):
            options = {"shuffle": "blocks", "shuffle_buffer_bytes": 4000, "shard": (rank, world)}
            sources = {n: Reader(paths[n], IDS, batch_size=12 // world, **options) for n in weights}
            yield fastrec.mix(sources, weights)

    before = list(ranks({"a": 1, "b": 1}, 2))
    seen = [n for stream in before for n in flat(islice(stream, 20))]
    for stream in ranks({"a": 2, "b": 1, "c": 1}, 3):
        stream.continue_from(before[0].state_dict())
        seen += flat(islice(pickle.loads(pickle.dumps(stream)), 46))
    assert len(seen) == len(set(seen)) and sum(n < 400 for n in seen) == 120 + 276


def test_a_state_of_order_1_ends_its_pass_and_the_next_is_in_lanes(tmp_path):
    write_shards(tmp_path, [100] * 3, "gzip")

    def make():
        return Reader(tmp_path, IDS, batch_size=10, shuffle="blocks")

    seen, resumed = flat(islice(old := in_order_1(make()), 4)), make()
    assert old.state_dict()["order_version"] == 1
    resumed.load_state_dict(old.state_dict())
    assert sorted(seen + flat(resumed)) == list(range(300))
    assert resumed.state_dict()["order_version"] == 2
    (new := make()).set_epoch(1)
    assert flat(resumed) == flat(new)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_damage_is_raised_or_skipped(path, compression):
    data = bytearray(write(path, numbered(0, 500)).read_bytes())
    data[Reader(path, IDS).locate(321)[2] + 14] ^= 1
    path.write_bytes(compress(bytes(data), compression))
    options = {"shuffle": "blocks", "shuffle_buffer_bytes": 3000}
    with pytest.raises(fastrec.DamageError) as raised:
        flat(Reader(path, IDS, **options))
    assert raised.value.record == 321
    with pytest.warns(fastrec.DataWarning, match="record 321"):
        assert set(range(500)) - set(flat(Reader(path, IDS, on_damage="skip", **options))) == {321}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_memory_follows_the_buffer(tmp_path, compression):
    for shard in range(4):
        write(
            tmp_path / str(shard),
            [example(id=ints(shard), x=strings(bytes(20_000)))] * 2500,
            compression,
        )
    code = """
        import re, sys, fastrec
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        reader = fastrec.Reader(sys.argv[1], {"id": fastrec.Fixed("int64")}, shuffle="blocks",
                                shuffle_buffer_bytes=16 << 20, epochs=2)
        reader.num_records
        before = peak()
        print(sum(len(batch["id"]) for batch in reader), peak() - before)
    """
    records, grown = map(int, run_python(code, tmp_path, FASTREC_MAPPED_BYTES="0").stdout.split())
    # Of 200 MB. How far gzip is inflated ahead, up to 64 MiB, depends on timing.
    assert records == 20_000 and grown < (48 if compression == "none" else 16 + 64) << 20
