"""The TensorFlow ops that read what a fastrec schema reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from fastrec import _core
from fastrec._schema.columns import Batch, Column, Schema
from fastrec._schema.composites import Stack
from fastrec._schema.ids import Hash, Lookup
from fastrec._schema.ragged import Ragged
from fastrec.tf._signature import dtype_of


def parser(specs: Mapping[str, Any]) -> Callable[[tf.Tensor], dict[str, Any]]:
    """A function from one serialized record, or a vector of them, to the schema's outputs."""
    parts = {name: _parts(name, spec) for name, spec in specs.items()}
    columns = [column for each in parts.values() for column in each]
    context = {column.key: _feature(column) for column in columns if not column.sequence}
    lists = {column.key: _feature(column) for column in columns if column.sequence}
    to_ids = {name: _to_ids(each[0].ids) for name, each in parts.items() if each[0].ids}

    def parse(records: tf.Tensor) -> dict[str, Any]:
        if lists:
            parsed = tf.io.parse_sequence_example(records, context, lists)
        else:
            parsed = [tf.io.parse_example(records, context)]
        outputs = {}
        for name, each in parts.items():
            values = [_decoded(c, parsed[c.sequence][c.key], records.shape.rank) for c in each]
            outputs[name] = tf.stack(values, -1) if isinstance(specs[name], Stack) else values[0]
        for name, convert in to_ids.items():
            outputs[name] = tf.ragged.map_flat_values(convert, outputs[name])
        return outputs

    traced_as_it_is: Callable[[tf.Tensor], dict[str, Any]] = (
        tf.autograph.experimental.do_not_convert(parse)
    )
    return traced_as_it_is


def to_numpy(batch: Any) -> Batch:
    """A batch of eager tensors or of a Session's results, as fastrec would give it."""

    def convert(output: Any) -> Any:
        if hasattr(output, "row_splits"):
            return Ragged(convert(output.values), convert(output.row_splits))
        if isinstance(output, tuple):
            return Ragged(*map(convert, output))
        return output.numpy() if hasattr(output, "numpy") else output

    return {name: convert(output) for name, output in batch.items()}


def _parts(name: str, spec: Any) -> tuple[Column, ...]:
    """A column for each feature of an output. TensorFlow parses a Stack's features one by one."""
    specs = dict.fromkeys(spec.keys, spec.spec) if isinstance(spec, Stack) else {name: spec}
    return Schema.of(specs).columns


def _to_ids(spec: Hash | Lookup) -> Callable[[tf.Tensor], tf.Tensor]:
    if isinstance(spec, Hash):
        return lambda strings: tf.strings.to_hash_bucket_fast(strings, spec.buckets)
    index = tf.lookup.TextFileIndex
    lines = tf.lookup.TextFileInitializer(
        spec.path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticVocabularyTable(lines, spec.oov_buckets).__getitem__  # type: ignore[no-any-return]


def _feature(column: Column) -> Any:
    dtype = tf.string if column.ids else dtype_of(column.dtype)
    if column.encoding == _core.Encoding.RAW:
        return tf.io.FixedLenFeature([], tf.string)
    if column.free:
        return tf.io.RaggedFeature(dtype)
    if column.sequence:
        return tf.io.FixedLenSequenceFeature(column.shape, dtype, allow_missing=True)
    return tf.io.FixedLenFeature(column.shape, dtype)


def _decoded(column: Column, parsed: Any, batch_rank: int) -> Any:
    if column.encoding != _core.Encoding.RAW:
        return parsed
    values = tf.io.decode_raw(parsed, dtype_of(column.dtype))
    return tf.reshape(values, [-1] * batch_rank + list(column.shape))
