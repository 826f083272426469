"""What rows take over from a saved state or an old pickle, so that they go on exactly from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fastrec._base.digests import digest
from fastrec._order.state import sources_in
from fastrec._rows.rows import Rows
from fastrec._stream.items import end_epoch_of


def adopting(rows: Rows, saved: Sequence[Mapping[str, Any] | None], epoch: Any) -> Rows:
    """`saved` has what a state of that epoch says of each of `rows.records`, or None."""
    if len(saved) != len(rows.records) or type(epoch) is not int:  # Loading will say so.
        return rows
    end_epoch = end_epoch_of(epoch, rows.options.epochs)
    # Release 0.2 did not store how many sources shared the buffer.
    sharers = sum(each.get("order") == "blocks" for each in filter(None, saved))
    default = {"sharers": sharers} if rows.kind == "mix" else {}
    each = iter(saved)
    return rows.with_records(
        lambda records: records.adopting(
            {**default, **found} if (found := next(each)) else {}, end_epoch
        )
    )


def with_todays_fingerprints(state: Mapping[str, Any], rows: Rows) -> Mapping[str, Any]:
    """Release 0.2 sampled all shards of a large TFDS dataset."""
    if len(saved := sources_in(state)) != len(rows.records):
        return state
    sources = [
        {**each, "data": files.fingerprint} if files.had_fingerprint(each.get("data")) else each
        for each, files in zip(saved, (records.files for records in rows.records), strict=True)
    ]
    return {**state, "sources": sources} if "sources" in state else sources[0]


def as_pickled_before(rows: Rows, epoch: int, data: str | None) -> tuple[Rows, str | None]:
    """For a pickle of release 0.2 or earlier, whose stream stood in that epoch of that data."""
    end_epoch = end_epoch_of(epoch, rows.options.epochs)
    rows = rows.with_records(lambda records: records.adopting({"order": "blocks"}, end_epoch))
    full = [records.files.full_fingerprint for records in rows.records]
    return rows, rows.fingerprint if data in (full[0], digest(*full).hex()) else data
