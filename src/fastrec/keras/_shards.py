"""How Keras spreads training over processes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from fastrec._base.options import EVERYTHING
from fastrec._callers.keras import distribution, layout_of
from fastrec._stream.caller import Caller
from fastrec._stream.driver import Driver


def prepare(driver: Driver, model: keras.Model) -> None:
    """Gives the stream this process's shard, and the checks that every pass gets."""
    shard = driver.options.shard
    layout = layout_of(distribution(), shard, keras_deals=False)
    strategy = getattr(model, "distribute_strategy", None)  # Only on TensorFlow.
    replicas = strategy.num_replicas_in_sync if strategy else 1
    if strategy and replicas > 1 and replicas > len(strategy.extended.worker_devices):
        if driver.options.world_size > 1:
            raise ValueError(
                f"this reader has shard={shard}, and under a tf.distribute strategy with several "
                "workers Keras shards its batches a second time. Leave out shard=."
            )
        layout = EVERYTHING
    driver.prepare(Caller(layout))
    driver.check_start(driver.cursor.start)
    driver.check_ranks()
    driver.family.note_loop(None)


@contextlib.contextmanager
def sharding_left_to_streams(others: Any) -> Iterator[None]:
    """Keras's own would have every process read all records. `others` is data that is no stream."""
    found = distribution()
    if not (found and found.auto_shard_dataset):
        yield
        return
    if others is not None:
        raise ValueError(
            "a stream shards itself, so Keras's sharding must be off, also for validation_data. "
            "Pass a stream for that too. Or shard it yourself, and give the distribution "
            "auto_shard_dataset=False."
        )
    found.auto_shard_dataset = False
    try:
        yield
    finally:
        found.auto_shard_dataset = True
