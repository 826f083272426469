"""Windows over long sequences, with state carried from each to the next."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from fastrec import _compat
from fastrec._api import segment_state
from fastrec._api.segment_state import Origin, Progress
from fastrec._api.stream import Stream, driver_of
from fastrec._base import validate
from fastrec._base.errors import SchemaError, warn
from fastrec._base.text import count, listing, quote, show
from fastrec._order.order import Position
from fastrec._schema.column import Output
from fastrec._schema.dtypes import BYTES, Array, convert, objects
from fastrec._schema.ragged import Ragged, splits_of, unnest
from fastrec._schema.step_outputs import default_steps, outputs_of_steps, unequal
from fastrec._schema.tree import Tree, leaves, named_leaves, pruned
from fastrec._stream.caller import Caller, ReadAhead
from fastrec._stream.cursor import SEGMENTS
from fastrec._stream.items import Item, Items, Stats
from fastrec._stream.passes import Batches, Pass, Start

_MOST_EMPTY_AT_FIRST = 100_000  # Records with no steps, before an endless pass gives up.
_HOW_TO_RESUME = (  # `seek` counts the reader's batches, not Segments.
    "Save segments.state_dict() instead, or where states are carried, the epoch."
)


@dataclasses.dataclass
class _Example:
    key: bytes
    origin: Origin
    arrival: int
    length: int
    windows: int
    outputs: dict[str, Any]
    states: dict[str, Array]  # For the window `next_window`, as far as they have been saved.
    next_window: int = 0

    def window_key(self, window: int) -> bytes:
        if window == self.windows:
            return b"STOP:" + self.key
        return b"%05d_of_%05d:%s" % (window, self.windows, self.key)


class Segment:
    """One batch of windows, each from another example. Arrays have a row for each.

    Attributes:
        key: `b"00001_of_00003:<the example's key>"`.
        next_key: The key of the example's next window, or `b"STOP:<the example's key>"`.
        sequence: The window's number in its example, from 0.
        sequence_count: The number of windows in the example.
        length: The steps in this window that are not padding.
        total_length: The steps in the example.
        insertion_index: -2**63 plus the number of examples that came before.
        batch_size: The number of rows.
        sequences: Each output that holds steps, as `[batch_size, num_unroll, ...]`.
        context: Each other output.
    """

    __module__ = "fastrec"

    def __init__(self, owner: Segments, examples: list[_Example]) -> None:
        steps = owner.num_unroll
        self.batch_size = len(examples)
        self.key = np.array([e.window_key(e.next_window) for e in examples], object)
        self.next_key = np.array([e.window_key(e.next_window + 1) for e in examples], object)
        self.sequence = np.array([e.next_window for e in examples], np.int32)
        self.sequence_count = np.array([e.windows for e in examples], np.int32)
        self.total_length = np.array([e.length for e in examples], np.int32)
        self.length = np.minimum(self.total_length - self.sequence * steps, steps).astype(np.int32)
        self.insertion_index = np.array([e.arrival - 2**63 for e in examples], np.int64)
        sequences: dict[str, Array] = {}
        context: dict[str, Any] = {}
        for output in owner._outputs:
            rows = [e.outputs[output.name] for e in examples]
            if output.name in owner._sequences:
                starts = (self.sequence * steps).tolist()
                windows = [row[at : at + steps] for row, at in zip(rows, starts, strict=True)]
                sequences[output.name] = _stack(output, windows, steps)
            elif output.ragged_rank:
                context[output.name] = _ragged(rows)
            else:
                context[output.name] = _stack(output, rows)
        self.sequences, self.context = pruned(owner._tree, sequences), pruned(owner._tree, context)

        self._initial = owner.initial_states
        self._states = [example.states for example in examples]
        self._next_states: list[dict[str, Array]] = [{} for _ in examples]
        for example, states in zip(examples, self._next_states, strict=True):
            example.states = states
            example.next_window += 1

    def state(self, name: str) -> Array:
        """The state that each row's previous window saved, or the initial one for a first."""
        self._check_name(name)
        for key, states in zip(self.key, self._states, strict=True):
            if name not in states:
                raise RuntimeError(
                    f"the state {quote(name)} was not saved for the window before "
                    f"{quote(key, 80)}. "
                    "Call save_state on every segment whose successor reads the state."
                )
        return np.stack([states[name] for states in self._states])

    def save_state(self, name: str, value: Any) -> None:
        """Keeps a row of `value` for each example's next window."""
        self._check_name(name)
        initial = self._initial[name]
        rows = _state(value)
        if rows.shape != (self.batch_size, *initial.shape):
            raise ValueError(
                f"the state {quote(name)} needs the shape {(self.batch_size, *initial.shape)}, "
                f"not {rows.shape}"
            )
        if not np.can_cast(rows.dtype, initial.dtype, "same_kind"):
            raise ValueError(f"the state {quote(name)} starts as {initial.dtype}, not {rows.dtype}")
        try:
            rows = rows.astype(object) if initial.dtype == object else convert(rows, initial.dtype)
        except ValueError as error:
            raise ValueError(f"the state {quote(name)}: {error}") from None
        for at, states in enumerate(self._next_states):
            states[name] = rows[at, ...]

    def _check_name(self, name: str) -> None:
        if name not in self._initial:
            known = listing(map(quote, self._initial)) or "none"
            raise KeyError(f"no state is named {quote(name)}. In initial_states: {known}")


