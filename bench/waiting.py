"""The share of time spent waiting for input, beside a SIMULATED accelerator: a sleep of 2 ms."""

import functools
import time
from collections.abc import Callable

from common import generated, header, in_turns, row

from fastrec._bench.contenders import Job, numpy_contender
from fastrec._bench.run import load_tensorflow

STEP_SECONDS = 0.002
STEPS = 300


def waiting(next_batch: Callable[[], object]) -> float:
    waited = stepped = 0.0
    for step in range(-50, STEPS):  # The first ones warm up.
        start = time.perf_counter()
        next_batch()
        ready = time.perf_counter()
        time.sleep(STEP_SECONDS)
        if step >= 0:
            waited += ready - start
            stepped += time.perf_counter() - ready
    return waited / (waited + stepped)


def of_numpy(job: Job) -> float:
    with numpy_contender(job).start() as running:
        return waiting(running.batch)


def of_dataset(make: Callable[[], object]) -> float:
    return waiting(iter(make()).__next__)


def of_queue(job: Job, threads: int) -> float:
    build = functools.partial(queues.parse_after_queue, job, "read_up_to", threads)
    with queues.running_graph(build) as running:
        return waiting(lambda: running.take(1))


load_tensorflow()
import fastrec.tf  # noqa: E402
from fastrec._bench import datasets, queues  # noqa: E402

print(f"Simulated: each step is a sleep of {STEP_SECONDS * 1000:g} ms.")
header("Workload", "fastrec", "fastrec.tf.dataset", "Best tf.data", "TFRecordReader")
for name in ("image", "arrays", "tabular"):
    with generated(name) as job:
        pipelines = [
            functools.partial(of_dataset, make) for make in datasets.pipelines(job).values()
        ]
        shares = in_turns(
            functools.partial(of_numpy, job),
            functools.partial(of_dataset, lambda: fastrec.tf.dataset(job.reader()).prefetch(2)),
            min(pipelines, key=lambda measure: measure()),
            min(
                (functools.partial(of_queue, job, n) for n in (1, 2)), key=lambda measure: measure()
            ),
            rounds=3,
        )
        row(name, *(f"{share:.1%}" for share in shares))
