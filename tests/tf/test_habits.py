"""What tf.data does to a dataset: checkpoints, snapshots, zips, unbatching and cancellation."""

import threading

import numpy as np
import pytest
import tensorflow as tf
from support import (
    IDS,
    ROOT,
    example,
    feature_lists,
    floats,
    ints,
    numbered,
    run_python,
    strings,
    write,
)
from support.reference import same

import fastrec
from fastrec import Raw, Reader, VarLen
from fastrec.tf._lineage import upstream
from fastrec.tf._passes import digest_of

TOKENS = {"tokens": VarLen("int64")}
STREAMS = {
    "plain": lambda path: Reader(path, IDS, batch_size=8, shuffle=True),
    "two epochs": lambda path: Reader(path, IDS, batch_size=16, shuffle=True, epochs=2),
    "endless": lambda path: Reader(path, IDS, batch_size=8, shuffle=True, epochs=None),
    "shard": lambda path: Reader(path, IDS, batch_size=4, shuffle=True, shard=(1, 2)),
    "gzip": lambda path: Reader(f"{path}.gz", IDS, batch_size=8, shuffle="blocks"),
    "split": lambda path: Reader(path, IDS, batch_size=8, shuffle=True).split(0.8, 0.2)[0],
    "pack": lambda path: Reader(path, TOKENS, batch_size=3, shuffle=True).pack(8, split=False),
    "mix": lambda path: fastrec.mix([STREAMS["plain"](path), STREAMS["split"](path)], [2, 1]),
    "map": lambda path: STREAMS["plain"](path).random_map(lambda b, rng: b["id"] + rng.random()),
}


@pytest.fixture
def data(path):
    write(path.with_name(f"{path.name}.gz"), numbered(0, 50), "gzip")
    return write(path, numbered(0, 50))


def plain(element):
    tensors = tf.nest.flatten(element, expand_composites=True)
    return [np.asarray(tensor).tolist() for tensor in tensors]


def take(iterator, steps):
    return [plain(next(iterator)) for _ in range(steps)]


@pytest.mark.parametrize("name", STREAMS)
def test_a_checkpoint_goes_on_exactly(data, tmp_path, name):
    def iterator():
        return iter(fastrec.tf.dataset(STREAMS[name](data)).repeat().prefetch(3))

    whole, batches, saved = iterator(), [], {}
    for step in range(1, 31):
        batches += take(whole, 1)
        if step in (1, 4, 7, 8, 11, 14):
            saved[step] = tf.train.Checkpoint(data=whole).write(tmp_path / str(step))
    assert batches[:7] != batches[7:14]
    for step, file in saved.items():
        resumed = iterator()
        tf.train.Checkpoint(data=resumed).read(file).assert_consumed()
        assert take(resumed, 3) == batches[step : step + 3], step
        again = tf.train.Checkpoint(data=resumed).write(tmp_path / "again")
        tf.train.Checkpoint(data=resumed).read(again)
        assert take(resumed, 27 - step) == batches[step + 3 :], step


@pytest.mark.parametrize("steps", [3, 7, 8])
def test_the_next_iterator_after_a_restored_one_has_the_next_epoch(data, tmp_path, steps):
    first, second = (fastrec.tf.dataset(STREAMS["plain"](data)) for _ in range(2))
    list(first)
    iterator, restored = iter(first), iter(second)
    for _ in range(steps):  # The eighth meets the end.
        next(iterator, None)
    tf.train.Checkpoint(data=restored).read(
        tf.train.Checkpoint(data=iterator).write(tmp_path / "c")
    )
    assert list(map(plain, restored)) == list(map(plain, iterator))
    assert list(map(plain, second)) == list(map(plain, first))


