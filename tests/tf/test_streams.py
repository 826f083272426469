"""Streams other than a flat Reader, through each of TensorFlow's adapters."""

import re

import numpy as np
import pytest
import tensorflow as tf
from support import IDS, example, feature_lists, ints, numbered, write
from support.documents import KINDS, as_lists, some_documents, stream_of_kind
from support.golden import GOLDEN, SCHEMA, write_golden

import fastrec
from fastrec import Fixed, Reader, VarLen

NESTED = {"z": {"id": Fixed("int64", key="id"), "all": VarLen("int64", key="tokens")}, **IDS}


@pytest.fixture
def data(path):
    return write(path, numbered(0, 25))


@pytest.mark.parametrize("ragged", [False, True])
def test_a_nested_schema(data, native, ragged):
    schema = NESTED if ragged else {"z": {"id": NESTED["z"]["id"]}, "a": Fixed("int8", key="id")}
    reader = Reader(data, schema, batch_size=10)
    found = list(fastrec.tf.dataset(reader))[1]
    assert found["z"]["id"].dtype == tf.int64 and found["z"]["id"][3] == 13
    assert not ragged or found["z"]["all"].to_list()[:2] == [[10] * 3, [11] * 4]


def test_a_map_gives_any_nest_and_moves_its_own_stream(data, native):
    def function(batch):
        names = np.array([f"n{n}" for n in batch["id"]])
        return {"b": batch["z"]["all"], "a": names}, [batch["id"][::-1] / 2, len(names)]

    reader = Reader(data, NESTED, batch_size=10)
    stream = reader.map(function, threads=2)
    dataset = fastrec.tf.dataset(stream)
    assert len(dataset) == 3 and dataset.element_spec[1][0] == tf.TensorSpec([None], tf.float64)
    *_, (features, (halves, rows)) = dataset
    assert features["a"][0] == b"n20" and features["b"].to_list()[2] == [22]
    assert halves.numpy().tolist() == [12, 11.5, 11, 10.5, 10] and rows == 5
    assert stream.state_dict()["epoch"] == 1
    signature = fastrec.tf.signature(stream)
    *_, (features, _) = tf.data.Dataset.from_generator(stream, output_signature=signature)
    assert features["b"][1].numpy().tolist() == [0, 6, 6, 7, 9, 12]


def test_a_batch_that_does_not_fit_shows_a_signature_that_works(data):
    schema = {"padded": VarLen("int64", key="tokens", pad=0), "ragged": NESTED["z"]["all"]}
    stream = Reader(data, schema, batch_size=3).map(dict)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'"padded" is .*\[3, 5\]') as caught:
        list(fastrec.tf.dataset(stream))
    signature = eval(re.search(r"signature=(\{.*\})\)", caught.value.message)[1])
    widths = [b["padded"].shape[1] for b in fastrec.tf.dataset(stream, signature=signature)]
    assert widths == [2, 5, 6, 4, 6, 3, 6, 2, 3]


def test_a_map_that_stops_or_changes_its_nest_is_an_error(data):
    def stop(batch):
        return next(iter([])) if batch["id"][0] else batch

    reader = Reader(data, IDS, batch_size=10)
    with pytest.raises(tf.errors.OpError, match="raised StopIteration"):
        list(fastrec.tf.dataset(reader.map(stop)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="same nest"):
        list(fastrec.tf.dataset(reader.map(lambda b: {f"k{b['id'][0]}": b["id"]})))
    with pytest.raises(ValueError, match="same dtype|for a stream after"):
        fastrec.tf.dataset(reader, signature={"id": tf.TensorSpec([None], tf.int64)})


@pytest.mark.parametrize("mapped", [False, True])
def test_a_peek_does_not_disarm_the_guard(data, native, mapped):
    stream = Reader(data, IDS, batch_size=1, epochs=None)
    stream = stream.map(dict) if mapped else stream
    iterator = iter(fastrec.tf.dataset(stream))
    for _ in range(3):
        next(iterator)
        next(iter(stream))
        with pytest.raises(RuntimeError, match="TensorFlow reads ahead"):
            stream.state_dict()
    stream.seek(4)
    assert stream.state_dict()["position"] == 4


def test_a_queue_takes_a_mapped_stream(data):
    stream = Reader(data, IDS, batch_size=10).map(lambda b: {"a": {"b": b["id"] + 1}})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        queue = tf.queue.FIFOQueue(100, [tf.int64], [[]], names=["a/b"])
        session.run(fastrec.tf.enqueue_op(queue, stream))
        assert session.run(queue.dequeue_many(10))["a/b"].tolist() == list(range(1, 11))


def test_windows_of_a_mapped_stream(path):
    stream = Reader(write_golden(path), SCHEMA).map(lambda b: {"in": {"x": b["x"]}, "k": b["key"]})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch = fastrec.tf.batch_sequences_with_states(stream, {}, 4, 2, key="k")
        for step in GOLDEN:
            assert session.run(batch.sequences)["in"]["x"].tolist() == step["data"]


def test_windows_have_static_shapes_and_take_tensorflows_specs(path):
    step = tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True)
    write(path, [example(x=ints(1, 2, 3, 4)), feature_lists(x=[ints(5, 6)])])
    reader = Reader(path, {"x": step}, batch_size=3, drop_remainder=True)
    dataset = fastrec.tf.dataset(reader.windows({"x": [0, 1]}))
    assert dataset.element_spec["x"].shape == (3, 2, 2)
    [batch] = dataset
    assert batch["x"].numpy().reshape(3, 4).tolist() == [[1, 2, 3, 4], [3, 4, 3, 4], [5, 6, 5, 6]]


@pytest.mark.parametrize("kind", KINDS)
def test_planned_streams(tmp_path, native, kind):
    paths = some_documents(tmp_path, "none" if native else "gzip")
    expected = as_lists(stream_of_kind(kind, paths))
    stream = stream_of_kind(kind, paths)
    stream.seek(2)
    assert as_lists(fastrec.tf.dataset(stream), 28) == expected[2:]
    assert as_lists(fastrec.tf.dataset(stream_of_kind(kind, paths).map(dict))) == expected
    if "pack" in kind:
        stream = stream_of_kind(kind, paths)
        signature = fastrec.tf.signature(stream)
        assert (
            as_lists(tf.data.Dataset.from_generator(stream, output_signature=signature)) == expected
        )
