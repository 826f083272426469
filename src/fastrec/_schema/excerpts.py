"""What a window takes from its record, and the schema that decodes it. See cpp/window/excerpt.h."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._base.text import encode_key
from fastrec._schema import step_lists
from fastrec._schema.column import Column, Element, Varying
from fastrec._schema.column_of import column_of
from fastrec._schema.columns import Schema
from fastrec._schema.specs import Fixed, RecordNumber
from fastrec._schema.tree import is_under

WINDOW = "window"  # The dict in a batch that tells of its windows.
_Content = _core.CutContent


class Cut(NamedTuple):
    """cpp/window/excerpt.h explains the fields."""

    content: _core.CutContent
    key: bytes
    ids: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ()
    wraps: bool = False
    width: int = 1
    of_bytes: bool = False
    cell: int = 0
    longest: int = _core.UNBOUNDED
    may_lack: bool = False


@dataclasses.dataclass(frozen=True)
class WindowArguments:
    """The arguments of `windows`, once they are checked."""

    offsets: Mapping[str, tuple[int, ...]]
    edge: str
    per_record: int | None
    steps: tuple[str, ...]  # The outputs that hold timesteps.
    has_function: bool  # Of the episode.

    def offsets_of(self, name: str) -> tuple[int, ...] | None:
        paths = [path for path in self.offsets if is_under(name, path)]
        return self.offsets[max(paths, key=len)] if paths else None

    def comes_whole(self, column: Column) -> bool:
        """Whether all its timesteps are decoded, and then cut in Python."""
        has_shapes_apart = any(isinstance(size, Element) and size.stride for size in column.shape)
        is_for_function = self.has_function and column.encoding != _core.Encoding.IMAGE
        return column.output.name in self.steps and (
            is_for_function or has_shapes_apart or not step_lists.lists_of(column)
        )

    def needs_python(self, schema: Schema) -> bool:
        return self.has_function or any(map(self.comes_whole, schema.columns))


class Excerpts:
    """`sizes` has, for each nested output, the axes that its lists make within a timestep."""

    def __init__(
        self, schema: Schema, arguments: WindowArguments, sizes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._arguments, self._sizes = arguments, sizes
        self._cut = [
            column
            for column in schema.columns
            if column.output.name in arguments.steps and not arguments.comes_whole(column)
        ]
        self.cuts = list(dict.fromkeys(self._whole_lists(schema)))
        columns = [self._column(column, schema) for column in schema.columns]
        columns += [
            self._integers(f"{WINDOW}/timestep", Cut(_Content.TIMESTEP, b""), "int64"),
            self._integers(f"{WINDOW}/length", Cut(_Content.LENGTH, b""), "int64"),
        ]
        window: dict[str, Any] = {name: f"{WINDOW}/{name}" for name in ("timestep", "length")}
        for path, offsets in arguments.offsets.items():
            name = window.setdefault("valid", {})[path] = f"{WINDOW}/valid/{path}"
            columns.append(self._integers(name, Cut(_Content.INSIDE, b"", offsets=offsets), "bool"))
        if arguments.needs_python(schema):
            window["record"] = f"{WINDOW}/record"
            columns.append(column_of(window["record"], RecordNumber()))
        nesting = schema.nesting or {column.name: column.name for column in schema.columns}
        self.schema = Schema(tuple(columns), False, schema.largest_cell, nesting | {WINDOW: window})

    def _whole_lists(self, schema: Schema) -> Iterator[Cut]:
        """Also a key's list in the other section, of which the decoder may have to complain."""
        cut = {each.own for column in self._cut for each in step_lists.lists_of(column)}
        for column in schema.columns:
            if column in self._cut:
                levels = {level.key for level in step_lists.levels_of(column)}
                keys = dict.fromkeys(set(column.helper_keys) - levels, False)
            elif column.encoding == _core.Encoding.PRESENT:
                continue
            else:
                in_steps = [*map(encode_key, column.keys), *(p.key for p in column.cell.partitions)]
                keys = dict.fromkeys(column.helper_keys, False)
                keys |= dict.fromkeys(in_steps, column.reads_feature_list)
            for key, is_feature_list in keys.items():
                stored = step_lists.StepList(key, is_feature_list)
                yield Cut(_Content.WHOLE, key, (stored.own,))
                if stored.other not in cut:
                    yield Cut(_Content.WHOLE, key, (stored.other,))

    def _column(self, column: Column, schema: Schema) -> Column:
        subject = schema.columns[column.length_of]
        if column.encoding == _core.Encoding.PRESENT:
            stored = step_lists.StepList(column.key)
            cut = Cut(_Content.PRESENCE, b"", (stored.own, stored.other))
            return self._integers(column.name, cut, "bool")
        if column.encoding == _core.Encoding.LENGTH and subject in self._cut:
            ids = (step_lists.lists_of(subject)[0].own,) if step_lists.may_lack(subject) else ()
            return self._integers(column.name, Cut(_Content.LENGTH, b"", ids), "int64")
        if column in self._cut:
            return self._timesteps(column)
        return column.unpadded() if self._arguments.comes_whole(column) else column

    def _timesteps(self, column: Column) -> Column:
        offsets = self._arguments.offsets_of(column.output.name)
        sizes = self._sizes.get(column.output.name, ())
        axes = (len(offsets), *sizes) if offsets else sizes
        limit = step_lists.timesteps_in(column).max_length
        keys = [
            self._add(
                Cut(
                    _Content.TIMESTEPS,
                    each.key,
                    (each.own, each.other) if each.or_feature else (each.own,),
                    offsets or (0,),
                    wraps=self._arguments.edge == "wrap",
                    width=each.width * math.prod(sizes),
                    of_bytes=each.of_bytes,
                    cell=each.width if column.sequence and axes else 0,
                    longest=_core.UNBOUNDED if limit is None else limit,
                    may_lack=step_lists.may_lack(column),
                )
            )
            for each in step_lists.lists_of(column)
        ]
        form: dict[str, Any] = {"sequence": column.sequence and bool(axes), "timesteps": Varying()}
        if not column.sequence:
            form |= {"shape": (*axes, *column.shape[1:]), "cell": Varying()}
        elif axes and (column.cell.padded or not column.free):
            form |= {"timesteps": Varying(True, math.prod(axes), exact=True), "window": axes}
        plain: Any = {"repeated": False, "or_feature": False, "required": False, "tf_spec": None}
        return dataclasses.replace(column, aliases=tuple(keys), **form, **plain)

    def _integers(self, name: str, cut: Cut, dtype: str) -> Column:
        column = column_of(name, Fixed(dtype, (len(cut.offsets),) if cut.offsets else ()))
        return dataclasses.replace(column, key=self._add(cut._replace(key=b"\0")))

    def _add(self, cut: Cut) -> bytes:
        """Its key in the excerpt, which is the record's unless another entry has that."""
        while cut not in self.cuts and any(other.key == cut.key for other in self.cuts):
            cut = cut._replace(key=cut.key + b"'")
        if cut not in self.cuts:
            self.cuts.append(cut)
        return cut.key
