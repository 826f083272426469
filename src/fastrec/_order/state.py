"""A position as a dict that can be stored. docs/dev/formats.md describes it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fastrec._base.errors import warn
from fastrec._base.text import listing, show
from fastrec._order import order as orders
from fastrec._order.order import Order, Position

VERSION = 2
PLANNED_VERSION = 3  # Of selections, packs, buckets, windows and mixes.
_ORDER_KEYS = [field.name for field in dataclasses.fields(Order)]
_KEYS_BETWEEN_EPOCHS = ["order", "seed"]  # There, ranks may split the next epoch in any way.
_SHARING_KEYS = {*_ORDER_KEYS, "skips_over_bytes"} - set(_KEYS_BETWEEN_EPOCHS)
_STREAMS = {
    None: "a Reader of all its records",
    "selection": "a Reader made by select or split",
    "pack": "a packed stream",
    "bucket": "a bucketed stream",
    "windows": "a stream of windows",
    "mix": "a mix",
}
_CURES = {
    "selection": "Select the same records, or split with the same fractions and seed",
    "skips_over_bytes": "A record that is skipped for its size takes less room in the shuffle "
    "buffer, so use that as max_record_bytes",
    "margins": "They are the offsets that reach furthest back and ahead, so keep those",
    "lengths": "The records' lengths differ, so use the same specs, and skip the same records",
}
_RESTART = "call set_epoch with the saved epoch in place of loading, to start that epoch again"


def save(
    position: Position, data: str, facts: Mapping[str, Any], places: Sequence[Position]
) -> dict[str, Any]:
    """`data` is the files' fingerprint, and `places` has the position of each source of a mix."""
    has_lanes = any(each["order"] == "lanes" for each in sources_in(facts))
    state = {
        "version": PLANNED_VERSION if facts["stream"] else VERSION,
        "order_version": orders.VERSION if has_lanes else 1,
        "data": data,
        "epoch": position.epoch,
        "position": position.records,
        **_given(facts),
    }
    if places:
        state["sources"] = [
            {**_given(source), "epoch": epoch, "position": row}
            for source, (epoch, row) in zip(facts["sources"], places, strict=True)
        ]
    return state


def load(
    state: Mapping[str, Any], data: str, facts: Mapping[str, Any]
) -> tuple[Position, list[Position]]:
    """Undoes `save`. Raises ValueError unless the state was saved for this data and these facts."""
    position = _position_in(checked(state), facts["stream"])
    if "sources" in facts:
        return position, _places_in(state, facts)
    _compare_data(state, data)
    saved = _upgraded(state, facts) if state["version"] == 1 else state
    keys = [key for key in _keys_of(facts) if position.records or key not in _SHARING_KEYS]
    _compare(saved, facts, keys)
    if state["version"] == 1 and position.records and facts.get("whole_files"):
        # No DataWarning: programs that turn those into errors could load this state before.
        warn(
            "this state is of version 1, which does not say whether the files were local or "
            "remote, and their block shuffle depends on that. It resumes exactly unless they have "
            f"moved from one to the other. If they have, {_RESTART}.",
            UserWarning,
        )
    return position, []


