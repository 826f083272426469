"""`fastrec head --images`: writes a contact sheet, and says what is on it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import islice

import click

from fastrec._base.text import count, printable, quote
from fastrec._cli.common import print_json
from fastrec._cli.pictures import pictures_in
from fastrec._copy.output import on_disk
from fastrec._engine.catalog import Catalog
from fastrec._files.atomic import access_of, unsynced_file
from fastrec._messages.image_headers import PNG_START

_SHOWN_PROBLEMS = 8


def write_sheet(
    files: Catalog, payloads: Iterable[bytes], first: int, output: str, as_json: bool
) -> None:
    from fastrec._cli.sheet import MOST_TILES, Sheet

    output = os.path.expanduser(output)
    _check_output(output, files)
    sheet, pictures, any_image = Sheet(), pictures_in(payloads, first), False
    access = access_of([output], map(on_disk, files.files))
    with unsynced_file(output, 0o666 & access.bits) as file:
        access.restrict(file.name)
        for picture in islice(pictures, MOST_TILES):
            sheet.add(picture)
            any_image |= picture.format is not None
        if not any_image:
            raise ValueError(
                "no feature of the first records holds encoded images, such as JPEG or PNG. "
                "`fastrec inspect` shows what they hold, and -n looks at more records."
            )
        left_out = next(pictures, None) is not None
        file.write(sheet.png())
        access_of([output]).restrict(file.name)  # It may have been made private meanwhile.
    if as_json:
        problems = [{"record": r, "image": name, "problem": p} for r, name, p in sheet.problems]
        return print_json(
            {"output": output, "tiles": len(sheet.tiles), "full": left_out, "problems": problems}
        )
    for record, name, problem in sheet.problems[:_SHOWN_PROBLEMS]:
        click.echo(f"record {record}, {quote(name, 60)}: {problem}")
    if len(sheet.problems) > _SHOWN_PROBLEMS:
        click.echo(f"... and {len(sheet.problems) - _SHOWN_PROBLEMS} more, marked on the sheet.")
    full = " That is all that a sheet holds." if left_out else ""
    return click.echo(f"Drew {count(len(sheet.tiles), 'image')} in {printable(output)}.{full}")


def _check_output(output: str, files: Catalog) -> None:
    """With the name forgotten, `--images *.tfrecord` would take the first data file for it."""
    if not output.lower().endswith(".png"):
        raise click.UsageError(f"--images takes a name that ends in .png, not {quote(output)}.")
    if not os.path.exists(output):
        return
    if any(not file.remote and os.path.samefile(file.location, output) for file in files.files):
        raise click.UsageError(f"{printable(output)} is one of FILES. Give --images a new name.")
    if os.path.isfile(output):
        with open(output, "rb") as existing:
            if existing.read(len(PNG_START)) in (PNG_START, b""):
                return
    raise click.UsageError(f"{printable(output)} exists and is no PNG. Give --images a new name.")
