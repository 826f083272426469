"""The length of each record, which is all that packs and buckets are planned from."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.gather import gather
from fastrec._engine.numbering import Numbering
from fastrec._engine.per_record import NUMBER, number_for_each_record
from fastrec._files import manifest
from fastrec._schema.columns import Column, Schema
from fastrec._schema.dtypes import BYTES, Array
from fastrec._schema.specs import Fixed, VarLen

_MISMATCH = 2**32 - 1  # Stored for a record that does not fit. A damaged one has the length 0.


def lengths_of(
    files: Catalog, schema: Schema, record_numbers: Array | None, skipped: int = 0
) -> list[Array]:
    """Of the schema's measured outputs, in all records or in the `record_numbers`, as uint32.

    Outputs that must be equally long share one array. A record that does not fit or is too long
    raises its error here. If it is to be skipped it has the length `skipped`.
    """
    measure, parts = schema.measure, [schema]
    if len(measure.columns) > 1 and schema.columns[0].whole_row:
        parts = [
            dataclasses.replace(schema, inferred=False, measure=measure._replace(columns=(at,)))
            for at in measure.columns
        ]
    found, faulty = [], np.empty(0, np.int64)
    for part in parts:
        measuring = _measuring(part)
        lengths = number_for_each_record(
            files,
            measuring,
            _description(measuring, files.options),
            lambda batch: np.minimum(batch["length"], _MISMATCH),
            of_mismatch=_MISMATCH,
            listed=_listed_lengths(files, measuring),
        )
        found.append(lengths if record_numbers is None else lengths[record_numbers])
        longest = schema.columns[part.measure.columns[0]].whole_row or measure.longest
        faulty = np.union1d(faulty, np.flatnonzero(found[-1] > min(longest, _MISMATCH - 1)))
    if len(faulty) and files.options.on_mismatch == "raise":
        first = faulty[:1] if record_numbers is None else record_numbers[faulty[:1]]
        gather(Numbering(files), first.astype(np.uint64), schema, files.options)
    for lengths in found:
        lengths[faulty] = skipped
    return found


def _listed_lengths(files: Catalog, measuring: Schema) -> dict[str, Array]:
    """From the counts that `fastrec index --lengths` has stored, by the files' locations.

    Only a scan tells all that does not fit. Reading raises that, but skipping changes the lengths.
    """
    each = [_listed_for(column, files) for column in measuring.columns[:-2]]
    skips = "skip" in (files.options.on_mismatch, files.options.on_damage)
    return {
        location: np.where(
            np.all([other[location] == lengths for other in each], axis=0), lengths, _MISMATCH
        )
        for location, lengths in each[0].items()
        if not skips and all(location in other for other in each)
    }


def _listed_for(column: Column, files: Catalog) -> dict[str, Array]:
    sizes = [size for size in column.shape[1:] if isinstance(size, int)]
    is_simple = not (column.partitions or column.stacked or column.sparse or column.compressed)
    is_list = column.free and not column.sequence and len(sizes) == len(column.shape) - 1
    if column.reads_feature_list and not column.or_feature:
        kind, unit, varying = "steps", 1, column.timesteps
    elif is_list and column.encoding == _core.Encoding.LIST:
        kind, unit, varying = "values", math.prod(sizes), column.cell
    elif is_list and column.encoding == _core.Encoding.RAW:
        kind, unit, varying = "bytes", math.prod(sizes) * column.dtype.itemsize, column.cell
    else:
        return {}
    if not is_simple or column.default or varying.exact or not unit:
        return {}

    def lengths_from(counts: Array) -> Array:
        lengths, rest = np.divmod(counts, unit)
        most = (
            _MISMATCH - 1 if varying.max_length is None else min(varying.max_length, _MISMATCH - 1)
        )
        fits = (rest == 0) & (varying.truncate or lengths <= most)
        return np.where(fits, lengths.clip(max=most) + bool(column.eos), np.uint32(_MISMATCH))

    listed = manifest.numbers_of(files.files, f"{kind} of {column.feature}", files.options)
    return {location: lengths_from(counts) for location, counts in listed.items()}


def _measuring(schema: Schema) -> Schema:
    """The measured columns alone, and then the length and the record's number."""
    columns = [schema.columns[at] for at in schema.measure.columns]
    if not schema.measure.packs:
        columns = [_without_images(column) for column in columns]
    length = Column("length", _core.Encoding.LENGTH, np.dtype(np.int64))
    named = [
        dataclasses.replace(c.unpadded(), name=str(at), whole_row=0) for at, c in enumerate(columns)
    ]
    return Schema(
        (*named, length, NUMBER),
        schema.inferred and schema.measure.packs,
        schema.largest_cell,
        measure=type(schema.measure)(tuple(range(len(named)))),
    )


def _without_images(column: Column) -> Column:
    """Frames can be counted without decoding them."""
    if column.encoding != _core.Encoding.IMAGE:
        return column
    spec = VarLen("bytes") if column.repeated else Fixed("bytes")
    plain = Column(column.name, _core.Encoding.LIST, BYTES, column.key, spec=spec)
    if column.repeated:
        return dataclasses.replace(plain, shape=(-1,), cell=column.timesteps)
    return dataclasses.replace(plain, sequence=True, timesteps=column.timesteps)


def _description(schema: Schema, options: Options) -> str:
    """All that the lengths depend on, besides the file."""
    columns = [
        (
            c.key,
            c.spec,
            c.sequence,
            c.repeated,
            c.or_feature,
            c.required,
            *c.cell[:3],
            *c.timesteps[:3],
            *c.stacked,
            *c.partitions,
        )
        + ("exact",) * c.timesteps.exact
        + ("eos",) * bool(c.eos)
        + (c.identity,) * bool(c.ids)
        for c in schema.columns[:-2]
    ]
    checks = options.check_crc, options.on_damage, options.max_record_bytes
    return repr((columns, schema.inferred, *checks))
