"""Two threads against one, and the share of a pass that cannot run in parallel.

Two things are serial. The loop's own thread wraps each batch in numpy arrays: that is timed on
batches that are ready. And workers take turns to claim a run and to book it: that is timed on runs
of a single record, all of whose cost is counted as serial, so it is an upper bound. Into
TensorFlow, the loop cannot beat the floor.
"""

import dataclasses
import functools
import os
import time
from itertools import islice

from common import generated, header, in_turns, row, seconds_of, timer

from fastrec._api.reader import records_of
from fastrec._bench.contenders import Job, numpy_contender
from fastrec._bench.run import load_tensorflow
from fastrec._engine.execution import PREFETCH_BYTES, RUN_BYTES, Sequential, Span, in_file_order
from fastrec._schema.columns import NOTHING

CORES = sorted(os.sched_getaffinity(0))
COUNTS = [1 << n for n in range(len(CORES).bit_length())]


def speed(job: Job, threads: int) -> float:
    """With as many cores as threads, so that the loop itself gets no core for free."""
    os.sched_setaffinity(0, CORES[:threads])
    try:
        return timer(numpy_contender(dataclasses.replace(job, threads=threads)), 0.25)()
    finally:
        os.sched_setaffinity(0, CORES)


def seconds_per_handover(job: Job) -> float:
    batches = iter(job.reader(threads=1))
    size = sum(output.nbytes for output in next(batches).values())
    count = max(1, min(PREFETCH_BYTES // 12 // size, 100))  # Too few to wake a worker.
    time.sleep(0.3)
    list(islice(batches, 2))  # Brings the code back into the caches.
    return seconds_of(lambda: [next(batches) and None for _ in range(count)]) / count


def seconds_per_run() -> float:
    with generated("tiny", 4) as job:
        reader = job.reader(threads=1, batch_size=1 << 20)
        source = records_of(reader)
        reading = Sequential(
            [Span(0)], turn_bytes=os.path.getsize(job.paths[0]) * 4 // reader.num_records
        )
        arguments = (source.files.files, NOTHING, source.options, reading)
        seconds = min(
            seconds_of(lambda: list(in_file_order(*arguments, batch_bytes=1 << 30)))
            for _ in range(5)
        )
        return seconds / (reader.num_records / 4)


load_tensorflow()
from fastrec._bench.datasets import floor_contender  # noqa: E402

per_run = seconds_per_run()
header(
    *("Workload", *(f"{count} threads to 1" for count in COUNTS[1:])),
    *("Handing over", "Taking turns", "Cores that it can use", "The same into TensorFlow"),
)
for name in "tiny", "image", "arrays", "floats", "sequence", "tabular", "tokens":
    with generated(name) as job:
        floor, handover, one, *more = in_turns(
            timer(floor_contender(job), 0.1),
            functools.partial(seconds_per_handover, job),
            *(functools.partial(speed, job, count) for count in COUNTS),
        )
        record_bytes = sum(map(os.path.getsize, job.paths)) / job.reader().num_records
    handing_over = handover * one / job.batch_size
    turns = per_run * one * record_bytes / max(RUN_BYTES, record_bytes)
    cores = 1 / max(handing_over, turns)
    shares = f"{handing_over:.1%}", f"{turns:.1%}"
    row(
        name,
        *(f"{rate / one:.1f}x" for rate in more),
        *shares,
        round(cores),
        round(min(cores, floor / one + 1)),
    )
