"""A Reader as a tf.data.Dataset."""

from __future__ import annotations

import itertools
import sys
import traceback
from typing import Any

import tensorflow as tf

from fastrec._api.reader import Reader, require_reader
from fastrec._base.errors import Error, warn
from fastrec._schema.columns import Column
from fastrec._schema.dtypes import BYTES
from fastrec._schema.ragged import nest
from fastrec._stream.records import Pass
from fastrec.tf import _op
from fastrec.tf._feeds import PassFeed, feed_dataset


def signature(reader: Reader) -> dict[str, Any]:
    """The `output_signature` for `tf.data.Dataset.from_generator(reader, ...)`.

    It holds plain TensorSpecs only, so TensorFlow copies nothing. A Ragged is a pair of them.
    """
    require_reader(reader, "fastrec.tf.signature")
    return {name: nest(lambda *pair: pair, *parts) for name, parts in _specs(reader).items()}


def dataset(reader: Reader) -> tf.data.Dataset:
    """The reader's batches as dicts of tensors. Each iterator is a pass of the reader.

    Variable outputs are RaggedTensors, and `tf.io` specs give what `tf.io.parse_example` gives.
    To resume, call `reader.seek(step)` first and then this.
    """
    require_reader(reader, "fastrec.tf.dataset")
    result = _batches(reader, _cardinality(reader))
    policy = tf.data.experimental.AutoShardPolicy
    options = tf.data.Options()
    sharded = reader._options.world_size > 1
    options.experimental_distribute.auto_shard_policy = policy.OFF if sharded else policy.DATA
    return result.with_options(options)


def next_batch(reader: Reader) -> dict[str, Any]:
    """In graph mode, the tensors of the next batch. Each Session has a pass of its own, which
    ends with OutOfRangeError. There is nothing to initialise or start."""
    require_graph_mode("next_batch", "iterate over fastrec.tf.dataset(reader)")
    require_reader(reader, "fastrec.tf.next_batch")
    batch: dict[str, Any] = one_shot(_batches(reader, None))
    return batch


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


def dtype_of(column: Column) -> tf.DType:
    return tf.string if column.dtype == BYTES else tf.as_dtype(column.dtype)


def _specs(reader: Reader) -> dict[str, tuple[tf.TensorSpec, ...]]:
    """Of each output's values, and of its row splits from the outermost in."""
    options = reader._options
    constant = options.drop_remainder and options.on_damage == options.on_mismatch == "raise"
    rows = options.batch_size if constant else None
    splits = (tf.TensorSpec([rows and rows + 1], tf.int64), tf.TensorSpec([None], tf.int64))
    return {
        column.name: (
            tf.TensorSpec(column.values_shape(rows), dtype_of(column)),
            *splits[: column.ragged_rank],
        )
        for column in reader._schema.columns
    }


def _batches(reader: Reader, cardinality: int | None) -> tf.data.Dataset:
    columns = reader._schema.columns
    if not columns:
        raise ValueError(
            "the files hold no records, so the reader has no outputs. Give it a schema."
        )
    composite = any(column.ragged_rank for column in columns)
    specs = {name: parts if composite else parts[0] for name, parts in _specs(reader).items()}
    counter = itertools.count()
    places = {name: tf.nest.map_structure(lambda _: next(counter), s) for name, s in specs.items()}

    @tf.autograph.experimental.do_not_convert
    def compose(batch: dict[str, Any]) -> dict[str, Any]:
        return {column.name: _compose(column, *batch[column.name]) for column in columns}

    start = _Starter(reader, cardinality)
    result = feed_dataset(lambda: PassFeed(start), specs, tf.nest.flatten(places), _op.available())
    if composite:
        result = result.map(compose)
    if cardinality is not None:
        result = result.apply(tf.data.experimental.assert_cardinality(cardinality))
        # After a failed pass that assertion fails on every call. A zip fails once, and then ends.
        result = tf.data.Dataset.zip(result)
    return result


class _Starter:
    """Starts a dataset's passes, and objects where its length would mislead TensorFlow or Keras."""

    def __init__(self, reader: Reader, cardinality: int | None) -> None:
        self._reader = reader
        self._length = None if cardinality == tf.data.INFINITE_CARDINALITY else cardinality
        self._resumed = reader._options.epochs is not None and _in_mid_pass(reader)

    def __call__(self) -> Pass:
        reader = self._reader
        if self._length is not None and _in_mid_pass(reader):
            raise ValueError(
                "the reader was moved into the middle of a pass after this dataset was made, so "
                "the dataset's length is wrong. Seek first, then call fastrec.tf.dataset(reader)."
            )
        if self._length is not None and self._length != reader._steps_in_pass():
            raise ValueError(
                "the files have changed since this dataset was made, so its length is wrong. "
                "Call fastrec.tf.dataset(reader) again."
            )
        if self._resumed and not _in_mid_pass(reader) and _keras_is_fitting():
            self._resumed = False
            warn(
                "this dataset was made in the middle of a pass, and Keras cuts every later epoch "
                "to the length of that first, short one. To resume under Keras, "
                "give the Reader epochs=None, and fit steps_per_epoch=reader.steps_per_epoch."
            )
        return reader._start("TensorFlow")


def _keras_is_fitting() -> bool:
    return any(
        frame.f_code.co_name == "fit" and "keras" in frame.f_globals.get("__name__", "")
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
    )


def _compose(column: Column, values: tf.Tensor, *splits: tf.Tensor) -> Any:
    if not splits:
        return values
    dtype = getattr(column.tf_spec, "row_splits_dtype", tf.int64)
    ragged = tf.RaggedTensor.from_nested_row_splits(
        values, [tf.cast(part, dtype) for part in splits], validate=False
    )
    return ragged.to_sparse() if isinstance(column.tf_spec, tf.io.VarLenFeature) else ragged


def _in_mid_pass(reader: Reader) -> bool:
    epoch, place = reader._cursor.position
    return place != 0 or epoch % (reader._options.epochs or 1) != 0


def _cardinality(reader: Reader) -> int | None:
    if reader._options.epochs is None:
        return int(tf.data.INFINITE_CARDINALITY)
    needed_anyway = reader._options.world_size > 1 or (
        reader._options.shuffle and reader._files.direct
    )
    if _in_mid_pass(reader) or not (needed_anyway or reader._files.cheap_to_count()):
        return None
    try:
        return reader._steps_in_pass()
    except Error:
        return None  # The pass will come to it, after the batches before it.
