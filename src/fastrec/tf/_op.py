"""The native ops: loading them, testing them, and calling them."""

from __future__ import annotations

import functools
import glob
import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.execution import NO_BLOCKS, open_schedule
from fastrec._schema.columns import Schema
from fastrec._schema.specs import Fixed
from fastrec._write.encode import encode_batch
from fastrec.tf._open_feeds import open_feeds

OK = 0
_TEST_FEED = -1
_loading, _testing = threading.Lock(), threading.Lock()


def advance(saved_start: tf.Tensor, steps: tf.Tensor, dataset: int, length: int) -> list[tf.Tensor]:
    return _apply(
        "FastrecAdvance", saved_start=saved_start, steps=steps, dataset=dataset, length=length
    )


def until_end(feed: tf.Tensor) -> list[tf.Tensor]:
    return _apply("FastrecUntilEnd", feed=feed)


def next_arrays(feed: tf.Tensor, dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
    return _apply("FastrecNext", feed=feed, types=list(dtypes))


def _apply(op: str, **arguments: Any) -> list[tf.Tensor]:
    from tensorflow.python.framework import op_def_library

    return list(tf.nest.flatten(op_def_library.apply_op(op, **arguments)))


def available() -> bool:
    """Whether the ops can be used here. The environment variable FASTREC_TF_OP=0 turns them off."""
    with _loading:
        return _load(os.environ.get("FASTREC_TF_OP") != "0")


@functools.cache
def _load(wanted: bool) -> bool:
    try:
        if not wanted:
            raise RuntimeError("FASTREC_TF_OP is 0")
        from tensorflow.python.framework import kernels

        folder = glob.escape(tf.sysconfig.get_lib())
        libraries = sorted(glob.glob(f"{folder}/libtensorflow_*"))
        _core.register_ops(libraries, open_feeds.open, open_feeds.remove)
        if not kernels.get_registered_kernels_for_op("FastrecNext").kernel:
            raise RuntimeError("TensorFlow does not find its kernel")
    except Exception as error:
        warnings.warn(
            f"fastrec's native TensorFlow op is not in use ({error}). Batches pass through "
            "tf.numpy_function instead: the same values, more slowly. tf.train.Checkpoint cannot "
            "save such an iterator, so resume with reader.seek(step).",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    return True


def check() -> None:
    """Tests the op, once. Call it only while TensorFlow runs a dataset: the first Session or eager
    op of a process fixes the sizes of the thread pools, and that must be the user's."""
    with _testing:
        _test()


@functools.cache
def _test() -> None:
    """Passes numbers and strings, short and long, through the op before any user's data."""
    sent = {"number": [3, -(2**40)], "string": [b"\0", b"long" * 20]}
    schema = Schema.of({"number": Fixed("int64"), "string": Fixed("bytes")})
    options, pool = Options(), _core.Pool()
    pipe = _core.Pipe(pool, 0, 0, 1 << 20)
    pipe.push(encode_batch(sent, schema))
    pipe.end(_core.Ending.CLEAN)
    span = _core.Span(
        _core.FileInfo(0, b"", 0), 0, 0, _core.UNBOUNDED, pipe, 0, _core.UNBOUNDED, _core.UNBOUNDED
    )
    source = _core.sequential_source(
        _core.SpanList([span], NO_BLOCKS, []),
        _core.Interleave(1, 1 << 20, 0),
        options.checks(),
        pool,
        0,
        0,
    )
    pipeline = _core.Pipeline(
        source=source,
        outputs=schema.native,
        pool=pool,
        schedule=open_schedule(options),
        skips=options.skips(),
        workers=1,
        caller_helps=False,
        prefetch_bytes=1 << 20,
    )
    answers: list[Any] = [(pipeline, OK, "")] * 2  # At the start, and with the last batch.
    _core.set_feed(
        _TEST_FEED, lambda _: answers.pop() if answers else (None, tf.errors.INTERNAL, "no batch")
    )
    # A session of its own, which takes no GPU.
    config = tf.compat.v1.ConfigProto(
        device_count={"GPU": 0}, inter_op_parallelism_threads=-1, use_per_session_threads=True
    )
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
            feed = tf.constant(_TEST_FEED, tf.int64)
            received = session.run(next_arrays(feed, [tf.int64, tf.string]))
    finally:
        _core.set_feed(_TEST_FEED, None)
        pipeline.stop()
    if [array.tolist() for array in received] != list(sent.values()):
        raise RuntimeError(
            "fastrec's op fails its self-test with this TensorFlow. Set FASTREC_TF_OP=0 to do "
            "without it."
        )
