"""A progress bar, for work that may take long."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(label: str, hidden: bool = False) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done. Shown on a terminal only."""
    import click

    steps, lock = 1000, threading.Lock()
    hidden = hidden or not (sys.stderr and sys.stderr.isatty())
    with click.progressbar(length=steps, label=label, file=sys.stderr, hidden=hidden) as bar:

        def report(share: float) -> None:
            with lock:
                bar.update(max(0, min(int(share * steps), steps) - bar.pos))

        yield report
        report(1)
