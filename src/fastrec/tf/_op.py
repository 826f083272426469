"""The native op: loading it, testing it, and calling it."""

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
from fastrec._schema.encode import encode_batch
from fastrec._schema.specs import Fixed

OK = 0
_TEST_FEED = -1
_loading = threading.Lock()


def next_arrays(feed: tf.Tensor, dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
    from tensorflow.python.framework import op_def_library

    return list(op_def_library.apply_op("FastrecNext", feed=feed, types=list(dtypes)))


def available() -> bool:
    """Whether the op works here. The environment variable FASTREC_TF_OP=0 turns it off."""
    with _loading:
        return _load(os.environ.get("FASTREC_TF_OP") != "0")


@functools.cache
def _load(wanted: bool) -> bool:
    try:
        if not wanted:
            raise RuntimeError("FASTREC_TF_OP is 0")
        folder = glob.escape(tf.sysconfig.get_lib())
        _core.register_op(sorted(glob.glob(f"{folder}/libtensorflow_*")))
        _test()
    except Exception as error:
        warnings.warn(
            f"fastrec's native TensorFlow op is not in use ({error}). Batches pass through "
            "tf.numpy_function instead: the same values, more slowly.",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    return True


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
        watched_records=0,
    )
    answers: list[Any] = [(pipeline, OK, "")] * 2  # At the start, and with the last batch.
    _core.set_feed(
        _TEST_FEED, lambda _: answers.pop() if answers else (None, tf.errors.INTERNAL, "no batch")
    )
    # A session of its own, which takes no GPU and fixes none of the user's thread settings.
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
        raise RuntimeError("it failed its self-test")
