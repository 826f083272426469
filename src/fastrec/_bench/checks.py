"""Makes sure that the contenders read the same values, before any is timed."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrec._bench.contenders import Contender, Job
from fastrec._schema.columns import Batch
from fastrec._schema.dtypes import BYTES, Array
from fastrec._schema.ragged import Ragged


class Disagreement(Exception):
    """A contender's values are not the others'."""


class Reference:
    """A digest of each row that fastrec reads in plain order, read no further than needed.

    Contenders mix the files or shuffle, so each of their rows is looked for among these.
    Peers crop JPEGs at random or decode them less exactly, so only shapes and dtypes are compared.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._batches = iter(job.reader(shuffle=False, epochs=1))
        self._known = np.empty(0, np.uint64)

    def check(self, contender: Contender) -> None:
        with contender.start() as running:
            if running.batch is None:
                return
            first = running.batch()
        name = f"{contender.name} ({contender.variant})" if contender.variant else contender.name
        if self._job.image_size:
            images, shape = first["image"], (len(first["label"]), *self._job.image_size, 3)
            if (images.dtype, images.shape) != (np.uint8, shape):
                raise Disagreement(
                    f"{name} gives {images.dtype} images of {images.shape}, not uint8 of {shape}"
                )
        wanted = self._digests(first)
        while not (len(wanted) and np.isin(wanted, self._known).all()):
            more = [self._known]
            for batch in self._batches:
                more.append(self._digests(batch))
                if len(more) * len(more[-1]) > len(self._known):
                    break
            if len(more) == 1:
                raise Disagreement(f"{name} does not read the same values as fastrec")
            self._known = np.concatenate(more)

    def _digests(self, batch: Batch) -> Array:
        return row_digests({"label": batch["label"]} if self._job.image_format == "jpeg" else batch)


def row_digests(batch: Batch) -> Array:
    """64 bits for each row, which zeros of padding do not change."""
    digests: Array = sum(
        _digests(batch[name]) * _weights(n + 1)[n] for n, name in enumerate(sorted(batch))
    )  # type: ignore[assignment]
    return digests


def _digests(output: Any) -> Array:
    if isinstance(output, Ragged):
        items, splits = _digests(output.values), output.row_splits.astype(np.int64)
        places = np.arange(len(items)) - np.repeat(splits[:-1], np.diff(splits))
        sums = np.concatenate(
            [np.zeros(1, np.uint64), np.cumsum(items * _weights(len(items))[places])]
        )
        return np.asarray(np.diff(sums[splits]))
    if output.dtype == BYTES:
        words = np.array([hash(string) for string in output.flat], np.int64).view(np.uint64)
    else:
        words = np.ascontiguousarray(output).view(f"u{output.itemsize}")
    words = words.reshape(len(output), output.size // max(len(output), 1))
    return np.asarray((words * _weights(words.shape[1])).sum(axis=1))


def _weights(count: int) -> Array:
    """Odd numbers, so that no change to a single value goes unseen."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(
        (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)
    )
