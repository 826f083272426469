"""Many shards in a bucket: what starting, reading and resuming cost, and faults on the way."""

import json
import random
import shutil
from itertools import islice

import pytest
from click.testing import CliRunner
from support import (
    IDS,
    compress,
    example,
    flat,
    frame,
    ids,
    ints,
    numbered,
    strings,
)
from support.clouds import Gcs, bucket, cloud
from support.documents import TOKENS, as_lists
from support.tfds_folders import tensor, write_dataset

import fastrec
from fastrec import Reader
from fastrec._cli import main
from fastrec._files.stores import cached, retry

pytestmark = pytest.mark.filterwarnings("ignore:compressed or remote files cannot")


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.001)
    with bucket() as server:
        yield server


def payloads(first, count, size):
    rng = random.Random(first)
    return [
        example(id=ints(n), tokens=ints(*[n] * (n % 7)), x=strings(rng.randbytes(size)))
        for n in range(first, first + count)
    ]


def fill(server, shards, records, size=10, compression="none", *flags):
    """Indexes them too, and then forgets that."""
    for n in range(shards):
        data = b"".join(map(frame, payloads(n * records, records, size)))
        server.files[f"d/a-{n:05}-of-{shards:05}"] = compress(data, compression)
    options = ["--storage-options", json.dumps(server.options)]
    result = CliRunner().invoke(main, ["index", "--beside", "s3://b/d", *options, *flags])
    assert result.exit_code == 0, result.output
    for key in [key for key in server.files if key.endswith("-index")]:
        del server.files[key]
    forget(server)
    return sum(len(data) for key, data in server.files.items() if "/a-" in key)


def forget(server):
    server.calls.clear(), server.sent.clear()


def fetched(server):
    return sum(size for key, size in server.sent if "/." not in key)


def read(server, files="s3://b/d", schema=IDS, **options):
    store = {"s3": server.options} if "::" in files else server.options
    return Reader(files, schema, storage_options=store, **{"shuffle": True} | options)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_start_takes_a_few_requests_however_the_files_are_named(s3, compression):
    size = fill(s3, 130, 4, 10, compression, "--lengths", "tokens")
    listed = sorted(f"s3://b/{key}" for key in s3.files if "/a-" in key)
    for files in (
        "s3://b/d",
        "s3://b/d/a-*",
        "s3://b/d/a@130",
        listed,
        "simplecache::s3://b/d/a-000*",
    ):
        forget(s3)
        assert read(s3, files).num_records in (520, 400) and s3.calls.total() <= 15
        reader = read(s3, files, TOKENS)
        reader.select([0])  # The first use looks for the key in the first records.
        forget(s3)
        assert reader.split(0.9, 0.1)[0].pack(16).num_rows > 50
        assert fetched(s3) < 0.1 * size and s3.calls.total() <= 30  # That look has read ahead.


