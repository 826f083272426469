"""Sparse and partitioned specs against TensorFlow's parser."""

import numpy as np
import pytest
import tensorflow as tf
from support import example, feature_lists, floats, ints, strings, write

import fastrec

Feature = tf.io.RaggedFeature
KINDS = ["RowLengths", "RowSplits", "RowStarts", "RowLimits", "ValueRowIds", "UniformRowLength"]


def random_values(rng, dtype, count):
    if dtype == tf.string:
        return strings(*(rng.bytes(rng.integers(4)) for _ in range(count)))
    return (
        floats(*rng.random(count))
        if dtype == tf.float32
        else ints(*map(int, rng.integers(-9, 300, count)))
    )


def random_cell(rng, spec):
    """The features of one record, or of one step."""
    features, rows = {}, int(rng.integers(4))
    for partition in spec.partitions:
        kind = type(partition).__name__
        if kind == "UniformRowLength":
            rows *= partition.length
            continue
        lengths = rng.integers(0, 4, rows)
        if kind == "ValueRowIds" and rows:
            lengths[-1] += 1  # Row ids cannot end with an empty row.
        splits = np.append(0, lengths.cumsum())
        stored = {
            "RowLengths": lengths,
            "RowSplits": splits,
            "RowStarts": splits[:-1],
            "RowLimits": splits[1:],
            "ValueRowIds": np.repeat(np.arange(rows), lengths),
        }[kind]
        features[partition.key], rows = ints(*stored.tolist()), int(splits[-1])
    return features | {"v": random_values(rng, spec.dtype, rows)}


def random_spec(rng):
    partitions = [
        getattr(Feature, kind)(int(rng.integers(1, 4)) if kind.startswith("Uniform") else f"p{at}")
        for at, kind in enumerate(rng.choice(KINDS, rng.integers(1, 5)))
    ]
    dtype = [tf.int64, tf.float32, tf.string][rng.integers(3)]
    return Feature(dtype, "v", partitions, [tf.int32, tf.int64][rng.integers(2)])


def assert_same_ragged(ours, theirs):
    assert ours.to_list() == theirs.to_list()
    assert (ours.dtype, ours.row_splits.dtype) == (theirs.dtype, theirs.row_splits.dtype)
    assert (ours.ragged_rank, ours.shape) == (theirs.ragged_rank, theirs.shape)


@pytest.mark.parametrize("seed", range(40))
def test_partitions_equal_parse_example(tmp_path, seed):
    rng = np.random.default_rng(seed)
    spec = random_spec(rng)
    records = [example(random_cell(rng, spec)) for _ in range(rng.integers(1, 12))]
    theirs = tf.io.parse_example(records, {"x": spec})["x"]
    schema = {"x": spec, "n": fastrec.Length("x")}
    reader = fastrec.Reader(write(tmp_path / "data", records), schema)
    [batch] = reader
    assert batch["x"].tolist() == theirs.to_list()
    assert batch["n"].tolist() == theirs.row_lengths().numpy().tolist()
    [batch] = fastrec.tf.dataset(reader)
    assert_same_ragged(batch["x"], theirs)


@pytest.mark.parametrize("seed", range(12))
def test_partitioned_steps_equal_parse_sequence_example(tmp_path, seed):
    rng = np.random.default_rng(seed)
    spec, records = random_spec(rng), []
    for _ in range(6):
        steps = [random_cell(rng, spec) for _ in range(rng.integers(1, 4))]
        records.append(feature_lists(**{key: [step[key] for step in steps] for key in steps[0]}))
    theirs = tf.io.parse_sequence_example(records, sequence_features={"x": spec})[1]["x"]
    reader = fastrec.Reader(write(tmp_path / "data", records), {"x": fastrec.Sequence(spec)})
    [batch] = fastrec.tf.dataset(reader)
    assert_same_ragged(batch["x"], theirs)