class Segments:
    """Cuts each record's steps into windows, as for truncated backpropagation.

    Iterating starts a pass of the reader, and gives Segment objects. Each holds the next window of
    the oldest unfinished examples, so an example changes row as older ones finish.

    Args:
        reader: Its outputs that hold steps must be equally long within a record. A record with
            no steps has no windows.
        num_unroll: The steps in a window. An example's last window is padded.
        batch_size: The windows in a Segment. The last few have fewer.
        initial_states: `{name: array}`, what each example starts with.
        key: The `Fixed("bytes")` output that names each example. Names may repeat. By default
            examples are numbered.
        steps: The outputs that hold steps: a path such as "steps/action", the path of a dict for
            all its variable outputs, or a list of paths. By default the Sequence outputs if there
            are any, or else the variable outputs in a dict named "steps", or else all variable
            outputs. After a `map`, every Ragged.
    """

    __module__ = "fastrec"

    def __init__(
        self,
        reader: Stream,
        num_unroll: int,
        batch_size: int,
        *,
        initial_states: Mapping[str, Any] | None = None,
        key: str | None = None,
        steps: str | Iterable[str] | None = None,
    ) -> None:
        self._driver = driver = driver_of(reader, "Segments")
        self.num_unroll = validate.integer("num_unroll", num_unroll, 1)
        self.batch_size = validate.integer("batch_size", batch_size, 1)
        self.initial_states = {name: _state(v) for name, v in (initial_states or {}).items()}
        self._reader = reader
        self._sequences = outputs_of_steps(leaves(driver.tree), steps, "Segments")
        self._tree = driver.tree if driver.maps else driver.unpadded(self._sequences).outputs.tree
        self._outputs: list[Output] = leaves(self._tree)
        for output in self._outputs:
            takes_pad = output.column is not None and not output.column.partitions
            if output.ragged_rank > 1 and takes_pad and output.name in self._sequences:
                raise ValueError(
                    f"Segments needs a pad= value for the steps of {quote(output.name)}, whose "
                    "lengths vary. Or leave it out of steps=, to have it whole in the context."
                )
        strings = [o for o in self._outputs if o.arrays(1) == [(BYTES, (1,))]]
        named = [o for o in strings if o.name == key]
        named = named or [o for o in strings if o.column and o.column.feature == key]
        if key is not None and not named:
            raise ValueError(f'key={show(key)} must name a Fixed("bytes") output of the reader')
        self._key = named[0].name if named else None
        self._passes: dict[Pass, Progress] = {}

    def __getstate__(self) -> dict[str, Any]:
        sizes = {"num_unroll": self.num_unroll, "batch_size": self.batch_size}
        more = {"reader": self._reader, "initial_states": self.initial_states, "key": self._key}
        if self._sequences != default_steps(leaves(self._driver.tree)):
            more["steps"] = self._sequences
        return {"version": _compat.PICKLE_VERSION, "arguments": sizes | more}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Segments.__init__(
            self, **_compat.current_pickle(state, _compat.upgrade_segments)["arguments"]
        )

    def __iter__(self) -> Iterator[Segment]:
        return _start(self, "fastrec.Segments")

    def state_dict(self) -> dict[str, Any]:
        """This rank's position after the last Segment that your loop received, ready for JSON."""
        return self._state_at(segment_state.current(self._driver.cursor, self._passes))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there, which moves the reader too."""
        self._reader.load_state_dict(segment_state.for_stream(state, self._facts()))

    def _state_at(self, progress: Progress) -> dict[str, Any]:
        facts, stream = self._facts(), self._driver.state_at(Start(progress.origin.position))
        return {"segments": segment_state.VERSION, "stream": stream, **facts, **progress.as_dict()}

    def _facts(self) -> dict[str, Any]:
        if self.initial_states:
            raise RuntimeError(
                "these Segments carry states, which a saved position would lack. Save the epoch, "
                "and resume at its start with the reader's set_epoch."
            )
        shard = self._driver.cursor.dealer.shard
        return {
            "num_unroll": self.num_unroll,
            "batch_size": self.batch_size,
            "steps": self._sequences,
            "shard": list(shard),
            "reader_batch_size": self._driver.options.batch_size if shard[1] > 1 else None,
        }


class _SegmentItems:
    """The stage that cuts windows. Its last one ends the pass, so the stream moves on no sooner."""

    def __init__(self, owner: Segments, start: Progress, upstream: Items) -> None:
        self._owner, self._upstream, self._start = owner, upstream, start
        self._latest = Item(None, 0, 0, start.origin.position, False)  # From the upstream.
        self._arrived = start.origin.arrival
        rows = owner._driver.rows
        self._skips = all(each.options.on_mismatch == "skip" for each in rows.records)
        self._endless = rows.options.epochs is None
        self._skipped = 0
        self._origin = start.origin  # Of the batch that is being taken apart.
        self._step_sizes: dict[str, list[int]] = {}  # Of each nested output, in its first record.
        self._segments = self._all_segments()

    @property
    def stats(self) -> Stats:
        stats = self._upstream.stats
        return dataclasses.replace(
            stats,
            records=stats.records - self._skipped,
            skipped_records=stats.skipped_records + self._skipped,
        )

    def next(self) -> Item | None:
        return next(self._segments, None)

    def close(self) -> None:
        self._upstream.close()

    def _all_segments(self) -> Iterator[Item]:
        arrivals, size = self._examples(), self._owner.batch_size
        active = list(islice(arrivals, size))
        while active:
            segment, error = Segment(self._owner, active), None
            active = [example for example in active if example.next_window < example.windows]
            try:
                active += islice(arrivals, size - len(active))
            except Exception as caught:
                error = caught
            batch = segment, self._progress(active, error is None)
            yield dataclasses.replace(self._latest, batch=batch, last=not active and not error)
            if error:
                raise error

    def _progress(self, active: list[_Example], is_sound: bool) -> Progress:
        arrived = max(self._arrived, self._start.arrived)
        if not active and is_sound:
            return Progress(Origin(Position(*self._latest.after)), 0, {})
        if not active:
            return Progress(self._origin, arrived, {})
        return Progress(active[0].origin, arrived, {e.arrival: e.next_window for e in active})

    def _examples(self) -> Iterator[_Example]:
        """Those that have steps. A pass in which none has is an error, as a key must be wrong."""
        owner, (_, begun, unfinished) = self._owner, self._start
        found = begun > 0
        for outputs in self._records():
            arrival, example = self._arrived, None
            key = b"%d" % arrival if owner._key is None else outputs[owner._key]
            if (arrival >= begun or arrival in unfinished) and (
                length := self._length(outputs, key)
            ):
                outputs |= {
                    name: self._dense(name, outputs[name], key) for name in owner._sequences
                }
                windows, states = -(-length // owner.num_unroll), dict(owner.initial_states)
                example = _Example(key, self._origin, arrival, length, windows, outputs, states)
                example.next_window, found = unfinished.get(arrival, 0), True
            self._arrived += 1
            if example:
                yield example
            elif not found and self._arrived == _MOST_EMPTY_AT_FIRST and self._endless:
                break
        if self._arrived and not found:
            raise SchemaError(
                f"Segments found no steps to cut in {count(self._arrived, 'record')}. Check the "
                f"keys of {listing(map(quote, owner._sequences))}, or name others in steps=."
            )

    def _records(self) -> Iterator[dict[str, Any]]:
        while True:
            self._origin = Origin(Position(*self._latest.after), self._arrived)
            if not (item := self._upstream.next()):
                return
            batch, self._latest = dict(named_leaves(item.batch)), item
            for row in range(len(batch[self._owner._sequences[0]])):
                yield {name: values[row] for name, values in batch.items()}

    def _length(self, outputs: dict[str, Any], key: bytes) -> int:
        """The record's steps, or 0 if it is skipped."""
        lengths = {name: len(outputs[name]) for name in self._owner._sequences}
        if len(set(lengths.values())) == 1:
            return next(iter(lengths.values()))
        error = self._error(
            key, f"Segments needs sequences with the same number of steps, but {unequal(lengths)}"
        )
        if not self._skips:
            raise error
        if not self._skipped:
            warn(f"skipped {error} The stream's stats count any further ones.")
        self._skipped += 1
        return 0

    def _dense(self, name: str, steps: Any, key: bytes) -> Any:
        """Steps that are lists, as one array. All of a pass must have the same size."""
        if not isinstance(steps, Ragged):
            return steps
        values, *splits = unnest(steps)
        levels = [np.diff(each) for each in splits]
        first = [int(lengths[0]) if len(lengths) else 0 for lengths in levels]
        sizes = self._step_sizes.setdefault(name, first)
        for lengths, size in zip(levels, sizes, strict=True):
            if len(others := lengths[lengths != size]):
                raise self._error(
                    key,
                    f"Segments needs steps of one size, but {quote(name)} has lists of {size:,} "
                    f"and of {others[0]:,} items. Leave it out of steps=, to have it whole in the "
                    "context.",
                )
        return values.reshape(len(steps), *sizes, *values.shape[1:])

    def _error(self, key: bytes, problem: str) -> SchemaError:
        numbered = " Examples are numbered as they arrive; key= names them."
        return SchemaError(
            f"example {quote(key, 80)}: {problem}{'' if self._owner._key else numbered}"
        )


