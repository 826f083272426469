"""What a split goes by: a checksum of each record, or of one of its values.

Released splits depend on these rules.
"""

from __future__ import annotations

import dataclasses
import zlib

import numpy as np

from fastrec import _core
from fastrec._engine.catalog import Catalog
from fastrec._engine.keys import check_keys, optional_keys
from fastrec._engine.per_record import NUMBER, number_for_each_record
from fastrec._files import manifest
from fastrec._order.selection import scrambled
from fastrec._schema.columns import Batch, Column, Schema
from fastrec._schema.dtypes import BYTES, Array
from fastrec._schema.specs import Spec

CHECKSUM = Column("checksum", _core.Encoding.CHECKSUM, np.dtype(np.uint32))
_VALUE = "value"


def checksums_of(files: Catalog, by: Spec | None) -> Array:
    """Of each record's payload, or of the one value that the spec `by` reads from it."""
    options = files.options
    description = repr(("checksums", by, options.on_damage, options.max_record_bytes))
    if by is None:
        listed = manifest.numbers_of(files.files, manifest.CHECKSUMS, options)
        return number_for_each_record(
            files,
            Schema((CHECKSUM, NUMBER)),
            description,
            lambda batch: batch[CHECKSUM.name],
            listed=listed,
        )
    schema = Schema.of({_VALUE: by}, largest_cell=options.max_record_bytes)
    [column] = schema.columns
    if column.output.shape[1:] not in ((), (1,)) or column.ragged_rank or not by.key:
        raise ValueError(
            "by= must read one value of each record, and name its feature, as "
            f'fastrec.Fixed("bytes", key="patient") does. {by!r} does not.'
        )
    check_keys(files, schema, optional_keys(schema))
    schema = dataclasses.replace(schema, columns=(column, NUMBER))
    return number_for_each_record(files, schema, description, _of_values, listed={})


def _of_values(batch: Batch) -> Array:
    """The same for a number, whichever dtype it is read as."""
    values = batch[_VALUE].ravel()
    if values.dtype == BYTES:
        return np.fromiter(map(zlib.crc32, values), np.uint32, len(values))
    wide = values.astype(np.int64) if values.dtype.kind in "biu" else values.astype(float) + 0.0
    return np.asarray(scrambled(wide.view(np.uint64)) >> np.uint64(32))
