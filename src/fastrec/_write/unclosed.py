"""Fails the process if it ends with a Writer that was never closed."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading

from fastrec import _core
from fastrec._base.text import printable

_ids = itertools.count()


class Unclosed:
    """An error that ends the process with status 1, unless it is cleared first.

    It outlives this object, and applies only to a process that has called `set`.
    """

    def __init__(self, path: str) -> None:
        self.message = (
            f"{printable(path)} was not written, because its Writer was never closed. Use it in a "
            "`with` block, or call close(), or discard() if you want no file."
        )
        self._id = next(_ids)

    def set(self) -> None:
        _core.add_exit_error(self._id, f"fastrec: {self.message}")
        _watch_multiprocessing(os.getpid())

    def clear(self) -> None:
        _core.remove_exit_error(self._id)


@functools.cache  # Once for each process.
def _watch_multiprocessing(process: int) -> None:
    """Its forked children leave through `os._exit`, which only its own finalizers precede."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _exit_if_unclosed, exitpriority=-sys.maxsize)


def _exit_if_unclosed() -> None:
    if sys.exc_info()[0] and not isinstance(sys.exc_info()[1], SystemExit):
        return  # The process is failing already, and has yet to print its traceback.
    for thread in threading.enumerate():  # They may still be writing.
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    sys.stdout.flush()
    _core.exit_if_errors()
