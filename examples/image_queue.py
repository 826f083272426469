"""Images written as 4-byte values: first read wrongly as uint8, then rightly to train a CNN."""

import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

import fastrec


def train(path: str, dtype: str) -> None:
    image = fastrec.Raw(dtype, ("height", "width", 3))
    reader = fastrec.Reader(path, {"image": image, "label": fastrec.Fixed("int64")}, epochs=None)
    with tf.Graph().as_default():
        tf.set_random_seed(0)
        queue = tf.RandomShuffleQueue(256, 64, [dtype, tf.int64], shapes=[[32, 32, 3], []])
        runner = fastrec.tf.QueueRunner(queue, reader)
        tf.train.add_queue_runner(runner)
        images, labels = runner.dequeue_many(32)

        kernel = tf.get_variable("kernel", [3, 3, 3, 8])
        maps = tf.nn.relu(tf.nn.conv2d(tf.cast(images, tf.float32) / 255, kernel, 2, "SAME"))
        logits = tf.reduce_mean(maps, [1, 2]) @ tf.get_variable("readout", [8, 3])
        loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
        step = tf.train.AdamOptimizer(0.05).minimize(loss)
        with tf.train.MonitoredSession() as session:
            losses = [session.run([loss, step])[0] for _ in range(100)]
    print(f"loss: {losses[0]:.2f} -> {losses[-1]:.2f}")


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    with fastrec.Writer(f"{folder}/images.tfrecord") as writer:
        for label in rng.integers(0, 3, 300):
            pixels = rng.integers(0, 128, (32, 32, 3), np.int32)
            pixels[..., label] += 100
            writer.write({"image": pixels.tobytes(), "height": 32, "width": 32, "label": label})

    try:
        train(f"{folder}/images.tfrecord", "uint8")
    except tf.errors.InvalidArgumentError as error:
        print(*(line for line in error.message.splitlines() if "times as many" in line))
    train(f"{folder}/images.tfrecord", "int32")
