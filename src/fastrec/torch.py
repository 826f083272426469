"""fastrec for PyTorch: a Dataset for DataLoader, and prefetching to a device."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fastrec._base.errors import needs_extra, warn
from fastrec._order.steps import Stride
from fastrec._schema.ragged import Ragged, map_arrays
from fastrec._schema.tree import map_leaves
from fastrec._stream.driver import Driver
from fastrec._stream.prefetch import Prefetcher
from fastrec._stream.resumable import ResumableBatches, WorkerBatches
from fastrec._stream.stream import Stream, driver_of

with needs_extra("torch", "fastrec.torch"):
    import torch

__all__ = ["Dataset", "prefetch"]


class Dataset(torch.utils.data.IterableDataset[Any]):
    """A stream's batches as tensors, for `DataLoader(dataset, batch_size=None)`.

    The batches and their order are the same with any `num_workers`. Tensors share the batch's
    memory. A Ragged holds tensors, and bytes stay numpy object arrays. torchdata's
    StatefulDataLoader can save and resume it.
    """

    def __init__(self, reader: Stream) -> None:
        self.reader = reader
        self._cursor_path = self._driver.cursor.share()
        self._sent_by: tuple[int, str] | None = None
        self._warned = False
        self._warn_if_unsharded()

    @property
    def _driver(self) -> Driver:
        return driver_of(self.reader, "fastrec.torch.Dataset")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A spawned worker follows the cursor of the process that sent it. Any other copy has its
        # own, for workers of its own.
        vars(self).update(state, _sent_by=(os.getpid(), state["_cursor_path"]))
        self._cursor_path = self._driver.cursor.share()

    def __len__(self) -> int:
        steps = self._driver.steps_in_pass()
        if steps is None:
            if self._driver.options.epochs is None:
                raise TypeError("a mix or a reader with epochs=None is endless, and has no length")
            raise TypeError(
                "this stream has no length: its epochs differ in their numbers of steps"
            )
        return steps

    def __iter__(self) -> Iterator[Any]:
        self._warn_if_unsharded()
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return ResumableBatches(self._driver, _tensors)
        spawned = self._sent_by is not None and self._sent_by[0] == os.getpid()
        path = self._sent_by[1] if self._sent_by and spawned else self._cursor_path
        # Persistent workers keep their seed, and are told from their last pass by their number.
        loader = [worker.seed - worker.id, worker.num_workers]
        stride = Stride(worker.num_workers, worker.id)
        return WorkerBatches(self._driver, _tensors, path, loader, stride)

    def _warn_if_unsharded(self) -> None:
        if not self._warned:
            self._warned = _warn_if_unsharded(self._driver)


def prefetch(reader: Stream, device: torch.device | str | int) -> Iterable[Any]:
    """A stream's batches as tensors on `device`. Each loop over the result is a pass.

    For CUDA the next batch is copied through pinned memory on a side stream during the current
    step. On the CPU, batches pass through with no copy. `reader.state_dict()` stays exact.
    """
    driver = driver_of(reader, "fastrec.torch.prefetch")
    _warn_if_unsharded(driver)
    target = torch.device(device)
    if target.type != "cuda":
        return Prefetcher(driver, lambda batch: _map(lambda t: t.to(target), _tensors(batch)))
    if not torch.cuda.is_available():
        raise RuntimeError(f"cannot prefetch to {target}: PyTorch sees no CUDA device")
    side = torch.cuda.Stream(target)  # type: ignore[no-untyped-call]

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        pinned = tensor.pin_memory() if tensor.device.type == "cpu" else tensor
        return pinned.to(side.device, non_blocking=True)

    def prepare(batch: Any) -> tuple[Any, Any]:
        with torch.cuda.stream(side):
            return _map(copy, _tensors(batch)), side.record_event()

    def deliver(prepared: tuple[Any, Any]) -> Any:
        (moved, copied), current = prepared, torch.cuda.current_stream(side.device)
        current.wait_event(copied)
        _map(lambda t: t.record_stream(current), moved)  # Or its memory could be reused early.
        return moved

    return Prefetcher(driver, prepare, deliver)


class _TensorRagged(Ragged):
    """What DataLoader's pin_memory and trainers' device moves look for."""

    __slots__ = ()

    def pin_memory(self) -> Any:
        return _map(torch.Tensor.pin_memory, self)

    def to(self, device: Any, non_blocking: bool = False) -> Any:
        return _map(lambda tensor: tensor.to(device, non_blocking=non_blocking), self)


def _tensor(array: Any) -> Any:
    """Strings stay as they are, and so does whatever a `map` has returned that is no array."""
    if not isinstance(array, (np.ndarray, np.generic)) or array.dtype.kind in "OSU":
        return array
    flags = array.flags
    if not (flags.c_contiguous and flags.writeable and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")  # Such as a flipped view.
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # numpy's, through ml_dtypes.
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _tensors(batch: Any) -> Any:
    return map_leaves(lambda leaf: map_arrays(_tensor, leaf, _TensorRagged), batch)


def _map(function: Callable[[torch.Tensor], Any], batch: Any) -> Any:
    def apply(item: Any) -> Any:
        return function(item) if isinstance(item, torch.Tensor) else item

    return map_leaves(lambda leaf: map_arrays(apply, leaf, _TensorRagged), batch)


def _warn_if_unsharded(driver: Driver) -> bool:
    group = torch.distributed
    if not (group.is_available() and group.is_initialized()):
        return False
    if group.get_world_size() > 1 and driver.options.world_size == 1:
        warn(
            f"all {group.get_world_size()} ranks will read the same records. To split them, pass "
            f"shard=({group.get_rank()}, {group.get_world_size()}) to this rank's Reader, that is "
            "shard=(torch.distributed.get_rank(), torch.distributed.get_world_size())."
        )
    return True
