"""Shuffles raw float32 arrays into batches of 20 for one epoch, with no local variables."""

import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

import fastrec

schema = {"x": fastrec.Raw("float32", (500, 300)), "y": fastrec.Raw("float32", (90, 1))}

with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default():
    with fastrec.Writer(f"{folder}/arrays.tfrecord", schema) as writer:
        for number in range(50):
            writer.write({"x": np.full((500, 300), number), "y": np.full((90, 1), number)})

    reader = fastrec.Reader(f"{folder}/arrays.tfrecord", schema, batch_size=10, shuffle=True)
    queue = tf.FIFOQueue(40, [tf.float32] * 2, shapes=[[500, 300], [90, 1]], names=["x", "y"])
    runner = fastrec.tf.QueueRunner(queue, reader, threads=2)
    tf.train.add_queue_runner(runner)
    batch = runner.dequeue_up_to(20)

    with tf.Session() as session:
        coordinator = tf.train.Coordinator()
        threads = tf.train.start_queue_runners(session, coordinator)  # Nothing is initialised.
        batches = []
        try:
            while True:
                batches.append(session.run(batch)["y"][:, 0, 0])
        except tf.errors.OutOfRangeError:
            coordinator.request_stop()
            coordinator.join(threads)

print(f"batch sizes: {[len(b) for b in batches]}, distinct: {len(set(np.concatenate(batches)))}")
