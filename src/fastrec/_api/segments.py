"""Windows over long sequences, with state carried from each to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from fastrec._api.reader import Reader, require_reader
from fastrec._base import validate
from fastrec._base.errors import SchemaError
from fastrec._base.text import listing, quote
from fastrec._schema.columns import Batch, Column
from fastrec._schema.dtypes import BYTES, Array, convert, objects
from fastrec._schema.ragged import Ragged, splits_of
from fastrec._stream.records import Batches


@dataclasses.dataclass
class _Example:
    key: bytes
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
        sequences: Each Sequence output, as `[batch_size, num_unroll, ...]`.
        context: Each other output.
    """

    __module__ = "fastrec"

    def __init__(self, owner: Segments, examples: list[_Example]) -> None:
        steps = owner.num_unroll
        self.batch_size = len(examples)
        self.key = _objects([e.window_key(e.next_window) for e in examples])
        self.next_key = _objects([e.window_key(e.next_window + 1) for e in examples])
        self.sequence = np.array([e.next_window for e in examples], np.int32)
        self.sequence_count = np.array([e.windows for e in examples], np.int32)
        self.total_length = np.array([e.length for e in examples], np.int32)
        self.length = np.minimum(self.total_length - self.sequence * steps, steps).astype(np.int32)
        self.insertion_index = np.array([e.arrival - 2**63 for e in examples], np.int64)
        self.sequences: dict[str, Array] = {}
        self.context: dict[str, Any] = {}
        for column in owner._columns:
            rows = [e.outputs[column.name] for e in examples]
            if column.sequence:
                starts = (self.sequence * steps).tolist()
                windows = [row[at : at + steps] for row, at in zip(rows, starts, strict=True)]
                self.sequences[column.name] = _stack(column, windows, steps)
            elif column.ragged_rank:
                splits = splits_of([len(row) for row in rows])
                self.context[column.name] = Ragged(np.concatenate(rows), splits)
            else:
                self.context[column.name] = _stack(column, rows)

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
    """Cuts a reader's Sequence outputs into windows, for truncated backpropagation.

    Iterating starts a pass of the reader, and gives Segment objects. Each holds the next window of
    the oldest unfinished examples, so an example changes row as older ones finish.

    Args:
        reader: All its Sequence outputs must be equally long within a record.
        num_unroll: The steps in a window. An example's last window is padded.
        batch_size: The windows in a Segment. The last few have fewer.
        initial_states: `{name: array}`, what each example starts with.
        key: The `Fixed("bytes")` output that names each example. Names may repeat. By default
            examples are numbered.
    """

    __module__ = "fastrec"

    def __init__(
        self,
        reader: Reader,
        num_unroll: int,
        batch_size: int,
        *,
        initial_states: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> None:
        require_reader(reader, "Segments")
        self.num_unroll = validate.integer("num_unroll", num_unroll, 1)
        self.batch_size = validate.integer("batch_size", batch_size, 1)
        self.initial_states = {name: _state(v) for name, v in (initial_states or {}).items()}
        self._reader = reader
        self._columns = [_unpadded(column) for column in reader._schema.columns]
        self._sequences = [column.name for column in self._columns if column.sequence]
        if not self._sequences:
            raise ValueError("Segments needs a reader with at least one Sequence output")
        strings = [c for c in self._columns if c.dtype == BYTES and c.values_shape(1) == (1,)]
        named = [c for c in strings if c.name == key] or [c for c in strings if c.feature == key]
        if key is not None and not named:
            raise ValueError(f'key={key!r} must name a Fixed("bytes") output of the reader')
        self._key = named[0].name if named else None

    def __iter__(self) -> Iterator[Segment]:
        return self._segments("fastrec.Segments")

    def _segments(self, driver: str) -> Iterator[Segment]:
        schema = dataclasses.replace(self._reader._schema, columns=tuple(self._columns))
        pass_ = self._reader._start(driver, schema)
        pass_.received = pass_.position  # The reader moves on with the last window, not before.
        arrivals = self._examples(Batches(pass_))
        active = list(islice(arrivals, self.batch_size))
        while active:
            segment, failure = Segment(self, active), None
            active = [example for example in active if example.next_window < example.windows]
            try:
                active += islice(arrivals, self.batch_size - len(active))
            except Exception as error:
                failure = error
            if not active and not failure:
                pass_.acknowledge(pass_.position)
            yield segment
            if failure:
                raise failure

    def _examples(self, batches: Iterator[Batch]) -> Iterator[_Example]:
        arrival = 0
        for batch in batches:
            for row in range(len(batch[self._sequences[0]])):
                outputs = {name: values[row] for name, values in batch.items()}
                key = b"%d" % arrival if self._key is None else outputs[self._key]
                length = self._length(outputs, key)
                windows = -(-length // self.num_unroll)
                yield _Example(key, arrival, length, windows, outputs, dict(self.initial_states))
                arrival += 1

    def _length(self, outputs: dict[str, Any], key: bytes) -> int:
        lengths = {name: len(outputs[name]) for name in self._sequences}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            found = listing(f"{quote(name)} has {length}" for name, length in lengths.items())
            raise SchemaError(
                f"example {quote(key, 80)}: Segments needs sequences with the same number of "
                f"steps, at least one, but {found}."
                + (
                    " Examples are numbered as they arrive; key= names them."
                    if not self._key
                    else ""
                )
            )
        return lengths[self._sequences[0]]


def _unpadded(column: Column) -> Column:
    """Windows are padded, not sequences, so that the true lengths are known."""
    if column.sequence and column.free and not column.cell.padded:
        raise ValueError(f"Segments needs a pad= value for the steps of {quote(column.name)}")
    return dataclasses.replace(column, steps=column.steps._replace(padded=False))


def _state(value: Any) -> Array:
    """A copy, which the caller cannot change. Strings become objects, which have no fixed width."""
    array = np.array(value)
    return objects(value).copy() if array.dtype.kind in "SU" else array


def _objects(items: list[bytes]) -> Array:
    return np.array(items, dtype=object)


def _stack(column: Column, rows: list[Any], length: int | None = None) -> Array:
    """The rows in one array, each padded to the largest, and to `length` if that is given."""
    shapes = [row.shape if isinstance(row, np.ndarray) else () for row in rows]
    shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
    if length is not None:
        shape[0] = length
    if not column.cell.padded and len({s[length is not None :] for s in shapes}) > 1:
        raise SchemaError(f"the shapes of {quote(column.name)} differ: give its spec a pad= value")
    stacked = np.empty((len(rows), *shape), column.dtype)
    stacked.fill(column.pad_value)
    for at, (row, sizes) in enumerate(zip(rows, shapes, strict=True)):
        corner: Any = (at, *map(slice, sizes))
        stacked[corner] = row
    return stacked
