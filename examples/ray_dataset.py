"""Reads one file with many Ray tasks."""

import os
import tempfile

import numpy as np
import ray

import fastrec

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
ray.init(address="local", _node_ip_address="127.0.0.1", include_dashboard=False)

with tempfile.TemporaryDirectory() as folder:
    with fastrec.Writer(f"{folder}/numbers.tfrecord") as writer:
        writer.write_batch({"number": np.arange(100_000)})
    dataset = fastrec.ray.read(f"{folder}/numbers.tfrecord", override_num_blocks=8)
    print(f"sum: {sum(batch['number'].sum() for batch in dataset.iter_batches(batch_size=None))}")
