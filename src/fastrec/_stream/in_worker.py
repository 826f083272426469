"""Refuses a pass that a dataset of the user's starts in a DataLoader's worker."""

from __future__ import annotations

import os
import sys

from fastrec._base.options import EVERYTHING
from fastrec._stream.cursor import Cursor

_WRAP = (
    "In your IterableDataset, loop over a fastrec.torch.Dataset(stream) that you have made in "
    "__init__: it deals the batches out to the workers, and moves on with each epoch."
)


def check_worker(cursor: Cursor, varies_by_epoch: bool) -> None:
    """A worker has its own copy of the stream, and nobody hears how far it has come."""
    data = sys.modules.get("torch.utils.data")
    worker = getattr(data, "get_worker_info", lambda: None)()
    if data is None or worker is None or not isinstance(worker.dataset, data.IterableDataset):
        return
    shard, workers = cursor.rows.options.shard, worker.num_workers
    rank, ranks = shard or EVERYTHING
    by_worker = ranks % workers == 0 and worker.id in (rank % workers, rank * workers // ranks)
    if not by_worker and shard != EVERYTHING:
        raise ValueError(
            f"each of this DataLoader's {workers} workers would loop over the same stream, and "
            f"every record would come {workers} times. {_WRAP} If your own code shares the data "
            "out among workers, give the Reader shard=(0, 1)."
        )
    if cursor.process != os.getpid() and varies_by_epoch and not cursor.placed:
        raise ValueError(
            "a loop in a DataLoader's worker does not move the stream in the main process, so "
            f"every epoch would be the first. {_WRAP} Or call set_epoch before each loop."
        )
