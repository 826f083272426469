"""One version of a dataset, with what its JSON files say."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.inference import infer
from fastrec._files.expand import Path
from fastrec._tfds.features import leaves_in
from fastrec._tfds.folder import find_version
from fastrec._tfds.schema import full_schema, inferred_schema, schema_of
from fastrec._tfds.shards import Shard, open_shards, require_tfrecord, splits_in


class Dataset:
    def __init__(self, given: Path, options: Options) -> None:
        self.options = options
        self.folder, self.info = find_version(given, options.storage_options)
        self.splits = splits_in(self.info)
        features = self.folder.json("features.json")
        features = self.info["features"] if features.absent else features
        self.leaves = [] if features.absent else leaves_in(features)  # The oldest have none.

    def open(self, shards: Sequence[Shard]) -> Catalog:
        require_tfrecord(self.info)
        return Catalog(open_shards(self.folder, shards, self.splits, self.options), self.options)

    def full_schema(self) -> dict[str, Any]:
        """Looks at records only for what the JSON does not describe."""
        sample = functools.cache(lambda: infer(self._some_files()))
        return full_schema(self.leaves, sample) if self.leaves else dict(sample())

    def schema(self, specs: Mapping[str, Any] | None, files: Catalog) -> dict[str, Any] | None:
        """For a Reader of `files`. None has it infer one, and refuse a key that it then lacks."""
        sample = functools.cache(lambda: infer(files))
        if self.leaves:
            return schema_of(self.leaves, specs, sample)
        return None if specs is None else inferred_schema(sample(), specs)

    def _some_files(self) -> Catalog:
        """The first shard with records, of the first split whose files are there."""
        missing = None
        for split in self.splits.values():
            try:
                if filled := [n for n, length in enumerate(split.lengths) if length]:
                    return self.open([Shard(split, filled[0])])
            except FileNotFoundError as error:
                missing = missing or error
        raise missing or self.info.error("lists no records, which alone could tell the features")
