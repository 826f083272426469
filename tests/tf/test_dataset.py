import gc
import json
import os
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf
from support import (
    IDS,
    example,
    feature_lists,
    flipped,
    floats,
    ints,
    numbered,
    run_python,
    soon,
    strings,
    threads,
    write,
)
from support.reference import same

import fastrec
from fastrec import Fixed, Raw, Reader, Sequence, VarLen


def ids(dataset):
    return [batch["id"].numpy().tolist() for batch in dataset]


@pytest.fixture
def data(path):
    return write(path, numbered(0, 50))


def test_every_kind_of_output(path, native):
    records = [
        example(z=ints(n), s=strings(b"\0" * 20 * n), r=strings(bytes(range(8))))
        + feature_lists(l=[floats(*[n] * n)] * n)
        for n in range(5)
    ]
    schema = {
        "z": Fixed("uint16"),
        "s": Fixed("bytes"),
        "r": Raw("bfloat16", (-1, 2)),
        "l": Sequence(VarLen("float32")),
        "p": Sequence(VarLen("float64"), key="l", pad=0, max_length=7),
    }
    reader = Reader(write(path, records), schema, batch_size=2, drop_remainder=True)
    dataset = fastrec.tf.dataset(reader)
    assert dataset.element_spec["p"] == tf.TensorSpec([2, 7, None], tf.float64)
    assert dataset.element_spec["r"].shape.as_list() == [2, None, 2]
    for ours, theirs in zip(list(reader), dataset, strict=True):
        assert all(same(ours[name], theirs[name]) for name in schema)


def test_tf_specs_give_what_parse_example_gives(data, native):
    specs = {
        "id": tf.io.FixedLenFeature([1], tf.int64, [9]),
        "tokens": tf.io.VarLenFeature(tf.int64),
        "ragged": tf.io.RaggedFeature(tf.int64, "id"),
    }
    for schema in (
        {k: specs[k] for k in ("id", "tokens")},
        {"r": specs["ragged"]},
        {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, True, -1)},
    ):
        found = next(iter(fastrec.tf.dataset(Reader(data, schema, batch_size=50))))
        expected = tf.io.parse_example(numbered(0, 50), schema)
        tf.nest.assert_same_structure(found, expected, expand_composites=True)
        for a, b in zip(
            *(tf.nest.flatten(x, expand_composites=True) for x in (found, expected)), strict=True
        ):
            assert same(a.numpy(), b)


def test_from_generator_copies_nothing(data):
    reader = Reader(data, {**IDS, "tokens": VarLen("int64")}, batch_size=20)
    addresses = []

    def batches():
        for batch in reader():
            addresses.append(batch["id"].ctypes.data)
            yield batch

    signature = fastrec.tf.signature(reader)
    found = list(tf.data.Dataset.from_generator(batches, output_signature=signature))
    assert [batch["id"]._numpy().ctypes.data for batch in found] == addresses
    last = list(tf.data.Dataset.from_generator(reader, output_signature=signature))[-1]
    assert tf.RaggedTensor.from_row_splits(*last["tokens"])[-2].numpy().tolist() == [48] * 6


@pytest.mark.parametrize("through", ["dataset", "from_generator"])
def test_state_dict_points_to_seek_while_tensorflow_reads(data, through):
    reader = Reader(data, IDS, epochs=None)
    generated = tf.data.Dataset.from_generator(
        reader, output_signature=fastrec.tf.signature(reader)
    )
    next(batches := iter(fastrec.tf.dataset(reader) if through == "dataset" else generated))
    next(batches)
    with pytest.raises(RuntimeError, match="seek"):
        reader.state_dict()


def test_epochs_cardinality_and_seek(data, native):
    reader = Reader(data, IDS, batch_size=20, shuffle=True, epochs=2)
    dataset = fastrec.tf.dataset(reader)
    first, second = ids(dataset), ids(dataset.map(lambda batch: batch).prefetch(2))
    assert len(dataset) == len(first) == len(second) == 6 and first != second
    assert reader.stats.records == 100
    reader.seek(8)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Seek first"):
        ids(dataset)
    resumed = fastrec.tf.dataset(reader)
    assert resumed.cardinality() == tf.data.UNKNOWN_CARDINALITY and ids(resumed) == second[2:]
    assert (
        fastrec.tf.dataset(Reader(data, IDS, epochs=None)).cardinality()
        == tf.data.INFINITE_CARDINALITY
    )


