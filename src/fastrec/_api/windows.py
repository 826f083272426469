"""Checks the arguments of `Reader.windows`, and makes its stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastrec import _core
from fastrec._base import validate
from fastrec._base.text import quote, show
from fastrec._rows.records import RecordRows
from fastrec._rows.windows import Windowed
from fastrec._schema import step_lists
from fastrec._schema.episodes import EpisodeCutter, check_paths
from fastrec._schema.excerpts import WINDOW, WindowArguments
from fastrec._schema.step_outputs import outputs_of_steps
from fastrec._schema.tree import flatten_dicts, leaves
from fastrec._stream.map import Map, check_function

_EDGES = ("repeat", "wrap", "drop")
_MOST_OFFSETS = 1 << 24
_LARGEST = 2**31 - 1  # Of an offset, and of the rows of a record.


def windows_of(
    records: RecordRows,
    offsets: Mapping[str, Any],
    edge: str,
    per_record: int | None,
    steps: str | Iterable[str] | None,
    episode: Callable[[Any], Any] | None,
) -> tuple[Windowed, Map | None]:
    """The rows, and the map that finishes them if the core cannot."""
    schema = records.schema
    if edge not in _EDGES:
        raise ValueError(f'edge must be "repeat", "wrap" or "drop", not {show(edge)}')
    if per_record is not None and validate.integer("per_record", per_record, 1) > _LARGEST:
        raise ValueError(f"per_record must be at most {_LARGEST:,}, not {per_record:,}")
    if episode is not None:
        check_function(episode, takes_rng=False, user="episode=")
    names = outputs_of_steps(leaves(schema.tree), steps, "windows")
    arguments = WindowArguments(
        _offsets(offsets), edge, per_record and int(per_record), tuple(names), episode is not None
    )
    if episode is None:
        check_paths(arguments.offsets, names)
    for column in schema.columns:
        if column.output.name.split("/")[0] == WINDOW:
            raise ValueError(f"windows adds the output {WINDOW!r}. Rename the schema's own.")
        if column.encoding == _core.Encoding.PAYLOAD:
            raise ValueError("a window reads only part of its record. Leave the Payload out.")
        if column.output.name in names:
            step_lists.check_cuttable(column)
    rows = Windowed(records, arguments)
    if not arguments.needs_python(schema):
        return rows, None
    whole = {
        c.name: len(step_lists.levels_of(c)) for c in schema.columns if arguments.comes_whole(c)
    }
    of_images = _core.Encoding.IMAGE, _core.Encoding.GEOMETRY
    images = frozenset(column.name for column in schema.columns if column.encoding in of_images)
    return rows, Map(EpisodeCutter(arguments, whole, images, episode), 1)


def _offsets(given: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(given, Mapping) or not all(isinstance(path, str) for path in given):
        raise TypeError(
            f'the offsets are a dict by path, such as {{"action": range(16)}}, not {show(given)}'
        )
    checked = {}
    for path, offsets in flatten_dicts(given).items():
        if isinstance(offsets, str | bytes | set) or not hasattr(offsets, "__len__"):
            raise TypeError(
                f"the offsets of {quote(path)} are a sequence, such as range(16) or [-1, 0], not "
                f"{show(offsets)}"
            )
        if not 0 < len(offsets) <= _MOST_OFFSETS:
            raise ValueError(f"{quote(path)} needs from 1 to {_MOST_OFFSETS:,} offsets")
        checked[path] = tuple(validate.integer("an offset", each, None) for each in offsets)
        if max(map(abs, checked[path])) > _LARGEST:
            raise ValueError(f"the offsets of {quote(path)} must be within {_LARGEST:,} of 0")
    return checked
