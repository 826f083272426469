"""Arguments and output that the commands share."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from fastrec._base.options import DEFAULT_RECORD_LIMIT, Options
from fastrec._engine.catalog import Catalog
from fastrec._files.standard_input import StandardInput

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command FILES and the options of reading, and passes it a Catalog."""
    return _with_files(command, _open_stored)


def streams_files(command: Callable[..., None]) -> Callable[..., None]:
    """As `reads_files`, for a command that reads them once, so that "-" may be standard input."""
    return _with_files(command, _open_with_input)


def _open_stored(names: Sequence[str], options: Options) -> Catalog:
    if "-" in names and not os.path.lexists("-"):
        raise click.UsageError(
            'this command does not read standard input ("-"). Save it to a file first.'
        )
    return Catalog.open(names, options)


def _open_with_input(names: Sequence[str], options: Options) -> Catalog:
    if "-" not in names:
        return Catalog.open(names, options)
    if names.count("-") > 1:
        raise click.UsageError(
            '"-" is standard input, which can be read only once. A file named "-" is ./-'
        )
    at = names.index("-")
    before, after = (
        Catalog.open(part, options).files if part else [] for part in (names[:at], names[at + 1 :])
    )
    return Catalog([*before, StandardInput.open(options), *after], options)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that become `max_record_bytes` and `storage_options`."""
    storage = click.option(
        "--storage-options", metavar="JSON", callback=_json_object, help="For fsspec."
    )
    limit = click.option(
        "--max-record-bytes",
        type=click.IntRange(1),
        default=DEFAULT_RECORD_LIMIT,
        metavar="N",
        help="A longer record counts as damage. By default 2 GiB.",
    )
    return limit(storage(command))


def _with_files(
    command: Callable[..., None], open_files: Callable[[Sequence[str], Options], Catalog]
) -> Callable[..., None]:
    @click.argument("files", nargs=-1, required=True)
    @click.option(
        "--compression",
        type=click.Choice(["auto", "none", "gzip", "zlib"], case_sensitive=False),
        default="auto",
        help="By default, told from each file's content.",
    )
    @reading_options
    @json_option
    @functools.wraps(command)
    def wrapper(
        files: Sequence[str],
        compression: str,
        max_record_bytes: int,
        storage_options: Any,
        **more: Any,
    ) -> None:
        options = Options(
            compression=compression,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
        )
        with lists_as_arguments():
            opened = open_files(files, options)
        command(opened, **more)

    return wrapper


@contextlib.contextmanager
def lists_as_arguments() -> Iterator[None]:
    """Where an error says to pass ["a", "b"], makes that "a" "b", as a shell takes it."""
    try:
        yield
    except (OSError, ValueError) as error:
        if len(error.args) == 1:
            lists = r'(?m)(?:(?<=pass )|(?<=^  ))\[(".*")\]'
            error.args = (re.sub(lists, lambda m: m[1].replace('", "', '" "'), str(error)),)
        raise


def _json_object(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    with contextlib.suppress(ValueError):
        if text is None or isinstance(value := json.loads(text), dict):
            return text and value
    raise click.BadParameter("must be a JSON object, such as '{\"anon\": true}'")


def print_json(value: Any) -> None:
    click.echo(json.dumps(finite(value), indent=2))


def finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[int] = ()
) -> None:
    """`right` lists the columns to align on the right. The cells must be printable."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = [
            cell.rjust(widths[n]) if n in right else cell.ljust(widths[n])
            for n, cell in enumerate(row)
        ]
        click.secho("  ".join(cells).rstrip(), bold=row is header)
