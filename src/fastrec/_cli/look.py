"""Commands that show what files hold."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Iterable
from itertools import islice
from typing import Any

import click

from fastrec._base import text as _text
from fastrec._base.progress import progress
from fastrec._base.text import literal, printable, quote
from fastrec._cli.common import print_json, print_table, streams_files
from fastrec._cli.head_images import write_sheet
from fastrec._cli.json_records import as_text, json_array
from fastrec._cli.maintain import counting_files
from fastrec._cli.offers import Offer, flaws, offer_for
from fastrec._engine.catalog import Catalog
from fastrec._engine.image_survey import ImageSummary
from fastrec._engine.indexes import counts_of
from fastrec._engine.inference import infer_with_images
from fastrec._engine.skipping import records_from
from fastrec._files.splits import tfds_pointer
from fastrec._files.standard_input import StandardInput
from fastrec._files.store import public_name
from fastrec._messages import contents
from fastrec._schema.composites import Partition
from fastrec._schema.dtypes import Kind
from fastrec._schema.inferred import FeatureSummary
from fastrec._schema.partitions import partitions_of

_SHOWN_RECORDS = 3
_DRAWN_RECORDS = 32
_SHOWN_VALUES = 8
_SHOWN_STEPS = 4
_SHOWN_CHARACTERS = 60


@click.command()
@streams_files
def inspect(files: Catalog, as_json: bool) -> None:
    """Show the features, and a schema to paste."""
    schema, images = infer_with_images(files)
    offers = {
        name: offer_for(found, schema.features[name].is_feature_list)
        for name, found in images.items()
    }
    suggested = copy.copy(schema)
    suggested |= {key: spec for key, spec in _partitions(files).items() if key not in schema}
    if as_json:
        features = [
            {"name": name, **dataclasses.asdict(summary), "spec": repr(schema[name])}
            for name, summary in schema.features.items()
        ]
        for feature, name in zip(features, schema, strict=True):
            if name in images:
                feature["images"] = {**vars(images[name]), **offers[name]._asdict()}
        seen = {"files": len(files.files), "records": schema.records, "complete": schema.complete}
        tfds = {"tfds_folder": public_name(files.tfds_folder)} if files.tfds_folder else {}
        return print_json({**seen, **tfds, "features": features, "schema": repr(suggested)})
    compressions = sorted({file.format.compression for file in files.files})
    click.echo(
        f"{_extent(files)}, compression: "
        f"{', '.join(compressions)}. Looked at {'all' if schema.complete else 'a sample of'} "
        f"{_text.count(schema.records, 'record')}.\n"
    )
    if files.tfds_folder:
        click.echo(f"{tfds_pointer(files.tfds_folder)}\n")
    rows = [_feature_row(summary, schema.records) for summary in schema.features.values()]
    print_table(["feature", "kind", "present", "length", "range", ""], rows, right=[2])
    if images:
        click.echo("\nImages (height x width). The schema gives their bytes. For pixels, use:")
    for name, found in images.items():
        _print_images(name, found, offers[name])
    return click.echo(f"\nschema = {suggested}")


def _partitions(files: Catalog) -> dict[str, Partition]:
    found, specs = partitions_of([file.name for file in files.files]), {}
    for key in dict.fromkeys(key for each in found for key in each):
        values = [each.get(key) for each in found]
        dtype, default = (
            ("int64", -1) if any(isinstance(v, int) for v in values) else ("bytes", b"")
        )
        specs[key] = Partition(dtype, default=default if None in values else None)
    return specs


def _extent(files: Catalog) -> str:
    sizes = [file.size for file in files.files if not isinstance(file, StandardInput)]
    if not sizes:
        return "Standard input"
    stored = f"{_text.count(len(sizes), 'file')}, {sum(sizes):,} bytes"
    return f"{stored}, and standard input" if files.has_input else stored


def _print_images(name: str, images: ImageSummary, offer: Offer) -> None:
    facts = [_text.listing(f"{number:,} {format_}" for format_, number in images.formats.items())]
    if images.heights:
        facts += [
            f"{_range(images.heights)} x {_range(images.widths)}",
            _shares(images.colours),
            _shares({f"{depth}-bit": number for depth, number in images.depths.items()}),
        ]
    summary = "; ".join(filter(None, facts + flaws(images)))
    if offer.spec:
        click.echo(f"    {literal(name)}: {offer.spec},  # {summary}")
    else:
        click.echo(f"    # No spec for {quote(name)}: {summary}")
    for advice in offer.advice:
        click.echo(f"    #   {advice}")


def _shares(counts: dict[str, int]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    return _text.listing(f"{name} ({number:,})" for name, number in counts.items())


def _feature_row(feature: FeatureSummary, records: int) -> list[str]:
    length = _range(feature.lengths)
    if feature.is_feature_list:
        length = f"{_range(feature.steps)} steps of {length or 0}"
    values = f"{_range(feature.sizes)} bytes" if feature.sizes else _range(feature.values)
    share = 100 * feature.present / records
    present = f"{share:.0f}%" if share in (0, 100) else f"{min(max(share, 0.1), 99.9):.1f}%"
    return [printable(feature.key), feature.kind, present, length, values, feature.note]


def _range(bounds: tuple[float, float] | None) -> str:
    texts = [f"{n:,}" if isinstance(n, int) else f"{n:.6g}" for n in bounds or ()]
    return " to ".join(dict.fromkeys(texts))


@click.command()
@click.option(
    "-n",
    "--records",
    type=click.IntRange(0),
    help=f"How many. By default {_SHOWN_RECORDS}, or {_DRAWN_RECORDS} with --images.",
)
@click.option("--images", metavar="OUT.png", help="Draw their images and boxes instead.")
@click.option(
    "--skip", type=click.IntRange(0), default=0, metavar="N", help="Start after N records."
)
@streams_files
def head(files: Catalog, records: int | None, images: str | None, skip: int, as_json: bool) -> None:
    """Show the first records. With --json, all their values."""
    if records is None:
        records = _SHOWN_RECORDS if images is None else _DRAWN_RECORDS
    with contextlib.closing(records_from(files, skip)) as rest:
        payloads = islice(rest, records)
        if images is not None:
            write_sheet(files, payloads, skip, images, as_json)
        elif as_json:
            for part in json_array(payloads):
                click.echo(part, nl=False)
        else:
            _print_records(payloads, skip)


def _print_records(payloads: Iterable[bytes], first: int) -> None:
    for number, payload in enumerate(payloads, first):
        click.secho(f"record {number} ({_text.count(len(payload), 'byte')})", bold=True)
        features = contents.parse(payload)
        if features is None:
            click.echo(f"  Not an Example. {contents.what_else(payload)}{_show_bytes(payload)}")
        for feature in features or []:
            if not feature.is_list:
                click.echo(f"  {printable(feature.key)}: {_show_list(*feature.timesteps[0])}")
                continue
            click.echo(f"  {printable(feature.key)}: {_text.count(len(feature.timesteps), 'step')}")
            for step in feature.timesteps[:_SHOWN_STEPS]:
                click.echo(f"    {_show_list(*step)}")
            if len(feature.timesteps) > _SHOWN_STEPS:
                click.echo("    ...")


def _show_list(kind: Kind, values: Any) -> str:
    if kind == Kind.NONE:
        return "no value"
    shown = [_show_bytes(v) if kind == Kind.BYTES else str(v) for v in values[:_SHOWN_VALUES]]
    more = ["..."] if len(values) > _SHOWN_VALUES else []
    return f"{kind.dtype_name}[{len(values)}] {' '.join(shown + more)}".rstrip()


def _show_bytes(value: bytes) -> str:
    if encoding := contents.encoding_of(value):
        return f"<{encoding}, {len(value):,} bytes>"
    text = as_text(value)
    shown = repr(value[:20]) if text is None else quote(text, _SHOWN_CHARACTERS)
    whole = len(value) <= 20 if text is None else len(text) <= _SHOWN_CHARACTERS
    return shown if whole else f"{shown} ({len(value):,} bytes)"


@click.command()
@streams_files
def count(files: Catalog, as_json: bool) -> None:
    """Count the records. This checks the framing only; verify checks the data too."""
    with progress("Counting", hidden=files.has_input) as report:
        counts = counts_of(files.files, files.options, counting_files(files, report))
    each = [{"path": file.name, "records": n} for file, n in zip(files.files, counts, strict=True)]
    if as_json:
        return print_json({"records": sum(counts), "files": each})
    if len(counts) == 1:
        return click.echo(counts[0])
    width = len(str(sum(counts)))
    for file, number in zip(files.files, counts, strict=True):
        click.echo(f"{number:{width}}  {printable(file.name)}")
    return click.echo(f"{sum(counts)}  total")