def sources_in(state: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """What a state says of each Reader that its rows are made from. `load` will check it."""
    sources = state.get("sources", [state])
    listed = sources if isinstance(sources, list | tuple) else ()
    return [each for each in listed if isinstance(each, Mapping)]


def _places_in(state: Mapping[str, Any], facts: Mapping[str, Any]) -> list[Position]:
    saved, sources = state.get("sources"), facts["sources"]
    if not isinstance(saved, list | tuple) or len(saved) != len(sources) or state["epoch"]:
        raise ValueError(
            f"the state was saved for other sources, with weights={state.get('weights')!r:.200}. "
            f"This mix has {len(sources)}. Mix the same streams, in the same order, or call "
            "continue_from(state)."
        )
    _compare(
        {"weights": list(state.get("weights", ()))},
        facts,
        ["weights"],
        "this mix",
        ", or call continue_from(state)",
    )
    for number, (theirs, ours) in enumerate(zip(saved, sources, strict=True)):
        if _named_apart(theirs, ours):
            raise ValueError(
                f"source {number} was {show(theirs['name'])}, and is now {show(ours['name'])}. "
                "Mix the same streams, in the same order, or call continue_from(state)."
            )
        _compare_data(theirs, ours["data"], f" in source {number}", "")
        _compare(theirs, ours, _keys_of(ours), f"source {number}", "")
    _compare(state, facts, ["batch_size", "seed"], "this mix", "")
    return [_counts(source) for source in saved]


def match_sources(
    state: Mapping[str, Any], facts: Mapping[str, Any]
) -> tuple[list[Any], list[Any]]:
    """For each source of a mix with these facts, its entry in another mix's state or None. Also
    the entries that are left. A source is known by its name, or else by its data and order."""
    left = [*state.get("sources", ()), *state.get("absent", ())]
    found: list[Any] = [None] * len(facts["sources"])
    for has_match in _same_name, _same_rows, _same_data:
        for number, ours in enumerate(facts["sources"]):
            if found[number] is None:
                at = next((at for at, theirs in enumerate(left) if has_match(theirs, ours)), None)
                found[number] = None if at is None else left.pop(at)
    return found, left


def continued(state: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    """The state of a mix with these facts, whose sources stand where they do in another's."""
    position = _position_in(checked(state), "mix")
    found, left = match_sources(state, facts)
    sources = []
    for number, (theirs, ours) in enumerate(zip(found, facts["sources"], strict=True)):
        subject = f"source {show(ours['name'] or number)}"
        if theirs is not None:
            anew = ", or give it another name to start it anew"
            _compare_data(theirs, ours["data"], f" in {subject}", anew)
            within = _counts(theirs).records
            keys = [key for key in _keys_of(ours) if within or key not in _SHARING_KEYS]
            _compare(theirs, ours, keys, subject, anew)
            if within and ours["sharing"] == "ranges" and ours["world_size"] > 1:
                raise ValueError(
                    f"each rank reads its own range of {subject}, and other weights would move "
                    "those ranges, so records would be lost and repeated. Shuffle it, "
                    "under another name, or mix an uncompressed local reader.cache(folder)."
                )
        sources.append(_counts(theirs) if theirs else Position())
    return save(position, "", {**facts, "continued": True, "absent": left or None}, sources)


def _same_name(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    return ours["name"] is not None and theirs.get("name") == ours["name"]


def _named_apart(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    return bool(theirs.get("name") and ours["name"]) and theirs["name"] != ours["name"]


def _same_data(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    return not theirs.get("name") and theirs.get("data") == ours["data"]


def _same_rows(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    return not _named_apart(theirs, ours) and all(
        theirs.get(key) == ours.get(key) for key in _keys_of(ours) if key not in _SHARING_KEYS
    )


def _keys_of(facts: Mapping[str, Any]) -> list[str]:
    """Those to compare. The others are adopted, or only help to explain a difference."""
    keys = {**dict.fromkeys(_ORDER_KEYS), **facts}
    return [key for key in keys if key not in ("split_by", "name", "sharers")]


def require_same_order(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    """For steps that are counted on from a state. Loading checks less at an epoch's start."""
    _compare(saved, ours, [*_ORDER_KEYS, "skips_over_bytes"])


def _given(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if value is not None}


def checked(state: Any) -> Mapping[str, Any]:
    if not isinstance(state, Mapping) or not {"version", "epoch", "position"} <= set(state):
        cure = ". Call json.loads on it first." if isinstance(state, str | bytes) else ""
        raise ValueError(f"a state is the dict that state_dict() gives, not {state!r:.80}{cure}")
    return state


def _position_in(state: Mapping[str, Any], stream: str | None) -> Position:
    known = state["version"] in (1, VERSION, PLANNED_VERSION)
    if not known or state.get("order_version") not in (1, orders.VERSION):
        raise ValueError(
            f"the state has version {show(state['version'])} and order version "
            f"{show(state.get('order_version'))}, which this fastrec does not know. "
            "Upgrade fastrec."
        )
    saved = state.get("stream", "") if state["version"] == PLANNED_VERSION else None
    if saved != stream:
        raise ValueError(
            f"the state is that of {_STREAMS.get(saved, 'a stream of an unknown kind')}, but this "
            f"is {_STREAMS[stream]}. Save and load on the stream that you loop over."
        )
    return _counts(state)


def _counts(state: Mapping[str, Any]) -> Position:
    position = Position(state.get("epoch", -1), state.get("position", -1))
    if not all(type(number) is int and 0 <= number < 2**62 for number in position):
        raise ValueError(f"the state's epoch and position must be counts, not {tuple(position)}")
    return position


def _compare_data(
    state: Mapping[str, Any], data: str, where: str = "", otherwise: str = f", or {_RESTART}"
) -> None:
    if state.get("data") != data:
        raise ValueError(
            f"the state was saved for other data{where}: the files differ in number, order, size "
            f"or content. Use the same files{otherwise}."
        )


def _upgraded(state: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 lacks three keys. It has a world size exactly where ranks have ranges."""
    state = {key: facts.get(key) for key in ("whole_files", "skips_over_bytes")} | dict(state)
    world_size = state.get("world_size")
    if world_size is None or (world_size == 1 and state.get("order") == "plain"):
        return {**state, "sharing": "interleaved", "world_size": None}
    return {**state, "sharing": "ranges"}


def _compare(
    saved: Mapping[str, Any],
    ours: Mapping[str, Any],
    keys: list[str],
    subject: str = "this reader",
    otherwise: str = f", or {_RESTART}",
) -> None:
    differing = [key for key in keys if saved.get(key) != ours.get(key)]
    if not differing:
        return
    if len(differing) > 1 and "lengths" in differing:  # They follow from the rest.
        differing.remove("lengths")
    shown = [key for key in differing if None not in (saved.get(key), ours.get(key))] or differing
    cure = _CURES.get(shown[0], "Use the same options")
    if "selection" in differing and ours.get("split_by") and not saved.get("split_by"):
        cure = 'If it is from a split of fastrec 0.2, pass by="position" to split'
    if {"order", "sharing", "whole_files"}.intersection(differing):
        cure += " and the same kind of storage (local or remote)"
    theirs, own = (listing(f"{k}={side.get(k)!r:.200}" for k in shown) for side in (saved, ours))
    raise ValueError(
        f"the state was saved with {theirs}, but {subject} has {own}, so it cannot go on exactly. "
        f"{cure}{otherwise}."
    )
