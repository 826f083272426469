"""Which outputs of a record hold timesteps, for `windows` and Segments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from fastrec._base.text import listing, quote, show
from fastrec._schema.column import Output
from fastrec._schema.tree import is_under

_RLDS_STEPS = "steps"


def outputs_of_steps(
    outputs: list[Output], steps: str | Iterable[str] | None, user: str
) -> list[str]:
    for output in outputs:
        if not output.per_row:
            raise ValueError(
                f"{user} takes records apart, but {quote(output.name)} is part of a Sparse, "
                "which has no rows. Read its indices and values with VarLen."
            )
    variable = [output.name for output in outputs if _varies(output)]
    if not variable:
        raise ValueError(
            f"{user} needs at least one Sequence, or another output whose length varies"
        )
    if steps is None:
        return default_steps(outputs)
    paths = list(steps) if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]
    if not paths or not all(isinstance(path, str) for path in paths):
        raise TypeError(f"steps must be an output's path or a list of them, not {show(steps)}")
    for path in paths:
        if not under([path], variable):
            raise ValueError(
                f"steps= names {quote(path)}, which is no output whose length varies, nor a dict "
                f"with one. Choose from {listing(map(quote, variable))}."
            )
    return under(paths, variable)


def default_steps(outputs: list[Output]) -> list[str]:
    variable = [output.name for output in outputs if _varies(output)]
    columns = {output.name: output.column for output in outputs if output.column}
    if any(column.reads_feature_list for column in columns.values()):
        return [name for name in variable if name not in columns or columns[name].sequence]
    episode = [name for name in variable if name.startswith(f"{_RLDS_STEPS}/") and name in columns]
    return episode or variable


def _varies(output: Output) -> bool:
    column = output.column
    return output.ragged_rank > 0 or (column is not None and (column.sequence or column.free))


def under(paths: list[str], names: list[str]) -> list[str]:
    """The names that are one of the paths, or lie in a dict that is."""
    return [name for name in names if any(is_under(name, path) for path in paths)]


def unequal(lengths: Mapping[str, int]) -> str:
    """The outputs' numbers of timesteps, in words, and the cure."""
    # One output of each length comes first, so that a long list still shows the odd one.
    firsts = {length: name for name, length in reversed(list(lengths.items()))}.values()
    names = sorted(lengths, key=lambda name: name not in firsts)
    found = listing(f"{quote(name)} has {lengths[name]}" for name in names)
    least, most = min(lengths.values()), max(lengths.values())
    flat = ""
    if least and most % least == 0:
        flat = f" If a step has {most // least} values, give its spec that shape."
    return f"{found}.{flat} If some hold no steps, name the others in steps=."
