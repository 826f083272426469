"""A stream as a tf.data.Dataset."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from fastrec._base import validate
from fastrec._base.errors import Error, warn
from fastrec._schema.column import Output
from fastrec._schema.dtypes import BYTES
from fastrec._schema.ragged import nest
from fastrec._schema.tree import Tree, leaves, map_leaves, rebuild, sparse_nodes
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Pass
from fastrec._stream.stream import Stream, driver_of
from fastrec.tf import _op
from fastrec.tf._checkpoints import Resume
from fastrec.tf._feeds import PassFeed, feed_dataset
from fastrec.tf._in_place import map_in_place
from fastrec.tf._keras import KerasWatch
from fastrec.tf._passes import digest_of, passes_dataset
from fastrec.tf._records import (
    UnbatchGuard,
    is_sparse_list,
    padded_by_neighbours,
    single_records,
)
from fastrec.tf._signature import (
    Flattener,
    compose,
    specs_of,
    tree_of_signature,
    with_sparse_tensors,
)
from fastrec.tf._untuned import UntunedIfLast, untuned

_HOW_TO_RESUME = (
    "Save the dataset's iterator in a tf.train.Checkpoint instead, or save your own step counter, "
    "and resume with reader.seek(step)."
)


def signature(reader: Stream) -> Any:
    """The `output_signature` for `tf.data.Dataset.from_generator(reader, ...)`.

    It holds plain TensorSpecs only, so TensorFlow copies nothing. A Ragged is a pair of them.
    """
    driver = driver_of(reader, "fastrec.tf.signature")

    def pairs(output: Output) -> Any:
        return nest(lambda *pair: pair, *specs_of(output, driver.constant_rows))

    return map_leaves(pairs, driver.tree, lists=tuple)


def dataset(reader: Stream, *, signature: Any = None, batched: bool = True) -> tf.data.Dataset:
    """A stream's batches as tensors. Each iterator is a pass of the stream.

    Variable outputs are RaggedTensors, and `tf.io` specs give what `tf.io.parse_example` gives.
    To resume, save the iterator in a `tf.train.Checkpoint`, or call `reader.seek(step)` first.

    Args:
        signature: After a `map`: a TensorSpec or RaggedTensorSpec for each array that it returns,
            nested alike. By default they are the first batch's, with a free first dimension.
        batched: False gives single records, as `tf.io.parse_single_example` does.
    """
    driver = driver_of(reader, "fastrec.tf.dataset")
    if signature is not None and not driver.maps:
        raise ValueError("signature= is for a stream after `map`. A Reader's schema tells its own.")
    tree = driver.tree if signature is None else tree_of_signature(signature)
    keras = KerasWatch(driver)
    sparse = validate.flag("batched", batched) and any(map(is_sparse_list, leaves(tree)))
    unbatch = UnbatchGuard(keras.lineage) if sparse and driver.options.batch_size > 1 else None
    if batched:
        result = _batches(driver, tree, _cardinality(driver), keras, unbatch)
    else:
        result = _records(driver, tree, keras)
    policy = tf.data.experimental.AutoShardPolicy
    options = tf.data.Options()
    sharded = driver.options.world_size > 1
    options.experimental_distribute.auto_shard_policy = policy.OFF if sharded else policy.DATA
    if _op.available():  # The op is stateful, but its iterator holds all of that state.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    result = keras.lineage.start_with(result.with_options(options))
    # Numbers are handed over as they are. Python calls and copies of strings are worth a thread.
    slow = not (_op.available() and driver.native) or any(o.dtype == BYTES for o in leaves(tree))
    # The thread's stage is among the names in a checkpoint, so this rule cannot change.
    per_batch = 1 if batched else driver.options.batch_size
    result = UntunedIfLast(result, ahead=2 * per_batch if slow else 0)
    if unbatch:
        unbatch.guard(result)
    return result


def next_batch(reader: Stream) -> Any:
    """In graph mode, the tensors of the next batch. Each Session has a pass of its own, which
    ends with OutOfRangeError. There is nothing to initialise or start."""
    require_graph_mode("next_batch", "iterate over fastrec.tf.dataset(reader)")
    return one_shot(session_batches(driver_of(reader, "fastrec.tf.next_batch")))


def session_batches(driver: Driver) -> tf.data.Dataset:
    return _batches(driver, driver.tree, None, KerasWatch(driver))


def one_shot(elements: tf.data.Dataset) -> Any:
    """The next element, made when it is asked for and no sooner."""
    return tf.compat.v1.data.make_one_shot_iterator(untuned(elements)).get_next()


def require_graph_mode(name: str, instead: str) -> None:
    if tf.executing_eagerly() or tf.inside_function():
        raise RuntimeError(
            f"fastrec.tf.{name} builds ops for a tf.compat.v1.Session: call it inside "
            f"`with tf.Graph().as_default():`. In eager code or a tf.function, {instead}."
        )


def _batches(
    driver: Driver,
    tree: Tree,
    cardinality: int | None,
    keras: KerasWatch,
    unbatch: UnbatchGuard | None = None,
) -> tf.data.Dataset:
    start = _Starter(driver, tree, cardinality, keras, unbatch=unbatch)
    if not (any(output.ragged_rank for output in leaves(tree)) or sparse_nodes(tree)):
        # These need no step to be put together, which costs time for each batch.
        def nested(each: list[tuple[Any, ...]]) -> Any:
            return rebuild(tree, [only for (only,) in each], lists=tuple)

        return _arrays(driver, tree, start, cardinality, nested)

    def batch(*each: tuple[tf.Tensor, ...]) -> Any:
        pairs = zip(leaves(tree), _composed(tree, each), strict=True)
        tensors = [tensor.to_sparse() if is_sparse_list(o) else tensor for o, tensor in pairs]
        return with_sparse_tensors(rebuild(tree, tensors, lists=tuple), tree)

    return map_in_place(_arrays(driver, tree, start, cardinality, tuple), batch)


def _records(driver: Driver, tree: Tree, keras: KerasWatch) -> tf.data.Dataset:
    if padded := padded_by_neighbours(driver):
        tree = driver.source.with_true_lengths(padded).tree

    def flat(*each: tuple[tf.Tensor, ...]) -> tuple[Any, ...]:
        return tuple(leaves(with_sparse_tensors(rebuild(tree, _composed(tree, each)), tree)))

    start = _Starter(driver, tree, None, keras, padded)
    return single_records(map_in_place(_arrays(driver, tree, start, None, tuple), flat), tree)


def _composed(tree: Tree, each: Sequence[tuple[tf.Tensor, ...]]) -> list[Any]:
    return [compose(output, *arrays) for output, arrays in zip(leaves(tree), each, strict=True)]


def _arrays(
    driver: Driver,
    tree: Tree,
    start: _Starter,
    cardinality: int | None,
    nested: Callable[[list[tuple[Any, ...]]], Any],
) -> tf.data.Dataset:
    """Plain tensors. `nested` makes an element from each output's values and row splits."""
    if not leaves(tree):
        raise ValueError(
            "the files hold no records, so the reader has no outputs. Give it a schema."
            if not driver.maps
            else "the stream's `map` returns no arrays"
        )
    parts = [specs_of(output, driver.constant_rows) for output in leaves(tree)]
    counter = itertools.count()
    order = tf.nest.flatten(nested([tuple(next(counter) for _ in specs) for specs in parts]))
    if _op.available():
        return passes_dataset(driver, start, nested(parts), order, cardinality)
    result = feed_dataset(lambda: PassFeed(start), nested(parts), order, digest_of(driver))
    if cardinality is None:
        return result
    # After a failed pass the assertion fails on every call. A zip fails once, and then ends.
    return tf.data.Dataset.zip(result.apply(tf.data.experimental.assert_cardinality(cardinality)))


