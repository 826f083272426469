"""fastrec against Pillow in a DataLoader and DALI's CPU decoder, in images a second.

DALI gets an environment of its own under build/, and a process of its own (dali_images.py).
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from common import generated, header, in_turns, row, timer
from peer_setup import HERE, python_for, write_text_index

import fastrec
from fastrec._bench.checks import Reference
from fastrec._bench.contenders import Contender, Job, Running, numpy_contender
from fastrec._bench.images import IMAGES, KEY, RATIO, SCALE, STORED
from fastrec._bench.libraries import with_pillow
from fastrec._bench.run import load_tensorflow

CORES = len(os.sched_getaffinity(0))


class PillowImages(torch.utils.data.IterableDataset):
    """Decodes records that are already in memory, without end."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.records = [
            record
            for batch in fastrec.Reader(job.paths, STORED, batch_size=job.batch_size)
            for record in zip(batch[KEY], batch["label"].tolist(), strict=True)
        ]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = torch.utils.data.get_worker_info()
        while True:
            for encoded, label in self.records[worker.id :: worker.num_workers]:
                yield {"image": np.array(with_pillow(self.job, encoded)), "label": label}


def pillow(job: Job) -> Contender:
    loader = torch.utils.data.DataLoader(PillowImages(job), job.batch_size, num_workers=CORES)

    @contextlib.contextmanager
    def start() -> Iterator[Running]:
        held = [iter(loader)]
        try:
            yield Running(  # The workers finish their batches together, so take one of each.
                lambda count: sum(len(next(held[0])["label"]) for _ in range(count * CORES)),
                lambda: {name: output.numpy() for name, output in next(held[0]).items()},
            )
        finally:
            held.clear()  # Stops the workers.

    return Contender("Pillow", "", start)


@contextlib.contextmanager
def dali(job: Job) -> Iterator[Contender]:
    """One pipeline serves all rounds. Between them it fills its short queue, and then rests."""
    for path in job.paths:
        write_text_index(path)
    with tempfile.NamedTemporaryFile(suffix=".npz") as first:
        task = {
            "paths": job.paths,
            "key": KEY,
            "batch_size": job.batch_size,
            "threads": CORES,
            "crop": job.cropped and {"size": job.image_size, "scale": SCALE, "ratio": RATIO},
            "first": first.name,
        }
        command = [python_for("dali"), HERE / "dali_images.py", json.dumps(task)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as worker:

            def take(batches: int) -> int:
                print(batches, file=worker.stdin, flush=True)
                return int(worker.stdout.readline())

            take(0)  # Waits until the first batch is saved.
            running = Running(take, lambda: dict(np.load(first.name)))
            yield Contender("DALI", "", lambda: contextlib.nullcontext(running))


load_tensorflow()  # Quietly. It encodes the images.
header("Workload", "fastrec", "Pillow in a DataLoader", "fastrec is", "DALI", "fastrec is")
for name in sys.argv[1:] or IMAGES:
    with generated(name, 64) as job:
        in_pillow = pillow(job)
        Reference(job).check(in_pillow)
        with dali(job) as in_dali:
            Reference(job).check(in_dali)
            contenders = numpy_contender(job), in_pillow, in_dali
            ours, *peers = in_turns(*(timer(each, 0.5) for each in contenders), rounds=3)
        row(name, f"{ours:,.0f}", *(f"{peer:,.0f} | {ours / peer:.1f}x" for peer in peers))
