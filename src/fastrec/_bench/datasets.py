"""Contenders that are a tf.data.Dataset. All are iterated inside a tf.function, the fastest way."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

import fastrec.tf
from fastrec._base.options import Options
from fastrec._bench import decoding
from fastrec._bench.contenders import Contender, Job, Running
from fastrec._bench.parsing import parser, to_numpy
from fastrec._schema.columns import Schema
from fastrec.tf._watched import untuned

AUTOTUNE = tf.data.AUTOTUNE
_plain = tf.autograph.experimental.do_not_convert


def records(job: Job, files: Any, **options: Any) -> tf.data.Dataset:
    compression = "" if job.compression == "none" else job.compression.upper()
    return tf.data.TFRecordDataset(files, compression, **options)


def pipelines(job: Job) -> dict[str, Callable[[], tf.data.Dataset]]:
    """Endless tf.data pipelines, tuned in the ways that have been seen to win.

    They may give up determinism and mix the files, which fastrec does not.
    """
    variants = decoding.pipelines(job) if job.image_size else _parsing_pipelines(job)
    return {name: functools.partial(_prefetched, make) for name, make in variants.items()}


def _parsing_pipelines(job: Job) -> dict[str, Callable[[], tf.data.Dataset]]:
    parse, size, cores = parser(job.schema), job.batch_size, Options().thread_count()
    files = tf.data.Dataset.from_tensor_slices(job.paths).repeat

    def per_file(parallel: int, buffer: int | None) -> tf.data.Dataset:
        read = _plain(lambda path: records(job, path, buffer_size=buffer).batch(size).map(parse))
        cycle = max(cores, 4) if parallel == AUTOTUNE else parallel
        return files().interleave(read, cycle, num_parallel_calls=parallel, deterministic=False)

    def batch_then_parse(**options: Any) -> tf.data.Dataset:
        return (
            records(job, files(), **options).batch(size).map(parse, AUTOTUNE, deterministic=False)
        )

    def parse_then_batch() -> tf.data.Dataset:
        parsed = records(job, files(), num_parallel_reads=cores).map(
            parse, AUTOTUNE, deterministic=False
        )
        return parsed.batch(size)

    variants: dict[str, Callable[[], tf.data.Dataset]] = {
        "interleave per-file batch and parse, autotuned": lambda: per_file(AUTOTUNE, 1 << 20),
        "interleave per-file batch and parse, a file a core": lambda: per_file(cores, 1 << 20),
        "interleave per-file batch and parse, default buffer": lambda: per_file(cores, None),
        "read, batch, parallel parse": lambda: batch_then_parse(buffer_size=1 << 20),
        "parallel read, batch, parallel parse": lambda: batch_then_parse(
            num_parallel_reads=AUTOTUNE
        ),
    }
    if not any(column.sequence or column.free for column in Schema.of(job.schema).columns):
        variants["parallel read, parallel parse, batch"] = parse_then_batch
    return variants


def contenders(job: Job) -> list[Contender]:
    def from_generator() -> tf.data.Dataset:
        reader = job.reader()
        return tf.data.Dataset.from_generator(reader, output_signature=fastrec.tf.signature(reader))

    return [
        Contender(
            "fastrec.tf.dataset",
            "tf",
            _starter(lambda: fastrec.tf.dataset(job.reader())),
            ours=True,
        ),
        Contender("fastrec through from_generator", "tf", _starter(from_generator), ours=True),
        *(
            Contender("tf.data", "tf.data", _starter(make), name)
            for name, make in pipelines(job).items()
        ),
    ]


def floor_contender(job: Job) -> Contender:
    """What TensorFlow itself takes to hand out a batch that it has already."""

    def one_batch() -> tf.data.Dataset:
        batch = next(iter(fastrec.tf.dataset(job.reader())))
        return untuned(tf.data.Dataset.from_tensors(batch).repeat())

    return Contender("floor: one batch, repeated", "tf", _starter(one_batch, checked=False))


def _prefetched(make: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    return make().prefetch(AUTOTUNE)


def _rows(batch: dict[str, Any]) -> tf.Tensor:
    output = next(iter(batch.values()))
    if isinstance(output, tuple):
        return tf.size(output[1]) - 1
    return output.nrows(tf.int32) if isinstance(output, tf.RaggedTensor) else tf.shape(output)[0]


def _starter(make: Callable[[], tf.data.Dataset], *, checked: bool = True) -> Callable[[], Any]:
    def loop(iterator: Any, count: tf.Tensor) -> tf.Tensor:
        def step(done: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return done + 1, rows + _rows(next(iterator))

        return tf.while_loop(lambda done, _: done < count, step, (0, 0))[1]

    take = tf.function(loop, autograph=False)

    @contextlib.contextmanager
    def start() -> Iterator[Running]:
        held = [iter(make())]
        try:
            yield Running(
                lambda count: int(take(held[0], tf.constant(count))),
                (lambda: to_numpy(next(held[0]))) if checked else None,
            )
        finally:
            held.clear()  # Stops its threads.

    return start
