"""Python collects garbage on whichever thread allocates, and TensorFlow's threads run Python."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from support import IDS, numbered, run_python, soon, write

import fastrec
from fastrec.tf._open_feeds import open_feeds


@pytest.fixture
def data(path):
    return write(path, numbered(0, 50))


DROPPED_IN_A_CYCLE = """
    import faulthandler, gc, sys, threading, time, tensorflow as tf, fastrec
    from fastrec.tf._open_feeds import open_feeds

    def in_tf_data(reader, step):
        ids = fastrec.tf.dataset(reader).map(lambda batch: batch["id"])
        return ids.map(lambda ids: tf.numpy_function(step, [ids], tf.int64))

    def in_stream(reader, step):
        signature = tf.TensorSpec([1], tf.int64)
        return fastrec.tf.dataset(reader.map(lambda batch: step(batch["id"])), signature=signature)

    def distributed(dataset):
        return iter(tf.distribute.MirroredStrategy(["CPU:0"]).experimental_distribute_dataset(dataset))

    class InSession:
        def __init__(self, dataset):
            self.ids = tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()
            self.session = tf.compat.v1.Session()

        def __next__(self):
            return self.session.run(self.ids)

    def drop(place, iterate):
        dropped, collected = threading.Event(), threading.Event()

        def step(ids):
            if ids[0] == 1 and dropped.wait():
                gc.collect()
                collected.set()
            return ids

        iterator = iterate(place(fastrec.Reader(sys.argv[1], batch_size=1), step).prefetch(1))
        assert int(next(iterator)[0]) == 0 and open_feeds._feeds
        cycle = [iterator]
        cycle.append(cycle)
        del iterator, cycle
        dropped.set()
        collected.wait()
        while open_feeds._feeds:  # The pass is closed, too.
            time.sleep(0.01)
        print("freed")

    gc.freeze()
    gc.disable()
    faulthandler.dump_traceback_later(60, exit=True)
    for place in in_tf_data, in_stream:
        drop(place, iter)
        drop(place, lambda dataset: dataset.as_numpy_iterator())
        drop(place, lambda dataset: iter(tf.data.Dataset.zip(dataset).prefetch(1)))
        drop(place, distributed)
        with tf.Graph().as_default():
            drop(place, InSession)
"""


@pytest.mark.parametrize("op", ["1", "0"])
def test_an_iterator_may_be_collected_on_a_thread_that_it_waits_for(data, op):
    assert run_python(DROPPED_IN_A_CYCLE, data, FASTREC_TF_OP=op).stdout == "freed\n" * 10


@pytest.mark.parametrize(("thread", "at_once"), [("training", True), ("fastrec stage", False)])
def test_a_pass_closes_with_the_last_of_the_iterators_that_share_it(data, native, thread, at_once):
    before = set(open_feeds._feeds)
    held = [iter(fastrec.tf.dataset(fastrec.Reader(data, IDS, epochs=None)))]
    next(held[0])
    (feed,) = set(open_feeds._feeds) - before
    parts = tf.nest.flatten(held[0], expand_composites=True)
    held.append(tf.nest.pack_sequence_as(held[0], parts, expand_composites=True))
    del parts

    def drop():
        held.clear()
        return feed not in open_feeds._feeds

    with ThreadPoolExecutor(1, thread) as other:
        assert other.submit(drop).result() or not at_once
    assert soon(lambda: feed not in open_feeds._feeds)
