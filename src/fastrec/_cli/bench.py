"""The bench command."""

from __future__ import annotations

import dataclasses
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from fastrec._api.reader import reader_of
from fastrec._base.options import Options
from fastrec._base.progress import progress
from fastrec._bench import run
from fastrec._bench.checks import Disagreement
from fastrec._bench.contenders import GROUPS, Job
from fastrec._bench.images import IMAGES, ImageWorkload, of_own
from fastrec._bench.workloads import STANDARD, UNFRIENDLY, WORKLOADS, Workload
from fastrec._cli.common import json_option, print_json, print_table
from fastrec._engine.catalog import Catalog
from fastrec._engine.inference import infer_with_images
from fastrec._schema.specs import Sequence as SequenceSpec
from fastrec._schema.specs import VarLen

_WORKLOADS: dict[str, Workload | ImageWorkload] = {**WORKLOADS, **IMAGES}


@click.command()
@click.argument("files", nargs=-1)
@click.option(
    "-w",
    "--workload",
    "names",
    multiple=True,
    type=click.Choice(list(_WORKLOADS)),
    help="Only this one. May be repeated.",
)
@click.option("--unfriendly", is_flag=True, help="The workloads that defeat easy optimisations.")
@click.option("--images", is_flag=True, help="The workloads that decode JPEG and PNG images.")
@click.option("--shuffle", is_flag=True, help="Shuffle fastrec's reading, but not its peers'.")
@click.option(
    "--only",
    "groups",
    multiple=True,
    type=click.Choice(GROUPS),
    help="Only this group of contenders. May be repeated.",
)
@click.option("--quick", is_flag=True, help="Less data, and fewer and shorter rounds.")
@click.option(
    "--batch-size", type=click.IntRange(1), default=256, show_default=True, help="For FILES."
)
@click.option("--threads", type=click.IntRange(1), help="fastrec's. By default its own choice.")
@click.option("--megabytes", type=click.IntRange(1), help="Of each workload.  [default: 256]")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    help="Of each timing.  [default: 0.5, or 1.5 for images]",
)
@click.option("--rounds", type=click.IntRange(1), help="Timings of each contender.  [default: 5]")
@json_option
def bench(
    files: Sequence[str],
    names: Sequence[str],
    unfriendly: bool,
    images: bool,
    shuffle: bool,
    groups: Sequence[str],
    quick: bool,
    batch_size: int,
    threads: int | None,
    megabytes: int | None,
    seconds: float | None,
    rounds: int | None,
    as_json: bool,
) -> None:
    """Time fastrec against TFRecordReader and tf.data, on generated data or on FILES.

    FILES are TFRecord files or JPEGs. If they hold JPEGs, decoding those is timed too.
    Checksums are on and the cache is warm. Ratios are to the best of several tf.data pipelines.
    """
    if files and (names or unfriendly or images):
        raise click.UsageError("give FILES or workloads, not both")
    megabytes = megabytes or (32 if quick else 256)
    if files:
        jobs = _own_jobs(files, megabytes, batch_size, shuffle, threads)
    else:
        asked = [*(UNFRIENDLY if unfriendly else []), *(IMAGES if images else [])]
        workloads = [(name, _WORKLOADS[name]) for name in names or asked or STANDARD]
        jobs = _generated_jobs(workloads, megabytes, shuffle, threads)
    machine = run.machine()
    if not machine["tensorflow"]:
        click.echo(
            'TensorFlow is not installed, so fastrec is timed alone. See the "tf" extra.',
            err=as_json,
        )
    if not as_json:
        click.echo(", ".join(f"{key}: {value}" for key, value in machine.items() if value))

    measured = []
    for name, record, job in jobs:
        try:
            with progress(name) as report:
                result = run.measure(
                    job,
                    groups=groups or GROUPS,
                    seconds=seconds or (0.2 if quick else 0.5) * (3 if job.image_size else 1),
                    rounds=rounds or (2 if quick else 5),
                    on_progress=report,
                )
        except Disagreement as error:
            raise click.ClickException(f"{error}, so nothing was timed.") from None
        measured.append({"name": name, "record": record, **result})
        if not as_json:
            _print(measured[-1])
    if as_json:
        print_json({"machine": machine, "workloads": measured})


