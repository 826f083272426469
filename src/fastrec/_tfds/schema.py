"""A dataset's nested schema: its leaves' specs, with the user's in place of some."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastrec._base.errors import SchemaError
from fastrec._base.text import listing, literal, printable, quote
from fastrec._schema.composites import Stack
from fastrec._schema.images import Image
from fastrec._schema.inferred import InferredSchema
from fastrec._schema.specs import EncodedSpec, OutputSpec, Payload, RecordNumber, Repeated, VarLen
from fastrec._schema.tree import flatten_dicts
from fastrec._tfds.features import Leaf, Storage
from fastrec._tfds.specs import readable, replacement, spec_of

_MOST_SHOWN = 5  # Features in one error.

Sample = Callable[[], InferredSchema]  # Looks at records, so is called only where it is needed.


def full_schema(leaves: Sequence[Leaf], sample: Sample) -> dict[str, Any]:
    """Every feature, with those that cannot be decoded as they are stored."""
    schema: dict[str, Any] = {}
    for leaf in map(readable, leaves):
        if spec := _own_spec(leaf, sample):
            _put(schema, leaf.names, spec)
    return schema


def schema_of(
    leaves: Sequence[Leaf], specs: Mapping[str, Any] | None, sample: Sample
) -> dict[str, Any]:
    """What `load` reads. Raises for a feature that cannot be decoded, unless `specs` names it."""
    leaves = list(map(readable, leaves))
    given = _flattened(specs)
    schema: dict[str, Any] = {}
    stored_lists = {leaf.path: _take_lists_below(leaf, given) for leaf in leaves}
    added = _take_added(given, [leaf.names for leaf in leaves])
    _check_paths(given, [leaf.names for leaf in leaves])
    undecoded = []
    for leaf in leaves:
        paths = ["/".join(leaf.names[:n]) for n in range(len(leaf.names), 0, -1)]
        # The nearest entry decides, so that one feature can be kept of a branch that is dropped.
        chosen = next((path for path in paths if path in given), None)
        if lists := stored_lists[leaf.path]:
            if kept := {name: spec for name, spec in lists.items() if spec is not None}:
                _put(schema, leaf.names, kept)
        elif chosen is None and (leaf.undecoded or leaf.storage == Storage.UNKNOWN):
            undecoded.append(leaf)
        elif chosen is None:
            _put(schema, leaf.names, spec_of(leaf))
        elif given[chosen] is not None:
            _put(schema, leaf.names, replacement(leaf, given[chosen]))
    if undecoded:
        raise _not_decoded(undecoded, sample)
    for path, spec in added.items():
        beside = [leaf for leaf in leaves if leaf.names[:-1] == tuple(path.split("/")[:-1])]
        is_of_a_step = beside and all(len(leaf.levels) == 1 for leaf in beside)
        reads_one = isinstance(spec, Image | EncodedSpec)
        _put(schema, path.split("/"), Repeated(spec) if is_of_a_step and reads_one else spec)
    if not schema:
        raise ValueError("no feature is left to read. Do not give them all None in specs=.")
    return schema


def inferred_schema(sample: InferredSchema, specs: Mapping[str, Any] | None) -> dict[str, Any]:
    """For a dataset that describes no features."""
    given = _flattened(specs)
    added = _take_added(given, names := [(name,) for name in sample])
    _check_paths(given, names)
    return {name: spec for name, spec in {**sample, **given, **added}.items() if spec is not None}


def _flattened(specs: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(specs, Mapping | None):
        raise TypeError(
            'specs must be a dict such as {"image": fastrec.Image((224, 224))}, not '
            f"{printable(repr(specs)[:60])}"
        )
    return flatten_dicts(specs or {})


def _take_lists_below(leaf: Leaf, given: dict[str, Any]) -> dict[str, Any]:
    """Removes and returns the specs for the keys under which an undescribed feature is stored."""
    if leaf.storage != Storage.UNKNOWN:
        return {}
    prefix = f"{leaf.path}/"
    below = [path for path in given if str(path).startswith(prefix)]
    return {path.removeprefix(prefix): given.pop(path) for path in below}


def _take_added(given: dict[str, Any], leaves: Sequence[tuple[str, ...]]) -> dict[str, Any]:
    """Removes and returns those at new paths that say what they read, so that they are no slip."""
    taken = ["/".join(names) + "/" for names in leaves]

    def is_new(path: Any) -> bool:
        own = f"{path}/"
        return isinstance(path, str) and not any(
            t.startswith(own) or own.startswith(t) for t in taken
        )

    def names_its_source(spec: Any) -> bool:
        if isinstance(spec, OutputSpec | RecordNumber | Payload | Stack) or getattr(
            spec, "key", None
        ):
            return True
        return bool(getattr(spec, "_wraps", None)) and names_its_source(spec._inner)

    added = [path for path, spec in given.items() if is_new(path) and names_its_source(spec)]
    return {path: given.pop(path) for path in added}


def _check_paths(given: Mapping[str, Any], leaves: Sequence[tuple[str, ...]]) -> None:
    paths = ["/".join(names) for names in leaves]
    branches = {"/".join(names[:n]) for names in leaves for n in range(1, len(names))}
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
            f"from {_choices(paths)}. fastrec.tfds.info(folder).schema has them all. To add an "
            "output, give its spec a key=."
        )


def _not_decoded(leaves: Sequence[Leaf], sample: Sample) -> SchemaError:
    shown, file = leaves[:_MOST_SHOWN], leaves[0].node.file
    names = [
        f"{quote(leaf.path, 60)} ({leaf.undecoded or 'of an unknown kind'})" for leaf in leaves
    ]
    specs = flatten_dicts({leaf.path: _own_spec(leaf, sample) or None for leaf in shown})
    entries = [
        f"{literal(path)}: {spec and spec._source('fastrec.')}" for path, spec in specs.items()
    ]
    return SchemaError(
        f"{printable(file)} has features that fastrec cannot decode as TFDS does: "
        f"{listing(names, limit=_MOST_SHOWN)}. Give each None in specs= to leave it out, or take "
        "its values as they are stored, with its spec from fastrec.tfds.info(folder).schema:\n"
        f"  specs={{{', '.join(entries)}}}",
        path=file,
        feature=leaves[0].path,
    )


def _own_spec(leaf: Leaf, sample: Sample) -> Any:
    return _as_stored(leaf, sample()) if leaf.storage == Storage.UNKNOWN else spec_of(leaf)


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