def test_a_checkpoint_that_has_forgotten_the_epoch_is_refused(data, tmp_path):
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    whole, restored = (
        iter(
            fastrec.tf.dataset(STREAMS["plain"](data))
            .unbatch()
            .batch(30)
            .repeat()
            .with_options(options)
        )
        for _ in range(2)
    )
    take(whole, 2)
    tf.train.Checkpoint(data=restored).read(tf.train.Checkpoint(data=whole).write(tmp_path / "c"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="held no epoch.*epochs=None"):
        next(restored)


def test_a_checkpoint_after_a_state_from_another_batch_size(data, tmp_path):
    def iterator():
        reader = Reader(data, IDS, batch_size=8, shuffle=True, epochs=None)
        reader.load_state_dict(state)
        return iter(fastrec.tf.dataset(reader))

    next(batches := iter(Reader(data, IDS, batch_size=3, shuffle=True)))
    state = batches.state_dict()
    whole = iterator()
    for _ in range(3):
        take(whole, 3)
        file = tf.train.Checkpoint(data=whole).write(tmp_path / "c")
        tf.train.Checkpoint(data=(restored := iterator())).read(file)
        assert take(restored, 1) == take(whole, 1)


@pytest.mark.parametrize(
    ("options", "words"), [({"seed": 1}, "seed"), ({"batch_size": 9}, "batch_size=8.*seek")]
)
def test_a_checkpoint_of_another_reader_is_refused(data, tmp_path, options, words):
    next(iterator := iter(fastrec.tf.dataset(STREAMS["plain"](data))))
    reader = Reader(data, IDS, **{"batch_size": 8, "shuffle": True, **options})
    other = iter(fastrec.tf.dataset(reader))
    tf.train.Checkpoint(data=other).read(tf.train.Checkpoint(data=iterator).write(tmp_path / "c"))
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        list(other)


@pytest.mark.parametrize("derive", [lambda r: r, lambda r: r.split(0.8, 0.2)[0]])
def test_a_checkpoint_with_another_shuffle_buffer_is_refused(data, tmp_path, derive):
    def iterator(size):
        reader = Reader(data, IDS, batch_size=8, shuffle="blocks", shuffle_buffer_bytes=size)
        return iter(fastrec.tf.dataset(derive(reader)))

    next(saved := iterator(500))
    file = tf.train.Checkpoint(data=saved).write(tmp_path / "c")
    tf.train.Checkpoint(data=(other := iterator(900))).read(file)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"buffer_bytes=500(?s:.*)1 step"):
        next(other)


def untuned(reader):
    """What TensorFlow adds to a dataset differs between its versions."""
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    return iter(fastrec.tf.dataset(reader).with_options(options))


def test_a_stored_checkpoint_still_loads(data):
    restored, reader = untuned(STREAMS["plain"](data)), STREAMS["plain"](data)
    tf.train.Checkpoint(data=restored).read(str(ROOT / "tests/fixtures/checkpoint/epoch-2-step-3"))
    reader.seek(2 * 7 + 3)
    assert list(map(plain, restored)) == [[batch["id"].tolist()] for batch in reader]


# Each kind of output gives a dataset other stages, after which a checkpoint's entries are named.
LOOPS = {
    "numbers": (IDS, True),
    "strings": ({**IDS, "name": fastrec.Fixed("bytes")}, True),
    "ragged": (TOKENS, True),
    "records": (IDS, False),
}


def plain_loop(path, kind):
    write(path, [record + example(name=strings(b"n")) for record in numbered(0, 50)])
    schema, batched = LOOPS[kind]
    reader = Reader(path, schema, batch_size=8, shuffle=True, epochs=None)
    return iter(fastrec.tf.dataset(reader, batched=batched))


@pytest.mark.parametrize("kind", LOOPS)
def test_a_stored_checkpoint_of_a_plain_loop_still_loads(tmp_path, kind):
    restored, whole = (plain_loop(tmp_path / name, kind) for name in "ab")
    tf.train.Checkpoint(data=restored).read(str(ROOT / f"tests/fixtures/checkpoint/{kind}-step-10"))
    assert take(restored, 60) == take(whole, 70)[10:]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_snapshot_never_serves_other_data(tmp_path, native, mapped):
    for name, first in [("a", 0), ("b", 100), ("a", 200)]:
        reader = Reader(write(tmp_path / name, numbered(first, 5)), IDS)
        dataset = fastrec.tf.dataset(reader.map(dict) if mapped else reader)
        [batch] = dataset.snapshot(str(tmp_path / "snapshots"))
        assert batch["id"][0] == first