def _generated_jobs(
    workloads: Sequence[tuple[str, Workload | ImageWorkload]],
    megabytes: int,
    shuffle: bool,
    threads: int | None,
) -> Iterator[tuple[str, str, Job]]:
    for name, workload in workloads:
        with (
            tempfile.TemporaryDirectory(prefix="fastrec-bench-") as folder,
            run.private_cache(folder),
        ):
            job = workload.job(folder, megabytes * 10**6)
            yield name, workload.record, dataclasses.replace(job, shuffle=shuffle, threads=threads)


def _own_jobs(
    files: Sequence[str], megabytes: int, batch_size: int, shuffle: bool, threads: int | None
) -> Iterator[tuple[str, str, Job]]:
    """TFRecord files as they are, and then decoding the JPEGs that they hold or are."""
    jobs, values = [], _image_files(files)
    if values is None:
        found = Catalog.open(files, Options())
        schema, images = infer_with_images(found)
        jobs.append(_own_job(found, dict(schema), batch_size, shuffle, threads))
        keys = [
            schema.features[name].key
            for name, seen in images.items()
            if "JPEG" in seen.formats and not schema.features[name].is_feature_list
        ]
        specs = {key: VarLen("bytes") for key in keys[:1]}
        batches = reader_of(found, specs).scan() if specs else ()
        values = (value for batch in batches for value in batch[keys[0]].values)
    decoding = of_own(values, megabytes * 10**6, min(batch_size, 128))
    workloads = [("images", decoding)] if decoding else []
    if not (jobs or workloads):
        raise ValueError("none of these files is a JPEG, although they are named so")
    return itertools.chain(jobs, _generated_jobs(workloads, megabytes, shuffle, threads))


def _image_files(files: Sequence[str]) -> Iterator[bytes] | None:
    """The contents of those that are named as JPEGs, also in folders. None if there are none."""
    paths = [
        p
        for file in map(Path, files)
        for p in (sorted(file.rglob("*")) if file.is_dir() else [file])
    ]
    paths = [path for path in paths if path.suffix.lower() in (".jpg", ".jpeg")]
    return map(Path.read_bytes, paths) if paths else None


def _own_job(
    found: Catalog, schema: dict[str, Any], batch_size: int, shuffle: bool, threads: int | None
) -> tuple[str, str, Job]:
    compressions = {file.format.compression for file in found.files if file.stat.size}
    if len(compressions) > 1 or any(file.remote for file in found.files):
        raise ValueError("the peers need local files that are all compressed alike")
    if not schema:
        raise ValueError("the files hold no records")
    for name, spec in schema.items():  # TensorFlow pads steps of one size.
        if isinstance(spec, SequenceSpec) and not isinstance(spec.step, VarLen):
            schema[name] = SequenceSpec(
                spec.step, pad=b"" if spec.step.dtype == object else 0, key=spec.key
            )
    paths = [file.location for file in found.files]
    return (
        "files",
        "as inferred",
        Job(paths, schema, batch_size, compressions.pop(), shuffle, threads),
    )


def _print(workload: dict[str, Any]) -> None:
    order = ", fastrec shuffled" if workload["shuffle"] else ""
    click.echo(
        f"\n{workload['name']}: {workload['record']}. {workload['records']:,} records, "
        f"{workload['bytes'] / 1e6:,.0f} MB, batches of {workload['batch_size']:,}{order}"
    )
    results = workload["results"]
    rows = [
        [
            result["contender"],
            f"{result['records_per_second']:,.0f}",
            f"{result['mb_per_second']:,.0f}",
            f"{result['ratio']:.2f}x" if result["ratio"] else "",
            f"{result['spread']:.0%}",
            result["variant"],
        ]
        for result in results
    ]
    print_table(["", "records/s", "MB/s", "ratio", "spread", ""], rows, right=range(1, 5))
    rates = {
        result["contender"].partition(":")[0]: result["records_per_second"] for result in results
    }
    if "fastrec" in rates and "ceiling" in rates:
        click.echo(f"fastrec reaches {rates['fastrec'] / rates['ceiling']:.0%} of the ceiling.")
    if {"fastrec", "floor", "fastrec.tf.dataset"} <= rates.keys():
        cost = 1 / rates["fastrec.tf.dataset"] / (1 / rates["fastrec"] + 1 / rates["floor"])
        click.echo(f"fastrec.tf.dataset takes {cost:.2f} times as long as fastrec plus the floor.")
