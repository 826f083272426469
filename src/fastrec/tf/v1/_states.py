"""Segments as graph tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from fastrec._api.segments import Segment, Segments, segments_for, sequences_of, tree_of
from fastrec._api.stream import Stream
from fastrec._base.text import show
from fastrec._schema.column import Output
from fastrec._schema.dtypes import Array
from fastrec._schema.tree import arrays_of, leaves, named_leaves, pruned
from fastrec.tf._dataset import one_shot, require_graph_mode
from fastrec.tf._feeds import feed_dataset
from fastrec.tf._signature import dtype_of, specs_of

_ROW_FIELDS = {
    "key": tf.string,
    "next_key": tf.string,
    "sequence": tf.int32,
    "sequence_count": tf.int32,
    "length": tf.int32,
    "total_length": tf.int32,
    "insertion_index": tf.int64,
}
_KEPT_SEGMENTS = 8  # For each Session: how many runs at once can still reach their states.


def batch_sequences_with_states(
    reader: Stream,
    initial_states: Mapping[str, Any],
    num_unroll: int,
    batch_size: int,
    *,
    key: str | None = None,
    steps: str | Iterable[str] | None = None,
) -> StateSaver:
    """`fastrec.Segments` as graph tensors, and a state saver for `static_state_saving_rnn`.

    Each `session.run` that touches the result takes the next batch of windows. The data ends with
    OutOfRangeError. No queue runner is involved.
    """
    require_graph_mode("batch_sequences_with_states", "iterate over fastrec.Segments")
    initial = {name: _constant(name, value) for name, value in initial_states.items()}
    return StateSaver(
        Segments(reader, num_unroll, batch_size, initial_states=initial, key=key, steps=steps)
    )


class StateSaver:
    """Has the attributes of a fastrec.Segment, as tensors."""

    __module__ = "fastrec.tf"

    key: tf.Tensor
    next_key: tf.Tensor
    sequence: tf.Tensor
    sequence_count: tf.Tensor
    length: tf.Tensor
    total_length: tf.Tensor
    insertion_index: tf.Tensor

    def __init__(self, segments: Segments) -> None:
        self._initial = segments.initial_states
        self._by_number: dict[int, Segment] = {}
        specs = [tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int32)]
        specs += [tf.TensorSpec([None], dtype) for dtype in _ROW_FIELDS.values()]
        tree = tree_of(segments)
        outputs: list[Output] = leaves(tree)
        for output in outputs:
            if output.name in sequences_of(segments):
                lists = [None] * max(output.ragged_rank - 1, 0)  # Steps that are lists come dense.
                shape = (None, segments.num_unroll, *lists, *output.shape[1:])
                specs.append(tf.TensorSpec(shape, dtype_of(output.dtype)))
            else:
                specs += specs_of(output)

        numbers = itertools.count()
        elements = feed_dataset(
            lambda: _SegmentFeed(segments, self._by_number, numbers),
            tuple(specs),
            list(range(len(specs))),
        )
        tensors = iter(one_shot(elements))
        self._number, self.batch_size = next(tensors), next(tensors)
        for name in _ROW_FIELDS:
            setattr(self, name, next(tensors))
        sequences, context = {}, {}
        for output in outputs:
            values = next(tensors)
            if output.name in sequences_of(segments):
                sequences[output.name] = values
            elif output.ragged_rank:
                splits = [next(tensors) for _ in range(output.ragged_rank)]
                context[output.name] = tf.RaggedTensor.from_nested_row_splits(
                    values, splits, validate=False
                )
            else:
                context[output.name] = values
        self.sequences, self.context = pruned(tree, sequences), pruned(tree, context)

    def state(self, state_name: str) -> tf.Tensor:
        """What each row's previous window saved, or the initial state for a first window."""
        initial = self._initial[state_name]
        state = tf.numpy_function(
            lambda number: self._by_number[int(number)].state(state_name),
            [self._number],
            tf.as_dtype(initial.dtype),
        )
        state.set_shape([None, *initial.shape])
        return state

    def save_state(self, state_name: str, value: Any, name: str | None = None) -> tf.Operation:
        """An op that keeps a row of `value` for each example's next window."""
        initial = self._initial[state_name]
        value = tf.convert_to_tensor(value, tf.as_dtype(initial.dtype))
        value.shape.assert_is_compatible_with([None, *initial.shape])

        def save(number: Any, rows: Array) -> Any:
            self._by_number[int(number)].save_state(state_name, rows)
            return number

        return tf.group(tf.numpy_function(save, [self._number, value], tf.int64), name=name)


class _SegmentFeed:
    def __init__(self, segments: Segments, by_number: dict[int, Segment], numbers: Any) -> None:
        self._segments = segments_for("TensorFlow", segments)
        self._names = [output.name for output in leaves(tree_of(segments))]
        self._by_number, self._numbers = by_number, numbers
        self._mine: list[int] = []

    def arrays(self) -> list[Any]:
        segment, number = next(self._segments), next(self._numbers)
        self._by_number[number] = segment
        self._mine.append(number)
        self._forget(len(self._mine) - _KEPT_SEGMENTS)
        arrays = [np.int64(number), np.int32(segment.batch_size)]
        arrays += [getattr(segment, name) for name in _ROW_FIELDS]
        found = dict([*named_leaves(segment.sequences), *named_leaves(segment.context)])
        for name in self._names:
            arrays += arrays_of(name, found[name])
        return arrays

    def close(self) -> None:
        self._forget(len(self._mine))
        self._segments = iter(())

    def _forget(self, oldest: int) -> None:
        for _ in range(oldest):
            del self._by_number[self._mine.pop(0)]


def _constant(name: str, value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value
    constant = tf.get_static_value(tf.convert_to_tensor(value))
    if constant is None:
        raise ValueError(
            f"the initial state {show(name)} must be a constant, such as a numpy array"
        )
    return np.asarray(constant)
