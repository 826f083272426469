"""fastrec for PyTorch: a Dataset for DataLoader, and prefetching to a device."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fastrec._api.reader import Reader, require_reader, warn_of_repeats
from fastrec._base.errors import needs_extra, warn
from fastrec._engine.planner import Position
from fastrec._order import state as states
from fastrec._schema.columns import Batch
from fastrec._schema.dtypes import BYTES, Array
from fastrec._schema.ragged import Ragged, map_arrays
from fastrec._stream.cursor import Cursor
from fastrec._stream.prefetch import Prefetcher
from fastrec._stream.records import Batches, Pass

with needs_extra("torch", "fastrec.torch"):
    import torch

__all__ = ["Dataset", "prefetch"]


class Dataset(torch.utils.data.IterableDataset[Batch]):
    """A reader's batches as tensors, for `DataLoader(dataset, batch_size=None)`.

    The batches and their order are the same with any `num_workers`. Tensors share the batch's
    memory. A Ragged holds tensors, and bytes stay numpy object arrays. torchdata's
    StatefulDataLoader can save and resume it.
    """

    def __init__(self, reader: Reader) -> None:
        require_reader(reader, "fastrec.torch.Dataset")
        self.reader = reader
        self._cursor_path = reader._cursor.share()
        self._sent_by: tuple[int, str] | None = None
        self._warned = False
        self._warn_if_unsharded()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A spawned worker follows the cursor of the process that sent it. Any other copy has its
        # own, for workers of its own.
        vars(self).update(state, _sent_by=(os.getpid(), state["_cursor_path"]))
        self._cursor_path = self.reader._cursor.share()

    def __len__(self) -> int:
        steps = self.reader._steps_in_pass()
        if steps is None:
            raise TypeError("a reader with epochs=None has no length")
        return steps

    def __iter__(self) -> Iterator[Batch]:
        self._warn_if_unsharded()
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return _OwnPass(self.reader)
        spawned = self._sent_by is not None and self._sent_by[0] == os.getpid()
        path = self._sent_by[1] if self._sent_by and spawned else self._cursor_path
        return _WorkerPass(self.reader, Cursor(self.reader._cursor.position, path), worker)

    def _warn_if_unsharded(self) -> None:
        if not self._warned:
            self._warned = _warn_if_unsharded(self.reader)


def prefetch(reader: Reader, device: torch.device | str | int) -> Iterable[Batch]:
    """The reader's batches as tensors on `device`. Each loop over the result is a pass.

    For CUDA the next batch is copied through pinned memory on a side stream during the current
    step. On the CPU, batches pass through with no copy. `reader.state_dict()` stays exact.
    """
    require_reader(reader, "fastrec.torch.prefetch")
    _warn_if_unsharded(reader)
    target = torch.device(device)
    if target.type != "cuda":
        return Prefetcher(reader, lambda batch: _map(lambda t: t.to(target), _tensors(batch)).copy)
    if not torch.cuda.is_available():
        raise RuntimeError(f"cannot prefetch to {target}: PyTorch sees no CUDA device")
    side = torch.cuda.Stream(target)  # type: ignore[no-untyped-call]

    def stage(batch: Batch) -> Callable[[], Batch]:
        with torch.cuda.stream(side):
            moved = _map(
                lambda t: t.pin_memory().to(side.device, non_blocking=True), _tensors(batch)
            )
            copied = side.record_event()

        def take() -> Batch:
            stream = torch.cuda.current_stream(side.device)
            stream.wait_event(copied)
            _map(lambda t: t.record_stream(stream), moved)  # Or its memory could be reused early.
            return moved

        return take

    return Prefetcher(reader, stage)


class _TensorRagged(Ragged):
    """What DataLoader's pin_memory and trainers' device moves look for."""

    __slots__ = ()

    def pin_memory(self) -> Any:
        return _map(torch.Tensor.pin_memory, {"": self})[""]

    def to(self, device: Any, non_blocking: bool = False) -> Any:
        return _map(lambda tensor: tensor.to(device, non_blocking=non_blocking), {"": self})[""]


class _OwnPass:
    """A pass in the process that holds the reader. Starts with its first batch, so that a state
    can be loaded before."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._start = reader._cursor.position
        self._end_epoch = reader._end_epoch(self._start)
        self._stride, self._phase = 1, 0
        self._pass: Pass | None = None
        self._batches: Iterator[Batch] | None = None

    def __iter__(self) -> _OwnPass:
        return self

    def __next__(self) -> Batch:
        if self._batches is None:
            self._pass = None if self._start.epoch == self._end_epoch else self._open()
            self._batches = Batches(self._pass) if self._pass else iter(())
        return _tensors(next(self._batches))

    def state_dict(self) -> dict[str, Any]:
        position, phase = (
            (self._pass.position, self._stride - 1) if self._pass else (self._start, self._phase)
        )
        state = states.save(position, self._reader._files, self._reader._options)
        return {"reader": state, "end_epoch": self._end_epoch, "phase": phase}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start = states.load(state["reader"], self._reader._refreshed(), self._reader._options)
        self._end_epoch, self._phase = state["end_epoch"], state["phase"]
        self._pass = self._batches = None
        self._resume()

    def _resume(self) -> None:
        self._reader._cursor.move(self._start)

    def _open(self) -> Pass:
        return self._reader._start()