class _Starter:
    """Starts a dataset's passes, and objects where its length would mislead TensorFlow."""

    def __init__(
        self,
        driver: Driver,
        tree: Tree,
        cardinality: int | None,
        keras: KerasWatch,
        unpadded: Collection[str] = (),
        unbatch: UnbatchGuard | None = None,
    ) -> None:
        self._driver, self._unpadded = driver, unpadded
        self._flatten = Flattener(tree, checks=bool(driver.maps))
        self._length = None if cardinality == tf.data.INFINITE_CARDINALITY else cardinality
        self._keras, self._unbatch = keras, unbatch
        self._first = True

    def __call__(self, resume: Resume | None) -> Pass | None:
        driver, at = self._driver, None
        first, self._first = self._first, False
        if first and not resume:
            self._warn_if_epoch_was_lost()
        if self._unbatch:
            self._unbatch.check()
        if resume and (at := resume.move(driver)) is None:
            return None
        if self._length is not None and driver.in_mid_pass():
            raise ValueError(
                "the reader was moved into the middle of a pass after this dataset was made, so "
                "the dataset's length is wrong. Seek first, then call fastrec.tf.dataset(reader)."
            )
        if self._length is not None and self._length != driver.steps_in_pass():
            raise ValueError(
                "the files have changed since this dataset was made, so its length is wrong. "
                "Unless you changed them, they may have lost records. If they are as you want "
                "them, call fastrec.tf.dataset(reader) again."
            )
        return self._keras.driver_for_pass().start(
            deliver=self._flatten,
            hidden_by="TensorFlow",
            how_to_resume=_HOW_TO_RESUME,
            true_lengths=self._unpadded,
            at=at,
        )

    def _warn_if_epoch_was_lost(self) -> None:
        untouched = self._driver.varies_by_epoch and not self._driver.cursor.start.moves
        if untouched and self._keras.lineage.leads_to_a_restored_iterator():
            warn(
                "tf.train.Checkpoint has restored an iterator that held no epoch, so this stream "
                "starts again with its first epoch's order. It was saved before its first batch, "
                "or between two passes, where `batch`, `filter` and their like forget their "
                "input. Give the Reader epochs=None or epochs=n in place of repeat(), and keep one "
                "iterator. For this checkpoint, call reader.set_epoch(n) before you restore it."
            )


def _cardinality(driver: Driver) -> int | None:
    if driver.options.epochs is None:
        return int(tf.data.INFINITE_CARDINALITY)
    if driver.in_mid_pass() or not driver.source.cheap_to_count():
        return None
    try:
        return driver.steps_in_pass()
    except Error:
        return None  # The pass will come to it, after the batches before it.
