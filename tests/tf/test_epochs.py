"""Which passes use an epoch, although tf.data reads ahead."""

from itertools import islice

import pytest
import tensorflow as tf
from support import IDS, numbered, write

import fastrec

STREAMS = {"plain": lambda reader: reader, "map": lambda reader: reader.map(dict)}
AFTER = {
    "nothing": lambda dataset: dataset,
    "prefetch": lambda dataset: dataset.map(lambda batch: batch).prefetch(100),
    "repeat": lambda dataset: dataset.repeat().prefetch(100),
}
each_pipeline = pytest.mark.parametrize(
    ("stream", "after"), [(s, a) for s in STREAMS.values() for a in AFTER.values()]
)


def flat(batches):
    return [int(number) for batch in batches for number in batch["id"]]


@pytest.fixture
def make(path):
    write(path, numbered(0, 100))
    return lambda **more: fastrec.Reader(path, IDS, **{"batch_size": 10, "shuffle": True} | more)


@each_pipeline
def test_a_peek_moves_nothing(make, stream, after):
    reader, expected = make(), flat(make())
    reader.seek(3)
    dataset = after(fastrec.tf.dataset(stream(reader)))
    assert flat([next(iter(dataset))]) == flat(dataset.take(1)) == expected[30:40]
    assert flat(reader) == expected[30:]


@pytest.mark.parametrize("stream", STREAMS.values())
@pytest.mark.parametrize("ahead", [0, 100])
def test_a_short_loop_uses_its_epoch_and_an_endless_one_goes_on_exactly(make, stream, ahead):
    whole = flat(make(epochs=3))
    for epochs, expected in (1, whole[:20] + whole[100:120] + whole[200:220]), (None, whole[:60]):
        dataset = fastrec.tf.dataset(stream(make(epochs=epochs)))
        dataset = (dataset.prefetch(ahead) if ahead else dataset).take(2)
        assert [n for _ in range(3) for n in flat(dataset)] == expected


def test_the_first_element_may_take_several_epochs(make):
    [element] = fastrec.tf.dataset(make()).repeat().batch(25).take(1)
    assert element["id"].numpy().ravel().tolist() == flat(make(epochs=3))[:250]


def test_steps_inside_a_tf_function_count(make):
    reader = make()
    next(batches := iter(fastrec.tf.dataset(reader)))
    tf.function(lambda batches: next(batches))(batches)
    del batches
    assert flat(reader) == flat(make(epochs=2))[100:]


def test_a_dataset_of_one_batch_moves_on_when_it_is_looped_over(make):
    dataset = fastrec.tf.dataset(make(batch_size=100))
    assert flat(islice(dataset, 1)) == flat(dataset) != flat(dataset)


@pytest.mark.parametrize("options", [{}, {"shard": (1, 3), "epochs": 2}, {"drop_remainder": True}])
def test_single_records_have_a_length(make, options):
    records = fastrec.tf.dataset(make(batch_size=7, **options), batched=False)
    batches = records.map(lambda record: record).shuffle(5).skip(1).batch(8)
    assert (len(records), len(batches)) == (len(list(records)), len(list(batches)))
    for unknown in (
        records.filter(lambda _: True),
        fastrec.tf.dataset(make(on_damage="skip"), batched=False),
    ):
        assert unknown.cardinality() == tf.data.UNKNOWN_CARDINALITY