def test_a_new_process_keeps_its_thread_setting_and_has_the_same_digest(data):
    code = """
        import os, sys, tensorflow as tf, fastrec
        tf.config.threading.set_intra_op_parallelism_threads(100)
        reader = fastrec.Reader(sys.argv[1], {"id": fastrec.Fixed("int64")})
        dataset = fastrec.tf.dataset(reader)
        print(fastrec.tf._passes.digest_of(reader._driver), len(list(dataset)))
        print(len(os.listdir("/proc/self/task")) > 100)
    """
    digest = digest_of(Reader(data, IDS)._driver)
    assert run_python(code, data).stdout == f"{digest} 2\nTrue\n"


@pytest.mark.parametrize("name", ["plain", "map"])
@pytest.mark.parametrize(
    "first",
    [lambda d: d, lambda d: d.prefetch(100), lambda d: d.unbatch().batch(99), lambda d: d.cache()],
)
def test_a_zip_of_shuffled_branches_is_refused(data, name, first):
    dataset = fastrec.tf.dataset(STREAMS[name](data))
    with pytest.raises(tf.errors.InvalidArgumentError, match="`zip`.*one map"):
        list(tf.data.Dataset.zip(first(dataset), dataset))


def test_a_zip_of_two_datasets_of_one_stream_is_refused(data):
    reader = STREAMS["plain"](data)
    with pytest.raises(tf.errors.InvalidArgumentError, match="`zip`.*one map"):
        list(tf.data.Dataset.zip(fastrec.tf.dataset(reader), fastrec.tf.dataset(reader)))


def test_two_datasets_of_one_stream_may_take_turns(data):
    reader = STREAMS["plain"](data)
    first, second = fastrec.tf.dataset(reader), fastrec.tf.dataset(reader)
    assert [len(list(each)) for each in [first, second] * 2] == [7] * 4
    assert len(list(first.concatenate(second))) == 14


def test_passes_in_a_row_and_a_zip_in_file_order_do_not_warn(data):
    dataset = fastrec.tf.dataset(STREAMS["plain"](data))
    next(peek := iter(dataset))
    assert len(list(dataset.repeat(3).prefetch(2))) == 21 and len(list(peek)) == 6
    assert len(list(dataset.concatenate(dataset))) == 14
    ordered = fastrec.tf.dataset(Reader(data, IDS, batch_size=8))
    assert all(plain(a) == plain(b) for a, b in tf.data.Dataset.zip(ordered, ordered))


def test_skip_shard_and_batch_lose_nothing(data):
    dataset = fastrec.tf.dataset(Reader(data, IDS, batch_size=5))
    assert [batch["id"][0] for batch in dataset.skip(3).shard(3, 1)] == [20, 35]
    assert np.ravel([batch["id"] for batch in dataset.batch(2)]).tolist() == list(range(50))


RECORDS = [
    example(id=ints(n), v=ints(*range(n % 4)), at=ints(*range(n % 4)), s=strings(*[b"a"] * n))
    + example(t=strings(*[b"b"] * n))
    + feature_lists(f=[floats(*[n] * step) for step in range(n % 3)], g=[floats(n)] * n)
    for n in range(7)
]


def assert_alike(found, expected):
    tf.nest.assert_same_structure(found, expected, expand_composites=True)
    parts = (tf.nest.flatten(each, expand_composites=True) for each in (found, expected))
    assert all(same(a.numpy(), b) for a, b in zip(*parts, strict=True))


