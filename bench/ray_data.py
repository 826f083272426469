"""fastrec.ray.read against ray.data.read_tfrecords, on a local Ray, in records a second."""

import functools
import logging
import os
import pathlib
import tempfile
from collections.abc import Callable

from common import generated, header, in_turns, row, seconds_of

import fastrec

# A Ray that keeps to this machine. Without this file it asks cloud metadata services.
home = tempfile.TemporaryDirectory()
pathlib.Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(
    HOME=home.name,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    TF_CPP_MIN_LOG_LEVEL="3",
)
import ray  # noqa: E402

ray.init(address="local", include_dashboard=False, log_to_driver=False)
ray.data.DataContext.get_current().enable_progress_bars = False
logging.getLogger("ray.data").setLevel(logging.ERROR)


def labels(read: Callable[[], ray.data.Dataset]) -> list[int]:
    return sorted(
        n
        for batch in read().iter_batches(batch_size=None, batch_format="pyarrow")
        for n in batch["label"].to_pylist()
    )


def speed(read: Callable[[], ray.data.Dataset], records: int) -> float:
    return records / seconds_of(lambda: read().materialize())


header("Workload", "fastrec.ray.read", "read_tfrecords", "Ratio")
for name, megabytes in (("image", 512), ("tabular", 32)):
    with generated(name, megabytes) as job:
        ours = functools.partial(fastrec.ray.read, job.paths, job.schema)
        theirs = functools.partial(ray.data.read_tfrecords, job.paths)
        assert labels(ours) == labels(theirs)  # Also warms the workers up.
        records = job.reader().num_records
        fast, slow = in_turns(
            *(functools.partial(speed, read, records) for read in (ours, theirs)), rounds=3
        )
        row(name, f"{fast:,.0f}", f"{slow:,.0f}", f"{fast / slow:.1f}x")
