"""What has been made from a dataset, which TensorFlow does not tell it."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf


def upstream(dataset: Any) -> Iterator[Any]:
    """A dataset and all that it is made from. Nothing for what is no tf.data.Dataset."""
    if inputs := getattr(dataset, "_inputs", None):
        yield dataset
        for each in inputs():
            yield from upstream(each)


class Lineage:
    """Knows the dataset that a user's pipelines start with, and keeps it only weakly."""

    def __init__(self) -> None:
        self._given: weakref.WeakSet[Any] = weakref.WeakSet()

    def start_with(self, dataset: Any) -> Any:
        self._given.add(dataset)
        return dataset

    def leads_to(self, dataset: Any) -> bool:
        return any(each in self._given for each in upstream(dataset))

    def leads_to_a_restored_iterator(self) -> bool:
        """One that a checkpoint has restored. Takes some milliseconds."""
        kinds = tf.data.Iterator.__subclasses__()
        return any(
            self.leads_to(vars(iterator).get("_dataset"))
            for iterator in _instances_of(
                [*kinds, *(sub for each in kinds for sub in each.__subclasses__())]
            )
            if vars(iterator).get("_self_update_uid", -1) != -1
        )

    def leads_to_unbatched_sparse(self) -> bool:
        """To an `unbatch` that cuts SparseTensors into rows. Takes some milliseconds."""
        module = sys.modules.get("tensorflow.python.data.ops.unbatch_op")
        kind = getattr(module, "_UnbatchDataset", None)
        return any(
            isinstance(spec, tf.SparseTensorSpec)
            for rows in _instances_of([kind] if kind else [])
            if self.leads_to(rows)
            for spec in tf.nest.flatten(rows.element_spec)
        )


def _instances_of(kinds: Sequence[type]) -> list[Any]:
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds] if kinds else []
