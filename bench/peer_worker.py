"""Runs one peer for peers.py: saves its first batch, then times it once for each line of input."""

import functools
import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

peer, task = sys.argv[1], json.loads(sys.argv[2])
columns, cores = task["columns"], len(os.sched_getaffinity(0))
warnings.simplefilter("ignore")


def dali(threads: int, use_mmap: bool) -> Iterator[dict[str, Any]]:
    from nvidia.dali import fn, pipeline_def, tfrecord, types

    def feature(column: dict[str, Any]) -> Any:
        if column["raw"]:
            return tfrecord.FixedLenFeature((), tfrecord.string, "")
        kind, zero = (tfrecord.int64, 0) if column["dtype"] == "int64" else (tfrecord.float32, 0.0)
        return tfrecord.FixedLenFeature(column["shape"], kind, zero)

    @pipeline_def(batch_size=task["batch_size"], num_threads=threads, device_id=None)
    def read() -> tuple:
        found = fn.readers.tfrecord(
            path=task["paths"],
            index_path=[path + ".idx" for path in task["paths"]],
            features={column["name"]: feature(column) for column in columns},
            dont_use_mmap=not use_mmap,
        )
        dtypes = {"uint8": types.UINT8, "float32": types.FLOAT}
        return tuple(
            fn.reinterpret(found[c["name"]], dtype=dtypes[c["dtype"]], shape=c["shape"])
            if c["raw"]
            else found[c["name"]]
            for c in columns
        )

    pipeline = read()
    while True:  # Left as DALI's own lists of samples, which spares it a copy.
        yield dict(zip((column["name"] for column in columns), pipeline.run(), strict=True))


def tfrecord_package(workers: int) -> Iterator[dict[str, Any]]:
    import tfrecord.reader
    import torch

    kinds = {c["name"]: "byte" if c["raw"] else c["dtype"].rstrip("3264") for c in columns}
    sequences = columns[0]["sequence"]

    def decode(record: Any) -> dict[str, Any]:
        if sequences:
            return {name: torch.from_numpy(np.stack(steps)) for name, steps in record[1].items()}
        for c in columns:
            if c["raw"]:
                record[c["name"]] = np.frombuffer(record[c["name"]], c["dtype"]).reshape(c["shape"])
        return record

    def pad(records: list[dict[str, Any]]) -> dict[str, Any]:
        return {n: torch.nn.utils.rnn.pad_sequence([r[n] for r in records], True) for n in kinds}

    class Files(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[dict[str, Any]]:
            worker = torch.utils.data.get_worker_info()
            while True:
                for path in task["paths"][worker.id :: workers] if worker else task["paths"]:
                    specs = (
                        {"description": {}, "sequence_description": kinds}
                        if sequences
                        else {"description": kinds}
                    )
                    compression = "gzip" if task["gzip"] else None
                    yield from map(
                        decode,
                        tfrecord.reader.tfrecord_loader(
                            path, None, compression_type=compression, **specs
                        ),
                    )

    yield from torch.utils.data.DataLoader(
        Files(), task["batch_size"], num_workers=workers, collate_fn=pad if sequences else None
    )


def rate(start: Any, seconds: float = 1.0) -> float:
    batches = start()
    for _ in range(6):  # Warms up, and uses up what was prefetched meanwhile.
        next(batches)
    begun, count = time.perf_counter(), 0
    while time.perf_counter() - begun < seconds or count < 8:
        next(batches)
        count += 1
    return count * task["batch_size"] / (time.perf_counter() - begun)


def to_numpy(output: Any) -> np.ndarray:
    return np.stack([np.array(sample) for sample in output]) if peer == "dali" else output.numpy()


if peer == "dali":
    settings = [functools.partial(dali, n, mapped) for n in {1, cores} for mapped in (True, False)]
else:
    settings = [functools.partial(tfrecord_package, workers) for workers in (0, cores)]
best = max(settings, key=lambda start: rate(start, 0.3))
held = best()
np.savez(task["first"], **{name: to_numpy(output) for name, output in next(held).items()})
del held
print("ready", flush=True)
for _ in sys.stdin:
    print(rate(best), flush=True)
