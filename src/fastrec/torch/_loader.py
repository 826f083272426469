"""A DataLoader that can be saved and resumed, and that follows a trainer's epochs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

from fastrec._api.stream import Stream, driver_of
from fastrec._base import validate
from fastrec._callers import lightning
from fastrec._order.order import Position
from fastrec._stream.driver import Driver
from fastrec._stream.items import Items, closed_error
from fastrec._stream.passes import Batches, Start
from fastrec.torch._dataset import Dataset, caller_of_dataset
from fastrec.torch._tensors import map_tensors, tensors
from fastrec.torch._workers import Workers

_FOR_THE_READER = ("batch_size", "shuffle", "drop_last", "sampler", "batch_sampler")
_FOR_WORKERS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
)


class DataLoader(torch.utils.data.DataLoader[Any]):
    """A stream's batches as tensors. `options` are those of PyTorch's DataLoader.

    Its state is the stream's, exact with any `num_workers`, and loads with any other number.
    """

    __module__ = "fastrec.torch"

    dataset: Dataset

    def __init__(self, stream: Stream, **options: Any) -> None:
        driver_of(stream, "fastrec.torch.DataLoader")
        for name in _FOR_THE_READER:
            if options.pop(name, None):
                raise TypeError(
                    f"fastrec.torch.DataLoader takes no {name}: the stream makes the batches, by "
                    "its Reader's batch_size, shuffle, drop_remainder and shard."
                )
        if not options.get("in_order", True):
            raise ValueError("batches that come out of order have no position. Leave in_order out.")
        options.pop("dataset", None)  # Lightning makes a loader anew from its attributes.
        super().__init__(Dataset(stream), batch_size=None, **options)
        self.stream = stream
        self._workers: Workers | None = None

    @property
    def _driver(self) -> Driver:
        return driver_of(self.stream, "fastrec.torch.DataLoader")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}

    def __iter__(self) -> _Loop:  # type: ignore[override]
        return _Loop(self._start)

    def set_epoch(self, epoch: int) -> None:
        """As `Dataset.set_epoch`, but an endless stream goes on from where its last loop ended."""
        validate.integer("the epoch", epoch)
        if self._driver.options.epochs is not None:
            self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the training loop received, ready for JSON."""
        return self.stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from a saved position. A ValueError if it does not fit."""
        if not lightning.has_restored(self._driver):
            self.stream.load_state_dict(state)

    def _start(self) -> Batches:
        driver, caller = self._driver, caller_of_dataset(self.dataset, own_loader=True)
        if self.num_workers == 0:
            return Batches(
                driver.start(caller, deliver=_delivery(self.collate_fn, self.pin_memory))
            )
        if self._workers is None:
            options = {name: getattr(self, name) for name in _FOR_WORKERS}
            self._workers = Workers(self.stream, self.collate_fn, **options)
        pass_ = driver.start(caller)
        data, shard = driver.rows.fingerprint, pass_.dealer.shard  # All workers must find the same.
        basis = driver.cursor.basis
        alive = weakref.ref(self._workers)  # The stream keeps its passes, but must not keep these.

        def open_items(position: Position) -> Items:
            if (workers := alive()) is None:
                raise closed_error()
            return workers.open(Start(position, data), shard, basis)

        pass_.delegate(open_items)
        return Batches(pass_)


class _Loop:
    """Its pass starts with the first batch: trainers make the iterator, and then load a state."""

    def __init__(self, start: Callable[[], Batches]) -> None:
        self._start = start
        self._batches: Batches | None = None

    def _begun(self) -> Batches:
        self._batches = self._batches or self._start()
        return self._batches

    def __iter__(self) -> _Loop:
        return self

    def __next__(self) -> Any:
        return self._begun().__next__()  # After the built-in `next`, Ctrl-C could lose it.

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that this iterator has returned."""
        return self._begun().state_dict()


def _delivery(collate: Callable[[Any], Any], pin: bool) -> Callable[[Any], Any]:
    if pin and torch.cuda.is_available():
        return lambda batch: map_tensors(torch.Tensor.pin_memory, collate(tensors(batch)))
    return lambda batch: collate(tensors(batch))