class _SegmentBatches(Batches):
    def __init__(self, owner: Segments, pass_: Pass) -> None:
        self._owner = owner
        super().__init__(pass_)

    def state_dict(self) -> dict[str, Any]:
        return self._owner._state_at(self._owner._passes[self._pass])


def _start(owner: Segments, reader: str) -> Batches:
    """A pass that names its `reader` to whoever asks the stream for a state."""
    driver, passes = owner._driver, owner._passes
    start, resumes = segment_state.next_start(driver.cursor), driver.cursor.loaded(SEGMENTS)
    caller = Caller(ahead=ReadAhead(reader, _HOW_TO_RESUME), is_in_step=not resumes)

    def deliver(made: tuple[Segment, Progress]) -> Segment:
        segment, passes[pass_] = made
        return segment

    stage = functools.partial(_SegmentItems, owner, start)
    pass_ = driver.start(caller, stage, deliver=deliver, unpadded=owner._sequences)
    for old in set(passes).difference(driver.cursor.passes):
        del passes[old]
    passes[pass_] = start
    return _SegmentBatches(owner, pass_)


def segments_for(reader: str, segments: Segments) -> Iterator[Segment]:
    """It starts with the first window, so that under TensorFlow an error arrives as itself."""
    yield from _start(segments, reader)


