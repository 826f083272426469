"""`map` on two threads against one, and against a loop that calls the function itself.

The function compresses each batch with zlib, which releases the GIL.
"""

import time
import zlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

from common import generated, header, in_turns, row

STEPS = 60


def compress(batch: dict[str, Any]) -> int:
    return len(zlib.compress(batch["image"], 1))


def rate(results: Iterable[int]) -> float:
    results = iter(results)
    list(islice(results, 8))
    start = time.perf_counter()
    list(islice(results, STEPS))
    return STEPS / (time.perf_counter() - start)


with generated("image", 64) as job:
    loop, one, two = in_turns(
        lambda: rate(map(compress, job.reader())),
        lambda: rate(job.reader().map(compress)),
        lambda: rate(job.reader().map(compress, threads=2)),
    )
header("In the loop, batches/s", "1 thread", "2 threads", "2 threads / 1")
row(*(f"{each:.1f}" for each in (loop, one, two)), f"{two / one:.2f}x")
