"""The Caller of a pass that starts on the thread of the loop."""

from __future__ import annotations

from fastrec._callers import accelerate, lightning
from fastrec._stream.caller import PLAIN_LOOP, Caller
from fastrec._stream.driver import Driver


def caller_of(driver: Driver, iterable: object, *, own_loader: bool = False) -> Caller:
    """`iterable` is the stream or dataset that is looped over, perhaps by a loader of our own.

    A caller that is not recognised gives no layout, so in a job of several processes it is refused.
    """
    return (
        lightning.caller_of(driver, iterable)
        or accelerate.caller_of(driver, iterable, own_loader)
        or PLAIN_LOOP
    )
