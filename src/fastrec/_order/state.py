"""A position as a dict that can be stored. docs/formats.md describes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.planner import ORDER_VERSION, Position, is_interleaved, order_name
from fastrec._order.steps import Steps

VERSION = 1


def save(position: Position, files: Catalog, options: Options) -> dict[str, Any]:
    return {
        "version": VERSION,
        "order_version": ORDER_VERSION,
        "data": files.fingerprint,
        "epoch": position.epoch,
        "position": position.place,
        **_order_options(files, options),
        **_range_options(files, options),
    }


def load(state: Mapping[str, Any], files: Catalog, options: Options) -> Position:
    """Raises ValueError unless reading on from the state gives exactly the remaining records."""
    if not isinstance(state, Mapping) or not {"version", "epoch", "position"} <= set(state):
        raise ValueError("this is not a state from Reader.state_dict()")
    if state["version"] != VERSION or state.get("order_version") != ORDER_VERSION:
        raise ValueError(
            f"the state has version {state['version']!r} and order version "
            f"{state.get('order_version')!r}, which this fastrec does not know. Upgrade fastrec."
        )
    position = Position(state["epoch"], state["position"])
    if not all(type(number) is int and 0 <= number < 2**62 for number in position):
        raise ValueError(f"the state's epoch and position must be counts, not {tuple(position)}")
    if state.get("data") != files.fingerprint:
        raise ValueError(
            "the state was saved for other data: the files differ in number, order, size or "
            "content. To go on from the start of its epoch, call set_epoch(state['epoch'])."
        )
    wanted = _order_options(files, options)
    if position.place:  # Between epochs, any split will do.
        wanted |= _range_options(files, options)
    for name, value in wanted.items():
        if state.get(name) != value:
            raise ValueError(
                f"the state was saved with {name}={state.get(name)!r}, but this reader has "
                f"{name}={value!r}, so it cannot go on exactly. Use the same options, or call "
                "set_epoch(state['epoch']) to start that epoch again."
            )
    return _settled(position, files, options)


def _order_options(files: Catalog, options: Options) -> dict[str, Any]:
    order = order_name(files, options)
    return {"order": order} if order == "plain" else {"order": order, "seed": options.seed}


def _range_options(files: Catalog, options: Options) -> dict[str, Any]:
    """What else decides which records have been read, where each rank has a range of its own."""
    if is_interleaved(files, options):
        return {}
    decisive: dict[str, Any] = {"world_size": options.world_size}
    if options.world_size > 1:
        decisive |= {"batch_size": options.batch_size, "drop_remainder": options.drop_remainder}
    if options.shuffle:
        decisive["shuffle_buffer_bytes"] = options.shuffle_buffer_bytes
    return decisive


def _settled(position: Position, files: Catalog, options: Options) -> Position:
    """The same position, or the next epoch's start if no step is left before it."""
    needs_count = is_interleaved(files, options) or options.world_size > 1
    if position.place == 0 or not needs_count:
        return position
    records = files.num_records
    on_a_step = (
        is_interleaved(files, options)
        or Steps.of(records, options).steps_before(position.place) is not None
    )
    if position.place > records or not on_a_step:
        raise ValueError(f"the state's position, {position.place:,}, does not fit these files")
    return (
        position
        if Steps.of(records, options, position.place).total
        else Position(position.epoch + 1)
    )
