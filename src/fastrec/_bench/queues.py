"""Contenders that run under queue runners."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

import fastrec.tf
from fastrec._base.options import Options
from fastrec._bench.contenders import Contender, Job, Running
from fastrec._bench.parsing import parser, to_numpy
from fastrec._schema.columns import Schema
from fastrec.tf._signature import dtype_of

v1 = tf.compat.v1


def contenders(job: Job) -> list[Contender]:
    """TFRecordReader at its best, and then all three filling one queue with decoded rows.

    In a finalized graph, fastrec's runner takes whole batches past that queue where it can.
    """
    found = []
    decodes_rows = not any(column.ragged_rank for column in Schema.of(job.schema).columns)
    for threads in sorted({1, Options().thread_count()}):
        variant = f"{threads} enqueue thread{'s' * (threads > 1)}"
        for method in ("read", "read_up_to"):
            name = f"TFRecordReader.{method}"
            start = _starter(functools.partial(parse_after_queue, job, method, threads))
            found.append(Contender(name, "TFRecordReader", start, variant))
            if decodes_rows:
                start = _starter(functools.partial(_parse_before_queue, job, method, threads))
                found.append(Contender(f"row queue: {name}", "queues", start, variant))
        if decodes_rows:
            start = _starter(functools.partial(_fastrec_queue, job, threads))
            found.append(
                Contender("row queue: fastrec.tf.QueueRunner", "queues", start, variant, True)
            )
    if decodes_rows:
        build = functools.partial(_fastrec_queue, job, 1)
        start = functools.partial(running_graph, build, finalized=True)
        found.append(Contender("fastrec.tf.QueueRunner, finalized", "queues", start, ours=True))
    return found


def _readers(job: Job, method: str, threads: int) -> list[tf.Tensor]:
    """For each thread, a vector of serialized records (`read_up_to`) or one (`read`)."""
    names = v1.train.string_input_producer(job.paths, shuffle=False)
    options = tf.io.TFRecordOptions("" if job.compression == "none" else job.compression.upper())
    readers = [v1.TFRecordReader(options=options) for _ in range(threads)]
    if method == "read":
        return [reader.read(names)[1] for reader in readers]
    return [reader.read_up_to(names, job.batch_size)[1] for reader in readers]


def parse_after_queue(job: Job, method: str, threads: int) -> Any:
    queue = tf.queue.FIFOQueue(4 * job.batch_size, [tf.string], [[]])
    put = queue.enqueue if method == "read" else queue.enqueue_many
    enqueues = [put([records]) for records in _readers(job, method, threads)]
    v1.train.add_queue_runner(v1.train.QueueRunner(queue, enqueues))
    return parser(job.schema)(queue.dequeue_many(job.batch_size))


def _row_queue(job: Job) -> tf.queue.QueueBase:
    columns = Schema.of(job.schema).columns
    shapes = [column.output.shape[1:] for column in columns]
    kind = tf.queue.PaddingFIFOQueue if any(None in s for s in shapes) else tf.queue.FIFOQueue
    return kind(4 * job.batch_size, [dtype_of(c.dtype) for c in columns], shapes, list(job.schema))


def _parse_before_queue(job: Job, method: str, threads: int) -> Any:
    queue, parse = _row_queue(job), parser(job.schema)
    put = queue.enqueue if method == "read" else queue.enqueue_many
    enqueues = [put(parse(records)) for records in _readers(job, method, threads)]
    v1.train.add_queue_runner(v1.train.QueueRunner(queue, enqueues))
    return queue.dequeue_many(job.batch_size)


def _fastrec_queue(job: Job, threads: int) -> Any:
    runner = fastrec.tf.QueueRunner(_row_queue(job), job.reader(), threads=threads)
    v1.train.add_queue_runner(runner)
    return runner.dequeue_many(job.batch_size)


@contextlib.contextmanager
def running_graph(build: Callable[[], Any], *, finalized: bool = False) -> Iterator[Running]:
    with tf.Graph().as_default(), v1.Session() as session:
        batch = build()
        first = next(iter(batch.values()))
        rows = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
        # Running the ops computes every output, and copies none to Python. As mere control
        # dependencies they would be optimised away.
        ops = [output.op for output in tf.nest.flatten(batch, expand_composites=True)]
        step = session.make_callable([rows, *ops])
        session.run(v1.tables_initializer())
        if finalized:
            session.graph.finalize()
        coordinator = tf.train.Coordinator()
        threads = v1.train.start_queue_runners(session, coordinator)
        try:
            yield Running(
                lambda count: sum(int(step()[0]) for _ in range(count)),
                lambda: to_numpy(session.run(batch)),
            )
        finally:
            coordinator.request_stop()
            coordinator.join(threads)


def _starter(build: Callable[[], Any]) -> Callable[[], Any]:
    return functools.partial(running_graph, build)
