import copy
import pickle
import random
import threading

import numpy as np
import pytest
from support import IDS, example, flat, frame, ids, ints, numbered, strings, write, write_shards

import fastrec
from fastrec import Fixed, Raw, Reader, Records


def test_batches_run_across_files_but_not_across_epochs(tmp_path):
    reader = Reader(write_shards(tmp_path, [3, 0, 4]), IDS, batch_size=5, epochs=2)
    assert ids(reader) == [[0, 1, 2, 3, 4], [5, 6]] * 2


@pytest.mark.parametrize(("count", "expected"), [(7, 2), (6, 2), (2, 0), (0, 0)])
def test_drop_remainder(path, count, expected):
    reader = Reader(write(path, numbered(0, count)), IDS, batch_size=3, drop_remainder=True)
    assert ids(reader) == [[0, 1, 2], [3, 4, 5]][:expected]


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("batch_size", [1, 100, 10_000])
def test_records_of_all_sizes_arrive_in_order_on_any_threads(
    path, threads, compression, batch_size
):
    rng = random.Random(1)
    sizes = [rng.choice([0, 3, 3, 50, 900]) for _ in range(3000)]
    sizes[100:120] = [rng.randrange(30_000, 700_000) for _ in range(20)]
    blobs = [bytes([n % 256]) * size for n, size in enumerate(sizes)]
    write(path, [example(id=ints(n), blob=strings(b)) for n, b in enumerate(blobs)], compression)
    batches = list(
        Reader(path, {**IDS, "blob": Fixed("bytes")}, batch_size=batch_size, threads=threads)
    )
    assert flat(batches) == list(range(3000))
    assert [blob for batch in batches for blob in batch["blob"]] == blobs


def test_records_inside_a_payload_are_not_taken_for_records(path):
    inner = b"".join(map(frame, numbered(1000, 400)))
    write(path, [example(id=ints(n), file=strings(inner)) for n in range(300)])
    assert flat(Reader(path, IDS, threads=4)) == list(range(300))


def test_arrays_are_aligned_writable_and_the_callers_to_keep(path):
    write(path, [example(id=ints(n), x=strings(bytes([n % 256]) * 4096)) for n in range(5000)])
    kept = [batch["x"][1:] for batch in Reader(path, {"x": Raw("uint8", 4096)}, batch_size=50)]
    for step, view in enumerate(kept):
        array = view.base
        assert array.ctypes.data % 64 == 0
        assert array.flags.c_contiguous and array.flags.writeable
        assert (array == (np.arange(50 * step, 50 * step + 50) % 256)[:, None]).all()


def test_batches_larger_than_the_prefetch_bound(path):
    schema = {**IDS, "wide": fastrec.VarLen("int64", key="tokens", pad=0, max_length=2**20)}
    reader = Reader(
        write(path, numbered(0, 43)), schema, batch_size=10, threads=3, drop_remainder=True
    )
    assert [batch["id"][0] for batch in reader] == [0, 10, 20, 30]


def test_stats(path):
    reader = Reader(write(path, numbered(0, 10)), IDS, batch_size=4, epochs=2)
    assert reader.stats.records == 0
    batches = iter(reader)
    next(batches)
    assert reader.stats.records == 4
    list(batches)
    stats = reader.stats
    assert (stats.records, stats.bytes, stats.skipped_records) == (20, 2 * path.stat().st_size, 0)


@pytest.mark.parametrize(
    "clone", [lambda r: pickle.loads(pickle.dumps(r)), copy.copy, copy.deepcopy]
)
def test_a_copy_starts_where_the_reader_stands_and_goes_its_own_way(path, clone):
    reader = Reader(write(path, numbered(0, 50)), IDS, shuffle=True)
    reader.set_epoch(3)
    reader.gather([0])
    twin = clone(reader)
    assert ids(twin) == ids(reader) != ids(twin)


def test_calling_gives_pairs_for_ragged_outputs(path):
    [batch] = Reader(write(path, numbered(0, 3)), {"tokens": fastrec.VarLen("int64")})()
    values, row_splits = batch["tokens"]
    assert (values.tolist(), row_splits.tolist()) == ([1, 2, 2], [0, 0, 1, 3])


def test_a_closed_pass_says_so_instead_of_ending(path):
    with Reader(write(path, numbered(0, 99)), IDS) as reader:
        batches = iter(reader)
        next(batches)
    with pytest.raises(ValueError, match="closed"):
        next(batches)
    assert len(flat(reader)) == 99


def test_threads_that_share_a_pass_get_each_batch_once(path):
    batches = iter(Reader(write(path, numbered(0, 500)), IDS, batch_size=7, epochs=20, threads=2))
    seen = []
    threads = [threading.Thread(target=lambda: seen.extend(flat(batches))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == sorted([*range(500)] * 20)


def test_a_new_pass_sees_a_rewritten_file(path):
    reader = Reader(write(path, numbered(0, 5)), IDS, shuffle=True)
    assert sorted(flat(reader)) == list(range(5))
    write(path, numbered(10, 9))
    assert sorted(flat(reader)) == list(range(10, 19))


def test_an_endless_reader_with_nothing_to_read_is_an_error(path):
    with pytest.raises(fastrec.Error, match="no records"):
        next(iter(Reader(write(path, []), IDS, epochs=None)))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1, not 0"),
        ({"batch_size": 2.5}, TypeError, "batch_size must be an integer"),
        ({"epochs": 0}, ValueError, "epochs"),
        ({"threads": -1}, ValueError, "threads"),
        ({"shard": (2, 2)}, ValueError, "rank < world_size"),
        ({"shard": 1}, TypeError, "rank, world_size"),
        ({"shuffle": "yes"}, ValueError, "shuffle"),
        ({"shuffle": 1000}, TypeError, "shuffle"),
        ({"compression": "zip"}, ValueError, "'gzip' or 'zlib', not 'zip'"),
        ({"on_damage": "ignore"}, ValueError, "'raise' or 'skip'"),
        ({"on_damage": "skip", "check_crc": False}, ValueError, "needs check_crc=True"),
    ],
)
def test_options_are_checked_on_construction(path, options, error, words):
    with pytest.raises(error, match=words):
        Reader(write(path, []), IDS, **options)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_records_are_a_sequence_of_bytes(tmp_path, compression):
    payloads = [b"", b"a\0\0", *(bytes([n]) * n for n in range(200))]
    records = Records(
        [write(tmp_path / "a", payloads[:50], compression), write(tmp_path / "b", payloads[50:])]
    )
    assert list(records) == payloads
    assert len(records) == 202
    assert [records[1], records[-1], records[np.int64(50)]] == [
        payloads[1],
        payloads[-1],
        payloads[50],
    ]
    assert pickle.loads(pickle.dumps(records))[48:53] == payloads[48:53]
    with pytest.raises(IndexError):
        records[202]


def test_known_frames():
    from fastrec._core import frame as our_frame

    assert our_frame(b"") == bytes.fromhex("0000000000000000 29039807 d8ea82a2")
    assert our_frame(b"abc") == bytes.fromhex("0300000000000000 b099490e 616263 6e57f121")
