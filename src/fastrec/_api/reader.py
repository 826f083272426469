"""The Reader."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, cast

from fastrec import _core
from fastrec._api.stream import Stream, driver_of, stream_of
from fastrec._api.windows import windows_of
from fastrec._base import validate
from fastrec._base.errors import warn
from fastrec._base.options import DEFAULT_RECORD_LIMIT, DEFAULT_SHUFFLE_BUFFER, Options, check_names
from fastrec._base.text import count, show
from fastrec._derive.filter import mask_of
from fastrec._engine.catalog import Catalog
from fastrec._engine.checksums import checksums_of
from fastrec._engine.gather import gather
from fastrec._engine.inference import infer
from fastrec._engine.keys import optional_keys
from fastrec._engine.numbering import Numbering
from fastrec._files.expand import Files
from fastrec._files.store import is_url, local_path
from fastrec._order.selection import Selection, check_fractions, numbers_in
from fastrec._rows.by_length import Bucketed, Packed
from fastrec._rows.laid_out import LaidOut
from fastrec._rows.records import RecordRows
from fastrec._schema.by_file import check_partition
from fastrec._schema.choosing import specs_for
from fastrec._schema.columns import Batch, Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.specs import Spec
from fastrec._schema.tree import flatten_dicts
from fastrec._stream.driver import Driver

Made = TypeVar("Made", bound=Stream)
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
        shuffle_buffer_bytes: The block shuffle's memory, for all ranks together.
        epochs: Epochs in one pass; None is endless.
        shard: `(rank, world_size)`. Ranks get different records and equal numbers of batches.
            By default one process reads everything, and several take their framework's layout.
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
        shard: tuple[int, int] | None = None,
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
        self._start(Catalog.open(files, options), schema)

    def _start(self, catalog: Catalog, schema: Mapping[str, Any] | None) -> None:
        options = catalog.options
        specs = infer(catalog) if schema is None else schema
        columns = Schema.of(specs, inferred=schema is None, largest_cell=options.max_record_bytes)
        for column in columns.from_folders:
            check_partition(column, [file.name for file in catalog.files])
        specs = specs if schema is None else _copy_of(specs)
        rows = RecordRows(
            catalog,
            specs,
            columns,
            optional_keys(columns),
            fetches_remote=catalog.lists_large_records,
        )
        self._driver = Driver.of(rows)
        if options.shuffle is True and rows.in_lanes:
            warn(
                "compressed or remote files cannot be read in a random order, unless they are "
                "uncompressed, with large records and a manifest. So shuffle=True mixes them in "
                f"blocks, in a buffer of {options.shuffle_buffer_bytes:,} bytes "
                '(shuffle_buffer_bytes). Pass shuffle="blocks" to ask for that.'
            )

    def __repr__(self) -> str:
        source = records_of(self)
        selected = "" if source.selection is None else f"{count(source.num_records, 'record')} of "
        return (
            f"<fastrec.Reader of {selected}{count(len(source.files.files), 'file')}, "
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
        """The records in all files, or in the selection. Counts them on first use."""
        self._driver.for_counting()
        return records_of(self).num_records

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """For Polars, DuckDB, pandas and pyarrow: the rows of one whole epoch. Moves nothing."""
        from fastrec._arrow.stream import arrow_stream

        return arrow_stream(self._driver).__arrow_c_stream__(requested_schema)

    def gather(self, indices: Any) -> Batch:
        """One batch of the records with these numbers, in this order. Starts no pass.

        Images get the windows and flips of the epoch in which the next pass would start.
        """
        numbering, numbers, known_as = self._look_up(indices)
        source, epoch = records_of(self), self._driver.cursor.start.position.epoch
        return gather(numbering, numbers, source.schema, source.options, epoch, known_as)

    def locate(self, number: int) -> tuple[str, int, int]:
        """A record's file, its number in that file, and its offset in the uncompressed bytes."""
        numbering, numbers, _ = self._look_up([validate.integer("a record number", number, None)])
        files, file = numbering.files, int(numbering.files_of(numbers)[0])
        record = int(numbers[0] - files.firsts[file])
        return files.files[file].name, record, files.indexes[file].offset(record)

    def scan(self, outputs: Iterable[str] | None = None) -> Stream:
        """This Reader's records once, in order and on this process alone. It moves nothing.

        Args:
            outputs: The names of those to decode. By default all.
        """
        self._driver.cursor.refresh()
        rows, epoch = records_of(self).in_order(), self._driver.cursor.start.position.epoch
        if outputs is not None:
            specs = specs_for(rows.specs, outputs)
            schema = Schema.of(specs, largest_cell=rows.schema.largest_cell)
            rows = dataclasses.replace(rows, specs=specs, schema=schema)
        return stream_of(Driver.of(rows, epoch), Stream)

    def filter(
        self, function: Callable[[Batch], Any], outputs: Iterable[str] | None = None
    ) -> Reader:
        """A Reader of the records for which `function(batch)` is true, from one scan.

        Args:
            function: Returns a bool for each row. Its batches have a size of their own.
            outputs: The names of those to decode for it. By default all.
        """
        self._driver.cursor.refresh()
        return self.select(mask_of(records_of(self), function, outputs))

    def cache(
        self,
        folder: str | os.PathLike[str],
        function: Callable[[Batch], Mapping[str, Any]] | None = None,
        *,
        pad: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Reader:
        """A Reader of what `function(batch)` returns, which is computed once and kept in `folder`.

        The folder may be a URL. With no function, it reads an uncompressed copy of the records.

        Args:
            function: Returns a dict of arrays, Raggeds or lists, with any number of rows. It runs
                on several threads, and its batches have a size of their own.
            pad: For some of its variable outputs, the `pad` of their specs.
            options: Those of the new Reader, where they are to differ from this one's.
        """
        self._driver.cursor.refresh()
        rows = records_of(self)
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"cache takes a folder first, and then a function, not {show(folder)}")
        check_names(options, "cache", "pad")
        limit = max(rows.options.max_record_bytes, DEFAULT_RECORD_LIMIT)  # Results may be larger.
        own = rows.options.replace(compression="none", max_record_bytes=limit)
        if not is_url(folder := local_path(os.fspath(folder))):
            own = own.replace(storage_options=None)
        own = own.replace(**options)
        from fastrec._derive.cache import build_cache  # It is slow to import.

        paths, specs = build_cache(rows, folder, function, {} if pad is None else pad, own)
        cached = records_of(reader_of(Catalog.open(paths, own), specs))
        return self._made(
            cached if function else dataclasses.replace(cached, schema=rows.schema), Reader
        )

    def select(self, which: Any) -> Reader:
        """A Reader of some of the records, which it numbers anew from 0 in the order given.

        Args:
            which: A slice, a boolean mask, or record numbers, which may repeat.
        """
        chosen = self._selection().select(which)
        return self._made(records_of(self).selected(chosen), Reader)

    def split(
        self,
        *fractions: float,
        seed: int = 0,
        by: Literal["content", "position"] | Spec = "content",
    ) -> tuple[Reader, ...]:
        """Readers of disjoint pseudo-random parts, which together hold every record.

        Args:
            by: With "content", a record's part depends on its bytes and the seed alone, and sizes
                are approximate. A spec of one value, such as `Fixed("bytes", key="patient")`, keeps
                the records with the same value together. With "position", sizes are exact and
                nothing is read, but any change to the files moves records between the parts.
        """
        check_fractions(fractions)
        seed, shares = validate.integer("seed", seed, None), list(map(float, fractions))
        if not isinstance(by, Spec) and by not in ("content", "position"):
            raise ValueError(
                'by must be "content", "position" or a spec such as fastrec.Fixed("bytes", '
                f'key="patient"), not {show(by)}'
            )
        whole, rows = self._selection(), records_of(self)
        if by == "position":
            parts = whole.split_by_position(shares, seed)
        else:
            checksums = checksums_of(rows.files, by if isinstance(by, Spec) else None)
            parts = whole.split_by_checksum(checksums, shares, seed)
        for fraction, part in zip(fractions, parts, strict=True):
            if len(part) == 0:
                warn(f"the part of {fraction} has none of the {count(len(whole), 'record')}.")
        return tuple(self._made(rows.selected(part), Reader) for part in parts)

    def pack(
        self,
        length: int | Mapping[str, int],
        *,
        split: bool = True,
        eos: int | Mapping[str, int] | None = None,
    ) -> Stream:
        """Batches of `batch_size` rows, each with several records in `length` places.

        Each output `k` is padded with its spec's `pad` or 0, and comes with `k_segment_ids` and
        `k_positions`.

        Args:
            length: With `split=False`, it may be a dict by output.
            split: Join the records and cut them wherever a row ends. Otherwise they stay whole,
                and their outputs may differ in length.
            eos: Appended to each record. It may be a dict by output.
        """
        if (split := validate.flag("split", split)) and isinstance(length, Mapping):
            raise ValueError(
                "outputs with lengths of their own would be cut at different places. Pass "
                "split=False, or one length for all."
            )
        lengths = _integers("length", length, 1)
        if (
            max(lengths.values() if isinstance(lengths, dict) else [lengths], default=0)
            > _core.LONGEST_ROW
        ):
            raise ValueError(f"length must be at most {_core.LONGEST_ROW:,}, not {show(length)}")
        ends = None if eos is None else _integers("eos", eos, None)
        return self._made(Packed(records_of(self), lengths, split, ends), Stream)

    def windows(
        self,
        offsets: Mapping[str, Any],
        *,
        edge: Literal["repeat", "wrap", "drop"] = "repeat",
        per_record: int | None = None,
        steps: str | Iterable[str] | None = None,
        episode: Callable[[Batch], Mapping[str, Any]] | None = None,
    ) -> Stream:
        """A row for each timestep t of each record. It reads and decodes only what a row needs.

        Args:
            offsets: For the path of an output or of a dict, the timesteps that it holds, counted
                from t. Other outputs with timesteps hold t alone.
            edge: An offset outside the record takes the nearest timestep, or wraps around. "drop"
                leaves out the rows that have one.
            per_record: Gives each record just so many rows in an epoch, as for video clips.
            steps: The outputs that hold timesteps, as for Segments.
            episode: Gets a record's outputs but for its images, and returns a dict of arrays with
                a row for each timestep, which add to them or replace them.
        """
        rows, finish = windows_of(records_of(self), offsets, edge, per_record, steps, episode)
        stream = self._made(rows, Stream)
        return stream_of(stream._driver.with_map(finish), Stream) if finish else stream

    def bucket(self, by: str, *, max_tokens: int | None = None) -> Stream:
        """Batches of records in which the output `by` is of similar length.

        Args:
            max_tokens: In place of `batch_size`: the most that rows times the longest row may be.
        """
        if max_tokens is not None:
            max_tokens = validate.integer("max_tokens", max_tokens, 1)
        return self._made(Bucketed(records_of(self), by, max_tokens), Stream)

    def _selection(self) -> Selection:
        self._driver.cursor.refresh()
        rows = records_of(self)
        return Selection(rows.num_records) if rows.selection is None else rows.selection

    def _made(self, rows: LaidOut, kind: type[Made]) -> Made:
        """A stream that starts with the epoch that this one is in."""
        rows.outputs  # noqa: B018  (It raises if the schema does not suit.)
        epoch, records = self._driver.cursor.start.position
        if records:
            raise ValueError(
                "this Reader stands in the middle of an epoch, but the new stream has other "
                "batches, and would start that epoch again. Make it first, and then call "
                "load_state_dict or seek on the stream that you loop over."
            )
        return stream_of(Driver.of(rows.in_own_order(), epoch, [self._driver]), kind)

    def _look_up(self, indices: Any) -> tuple[Numbering, Array, Array | None]:
        """The numbers among all files' records, and those in the selection if there is one."""
        if self._numbering is None:
            self._driver.cursor.refresh()
        records, known_as = records_of(self), None
        chosen = records.selection
        if self._numbering is None or self._numbering.files is not records.files:
            self._numbering = Numbering(records.files)
        if chosen is not None:
            known_as = numbers_in(
                indices if hasattr(indices, "__len__") else list(indices), len(chosen)
            )
            indices = chosen.record_numbers[known_as]
        numbering, numbers = self._numbering.look_up(indices, at_least=_FILES_CHECKED)
        if numbering.files is not records.files:
            if chosen is None:
                self._driver.cursor.rows = dataclasses.replace(records, files=numbering.files)
            else:
                self._driver.cursor.refresh()  # Raises unless the files hold what they held.
        self._numbering = numbering
        return numbering, numbers, known_as


def reader_of(catalog: Catalog, schema: Mapping[str, Any] | None) -> Reader:
    """A Reader of files that have been examined already."""
    reader = Reader.__new__(Reader)
    reader._start(catalog, schema)
    return reader


def records_of(reader: Reader) -> RecordRows:
    """A reader's files and schema, as of its last look at them."""
    return cast(RecordRows, driver_of(reader, "fastrec").rows)


def _integers(name: str, given: Any, least: int | None) -> int | dict[str, int]:
    """One, or one for each output's path."""
    if not isinstance(given, Mapping):
        return validate.integer(name, given, least)
    return {path: validate.integer(name, n, least) for path, n in flatten_dicts(given).items()}


def _copy_of(specs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _copy_of(s) if isinstance(s, Mapping) else s for name, s in specs.items()}
