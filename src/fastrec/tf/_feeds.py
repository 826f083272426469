"""Feeds, which are what a TensorFlow iterator draws batches from, and the dataset around them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fastrec import _core
from fastrec._base.errors import DamageError, FormatError, warn
from fastrec._stream.passes import Batches, Pass
from fastrec.tf import _op
from fastrec.tf._open_feeds import Feed, OpenFeeds

_CODES: tuple[tuple[Any, int], ...] = (
    (DamageError | FormatError, tf.errors.DATA_LOSS),
    (ValueError | TypeError, tf.errors.INVALID_ARGUMENT),
    (FileNotFoundError, tf.errors.NOT_FOUND),
    (PermissionError, tf.errors.PERMISSION_DENIED),
    (MemoryError, tf.errors.RESOURCE_EXHAUSTED),
)
_open_feeds = OpenFeeds()


def status_of(error: BaseException) -> tuple[int, str]:
    if isinstance(error, tf.errors.OpError):
        return error.error_code, error.message
    code = next((code for kind, code in _CODES if isinstance(error, kind)), tf.errors.UNKNOWN)
    return code, f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()


class PassFeed:
    """A stream's pass. An error in starting it waits for the first batch, to arrive as itself."""

    def __init__(self, start: Callable[[], Pass]) -> None:
        self._start = start
        self._pass: Pass | None = None
        self._batches: Batches | None = None
        self._failed = self._warned = False

    def _started(self) -> Pass | None:
        """After an error the data ends. Failing again would make `ignore_errors` spin for ever."""
        if not self._failed:
            self._pass = self._pass or self._start()
            return self._pass
        if not self._warned:
            self._warned = True
            warn(
                "an error has ended this pass, and the records after it are not read. If it was "
                'about a bad record, the Reader\'s on_damage="skip" or on_mismatch="skip" reads on.'
            )
        return None

    def arrays(self) -> list[Any]:
        try:
            if (pass_ := self._started()) is None:
                raise StopIteration
            self._batches = self._batches or Batches(pass_)
            arrays: list[Any] = next(self._batches)
        except StopIteration:
            raise
        except Exception:
            self._failed = True
            raise
        return arrays

    def handle_events(self, events: _core.Events | None) -> tuple[_core.Pipeline | None, int, str]:
        """Called by the native op for all but ordinary batches; see cpp/bindings/tensorflow.cc."""
        try:
            if (pass_ := self._started()) and ((pipeline := pass_.pipeline(events)) or events):
                return pipeline, _op.OK, ""
        except Exception as error:
            self._failed = True
            return None, *status_of(error)
        return None, tf.errors.OUT_OF_RANGE, "End of sequence"

    def close(self) -> None:
        self._warned = True
        if self._pass:
            self._pass.close()
        else:
            self._failed = True


def feed_dataset(
    open_feed: Callable[[], Feed], specs: Any, order: list[int], native: bool
) -> tf.data.Dataset:
    """A dataset whose every iterator has a feed of its own.

    `specs` is a nest of TensorSpecs, and `order` says which of the feed's arrays each one is.
    Only a PassFeed of the core's own batches can be read by the `native` op.
    """
    flat_specs = tf.nest.flatten(specs)
    dtypes = [spec.dtype for _, spec in sorted(zip(order, flat_specs, strict=True))]

    def open_(_: Any) -> np.int64:
        return _open_feeds.add(open_feed(), native)

    def next_element(number: tf.Tensor) -> list[tf.Tensor]:
        arrays = (
            _op.next_arrays(number, dtypes)
            if native
            else tf.numpy_function(_open_feeds.take, [number], dtypes)
        )
        return [tf.nest.flatten(arrays)[at] for at in order]

    def traced(function: Callable[[tf.Tensor], Any]) -> Any:
        scalar = tf.TensorSpec([], tf.int64)
        return tf.function(function, [scalar], autograph=False).get_concrete_function()

    @tf.autograph.experimental.do_not_convert
    def generate(zero: tf.Tensor) -> tf.data.Dataset:
        variant = tf.raw_ops.GeneratorDataset(
            init_func_other_args=[zero],
            next_func_other_args=[],
            finalize_func_other_args=[],
            init_func=traced(lambda number: tf.numpy_function(open_, [number], tf.int64)),
            next_func=traced(next_element),
            finalize_func=traced(
                lambda number: tf.numpy_function(_open_feeds.remove, [number], tf.int64)
            ),
            output_types=[spec.dtype for spec in flat_specs],
            output_shapes=[spec.shape for spec in flat_specs],
        )
        return tf.data.experimental.from_variant(variant, specs)

    # Without the flat_map, tf.distribute's sharding would do nothing, and workers get duplicates.
    return tf.data.Dataset.from_tensors(tf.constant(0, tf.int64)).flat_map(generate)


def failing_op(error: Callable[[], BaseException]) -> tf.Operation:
    """An op that fails with `error()`, as the kind of TensorFlow error that suits it."""
    if not _op.available():

        def raise_() -> None:
            code, message = status_of(error())
            raise (ValueError if code == tf.errors.INVALID_ARGUMENT else RuntimeError)(message)

        return tf.group(tf.numpy_function(raise_, [], tf.int64))

    def register() -> np.int64:
        number = next(_open_feeds.numbers)

        def handle_events(_: object) -> tuple[None, int, str]:
            _core.set_feed(number, None)
            return None, *status_of(error())

        _core.set_feed(number, handle_events)
        return np.int64(number)

    return tf.group(_op.next_arrays(tf.numpy_function(register, [], tf.int64), [tf.int64]))
