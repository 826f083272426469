"""The cat command."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import NoReturn

import click

from fastrec._cli.common import streams_files
from fastrec._cli.json_records import json_line
from fastrec._engine.catalog import Catalog
from fastrec._engine.skipping import records_from


@click.command()
@streams_files
def cat(files: Catalog, as_json: bool) -> None:
    """Print every record as a line of JSON, with or without --json."""
    with contextlib.closing(records_from(files)) as payloads:
        try:
            for line in map(json_line, payloads):
                try:
                    sys.stdout.write(line)
                except OSError as error:  # Of the output alone: a download's pipe can break too.
                    _give_up(error)
        finally:
            try:
                sys.stdout.flush()  # The records come before any error's message.
            except OSError as error:
                _give_up(error)


def _give_up(error: OSError) -> NoReturn:
    """A reader that has had enough is no failure. Left to click, it would look like damage."""
    with open(os.devnull, "wb") as nowhere:  # For what is still buffered.
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    raise click.exceptions.Exit(0) if isinstance(error, BrokenPipeError) else error
