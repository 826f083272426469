"""Cuts the outputs that the core decodes whole, after any function of the episode."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastrec._base.text import listing, quote, show
from fastrec._schema.columns import Batch
from fastrec._schema.dtypes import Array
from fastrec._schema.excerpts import WINDOW, Windowing
from fastrec._schema.ragged import Ragged, splits_of, unnest
from fastrec._schema.timesteps import under
from fastrec._schema.tree import arrays_of, flatten_dicts


class _Timesteps(NamedTuple):
    values: Any  # Those of several records, end to end.
    firsts: Array  # That of each row's record.


@dataclasses.dataclass(frozen=True)
class EpisodeCutter:
    """A map. Pickles name it."""

    windowing: Windowing
    whole: Mapping[str, int]  # The outputs to cut, each with its levels of lists in a timestep.
    images: frozenset[str]  # Those that the function does not get.
    function: Callable[[Any], Any] | None

    def __call__(self, batch: Batch) -> Batch:
        window = batch.pop(WINDOW)
        records, lengths = window.pop("record"), window["length"]
        outputs, found = flatten_dicts(batch), {}
        for name, levels in self.whole.items():
            _check_lengths(name, outputs[name].lengths(), lengths, records)
            values = _dense(outputs[name].values, levels)
            found[name] = _Timesteps(values, outputs[name].row_splits[:-1])
        if self.function and len(records):
            made, form = self._results(self.function, batch, found, records, lengths)
            found, batch = found | made, _merged(batch, form)
            check_paths(self.windowing.offsets, [*self.windowing.steps, *made])
        cut = {name: self._cut(name, each, window) for name, each in found.items()}
        return _nested(batch, outputs | cut) | {WINDOW: window}

    def _results(
        self,
        function: Callable[[Any], Any],
        batch: Batch,
        found: Mapping[str, _Timesteps],
        records: Array,
        lengths: Array,
    ) -> tuple[dict[str, _Timesteps], Mapping[str, Any]]:
        """From one call for each distinct record. Also gives a result, for its nesting."""
        _, rows, place = np.unique(records, return_index=True, return_inverse=True)
        own = {n: v for n, v in flatten_dicts(batch).items() if n not in {*self.images, *found}}
        parts: dict[str, list[Array]] = {}
        for row in rows.tolist():
            episode = {name: values[row] for name, values in own.items()}
            for name, (values, firsts) in found.items():
                steps = values[firsts[row] : firsts[row] + lengths[row]]
                episode[name] = steps.copy() if isinstance(steps, np.ndarray) else steps
            if not isinstance(result := function(_nested(batch, episode)), Mapping):
                raise TypeError(
                    f"episode= must return a dict of arrays with a row for each timestep, not "
                    f"{show(result)}"
                )
            for name, leaf in flatten_dicts(result).items():
                if leaf is not episode.get(name) or name in found:
                    parts.setdefault(name, []).append(_checked(name, leaf, lengths, records, row))
        for name, each in parts.items():
            if len(each) != len(rows) or len({(a.dtype, a.shape[1:]) for a in each}) > 1:
                raise ValueError(
                    f"episode= must return {quote(name)} for every record, and with one dtype and "
                    "one shape of a timestep"
                )
        firsts = splits_of(lengths[rows])[place]
        return {n: _Timesteps(np.concatenate(each), firsts) for n, each in parts.items()}, result

    def _cut(self, name: str, timesteps: _Timesteps, window: Batch) -> Any:
        offsets, lengths = self.windowing.offsets_of(name), window["length"][:, None]
        at = window["timestep"][:, None] + (offsets or [0])
        at = at % lengths if self.windowing.edge == "wrap" else at.clip(0, lengths - 1)
        at += timesteps.firsts[:, None]
        if offsets and isinstance(timesteps.values, Ragged):
            return Ragged(timesteps.values[at.ravel()], np.arange(len(at) + 1) * len(offsets))
        return timesteps.values[at if offsets else at[:, 0]]


def check_paths(offsets: Mapping[str, Any], steps: list[str]) -> None:
    for path in offsets:
        if not under([path], steps):
            raise ValueError(
                f"the offsets name {quote(path)}, which is no output with timesteps, nor a dict "
                f"with one. Choose from {listing(map(quote, steps))}, or name others in steps=."
            )


def _checked(name: str, leaf: Any, lengths: Array, records: Array, row: int) -> Array:
    values, *splits = arrays_of(name, leaf)
    if splits or name.split("/")[0] == WINDOW:
        raise TypeError(f"episode= cannot return {quote(name)}: it is a Ragged, or in {WINDOW!r}")
    at = slice(row, row + 1)
    _check_lengths(name, np.array(values.shape[:1] or [0]), lengths[at], records[at])
    return values


def _check_lengths(name: str, found: Array, lengths: Array, records: Array) -> None:
    for row in np.flatnonzero(found != lengths)[:1]:
        raise ValueError(
            f"record {records[row]:,} has {lengths[row]:,} timesteps, but {quote(name)} has "
            f"{found[row]:,}. episode= must return a row for each timestep."
        )


def _dense(steps: Any, levels: int) -> Any:
    """Each level's lists have one length, as the count of the timesteps has made sure."""
    if not levels:
        return steps
    values, *splits = unnest(steps)
    sizes = [int(each[-1]) // max(len(each) - 1, 1) for each in splits]
    return values.reshape(len(steps), *sizes, *values.shape[1:])


def _merged(tree: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """With the paths of both. One that `tree` has stays as that nests it."""
    merged, known = dict(tree), flatten_dicts(tree)
    for name, child in more.items():
        head, _, rest = name.partition("/")
        if rest and isinstance(tree.get(head), Mapping):
            name, child = head, {rest: child}
        if not isinstance(child, Mapping):
            merged |= {} if name in known else {name: child}
        elif any(f"{name}/{path}" not in known for path in flatten_dicts(child)):
            merged[name] = _merged(merged.get(name, {}), child)
    return merged


def _nested(tree: Mapping[str, Any], values: Mapping[str, Any], above: str = "") -> dict[str, Any]:
    """The values, nested as the tree has their paths. Its other paths are left out."""
    nested: dict[str, Any] = {}
    for name, child in tree.items():
        path = f"{above}{name}" if above else name
        if not isinstance(child, Mapping):
            nested |= {name: values[path]} if path in values else {}
        elif branch := _nested(child, values, f"{path}/"):
            nested[name] = branch
    return nested
