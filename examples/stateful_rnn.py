"""Trains a GRU on long sequences in windows of 8 steps, carrying its state across windows.

This is what tf.contrib.training.batch_sequences_with_states did.
"""

import tempfile

import keras
import numpy as np
import tensorflow.compat.v1 as tf

import fastrec

UNITS, UNROLL = 16, 8
schema = {
    "id": fastrec.Fixed("bytes"),
    "length": fastrec.Fixed("int64"),
    "inputs": fastrec.Sequence(fastrec.Fixed("float32", (50,))),
    "labels": fastrec.Sequence(fastrec.Fixed("int64")),
}


def write(path: str) -> int:
    """Each label tells the sign of the step before, so the state matters. Returns the windows."""
    rng, windows = np.random.default_rng(0), 0
    with fastrec.Writer(path, schema) as writer:
        for number in range(100):
            inputs = rng.standard_normal((rng.integers(100, 501), 50))
            labels = np.append(0, inputs[:-1, 0] > 0)
            key = f"sequence {number % 10}"  # Keys may repeat.
            writer.write({"id": key, "length": len(inputs), "inputs": inputs, "labels": labels})
            windows += -(-len(inputs) // UNROLL)
    return windows


def run_to_end(session: tf.Session, fetches: object) -> list:
    results = []
    try:
        while True:
            results.append(session.run(fetches))
    except tf.errors.OutOfRangeError:
        return results


with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default():
    keras.utils.set_random_seed(0)
    windows = write(f"{folder}/sequences.tfrecord")
    reader = fastrec.Reader(f"{folder}/sequences.tfrecord", schema, shuffle=True, epochs=3)
    batch = fastrec.tf.batch_sequences_with_states(
        reader, {"gru": np.zeros(UNITS, np.float32)}, num_unroll=UNROLL, batch_size=16, key="id"
    )
    outputs, _ = tf.nn.static_state_saving_rnn(
        keras.layers.GRUCell(UNITS, reset_after=False),  # In place of tf.nn.rnn_cell.GRUCell.
        tf.unstack(batch.sequences["inputs"], axis=1),
        state_saver=batch,
        state_name="gru",
        sequence_length=batch.length,  # This window's, not the whole sequence's.
    )
    logits = tf.stack(outputs, axis=1) @ tf.get_variable("readout", [UNITS, 2])
    real_steps = tf.sequence_mask(batch.length, UNROLL, tf.float32)
    loss = tf.losses.sparse_softmax_cross_entropy(batch.sequences["labels"], logits, real_steps)
    train = tf.train.AdamOptimizer(0.01).minimize(loss)

    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        losses = [value for value, _ in run_to_end(session, [loss, train])]
    print(f"loss: {np.mean(losses[:10]):.2f} -> {np.mean(losses[-100:]):.2f}")

    with tf.Session() as session:  # Windows advance even if no state is saved.
        keys = np.concatenate(run_to_end(session, batch.key))
    print(f"windows: {len(keys)} of {3 * windows}")
