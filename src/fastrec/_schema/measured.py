"""The schemas of packs, buckets and mixes, made from those of their Readers."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastrec import _core
from fastrec._base.text import count, decode_key, encode_key, listing, quote
from fastrec._schema.columns import Column, Measure, Schema
from fastrec._schema.dtypes import name_of
from fastrec._schema.step_lists import timesteps_in
from fastrec._schema.tree import Tree

ByOutput: TypeAlias = int | Mapping[str, int]  # For all outputs, or by their paths.

_SUFFIXES = ("", "_segment_ids", "_positions")
_INT32 = np.dtype(np.int32)


def to_pack(schema: Schema, length: ByOutput, *, split: bool, eos: ByOutput | None) -> Schema:
    """What a pack decodes."""
    if not schema.columns:
        raise ValueError("the files hold no records, so there is nothing to pack. Give a schema.")
    for column in schema.columns:
        item = column.shape[column.free :]
        known = all(isinstance(size, int) for size in item)
        if column.sequence + column.free != 1 or not known or 0 in item or _structured(column):
            raise ValueError(
                f"pack needs outputs that are a varying number of items of one shape, and "
                f"{quote(column.name)} is not. Give the Reader a schema of just the outputs to "
                'pack, such as {"tokens": fastrec.VarLen("int32")}.'
            )
    lengths = _by_output("length", length, schema, everywhere=True)
    ends = _by_output("eos", eos, schema, everywhere=split)
    columns = tuple(
        _with_eos(dataclasses.replace(column.unpadded(), whole_row=0 if split else row), end)
        for column, row, end in zip(schema.columns, lengths, ends, strict=True)
    )
    measure = Measure(tuple(range(len(columns))), _core.UNBOUNDED, True)
    return dataclasses.replace(schema, columns=columns, measure=measure)


def _by_output(name: str, given: ByOutput | None, schema: Schema, *, everywhere: bool) -> list[Any]:
    names = [column.name for column in schema.columns]
    if not isinstance(given, Mapping):
        return [given] * len(names)
    if set(given) - set(names) or (everywhere and set(names) - set(given)):
        raise ValueError(
            f"{name}= names {listing(map(quote, given)) or 'nothing'}, but the outputs are "
            f"{listing(map(quote, names))}. Give {'one for each' if everywhere else 'only those'}."
        )
    return [given.get(each) for each in names]


def _with_eos(column: Column, eos: int | None) -> Column:
    if eos is None:
        return column
    if (
        column.dtype.kind not in "iu"
        or not np.iinfo(column.dtype).min <= eos <= np.iinfo(column.dtype).max
    ):
        raise ValueError(
            f"eos={eos} does not fit {quote(column.name)}, which is {name_of(column.dtype)}. Read "
            "it as a wider integer, or give eos= as a dict by output."
        )
    item = np.full(column.output.shape[1:], eos, column.dtype)  # type: ignore[type-var]
    column = dataclasses.replace(column, eos=item.tobytes())
    field = "timesteps" if column.sequence else "cell"
    if (varying := getattr(column, field)).truncate and varying.max_length == column.whole_row:
        shorter: Any = {field: varying._replace(max_length=column.whole_row - 1)}
        return dataclasses.replace(column, **shorter)  # That leaves room for it.
    return column


def packed(schema: Schema, length: int) -> Schema:
    """What a pack gives, for the schema that it decodes."""
    columns = [
        Column(
            _suffixed(column.name, suffix),
            _core.Encoding.LIST,
            dtype,
            shape=(column.whole_row or length, *item),
        )
        for column in schema.columns
        for suffix in _SUFFIXES
        for dtype, item in [(_INT32, ()) if suffix else (column.dtype, column.shape[column.free :])]
    ]
    names = [column.name for column in columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"pack adds the output {quote(twice[0])}, which the schema has too. Rename that one."
        )
    return Schema(tuple(columns), nesting=schema.nesting and _with_suffixes(schema.nesting))


def to_bucket(schema: Schema, by: Any, max_tokens: int | None) -> Schema:
    varying = {
        c.name: at
        for at, c in enumerate(schema.columns)
        if (c.sequence or c.free) and not _structured(c)
    }
    if not isinstance(by, str | bytes) or by not in varying:
        raise ValueError(
            f"bucket goes by an output whose length varies, not by {by!r:.80}. "
            + (f"Use {listing(map(quote, varying), 'or')}." if varying else "The schema has none.")
        )
    measure = Measure((varying[by],), max_tokens or _core.UNBOUNDED)
    return dataclasses.replace(schema, measure=measure)


def alike(schemas: Sequence[Schema]) -> list[Schema]:
    """The schemas of a mix's sources, with the first one's order of columns. Raises unless their
    records can share a batch."""
    first = {column.name: column for column in schemas[0].columns}
    for number, schema in enumerate(schemas):
        columns = {column.name: column for column in schema.columns}
        if columns.keys() != first.keys():
            raise ValueError(
                f"source 0 has {listing(map(quote, first))}, but source {number} has "
                f"{listing(map(quote, columns))}. Give their outputs the same names. A spec's "
                "key= reads a feature of another name."
            )
        for name, column in columns.items():
            ours, theirs = _form(schemas[0], first[name]), _form(schema, column)
            if ours != theirs:
                raise ValueError(
                    f"{quote(name)} is {ours} in source 0, but {theirs} in source {number}. Read "
                    "it with specs that agree in these."
                )
    return [_reordered(schema, list(first)) for schema in schemas]


def pads_of(schema: Schema) -> dict[str, Any]:
    """Those of the outputs that are padded to their batch's longest row."""
    return {
        column.output.name: np.array(column.pad_value, column.dtype).item()
        for column in schema.columns
        if not column.ragged_rank
        and None in column.output.shape[1:]
        and (column.cell.padded or column.timesteps.padded)
    }


