"""Checks the contenders, times them in turns, and works out the ratios."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

import fastrec
from fastrec import _core
from fastrec._base.options import Options
from fastrec._bench import libraries
from fastrec._bench.checks import Reference
from fastrec._bench.contenders import (
    GROUPS,
    Contender,
    Job,
    ceiling_contenders,
    numpy_contender,
    rate,
)

_FINALISTS = 2  # Of the tf.data pipelines. A trial is too short to tell close ones apart.


def load_tensorflow() -> Any:
    """The module, with its notices turned off, or None if it is not installed."""
    if importlib.util.find_spec("tensorflow") is None:
        return None
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    return tf


@contextlib.contextmanager
def private_cache(folder: str) -> Iterator[None]:
    """Keeps the indexes of throwaway data out of the user's cache."""
    with mock.patch.dict(os.environ, FASTREC_CACHE_DIR=os.path.join(folder, ".cache")):
        yield


def machine() -> dict[str, Any]:
    tf = load_tensorflow()
    cpu = platform.processor() or platform.machine()
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as lines:
            cpu = next(
                (line.partition(":")[2].strip() for line in lines if "model name" in line), cpu
            )
    return {
        "cpu": cpu,
        "cores": Options().thread_count(),
        "kernels": _core.KERNELS,
        "python": platform.python_version(),
        "fastrec": fastrec.__version__,
        "tensorflow": tf and tf.__version__,
    }


def measure(
    job: Job,
    *,
    groups: Collection[str] = GROUPS,
    seconds: float = 0.5,
    rounds: int = 3,
    on_progress: Callable[[float], None] = lambda share: None,
) -> dict[str, Any]:
    reader = job.reader(shuffle=False, epochs=1)
    for _ in reader:  # Also warms the page cache.
        pass
    records, size = reader.stats.records, reader.stats.bytes
    if records == 0:
        raise ValueError("the files hold no records")
    entrants = [numpy_contender(job)]
    if job.image_size:  # Reading is too small a part of decoding images to be its ceiling.
        entrants += libraries.contenders(job)
    else:
        entrants += ceiling_contenders(job, records)
    if load_tensorflow():
        from fastrec._bench import datasets, queues

        entrants += datasets.contenders(job)
        if not job.image_size:
            entrants.append(datasets.floor_contender(job))
            entrants += queues.contenders(job)
    entrants = sorted(
        (c for c in entrants if c.group in groups), key=lambda c: GROUPS.index(c.group)
    )

    reference = Reference(job)
    for done, contender in enumerate(entrants):
        reference.check(contender)
        on_progress(0.1 * done / len(entrants))
    del reference

    finalists = _finalists(entrants, seconds / 2)
    rates: dict[Contender, list[float]] = defaultdict(list)
    for done, contender in enumerate(finalists * rounds):
        on_progress(0.3 + 0.7 * done / (len(finalists) * rounds))
        rates[contender].append(_time(contender, seconds))
    return {
        "records": records,
        "bytes": size,
        "files": len(job.paths),
        "batch_size": job.batch_size,
        "shuffle": job.shuffle,
        "results": _results(rates, size / records),
    }


def _time(contender: Contender, seconds: float) -> float:
    with contender.start() as running:
        return rate(running, seconds)


def _finalists(entrants: list[Contender], seconds: float) -> list[Contender]:
    variants: dict[str, list[Contender]] = defaultdict(list)
    for contender in entrants:
        variants[contender.name].append(contender)
    finalists = []
    for name, group in variants.items():
        if len(group) > 1:
            group.sort(key=lambda contender: _time(contender, seconds), reverse=True)
        finalists += group[: _FINALISTS if name == "tf.data" else 1]
    return finalists


def _results(rates: dict[Contender, list[float]], record_bytes: float) -> list[dict[str, Any]]:
    medians = {contender: statistics.median(each) for contender, each in rates.items()}
    best: dict[str, Contender] = {}
    for contender, median in medians.items():
        if median > medians.get(best.get(contender.name), 0):  # type: ignore[arg-type]
            best[contender.name] = contender
    baseline = medians[best["tf.data"]] if "tf.data" in best else None
    return [
        {
            "contender": name,
            "variant": contender.variant,
            "records_per_second": medians[contender],
            "mb_per_second": medians[contender] * record_bytes / 1e6,
            "ratio": baseline and medians[contender] / baseline,
            "spread": (max(rates[contender]) - min(rates[contender])) / medians[contender],
            "rounds": rates[contender],
        }
        for name, contender in best.items()
    ]
