import itertools
import threading

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from support import IDS, example, numbered, strings, write
from support.documents import as_lists, some_documents, stream_of_kind
from support.golden import GOLDEN, SCHEMA, write_golden
from support.sessions import drain

import fastrec
from fastrec import Fixed, Reader, Repeated, VarLen
from fastrec.tf import QueueRunner, enqueue_op


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


@pytest.fixture
def data(path):
    return write(path, numbered(0, 103))


QUEUES = {
    "fifo": lambda: tf.FIFOQueue(10, [tf.int64], [[]], ["id"]),
    "shuffle": lambda: tf.RandomShuffleQueue(40, 20, [tf.int64], [[]], ["id"]),
    "padding": lambda: tf.PaddingFIFOQueue(5, [tf.int64] * 2, [[None], []], ["tokens", "id"]),
}


@pytest.mark.parametrize("kind", QUEUES)
@pytest.mark.parametrize("stock", [True, False])
def test_no_tail_is_lost_with_several_threads(data, native, kind, stock):
    reader = Reader(data, {**IDS, "tokens": VarLen("int64", pad=0)}, batch_size=16)
    queue = QUEUES[kind]()
    runner = (
        tf.train.QueueRunner(queue, [enqueue_op(queue, reader)] * 4)
        if stock
        else QueueRunner(queue, reader, threads=4)
    )
    tf.train.add_queue_runner(runner)
    batch = (queue if stock else runner).dequeue_up_to(7)
    with tf.train.MonitoredSession() as session:
        batches = drain(session, batch)
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(103))
    if kind == "padding":
        assert all((b["tokens"].sum(axis=1) == b["id"] * (b["id"] % 7)).all() for b in batches)


@pytest.mark.parametrize(
    ("schema", "queue", "error", "words"),
    [
        (
            IDS,
            lambda: tf.FIFOQueue(9, [tf.int32], [[]]),
            TypeError,
            "is int64, but the queue holds int32",
        ),
        (IDS, lambda: tf.FIFOQueue(9, [tf.int64], [[2]]), ValueError, "rows of shape"),
        (IDS, lambda: tf.FIFOQueue(9, [tf.int64] * 2), ValueError, "2 components"),
        (
            IDS,
            lambda: tf.FIFOQueue(9, [tf.int64], names=["x"]),
            ValueError,
            '"x", but the reader gives "id"',
        ),
        ({"id": VarLen("int64")}, lambda: tf.FIFOQueue(9, [tf.int64]), ValueError, "pad="),
        (
            {"id": VarLen("int64", pad=0)},
            lambda: tf.FIFOQueue(9, [tf.int64], [[3]]),
            ValueError,
            "max_length",
        ),
        (
            {"id": VarLen("int64", pad=-1)},
            lambda: tf.PaddingFIFOQueue(9, [tf.int64], [[None]]),
            ValueError,
            "padded with -1",
        ),
    ],
)
def test_a_misfit_is_caught_while_the_graph_is_built(data, schema, queue, error, words):
    with pytest.raises(error, match=words):
        QueueRunner(queue(), Reader(data, schema))


@pytest.mark.parametrize("coordinated", [True, False])
def test_the_consumer_gets_the_real_error_after_the_good_batches(data, native, coordinated):
    data.write_bytes(data.read_bytes()[:-1])
    runner = QueueRunner(tf.FIFOQueue(200, [tf.int64], [[]]), Reader(data, IDS, batch_size=10))
    batch, batches = runner.dequeue_many(20), []
    coordinator = tf.train.Coordinator() if coordinated else None
    expected = tf.errors.DataLossError if native else tf.errors.UnknownError
    with tf.Session(
        config=tf.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)
    ) as session:
        threads = runner.create_threads(session, coordinator, start=True)
        with pytest.raises(expected, match="record 102.*cut short"):
            drain(session, batch, batches)
        for thread in threads:
            thread.join()
    assert np.concatenate(batches).tolist() == list(range(100))
    if coordinator:
        with pytest.raises(expected):
            coordinator.join()


@pytest.mark.parametrize(
    ("element", "words"),
    [
        ((np.zeros(3), 1), "returned float64 for component 0, but the queue holds float32"),
        (([1, 2], 1), r"returned shape \(2,\)"),
        (([1, 2, 3], 1.5), "1.5 does not fit int64"),
        ([1, 2, 3], "must return 2 values"),
    ],
)
def test_a_functions_misfit_reaches_the_first_dequeue(native, element, words):
    runner = QueueRunner(tf.FIFOQueue(9, [tf.float32, tf.int64], [[3], []]), lambda: element)
    with tf.Session() as session:
        runner.create_threads(session, start=True)
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            session.run(runner.dequeue_many(1))