def tree_of(segments: Segments) -> Tree:
    return segments._tree


def sequences_of(segments: Segments) -> list[str]:
    """The outputs that it cuts into windows."""
    return segments._sequences


def _ragged(rows: list[Any]) -> Ragged:
    """From arrays, or from Raggeds."""
    splits = splits_of([len(row) for row in rows])
    if not isinstance(rows[0], Ragged):
        return Ragged(np.concatenate(rows), splits)
    inner = splits_of(np.concatenate([row.lengths() for row in rows]))
    return Ragged(Ragged(_ragged([row.values for row in rows]).values, inner), splits)


def _state(value: Any) -> Array:
    """A copy, which the caller cannot change. Strings become objects, which have no fixed width."""
    array = np.array(value)
    return objects(value).copy() if array.dtype.kind in "SU" else array


def _stack(output: Output, rows: list[Any], length: int | None = None) -> Array:
    """The rows in one array, each padded to the largest, and to `length` if that is given."""
    shapes = [row.shape if isinstance(row, np.ndarray) else () for row in rows]
    shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
    if length is not None:
        shape[0] = length
    padded = output.column is not None and output.column.cell.padded
    if not padded and len({s[length is not None :] for s in shapes}) > 1:
        raise SchemaError(f"the shapes of {quote(output.name)} differ: give its spec a pad= value")
    stacked = np.empty((len(rows), *shape), output.dtype)
    stacked.fill(output.pad_value)
    for at, (row, sizes) in enumerate(zip(rows, shapes, strict=True)):
        corner: Any = (at, *map(slice, sizes))
        stacked[corner] = row
    return stacked