def with_source(schema: Schema, name: str) -> Schema:
    """With a last column for each row's source."""
    taken = [column.name for column in schema.columns] + list(schema.nesting or ())
    if name in taken:
        raise ValueError(f"source={quote(name)} is the name of another output. Choose a new one.")
    columns = (*schema.columns, Column(name, _core.Encoding.SOURCE, _INT32))
    nesting = schema.nesting and {**schema.nesting, name: name}
    return dataclasses.replace(schema, columns=columns, nesting=nesting)


def _form(schema: Schema, column: Column) -> str:
    """All that bears on how a column's values are put together, in words."""
    if _tells_of_another(column):
        return (
            f"the {column.encoding.name.title()} of {quote(schema.columns[column.length_of].name)}"
        )
    if column.encoding == _core.Encoding.NUMBER:
        return "a RecordNumber"
    shape = tuple(size if isinstance(size, int) else None for size in column.shape)
    words = [f"{name_of(column.dtype)} of shape {shape}" + " for each step" * column.sequence]
    for what, varying in (("cells", column.cell), ("steps", column.timesteps)):
        if varying.padded:
            length = "" if varying.max_length is None else f" to {varying.max_length}"
            words.append(f"{what} padded{length} with {column.pad_value}")
        if varying.partitions:
            words.append(f"{what} in {count(len(varying.partitions), 'more level')}")
    if column.window:
        words.append(f"steps in the shape {column.window}")
    if column.sparse:
        words.append(f"sparse in {column.sparse.size}")
    return ", ".join(words)


def _reordered(schema: Schema, names: list[str]) -> Schema:
    moved = [names.index(column.name) for column in schema.columns]
    columns = [
        dataclasses.replace(c, length_of=moved[c.length_of] if _tells_of_another(c) else 0)
        for c in schema.columns
    ]
    columns.sort(key=lambda column: names.index(column.name))
    return dataclasses.replace(schema, columns=tuple(columns))


def _structured(column: Column) -> bool:
    """Whether its outermost length is not its number of items."""
    return bool(column.sparse or timesteps_in(column).partitions)


def _tells_of_another(column: Column) -> bool:
    return column.encoding in (_core.Encoding.LENGTH, _core.Encoding.GEOMETRY)


def _suffixed(name: Any, suffix: str) -> Any:
    return decode_key(encode_key(name)) + suffix if suffix else name


def _with_suffixes(nesting: Tree) -> Tree:
    nested = {}
    for key, child in nesting.items():
        if isinstance(child, Mapping):
            nested[key] = _with_suffixes(child)
        else:
            nested |= {_suffixed(key, suffix): _suffixed(child, suffix) for suffix in _SUFFIXES}
    return nested
