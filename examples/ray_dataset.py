"""Reads one file with many Ray tasks."""

import os
import pathlib
import tempfile

import numpy as np

import fastrec

with tempfile.TemporaryDirectory() as folder:
    # A Ray that keeps to this machine. Without this file it asks cloud metadata services.
    pathlib.Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=folder, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
    )
    import ray

    ray.init(address="local", include_dashboard=False)

    with fastrec.Writer(f"{folder}/numbers.tfrecord") as writer:
        writer.write_batch({"number": np.arange(100_000)})
    dataset = fastrec.ray.read(f"{folder}/numbers.tfrecord", override_num_blocks=8)
    print(f"sum: {sum(batch['number'].sum() for batch in dataset.iter_batches(batch_size=None))}")
