"""Feeds a RandomShuffleQueue from a Python function, on 4 threads under a Supervisor."""

import numpy as np
import tensorflow.compat.v1 as tf

import fastrec


def train(dtype: str) -> None:
    def make_example() -> np.ndarray:
        return np.random.random(1330).astype(dtype)

    with tf.Graph().as_default():
        queue = tf.RandomShuffleQueue(256, 64, [tf.float32], shapes=[[1330]])
        runner = fastrec.tf.QueueRunner(queue, make_example, threads=4)
        tf.train.add_queue_runner(runner)
        batch = runner.dequeue_many(32)  # The runner's, not the queue's: it tells the real error.

        supervisor = tf.train.Supervisor()
        with supervisor.managed_session() as session:
            coordinator = tf.train.Coordinator()  # A second one stops the threads just as well.
            threads = runner.create_threads(session, coord=coordinator, start=True)
            for _ in range(50):
                values = session.run(batch)
            coordinator.request_stop()
            coordinator.join(threads)
    print(f"batches: {values.shape} {values.dtype}")


train("float32")
try:
    train("float64")
except tf.errors.InvalidArgumentError as error:
    print(next(line for line in error.message.splitlines() if "returned" in line))
