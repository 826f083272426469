"""TensorFlow parses what the Writer makes of partitions and Sparses."""

import random

import numpy as np
import pytest
import tensorflow as tf
from support.reference import values_of

import fastrec
from fastrec import Records, SchemaError, Sparse, Writer

Ragged = tf.io.RaggedFeature
KINDS = [
    Ragged.RowLengths,
    Ragged.RowSplits,
    Ragged.RowStarts,
    Ragged.RowLimits,
    Ragged.ValueRowIds,
]


def nested(r, depth):
    """Each list ends with one that is not empty, as ValueRowIds needs."""
    if not depth:
        return r.randrange(100)
    rows = [nested(r, depth - 1) for _ in range(r.randrange(1, 4))]
    return [[], *rows] if depth > 1 and r.random() < 0.3 else rows


@pytest.mark.parametrize("seed", range(10))
def test_partitions(path, seed):
    r = random.Random(seed)
    partitions = [KINDS[seed % 5]("p"), *[r.choice(KINDS)("q")] * (seed // 5)]
    schema = {"x": Ragged(tf.int64, partitions=partitions)}
    rows = [nested(r, len(partitions) + 1) for _ in range(5)]
    with Writer(path, schema) as writer:
        writer.write_batch({"x": rows})
    assert tf.io.parse_example(list(Records(path)), schema)["x"].to_list() == rows
    assert fastrec.decode(Records(path), schema)["x"].tolist() == rows


def test_sparse(path):
    schema = {"x": tf.io.SparseFeature(["i", "j"], "v", tf.float32, [3, 4])}
    dense = np.random.default_rng(0).choice(np.float32([0, 0, 1.5, 2]), (4, 3, 4))
    dense[1] = dense[3] = 0
    with Writer(path, schema) as writer:
        writer.write_batch({"x": tf.sparse.from_dense(dense)})
        writer.write({"x": Sparse([[2, 1]], [7.0], [3, 4])})
        for wrong, words in [([[3, 0]], "outside"), ([[0]], "a row of 2")]:
            with pytest.raises(SchemaError, match=words):
                writer.write({"x": Sparse(wrong, [1.0], [3, 4])})
    found = tf.sparse.to_dense(tf.io.parse_example(list(Records(path)), schema)["x"]).numpy()
    assert (found[:4] == dense).all() and found[4, 2, 1] == found[4].sum() == 7
    with Writer(f"{path}.copy", schema) as writer:
        writer.write_batch(fastrec.decode(Records(path), schema))
    assert list(Records(f"{path}.copy")) == list(Records(path))


def test_an_empty_last_row_has_no_row_id(path):
    schema = {"x": Ragged(tf.int64, partitions=[Ragged.ValueRowIds("p")])}
    with Writer(path, schema) as writer, pytest.raises(SchemaError, match="last row"):
        writer.write({"x": [[1], []]})


def test_protobuf_reads_what_the_core_makes_of_dicts(path):
    rng = np.random.default_rng(0)
    records = [
        {
            "i": (rng.integers(-(2**63), 2**63, n) >> n).tolist(),
            "f": rng.random(n, np.float32).tolist(),
            "é": [rng.bytes(size) for size in rng.integers(0, 200, n)],
        }
        for n in rng.integers(0, 60, 100)
    ]
    with Writer(path) as writer:
        for record in records:
            writer.write(record)
    for payload, record in zip(Records(path), records, strict=True):
        features = tf.train.Example.FromString(payload).features.feature
        assert {key: values_of(features[key]) for key in features} == record
