"""The longest wait of a training loop between two epochs. The accelerator is SIMULATED by sleeps.

The loop sleeps three times as long for a batch as it takes to read one, so reading keeps up.
"""

import statistics
import time

from common import drain, generated, header, row, seconds_of

import fastrec
from fastrec._bench.run import load_tensorflow

EPOCHS = 4  # The first turn of a loop over passes always waits.


def longest_waits(reader: fastrec.Reader, passes: int, step_seconds: float) -> list[float]:
    """For each epoch but the first, among its first batches and the last ones before it."""
    waits, ready = [], time.perf_counter()
    for _ in range(passes):
        for _batch in reader:
            waits.append(time.perf_counter() - ready)
            time.sleep(step_seconds)
            ready = time.perf_counter()
    steps = len(waits) // EPOCHS
    return [max(waits[at - steps // 2 : at + steps // 2]) for at in range(steps, len(waits), steps)]


load_tensorflow()  # It encodes the images.
header("Workload", "shuffle", "Step, ms", "A pass for each epoch, ms", f"`epochs={EPOCHS}`, ms")
for name, megabytes, shuffle in [
    ("image", 256, True),
    ("gzip", 256, "blocks"),
    ("jpeg", 128, True),
]:
    with generated(name, megabytes) as job:
        reader = job.reader(shuffle=shuffle, epochs=1)
        step = 3 * seconds_of(lambda r=reader: drain(r)) / reader.steps_per_epoch
        apart = longest_waits(reader, EPOCHS, step)
        together = longest_waits(job.reader(shuffle=shuffle, epochs=EPOCHS), 1, step)
        cells = (step, statistics.median(apart), statistics.median(together))
        row(name, shuffle, *(f"{1000 * seconds:.1f}" for seconds in cells))