def test_in_a_tf_function_and_with_prefetch_to_device(data, native):
    dataset = fastrec.tf.dataset(Reader(data, IDS))
    total = tf.function(
        lambda: dataset.reduce(tf.constant(0, tf.int64), lambda n, b: n + tf.reduce_sum(b["id"]))
    )
    assert total() == total() == sum(range(50))
    assert ids(dataset.apply(tf.data.experimental.prefetch_to_device("/cpu:0"))) == ids(dataset)


def test_two_iterators_do_not_disturb_each_other(data, native):
    dataset = fastrec.tf.dataset(Reader(data, IDS, batch_size=5))
    pairs = list(zip(dataset, dataset, strict=True))
    assert (
        ids(a for a, _ in pairs)
        == ids(b for _, b in pairs)
        == np.arange(50).reshape(10, 5).tolist()
    )


def test_dropping_an_iterator_stops_its_threads(path, native):
    reader = Reader(
        write(path, numbered(0, 50_000), "gzip"), IDS, epochs=None, threads=20, batch_size=1
    )
    dataset = fastrec.tf.dataset(reader)
    iterator = iter(dataset)
    next(iterator)
    running = threads()
    del iterator
    gc.collect()
    assert soon(lambda: len(running - threads()) >= 20)
    assert not [thread for thread in threading.enumerate() if thread.name == "fastrec"]


@pytest.mark.parametrize("shuffle", [False, True])
def test_errors_keep_their_message(data, native, shuffle):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Use Fixed"):
        list(fastrec.tf.dataset(Reader(data, {"id": Fixed("float32")}, shuffle=shuffle)))
    data.write_bytes(data.read_bytes()[:-1])
    seen = []
    with pytest.raises(
        tf.errors.DataLossError if native else tf.errors.OpError, match="record 49.*cut short"
    ):
        seen.extend(iter(fastrec.tf.dataset(Reader(data, IDS, batch_size=10, shuffle=shuffle))))
    assert len(seen) == (0 if shuffle else 4)


def test_skipping_warns_and_can_give_an_empty_batch(data, native):
    data.write_bytes(flipped(data.read_bytes(), 200))
    with pytest.warns(fastrec.DataWarning, match="record 0"):
        found = ids(
            fastrec.tf.dataset(
                Reader(
                    data, {**IDS, "s": VarLen("int64", key="id")}, batch_size=1, on_damage="skip"
                )
            )
        )
    assert found == [[], *([n] for n in range(1, 50))]


def test_next_batch_in_each_session(data, native):
    reader = Reader(data, IDS, batch_size=30)
    with tf.Graph().as_default():
        batch = fastrec.tf.next_batch(reader)["id"]
        for _ in range(2):
            with tf.compat.v1.Session() as session:
                assert [len(session.run(batch)) for _ in range(2)] == [30, 20]
                with pytest.raises(tf.errors.OutOfRangeError):
                    session.run(batch)
    with pytest.raises(RuntimeError, match="fastrec.tf.dataset"):
        fastrec.tf.next_batch(reader)


def fit(path, device):
    x = np.random.default_rng(0).standard_normal((500, 4))
    with fastrec.Writer(path) as writer:
        writer.write_batch({"id": np.arange(500), "x": x, "y": x.sum(axis=1)})
    seen, steps = [], []

    def split(batch):
        tf.numpy_function(lambda numbers: seen.extend(numbers.tolist()), [batch["id"]], [])
        return batch["x"], batch["y"]

    class Steps(tf.keras.callbacks.Callback):
        def on_train_begin(self, logs):
            steps.append(self.params["steps"])

    with tf.device(device):
        model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
        model.compile(tf.keras.optimizers.SGD(0.1), "mse")
        dataset = fastrec.tf.dataset(Reader(path, shuffle=True)).map(split)
        history = model.fit(dataset, epochs=3, verbose=0, callbacks=[Steps()])
    epochs = [tuple(seen[n : n + 500]) for n in range(0, len(seen), 500)]
    assert steps == [16] and len(set(epochs)) == 3
    assert all(sorted(epoch) == list(range(500)) for epoch in epochs)
    assert history.history["loss"][-1] < 0.01


