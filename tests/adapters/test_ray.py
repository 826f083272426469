import numpy as np
import pyarrow as pa
import pytest
import ray
from support import (
    IDS,
    example,
    feature_lists,
    flipped,
    floats,
    frame,
    ints,
    numbered,
    strings,
    write,
    write_shards,
)
from support.clouds import bucket
from support.servers import Handler, http_server

import fastrec
from fastrec import Fixed, Raw, Reader, Sequence, VarLen
from fastrec.ray import _write
from fastrec.ray._read import _Datasource


@pytest.fixture(scope="module", autouse=True)
def local_ray(tmp_path_factory):
    # Without this file Ray asks cloud metadata services where it is, even with statistics off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        context = ray.init(address="local", include_dashboard=False, object_store_memory=200 << 20)
        assert context.address_info["node_ip_address"] == "127.0.0.1"
        yield
        ray.shutdown()


def numbers(dataset):
    return sorted(
        n for batch in dataset.iter_batches(batch_size=None) for n in batch["id"].tolist()
    )


def test_one_large_file_becomes_many_tasks_with_estimates(path):
    reader = Reader(write(path, numbered(0, 20_000)), IDS)
    source = _Datasource(reader)
    tasks = source.get_read_tasks(10)
    assert len(tasks) == 10 and sum(task.metadata.num_rows for task in tasks) == 20_000
    assert source.estimate_inmemory_data_size() == pytest.approx(8 * 20_000, rel=0.2)
    assert numbers(fastrec.ray.read(path, override_num_blocks=10)) == list(range(20_000))


def test_small_and_compressed_files_share_tasks(tmp_path):
    write_shards(tmp_path, [5, 0, *[3] * 20], "gzip")
    assert numbers(fastrec.ray.read(tmp_path, override_num_blocks=3)) == list(range(65))


def test_every_kind_of_output(path):
    def record(n):
        features = example(
            id=ints(n), s=strings(b"a\0", b""), raw=strings(bytes([n] * 6)), v=ints(*[n] * n)
        )
        return features + feature_lists(l=[floats(*[n] * n)] * n)

    schema = {
        **IDS,
        "s": Fixed("bytes", 2),
        "raw": Raw("uint8", (2, 3)),
        "v": VarLen("int64", pad=0),
        "l": Sequence(VarLen("float32")),
    }
    rows = fastrec.ray.read(
        write(path, map(record, range(3))), schema, override_num_blocks=2
    ).take_all()
    row = next(row for row in rows if row["id"] == 2)
    assert row["s"] == [b"a\0", b""] and row["v"] == [2, 2] and row["l"] == [[2, 2], [2, 2]]
    assert len(rows) == 3 and np.array_equal(row["raw"], np.full((2, 3), 2))


def test_damage_is_an_error_or_skipped(path):
    path.write_bytes(flipped(write(path, numbered(0, 100)).read_bytes(), 8 * 20))
    with pytest.raises(Exception, match="record 0 .*bad checksum"):
        numbers(fastrec.ray.read(path, IDS))
    assert numbers(fastrec.ray.read(path, IDS, on_damage="skip")) == list(range(1, 100))


def test_records_as_a_grain_source(path):
    import grain

    source = fastrec.Records(write(path, numbered(0, 20)))
    batches = (
        grain.MapDataset.source(source)
        .shuffle(seed=0)
        .map(lambda r: fastrec.decode([r], IDS)["id"][0])
    )
    assert sorted(batches) == list(range(20)) != list(batches)


def run_here(tasks):
    return [n for task in tasks for block in task() for n in block["id"].to_pylist()]


def test_a_file_that_changes_is_planned_anew_or_is_an_error(path):
    reader = Reader(write(path, numbered(0, 100)), IDS)
    source = _Datasource(reader)
    stale = source.get_read_tasks(2)
    write(path, numbered(5, 300))
    with pytest.raises(OSError, match="changed while"):
        run_here(stale)
    assert run_here(source.get_read_tasks(2)) == list(range(5, 305))


def test_the_readers_safeguards_hold_in_tasks(path):
    def read(schema, **options):
        reader = Reader(path, schema, **options)
        return run_here(_Datasource(reader).get_read_tasks(2))

    write(path, numbered(0, 100))
    with pytest.raises(fastrec.SchemaError, match='"idd" is in none'):
        read({"id": Fixed("int64", default=0, key="idd")})
    with (
        pytest.warns(fastrec.DataWarning),
        pytest.raises(fastrec.SchemaError, match="every record"),
    ):
        read({"id": Fixed("float32")}, on_mismatch="skip")
    with pytest.raises(TypeError, match='"z" is complex64'):
        fastrec.ray.read(path, {"z": Raw("complex64", 1)})


def test_a_nested_schema_gives_structs(path):
    schema = {
        "a": {"id": Fixed("int64", (1,), key="id"), "b": {"t": VarLen("int64", key="tokens")}}
    }
    rows = fastrec.ray.read(write(path, numbered(0, 3)), schema, override_num_blocks=1).take_all()
    assert [list(row["a"]["b"]["t"]) for row in rows] == [[], [1], [2, 2]]
    assert [list(row["a"]["id"]) for row in rows] == [[0], [1], [2]]


