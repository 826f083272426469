"""The other processes of a job, as far as a framework or a launcher tells of them."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from fastrec._base.options import EVERYTHING, Shard

# As torchrun, Open MPI, MPICH and srun set them.
_LAUNCHERS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


class Group(NamedTuple):
    """A process group, with its store. None of the functions waits for another process."""

    rank: int
    size: int
    put: Callable[[str, str], object]
    get: Callable[[str], str | bytes | None]
    claim: Callable[[str], bool]  # True for the first process that asks with this key.
    collectives: Callable[[], int] | None = None  # How many this process has begun.


def process_group() -> Group | None:
    torch: Any = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        world = torch.group.WORLD

        def store() -> Any:
            return torch.distributed_c10d._get_default_store()

        return Group(
            world.rank(),
            world.size(),
            lambda key, value: store().set(key, value),
            lambda key: store().get(key) if store().check([key]) else None,
            lambda key: store().add(key, 1) == 1,
            getattr(world, "_get_sequence_number_for_group", None),
        )
    jax: Any = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if jax and jax.client:

        def claim(key: str) -> bool:
            with contextlib.suppress(RuntimeError):
                jax.client.key_value_set(key, "")
                return True
            return False

        return Group(
            jax.process_id,
            jax.num_processes,
            lambda key, value: jax.client.key_value_set(f"{key}/log", value, allow_overwrite=True),
            lambda key: dict(jax.client.key_value_dir_get(key)).get(f"{key}/log"),
            claim,
        )
    return None


def group_to_talk_to() -> Group | None:
    """If there are other processes. A forked child must leave its parent's connection alone."""
    group = None if any(_inherited) else process_group()
    return group if group and group.size > 1 else None


_inherited: list[bool] = []
os.register_at_fork(after_in_child=lambda: _inherited.append(process_group() is not None))


def process_count() -> int:
    if group := process_group():
        return group.size
    counts = (os.environ.get(name, "") for name in _LAUNCHERS)
    return next((int(count) for count in counts if count.isdecimal()), 1)


def shard_of_pass(given: Shard | None, layout: Shard | None) -> Shard:
    """Never goes by this process's rank: the model may be split over ranks."""
    if shard := given or layout:
        return shard
    if (processes := process_count()) > 1:
        raise ValueError(
            f"this job has {processes} processes, and nothing says which records this one is to "
            "read. To share them out, give the Reader shard=(rank, world_size), with the rank and "
            "size of the data-parallel group. For all records in this process, give it "
            "shard=(0, 1), or loop over reader.scan(). Under Lightning, it is enough to pass "
            "fastrec.torch.DataLoader(reader)."
        )
    return EVERYTHING
