"""Reads the folders that TensorFlow Datasets writes, with neither it nor TensorFlow installed."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from fastrec._api.reader import Reader, reader_of
from fastrec._base.options import Options, check_names
from fastrec._files.expand import Path
from fastrec._tfds.dataset import Dataset
from fastrec._tfds.labels import class_names
from fastrec._tfds.slices import extents_of, selection_of

__all__ = ["Info", "info", "load"]


@dataclasses.dataclass(frozen=True)
class Info:
    """What a TFDS folder holds.

    Attributes:
        splits: Each split's number of records.
        schema: The nested schema that `load` reads with. A feature that `load` cannot decode has
            the spec that reads it as stored.
        class_names: For the path of each feature that holds labels, their names in order.
    """

    splits: dict[str, int]
    schema: dict[str, Any]
    class_names: dict[str, list[str]]


def load(
    folder: Path, split: str, *, specs: Mapping[str, Any] | None = None, **reader_options: Any
) -> Reader:
    """A Reader of a split, with TFDS's nesting, dtypes and shapes, and with images decoded.

    Args:
        folder: The path or URL of a version, of a config (for its highest version), or of a
            dataset (for its default config).
        split: As in TFDS: "train", "train[:10%]", "train[:4shard]+test" or "all".
        specs: For a feature's path, such as "steps/observation/image", another spec, or None to
            leave it out. An Image, Raw or Tensor for a feature in a sequence reads each step.
            A new path adds an output, such as a RecordNumber or a spec with a key.
        reader_options: Those of Reader, such as `batch_size` and `shuffle`.
    """
    check_names(reader_options, "load", "specs")
    dataset = Dataset(folder, Options(**reader_options))
    extents = extents_of(split, dataset.splits, dataset.info.file)
    files = dataset.open([extent.shard for extent in extents])
    reader = reader_of(files, dataset.schema(specs, files))
    if all(extent.whole for extent in extents):
        return reader
    return reader.select(selection_of(extents, files))


def info(folder: Path, *, storage_options: Mapping[str, Any] | None = None) -> Info:
    """A dataset's splits, schema and class names. `folder` is as for `load`."""
    dataset = Dataset(folder, Options(storage_options=storage_options))
    return Info(
        {name: split.records for name, split in dataset.splits.items()},
        dataset.full_schema(),
        class_names(dataset.folder, dataset.leaves),
    )
