"""Looks at the calls that are under way on all threads.

Up to Python 3.12, that is safe only if nothing is freed meanwhile. Freeing a tensor lets another
thread return from the frame that is being read, which crashes the process. Freeing a
`threading.local` inside `_current_frames` deadlocks it.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_SEEN = "<fastrec>"
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def variables_of_calls(is_wanted: Callable[[FrameType], bool]) -> list[dict[str, Any]]:
    """Those of each thread's innermost call that is wanted."""
    found, outdated = [], []
    with _no_collection():
        tops = sys._current_frames()
        # This frame would close a cycle, which keeps the callers' variables, a dropped loop among
        # them, until garbage is collected.
        tops[threading.get_ident()] = sys._getframe(1)
        for top in tops.values():
            if call := next((f for f, _ in traceback.walk_stack(top) if is_wanted(f)), None):
                # f_locals overwrites the values that it gave last time. So a copy stays with the
                # frame, and the one before it is freed only as we return.
                variables = call.f_locals
                found.append(variables.copy())
                outdated.append(found[-1].pop(_SEEN, None))
                variables[_SEEN] = found[-1]
    return found


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    with _lock:
        enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if enabled:
                gc.enable()
