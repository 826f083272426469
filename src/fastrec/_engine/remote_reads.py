"""The threads that fetch single records, or values, of remote files for the core."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from fastrec import _core
from fastrec._base.options import Options
from fastrec._engine.crew import Crew
from fastrec._files.file import File
from fastrec._files.pipe_writer import PipeFaults
from fastrec._files.store import MOST_REQUESTS


class RemoteReads:
    """For one pass. `options` has those of each file's Reader. Closes when it is dropped."""

    def __init__(
        self, files: Sequence[File], options: Sequence[Options], faults: PipeFaults
    ) -> None:
        self.native = reads = _core.RemoteReads()

        def fetch(request: _core.Request) -> None:
            (number, offset, size), data = request.extent, b""
            try:
                data = files[number].read(offset, offset + size, options[number])
            except Exception as error:
                faults.errors[number] = error
            finally:
                reads.finish(request, data)

        crew = Crew(reads.next, fetch, reads.close, MOST_REQUESTS, waits_for_server=True)
        self.close = weakref.finalize(self, crew.stop)
