"""A dataset of a stream's passes that TensorFlow can checkpoint, cancel and fingerprint.

It is `range.scan(FastrecAdvance).filter(ready).map(FastrecUntilEnd).map(FastrecNext)`, which
cpp/tensorflow/op.h explains.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import pickle
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import tensorflow as tf

from fastrec import _core
from fastrec._stream.cursor import Cursor
from fastrec._stream.driver import Driver
from fastrec.tf import _op
from fastrec.tf._checkpoints import Resume
from fastrec.tf._feeds import PassFeed
from fastrec.tf._in_place import filter_in_place, outputs_of, raw_map, traced
from fastrec.tf._open_feeds import open_feeds
from fastrec.tf._starter import Starter

_FLAG, _NUMBER = tf.TensorSpec([], tf.bool), tf.TensorSpec([], tf.int64)
_SAVED_START = tf.TensorSpec([None], tf.uint8)


class _Branches:
    """Notices when tf.data reads a stream in two branches at once, through one dataset or two."""

    def __init__(self) -> None:
        self._last_read = (0, 0)  # The branch, and the newest one that there was at the time.
        self._started_in_mid_pass = False

    def note_read(self, branch: int) -> None:
        self._last_read = branch, _core.branches_made()

    def may_mispair(self, branch: int, driver: Driver) -> bool:
        """Whether this branch was there when another was read, and may get other batches."""
        other, newest = self._last_read
        differ = (
            driver.varies_by_epoch or driver.options.epochs is None or self._started_in_mid_pass
        )
        self._started_in_mid_pass = driver.in_mid_pass()
        return differ and other != branch <= newest


_branches: weakref.WeakKeyDictionary[Cursor, _Branches] = weakref.WeakKeyDictionary()


class _Opener:
    """Opens the feeds of one dataset. It lives as long as the graph, as a `numpy_function` does."""

    def __init__(self, start: Starter) -> None:
        self._driver, self._start = start.driver, start
        self._branches = _branches.setdefault(start.driver.cursor, _Branches())

    def open(self, branch: int, saved_start: bytes, steps: int) -> tuple[int, bytes]:
        # A `zip` is no dataset of ours, so an iterator that we can see is over none.
        mispairs = self._branches.may_mispair(branch, self._driver) and not self._start.watch.asking
        self._branches.note_read(branch)
        resume = Resume(saved_start, steps) if saved_start else None
        feed = PassFeed(_refuse_zip if mispairs else self._start, resume, self._driver.native)
        feed.on_last_batch = functools.partial(self._branches.note_read, branch)
        return int(open_feeds.add(feed, with_op=True)), saved_start or feed.saved_start()


def _refuse_zip(_: Resume | None) -> NoReturn:
    raise ValueError(
        "tf.data reads this stream in two branches side by side, as `zip` does. Each is a pass of "
        "its own, so their rows would not belong together. Split features from labels with one "
        "map: dataset.map(lambda batch: (batch[x], batch[y]))."
    )


_owners: weakref.WeakKeyDictionary[tf.Graph, list[_Opener]] = weakref.WeakKeyDictionary()


def digest_of(driver: Driver) -> int:
    """Stands in the graph for all that decides the batches, so that `snapshot` can tell them apart.

    Nothing tells what a `map` does, so such a stream gets a new number each time.
    """
    facts = os.urandom(16)
    if not driver.maps:
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            cursor = driver.cursor
            cursor.refresh()
            facts = pickle.dumps((cursor.rows.as_plain(), cursor.start, cursor.dealer.shard))
    return int.from_bytes(hashlib.sha256(facts).digest()[:7], "little")


def passes_dataset(
    start: Starter, specs: Any, order: Sequence[int], cardinality: int | None
) -> tf.data.Dataset:
    """`specs` is a nest of TensorSpecs, and `order` says which of a batch's arrays each one is."""
    flat_specs = tf.nest.flatten(specs)
    dtypes = [spec.dtype for _, spec in sorted(zip(order, flat_specs, strict=True))]
    number = _register(_Opener(start), digest_of(start.driver))

    def take(feed: tf.Tensor) -> list[tf.Tensor]:
        arrays = (
            _op.next_arrays(feed, dtypes)
            if start.driver.native
            else tf.nest.flatten(tf.numpy_function(open_feeds.take, [feed], dtypes))
        )
        return [arrays[at] for at in order]

    steps = _ready_steps(number, -1 if cardinality is None else cardinality)
    if cardinality is not None:
        steps = steps.apply(tf.data.experimental.assert_cardinality(cardinality))
    if cardinality == tf.data.INFINITE_CARDINALITY:
        # After a failed pass that assertion fails on every call. A zip fails once, and then ends.
        steps = tf.data.Dataset.zip(steps)
    return raw_map(steps, take, specs)


def _register(opener: _Opener, digest: int) -> int:
    openers = open_feeds.openers
    number = next(n for n in itertools.count(digest) if openers.setdefault(n, opener) is opener)
    with tf.init_scope():
        _owners.setdefault(tf.compat.v1.get_default_graph(), []).append(opener)
    return number


def _ready_steps(number: int, length: int) -> tf.data.Dataset:
    """The feed's number for each batch, once the feed has it."""

    def advance(saved_start: tf.Tensor, steps: tf.Tensor, call: tf.Tensor) -> list[tf.Tensor]:
        return _op.advance(saved_start, steps, number, length)

    def scan() -> tf.Tensor:
        # Any endless input will do. This one puts the digest into the outer graph too.
        calls = tf.data.Dataset.range(number, tf.int64.max)
        return tf.raw_ops.ScanDataset(
            input_dataset=tf.data.experimental.to_variant(calls),
            initial_state=[tf.zeros([0], tf.uint8), tf.zeros([], tf.int64)],
            other_arguments=[],
            f=_on_callers_thread(traced(advance, _SAVED_START, _NUMBER, _NUMBER)),
            **outputs_of((_FLAG, _NUMBER)),
        )

    # An eager op would take only the function's name, and drop the choice of thread.
    eager = tf.executing_eagerly()
    variant = tf.function(scan, autograph=False).get_concrete_function()() if eager else scan()
    steps = tf.data.experimental.from_variant(variant, (_FLAG, _NUMBER))
    ready = filter_in_place(steps, lambda ready, feed: ready)
    return raw_map(ready, lambda ready, feed: _op.until_end(feed), _NUMBER, may_end=True)


def _on_callers_thread(function: Any) -> Any:
    """Makes `scan` run the function itself. Otherwise it wakes a thread for every batch."""
    function.add_to_graph()
    named = tf.compat.v1.NameAttrList(name=function.name)
    named.attr["_executor"].s = b"SINGLE_THREADED_EXECUTOR"
    return named
