"""Feeds, which are what a TensorFlow iterator draws batches from, and the dataset around them."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from fastrec import _core
from fastrec._base.errors import DamageError, FormatError, warn
from fastrec._stream.passes import Batches, Pass
from fastrec.tf import _op
from fastrec.tf._checkpoints import Resume, saved_start_of
from fastrec.tf._in_place import outputs_of, traced
from fastrec.tf._open_feeds import Feed, open_feeds

_CODES: tuple[tuple[Any, int], ...] = (
    (DamageError | FormatError, tf.errors.DATA_LOSS),
    (ValueError | TypeError, tf.errors.INVALID_ARGUMENT),
    (FileNotFoundError, tf.errors.NOT_FOUND),
    (PermissionError, tf.errors.PERMISSION_DENIED),
    (MemoryError, tf.errors.RESOURCE_EXHAUSTED),
)
_WAIT_SECONDS = 0.05

# Gives None if there is nothing left of a resumed pass.
StartPass: TypeAlias = Callable[[Resume | None], Pass | None]


def status_of(error: BaseException) -> tuple[int, str]:
    if isinstance(error, tf.errors.OpError) and error.error_code != tf.errors.OUT_OF_RANGE:
        return error.error_code, error.message
    code = next((code for kind, code in _CODES if isinstance(error, kind)), tf.errors.UNKNOWN)
    return code, f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()


class PassFeed:
    """A stream's pass. An error in starting it waits for the first batch, to arrive as itself.

    Args:
        native: Whether the op takes the batches from the core. If not, they come from `arrays`.
    """

    def __init__(
        self, start: StartPass, resume: Resume | None = None, native: bool = False
    ) -> None:
        self.on_last_batch: Callable[[], None] = lambda: None
        self._asked = self._failed = self._warned = False
        self._native = native
        self._pass: Pass | None = None
        self._batches: Batches | None = None
        self._held: list[Any] | None = None
        self._error: Exception | None = None
        try:
            if native:
                _op.check()
            self._pass = start(resume)
        except Exception as error:
            self._error = error

    def saved_start(self) -> bytes:
        try:
            return saved_start_of(self._pass)
        except Exception as error:
            self._error = error
            return saved_start_of(None)

    def _started(self) -> Pass | None:
        """After an error the data ends. Failing again would make `ignore_errors` spin for ever."""
        self._asked = True
        if error := self._error:
            self._error = None
            raise error
        if self._failed and not self._warned:
            self._warned = True
            warn(
                "an error has ended this pass, and the records after it are not read. If it was "
                'about a bad record, the Reader\'s on_damage="skip" or on_mismatch="skip" reads on.'
            )
        return None if self._failed else self._pass

    def _fetch(self, seconds: float | None) -> bool | None:
        """Holds the next batch, and says whether it came in time. None at the end."""
        if (pass_ := self._started()) is None:
            return None
        self._batches = self._batches or Batches(pass_)
        if seconds is not None and not pass_.ready(seconds):
            return False
        self._held = next(self._batches, None)
        if self._held is not None and pass_.finished:
            self.on_last_batch()
        return None if self._held is None else True

    def arrays(self) -> list[Any]:
        try:
            if self._held is None:
                self._fetch(None)
        except Exception:
            self._failed = True
            raise
        arrays, self._held = self._held, None
        if arrays is None:
            raise StopIteration
        return arrays

    def handle_events(
        self, events: _core.Events | None
    ) -> tuple[_core.Pipeline | bool | None, int, str]:
        """Called by the native op for all but ordinary batches; see cpp/bindings/tensorflow.cc."""
        try:
            if not self._native:
                if (held := self._fetch(_WAIT_SECONDS)) is not None:
                    return held, _op.OK, ""
            elif (pass_ := self._started()) and ((pipeline := pass_.pipeline(events)) or events):
                if pass_.finished:
                    self.on_last_batch()
                return pipeline, _op.OK, ""
        except Exception as error:
            self._failed = True
            return None, *status_of(error)
        return None, tf.errors.OUT_OF_RANGE, "End of sequence"

    def close(self) -> None:
        self._warned = True
        self._failed |= not self._asked  # One that opens at exit just ends.
        if self._pass:
            self._pass.close()


def feed_dataset(
    open_feed: Callable[[], Feed], specs: Any, order: list[int], digest: int = 0
) -> tf.data.Dataset:
    """A dataset that needs no native op, and whose every iterator has a feed of its own.

    `specs` is a nest of TensorSpecs, and `order` says which of the feed's arrays each one is.
    `digest` becomes part of the graph, by which `snapshot` tells datasets apart.
    """
    scalar = tf.TensorSpec([], tf.int64)
    dtypes = [spec.dtype for _, spec in sorted(zip(order, tf.nest.flatten(specs), strict=True))]

    def open_(_: Any) -> np.int64:
        return open_feeds.add(open_feed(), with_op=False)

    def next_element(number: tf.Tensor) -> list[tf.Tensor]:
        arrays = tf.nest.flatten(tf.numpy_function(open_feeds.take, [number], dtypes))
        return [arrays[at] for at in order]

    def calling(function: Callable[[Any], np.int64]) -> Any:
        return traced(lambda number: tf.numpy_function(function, [number], tf.int64), scalar)

    @tf.autograph.experimental.do_not_convert
    def generate(unused: tf.Tensor) -> tf.data.Dataset:
        variant = tf.raw_ops.GeneratorDataset(
            init_func_other_args=[unused],
            next_func_other_args=[],
            finalize_func_other_args=[],
            init_func=calling(open_),
            next_func=traced(next_element, scalar),
            finalize_func=calling(open_feeds.remove),
            **outputs_of(specs),
        )
        return tf.data.experimental.from_variant(variant, specs)

    # Without the flat_map, tf.distribute's sharding would do nothing, and workers get duplicates.
    start = tf.constant(digest or secrets.randbits(56), tf.int64)
    return tf.data.Dataset.from_tensors(start).flat_map(generate)


def failing_op(error: Callable[[], BaseException]) -> tf.Operation:
    """An op that fails with `error()`, as the kind of TensorFlow error that suits it."""
    if not _op.available():

        def raise_() -> None:
            code, message = status_of(error())
            raise (ValueError if code == tf.errors.INVALID_ARGUMENT else RuntimeError)(message)

        return tf.group(tf.numpy_function(raise_, [], tf.int64))

    def register() -> np.int64:
        number = next(open_feeds.numbers)

        def handle_events(_: object) -> tuple[None, int, str]:
            _core.set_feed(number, None)
            return None, *status_of(error())

        _core.set_feed(number, handle_events)
        return np.int64(number)

    return tf.group(_op.next_arrays(tf.numpy_function(register, [], tf.int64), [tf.int64]))
