"""The Writer against building tf.train.Examples and writing them with tf.io.TFRecordWriter.

Both `write` and TensorFlow start from Python values. All times include closing the file.
"""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from common import header, in_turns, row, seconds_of

import fastrec
from fastrec._bench.workloads import WORKLOADS

ROWS = {"tiny": 50_000, "tabular": 10_000, "strings": 20_000, "tokens": 2_000}
REPEATS = 10  # Of the batch, which takes too little time once.


def feature(value: Any) -> tf.train.Feature:
    values = value if isinstance(value, list) else [value]
    if isinstance(values[0], int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    if isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))


def with_tensorflow(path: str, records: list[dict[str, Any]]) -> None:
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            features = tf.train.Features(feature={k: feature(v) for k, v in record.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())


def with_fastrec(path: str, write: Callable[..., None], inputs: list[Any]) -> None:
    with fastrec.Writer(path) as writer:
        for each in inputs:
            write(writer, each)


def examples(path: str, count: int) -> list[tf.train.Example]:
    records = fastrec.Records(path)
    return [tf.train.Example.FromString(records[n]) for n in range(count)]


def compare(name: str, rows: int, folder: str) -> None:
    batch = WORKLOADS[name].make(np.random.default_rng(0), rows)
    columns = {key: values.tolist() for key, values in batch.items()}
    records = [{key: values[n] for key, values in columns.items()} for n in range(rows)]
    table = pa.table(columns)
    paths = [os.path.join(folder, f"{name}-{n}") for n in range(4)]
    write, write_batch = fastrec.Writer.write, fastrec.Writer.write_batch
    theirs, *ours = in_turns(
        lambda: seconds_of(lambda: with_tensorflow(paths[0], records)),
        lambda: seconds_of(lambda: with_fastrec(paths[1], write, records)),
        lambda: (
            seconds_of(lambda: with_fastrec(paths[2], write_batch, [batch] * REPEATS)) / REPEATS
        ),
        lambda: (
            seconds_of(lambda: with_fastrec(paths[3], write_batch, [table] * REPEATS)) / REPEATS
        ),
    )
    assert all(examples(path, 100) == examples(paths[0], 100) for path in paths[1:])
    row(name, f"{rows / theirs:,.0f}", *(f"{theirs / seconds:.1f}x" for seconds in ours))


header("Workload", "TensorFlow, records/s", "write", "write_batch, numpy", "write_batch, Arrow")
with tempfile.TemporaryDirectory(prefix="fastrec-bench-") as folder:
    for name, rows in ROWS.items():
        compare(name, rows, folder)
