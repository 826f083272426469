"""Some of a schema's outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fastrec._base.text import listing, quote, show
from fastrec._schema.specs import OutputSpec
from fastrec._schema.tree import flatten_dicts, is_under


def specs_for(specs: Mapping[str, Any], outputs: Iterable[str]) -> dict[str, Any]:
    """The specs at these paths or under them, and those that they tell of."""
    flat, wanted = flatten_dicts(specs), [outputs] if isinstance(outputs, str) else list(outputs)
    kept = set()
    for name in wanted:
        if not (found := [path for path in flat if is_under(path, name)]):
            raise ValueError(
                f"there is no output {show(name)}. Choose among {listing(map(quote, flat))}."
            )
        kept.update(found)
    for path in list(kept):
        if isinstance(spec := flat[path], OutputSpec):
            kept |= {spec.name, path[: path.rfind("/") + 1] + spec.name}

    def pruned(nested: Mapping[str, Any], above: str) -> dict[str, Any]:
        branches = {
            name: pruned(spec, f"{above}{name}/") if isinstance(spec, Mapping) else spec
            for name, spec in nested.items()
            if isinstance(spec, Mapping) or f"{above}{name}" in kept
        }
        return {name: spec for name, spec in branches.items() if not isinstance(spec, dict) or spec}

    return pruned(specs, "")
