"""Cuts the outputs that the core decodes whole, after any function of the episode."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastrec._base.text import listing, quote, show
from fastrec._schema.columns import Batch
from fastrec._schema.dtypes import Array
from fastrec._schema.excerpts import WINDOW, WindowArguments
from fastrec._schema.joining import concatenated
from fastrec._schema.ragged import Ragged, splits_of, unnest
from fastrec._schema.returned import as_leaf, form_of
from fastrec._schema.step_outputs import under
from fastrec._schema.tree import flatten_dicts


class _Timesteps(NamedTuple):
    values: Any  # Those of several records, end to end.
    firsts: Array  # That of each row's record.


class _Result(NamedTuple):
    nesting: Mapping[str, Any]
    leaves: Mapping[str, Any]  # By their paths.


@dataclasses.dataclass(frozen=True)
class EpisodeCutter:
    """A map. Pickles name it."""

    arguments: WindowArguments
    whole: Mapping[str, int]  # The outputs to cut, each with its levels of lists in a timestep.
    images: frozenset[str]  # Those that the function does not get.
    function: Callable[[Any], Any] | None
    first: list[_Result] = dataclasses.field(default_factory=list)  # All must have its form.

    def __call__(self, batch: Batch) -> Batch:
        window = batch.pop(WINDOW)
        records, lengths = window.pop("record"), window["length"]
        outputs, found = flatten_dicts(batch), {}
        for name, levels in self.whole.items():
            for row in np.flatnonzero(outputs[name].lengths() != lengths)[:1]:
                raise OSError(f"the record at reader.locate({records[row]}) has changed meanwhile")
            values = _dense(outputs[name].values, levels)
            found[name] = _Timesteps(values, outputs[name].row_splits[:-1])
        if self.function:
            _, rows, place = np.unique(records, return_index=True, return_inverse=True)
            results = [
                self._result(
                    self._episode(batch, found, row, lengths[row]), records[row], lengths[row]
                )
                for row in rows.tolist()
            ]
            firsts = splits_of(lengths[rows])[place]
            for nesting, leaves in self.first[:1]:
                check_paths(self.arguments.offsets, [*self.arguments.steps, *leaves])
                batch = _merged(batch, nesting)
                if WINDOW in batch:
                    raise ValueError(
                        f"episode= has returned {WINDOW!r}, which is taken. Rename it."
                    )
                for name, leaf in leaves.items():
                    parts = [unnest(each[name]) for each in results] or [unnest(leaf)]
                    found[name] = _Timesteps(concatenated(parts), firsts)
        cut = {name: self._cut(name, each, window) for name, each in found.items()}
        return _nested(batch, outputs | cut) | {WINDOW: window}

    def _episode(self, batch: Batch, found: Mapping[str, _Timesteps], row: int, length: int) -> Any:
        """A copy of one row's record, which the function may change."""
        outputs = {
            name: found[name].values[(at := found[name].firsts[row]) : at + length]
            if name in found
            else values[row]
            for name, values in flatten_dicts(batch).items()
            if name not in self.images
        }
        return _nested(batch, {name: copy.deepcopy(leaf) for name, leaf in outputs.items()})

    def _result(self, episode: Batch, record: int, length: int) -> dict[str, Any]:
        """What the function returns, but for the record's own outputs if it passes those on."""
        assert self.function
        own = {
            name: leaf for name, leaf in flatten_dicts(episode).items() if name not in self.whole
        }
        where = f"For the record at reader.locate({record}), episode= has returned"
        result = self.function(episode)
        if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
            raise TypeError(f"{where} {show(result)}. It must return a dict of arrays by name.")
        leaves = {}
        for name, given in flatten_dicts(result).items():
            if name not in own or given is not own[name]:
                leaves[name] = leaf = copy.deepcopy(as_leaf(name, given))
                if len(leaf) != length:
                    raise ValueError(
                        f"{where} {len(leaf):,} rows of {quote(name)}, but that has {length:,} "
                        "timesteps. Return a row for each."
                    )
        if not self.first:
            self.first.append(_Result(_skeleton(result), leaves))
        ours, firsts = (_described(each) for each in (leaves, self.first[0].leaves))
        if ours != firsts:
            raise ValueError(
                f"{where} {listing(sorted(ours - firsts)) or 'less'}, where another record had "
                f"{listing(sorted(firsts - ours)) or 'less'}. Return the same for every record."
            )
        return leaves

    def _cut(self, name: str, timesteps: _Timesteps, window: Batch) -> Any:
        offsets, lengths = self.arguments.offsets_of(name), window["length"][:, None]
        at = window["timestep"][:, None] + (offsets or [0])
        at = at % lengths if self.arguments.edge == "wrap" else at.clip(0, lengths - 1)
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


def _skeleton(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {k: _skeleton(v) if isinstance(v, Mapping) else None for k, v in tree.items()}


def _described(leaves: Mapping[str, Any]) -> set[str]:
    return {f"{quote(name)} as {form_of(leaf)}" for name, leaf in leaves.items()}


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
        is_dict = isinstance(child, Mapping)
        if name in tree and is_dict != isinstance(tree[name], Mapping):
            raise ValueError(f"episode= has changed whether {quote(name)} is a dict. Rename it.")
        if not is_dict:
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
