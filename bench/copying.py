"""`fastrec copy`'s speed and peak memory, on some data and on ten times as much.

Usage: copying.py [WORKLOAD [MEGABYTES]]. Rates are of uncompressed TFRecord bytes, and include
syncing the output. Each copy runs in a new process.
"""

import os
import subprocess
import sys
import tempfile

from common import generated, header, row

COPY = """
import sys, time
from fastrec._cli import main
start = time.perf_counter()
main(["copy", *sys.argv[1:]], standalone_mode=False)
peak = next(int(line.split()[1]) / 1000 for line in open("/proc/self/status") if "VmHWM" in line)
print(time.perf_counter() - start, peak)
"""


def copy(folder: str, *arguments: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    said = subprocess.check_output([sys.executable, "-c", COPY, *arguments], cwd=folder)
    seconds, peak = map(float, said.split()[-2:])
    return seconds, peak


workload = sys.argv[1] if len(sys.argv) > 1 else "tabular"
least = int(sys.argv[2]) if len(sys.argv) > 2 else 200
header(f"Copy of `{workload}`", "MB", "MB/s", "Peak memory, MB")
for megabytes in (least, 10 * least):
    with generated(workload, megabytes) as job, tempfile.TemporaryDirectory() as folder:
        size = sum(map(os.path.getsize, job.paths)) / 1e6
        for name, *arguments in [
            ("Into 8 shards", *job.paths, "out", "--shards", "8"),
            ("To gzip", *job.paths, "in.gz"),
            ("`--shuffle` from gzip", "in.gz", "out", "--shuffle", "--force"),
            ("To Parquet", *job.paths, "table.parquet"),
            ("From Parquet", "table.parquet", "out", "--force"),
        ]:
            seconds, peak = copy(folder, *arguments)
            row(name, f"{size:,.0f}", f"{size / seconds:,.0f}", f"{peak:.0f}")
