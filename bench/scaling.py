"""Two threads against one, and the share of a pass that cannot run in parallel.

Two things are serial. The loop's own thread wraps each batch in numpy arrays: that is timed on
batches that are ready. And workers take turns to claim a run and to book it: that is timed on runs
of a single record, all of whose cost is counted as serial, so it is an upper bound.
"""

import os
import time
from itertools import islice

from common import UNCOMPRESSED, generated, header, in_turns, row, seconds_of
from cores import speed

from fastrec._api.reader import records_of
from fastrec._bench.contenders import Job
from fastrec._engine.execution import PREFETCH_BYTES, RUN_BYTES, Sequential, Span, in_file_order
from fastrec._schema.columns import NOTHING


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


per_run = seconds_per_run()
header(
    "Workload", "2 threads / 1", "Handing over", "Taking turns, at most", "Bound on the speed-up"
)
for name in UNCOMPRESSED:
    with generated(name) as job:
        one, two, handover = in_turns(
            lambda: speed(job, 1), lambda: speed(job, 2), lambda: seconds_per_handover(job)
        )
        record_bytes = sum(map(os.path.getsize, job.paths)) / job.reader().num_records
        handing_over = handover * one / job.batch_size
        turns = per_run * one * record_bytes / max(RUN_BYTES, record_bytes)
        row(
            name,
            f"{two / one:.2f}x",
            f"{handing_over:.1%}",
            f"{turns:.1%}",
            f"{1 / max(handing_over, turns):.0f}x",
        )
