"""Reads two records in a bare Session, and shows what becomes of two classic mistakes."""

import tempfile

import tensorflow.compat.v1 as tf

import fastrec


def show(error: tf.errors.OpError, words: str) -> None:
    print(next(line for line in error.message.splitlines() if words in line))


with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default():
    path = f"{folder}/two.tfrecord"
    with fastrec.Writer(path) as writer:
        writer.write({"values": [1, 2, 3]})
        writer.write({"values": [4, 5, 6]})

    reader = fastrec.Reader(path, {"values": tf.FixedLenFeature([3], tf.int64)})
    batch = fastrec.tf.next_batch(reader)
    never_started = fastrec.tf.QueueRunner(tf.FIFOQueue(8, [tf.int64], [[3]]), reader)
    wrong = fastrec.Reader(path, {"values": tf.FixedLenFeature([], tf.int64)})

    with tf.Session() as session:
        print(session.run(batch)["values"].tolist())
        try:
            session.run(never_started.dequeue_many(2))
        except tf.errors.OpError as error:
            show(error, "never started")
        try:
            session.run(fastrec.tf.next_batch(wrong))
        except tf.errors.InvalidArgumentError as error:
            show(error, "Use shape")
