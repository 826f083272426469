"""Python threads that do jobs which the core hands out."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Job = TypeVar("Job")


class Crew(Generic[Job]):
    """Starts with one thread. Each adds another with its first job, until there are `most`.

    Args:
        next_job: Waits for one. It gives None once `close` has been called.
        waits_for_server: Whether a job may take long to end, so that `stop` must not wait for it.
    """

    def __init__(
        self,
        next_job: Callable[[], Job | None],
        do: Callable[[Job], None],
        close: Callable[[], None],
        most: int,
        *,
        waits_for_server: bool,
    ) -> None:
        self._next_job, self._do, self._close, self._most = next_job, do, close, most
        self._joins, self._process = not waits_for_server, os.getpid()
        self._threads: list[threading.Thread] = []
        self._add_thread()

    def stop(self) -> None:
        """The garbage collector may call it on any thread."""
        if os.getpid() != self._process:  # A thread that stayed with the parent may hold a lock.
            return
        self._close()
        for thread in self._threads if self._joins else ():
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(timeout=1)

    def _add_thread(self) -> None:
        if len(self._threads) < self._most:
            self._threads.append(threading.Thread(target=self._work, name="fastrec", daemon=True))
            self._threads[-1].start()

    def _work(self) -> None:
        if (job := self._next_job()) is not None:
            # At the interpreter's exit, or at a limit on threads, those that there are will do.
            with contextlib.suppress(RuntimeError):
                self._add_thread()
        while job is not None:
            self._do(job)
            job = self._next_job()
