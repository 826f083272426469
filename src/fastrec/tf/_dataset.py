"""A stream as a tf.data.Dataset."""

from __future__ import annotations

import itertools
import sys
import traceback
from typing import Any

import tensorflow as tf

from fastrec._base.errors import Error, warn
from fastrec._schema.ragged import nest
from fastrec._schema.tree import Output, Tree, leaves, map_leaves, rebuild, sparse_nodes
from fastrec._stream.driver import Driver
from fastrec._stream.passes import Pass
from fastrec._stream.stream import Stream, driver_of
from fastrec.tf import _op
from fastrec.tf._feeds import PassFeed, feed_dataset
from fastrec.tf._signature import (
    Flattener,
    compose,
    specs_of,
    tree_of_signature,
    with_sparse_tensors,
)


def signature(reader: Stream) -> Any:
    """The `output_signature` for `tf.data.Dataset.from_generator(reader, ...)`.

    It holds plain TensorSpecs only, so TensorFlow copies nothing. A Ragged is a pair of them.
    """
    driver = driver_of(reader, "fastrec.tf.signature")

    def pairs(output: Output) -> Any:
        return nest(lambda *pair: pair, *specs_of(output, driver.constant_rows))

    return map_leaves(pairs, driver.tree, lists=tuple)


def dataset(reader: Stream, *, signature: Any = None) -> tf.data.Dataset:
    """A stream's batches as tensors. Each iterator is a pass of the stream.

    Variable outputs are RaggedTensors, and `tf.io` specs give what `tf.io.parse_example` gives.
    To resume, call `reader.seek(step)` first and then this.

    Args:
        signature: After a `map`: a TensorSpec or RaggedTensorSpec for each array that it returns,
            nested alike. By default they are the first batch's, with a free first dimension.
    """
    driver = driver_of(reader, "fastrec.tf.dataset")
    if signature is not None and not driver.maps:
        raise ValueError("signature= is for a stream after `map`. A Reader's schema tells its own.")
    tree = driver.tree if signature is None else tree_of_signature(signature)
    result = _batches(driver, tree, _cardinality(driver))
    policy = tf.data.experimental.AutoShardPolicy
    options = tf.data.Options()
    sharded = driver.options.world_size > 1
    options.experimental_distribute.auto_shard_policy = policy.OFF if sharded else policy.DATA
    return result.with_options(options)


def next_batch(reader: Stream) -> Any:
    """In graph mode, the tensors of the next batch. Each Session has a pass of its own, which
    ends with OutOfRangeError. There is nothing to initialise or start."""
    require_graph_mode("next_batch", "iterate over fastrec.tf.dataset(reader)")
    driver = driver_of(reader, "fastrec.tf.next_batch")
    return one_shot(_batches(driver, driver.tree, None))


def one_shot(elements: tf.data.Dataset) -> Any:
    """The next element, made when it is asked for and no sooner."""
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.autotune.enabled = False
    return tf.compat.v1.data.make_one_shot_iterator(elements.with_options(options)).get_next()


def require_graph_mode(name: str, instead: str) -> None:
    if tf.executing_eagerly() or tf.inside_function():
        raise RuntimeError(
            f"fastrec.tf.{name} builds ops for a tf.compat.v1.Session: call it inside "
            f"`with tf.Graph().as_default():`. In eager code or a tf.function, {instead}."
        )


def _batches(driver: Driver, tree: Tree, cardinality: int | None) -> tf.data.Dataset:
    outputs: list[Output] = leaves(tree)
    if not outputs:
        raise ValueError(
            "the files hold no records, so the reader has no outputs. Give it a schema."
            if not driver.maps
            else "the stream's `map` returns no arrays"
        )
    # Only these need a step of their own to be put together, which costs time for each batch.
    composite = any(output.ragged_rank for output in outputs) or sparse_nodes(tree)
    parts = [specs_of(output, driver.constant_rows) for output in outputs]
    counter = itertools.count()
    numbers = [tuple(next(counter) for _ in specs) for specs in parts]

    def structured(each: list[tuple[Any, ...]]) -> Any:
        return tuple(each) if composite else rebuild(tree, [only for (only,) in each], lists=tuple)

    @tf.autograph.experimental.do_not_convert
    def composed(*each: tuple[tf.Tensor, ...]) -> Any:
        pairs = zip(outputs, each, strict=True)
        tensors = [compose(output, *arrays) for output, arrays in pairs]
        return with_sparse_tensors(rebuild(tree, tensors, lists=tuple), tree)

    start = _Starter(driver, tree, cardinality)
    order, native = tf.nest.flatten(structured(numbers)), driver.native and _op.available()
    result = feed_dataset(lambda: PassFeed(start), structured(parts), order, native)
    if composite:
        result = result.map(composed)
    if cardinality is not None:
        result = result.apply(tf.data.experimental.assert_cardinality(cardinality))
        # After a failed pass that assertion fails on every call. A zip fails once, and then ends.
        result = tf.data.Dataset.zip(result)
    return result


class _Starter:
    """Starts a dataset's passes, and objects where its length would mislead TensorFlow or Keras."""

    def __init__(self, driver: Driver, tree: Tree, cardinality: int | None) -> None:
        self._driver = driver
        self._flatten = Flattener(tree, checks=bool(driver.maps))
        self._length = None if cardinality == tf.data.INFINITE_CARDINALITY else cardinality
        self._resumed = driver.options.epochs is not None and driver.in_mid_pass()
        self._uneven = driver.options.epochs is not None and not driver.source.even_epochs

    def __call__(self) -> Pass:
        driver = self._driver
        if self._length is not None and driver.in_mid_pass():
            raise ValueError(
                "the reader was moved into the middle of a pass after this dataset was made, so "
                "the dataset's length is wrong. Seek first, then call fastrec.tf.dataset(reader)."
            )
        if self._length is not None and self._length != driver.steps_in_pass():
            raise ValueError(
                "the files have changed since this dataset was made, so its length is wrong. "
                "Call fastrec.tf.dataset(reader) again."
            )
        if self._resumed and not driver.in_mid_pass() and _keras_is_fitting():
            self._resumed = False
            warn(
                "this dataset was made in the middle of a pass, and Keras cuts every later epoch "
                "to the length of that first, short one. To resume under Keras, "
                "give the Reader epochs=None, and fit steps_per_epoch=reader.steps_per_epoch."
            )
        if self._uneven and _keras_is_fitting():
            self._uneven = False
            warn(
                "this stream's epochs differ in their numbers of steps, and Keras cuts every later "
                "one to the length of the first. Give the Reader epochs=None, and fit "
                "steps_per_epoch=stream.steps_per_epoch."
            )
        return driver.start(deliver=self._flatten, hidden_by="TensorFlow")


def _keras_is_fitting() -> bool:
    return any(
        frame.f_code.co_name == "fit" and "keras" in frame.f_globals.get("__name__", "")
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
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
