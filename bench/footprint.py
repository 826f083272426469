"""Memory, the time to import, and the time to resume. Each is measured in a new process."""

import json
import statistics
import subprocess
import sys

from common import generated, row

MEMORY = """
import sys, time, fastrec
from fastrec._bench.workloads import WORKLOADS
for step, _ in enumerate(fastrec.Reader(sys.argv[1:], WORKLOADS["image"].schema, batch_size=256)):
    time.sleep(0.2 if step % 300 == 0 else 0)  # Lets the prefetch fill up.
print(next(int(line.split()[1]) / 1000 for line in open("/proc/self/status") if "VmHWM" in line))
"""

IMPORT = """
import time, numpy
start = time.perf_counter()
import fastrec
print(1000 * (time.perf_counter() - start))
"""

RESUME = """
import json, sys, time, fastrec
start = time.perf_counter()
schema = {"values": fastrec.Fixed("int64", 3)}
reader = fastrec.Reader(sys.argv[2:], schema, batch_size=1024, shuffle=True)
reader.load_state_dict(json.loads(sys.argv[1]))
next(iter(reader))
print(1000 * (time.perf_counter() - start))
"""


def median_of(code: str, *arguments: str) -> float:
    command = [sys.executable, "-c", code, *arguments]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(5))


row("`import fastrec`, after numpy", f"{median_of(IMPORT):.0f} ms")
for megabytes in (256, 2560):
    with generated("image", megabytes) as job:
        row(
            f"Peak memory on {megabytes:,} MB of `image`", f"{median_of(MEMORY, *job.paths):.0f} MB"
        )
with generated("tiny", 371) as job:
    reader = job.reader(shuffle=True)
    reader.seek(reader.steps_per_epoch // 2)
    milliseconds = median_of(RESUME, json.dumps(reader.state_dict()), *job.paths)
    row(
        f"Resuming amid {reader.num_records:,} shuffled records, to the first batch",
        f"{milliseconds:.0f} ms",
    )
