"""Keeps a stream and Keras's loop at the same place."""

from __future__ import annotations

import bisect
import threading
from typing import Any

import keras

from fastrec._base.text import count
from fastrec._order.order import Position
from fastrec._stream.driver import Driver
from fastrec.keras._batches import NumberedBatches

_THIS_EPOCH_ONLY = object()  # True, and yet unlike the True with which others stop training.


class Follower(keras.callbacks.Callback):
    """Gives `batches` the steps of each epoch that Keras begins, and moves the stream past each
    batch that the model has been trained on.

    Keras asks for the length once, before training, and never takes more steps than that. An
    epoch may have fewer. So `batches` has the most that any can have, until the first begins.

    Args:
        steps_per_epoch: Cuts the stream into epochs of this many steps, in place of its own.
    """

    async_safe = True  # Or Keras would wait for the device after every step.

    def __init__(self, driver: Driver, steps_per_epoch: int | None) -> None:
        super().__init__()
        self._driver, self._length = driver, steps_per_epoch
        self._lock = threading.Lock()
        self._epoch: int | None = None
        self._trained = 0  # Steps, since the epoch began or was resumed.
        dealer, position = driver.cursor.dealer, driver.cursor.start.position
        if not steps_per_epoch and position.records and not dealer.steps_from(position):
            driver.seek(position := Position(position.epoch + 1))  # Only a remainder was left.
        self.first_epoch, _ = self._place_of(position)
        self._uneven = not (steps_per_epoch or driver.rows.even_epochs)
        steps = steps_per_epoch or dealer.steps_from(Position(position.epoch))
        if steps == 0:
            raise ValueError("an epoch of this stream has no batches, so Keras cannot train on it")
        self._most = 2 * steps + 8 if self._uneven else steps
        self.batches = NumberedBatches(driver, Position(position.epoch), self._most)

    def set_params(self, params: dict[str, Any]) -> None:
        if self._uneven:
            params["steps"] = None  # All callbacks share these, and the progress bar comes later.
        super().set_params(params)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._driver.cursor.refresh()
        start = self._driver.cursor.start.position
        if self._length and self._epoch == epoch - 1:
            steps = self._length
        else:
            if self._place_of(start)[0] != epoch:
                start = self._position_of(epoch * self._length) if self._length else Position(epoch)
            _, steps = self._place_of(start)
        if steps > self._most:
            raise ValueError(
                f"the files have grown: this epoch has {count(steps, 'step')}, but Keras would "
                f"stop after {self._most}. Call fastrec.keras.fit again to go on."
            )
        self._epoch, self._trained = epoch, 0
        self._move(start)
        self.batches.cover(start, steps)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._move_past(batch)  # The call for the last batch's end may still be on its way.
        # On torch, Keras fails if it goes on after a short epoch's incomplete last execution.
        if len(self.batches) < self._most and keras.backend.backend() == "torch":
            model = self.model
            if batch + model.steps_per_execution > len(self.batches) and not model.stop_training:
                model.stop_training = _THIS_EPOCH_ONLY

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._move_past(batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.model.stop_training is _THIS_EPOCH_ONLY:
            self.model.stop_training = False

    def _move_past(self, steps: int) -> None:
        with self._lock:  # Keras may call from several threads, in any order.
            if steps > self._trained:
                self._trained = steps
                self._move(self.batches.position_after(steps))

    def _move(self, position: Position) -> None:
        self._driver.cursor.move(self._driver.cursor.start_at(position))

    def _position_of(self, step: int) -> Position:
        return self._driver.cursor.dealer.position_of(step, Position())

    def _place_of(self, position: Position) -> tuple[int, int]:
        """Keras's epoch at this position, and the steps that are left of it."""
        dealer = self._driver.cursor.dealer
        if not self._length:
            return position.epoch, dealer.steps_from(position)
        limit = 1
        while self._position_of(limit) < position:
            limit *= 2
        step = bisect.bisect_left(range(limit), position, key=self._position_of)
        epoch, done = divmod(step, self._length)
        return epoch, self._length - done