@pytest.mark.parametrize("cut", [True, False])
def test_single_rows_end_with_the_real_error_or_the_data(data, native, cut):
    data.write_bytes(data.read_bytes()[: -1 if cut else None])
    queue = tf.FIFOQueue(4, [tf.int64], names=["id"])
    runner = QueueRunner(queue, Reader(data, IDS, batch_size=10))
    row, rows = runner.dequeue(), []
    with tf.Session() as session:
        threads = runner.create_threads(session, start=True)
        with pytest.raises(tf.errors.OpError, match="cut short" if cut else "insufficient"):
            while True:
                rows.append(session.run(row)["id"])
        for thread in threads:
            thread.join()
    assert rows == list(range(100 if cut else 103))


def test_padded_images_need_a_queue_that_pads(path):
    from support.images import encoded, photo

    write(path, [example(image=strings(encoded(photo(*size)))) for size in [(4, 6), (5, 3)]])

    def runner(queue, shape, spec):
        reader = Reader(path, {"image": spec}, batch_size=1)
        return QueueRunner(queue(9, [tf.uint8], [shape]), reader)

    padded, stored = fastrec.Image(pad=0), fastrec.Image()
    for shape, spec in [([5, 6, 3], padded), ([1, 5, 6, 3], Repeated(padded, pad=0, max_length=1))]:
        with pytest.raises(ValueError, match="largest image.*Give the Image a size"):
            runner(tf.FIFOQueue, shape, spec)
    with pytest.raises(ValueError, match="padded with 9.*the Image a size"):
        runner(tf.PaddingFIFOQueue, [None, None, 3], fastrec.Image(pad=9))
    runner(tf.FIFOQueue, [5, 6, 3], stored)  # All of them might have that size.
    runner(tf.FIFOQueue, [1, 5, 6, 3], Repeated(stored, pad=0, max_length=1))
    right = runner(tf.PaddingFIFOQueue, [None, None, 3], padded)
    batch = right.dequeue_many(2)
    with tf.Session() as session:
        for thread in right.create_threads(session, start=True):
            thread.join()
        assert session.run(batch).shape == (2, 5, 6, 3)


def test_a_function_may_reuse_its_buffer_and_end_the_data():
    memory = np.zeros(32, np.int64)
    buffer, numbers = memory[-memory.ctypes.data % 64 // 8 :][:8], iter(range(5))

    def source():
        buffer[:] = next(numbers)
        return buffer

    runner = QueueRunner(tf.FIFOQueue(9, [tf.int64], [[8]]), source)
    with tf.Session() as session:
        for thread in runner.create_threads(session, start=True):
            thread.join()
        assert [batch[:, 0].tolist() for batch in drain(session, runner.dequeue_up_to(9))] == [
            [0, 1, 2, 3, 4]
        ]


def test_a_second_coordinator_stops_the_threads_that_a_supervisor_started():
    runner = QueueRunner(tf.FIFOQueue(4, [tf.int64], [[]]), itertools.count().__next__, threads=4)
    tf.train.add_queue_runner(runner)
    batch = runner.dequeue_many(3)
    with tf.train.Supervisor().managed_session() as session:
        coordinator = tf.train.Coordinator()
        runner.create_threads(session, coordinator, start=True)
        assert len(session.run(batch)) == 3
        coordinator.request_stop()
        coordinator.join(stop_grace_period_secs=20)
        assert not [thread for thread in threading.enumerate() if "fastrec runner" in thread.name]


def test_a_runner_that_is_not_started_in_this_session_is_an_error_and_a_late_one_is_not(
    data, native, monkeypatch
):
    runner = QueueRunner(tf.FIFOQueue(200, [tf.int64], [[]]), Reader(data, IDS))
    batch = runner.dequeue_many(2)
    config = tf.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)
    with tf.Session(config=config) as session:  # The consumer waits on its only thread.
        late = threading.Timer(0.5, runner.create_threads, [session], {"start": True})
        late.start()
        assert len(drain(session, batch)) == 51
    monkeypatch.setattr("fastrec.tf.v1._runner.START_SECONDS", 0.1)
    with tf.Session() as session, pytest.raises(tf.errors.OpError, match="never started"):
        session.run(batch)


