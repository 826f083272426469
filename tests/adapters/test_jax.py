import collections
from unittest import mock

import jax
import pytest
from support import IDS, example, ints, numbered, run_python, strings, write
from support.documents import KINDS, as_lists, some_documents, stream_of_kind

import fastrec
from fastrec import Fixed, Reader, VarLen


def test_batches_arrive_on_the_device_and_the_state_is_exact(path):
    reader = Reader(write(path, numbered(0, 9)), {**IDS, "tokens": VarLen("int64")}, batch_size=2)
    batches = fastrec.jax.prefetch(reader, jax.devices()[0])
    _, batch = next(batches), next(batches)
    assert batch["id"].devices() == batch["tokens"].values.devices() == {jax.devices()[0]}
    assert batch["id"].dtype == "int32" and batch["tokens"].tolist() == [[2, 2], [3, 3, 3]]
    assert reader.state_dict()["position"] == 4


def test_int64_never_wraps_and_bytes_stay_on_the_host(path):
    reader = Reader(
        write(path, [example(id=ints(2**31), s=strings(b"a"))]), {**IDS, "s": Fixed("bytes")}
    )
    with pytest.raises(fastrec.SchemaError, match="2147483648 does not fit int32.*jax_enable_x64"):
        list(fastrec.jax.prefetch(reader))
    with fastrec.jax._enable_x64(True):
        [batch] = fastrec.jax.prefetch(reader)
    assert batch["id"].tolist() == [2**31] and batch["s"].dtype == object


def test_a_sharding(path):
    code = """
        import sys, jax, fastrec
        by_row = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "data"), jax.sharding.PartitionSpec("data"))
        try:
            for batch in fastrec.jax.prefetch(fastrec.Reader(sys.argv[1], {"id": fastrec.Fixed("int64")}, batch_size=4), by_row):
                print([shard.data.tolist() for shard in batch["id"].addressable_shards])
        except ValueError as error:
            print("drop_remainder=True" in str(error))
    """
    done = run_python(
        code, write(path, numbered(0, 5)), XLA_FLAGS="--xla_force_host_platform_device_count=2"
    )
    lines = done.stdout.splitlines()  # Some versions of JAX print a line of their own.
    assert (lines[0], lines[-1]) == ("[[0, 1], [2, 3]]", "True")


def test_a_loop_after_a_peek_at_the_only_batch_and_ragged_outputs_under_jit(path):
    reader = Reader(write(path, numbered(0, 4)), {"tokens": VarLen("int64")})
    batches = fastrec.jax.prefetch(reader)
    next(batches)
    assert [jax.jit(lambda b: b["tokens"].values.sum())(batch) for batch in batches] == [14]
    with pytest.raises(TypeError, match="no device or sharding"):
        fastrec.jax.prefetch(reader, "cpu")


def test_a_mapped_stream(path):
    reader = Reader(write(path, numbered(0, 9)), IDS, batch_size=2)
    stream = reader.map(lambda batch: (batch["id"], {"rows": 2, "name": "n"}))
    numbers, more = next(batches := iter(fastrec.jax.prefetch(stream)))
    assert isinstance(numbers, jax.Array) and more == {"rows": 2, "name": "n"}
    assert batches.state_dict()["position"] == stream.state_dict()["position"] == 2


@pytest.mark.parametrize("kind", KINDS)
def test_planned_streams(tmp_path, kind):
    ours, plain = (stream_of_kind(kind, some_documents(tmp_path / name)) for name in "ab")
    assert as_lists(fastrec.jax.prefetch(ours), 3) == as_lists(plain, 3)
    assert ours.state_dict() == plain.state_dict()


def test_four_processes_of_which_two_share_each_part_of_the_batch(path, monkeypatch):
    device = collections.namedtuple("Device", "process_index")
    sharding = mock.Mock(jax.sharding.NamedSharding, num_devices=4, is_fully_addressable=False)
    sharding.spec = ["data"]
    rows = [slice(2, 4), slice(0, 2)] * 2
    sharding.devices_indices_map.return_value = {device(n): (rows[n],) for n in range(4)}
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    write(path, numbered(0, 8))
    for process, shard in enumerate([(0, 2), (1, 2)] * 2):
        monkeypatch.setattr(jax, "process_index", lambda process=process: process)
        assert fastrec.jax.shard_for(sharding) == shard
        fastrec.jax.prefetch(Reader(path, IDS, shard=shard), sharding)
        reader = Reader(path, IDS, batch_size=1)
        reader.seek(3)  # Steps of the whole job, though its size is not known yet.
        fastrec.jax.prefetch(reader, sharding)
        assert (reader.steps_per_epoch, reader.state_dict()["position"]) == (4, 6)
    with pytest.raises(ValueError, match="part 1 of 2.*Leave shard= out"):
        fastrec.jax.prefetch(Reader(path, IDS, shard=(3, 4)), sharding)
