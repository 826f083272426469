"""What has been made from a dataset, which TensorFlow does not tell it."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any

import tensorflow as tf


def upstream(dataset: Any) -> Iterator[Any]:
    """A dataset and all that it is made from. Nothing for what is no tf.data.Dataset."""
    if inputs := getattr(dataset, "_inputs", None):
        yield dataset
        for each in inputs():
            yield from upstream(each)


def restored_datasets() -> Iterator[Any]:
    """All that feed an iterator which a checkpoint has restored. Takes some milliseconds."""
    for kind in tf.data.Iterator.__subclasses__():
        for iterator in gc.get_referrers(kind):
            if type(iterator) is kind and vars(iterator).get("_self_update_uid", -1) != -1:
                yield from upstream(vars(iterator).get("_dataset"))
