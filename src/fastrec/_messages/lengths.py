"""Says why a record's length does not suit a pack or a bucket."""

from __future__ import annotations

from fastrec import _core
from fastrec._base.text import quote
from fastrec._schema.columns import Schema


def explain(facts: _core.Mismatch, schema: Schema) -> str | None:
    """None for any other cause."""
    causes, measure = _core.MismatchCause, schema.measure
    if facts.cause == causes.LENGTHS_DIFFER:
        name, first = (quote(schema.columns[at].name) for at in (facts.column, measure.columns[0]))
        return (
            f"{name} has a length of {facts.shape[0]:,}, but {first} of {facts.shape[1]:,}, and "
            "outputs that are packed together must be equally long. Pack with split=False, "
            'or pass on_mismatch="skip".'
        )
    if facts.cause == causes.OVER_BUDGET:
        column = schema.columns[facts.column]
        longest, limit = measure.longest, f"max_tokens={measure.longest}. Raise that"
        if column.whole_row:
            is_one = len({each.whole_row for each in schema.columns}) == 1
            cure = "Pack with split=True" if is_one else "Pack into longer rows"
            longest, limit = column.whole_row, f"a row's {column.whole_row:,}. {cure}"
        length = f"{facts.shape[0]:,}" + " with eos" * bool(column.eos)
        return (
            f"Its length, {length}, is more than {limit}, give the spec "
            f'max_length={longest} and truncate=True, or pass on_mismatch="skip".'
        )
    if facts.cause == causes.UNPLANNED_LENGTH:
        return (
            f"Its length is {facts.shape[0]:,}, but its batch was planned for {facts.shape[1]:,}, "
            "so the file has changed. Let whatever writes it finish, and start again."
        )
    return None
