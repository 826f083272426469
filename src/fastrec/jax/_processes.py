"""Which rows of a global array each of JAX's processes supplies, and whether its reader agrees."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax

from fastrec._base.options import EVERYTHING, Shard
from fastrec._base.text import show


class Share(NamedTuple):
    """This process's place in a sharding. Those that hold the same rows have the same `part`."""

    part: int
    parts: int
    processes: int


def shard_for(sharding: jax.sharding.Sharding) -> tuple[int, int]:
    """The `shard=` for a Reader whose batches this process puts into that sharding.

    Processes that hold the same rows, as in model parallelism, get the same rank. Where each has
    rows of its own it is `(jax.process_index(), jax.process_count())`.
    """
    if not isinstance(sharding, jax.sharding.Sharding):
        raise TypeError(
            f"{show(sharding)} is no sharding. Pass jax.sharding.NamedSharding(mesh, spec)."
        )
    return share_of(sharding)[:2]


def share_of(sharding: jax.sharding.Sharding) -> Share:
    """Parts are numbered by their first process, so the order of a mesh's devices is no matter."""
    dimensions = len(getattr(sharding, "spec", ())) or getattr(sharding, "ndim", 1)
    indices: dict[Any, Any] = dict(
        sharding.devices_indices_map((sharding.num_devices,) * dimensions)
    )
    starts: dict[int, set[int]] = {}
    for device, index in indices.items():
        starts.setdefault(device.process_index, set()).add(index[0].start or 0)
    if jax.process_index() not in starts:
        raise ValueError(
            f"JAX's process {jax.process_index()} has no device in this sharding. Read only on "
            "the processes that have one."
        )
    parts = list(dict.fromkeys(frozenset(starts[process]) for process in sorted(starts)))
    if any(len(part) * len(parts) != len(frozenset().union(*parts)) for part in parts):
        raise ValueError(
            "this sharding gives JAX's processes unequal or partly overlapping rows of the batch. "
            "Make the mesh with jax.make_mesh, from the same number of devices of each process."
        )
    return Share(parts.index(frozenset(starts[jax.process_index()])), len(parts), len(starts))


def layout_for(target: Any, shard: Shard | None) -> Shard | None:
    """The shard that a device or sharding calls for. Raises if the Reader's own does not fit."""
    if not isinstance(target, jax.sharding.Sharding):
        return None
    if target.is_fully_addressable:  # The user may join the processes' arrays later.
        return EVERYTHING if target.is_fully_replicated else None
    share = share_of(target)
    # With rows of its own, any part will do. Without a shard, the files may differ instead.
    has_own_rows = share.parts == share.processes and shard and shard[1] % share.parts == 0
    if shard not in (None, EVERYTHING, share[:2]) and not has_own_rows:
        raise ValueError(
            f"this reader has shard={shard}, but JAX's process {jax.process_index()} supplies part "
            f"{share.part} of {share.parts} of each batch, so records would be lost, repeated, or "
            "differ between replicas. Leave shard= out, and the sharding decides."
        )
    return share[:2]
