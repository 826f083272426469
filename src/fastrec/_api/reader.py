"""The Reader."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, Literal

from fastrec._base import validate
from fastrec._base.errors import warn
from fastrec._base.options import DEFAULT_RECORD_LIMIT, DEFAULT_SHUFFLE_BUFFER, Options
from fastrec._base.text import count
from fastrec._engine.catalog import Catalog
from fastrec._engine.gather import Gatherer
from fastrec._engine.inference import infer
from fastrec._engine.planner import Position, order_name
from fastrec._files.expand import Files
from fastrec._order import state as states
from fastrec._order.steps import Steps
from fastrec._schema.columns import Batch, Schema
from fastrec._stream.cursor import Cursor
from fastrec._stream.records import Batches, Pass, Stats


class Reader:
    """Reads TFRecord files as batches, each a dict of numpy arrays.

    It can be pickled, and iterated again and again. A pass that hands out its last batch moves the
    reader on to the next epoch; an unfinished one moves nothing.

    Args:
        files: A path, glob, folder, `name@N` or URL, or a list of them.
        schema: `{output name: spec}`. Inferred from the files if left out.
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
        self._options = options = Options(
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
        self._files = Catalog.open(files, options)
        specs = infer(self._files) if schema is None else schema
        self._schema = Schema.of(
            specs, inferred=schema is None, largest_cell=options.max_record_bytes
        )
        self._specs = specs if schema is None else dict(specs)
        self._unwarned_keys = {c.feature for c in self._schema.columns if c.spec and schema}
        self._cursor = Cursor()
        self._forget_passes()
        if shuffle is True and any(f.compressed or f.remote for f in self._files.files):
            warn(
                "compressed or remote files cannot be read in a random order, so shuffle=True "
                f"mixes them in blocks, in a buffer of {options.shuffle_buffer_bytes:,} bytes "
                '(shuffle_buffer_bytes). Pass shuffle="blocks" to ask for that.'
            )

    def _forget_passes(self) -> None:
        # The latest, and those that were open when it started. Each with the cursor's moves then.
        self._passes: dict[Pass, int] = {}
        self._gatherer: Gatherer | None = None

    def __getstate__(self) -> dict[str, Any]:
        kept = ("_options", "_files", "_schema", "_specs", "_unwarned_keys", "_cursor")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _cursor=Cursor(state["_cursor"].position))
        self._forget_passes()

    def __repr__(self) -> str:
        return (
            f"<fastrec.Reader of {count(len(self._files.files), 'file')}, "
            f"{count(len(self._specs), 'output')}, batch_size={self._options.batch_size}>"
        )

    def __iter__(self) -> Iterator[Batch]:
        """Starts a pass."""
        return Batches(self._start(_caller_that_reads_ahead()))

    def __call__(self) -> Iterator[Batch]:
        """Starts a pass for `from_generator`, with `(values, row_splits)` for each Ragged."""
        return Batches(self._start(_caller_that_reads_ahead()), lambda *pair: pair)

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops every open pass and closes all files. The reader can still start a new pass."""
        for pass_ in list(self._passes):
            pass_.close()
        self._gatherer = None

    @property
    def schema(self) -> Mapping[str, Any]:
        """The schema in use, as given or as inferred."""
        return self._specs

    @property
    def num_records(self) -> int:
        """The records in all files. Counts them on first use, unless an index is at hand."""
        return self._refreshed().num_records

    @property
    def steps_per_epoch(self) -> int:
        """The batches in an epoch, which is the same number on every rank."""
        return Steps.of(self.num_records, self._options).total

    @property
    def stats(self) -> Stats:
        """Of the current or last pass: records, bytes, skipped_records, skipped_bytes and
        wait_seconds."""
        current = self._current_pass()
        return current.stats if current else Stats()

    def gather(self, indices: Any) -> Batch:
        """One batch of the records with these numbers, in this order. Starts no pass."""
        if self._gatherer is None or self._gatherer.files is not self._files:
            self._gatherer = Gatherer(self._refreshed())
        return self._gatherer.gather(indices, self._schema, self._options)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that your loop received, ready for JSON."""
        with self._cursor.fields() as cursor:
            position, moves, driver = (
                Position(*cursor["position"]),
                cursor["moves"],
                cursor["driver"],
            )
        if driver:
            raise RuntimeError(
                f"{driver} reads ahead of your loop, so the reader cannot tell which batch came "
                "last. Save your own step counter instead, and resume with reader.seek(step)."
            )
        if current := self._current_pass(moves):
            position = current.loop_position
        return states.save(position, self._files, self._options)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position. A ValueError if it does not fit."""
        self._cursor.move(states.load(state, self._refreshed(), self._options))

    def seek(self, step: int) -> None:
        """Makes the next pass start at this batch, counted from the start of epoch 0."""
        if validate.integer("step", step) == 0:
            return self.set_epoch(0)
        steps = Steps.of(self.num_records, self._options)
        if steps.total == 0:
            raise ValueError(f"there is no step {step}: an epoch of these files has no batches")
        epoch, within = divmod(int(step), steps.total)
        return self._cursor.move(Position(epoch, steps.place_after(within)))

    def set_epoch(self, n: int) -> None:
        """Makes the next pass start at the beginning of this epoch."""
        self._cursor.move(Position(validate.integer("the epoch", n)))

    # The rest is for the adapters.

    def _refreshed(self) -> Catalog:
        self._files = self._files.refreshed()
        return self._files

    def _current_pass(self, moves: int | None = None) -> Pass | None:
        """The one last used, unless that was a peek from inside a loop that has come further."""
        passes = [pass_ for pass_, since in self._passes.items() if moves in (None, since)]
        last = max(passes, key=lambda pass_: pass_.last_used, default=None)
        if last is None or not last.over:
            return last
        loops = [pass_ for pass_ in passes if pass_ is last or not pass_.over]
        return max(loops, key=lambda pass_: pass_.loop_position)

    def _end_epoch(self, start: Position) -> int | None:
        epochs = self._options.epochs
        return epochs and (start.epoch // epochs + 1) * epochs

    def _steps_in_pass(self) -> int | None:
        """The batches in a pass that starts with an epoch, or None if it is endless."""
        start = self._cursor.position
        end = self._end_epoch(start)
        return end and (end - start.epoch) * self.steps_per_epoch

    def _start(self, driver: str | None = None, schema: Schema | None = None) -> Pass:
        """A pass from the cursor, not yet opened. `driver` names a framework that reads ahead."""
        files, options = self._refreshed(), self._options
        start, moves, unfinished = self._cursor.begin(driver)
        if unfinished == 3 and order_name(files, options) != "plain":
            warn_of_repeats()
        pass_ = Pass(
            files,
            schema or self._schema,
            options,
            start,
            self._end_epoch(start),
            on_finish=functools.partial(self._cursor.move, unless_moved_since=moves),
            unwarned_keys=self._unwarned_keys,
        )
        self._passes = {p: m for p, m in list(self._passes.items()) if not p.over} | {pass_: moves}
        return pass_


def require_reader(reader: object, user: str) -> None:
    if not isinstance(reader, Reader):
        raise TypeError(
            f"{user} takes a Reader, not {type(reader).__name__}. Make one with "
            "fastrec.Reader(files, schema)."
        )


def warn_of_repeats() -> None:
    warn(
        "this is the third shuffled pass in a row from the same position, so it repeats the same "
        "batches: only a finished pass moves on to the next epoch. Call reader.set_epoch(n) before "
        "each pass, or use epochs=None (as Keras's steps_per_epoch needs)."
    )


def _caller_that_reads_ahead() -> str | None:
    frame: FrameType | None = sys._getframe() if "tensorflow" in sys.modules else None
    while frame:
        if frame.f_globals.get("__name__", "").endswith("data.ops.from_generator_op"):
            return "TensorFlow"
        frame = frame.f_back
    return None
