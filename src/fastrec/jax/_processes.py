"""Which rows of a global array each of JAX's processes supplies, and whether its reader agrees."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax

from fastrec._base.errors import warn
from fastrec._base.text import count, show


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


def check_shard(shard: tuple[int, int], share: Share) -> None:
    """For a global array. Only warns where the processes' files may make up for the shard."""
    wanted = share[:2]
    if shard == wanted:
        return
    if share.parts == share.processes == jax.process_count():
        cure = "Give the Reader shard=(jax.process_index(), jax.process_count())"
    else:
        cure = "Give the Reader shard=fastrec.jax.shard_for(sharding)"
    cure += f", which is {wanted} here."
    if share.parts == 1:
        cure = "Shard the first dimension over the processes, or leave out the Reader's shard=."
    if shard[1] == share.processes > share.parts:
        raise ValueError(
            f"shard={shard} gives each of JAX's {share.processes} processes other records, but the "
            f"sharding cuts the batch into {count(share.parts, 'part')} among them, so processes "
            f"would hold different replicas of the same rows. {cure}"
        )
    if shard[1] == 1:
        warn(
            f"this reader is not sharded, but JAX joins the batches of {share.parts} processes. "
            f"Unless each reads other files, every record comes {share.parts} times. {cure}"
        )
    else:
        warn(
            f"this reader has shard={shard}, but JAX's process {jax.process_index()} supplies part "
            f"{share.part} of {share.parts} of each batch, so records may be lost or repeated. "
            + cure
        )


def check_local_shard(shard: tuple[int, int], target: Any) -> None:
    """For arrays that stay in their process, which pmap or the user may join later."""
    if shard[1] > 1 or getattr(target, "is_fully_replicated", False):
        return
    if target is None and not jax.distributed.is_initialized():
        return  # Counting the processes would start JAX, and it could not be initialised then.
    if jax.process_count() > 1:
        warn(
            f"this reader is not sharded, so with the same files each of JAX's "
            f"{jax.process_count()} processes gets every record. Give the Reader "
            "shard=(jax.process_index(), jax.process_count()). If that is what you want, say so "
            "with a replicated sharding, such as jax.sharding.SingleDeviceSharding(device)."
        )
