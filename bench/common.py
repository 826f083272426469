"""What the benchmark scripts share."""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastrec._bench.contenders import Contender, Job, rate
from fastrec._bench.images import IMAGES
from fastrec._bench.run import load_tensorflow, private_cache
from fastrec._bench.workloads import WORKLOADS


@contextlib.contextmanager
def generated(name: str, megabytes: int = 256) -> Iterator[Job]:
    """One of `fastrec bench`'s workloads, in a temporary folder and in the page cache."""
    with tempfile.TemporaryDirectory(prefix="fastrec-bench-") as folder, private_cache(folder):
        yield (WORKLOADS | IMAGES)[name].job(folder, megabytes * 10**6)


def timer(contender: Contender, seconds: float = 0.4) -> Callable[[], float]:
    def measure() -> float:
        with contender.start() as running:
            return rate(running, seconds)

    return measure


def best_tf_data(job: Job) -> Callable[[], float]:
    load_tensorflow()
    from fastrec._bench import datasets

    peers = [peer for peer in datasets.contenders(job) if not peer.ours]
    return timer(max(peers, key=lambda peer: timer(peer, 0.2)()))


def in_turns(*measures: Callable[[], float]) -> list[float]:
    """The median of three. Taking turns spreads a noisy machine's moods over all measures."""
    results = [[measure() for measure in measures] for _ in range(3)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def seconds_of(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def drain(batches: Iterable[Any]) -> int:
    return sum(1 for _ in batches)


def drop_from_page_cache(paths: Iterable[Any]) -> None:
    for path in paths:
        with open(path) as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 3 else 1 if ratio < 100 else 0}f}x"


def row(*cells: object) -> None:
    """Prints a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
