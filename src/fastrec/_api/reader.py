"""The Reader."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, cast

from fastrec._base.errors import warn
from fastrec._base.options import DEFAULT_RECORD_LIMIT, DEFAULT_SHUFFLE_BUFFER, Options
from fastrec._base.text import count
from fastrec._engine.catalog import Catalog
from fastrec._engine.gather import gather
from fastrec._engine.inference import infer
from fastrec._engine.numbering import Numbering
from fastrec._engine.watch import keys_to_watch
from fastrec._files.expand import Files
from fastrec._order.order import Position
from fastrec._schema.columns import Batch, Schema
from fastrec._stream.cursor import Start
from fastrec._stream.driver import Driver
from fastrec._stream.records import RecordSource
from fastrec._stream.stream import Stream, driver_of

_FILES_CHECKED = 64  # By any call of `gather`; see Numbering.current.


class Reader(Stream):
    """Reads TFRecord files as a Stream of batches, each a dict of numpy arrays.

    Args:
        files: A path, glob, folder, `name@N` or URL, or a list of them.
        schema: `{output name: spec}`, which may nest. Inferred from the files if left out.
        batch_size: Records per batch on this shard.
        drop_remainder: Drop an epoch's last step if it is short.
        shuffle: True for a uniform permutation, new each epoch. "blocks" reads long runs from many
            places and mixes them in a buffer, as True does on compressed or remote files.
        seed: With the epoch number, decides the shuffled order.
        shuffle_buffer_bytes: The block shuffle's memory.
        epochs: Epochs in one pass; None is endless.
        shard: `(rank, world_size)`. Ranks get different records and equal numbers of batches.
        threads: Threads that read and decode. Never changes the output.
        compression: "auto", "none", "gzip" or "zlib".
        check_crc: Check both checksums of every record.
        on_damage: "raise", or "skip" to lose a damaged record, count it and warn.
        on_mismatch: The same, for a record that does not fit the schema.
        max_record_bytes: A larger record is refused as damage, before memory is spent on it.
        storage_options: Passed to fsspec, for URLs.
    """

    __module__ = "fastrec"

    _numbering: Numbering | None = None  # For `gather`.

    def __init__(
        self,
        files: Files,
        schema: Mapping[str, Any] | None = None,
        *,
        batch_size: int = 32,
        drop_remainder: bool = False,
        shuffle: bool | Literal["blocks"] = False,
        seed: int = 0,
        shuffle_buffer_bytes: int = DEFAULT_SHUFFLE_BUFFER,
        epochs: int | None = 1,
        shard: tuple[int, int] = (0, 1),
        threads: int | None = None,
        compression: str | None = "auto",
        check_crc: bool = True,
        on_damage: str = "raise",
        on_mismatch: str = "raise",
        max_record_bytes: int = DEFAULT_RECORD_LIMIT,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = Options(
            batch_size=batch_size,
            drop_remainder=drop_remainder,
            shuffle=shuffle,
            seed=seed,
            shuffle_buffer_bytes=shuffle_buffer_bytes,
            epochs=epochs,
            shard=shard,
            threads=threads,
            compression=compression,
            check_crc=check_crc,
            on_damage=on_damage,
            on_mismatch=on_mismatch,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
        )
        catalog = Catalog.open(files, options)
        specs = infer(catalog) if schema is None else schema
        columns = Schema.of(specs, inferred=schema is None, largest_cell=options.max_record_bytes)
        specs = specs if schema is None else _copy_of(specs)
        source = RecordSource(catalog, specs, columns, keys_to_watch(columns))
        self._driver = Driver(source, [], Start(Position()))
        if options.shuffle is True and source.order.order == "blocks":
            warn(
                "compressed or remote files cannot be read in a random order, so shuffle=True "
                f"mixes them in blocks, in a buffer of {options.shuffle_buffer_bytes:,} bytes "
                '(shuffle_buffer_bytes). Pass shuffle="blocks" to ask for that.'
            )

    def __repr__(self) -> str:
        source = records_of(self)
        return (
            f"<fastrec.Reader of {count(len(source.files.files), 'file')}, "
            f"{count(len(source.schema.columns), 'output')}, "
            f"batch_size={source.options.batch_size}>"
        )

    def close(self) -> None:
        """Stops every open pass and closes all files. The reader can still start a new pass."""
        super().close()
        self._numbering = None

    @property
    def schema(self) -> Mapping[str, Any]:
        """The schema in use, as given or as inferred."""
        return records_of(self).specs

    @property
    def num_records(self) -> int:
        """The records in all files. Counts them on first use, unless an index is at hand."""
        self._driver.refreshed()
        return records_of(self).files.num_records

    def gather(self, indices: Any) -> Batch:
        """One batch of the records with these numbers, in this order. Starts no pass.

        Images get the windows and flips of the epoch in which the next pass would start.
        """
        if self._numbering is None:
            self._driver.refreshed()
        source = records_of(self)
        if self._numbering is None or self._numbering.files is not source.files:
            self._numbering = Numbering(source.files)
        self._numbering, numbers = self._numbering.look_up(indices, at_least=_FILES_CHECKED)
        if self._numbering.files is not source.files:
            self._driver.source = dataclasses.replace(source, files=self._numbering.files)
        epoch = self._driver.cursor.start.position.epoch
        return gather(self._numbering, numbers, source.schema, source.options, epoch)


def records_of(reader: Reader) -> RecordSource:
    """A reader's files and schema, as of its last look at them."""
    return cast(RecordSource, driver_of(reader, "fastrec").source)


def _copy_of(specs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _copy_of(s) if isinstance(s, Mapping) else s for name, s in specs.items()}
