"""The options of reading, checked once."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from fastrec import _core
from fastrec._base import validate
from fastrec._base.text import listing, quote, show

Shard: TypeAlias = tuple[int, int]  # A rank, and the world size.

EVERYTHING = (0, 1)
DEFAULT_RECORD_LIMIT = 2**31
DEFAULT_SHUFFLE_BUFFER = 256 << 20
MOST_THREADS = 1024
_MOST_THREADS_UNASKED = 16
_MOST_RANKS_GUESSED = 8  # A machine rarely has more accelerators.


@dataclasses.dataclass(frozen=True)
class Options:
    """See Reader for the meanings."""

    batch_size: int = 32
    drop_remainder: bool = False
    shuffle: bool | Literal["blocks"] = False
    seed: int = 0
    shuffle_buffer_bytes: int = DEFAULT_SHUFFLE_BUFFER
    epochs: int | None = 1
    shard: Shard | None = None
    threads: int | None = None
    compression: str | None = "auto"  # One of four words, once checked.
    check_crc: bool = True
    on_damage: str = "raise"
    on_mismatch: str = "raise"
    max_record_bytes: int = DEFAULT_RECORD_LIMIT
    storage_options: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        put = functools.partial(object.__setattr__, self)
        for name in ("batch_size", "shuffle_buffer_bytes", "max_record_bytes"):
            put(name, validate.integer(name, getattr(self, name), 1))
        for name in ("epochs", "threads"):
            if getattr(self, name) is not None:
                put(name, validate.integer(name, getattr(self, name), 1))
        for name in ("drop_remainder", "check_crc"):
            put(name, validate.flag(name, getattr(self, name)))
        for name in ("on_damage", "on_mismatch"):
            put(name, validate.choice(name, getattr(self, name), "raise", "skip"))
        put("seed", validate.integer("seed", self.seed, None))
        put("compression", compression_name(self.compression, "auto"))
        put("shard", None if self.shard is None else _shard(self.shard))
        if self.shuffle != "blocks":
            if isinstance(self.shuffle, str):
                raise ValueError(
                    f'shuffle must be True, False or "blocks", not {show(self.shuffle)}'
                )
            put("shuffle", validate.flag("shuffle", self.shuffle))
        if self.on_damage == "skip" and not self.check_crc:
            raise ValueError('on_damage="skip" needs check_crc=True, to tell what is damaged')
        if not isinstance(self.storage_options, Mapping | None):
            raise TypeError("storage_options must be a dict")

    def replace(self, **changes: Any) -> Options:
        return dataclasses.replace(self, **changes)

    @property
    def rank(self) -> int:
        return (self.shard or EVERYTHING)[0]

    @property
    def world_size(self) -> int:
        return (self.shard or EVERYTHING)[1]

    def checks(self, *, framing_only: bool = False) -> _core.Checks:
        limit = _core.LARGEST_RECORD if framing_only else self.max_record_bytes
        return _core.Checks(
            self.check_crc, self.on_damage == "skip", framing_only, min(limit, _core.LARGEST_RECORD)
        )

    def skips(self) -> _core.SkipPolicy:
        return _core.SkipPolicy(self.on_damage == "skip", self.on_mismatch == "skip")

    def thread_count(self) -> int:
        """What was asked for, or else this rank's share of the cores that it may use."""
        if self.threads is not None:
            return min(self.threads, MOST_THREADS)
        machine = os.cpu_count() or 1
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
        share = int(min(machine, _cpu_quota()) // _ranks_on_this_machine(self.world_size))
        return max(1, min(allowed, share, _MOST_THREADS_UNASKED))


def compression_name(given: Any, *more: str) -> str:
    """Also takes None and "", which mean no compression to TensorFlow."""
    name = "none" if given is None or given == "" else given
    return validate.choice("compression", name, *more, "none", "gzip", "zlib")


def _shard(given: Any) -> Shard:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"shard must be (rank, world_size), not {show(given)}")
    rank = validate.integer("a shard's rank", given[0])
    world_size = validate.integer("a shard's world_size", given[1], 1)
    if rank >= world_size:
        raise ValueError(f"shard is (rank, world_size) with rank < world_size, not {show(given)}")
    return rank, world_size


def _ranks_on_this_machine(world_size: int) -> int:
    """Going by the launcher, the innermost first. With no sign of others, a rank is alone."""
    get = os.environ.get
    counts = [
        get("LOCAL_WORLD_SIZE", ""),  # torchrun
        get("OMPI_COMM_WORLD_LOCAL_SIZE", ""),
        get("MPI_LOCALNRANKS", ""),  # MPICH and Intel MPI
        _slurm_tasks(get("SLURM_STEP_TASKS_PER_NODE", ""), get("SLURM_NODEID", "")),
        get("SLURM_NTASKS_PER_NODE", ""),
    ]
    for count in counts:
        if count.isdecimal():
            return max(1, int(count))
    # Lightning's launcher and torch.multiprocessing.spawn start several, and do not say how many.
    if "LOCAL_RANK" in os.environ or get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
        return min(world_size, _MOST_RANKS_GUESSED)
    return 1


def _slurm_tasks(per_node: str, node: str) -> str:
    """That node's entry in a list such as "4(x2),1", which stands for 4, 4 and 1."""
    before = int(node) if node.isdecimal() else 0
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", per_node):
        before -= int(nodes or 1)
        if before < 0:
            return str(tasks)
    return ""


@functools.cache
def _cpu_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """The cores' worth of time that our control group and its parents allow."""
    limits = []
    for line in ["0::", "0:cpu:", *_words(membership)]:
        controllers, _, group = line.partition(":")[2].partition(":")
        parts = group.strip("/").split("/")
        for folder in ("/".join(parts[:n]) for n in range(len(parts) + 1)):
            if not controllers:  # Version 2.
                limits.append(_words(f"{root}/{folder}/cpu.max"))
            elif "cpu" in controllers.split(","):
                stem = f"{root}/cpu/{folder}/cpu.cfs"
                limits.append(_words(f"{stem}_quota_us") + _words(f"{stem}_period_us"))
    quotas = [int(w[0]) / int(w[1]) for w in limits if len(w) == 2 and w[0].isdecimal()]
    return min(quotas, default=float("inf"))


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def check_names(given: Iterable[str], function: str, own: str) -> None:
    """For a function that takes a Reader's arguments, and its `own`."""
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := sorted({*given} - {*known}):
        raise TypeError(
            f"{function} has no argument {quote(unknown[0], 60)}. Besides {own} it takes those of "
            f"Reader: {listing(known, limit=len(known))}."
        )