def test_keras_knows_the_length_and_gets_a_new_order_each_epoch(path, native):
    fit(path, "/cpu:0")


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_training_on_a_gpu(path):
    fit(path, "/gpu:0")


def test_the_fallback_says_so_once_and_exit_in_mid_pass_is_clean(data):
    code = """
        import sys, fastrec
        held = [iter(fastrec.tf.dataset(fastrec.Reader(sys.argv[1], epochs=None)).prefetch(10_000)) for _ in range(2)]
        print([len(next(iterator)["id"]) for iterator in held])
    """
    for setting, notices in [("0", 1), ("1", 0)]:
        done = run_python(
            code, data, FASTREC_TF_OP=setting, PYTHONWARNINGS="always::RuntimeWarning"
        )
        assert done.stdout == "[32, 32]\n" and done.stderr.count("op is not in use") == notices


WORKER = """
import json, sys, tensorflow as tf, fastrec
path, rank = sys.argv[1], int(sys.argv[2])
if rank < 0:
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, shards = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), [(0, 1)]
else:
    strategy, shards = tf.distribute.MultiWorkerMirroredStrategy(), [(0, 1), (rank, 2)]
seen = []
for shard in shards:
    reader = fastrec.Reader(path, {"id": fastrec.Fixed("int64")}, batch_size=8, shuffle=True, shard=shard)
    batches = strategy.experimental_distribute_dataset(fastrec.tf.dataset(reader))
    parts = (part for batch in batches for part in strategy.experimental_local_results(batch["id"]))
    seen.append([n for part in parts for n in part.numpy().tolist()])
print(json.dumps(seen))
"""


def test_two_logical_devices(data):
    assert sorted(json.loads(run_python(WORKER, data, -1).stdout)[0]) == list(range(50))


def test_two_workers_see_every_record_once_with_and_without_a_shard(data):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (one, other)]}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, data, str(rank)],
            env={
                **os.environ,
                "no_proxy": "127.0.0.1",
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": rank}}
                ),
            },
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    try:
        first, second = (json.loads(worker.communicate(timeout=200)[0]) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [list(range(50))] * 2


@pytest.mark.parametrize("step", [0, 1])
def test_ignore_errors_neither_spins_nor_loses_the_rest_in_silence(path, native, step):
    records = numbered(0, 50)
    records[25] = example(id=floats(1))
    reader = Reader(write(path, records), IDS, batch_size=10)
    reader.seek(step)
    with pytest.warns(fastrec.DataWarning, match="records after it are not read"):
        assert len(ids(fastrec.tf.dataset(reader).ignore_errors())) == 2 - step


def test_mistakes_get_a_cure(data):
    with pytest.raises(TypeError, match="takes a Reader, not str"):
        fastrec.tf.dataset(str(data))
    dataset = fastrec.tf.dataset(Reader(data, IDS))
    write(data, numbered(0, 500))
    with pytest.raises(tf.errors.InvalidArgumentError, match="files have changed"):
        ids(dataset)
    with tf.Graph().as_default():
        reader = Reader(
            data, {"absent": tf.io.FixedLenFeature([2], tf.int64, tf.ones([2], tf.int64))}
        )
    assert reader.gather([0])["absent"].tolist() == [[1, 1]]


def test_a_child_forked_while_the_op_is_in_python_does_not_wait_for_it_at_exit(data):
    code = """
        import os, signal, sys, threading, fastrec
        reader, inside, go = fastrec.Reader(sys.argv[1]), threading.Event(), threading.Event()
        iterator, start = iter(fastrec.tf.dataset(reader)), reader._driver.start
        reader._driver.start = lambda *a, **how: (inside.set(), go.wait(), start(*a, **how))[-1]
        (thread := threading.Thread(target=next, args=[iterator])).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(10)
            fastrec.tf._open_feeds.open_feeds._end_all()
            os._exit(0)
        print(os.wait()[1])
        go.set()
        thread.join()
    """
    assert run_python(code, data).stdout == "0\n"
