"""The command that reshards, shuffles, compresses and converts files."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import click

from fastrec._base.errors import DamageError
from fastrec._base.options import Options
from fastrec._base.progress import progress
from fastrec._base.text import count, listing, printable
from fastrec._cli.common import json_option, print_json, reading_options
from fastrec._copy.copy import Copied, copy_files
from fastrec._copy.formats import PARQUET_COMPRESSIONS, TFRECORD_COMPRESSIONS
from fastrec._copy.output import Output
from fastrec._engine.catalog import Catalog
from fastrec._files.store import public_name
from fastrec._messages.faults import SKIP_IN_PYTHON
from fastrec._write.shard_files import MOST_SHARDS

_COMPRESSIONS = list(dict.fromkeys(TFRECORD_COMPRESSIONS + PARQUET_COMPRESSIONS))


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.argument("output")
@click.option(
    "--shards",
    type=click.IntRange(1, MOST_SHARDS),
    metavar="N",
    help="Write N files with equal numbers of records.",
)
@click.option("--shuffle", is_flag=True, help="Put all records in a uniformly random order.")
@click.option("--seed", type=click.IntRange(0), metavar="S", help="For --shuffle. By default 0.")
@click.option(
    "--compression",
    type=click.Choice(_COMPRESSIONS, case_sensitive=False),
    help="Of the output. By default what its name ends in, such as .gz, and snappy for Parquet.",
)
@click.option("--force", is_flag=True, help="Replace the file or the shards of that name.")
@click.option("--index", is_flag=True, help="Also write a manifest, so that Readers start at once.")
@reading_options
@json_option
def copy(
    files: Sequence[str],
    output: str,
    shards: int | None,
    shuffle: bool,
    seed: int | None,
    compression: str | None,
    force: bool,
    index: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Reshard, shuffle, compress or inflate FILES, or convert them to or from Parquet.

    OUTPUT may be a URL. It is Parquet if it ends in .parquet. Between TFRecord files,
    records stay byte for byte.
    """
    if seed is not None and not shuffle:
        raise click.UsageError("--seed does nothing without --shuffle.")
    if "-" in files and not os.path.exists("-"):
        raise click.UsageError("copy does not read standard input. Save it to a file first.")
    if index and output.lower().endswith(".parquet"):
        raise click.UsageError("--index is for TFRecord files. Leave it out.")
    seed = (seed or 0) if shuffle else None
    inputs = Catalog.open(files, Options(**reading))
    target = Output(output, shards, inputs, force=force, index=index)
    with _unwinding_on_signals():
        try:
            copied = copy_files(inputs, target, compression, seed, progress)
        except DamageError as error:
            message = str(error).replace(f", and {SKIP_IN_PYTHON} reads past the damage", "")
            raise DamageError(message, **vars(error)) from None
    if as_json:
        print_json(_as_json(copied, target, seed))
    else:
        click.echo(_as_text(copied, target))


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """So that `kill` and a closed terminal leave no drafts behind, as Ctrl-C leaves none."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands.
                    stack.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, lambda received, _: sys.exit(128 + received))
        yield


def _as_json(copied: Copied, target: Output, seed: int | None) -> dict[str, Any]:
    return {
        "records": sum(copied.records),
        "format": copied.format.name,
        "compression": copied.format.compression,
        "seed": seed,
        "files": [
            {"path": public_name(path), "records": records, "bytes": size}
            for path, records, size in zip(target.paths, copied.records, target.sizes, strict=True)
        ],
        "removed": list(map(public_name, target.removed)),
    }


def _as_text(copied: Copied, target: Output) -> str:
    where = printable(public_name(target.paths[0]))
    if len(target.paths) > 1:
        where = f"{count(len(target.paths), 'shard')}, from {where} on"
    size = count(sum(target.sizes), "byte")
    kind = "Parquet" if copied.format.name == "parquet" else "TFRecord"
    text = f"Wrote {count(sum(copied.records), 'record')} ({size} of {kind}) to {where}."
    if target.removed:
        old = listing((printable(public_name(path)) for path in target.removed), limit=3)
        text += f"\nRemoved {count(len(target.removed), 'old file')} of that name: {old}."
    return text
