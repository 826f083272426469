"""Each record's number of timesteps, which is all that windows are planned from.

The indexes of values tell how long each list is, so nothing is read unless a record is at fault.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastrec import _core
from fastrec._base.errors import Error, NoRecordsError, SchemaError, warn
from fastrec._base.text import count, encode_key, listing, location, quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.gather import error_in
from fastrec._engine.lengths import lengths_of
from fastrec._engine.value_indexes import value_indexes_of
from fastrec._files.store import changed_error
from fastrec._schema import step_lists
from fastrec._schema.columns import Column, Measure, Schema
from fastrec._schema.dtypes import Array
from fastrec._schema.step_lists import StepList
from fastrec._schema.step_outputs import unequal

_LEAVE_OUT = 'To leave such records out, use filter or on_mismatch="skip".'
_SKIPPED = 2**32 - 1  # As a measured length.


class Timesteps(NamedTuple):
    lengths: Array  # Of each selected record, as uint32. That of a skipped one is 0.
    sizes: dict[str, tuple[int, ...]]  # For each nested output, those of its lists in a timestep.
    indexes: list[_core.ValueIndex]


class _Step(NamedTuple):
    column: Column
    may_lack: bool
    measured: Array | None  # Its length in each record, if it had to be decoded for that.


def timesteps_of(
    files: Catalog, schema: Schema, steps: dict[int, bool], record_numbers: Array | None
) -> Timesteps:
    """`steps` has the columns that hold timesteps, and whether a record may lack each."""
    chosen = slice(None) if record_numbers is None else record_numbers
    lengths, is_selected = np.zeros(files.num_records, np.uint32), np.zeros(files.num_records, bool)
    is_selected[chosen] = True
    indexes = value_indexes_of(files)
    columns = [
        _Step(schema.columns[at], may_lack, _measured(files, schema, at, record_numbers))
        for at, may_lack in steps.items()
    ]
    sizes: dict[str, tuple[int, ...]] = {}
    first_fault, faults = None, 0
    for file, (index, first) in enumerate(zip(indexes, files.firsts.tolist(), strict=False)):
        records = np.flatnonzero(is_selected[first : int(files.firsts[file + 1])])
        if (table := index.describe(ids := _ids_in(schema))) is None:
            raise changed_error(f"the index of {files.files[file].name}")
        counted = _Counted(table[records], ids, first + records, schema, columns, sizes)
        lengths[first + records] = counted.lengths * ~counted.faulty
        faults += int(counted.faulty.sum())
        if files.options.on_mismatch == "raise":
            for row in np.flatnonzero(counted.faulty & counted.is_mapped)[:1].tolist():
                raise counted.error(row, files, file)
        # Which size is the right one is anybody's guess, so no sound record is skipped for its own.
        for row in np.flatnonzero(np.any([*counted.uneven.values()], axis=0)).tolist():
            if not error_in(files, int(first + records[row]), schema):
                raise counted.error(row, files, file)
        if first_fault is None and counted.faulty.any():
            first_fault = counted.error(int(counted.faulty.argmax()), files, file)
    if not lengths.any():
        raise first_fault or NoRecordsError(
            f"windows found no timesteps in {count(int(is_selected.sum()), 'record')}. Check the "
            f"keys of {listing(quote(step.column.name) for step in columns)}, or name other "
            "outputs in steps=."
        )
    if first_fault:
        warn(f"windows has skipped {count(faults, 'record')}. The first: {first_fault}")
    return Timesteps(lengths[chosen], sizes, indexes)


def _measured(
    files: Catalog, schema: Schema, at: int, record_numbers: Array | None
) -> Array | None:
    """Of a single value, only decoding tells the length, or a header in place of numbers."""
    if (lists := step_lists.lists_of(schema.columns[at])) and not lists[0].of_bytes:
        return None
    lengths = np.zeros(files.num_records, np.uint32)
    alone = dataclasses.replace(schema, inferred=False, measure=Measure((at,)))
    [lengths[slice(None) if record_numbers is None else record_numbers]] = lengths_of(
        files, alone, record_numbers, _SKIPPED
    )
    return lengths


def _ids_in(schema: Schema) -> list[int]:
    keys = {key for c in schema.columns for key in [*map(encode_key, c.keys), *c.helper_keys]}
    return [id_ for each in map(StepList, keys) for id_ in (each.own, each.other)]


class _Counted:
    """The timesteps of some records of one file, from what ValueIndex.describe says of them.

    It adds to `sizes` those that it is the first to see.
    """

    def __init__(
        self,
        table: Array,
        ids: Sequence[int],
        numbers: Array,
        schema: Schema,
        steps: Sequence[_Step],
        sizes: dict[str, tuple[int, ...]],
    ) -> None:
        self._numbers, self._schema, self._sizes = numbers, schema, sizes
        self._counts = dict(zip(ids, table[:, 1::2].T, strict=True))
        self._details = dict(zip(ids, table[:, 2::2].T, strict=True))
        self.is_mapped = table[:, 0] >= 0
        self.faulty = ~self.is_mapped
        if schema.inferred:  # It would lose a key that it lacks.
            self.faulty |= table[:, 0] > (table[:, 1::2] >= 0).sum(axis=1)
        self.uneven: dict[str, Array] = {}
        self._by_output = {step.column.output.name: self._lengths_of(step) for step in steps}
        self.lengths = np.max(list(self._by_output.values()), axis=0)
        for step, own in zip(steps, self._by_output.values(), strict=True):
            self.faulty |= (own != self.lengths) & ~((own == 0) & step.may_lack)

    def _lengths_of(self, step: _Step) -> Array:
        name, levels = step.column.output.name, step_lists.levels_of(step.column)
        lists = step_lists.lists_of(step.column) if step.measured is None else []
        items = [self._items_of(each) for each in lists]
        if step.measured is not None:
            self.faulty |= (measured := step.measured[self._numbers]) == _SKIPPED
            if not levels:
                return np.asarray(measured)
        if levels:
            return self._nested(name, [StepList(level.key) for level in levels], items)
        self.faulty |= np.not_equal(items, items[0]).any(axis=0)
        varying = step_lists.timesteps_in(step.column)
        if varying.max_length is None:
            return items[0]
        if not varying.truncate:
            differs = np.not_equal if varying.exact else np.greater
            self.faulty |= differs(items[0], varying.max_length)
        return np.asarray(np.minimum(items[0], varying.max_length))

    def _items_of(self, steps: StepList) -> Array:
        own, other = self._counts[steps.own], self._counts[steps.other]
        if steps.or_feature:
            items, rest = np.divmod(other.clip(0), steps.width)
            self.faulty |= (own < 0) & (rest != 0)
            return np.asarray(np.where(own < 0, items, own))
        sections = {c.reads_feature_list for c in self._schema.columns if c.key == steps.key}
        self.faulty |= (own < 0) & (other >= 0) & (len(sections) == 1)
        items, rest = np.divmod(own.clip(0), steps.width)
        self.faulty |= rest != 0
        return np.asarray(items)

    def _nested(self, name: str, levels: Sequence[StepList], items: Sequence[Array]) -> Array:
        counts = [self._counts[level.own].clip(0) for level in levels]
        common = np.array([self._details[level.own] for level in levels])
        for level, found in enumerate([*counts[1:], *items], 1):
            self.faulty |= found != counts[0] * common[:level].prod(axis=0)
        for row in np.flatnonzero((common > 0).all(axis=0) & ~self.faulty)[:1]:
            self._sizes.setdefault(name, tuple(common[:, row].tolist()))
        sizes = self._sizes.get(name, (0,) * len(levels))
        self.uneven[name] = (counts[0] > 0) & ((sizes != common.T) | (common.T == 0)).any(axis=1)
        self.faulty |= self.uneven[name]
        return np.asarray(counts[0])

    def error(self, row: int, files: Catalog, file: int) -> Error:
        """What is wrong with a faulty record. A Reader's own words come first."""
        if error := error_in(files, number := int(self._numbers[row]), self._schema):
            return error
        lengths = {name: int(each[row]) for name, each in self._by_output.items()}
        feature = next((name for name, uneven in self.uneven.items() if uneven[row]), None)
        if not self.is_mapped[row]:
            problem = "it is no well-formed Example, so windows cannot find its values."
        elif feature:
            problem = (
                f"windows needs timesteps of one size, but the lists in {quote(feature)} differ in "
                "length. Leave it out of steps=, to have it whole in each row."
            )
        else:
            problem = f"windows needs outputs with the same timesteps, but {unequal(lengths)}"
            if any(
                c.encoding == _core.Encoding.IMAGE and lengths.get(c.name) == 0
                for c in self._schema.columns
            ):
                problem += " Image(default=0) fills in for a camera that is missing."
        path, record = files.files[file].name, number - int(files.firsts[file])
        offset = files.indexes[file].offset(record)
        cure = f" {_LEAVE_OUT}" if files.options.on_mismatch == "raise" and not feature else ""
        message = f"{location(path, record, offset)}:\n{problem}{cure}"
        return SchemaError(message, path=path, record=record, offset=offset, feature=feature)