@pytest.mark.parametrize("seed", range(20))
def test_sparse_features_equal_parse_example(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 6, rng.integers(1, 4)).tolist()
    keys, dtype = [f"i{n}" for n in range(len(size))], [tf.int64, tf.float32, tf.string][seed % 3]
    spec = tf.io.SparseFeature(keys, "v", dtype, size, already_sorted=seed % 4 == 0)
    if len(size) == 1:
        spec = spec._replace(index_key=keys[0], size=size[0])
    records = []
    for _ in range(rng.integers(1, 9)):
        places = rng.permutation(np.prod(size))[: rng.integers(6)]
        indices = [ints(*axis.tolist()) for axis in np.unravel_index(places, size)]
        cell = dict(zip(keys, indices, strict=True), v=random_values(rng, dtype, len(places)))
        records.append(example(cell if len(places) or rng.integers(2) else {}))
    theirs = tf.io.parse_example(records, {"x": spec})["x"]
    reader = fastrec.Reader(
        write(tmp_path / "data", records), {"x": spec}, batch_size=len(records), drop_remainder=True
    )
    dataset = fastrec.tf.dataset(reader)
    assert dataset.element_spec["x"].shape[1:] == size
    signature = {"x": tf.SparseTensorSpec([None, *size], dtype)}
    ways = [reader, dataset]
    if seed < 3:
        ways += [
            fastrec.tf.dataset(reader.map(dict)),
            fastrec.tf.dataset(reader.map(dict), signature=signature),
            tf.data.Dataset.from_generator(reader, output_signature=fastrec.tf.signature(reader)),
        ]
    for way in ways:
        [batch] = way
        for field in fastrec.Sparse._fields:
            np.testing.assert_array_equal(getattr(batch["x"], field), getattr(theirs, field))
    assert isinstance(next(iter(dataset))["x"], tf.SparseTensor)


def test_no_value_moves_into_another_record(tmp_path):
    """The batch's totals agree, which is all that TensorFlow checks."""
    records = [
        example(v=ints(1, 2, 3), p=ints(2)),
        example(v=ints(4), p=ints(2)),
        example(v=ints(5), p=ints(0, 1)),
    ]
    path = write(tmp_path / "data", records)
    for spec, text in [
        (Feature(tf.int64, "v", [Feature.RowLengths("p")]), "add up to 3"),
        (Feature(tf.int64, "v", [Feature.RowSplits("p")]), "rise from 0 to 3"),
        (Feature(tf.int64, "v", [Feature.RowStarts("p")]), "rise from 0"),
        (Feature(tf.int64, "v", [Feature.RowLimits("p")]), "end with 3"),
        (Feature(tf.int64, "v", [Feature.ValueRowIds("p")]), "a row id for each"),
        (Feature(tf.int64, "v", [Feature.RowLengths("q")]), '"q", which is missing'),
        (tf.io.SparseFeature("p", "v", tf.int64, 9), "3 values, and needs as many indices"),
    ]:
        with pytest.raises(fastrec.SchemaError, match=text) as caught:
            list(fastrec.Reader(path, {"x": spec}))
        assert caught.value.record == 0


@pytest.mark.parametrize("index, text", [(9, "Raise it to 10"), (-1, "the index -1")])
def test_a_sparse_index_must_lie_within_the_size(index, text):
    spec = tf.io.SparseFeature("i", "v", tf.int64, 9)
    with pytest.raises(fastrec.SchemaError, match=text):
        fastrec.decode([example(v=ints(1), i=ints(index))], {"x": spec})


def test_skipped_records_leave_no_indices_behind(tmp_path):
    cells = [([2, 1], [20, 10]), ([1, 99], [0, 0]), ([0], [5])]
    path = write(tmp_path / "data", [example(i=ints(*i), v=ints(*v)) for i, v in cells])
    reader = fastrec.Reader(
        path, {"x": tf.io.SparseFeature("i", "v", tf.int64, 3)}, on_mismatch="skip"
    )
    with pytest.warns(fastrec.DataWarning):
        [batch] = reader
    assert [part.tolist() for part in batch["x"]] == [[[0, 1], [0, 2], [1, 0]], [10, 20, 5], [2, 3]]


def test_one_row_id_cannot_claim_all_memory():
    spec = Feature(tf.int64, "v", [Feature.ValueRowIds("p")])
    with pytest.raises(fastrec.SchemaError, match="below 16,777,216"):
        fastrec.decode([example(v=ints(1), p=ints(2**40))], {"x": spec})
