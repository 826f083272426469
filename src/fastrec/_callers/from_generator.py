"""Loops over a bare stream that a DataLoader's worker or TensorFlow runs."""

from __future__ import annotations

import os
import sys
from types import FrameType

from fastrec._base.options import EVERYTHING
from fastrec._stream.caller import ReadAhead
from fastrec._stream.driver import Driver

FROM_GENERATOR = ReadAhead("TensorFlow", may_skip=True)
_WRAP = (
    "In your IterableDataset, loop over a fastrec.torch.Dataset(stream) that you have made in "
    "__init__: it deals the batches out to the workers, and moves on with each epoch."
)


def check_worker(driver: Driver) -> None:
    """A worker has its own copy of the stream, and nobody hears how far it has come."""
    data = sys.modules.get("torch.utils.data")
    worker = getattr(data, "get_worker_info", lambda: None)()
    if data is None or worker is None or not isinstance(worker.dataset, data.IterableDataset):
        return
    shard, workers, cursor = driver.options.shard, worker.num_workers, driver.cursor
    rank, ranks = shard or EVERYTHING
    by_worker = ranks % workers == 0 and worker.id in (rank % workers, rank * workers // ranks)
    if not by_worker and shard != EVERYTHING:
        raise ValueError(
            f"each of this DataLoader's {workers} workers would loop over the same stream, and "
            f"every record would come {workers} times. {_WRAP} If your own code shares the data "
            "out among workers, give the Reader shard=(0, 1)."
        )
    if cursor.process != os.getpid() and driver.varies_by_epoch and not cursor.placed:
        raise ValueError(
            "a loop in a DataLoader's worker does not move the stream in the main process, so "
            f"every epoch would be the first. {_WRAP} Or call set_epoch before each loop."
        )


def is_from_generator() -> bool:
    """It calls and iterates as any loop does, so only the stack gives it away."""
    frame: FrameType | None = sys._getframe() if "tensorflow" in sys.modules else None
    while frame and not frame.f_globals.get("__name__", "").endswith(".from_generator_op"):
        frame = frame.f_back
    return frame is not None