class _WorkerPass(_OwnPass):
    """One DataLoader worker's share of a pass: every n-th batch."""

    def __init__(self, reader: Reader, cursor: Cursor, worker: Any) -> None:
        super().__init__(reader)
        self._cursor, self._stride, self._phase = cursor, worker.num_workers, worker.id
        # Persistent workers keep their seed, and are told from their last round by their number.
        loader = [worker.seed - worker.id, worker.num_workers]
        self._start, self._moves, unfinished = cursor.join(
            "A DataLoader with workers", loader, worker.id
        )
        self._end_epoch = reader._end_epoch(self._start)
        if unfinished == 3 and reader._options.shuffle:
            warn_of_repeats()

    def _resume(self) -> None:
        if self._start.epoch == self._end_epoch:  # This worker had handed out the last batch.
            return self._cursor.move(self._start, unless_moved_since=self._moves)
        with self._cursor.fields() as fields:
            if fields["moves"] == self._moves:
                fields["position"] = Position(self._start.epoch)
        return None

    def _open(self) -> Pass:
        reader = self._reader
        threads = max(1, reader._options.thread_count() // self._stride)
        return Pass(
            reader._refreshed(),
            reader._schema,
            reader._options.replace(threads=threads),
            self._start,
            self._end_epoch,
            on_finish=functools.partial(self._cursor.move, unless_moved_since=self._moves),
            unwarned_keys=reader._unwarned_keys if self._phase == 0 else set(),
            stride=self._stride,
            phase=self._phase,
        )


def _tensor(array: Array) -> Any:
    if array.dtype == BYTES:
        return array
    if array.dtype.kind == "V":  # bfloat16, which numpy knows only through ml_dtypes.
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _tensors(batch: Batch) -> Batch:
    return {name: map_arrays(_tensor, output, _TensorRagged) for name, output in batch.items()}


def _map(function: Callable[[torch.Tensor], Any], batch: Batch) -> Batch:
    def apply(item: Any) -> Any:
        return function(item) if isinstance(item, torch.Tensor) else item

    return {name: map_arrays(apply, output, _TensorRagged) for name, output in batch.items()}


def _warn_if_unsharded(reader: Reader) -> bool:
    group = torch.distributed
    if not (group.is_available() and group.is_initialized()):
        return False
    if group.get_world_size() > 1 and reader._options.world_size == 1:
        warn(
            f"all {group.get_world_size()} ranks will read the same records. To split them, pass "
            f"shard=({group.get_rank()}, {group.get_world_size()}) to this rank's Reader, that is "
            "shard=(torch.distributed.get_rank(), torch.distributed.get_world_size())."
        )
    return True
