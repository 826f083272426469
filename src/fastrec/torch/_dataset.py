"""A stream as an IterableDataset, for loaders that are not ours."""

from __future__ import annotations

import multiprocessing.context
from collections.abc import Iterator
from typing import Any

import torch

from fastrec._api.stream import Stream, driver_of
from fastrec._base import validate
from fastrec._callers import accelerate, keras
from fastrec._callers.find import caller_of
from fastrec._stream.board import Board
from fastrec._stream.caller import Caller
from fastrec._stream.driver import Driver
from fastrec.torch._epochs import EpochCount
from fastrec.torch._iterators import MainBatches, WorkerBatches


class Dataset(torch.utils.data.IterableDataset[Any]):
    """A stream's batches as tensors, for `DataLoader(dataset, batch_size=None)`.

    The batches and their order are the same with any `num_workers`. Tensors share the batch's
    memory. A Ragged holds tensors, and bytes stay numpy object arrays. torchdata's
    StatefulDataLoader can save and resume it.
    """

    __module__ = "fastrec.torch"

    _sender: Board | None = None  # In a spawned process: that of the one that sent this copy.

    def __init__(self, reader: Stream) -> None:
        self.reader = reader
        self._epochs = EpochCount(self._driver)
        self._board = Board(self._driver.cursor.start)
        self._driver.cursor.boards.add(self._board)
        self._driver.check_ranks()

    @property
    def _driver(self) -> Driver:
        return driver_of(self.reader, "fastrec.torch.Dataset")

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker follows the process that sent it. Any other copy stands alone."""
        if not multiprocessing.context.get_spawning_popen():
            return {"reader": self.reader}
        self._post()
        return {"reader": self.reader, "sender": self._board}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Dataset.__init__(self, state["reader"])
        self._sender = state.get("sender")

    def __len__(self) -> int:
        self._post()  # Trainers ask for this before they start any workers.
        steps = self._driver.steps_in_pass()
        if steps is None:
            endless = self._driver.options.epochs is None
            why = "it is endless" if endless else "its epochs differ in their numbers of steps"
            raise TypeError(
                f"this stream has no length: {why}. Under Keras, train with "
                "fastrec.keras.fit(model, stream)."
            )
        return steps

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that of a trainer's epoch. On a mix it does nothing.

        It never undoes a position that you have loaded or sought: the next pass starts there
        whatever `epoch` is, and later epochs are counted on from that one.
        """
        epoch, loader = validate.integer("the epoch", epoch), accelerate.active_loader()
        if self._driver.rows.has_epochs:
            # A prepared loader counts only the loops that it has finished.
            is_prepared = loader is not None and accelerate.dataset_of(loader) is self
            self._epochs.follow(epoch, forwards_only=is_prepared)
        self._post()

    def __iter__(self) -> Iterator[Any]:
        if (worker := torch.utils.data.get_worker_info()) is None:
            return MainBatches(self._driver, caller_of_dataset(self))
        # A spawned trainer's forked workers follow that process, and not the one that sent it.
        sent = self._sender if self._board.is_own else None
        board = sent or self._board
        return WorkerBatches(self._driver, board, worker, caller_of(self._driver, self).layout)

    def _post(self) -> None:
        """For workers, which cannot ask the trainers."""
        caller = caller_of_dataset(self)
        if torch.utils.data.get_worker_info() is None:
            self._board.post_caller(caller.layout, moves=caller.role == "loop")
            self._board.post(self._driver.start_for(caller), overrides=False)


def caller_of_dataset(dataset: Dataset, *, own_loader: bool = False) -> Caller:
    """Asks the trainers. Each may refuse, or move the stream to where it stands itself."""
    driver = driver_of(dataset.reader, "fastrec.torch.Dataset")
    fit = keras.arguments_of_call(lambda x: getattr(x, "dataset", None) is dataset)
    if fit is None:
        return caller_of(driver, dataset, own_loader=own_loader)
    layout = keras.layout_of(keras.distribution(), driver.options.shard, keras_deals=False)
    driver.cursor.adopt(layout)
    if keras.is_peek(fit):
        return Caller(layout, "aside")
    keras.follow_fit(driver, fit)
    return Caller(layout)
