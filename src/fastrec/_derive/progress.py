"""A progress bar, for work that may take long."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(label: str, steps: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds steps. It shows only on a terminal."""
    import click

    hidden = not (sys.stderr and sys.stderr.isatty())
    with click.progressbar(length=steps, label=label, file=sys.stderr, hidden=hidden) as bar:
        yield bar.update
