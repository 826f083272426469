"""How long a request may take."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

SILENCE_SECONDS: float = 60  # A server that says nothing for this long has failed.
SLOWEST_BYTES_PER_SECOND = 1 << 10  # For one request, of the two dozen that share the line.
LISTING_SECONDS = 1800  # For all pages of one folder.


def seconds_for(size: int, silence: float) -> float:
    """The deadline of a request that carries this many bytes."""
    return silence + size / SLOWEST_BYTES_PER_SECOND


class TooSlow(OSError):
    """The server keeps sending, but so little that waiting for the rest is pointless."""


class Pace:
    """Watches a body arrive. Each byte earns time, so a slow line is fine and a trickle is not."""

    def __init__(self, silence: float) -> None:
        self._silence = silence
        self._start = time.monotonic()

    def patience(self, received: int) -> float:
        """How long to wait for the next byte."""
        spent = time.monotonic() - self._start
        return min(self._silence, seconds_for(received, self._silence) - spent)

    def error(self, received: int) -> OSError:
        """For when patience has run out."""
        if received and self.patience(received) <= 0:
            spent = time.monotonic() - self._start
            return TooSlow(f"only {received:,} bytes arrived in {spent:,.0f} seconds")
        return silence_error(self._silence)


def silence_error(seconds: float) -> OSError:
    return TimeoutError(f"no answer in {seconds:,.0f} seconds")


def in_thread(name: str, function: Callable[[], T]) -> Future[T]:
    """Not an executor, whose threads would hold up the exit of a program on a silent server."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, name=name, daemon=True).start()
    return future


def within(seconds: float, function: Callable[[], T]) -> T:
    """For a call that cannot be cancelled. If it is late, it is left to end by itself."""
    future = in_thread("fastrec request", function)
    if not wait([future], seconds).done:
        raise silence_error(seconds)
    return future.result()