@pytest.mark.parametrize(("shards", "compression"), [(16, "gzip"), (16, "none"), (128, "none")])
def test_ranks_fetch_little_more_than_the_data_and_resume_anywhere(s3, shards, compression):
    size, total = fill(s3, shards, 1536 // shards, 200, compression), list(range(1536))
    for world in 1, 3, 8:
        forget(s3)
        readers = [read(s3, batch_size=384 // world, shard=(r, world)) for r in range(world)]
        assert sorted(n for reader in readers for n in flat(reader)) == total
        assert size <= fetched(s3) <= 1.5 * size
    seen = flat(islice(stopped := read(s3, batch_size=64), 20))
    for rank in range(2):
        (reader := read(s3, shard=(rank, 2))).load_state_dict(stopped.state_dict())
        seen += flat(reader)
    assert sorted(seen) == total


def test_a_resume_of_plain_files_fetches_what_is_left(s3):
    size = fill(s3, 4, 500, 2000)
    (reader := read(s3, batch_size=20, shuffle_buffer_bytes=1 << 17)).seek(90)
    assert len(flat(reader)) == 200 and fetched(s3) < 0.15 * size


def test_a_state_moves_between_a_bucket_and_a_disk(s3, tmp_path):
    fill(s3, 20, 30)
    for key, data in s3.files.items():
        (tmp_path / key[2:]).write_bytes(data) if "/a-" in key else None
    assert flat(read(s3)) == flat(Reader(tmp_path, IDS, shuffle="blocks"))
    seen = flat(islice(stopped := read(s3), 5))
    (local := Reader(tmp_path, IDS, shuffle=True)).load_state_dict(stopped.state_dict())
    assert sorted(seen + flat(local)) == list(range(600))
    (fresh := Reader(tmp_path, IDS, shuffle=True)).set_epoch(1)
    assert flat(local) == flat(fresh)


def test_large_records_and_their_windows_get_the_local_shuffle(s3, tmp_path):
    size = fill(s3, 3, 20, 40_000, "none", "--values")
    for key, data in s3.files.items():
        (tmp_path / key[2:]).write_bytes(data) if "/a-" in key else None
    options = {"shuffle": True, "batch_size": 5, "shard": (1, 3)}
    assert ids(read(s3, **options)) == ids(Reader(tmp_path, IDS, **options))
    assert fetched(s3) < 0.34 * size
    remote, local = (
        r.windows({"tokens": [0, 1]})
        for r in [read(s3, schema=TOKENS, **options), Reader(tmp_path, TOKENS, **options)]
    )
    next(iter(remote))  # The first use looks for the key in the first records.
    forget(s3)
    assert as_lists(remote) == as_lists(local) and fetched(s3) < 0.01 * size


def test_a_tfds_folder_starts_from_its_counts(s3, tmp_path):
    write_dataset(tmp_path, {"id": tensor("int64")}, train=[numbered(9 * n, 9) for n in range(40)])
    paths = sorted(tmp_path.glob("set-*"))
    s3.files |= {f"t/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}

    def load(folder="s3://b/t", **options):
        return fastrec.tfds.load(folder, "train", storage_options=s3.options, **options)

    reader = load(shuffle=True, shard=(0, 4), batch_size=10)
    assert s3.calls.total() < 25
    assert reader.state_dict() == load(tmp_path, shuffle="blocks").state_dict()
    forget(s3)
    assert len(flat(reader)) == 90 and len({key for key, _ in s3.sent}) == 10
    assert [n for r in range(3) for n in flat(load(shard=(r, 3), batch_size=10))] == list(
        range(360)
    )
    (whole := Reader(paths, IDS, batch_size=10)).seek(30)  # Release 0.2 sampled all, as this does.
    (reader := load()).load_state_dict(whole.state_dict())
    assert flat(reader) == list(range(300, 360))


def test_a_listing_of_gcs_serves_too():
    files = {f"d/a{n}": b"".join(map(frame, numbered(9 * n, 9))) for n in range(10)}
    with cloud(Gcs, files) as server:
        server.options = {"token": "anon", "endpoint_url": server.url}
        reader = read(server, "gs://b/d/a*")
        assert server.calls["metadata"] < 10 and sorted(flat(reader)) == list(range(90))


@pytest.mark.parametrize(("size", "compression"), [(300, "gzip"), (300, "none"), (40_000, "none")])
class TestFaults:
    def test_dropped_connections_and_503s_cost_only_time(self, s3, size, compression):
        fill(s3, 6, 20, size, compression)
        expected, turns = flat(read(s3, shuffle_buffer_bytes=9000)), iter(range(10**6))

        def drop(handler):
            handler.close_connection = True

        faults = {
            1: drop,
            5: lambda handler: handler.xml("<Error><Code>SlowDown</Code></Error>", 503),
        }
        s3.mischief = lambda kind: faults.get(next(turns) % 16) if kind == "media" else None
        assert flat(read(s3, shuffle_buffer_bytes=9000)) == expected

    def test_a_shard_that_is_replaced_in_mid_epoch_is_an_error(self, s3, size, compression):
        fill(s3, 6, 20, size, compression)
        reader, key = read(s3), "d/a-00003-of-00006"
        other = compress(b"".join(map(frame, payloads(60, 20, size)[::-1])), compression)
        s3.mischief = lambda kind: s3.files.update({key: other}) if kind == "media" else None
        with pytest.raises(OSError, match="changed.*a-00003"):
            flat(reader)

    def test_a_stale_manifest_is_not_trusted(self, s3, size, compression):
        fill(s3, 6, 20, size, compression)
        data = b"".join(map(frame, payloads(60, 20, size)[::-1]))  # Plain, it has the same size.
        s3.files["d/a-00003-of-00006"] = compress(data, compression)
        reader = read(s3)
        assert sorted(flat(reader)) == list(range(120)) and flat([reader.gather([60])]) == [79]


class TestCacheLimit:
    @pytest.fixture(autouse=True)
    def small_parts(self, monkeypatch):
        monkeypatch.setattr(cached, "PART_BYTES", 20_000)

    def records(self, server, folder, files="simplecache::s3://b/d", **limit):
        options = {"s3": server.options, "simplecache": {"cache_storage": str(folder), **limit}}
        return sorted(flat(Reader(files, IDS, shuffle=True, storage_options=options)))

    def test_it_keeps_to_it_and_serves_what_it_has(self, s3, tmp_path):
        size = fill(s3, 10, 50, 1000, "gzip")
        for _ in range(2):
            forget(s3)
            assert self.records(s3, tmp_path, cache_limit=size // 2) == list(range(500))
            assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= size // 2
        assert fetched(s3) < 0.65 * size

    def test_another_set_takes_the_room(self, s3, tmp_path):
        size = fill(s3, 4, 50, 1000, "gzip")
        s3.files |= {f"e{key[1:]}": data for key, data in s3.files.items()}
        for folder in "dee":
            forget(s3)
            self.records(s3, tmp_path, f"simplecache::s3://b/{folder}", cache_limit=size * 5 // 4)
        assert not fetched(s3)

    def test_a_full_disk_costs_only_time(self, s3, tmp_path, monkeypatch):
        fill(s3, 4, 50, 1000)
        usage = shutil.disk_usage(tmp_path)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
        assert self.records(s3, tmp_path / "a") == list(range(200)) and not list(
            tmp_path.glob("a/*/*")
        )
        (tmp_path / "b").write_text("no folder can be made here")
        assert self.records(s3, tmp_path / "b/c") == list(range(200))


def test_without_the_numbers_each_file_is_indexed_once(s3):
    size = fill(s3, 2, 500, 2000)
    s3.files = {key: data for key, data in s3.files.items() if not key.endswith("numbers")}
    assert sorted(flat(read(s3, shuffle_buffer_bytes=1 << 18))) == list(range(1000))
    assert fetched(s3) < 2.1 * size


def test_a_true_shuffle_resumes_without_its_manifest(s3):
    fill(s3, 2, 10, 40_000)
    seen = flat(islice(stopped := read(s3, batch_size=4), 2))
    s3.files = {key: data for key, data in s3.files.items() if "/." not in key}
    (resumed := read(s3, batch_size=4)).load_state_dict(stopped.state_dict())
    assert sorted(seen + flat(resumed)) == list(range(20))


def test_a_cache_refuses_options_that_would_not_reach_the_store(s3):
    with pytest.raises(ValueError, match='under its protocol: storage_options={"s3"'):
        Reader("simplecache::s3://b/d", storage_options={"key": "dummy", "s3": s3.options})
