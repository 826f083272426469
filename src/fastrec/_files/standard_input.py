"""Standard input as a File, for the commands that go over their files once."""

from __future__ import annotations

import select
import sys
from collections.abc import Iterator
from typing import IO

from fastrec._base.errors import FormatError
from fastrec._base.options import Options
from fastrec._files.file import File
from fastrec._files.sniff import HEAD_BYTES, sniff
from fastrec._files.store import Stat

_BLOCK_BYTES = 256 << 10


class StandardInput(File):
    """Only its first bytes are kept: `size` and `read` know no others. `blocks` gives them all."""

    _head: bytes
    _rest: IO[bytes] | None  # Until `blocks` takes it.

    @classmethod
    def open(cls, options: Options) -> StandardInput:
        if sys.stdin is None or sys.stdin.isatty():
            raise ValueError(
                f'"-" is standard input, which is {"a terminal" if sys.stdin else "closed"}. Pipe '
                'records into the command, or name a file. A file named "-" is ./-'
            )
        # Unbuffered, since Python aborts if it exits while a thread waits in a buffered read.
        stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        head = b""
        while len(head) < HEAD_BYTES and (more := _read(stream, HEAD_BYTES - len(head))):
            head += more
        file = cls("/dev/stdin", Stat(len(head), ""), sniff(head, options.compression), 0, False)
        file._head, file._rest = head, stream
        return file

    def blocks(self) -> Iterator[bytes]:
        stream, self._rest = self._rest, None
        if stream is None:
            raise ValueError("standard input cannot be read a second time. Save it to a file.")
        yield self._head
        yield from iter(lambda: _read(stream, _BLOCK_BYTES), b"")

    def read(self, begin: int, end: int, options: Options) -> bytes:
        return self._head[begin:end]

    @property
    def name(self) -> str:
        return "standard input"

    @property
    def has_path(self) -> bool:
        return False

    def check_format(self) -> None:
        """Without the advice to read an archive in place, which takes a name."""
        if objection := self.format.objection:
            raise FormatError(f"{self.name} {objection}", path=self.name, record=0, offset=0)


def _read(stream: IO[bytes], most: int) -> bytes:
    """Empty only at the end, even if whoever made the pipe has left it non-blocking."""
    while True:
        data: bytes | None = stream.read(most)
        if data is not None:
            return data
        select.select([stream], [], [])
