"""Real files by other people, against TensorFlow and protobuf."""

import csv
import re

import numpy as np
import pytest
import tensorflow as tf
from support.reference import values_of

import fastrec


def described(samples, pattern):
    with open(samples / "SOURCES.tsv") as table:
        rows = [
            row
            for row in csv.DictReader(table, delimiter="\t")
            if re.search(pattern, row["what it holds"])
        ]
    assert rows
    return [(samples / row["file"], row["what it holds"]) for row in rows]


def test_records_are_tensorflows(samples):
    for path, text in described(samples, "records="):
        compression = re.search(r"compression=(\w+)", text)[1].upper().replace("NONE", "")
        expected = list(
            tf.data.TFRecordDataset(str(path), compression)
            .batch(10**5)
            .get_single_element()
            .numpy()
        )
        assert list(fastrec.Records(path)) == expected, path
        assert fastrec.verify(path).records == int(re.search(r"records=(\d+)", text)[1])


def test_values_are_protobufs_with_no_schema_given(samples):
    for path, _ in described(samples, "^(Sequence)?Example"):
        batches = fastrec.Reader(path, batch_size=1)
        for record, batch in zip(fastrec.Records(path), batches, strict=True):
            message = tf.train.SequenceExample.FromString(record)
            expected = {key: values_of(feature) for key, feature in message.context.feature.items()}
            lists = message.feature_lists.feature_list
            expected |= {key: [values_of(step) for step in lists[key].feature] for key in lists}
            assert set(expected) <= set(batch)
            for key, output in batch.items():
                row = output[0]
                found = (
                    [np.ravel(np.array(step, object)).tolist() for step in row]
                    if key in lists
                    else np.ravel(np.array(row, object)).tolist()
                )
                assert found == expected.get(key, []), (path, key)


def test_the_others_get_their_diagnosis(samples):
    for path, _ in described(samples, "non-Example|not protos|Event protos"):
        with pytest.raises(fastrec.SchemaError, match="not tf.train.Examples.*Records"):
            fastrec.Reader(path)
    for path, text in described(samples, "NOT A TFRECORD"):
        with pytest.raises(
            fastrec.FormatError, match=re.search("ArrayRecord|Git LFS pointer", text)[0]
        ):
            fastrec.Reader(path)


def test_a_glob_leaves_out_a_spec_sidecar(samples):
    assert len(fastrec.Records(samples / "tensorflow-agents__antmaze*.tfrecord*")) == 18
