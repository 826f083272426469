"""`model.fit` over a stream."""

from __future__ import annotations

import contextlib
from typing import Any

import keras

from fastrec._api.stream import Stream, driver_of
from fastrec._base import validate
from fastrec._base.errors import warn
from fastrec._callers.keras import refuse_backups_in_mid_epoch
from fastrec._order.order import Position
from fastrec._stream.driver import Driver
from fastrec.keras._batches import NumberedBatches
from fastrec.keras._epochs import Follower
from fastrec.keras._shards import prepare, sharding_left_to_streams

_SET_ELSEWHERE = {
    "x": "Pass the stream as the second argument",
    "y": "Have the stream's map return (inputs, targets)",
    "sample_weight": "Have the stream's map return (inputs, targets, sample_weights)",
    "batch_size": "The Reader's batch_size holds",
    "shuffle": "The Reader's shuffle holds",
    "validation_split": "Make two Readers with reader.split, and pass one as validation_data",
}


def fit(
    model: keras.Model,
    stream: Stream,
    *,
    epochs: int = 1,
    initial_epoch: int | None = None,
    steps_per_epoch: int | None = None,
    validation_data: Any = None,
    callbacks: Any = None,
    **options: Any,
) -> keras.callbacks.History:
    """`model.fit`, with each of Keras's epochs the stream's epoch of that number.

    Training goes on from where the stream stands, even in mid-epoch, and moves the stream past
    each batch that the model has had. The stream gives what Keras takes as a batch, such as
    `(inputs, targets)`. Other arguments are those of `model.fit`.

    Args:
        epochs: The epoch to stop before, as in Keras.
        initial_epoch: By default the one that the stream is in. Any other starts at its beginning.
        steps_per_epoch: Makes Keras's epochs this long, and each goes on where the last ended.
            A mix needs it.
        validation_data: May be a stream too. It gives the same batches each time.
    """
    driver = driver_of(stream, "fastrec.keras.fit")
    for name in options:
        if name in _SET_ELSEWHERE:
            raise TypeError(f"fastrec.keras.fit takes no {name}=. {_SET_ELSEWHERE[name]}.")
    if steps_per_epoch is not None:
        steps_per_epoch = validate.integer("steps_per_epoch", steps_per_epoch, 1)
    elif not driver.rows.has_epochs:
        raise ValueError("a mix is endless, so Keras needs steps_per_epoch= to train on it")
    prepare(driver, model)
    follower = Follower(driver, steps_per_epoch)
    if initial_epoch is None and 0 < epochs <= follower.first_epoch:
        warn(
            f"this stream has come to epoch {follower.first_epoch}, so with epochs={epochs} Keras "
            "has nothing left to train. Raise epochs, or start over with stream.seek(0).",
            UserWarning,
        )
    callbacks = [follower, *keras.tree.flatten(callbacks or [])]
    refuse_backups_in_mid_epoch(callbacks)

    with contextlib.ExitStack() as opened:
        opened.callback(follower.batches.close)
        is_stream = isinstance(validation_data, Stream)
        opened.enter_context(sharding_left_to_streams(None if is_stream else validation_data))
        if is_stream:
            validating = driver_of(validation_data, "fastrec.keras.fit")
            prepare(validating, model)
            validation_data = _one_epoch(validating, options.get("validation_steps"))
            opened.callback(validation_data.close)
        return model.fit(
            follower.batches,
            epochs=epochs,
            initial_epoch=follower.first_epoch if initial_epoch is None else initial_epoch,
            validation_data=validation_data,
            callbacks=callbacks,
            shuffle=False,
            **options,
        )


def _one_epoch(driver: Driver, steps: int | None) -> NumberedBatches:
    start = Position(driver.cursor.start.position.epoch)
    if driver.rows.has_epochs:
        steps = driver.cursor.dealer.steps_from(start)
    elif steps is None:
        raise ValueError("a mix is endless, so Keras needs validation_steps= to validate on it")
    return NumberedBatches(driver, start, steps)
