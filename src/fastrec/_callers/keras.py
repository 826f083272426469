"""Keras's own `fit`, which tells a dataset or a loader nothing.

So this looks for the call of `fit` on the stack, and goes by the names of its public arguments.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from fastrec._base.options import EVERYTHING, Shard
from fastrec._callers.stacks import variables_of_calls
from fastrec._order.order import Position
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Start

USE_FIT = "Train with fastrec.keras.fit(model, stream, epochs=...) in place of model.fit"


def arguments_of_call(is_ours: Callable[[Any], bool]) -> Mapping[str, Any] | None:
    """Those of a running `fit`, `evaluate` or `predict` whose `x` is ours, on any thread."""
    calls = variables_of_calls(_is_public_call) if "keras" in sys.modules else []
    return next((call for call in calls if is_ours(call.get("x"))), None)


def is_peek(arguments: Mapping[str, Any]) -> bool:
    """Keras takes some batches to build the model, before it sets its callbacks up."""
    return not isinstance(arguments["callbacks"], sys.modules["keras"].callbacks.CallbackList)


def follow_fit(driver: Driver, arguments: Mapping[str, Any]) -> None:
    """Puts a stream that nothing has moved into the epoch that Keras resumes with."""
    if "initial_epoch" not in arguments:
        return
    refuse_backups_in_mid_epoch(arguments["callbacks"].callbacks)
    epoch, epochs = arguments["initial_epoch"], driver.options.epochs
    if not epoch or not driver.cursor.is_untouched:
        return
    if epochs is None or arguments["steps_per_epoch"]:
        raise ValueError(
            f"Keras goes on after {epoch} epochs, but this stream would start from its beginning, "
            f"and repeat their batches. {USE_FIT}, or call stream.seek(step) first."
        )
    driver.cursor.move(Start(Position(epoch * epochs)))


def refuse_backups_in_mid_epoch(callbacks: list[Any]) -> None:
    kind = sys.modules["keras"].callbacks.BackupAndRestore
    if any(isinstance(each, kind) and each.save_freq != "epoch" for each in callbacks):
        raise ValueError(
            "from a backup within an epoch, Keras keeps the weights but starts the epoch again, so "
            'its first records come twice. Give BackupAndRestore save_freq="epoch", or save '
            "stream.state_dict() with the model, under fastrec.keras.fit."
        )


def distribution() -> Any:
    """This thread's, if it spans several processes."""
    module = getattr(sys.modules.get("keras"), "distribution", None)
    found = module.distribution() if module else None
    return found if found and found.num_processes > 1 else None


def layout_of(distribution: Any, shard: Shard | None, *, keras_deals: bool) -> Shard | None:
    """`keras_deals` is whether Keras gives each process only its share of the batches."""
    if distribution is None:
        return None
    layout = distribution.data_shard_id, distribution.num_data_shards
    if shard in (None, EVERYTHING) or (shard == layout and not keras_deals):
        return EVERYTHING if keras_deals else layout
    raise ValueError(
        f"this reader has shard={shard}, but Keras "
        + ("shards its batches a second time" if keras_deals else f"gives this process {layout}")
        + ", so records would be lost or repeated. Leave shard= out."
    )


def _is_public_call(frame: FrameType) -> bool:
    is_public = frame.f_code.co_name in ("fit", "evaluate", "predict")
    return is_public and frame.f_globals.get("__name__", "").startswith("keras.")
