"""Shuffled reading from an S3 server on this machine, which adds 50 ms to each request."""

import os
import shutil
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import s3fs
from common import drain, header, row, seconds_of
from s3_server import Store, serving

import fastrec
from fastrec._bench.run import private_cache

SCHEMA = {"label": fastrec.Fixed("int64"), "x": fastrec.Raw("uint8", (-1,))}
LABELS = {"label": SCHEMA["label"]}


def write(root: str, name: str, shards: int, records: int, size: int, ending: str = "") -> int:
    """Each shard has one class. Returns the bytes as stored."""
    os.mkdir(folder := f"{root}/{name}")
    rng = np.random.default_rng(0)
    with fastrec.Writer(f"{folder}/a@{shards}{ending}", SCHEMA, index=True) as writer:
        for _ in range(records):
            x = rng.integers(0, 256, (shards, size), np.uint8)
            writer.write_batch({"label": np.arange(shards), "x": x})
    return sum(entry.stat().st_size for entry in os.scandir(folder) if entry.name[0] != ".")


def reader(store: Store, name: str, **options: Any) -> fastrec.Reader:
    options = {"shuffle": True, "batch_size": 256, "storage_options": store.options} | options
    return fastrec.Reader(f"s3://b/{name}", LABELS, **options)


def starts(root: str, store: Store) -> None:
    header("Shards", "Building a Reader: requests", "To the first batch: requests", "MB", "Seconds")
    for shards, note in (100, ""), (1000, ""), (10_000, ""), (1000, ", uploaded afterwards"):
        if note:
            shutil.copytree(f"{root}/start-{shards}", f"{root}/copy")
        else:
            write(root, f"start-{shards}", shards, 16, 2000, ".gz")
        store.take_counts()
        began = time.perf_counter()
        stream = reader(store, "copy" if note else f"start-{shards}", batch_size=32, shard=(0, 8))
        building = store.counts[0]
        next(batches := iter(stream))
        seconds, (requests, size) = time.perf_counter() - began, store.take_counts()
        batches.close()
        row(f"{shards:,}{note}", building, requests, f"{size / 1e6:.1f}", f"{seconds:.1f}")


def fetched(store: Store, name: str, ranks: int, step: int = 0, **options: Any) -> int:
    def run(rank: int) -> int:
        stream = reader(store, name, batch_size=1536 // ranks, shard=(rank, ranks), **options)
        stream.seek(step)
        return sum(len(batch["label"]) for batch in stream)

    store.take_counts()
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(run, range(ranks)))
    return store.take_counts()[1]


def downloads(store: Store, name: str) -> None:
    """With no reading of records."""
    fs = s3fs.S3FileSystem(**store.options, config_kwargs={"max_pool_connections": 64})
    fs.invalidate_cache()
    ranges = [
        (path, at, at + (4 << 20))
        for path, info in fs.glob(f"b/{name}/a*", detail=True).items()
        for at in range(0, info["size"], 4 << 20)
    ]
    fs.cat_ranges(*map(list, zip(*ranges, strict=True)), batch_size=64)


def epochs(root: str, store: Store) -> None:
    sets = {
        "plain": (256, 480, 3000, ""),
        "gzip": (256, 480, 3000, ".gz"),
        "large": (256, 6, 110_000, ""),
    }
    header(
        "256 shards",
        "MB",
        "Fetched by 1, 3, 8 and 64 ranks",
        "After a resume at 90%",
        "Classes in a batch",
        "MB/s",
        "To plain downloads",
    )
    for name, shape in sets.items():
        size = write(root, name, *shape)
        shares = [f"{fetched(store, name, ranks) / size:.2f}" for ranks in (1, 3, 8, 64)]
        (stream := reader(store, name, batch_size=16)).seek(stream.steps_per_epoch * 9 // 10)
        store.take_counts()
        drain(stream)
        resumed = store.take_counts()[1] / size
        classes = np.mean([len(set(b["label"].tolist())) for b in islice(reader(store, name), 4)])
        timings = [
            (
                seconds_of(lambda n=name: drain(reader(store, n))),
                seconds_of(lambda n=name: downloads(store, n)),
            )
            for _ in range(3)
        ]
        ours, plain = np.median(timings, axis=0)
        row(
            name,
            f"{size / 1e6:.0f}",
            ", ".join(shares),
            f"{resumed:.2f}",
            f"{classes:.0f}",
            f"{size / 1e6 / ours:.0f}",
            f"{plain / ours:.2f}x",
        )


warnings.simplefilter("ignore", fastrec.DataWarning)
with tempfile.TemporaryDirectory() as root, private_cache(root), serving(root, 0.05) as store:
    starts(root, store)
    epochs(root, store)
