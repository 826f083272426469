"""fastrec against DALI's CPU reader and the `tfrecord` package, in records a second.

Each peer gets an environment of its own under build/, and a process of its own (peer_worker.py):
`tfrecord` cannot be imported beside TensorFlow. Neither checks CRCs; fastrec does.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import torch
from common import generated, header, in_turns, row, timer
from peer_setup import HERE, python_for, write_text_index

import fastrec
from fastrec._bench.checks import Reference
from fastrec._bench.contenders import Contender, Job, Running, numpy_contender
from fastrec._bench.workloads import STANDARD
from fastrec._schema.columns import Schema


@contextlib.contextmanager
def running_peer(peer: str, job: Job) -> Iterator[tuple[Callable[[], float], dict]]:
    """Gives a function that times the peer in its best setting, and the peer's first batch."""
    columns = [
        {
            "name": c.name,
            "dtype": c.dtype.name,
            "shape": c.shape,
            "raw": isinstance(c.spec, fastrec.Raw),
            "sequence": c.sequence,
        }
        for c in Schema.of(job.schema).columns
    ]
    with tempfile.NamedTemporaryFile(suffix=".npz") as first:
        task = {
            "paths": job.paths,
            "batch_size": job.batch_size,
            "gzip": job.compression == "gzip",
            "columns": columns,
            "first": first.name,
        }
        command = [python_for(peer), HERE / "peer_worker.py", peer, json.dumps(task)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as worker:

            def measure() -> float:
                print(file=worker.stdin, flush=True)
                return float(worker.stdout.readline())

            worker.stdout.readline()
            yield measure, dict(np.load(first.name))


def in_a_dataloader(job: Job) -> Contender:
    @contextlib.contextmanager
    def start() -> Iterator[Running]:
        batches = iter(
            torch.utils.data.DataLoader(fastrec.torch.Dataset(job.reader()), batch_size=None)
        )
        first = next(iter(job.schema))
        yield Running(lambda count: sum(len(next(batches)[first]) for _ in range(count)), None)

    return Contender("fastrec in a DataLoader", "numpy", start)


def compare(peer: str, job: Job, ours: Contender) -> str:
    with running_peer(peer, job) as (measure, batch):
        Reference(job).check(
            Contender(peer, "", lambda: contextlib.nullcontext(Running(int, lambda: batch)))
        )
        fast, slow = in_turns(timer(ours), measure, rounds=3)
    return f"{slow:,.0f} | {fast / slow:.1f}x"


header("Workload", "DALI", "fastrec is", "`tfrecord` in a DataLoader", "fastrec in a DataLoader is")
for name in sys.argv[1:] or STANDARD:
    with generated(name, 128) as job:
        for path in job.paths if job.compression == "none" else []:
            write_text_index(path)
        dali = (
            "cannot read it | "
            if name in ("sequence", "gzip")
            else compare("dali", job, numpy_contender(job))
        )
        row(name, dali, compare("tfrecord", job, in_a_dataloader(job)))
