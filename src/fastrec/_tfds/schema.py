"""A dataset's nested schema: its leaves' specs, with the user's in place of some."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastrec._base.errors import warn
from fastrec._base.text import listing, printable, quote
from fastrec._schema.inferred import InferredSchema
from fastrec._schema.specs import VarLen
from fastrec._schema.tree import flatten_dicts
from fastrec._tfds.document import Node
from fastrec._tfds.features import Leaf, Storage
from fastrec._tfds.specs import readable, replacement, spec_of


def schema_of(
    leaves: Sequence[Leaf], specs: Mapping[str, Any] | None, sample: Callable[[], InferredSchema]
) -> dict[str, Any]:
    """`sample` looks at the records, and is called only for features that need it."""
    given = _by_path(specs, leaves)
    schema: dict[str, Any] = {}
    undecoded = []
    for leaf in map(readable, leaves):
        paths = ["/".join(leaf.names[:n]) for n in range(len(leaf.names), 0, -1)]
        # The nearest entry decides, so that one feature can be kept of a branch that is dropped.
        chosen = next((path for path in paths if path in given), None)
        if chosen is None:
            spec = _as_stored(leaf, sample()) if leaf.storage == Storage.UNKNOWN else spec_of(leaf)
            if leaf.undecoded:
                lost = "" if spec else ", left out: no record that was sampled has it"
                undecoded.append(f"{quote(leaf.path, 60)} ({leaf.undecoded}{lost})")
            if spec:
                _put(schema, leaf.names, spec)
        elif given[chosen] is not None:
            _put(schema, leaf.names, replacement(leaf, given[chosen]))
    if not schema:
        raise ValueError("no feature is left to read. Do not give them all None in specs=.")
    if undecoded:
        warn(
            f"some features come as stored, not decoded: {listing(undecoded, limit=5)}. To silence "
            "this, give each a spec or None in specs=."
        )
    return schema


def inferred_schema(
    sample: InferredSchema, specs: Mapping[str, Any] | None, file: Node
) -> dict[str, Any]:
    """For a dataset whose `file` describes no features."""
    given = _by_path(specs, [Leaf(file, (name,)) for name in sample])
    return {name: spec for name, spec in {**sample, **given}.items() if spec is not None}


def _by_path(specs: Mapping[str, Any] | None, leaves: Sequence[Leaf]) -> dict[str, Any]:
    if not isinstance(specs, Mapping | None):
        raise TypeError(
            'specs must be a dict such as {"image": fastrec.Image((224, 224))}, not '
            f"{printable(repr(specs)[:60])}"
        )
    given = flatten_dicts(specs or {})
    paths = [leaf.path for leaf in leaves]
    branches = {"/".join(leaf.names[:n]) for leaf in leaves for n in range(1, len(leaf.names))}
    for path, spec in given.items():
        shown = quote(str(path), 80)
        if path in paths and isinstance(spec, bool | int | str | tuple | list):
            raise TypeError(
                f"specs gives {shown} {printable(repr(spec)[:60])}, which is no spec. Give it None "
                "to leave it out, a spec such as fastrec.Image((224, 224)), or its own from "
                "fastrec.tfds.info(folder).schema."
            )
        if path in paths or (path in branches and spec is None):
            continue
        if path in branches:
            inside = [each for each in paths if each.startswith(f"{path}/")]
            raise ValueError(
                f"{shown} is a dict of features. Pass None to leave it out, or give a spec to "
                f"{_choices(inside)}."
            )
        import difflib

        near = [each for each in paths if each.endswith(f"/{path}")]
        near = near or difflib.get_close_matches(str(path)[:200], paths[:1000], n=1)
        hint = f" Did you mean {_choices(near[:3])}?" if near else ""
        raise ValueError(
            f"specs names {shown}, which is no feature of this dataset.{hint} Choose "
            f"from {_choices(paths)}. fastrec.tfds.info(folder).schema has them all."
        )
    return given


def _as_stored(leaf: Leaf, sample: InferredSchema) -> Any:
    """The list at the leaf's key, or a dict of those below it, each of any length."""
    kinds = {seen.key: seen.kind for seen in sample.features.values() if seen.kind != "none"}
    if leaf.path in kinds:
        return VarLen(kinds[leaf.path])
    prefix = f"{leaf.path}/"
    return {k.removeprefix(prefix): VarLen(v) for k, v in kinds.items() if k.startswith(prefix)}


def _put(schema: dict[str, Any], names: Sequence[str], spec: Any) -> None:
    for name in names[:-1]:
        schema = schema.setdefault(name, {})
    schema[names[-1]] = spec


def _choices(paths: Sequence[str]) -> str:
    return listing((quote(path, 60) for path in paths), "or", limit=16)
