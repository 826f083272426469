"""The checkpoints of iterators that release c10399a has stored."""

import pytest
import tensorflow as tf
from support.stored import STORED, cases, open_stream, rest_of

import fastrec


@pytest.mark.parametrize("number", range(len(cases("checkpoints"))))
def test_a_checkpoint_gives_what_was_left(number):
    case = cases("checkpoints")[number]
    dataset = fastrec.tf.dataset(open_stream(case["kind"], case["way"], case["shard"], epochs=2))
    batches = iter(dataset.map(lambda batch: {"id": batch.get("id", batch.get("tokens"))}))
    tf.train.Checkpoint(data=batches).read(str(STORED / f"checkpoints/{number:02}"))
    assert rest_of(batches, case["kind"]) == case["rest"]
