"""Starts a dataset's passes, or refuses where TensorFlow or Keras would lose or repeat records."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from fastrec._base.errors import Error
from fastrec._callers import keras
from fastrec._stream.caller import Caller
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Pass
from fastrec.tf._checkpoints import Resume
from fastrec.tf._lineage import Lineage
from fastrec.tf._records import refuse_unbatch
from fastrec.tf._watched import Iterators


class Starter:
    """Called for each pass of one dataset, whose builder sets the attributes.

    Attributes:
        deliver: Flattens a batch that passes through Python.
        length: The batches that the dataset says it has, if that is a number.
        unpadded: The outputs to read with their true lengths.
        looks_for_unbatch: Whether the next pass is to refuse one that comes after other stages.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.deliver: Callable[[Any], Any] | None = None
        self.length: int | None = None
        self.unpadded: Collection[str] = ()
        self.looks_for_unbatch = False
        self.lineage = Lineage()
        self._first = True
        self._layout = layout = _layout(driver)
        driver.cursor.adopt(layout)

        def check_layout() -> None:
            if _layout(driver) not in (layout, driver.options.shard):
                raise ValueError(
                    "Keras's distribution has changed since this dataset was made, and decides "
                    "which records it has. Set that first, and then call fastrec.tf.dataset."
                )

        self.watch = Iterators(check_layout)

    def cardinality(self) -> int | None:
        driver = self.driver
        if driver.options.epochs is None:
            return int(tf.data.INFINITE_CARDINALITY)
        if driver.in_mid_pass() or not driver.cursor.dealer.cheap_to_count():
            return None
        try:
            driver.cursor.refresh()
            self.length = driver.steps_in_pass()
        except Error:
            return None  # The pass will come to it, after the batches before it.
        return self.length

    def __call__(self, resume: Resume | None) -> Pass | None:
        driver, at, reading = self.driver, None, self.watch.reading_for_pass()
        caller = Caller(self._layout, ahead=reading)
        driver.prepare(caller)
        first, self._first = self._first, False
        if first and not resume:
            self._refuse_a_lost_epoch()
        if self.looks_for_unbatch and self.lineage.leads_to_unbatched_sparse():
            refuse_unbatch()
        self.looks_for_unbatch = False
        if resume and (at := resume.move(driver)) is None:
            return None
        if (before := reading.last_pass()) and not before.is_loop:  # A peek under `repeat`.
            at = before.position
        if call := keras.arguments_of_call(self.lineage.leads_to):
            if keras.is_peek(call):
                caller = caller._replace(role="aside")
            else:
                keras.follow_fit(driver, call)
                self._refuse_cut_epochs(call)
        self._check_length()
        pass_ = driver.start(caller, deliver=self.deliver, unpadded=self.unpadded, at=at)
        reading.last_pass = weakref.ref(pass_)
        return pass_

    def _check_length(self) -> None:
        if self.length is not None and self.driver.in_mid_pass():
            raise ValueError(
                "the reader was moved into the middle of a pass after this dataset was made, so "
                "the dataset's length is wrong. Seek first, then call fastrec.tf.dataset(reader)."
            )
        if self.length is not None and self.length != self.driver.steps_in_pass():
            raise ValueError(
                "the files have changed since this dataset was made, so its length is wrong. "
                "Unless you changed them, they may have lost records. If they are as you want "
                "them, call fastrec.tf.dataset(reader) again."
            )

    def _refuse_cut_epochs(self, call: Any) -> None:
        """Without a length, Keras holds every epoch to that of its first."""
        driver, epochs = self.driver, call.get("epochs", 1) - call.get("initial_epoch", 0)
        uneven = driver.options.epochs and (driver.in_mid_pass() or not driver.rows.even_epochs)
        if uneven and epochs > 1 and not call["steps_per_epoch"]:
            raise ValueError(
                "this stream's first pass may be shorter than later ones, and Keras would cut "
                f"those to its length. {keras.USE_FIT}: it runs each epoch to its end."
            )

    def _refuse_a_lost_epoch(self) -> None:
        untouched = self.driver.varies_by_epoch and self.driver.cursor.is_untouched
        if untouched and self.lineage.leads_to_a_restored_iterator():
            raise ValueError(
                "tf.train.Checkpoint has restored an iterator that held no epoch, so this stream "
                "would start again with its first. It was saved before its first batch, or between "
                "two passes, where `batch`, `filter` and their like forget their input. Give the "
                "Reader epochs=None or epochs=n in place of repeat(), and keep one iterator. For "
                "this checkpoint, call reader.set_epoch(n) before you restore it."
            )


def _layout(driver: Driver) -> tuple[int, int] | None:
    found = keras.distribution()
    deals = bool(found and found.auto_shard_dataset)
    return keras.layout_of(found, driver.options.shard, keras_deals=deals)
