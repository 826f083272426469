"""Whether a stream's shard fits the way in which Keras spreads training over processes."""

from __future__ import annotations

import keras

from fastrec._base.errors import warn
from fastrec._stream.driver import Driver


def check_shards(driver: Driver, model: keras.Model) -> None:
    shard = driver.options.rank, driver.options.world_size
    strategy = getattr(model, "distribute_strategy", None)  # Only on TensorFlow.
    replicas = strategy.num_replicas_in_sync if strategy and shard[1] > 1 else 1
    if strategy and replicas > 1 and replicas > len(strategy.extended.worker_devices):
        raise ValueError(
            f"this reader has shard={shard}, and under a tf.distribute strategy with several "
            "workers Keras shards its batches a second time, which drops records. Leave out shard=."
        )

    distribution = keras.distribution.distribution()
    if distribution is None or distribution.num_data_shards == 1:
        return
    wanted = distribution.data_shard_id, distribution.num_data_shards
    give_shard = f" Give this process's Reader shard={wanted}." if shard != wanted else ""
    if distribution.auto_shard_dataset:
        harm = (
            "shard this reader's batches a second time, which drops records"
            if shard[1] > 1
            else "have every process read all records, and give them unequal numbers of steps"
        )
        raise ValueError(
            f"Keras would {harm}. Give the distribution auto_shard_dataset=False, as in "
            f"DataParallel(auto_shard_dataset=False).{give_shard}"
        )
    if give_shard:
        warn(
            f"Keras takes batches from {wanted[1]} processes, but this reader has shard={shard}. "
            f"Unless each has files of its own, records are repeated or left out.{give_shard}"
        )
