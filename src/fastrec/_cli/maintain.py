"""Commands that check, mend and index files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

import click

from fastrec._api.verify import FileVerification, Verification, verify_file
from fastrec._base.errors import DamageError
from fastrec._base.options import Options
from fastrec._base.progress import progress
from fastrec._base.text import count, printable
from fastrec._cli.common import print_json, reads_files, streams_files
from fastrec._copy.output import on_disk
from fastrec._copy.partitions import refuse_partitioned_records
from fastrec._engine import indexes
from fastrec._engine.catalog import Catalog
from fastrec._engine.describing import counting_specs, index_beside
from fastrec._engine.sharing import for_each_file
from fastrec._engine.value_indexes import value_indexes_of
from fastrec._files import index_cache, manifest
from fastrec._files.file import File
from fastrec._files.manifest import Described
from fastrec._messages.faults import SKIP_IN_PYTHON
from fastrec._write.writer import COMPRESSION_BY_SUFFIX, Writer, keep_as_private_as


@click.command()
@streams_files
def verify(files: Catalog, as_json: bool) -> None:
    """Check every checksum, and list all damage. The exit status is 1 if there is any."""
    with progress("Verifying", hidden=files.has_input) as report:
        found = _verify_all(files, report)
    if as_json:
        print_json(
            {"ok": found.ok, "records": found.records, "files": list(map(_as_json, found.files))}
        )
    else:
        click.echo(found)
    if not found.ok:
        raise click.exceptions.Exit(1)


@click.command()
@reads_files
@click.argument("output", type=click.Path(dir_okay=False))
def repair(files: Catalog, output: str, as_json: bool) -> None:
    """Copy the good records of FILES to OUTPUT, compressed as its name says or else as they are."""
    refuse_partitioned_records(files.files)
    output = os.path.expanduser(output)
    if os.path.lexists(output):
        raise click.UsageError(
            f"{printable(output)} exists. repair writes a new file, never in place."
        )
    files.check_formats()
    ending = os.path.splitext(output)[1].lower()
    compression = COMPRESSION_BY_SUFFIX.get(ending, files.files[0].format.compression)
    with Writer(output, compression=compression) as writer:
        keep_as_private_as(writer, map(on_disk, files.files))

        def write(records: Iterable[bytes]) -> None:
            for record in records:
                writer.write(record)

        with progress("Repairing") as report:
            found = _verify_all(files, report, write)
        if found.problems and not found.records:
            raise DamageError(
                f"no record could be saved, so {printable(output)} was not written. The first "
                f"problem: {found.problems[0]}"
            )
    lost = sum(file.lost_bytes for file in found.files)
    if as_json:
        each = list(map(_as_json, found.files))
        return print_json(
            {"output": output, "records": found.records, "lost_bytes": lost, "files": each}
        )
    for problem in found.problems:
        click.echo(f"Left out {problem}")
    click.echo(
        f"Wrote {count(found.records, 'record')} to {printable(output)}, and left out "
        f"{count(len(found.problems), 'damaged place')} ({count(lost, 'byte')})."
    )
    return click.echo(_what_next(files, output))


def _what_next(files: Catalog, output: str) -> str:
    if len(files.files) == 1:
        step = (
            f"Keep the original outside its folder, and move {printable(output)} into its place, "
            f"as {printable(files.files[0].name)}."
        )
    else:
        step = (
            f"Read {printable(output)} instead of the originals, and keep them outside its folder."
        )
    return f"{step} A folder or glob that holds both gives the records twice."


@click.command()
@click.option(
    "--beside",
    is_flag=True,
    help="Store a manifest and the indexes beside the files, so that any machine starts at once.",
)
@click.option(
    "--lengths",
    multiple=True,
    metavar="KEY",
    help="Add this feature's lengths to the manifest, for pack and bucket. It implies --beside.",
)
@click.option("--values", is_flag=True, help="Also index the values in each record, for windows.")
@click.option("--force", is_flag=True, help="Build them anew even if they seem up to date.")
@click.option("--skip-damage", is_flag=True, help='Index damaged files too, for on_damage="skip".')
@reads_files
def index(
    files: Catalog,
    beside: bool,
    lengths: tuple[str, ...],
    values: bool,
    force: bool,
    skip_damage: bool,
    as_json: bool,
) -> None:
    """Build the indexes that shuffling, sharding and resuming need, ahead of their first use."""
    if skip_damage:
        files = Catalog(files.files, files.options.replace(on_damage="skip"))
    beside, manifests = beside or bool(lengths), list[str]()
    try:
        with progress("Indexing") as report:
            on_done = counting_files(files, report)
            if beside:
                stored, manifests = _index_beside(files, lengths, force, on_done)
            else:
                stored = _index_in_cache(files, force, on_done)
        if values:
            value_indexes_of(files, force=force, beside=beside)
    except DamageError as error:
        message = str(error).replace(SKIP_IN_PYTHON, "--skip-damage")
        raise DamageError(message, **vars(error)) from None
    each = [
        {"path": file.name, "records": records, "index": path}
        for file, (records, path) in zip(files.files, stored, strict=True)
    ]
    total = sum(records for records, _ in stored)
    if as_json:
        return print_json({"records": total, "files": each, "manifests": manifests})
    where = "beside the data" if beside else f"in {printable(index_cache.cache_folder())}"
    what = count(total, "record") + " and their values" * values
    return click.echo(f"Indexed {what} in {count(len(stored), 'file')}, {where}.")


def _index_in_cache(
    files: Catalog, force: bool, on_done: Callable[[File], None]
) -> list[tuple[int, str]]:
    built = indexes.indexes_of(files.files, files.options, force=force, on_done=on_done)
    pairs = zip(files.files, built, strict=True)
    return [(index.records, index_cache.save_in_cache(index, file)) for file, index in pairs]


def _index_beside(
    files: Catalog, keys: Iterable[str], force: bool, on_done: Callable[[File], None]
) -> tuple[list[tuple[int, str]], list[str]]:
    """Each file's records and index, and the manifests."""
    specs = counting_specs(files, keys)

    def store(file: File, options: Options, _: object) -> tuple[int, str, Described | None]:
        stored = index_beside(file, options, specs, force=force)
        on_done(file)
        return stored

    found = for_each_file(store, files.files, files.options)
    manifests = manifest.save([each for *_, each in found if each], files.options)
    return [each[:2] for each in found], manifests


def counting_files(files: Catalog, report: Callable[[float], None]) -> Callable[[File], None]:
    """A function to call with each file that is done."""
    done: list[File] = []

    def on_done(file: File) -> None:
        done.append(file)
        report(len(done) / len(files.files))

    return on_done


def _verify_all(
    files: Catalog, report: Callable[[float], None], on_records: Callable[[Any], None] | None = None
) -> Verification:
    total, before, results = max(1, sum(file.stat.size for file in files.files)), 0, []
    for file in files.files:

        def on_progress(done: int, before: int = before, size: int = file.stat.size) -> None:
            report((before + min(done, size)) / total)

        results.append(
            verify_file(file, files.options, on_progress=on_progress, on_records=on_records)
        )
        before += file.stat.size
    return Verification(results)


def _as_json(file: FileVerification) -> dict[str, Any]:
    problems = [
        {"type": type(e).__name__, "record": e.record, "offset": e.offset, "message": str(e)}
        for e in file.problems
    ]
    return {**vars(file), "problems": problems}
