"""Trains on batches that are sharded over all devices."""

import tempfile

import jax
import numpy as np

import fastrec

schema = {"x": fastrec.Fixed("float32", (8,)), "y": fastrec.Fixed("float32")}


@jax.jit
def step(weights: jax.Array, batch: dict) -> tuple[jax.Array, jax.Array]:
    loss, slope = jax.value_and_grad(lambda w: ((batch["x"] @ w - batch["y"]) ** 2).mean())(weights)
    return weights - 0.05 * slope, loss


with tempfile.TemporaryDirectory() as folder:
    x = np.random.default_rng(0).standard_normal((4096, 8))
    with fastrec.Writer(f"{folder}/train.tfrecord", schema) as writer:
        writer.write_batch({"x": x, "y": x @ np.arange(8)})

    mesh = jax.sharding.Mesh(jax.devices(), "data")
    by_row = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    reader = fastrec.Reader(
        folder, schema, batch_size=64, shuffle=True, drop_remainder=True, epochs=2
    )
    weights = jax.numpy.zeros(8)
    for batch in fastrec.jax.prefetch(reader, by_row):
        weights, loss = step(weights, batch)

print(f"loss: {loss:.2f} on {jax.default_backend()}")
