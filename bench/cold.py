"""One epoch with nothing in the page cache, in MB/s. Indexes are built beforehand."""

import functools
import os
from collections.abc import Callable

from common import drain, drop_from_page_cache, generated, header, in_turns, row, seconds_of, timer

from fastrec._bench.contenders import Job
from fastrec._bench.run import load_tensorflow

MEGABYTES, NAMES = 500, ["tabular", "image"]


def cold(job: Job, read: Callable[[], object]) -> float:
    drop_from_page_cache(job.paths)
    return sum(map(os.path.getsize, job.paths)) / 1e6 / seconds_of(read)


def ours(job: Job, shuffle: object) -> float:
    with job.reader(shuffle=shuffle, epochs=1) as reader:  # Mapped pages would stay in the cache.
        assert reader.num_records
        return cold(job, lambda: drain(reader))


def theirs(job: Job, contender: object) -> float:
    steps = job.reader().steps_per_epoch
    with contender.start() as running:
        return cold(job, lambda: running.take(steps))


load_tensorflow()
from fastrec._bench import datasets  # noqa: E402

header(
    "Workload",
    "In order",
    'shuffle="blocks"',
    "shuffle=True",
    "Best tf.data, in order",
    "shuffle=True is",
)
for name in NAMES:
    with generated(name, MEGABYTES) as job:
        peers = [contender for contender in datasets.contenders(job) if not contender.ours]
        for peer in peers:
            timer(peer, 0.01)()  # Traces its graph.
        best = max(peers, key=functools.partial(theirs, job))
        measures = [functools.partial(ours, job, shuffle) for shuffle in (False, "blocks", True)]
        speeds = in_turns(*measures, functools.partial(theirs, job, best))
        row(name, *(f"{speed:,.0f}" for speed in speeds), f"{speeds[2] / speeds[3]:.2f}x")