def test_the_golden_case(path):
    reader = Reader(write_golden(path), SCHEMA)
    batch = fastrec.tf.batch_sequences_with_states(
        reader, {"sum": tf.zeros([], tf.int64)}, 4, 2, key="key"
    )
    state, data = batch.state("sum"), batch.sequences["x"]
    fetches = {name: getattr(batch, name, None) for name in GOLDEN[0]} | {
        "state": state,
        "data": data,
    }
    save = batch.save_state("sum", state + tf.reduce_sum(data, 1))
    assert data.shape.as_list() == [None, 4]
    with tf.Session() as session:
        steps = drain(session, [fetches, save])
    assert [{name: value.tolist() for name, value in step.items()} for step, _ in steps] == GOLDEN
    with tf.Session() as session, pytest.raises(tf.errors.OpError, match="was not saved"):
        drain(session, state)
    with pytest.raises(ValueError, match="at least one Sequence"):
        fastrec.tf.batch_sequences_with_states(Reader(path, {"key": Fixed("bytes")}), {}, 4, 2)


def test_windows_of_plain_lists(path):
    schema = {"x": fastrec.VarLen("int64", pad=-1), "y": fastrec.Sequence(fastrec.VarLen("int64"))}
    with fastrec.Writer(path, schema) as writer:
        writer.write({"x": [1, 2, 3], "y": [[4], [5, 6]]})
    batch = fastrec.tf.batch_sequences_with_states(Reader(path, schema), {}, 2, 1, steps="x")
    with tf.Session() as session:
        steps = drain(session, [batch.sequences["x"], batch.context["y"]])
    assert [x.tolist() for x, _ in steps] == [[[1, 2]], [[3, -1]]]
    assert steps[1][1].to_list() == [[[4], [5, 6]]]


def test_windows_of_steps_that_are_lists(path):
    schema = {"x": fastrec.Nested(VarLen("int64"), row_lengths=["rows"])}
    with fastrec.Writer(path, schema) as writer:
        writer.write({"x": [[1, 2, 3], [4, 5, 6]]})
    windows = fastrec.tf.batch_sequences_with_states(Reader(path, schema), {}, 2, 1).sequences["x"]
    assert windows.shape.as_list() == [None, 2, None]
    with tf.Session() as session:
        assert session.run(windows).tolist() == [[[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize("cut", [True, False])
def test_dequeueing_more_than_the_queue_holds(data, cut):
    data.write_bytes(data.read_bytes()[: -1 if cut else None])
    runner = QueueRunner(tf.FIFOQueue(4, [tf.int64], [[]]), Reader(data, IDS, batch_size=10))
    batch, batches = runner.dequeue_many(30), []
    assert batch.shape.as_list() == [30]
    with tf.Session() as session:
        threads = runner.create_threads(session, start=True)
        with pytest.raises(tf.errors.DataLossError if cut else tf.errors.OutOfRangeError):
            while True:
                batches.append(session.run(batch))
        for thread in threads:
            thread.join()
    assert np.concatenate(batches).tolist() == list(range(90))


def test_a_queue_closed_by_another_runner_is_an_error_that_a_late_coordinator_hears_too(data):
    queue = tf.FIFOQueue(200, [tf.int64], [[]])
    runners = [QueueRunner(queue, Reader(data, IDS)) for _ in range(2)]
    coordinator = tf.train.Coordinator()
    with tf.Session() as session:
        for runner in runners:
            runner.create_threads(session)
            for thread in runner.create_threads(session, start=True):
                thread.join()
        assert runners[1].create_threads(session, coordinator, start=True) == []
    with pytest.raises(tf.errors.CancelledError, match="one runner"):
        coordinator.join()


def test_a_function_may_wrap_its_one_value_in_a_tuple():
    queue = tf.FIFOQueue(9, [tf.int64])
    with tf.Session() as session:
        session.run(enqueue_op(queue, lambda: (np.arange(3),)))
        assert session.run(queue.dequeue()).tolist() == [0, 1, 2]


def test_a_packed_stream_fills_a_queue(tmp_path, native):
    paths = some_documents(tmp_path)
    names = ["tokens", "tokens_segment_ids", "tokens_positions"]
    queue = tf.FIFOQueue(10, [tf.int64, tf.int32, tf.int32], [[12]] * 3, names)
    runner = QueueRunner(queue, stream_of_kind("pack", paths), threads=1)
    tf.train.add_queue_runner(runner)
    batch = runner.dequeue_up_to(4)
    with tf.train.MonitoredSession() as session:
        assert as_lists(drain(session, batch)) == as_lists(stream_of_kind("pack", paths))
