"""Versions of pickles, and the upgrade of those from commit 505a313, which have none.

Those name private classes, by modules that have since gone. Stand-ins under the old names catch
what was pickled, and it is then turned into today's plain data. docs/dev/formats.md describes that.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any

import fastrec._schema

PICKLE_VERSION = 4

_OLD_CLASSES = {
    "_gather": ["Gatherer"],
    "_inference": ["FeatureSummary"],
    "_io.file": ["File"],
    "_io.sniff": ["Format"],
    "_io.store": ["Stat"],
    "_options": ["Options"],
    "_order.cursor": ["Cursor"],
    "_order.fileset": ["FileSet"],
    "_order.plan": ["Position"],
    "_schema": ["Column", "Schema", "Varying"],
    "torch._progress": ["Progress"],  # The sampler of release 0.2's DataLoader.
}


class _StandIn:
    """Keeps the constructor's arguments as `arguments`, and a pickled `__dict__` as its own."""

    __slots__ = ("__dict__", "arguments")
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> _StandIn:
        self = super().__new__(cls)
        self.arguments = arguments
        return self


def current_pickle(
    state: dict[str, Any], upgrade: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    """The state that `__setstate__` was given, in today's version."""
    if "version" not in state:
        return upgrade(state)
    if state["version"] not in (2, 3, PICKLE_VERSION):
        raise ValueError(
            f"this pickle has version {state['version']!r:.80}, which this fastrec does not "
            "know. Upgrade fastrec."
        )
    return state


def upgrade_reader(old: dict[str, Any]) -> dict[str, Any]:
    records = {
        **_file_set(old["_files"]),
        "schema": old["_specs"],
        "inferred": old["_schema"].arguments[1],
        "unwarned_keys": old["_unwarned_keys"],
    }
    [position] = old["_cursor"].arguments
    return {"records": records, "maps": [], "start": (*position.arguments, None)}


def upgrade_records(old: dict[str, Any]) -> dict[str, Any]:
    return _file_set(*old["_gatherer"].arguments)


def upgrade_segments(old: dict[str, Any]) -> dict[str, Any]:
    names = ["_reader", "num_unroll", "batch_size", "initial_states", "_key"]
    return {"arguments": {name.lstrip("_"): old[name] for name in names}}


def _file_set(old: _StandIn) -> dict[str, Any]:
    files, options = old.arguments
    rows = [file.arguments for file in files]
    return {
        "files": [
            (at, stat.arguments, kind.arguments, sample) for at, stat, kind, sample, _ in rows
        ],
        "options": vars(options),
    }


for _name, _classes in _OLD_CLASSES.items():
    _name = f"{fastrec.__name__}.{_name}"
    _module = sys.modules.setdefault(_name, types.ModuleType(_name))
    vars(_module).update(dict.fromkeys(_classes, _StandIn))
