"""A stream as a tf.data.Dataset."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from fastrec._api.stream import Stream, driver_of
from fastrec._base import validate
from fastrec._schema.column import Output
from fastrec._schema.dtypes import BYTES
from fastrec._schema.ragged import nest
from fastrec._schema.tree import Tree, leaves, map_leaves, rebuild, sparse_nodes
from fastrec._stream.driver import Driver
from fastrec.tf import _op
from fastrec.tf._feeds import PassFeed, feed_dataset
from fastrec.tf._freeing import guard_iterators
from fastrec.tf._in_place import map_in_place
from fastrec.tf._passes import digest_of, passes_dataset
from fastrec.tf._records import (
    as_many_as_records,
    is_sparse_list,
    padded_by_neighbours,
    refuse_unbatch,
    single_records,
)
from fastrec.tf._signature import (
    Flattener,
    compose,
    specs_of,
    tree_of_signature,
    with_sparse_tensors,
)
from fastrec.tf._starter import Starter
from fastrec.tf._watched import Watched, untuned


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
    guard_iterators()
    start = Starter(driver)
    sparse = validate.flag("batched", batched) and any(map(is_sparse_list, leaves(tree)))
    start.looks_for_unbatch = sparse and driver.options.batch_size > 1
    result = _batches(start, tree, start.cardinality()) if batched else _records(start, tree)
    policy = tf.data.experimental.AutoShardPolicy
    options = tf.data.Options()
    sharded = driver.cursor.dealer.shard[1] > 1
    options.experimental_distribute.auto_shard_policy = policy.OFF if sharded else policy.DATA
    if _op.available():  # The op is stateful, but its iterator holds all of that state.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    result = start.lineage.start_with(result.with_options(options))
    # Numbers are handed over as they are. Python calls and copies of strings are worth a thread.
    slow = not (_op.available() and driver.native) or any(o.dtype == BYTES for o in leaves(tree))
    # The thread's stage is among the names in a checkpoint, so this rule cannot change.
    ahead = 2 * (1 if batched else driver.options.batch_size)
    for_loops = untuned(result.prefetch(ahead) if slow else result)
    if batched:
        result = Watched(result, for_loops, start.watch)
    else:
        # An assertion of the length would be one more stage among those names.
        as_many = functools.partial(as_many_as_records, driver)
        result = Watched(result, for_loops, start.watch, frozenset(["unbatch"]), as_many)
    if start.looks_for_unbatch:  # Refuse the very call too: in graph mode nothing is left of it.
        result.unbatch = refuse_unbatch
    return result


def next_batch(reader: Stream) -> Any:
    """In graph mode, the tensors of the next batch. Each Session has a pass of its own, which
    ends with OutOfRangeError. There is nothing to initialise or start."""
    require_graph_mode("next_batch", "iterate over fastrec.tf.dataset(reader)")
    return one_shot(session_batches(driver_of(reader, "fastrec.tf.next_batch")))


def session_batches(driver: Driver) -> tf.data.Dataset:
    tree = driver.tree
    return _batches(Starter(driver), tree)


def one_shot(elements: tf.data.Dataset) -> Any:
    """The next element, made when it is asked for and no sooner."""
    return tf.compat.v1.data.make_one_shot_iterator(untuned(elements)).get_next()


def require_graph_mode(name: str, instead: str) -> None:
    if tf.executing_eagerly() or tf.inside_function():
        raise RuntimeError(
            f"fastrec.tf.{name} builds ops for a tf.compat.v1.Session: call it inside "
            f"`with tf.Graph().as_default():`. In eager code or a tf.function, {instead}."
        )


def _batches(start: Starter, tree: Tree, cardinality: int | None = None) -> tf.data.Dataset:
    if not (any(output.ragged_rank for output in leaves(tree)) or sparse_nodes(tree)):
        # These need no step to be put together, which costs time for each batch.
        def nested(each: list[tuple[Any, ...]]) -> Any:
            return rebuild(tree, [only for (only,) in each], lists=tuple)

        return _arrays(start, tree, cardinality, nested)

    def batch(*each: tuple[tf.Tensor, ...]) -> Any:
        pairs = zip(leaves(tree), _composed(tree, each), strict=True)
        tensors = [tensor.to_sparse() if is_sparse_list(o) else tensor for o, tensor in pairs]
        return with_sparse_tensors(rebuild(tree, tensors, lists=tuple), tree)

    return map_in_place(_arrays(start, tree, cardinality), batch)


def _records(start: Starter, tree: Tree) -> tf.data.Dataset:
    start.unpadded = padded_by_neighbours(start.driver)
    if start.unpadded:
        tree = start.driver.unpadded(start.unpadded).outputs.tree

    def flat(*each: tuple[tf.Tensor, ...]) -> tuple[Any, ...]:
        return tuple(leaves(with_sparse_tensors(rebuild(tree, _composed(tree, each)), tree)))

    return single_records(map_in_place(_arrays(start, tree, None), flat), tree)


def _composed(tree: Tree, each: Sequence[tuple[tf.Tensor, ...]]) -> list[Any]:
    return [compose(output, *arrays) for output, arrays in zip(leaves(tree), each, strict=True)]


def _arrays(
    start: Starter, tree: Tree, cardinality: int | None, nested: Callable[..., Any] = tuple
) -> tf.data.Dataset:
    """Plain tensors. `nested` makes an element from each output's values and row splits."""
    driver = start.driver
    if not leaves(tree):
        raise ValueError(
            "the files hold no records, so the reader has no outputs. Give it a schema."
            if not driver.maps
            else "the stream's `map` returns no arrays"
        )
    start.deliver = Flattener(tree, checks=bool(driver.maps))
    parts = [specs_of(output, driver.constant_rows) for output in leaves(tree)]
    counter = itertools.count()
    order = tf.nest.flatten(nested([tuple(next(counter) for _ in specs) for specs in parts]))
    if _op.available():
        return passes_dataset(start, nested(parts), order, cardinality)
    result = feed_dataset(lambda: PassFeed(start), nested(parts), order, digest_of(driver))
    if cardinality is None:
        return result
    # After a failed pass the assertion fails on every call. A zip fails once, and then ends.
    return tf.data.Dataset.zip(result.apply(tf.data.experimental.assert_cardinality(cardinality)))
