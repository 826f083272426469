"""A Reader's records as a map-style dataset."""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fastrec._api.reader import Reader
from fastrec._api.stream import driver_of
from fastrec._base import validate
from fastrec._base.errors import Error
from fastrec._callers import accelerate, lightning
from fastrec._schema.sparse import Sparse
from fastrec._schema.structures import sparse_rows
from fastrec.torch._tensors import tensors

_TELLING_INDICES = 16  # No shuffle gives so many in ascending order.


class MapDataset(torch.utils.data.Dataset[Any]):
    """Single records by number, as tensors, for trainers that bring their own sampler.

    The sampler decides the order, the batches and each rank's share, whatever the Reader's
    `shuffle` and `batch_size`. The Reader itself is never moved.
    """

    __module__ = "fastrec.torch"

    _asked: list[int] | None = None  # By a loader, until it is clear whether that shuffles.

    def __init__(self, reader: Reader) -> None:
        if not isinstance(reader, Reader):
            raise TypeError(
                f"fastrec.torch.MapDataset takes a Reader, not {type(reader).__name__}: only a "
                "Reader's records have numbers. For any other stream use fastrec.torch.Dataset."
            )
        driver = driver_of(reader, "fastrec.torch.MapDataset")
        if driver.options.world_size > 1:
            raise ValueError(
                f"a MapDataset has all records, so shard={driver.options.shard} would do nothing. "
                "Leave that out: the trainer's sampler, or a DistributedSampler, shares them out."
            )
        self._length = reader.num_records
        self._reader = copy.copy(reader)
        self._random = driver.rows.random_values
        self._readers_epoch = driver.cursor.start.position.epoch
        self._epoch = torch.tensor(self._readers_epoch, device="cpu")
        self._asked = [] if driver.rows.shuffled else None
        self._share_epoch()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._share_epoch()

    def __len__(self) -> int:
        self._follow_trainer()
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self._records([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Many records in one call, which DataLoader knows to use. Skipped ones are left out."""
        if self._asked is not None:
            self._refuse_file_order(self._asked, indices)
        return self._records(indices)

    def _refuse_file_order(self, asked: list[int], indices: Sequence[int]) -> None:
        asked += indices[:_TELLING_INDICES]
        if asked != sorted(set(asked)) or _is_evaluating():
            self._asked = None
        elif len(asked) >= _TELLING_INDICES:
            raise ValueError(
                "this Reader has shuffle on, but a MapDataset's order is its sampler's, which asks "
                "for the records in file order. Give the DataLoader shuffle=True, or for "
                "evaluation give the Reader shuffle=False."
            )

    def _records(self, indices: Sequence[int]) -> list[Any]:
        if (epoch := int(self._epoch)) != self._readers_epoch:
            self._reader.set_epoch(epoch)
            self._readers_epoch = epoch
        records = _records_in(self._reader.gather(indices))
        if len(indices) and not records:
            raise Error(
                f"record {indices[0]} was skipped, and no other is left to give. To leave such "
                "records out beforehand, make the MapDataset of reader.select(the others)."
            )
        return records

    def set_epoch(self, epoch: int) -> None:
        """Gives images the random windows and flips of this epoch, in running workers too."""
        self._epoch.fill_(validate.integer("the epoch", epoch))

    def _share_epoch(self) -> None:
        if self._random:
            self._epoch.share_memory_()  # type: ignore[no-untyped-call]

    def _follow_trainer(self) -> None:
        """Lightning never calls `set_epoch`, and Accelerate does not on several processes. But
        their samplers ask for the length as each epoch starts."""
        if torch.utils.data.get_worker_info() is not None:
            return
        if _is_evaluating():
            self._asked = None  # Spawned workers could not tell.
        trainer, loader = lightning.trainer(), accelerate.active_loader()
        if self._random and trainer and trainer.training:
            self.set_epoch(lightning.epoch_of(trainer))
        elif self._random and loader is not None and loader.dataset is self:
            self.set_epoch(loader.iteration)


def _is_evaluating() -> bool:
    """Or under Accelerate, which does not tell."""
    trainer = lightning.trainer()
    return bool(trainer and not trainer.training) or accelerate.active_loader() is not None


def _records_in(batch: Any) -> list[Any]:
    if isinstance(batch, Sparse):
        return list(tensors(sparse_rows(batch)))
    if isinstance(batch, Mapping):
        columns = map(_records_in, batch.values())
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
    return list(tensors(batch))