def test_single_records_equal_parse_single_example(path, native):
    specs = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "v": tf.io.VarLenFeature(tf.int64),
        "s": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "ragged": tf.io.RaggedFeature(tf.string, "t"),
        "sparse": tf.io.SparseFeature("at", "at", tf.int64, 9),
    }
    dataset = fastrec.tf.dataset(Reader(write(path, RECORDS), specs, batch_size=3), batched=False)
    assert dataset.element_spec["ragged"] == tf.TensorSpec([None], tf.string)
    for found, record in zip(dataset, RECORDS, strict=True):
        assert_alike(found, tf.io.parse_single_example(record, specs))


def test_single_records_of_feature_lists(path):
    specs = {
        "f": tf.io.VarLenFeature(tf.float32),
        "g": tf.io.FixedLenSequenceFeature([], tf.float32),
    }
    schema = {name: fastrec.Sequence(spec) for name, spec in specs.items()}
    dataset = fastrec.tf.dataset(Reader(write(path, RECORDS), schema, batch_size=3), batched=False)
    for found, record in zip(dataset, RECORDS, strict=True):
        assert_alike(found, tf.io.parse_single_sequence_example(record, None, specs)[1])


def test_single_records_refuse_padding_that_cannot_be_undone(path):
    write(path, [example(x=strings(bytes(n * n)), n=ints(n)) for n in (1, 2)])
    squares = {"x": Raw("uint8", ("n", "n"), pad=0)}
    for stream in Reader(path, squares), Reader(path, {"n": VarLen("int64", pad=0)}).map(dict):
        with pytest.raises(ValueError, match="batch_size=1"):
            fastrec.tf.dataset(stream, batched=False)
    records = fastrec.tf.dataset(Reader(path, squares, batch_size=1), batched=False)
    assert [record["x"].shape for record in records] == [(1, 1), (2, 2)]


@pytest.mark.parametrize("before", [lambda d: d, lambda d: d.map(lambda batch: batch).prefetch(1)])
def test_unbatch_of_sparse_lists_is_refused(data, before):
    dataset = fastrec.tf.dataset(Reader(data, {"tokens": tf.io.VarLenFeature(tf.int64)}))
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="batched=False"):
        list(before(dataset).unbatch())


def test_unbatch_of_what_is_no_longer_sparse_is_allowed(data):
    dataset = fastrec.tf.dataset(Reader(data, {"tokens": tf.io.VarLenFeature(tf.int64)}))
    ragged = dataset.map(lambda batch: tf.RaggedTensor.from_sparse(batch["tokens"]))
    assert len(list(ragged.unbatch())) == 50


@pytest.mark.parametrize("stalls", ["file", "map"])
def test_a_wait_for_data_can_be_cancelled(data, monkeypatch, stalls):
    release = threading.Event()
    if stalls == "map":
        stream = Reader(data, IDS).map(lambda batch: release.wait() and batch)
        signature = {"id": tf.TensorSpec([None], tf.int64)}
    else:
        stream, signature = Reader(f"{data}.gz", IDS, epochs=None), None
        push = fastrec._core.Pipe.push
        fastrec.tf._op.check()
        monkeypatch.setattr(fastrec._core.Pipe, "push", lambda *a: release.wait() and push(*a))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = fastrec.tf.dataset(stream, signature=signature)
        batch = fastrec.tf._dataset.one_shot(dataset)
        try:
            with pytest.raises(tf.errors.DeadlineExceededError):
                session.run(batch, options=tf.compat.v1.RunOptions(timeout_in_ms=500))
        finally:
            release.set()


@pytest.mark.parametrize(("name", "reads_ahead"), [("plain", False), ("map", True)])
def test_only_a_loop_over_the_dataset_itself_goes_untuned(data, name, reads_ahead):
    dataset = fastrec.tf.dataset(STREAMS[name](data))
    looped = iter(dataset)._dataset
    assert looped.options().autotune.enabled is False
    assert any("Prefetch" in type(each).__name__ for each in upstream(looped)) == reads_ahead
    assert iter(dataset.map(lambda batch: batch))._dataset.options().autotune.enabled is None
