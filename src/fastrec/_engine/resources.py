"""What a pass lends to the range reader or the shuffle buffer of one of its sources."""

from __future__ import annotations

from typing import NamedTuple

from fastrec import _core
from fastrec._files.pipe_writer import PipeFaults


class Resources(NamedTuple):
    first_file: int  # The number that the source's first file has in the core.
    sharers: int  # How many sources share the threads, and the memory for reading ahead.
    threads: int
    pool: _core.Pool
    changes: _core.ChangeLog
    faults: PipeFaults