def test_tasks_draw_the_windows_that_a_reader_does(tmp_path):
    from support.images import encoded, photo, write_images

    file = encoded(photo(30, 40))
    paths = [write_images(tmp_path / f"part-{n}", [file] * 20, first=20 * n) for n in range(3)]
    schema = {
        "id": Fixed("int64"),
        "image": fastrec.Image((8, 8), crop=fastrec.RandomResizedCrop()),
    }
    with pytest.raises(ValueError, match="Pass seed="):
        fastrec.ray.read(paths, schema)
    rows = fastrec.ray.read(paths, schema, seed=3, override_num_blocks=6).take_all()
    [batch] = Reader(paths, schema, seed=3, batch_size=60)
    assert {row["id"]: row["image"].tolist() for row in rows} == dict(
        enumerate(batch["image"].tolist())
    )


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_record_numbers_run_through_all_tasks(tmp_path, compression):
    write_shards(tmp_path, [900, 0, 300], compression)
    schema = IDS | {"n": fastrec.RecordNumber()}
    rows = fastrec.ray.read(tmp_path, schema, override_num_blocks=4).take_all()
    assert sorted((row["n"], row["id"]) for row in rows) == [(n, n) for n in range(1200)]


def test_a_stream_is_refused_unread(path):
    reader = Reader(write(path, numbered(0, 5)), IDS, batch_size=1)
    with pytest.raises(TypeError, match="takes files, not a stream"):
        fastrec.ray.read(reader)
    assert reader.state_dict()["position"] == 0


def test_a_sparse_feature_is_a_struct(path):
    tf = pytest.importorskip("tensorflow")
    write(path, [example(at=ints(2, 0), v=ints(7, 8)), example(), example(at=ints(1), v=ints(9))])
    reader = Reader(path, {"x": tf.io.SparseFeature("at", "v", tf.int64, 3)})
    blocks = [block for task in _Datasource(reader).get_read_tasks(1) for block in task()]
    assert [row for block in blocks for row in block["x"].to_pylist()] == [
        {"indices": [[0], [2]], "values": [8, 7]},
        {"indices": [], "values": []},
        {"indices": [[1]], "values": [9]},
    ]


def test_credentials_reach_workers_but_no_snapshot():
    class Guarded(Handler):
        def do_GET(self):
            return super().do_GET() if "made-up" in self.path else self.answer(403, b"")

    with http_server(Guarded) as server:
        server.files["/a"] = b"".join(map(frame, numbered(0, 4)))
        url = f"{server.url}/a?signature=made-up"
        reader, dataset = Reader(url, IDS), fastrec.ray.read(url, IDS)

        @ray.remote
        def work(given):
            stored = ray.cloudpickle.dumps(given)
            return [len(next(iter(each))["id"]) for each in (given, reader)], b"made-up" in stored

        assert ray.get(work.remote(reader)) == ([4, 4], False)
        assert b"made-up" not in ray.cloudpickle.dumps(dataset)
        assert numbers(dataset) == [0, 1, 2, 3]


def test_an_ambiguous_folder_is_refused(tmp_path):
    write(tmp_path / "k-0-of-2", numbered(0, 1))
    with pytest.raises(ValueError, match="missing"):
        fastrec.ray.read(tmp_path)


def rows_with_arrays(count, blocks):
    def widen(batch):
        n = batch["id"]
        return {
            "id": n,
            "x": np.ones((len(n), 2, 3), np.float32) * n[:, None, None].astype("f4"),
            "s": n.astype(str),
        }

    return ray.data.range(count, override_num_blocks=blocks).map_batches(widen)


def test_write_gives_shards_with_a_manifest(tmp_path, cache):
    schema = IDS | {"x": Raw("float32", (2, 3)), "s": Fixed("bytes")}
    paths = fastrec.ray.write(rows_with_arrays(100, 4), tmp_path / "new", schema, name="a.gz")
    assert paths == [str(tmp_path / f"new/a-{n:05}-of-00004.gz") for n in range(4)]
    reader = Reader(tmp_path / "new", schema, batch_size=100)
    assert reader.num_records == 100 and not list(cache.iterdir())
    [batch] = reader
    assert sorted(batch["id"]) == list(range(100)) and (batch["x"][:, 1, 2] == batch["id"]).all()
    assert batch["s"].tolist() == [b"%d" % n for n in batch["id"]]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fastrec.ray.write(ray.data.range(3), tmp_path / "new", name="a.gz")
    fastrec.ray.write(rows_with_arrays(6, 2), tmp_path / "new", name="a.gz", overwrite=True)
    assert Reader(tmp_path / "new").num_records == 6


def test_a_retried_task_duplicates_nothing_and_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    class Dying(_write._Sink):
        def write(self, blocks, ctx):
            import os

            shard = super().write(blocks, ctx)
            if ctx.task_idx == 1 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return shard

    monkeypatch.setattr(_write, "_Sink", Dying)
    with bucket() as server:
        fastrec.ray.write(
            ray.data.range(90, override_num_blocks=3), "s3://b/d", storage_options=server.options
        )
        assert (tmp_path / "died").exists() and len(server.files) == 5
        found = Reader("s3://b/d", IDS, storage_options=server.options)
        assert sorted(n for batch in found for n in batch["id"]) == list(range(90))
    mixed = ray.data.from_blocks([pa.table({"id": [1]}), pa.table({"id": [0.5]})])
    with pytest.raises(ValueError, match="one type"):
        fastrec.ray.write(mixed, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_index_leaves_what_a_pack_needs(tmp_path, cache):
    write_shards(tmp_path, [50, 20, 30], "gzip")
    assert fastrec.ray.index(tmp_path, lengths="tokens") == 100
    packed = Reader(tmp_path, {"tokens": VarLen("int64")}).pack(5)
    assert packed.num_rows == sum(n % 7 for n in range(100)) // 5 and not list(cache.iterdir())
