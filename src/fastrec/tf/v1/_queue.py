"""Ops that put a source's rows into a TensorFlow queue."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from fastrec._api.stream import Stream, driver_of
from fastrec._base.text import count, listing, quote, show
from fastrec._schema.column import Output
from fastrec._schema.columns import Column
from fastrec._schema.dtypes import BYTES, Array, as_dtype, convert, name_of
from fastrec._schema.images import Image
from fastrec._schema.tree import leaves, named_leaves
from fastrec._stream.driver import Driver
from fastrec.tf._dataset import next_batch, require_graph_mode
from fastrec.tf._signature import dtype_of

Source = Stream | Callable[[], Any]


def enqueue_op(queue: tf.queue.QueueBase, source: Source) -> tf.Operation:
    """An op that enqueues the rows of the source's next batch, for a QueueRunner.

    `source` is a stream, or a function that returns one element and raises StopIteration at the
    end. Components match by the queue's `names`, else by order. Many threads may run the op.
    """
    require_graph_mode("enqueue_op", "iterate over fastrec.tf.dataset(reader)")
    if isinstance(source, Stream):
        driver = driver_of(source, "fastrec.tf.enqueue_op")
        return queue.enqueue_many(pack(queue, components_of(queue, driver, next_batch(source))))
    if not callable(source):
        raise TypeError(f"source must be a Reader or a function, not {show(source)}")

    if inspect.isgeneratorfunction(source):
        raise TypeError("source must return one element on each call: pass generator().__next__")

    def checked() -> Any:
        arrays = _components(queue, source())
        return arrays if len(arrays) > 1 else arrays[0]

    return queue.enqueue(pack(queue, tf.nest.flatten(tf.numpy_function(checked, [], queue.dtypes))))


def components_of(queue: tf.queue.QueueBase, driver: Driver, batch: Any) -> list[tf.Tensor]:
    """The tensors of a stream's batch, in the order of the queue's components."""
    tensors = dict(named_leaves(batch))
    return [tensors[name] for name in _names_for(queue, leaves(driver.tree))]


def capacity_of(queue: tf.queue.QueueBase) -> int:
    capacity = queue.queue_ref.op.get_attr("capacity")
    return int(capacity if capacity > 0 else tf.int32.max)


def pack(queue: tf.queue.QueueBase, tensors: list[tf.Tensor]) -> Any:
    return dict(zip(queue.names, tensors, strict=True)) if queue.names else tensors


def _shape_at(queue: tf.queue.QueueBase, at: int) -> tf.TensorShape:
    return tf.TensorShape(queue.shapes[at] if queue.shapes else None)


def _names_for(queue: tf.queue.QueueBase, outputs: list[Output]) -> list[str]:
    """The output for each of the queue's components, checked against it."""
    by_name = {output.name: output for output in outputs}
    names = queue.names or list(by_name)
    if len(names) != len(queue.dtypes) or not set(names) <= set(by_name):
        has = (
            f"the components {listing(map(quote, names))}"
            if queue.names
            else count(len(queue.dtypes), "component")
        )
        raise ValueError(
            f"the queue has {has}, but the reader gives {listing(map(quote, by_name))}"
        )
    for at, name in enumerate(names):
        output, wanted = by_name[name], _shape_at(queue, at)
        subject = f"the reader's output {quote(name)}"
        if not output.per_row:
            raise ValueError(f"{subject} is part of a sparse one, and a queue holds dense rows")
        if output.ragged_rank:
            raise ValueError(f"{subject} is ragged, and a queue holds dense rows: give it a pad=")
        if dtype_of(output.dtype) != queue.dtypes[at]:
            raise TypeError(
                f"{subject} is {dtype_of(output.dtype).name}, but the queue holds "
                f"{queue.dtypes[at].name}"
            )
        shape = tf.TensorShape(output.shape[1:])
        if not shape.is_compatible_with(wanted):
            raise ValueError(f"{subject} has rows of shape {shape}, but the queue holds {wanted}")
        if wanted.rank is not None and output.column:
            _check_padding(subject, output.column, wanted)
    return list(names)


def _check_padding(subject: str, column: Column, wanted: tf.TensorShape) -> None:
    sizes = zip(column.output.shape[1:], wanted.as_list(), strict=True)
    for axis, (ours, theirs) in enumerate(sizes):
        if ours is None and theirs is not None and axis < column.sequence + column.free:
            raise ValueError(
                f"{subject} is padded to each batch's longest row, but the queue holds {wanted}. "
                "Give the spec a max_length, or use a PaddingFIFOQueue with None in its shape."
            )
        # The sides of images as stored are unknown too, but only a `pad` says that they differ.
        side = isinstance(column.spec, Image) and axis >= column.sequence
        if ours is None and theirs is not None and side and column.spec.pad is not None:
            raise ValueError(
                f"{subject} is padded to each batch's largest image, but the queue holds {wanted}. "
                "Give the Image a size in place of its pad, or use a PaddingFIFOQueue with None "
                "for the height and the width."
            )
        if ours is None and theirs is None and column.pad_value:
            limit = "the Image a size in place of its pad" if side else "the spec a max_length"
            raise ValueError(
                f"{subject} is padded with {column.pad_value}, but the queue would pad it further "
                f"with zeros or empty strings. Pad it with those, or give {limit}."
            )


def _components(queue: tf.queue.QueueBase, element: Any) -> list[Array]:
    """The element as arrays, each a copy: TensorFlow would keep using the function's own."""
    if isinstance(element, Mapping):
        if set(element) != set(queue.names or ()):
            raise ValueError(
                f"the function returned {list(element)}, but the queue has {queue.names}"
            )
        parts = [element[name] for name in queue.names]
    elif len(queue.dtypes) == 1:
        shape = _shape_at(queue, 0)
        wrapped = isinstance(element, tuple | list) and len(element) == 1
        fits = wrapped and shape.rank is not None and shape.is_compatible_with(np.shape(element))
        parts = [element[0] if wrapped and not fits else element]
    elif isinstance(element, tuple | list) and len(element) == len(queue.dtypes):
        parts = list(element)
    else:
        raise ValueError(
            f"the function must return {len(queue.dtypes)} values, one for each component"
        )
    return [_component(queue, at, part) for at, part in enumerate(parts)]


def _component(queue: tf.queue.QueueBase, at: int, value: Any) -> Array:
    dtype, shape = as_dtype(queue.dtypes[at]), _shape_at(queue, at)
    where = (
        f" for component {quote(queue.names[at]) if queue.names else at}"
        if len(queue.dtypes) > 1
        else ""
    )
    if (
        isinstance(value, np.ndarray | np.generic)
        and dtype != BYTES
        and value.dtype.name != dtype.name
    ):
        raise TypeError(
            f"the function returned {value.dtype}{where}, but the queue holds {name_of(dtype)}. "
            f'Convert it with .astype("{name_of(dtype)}").'
        )
    array = np.array(convert(value, dtype))
    if not shape.is_compatible_with(array.shape):
        raise ValueError(
            f"the function returned shape {array.shape}{where}, but the queue holds {shape}"
        )
    return array
