"""A position as a dict that can be stored. docs/formats.md describes it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from fastrec._base.errors import warn
from fastrec._base.text import listing
from fastrec._order import order as orders
from fastrec._order.order import Order, Position

VERSION = 2
_ORDER_KEYS = [field.name for field in dataclasses.fields(Order)]
_KEYS_BETWEEN_EPOCHS = ["order", "seed"]  # There, ranks may split the next epoch in any way.
_RESTART = "call set_epoch(state['epoch']) to start that epoch again"


def save(position: Position, data: str, order: Order) -> dict[str, Any]:
    """`data` is the fingerprint of the files that `position` counts records of."""
    return {
        "version": VERSION,
        "order_version": orders.VERSION,
        "data": data,
        "epoch": position.epoch,
        "position": position.records,
        **order.as_dict(),
    }


def load(state: Mapping[str, Any], data: str, order: Order) -> Position:
    """Raises ValueError unless the state was saved for this data in this order."""
    if not isinstance(state, Mapping) or not {"version", "epoch", "position"} <= set(state):
        raise ValueError(f"a state is the dict that state_dict() gives, not {state!r:.80}")
    if state["version"] not in (1, VERSION) or state.get("order_version") != orders.VERSION:
        raise ValueError(
            f"the state has version {state['version']!r} and order version "
            f"{state.get('order_version')!r}, which this fastrec does not know. Upgrade fastrec."
        )
    position = Position(state["epoch"], state["position"])
    if not all(type(number) is int and 0 <= number < 2**62 for number in position):
        raise ValueError(f"the state's epoch and position must be counts, not {tuple(position)}")
    if state.get("data") != data:
        raise ValueError(
            "the state was saved for other data: the files differ in number, order, size or "
            f"content. Use the same files, or {_RESTART}."
        )
    saved = _upgraded(state, order) if state["version"] == 1 else state
    _compare(saved, order, _ORDER_KEYS if position.records else _KEYS_BETWEEN_EPOCHS)
    if state["version"] == 1 and position.records and order.whole_files:
        # No DataWarning: programs that turn those into errors could load this state before.
        warn(
            "this state is of version 1, which does not say whether the files were local or "
            "remote, and their block shuffle depends on that. It resumes exactly unless they have "
            f"moved from one to the other. If they have, {_RESTART}.",
            UserWarning,
        )
    return position


def _upgraded(state: Mapping[str, Any], order: Order) -> dict[str, Any]:
    """Version 1 lacks two keys. It has a world size exactly where ranks have ranges."""
    world_size = state.get("world_size")
    if world_size is None or (world_size == 1 and state.get("order") == "plain"):
        return {**state, "sharing": "interleaved", "world_size": None}
    return {**state, "sharing": "ranges", "whole_files": order.whole_files}


def _compare(saved: Mapping[str, Any], order: Order, keys: list[str]) -> None:
    ours = vars(order)
    differing = [key for key in keys if saved.get(key) != ours[key]]
    if not differing:
        return
    shown = [key for key in differing if None not in (saved.get(key), ours[key])] or differing
    by_storage = {"order", "sharing", "whole_files"}.intersection(differing)
    raise ValueError(
        f"the state was saved with {listing(f'{key}={saved.get(key)!r}' for key in shown)}, but "
        f"this reader has {listing(f'{key}={ours[key]!r}' for key in shown)}, so it cannot go on "
        f"exactly. Use the same options"
        + (" and the same kind of storage (local or remote)" if by_storage else "")
        + f", or {_RESTART}."
    )
