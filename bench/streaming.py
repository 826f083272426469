"""Speed and peak memory of the commands that stream, on some data and on ten times as much."""

import os
import subprocess
import sys

from common import generated, header, row

# The command reports on itself: a child's ru_maxrss would start at its parent's.
COMMAND = """
import sys, time
from fastrec._cli import main
start = time.perf_counter()
main(sys.argv[1:], standalone_mode=False)
peak = next(int(line.split()[1]) / 1000 for line in open("/proc/self/status") if "VmHWM" in line)
print(time.perf_counter() - start, peak, file=sys.stderr)
"""


def measure(label: str, records: int, *arguments: str, source: str = os.devnull) -> None:
    """Runs `fastrec ARGUMENTS < source` in a new process, and prints its row."""
    with open(source, "rb") as stdin:
        done = subprocess.run(
            [sys.executable, "-c", COMMAND, *arguments],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=True,
        )
    seconds, peak = map(float, done.stderr.split()[-2:])
    row(label, f"{records / seconds:,.0f}", f"{peak:.0f} MB")


def joined(paths: list[str]) -> str:
    target = os.path.join(os.path.dirname(paths[0]), "joined")
    with open(target, "wb") as file:
        subprocess.run(["cat", *paths], stdout=file, check=True)
    return target


header("Command", "Records a second", "Peak memory")
for name in ("tabular", "image"):
    for megabytes in (20, 200):
        with generated(name, megabytes) as job:
            records, data = job.reader().num_records, f"{megabytes:,} MB of `{name}`"
            measure(f"`cat` of {data}", records, "cat", *job.paths)
            measure(f"`cat -` of {data}", records, "cat", "-", source=joined(list(job.paths)))
