"""Finds all the damage in some files."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from fastrec._base.errors import Error, FormatError
from fastrec._base.options import DEFAULT_RECORD_LIMIT, Options
from fastrec._base.text import count
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import in_file_order
from fastrec._files.expand import Files
from fastrec._files.file import File
from fastrec._schema.columns import NOTHING, PAYLOADS


@dataclasses.dataclass(frozen=True)
class FileVerification:
    """What `verify` found in one file."""

    __module__ = "fastrec"

    path: str
    compression: str
    records: int  # That are sound.
    bytes: int  # Of those, uncompressed.
    lost_bytes: int
    problems: list[Error]  # Each a DamageError, or the file's FormatError.


@dataclasses.dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if nothing is wrong."""

    __module__ = "fastrec"

    files: list[FileVerification]

    @property
    def problems(self) -> list[Error]:
        return [problem for file in self.files for problem in file.problems]

    @property
    def records(self) -> int:
        """The sound records in all files."""
        return sum(file.records for file in self.files)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        found = "no damage" if self.ok else count(len(self.problems), "problem")
        total = f"{count(len(self.files), 'file')}, {count(self.records, 'good record')}, {found}"
        return "\n".join([*map(str, self.problems), total])


def verify(
    files: Files,
    *,
    compression: str | None = "auto",
    max_record_bytes: int = DEFAULT_RECORD_LIMIT,
    storage_options: Mapping[str, Any] | None = None,
) -> Verification:
    """Checks both checksums of every record, and goes on after each problem."""
    options = Options(
        compression=compression,
        max_record_bytes=max_record_bytes,
        storage_options=storage_options,
    )
    return Verification([verify_file(file, options) for file in Catalog.open(files, options).files])


def verify_file(
    file: File,
    options: Options,
    *,
    on_progress: Callable[[int], None] = lambda done: None,
    on_records: Callable[[Any], None] | None = None,
) -> FileVerification:
    """`on_progress` hears the uncompressed bytes so far, and `on_records` the sound records."""
    try:
        file.check_format()
    except FormatError as error:
        return FileVerification(file.name, "none", 0, 0, file.stat.size, [error])
    options = options.replace(batch_size=1024 if on_records else 1 << 16, on_damage="skip")
    execution = in_file_order(
        [file], PAYLOADS if on_records else NOTHING, options, batch_bytes=4 << 20
    )
    problems: list[Error] = []
    for batch, events in execution:
        problems += map(execution.explainer.damage, events.damage) if events else []
        if on_records:
            on_records(batch["payload"])
        on_progress(execution.pipeline.progress().bytes)
    done = execution.pipeline.progress()
    return FileVerification(
        file.name, file.format.compression, done.records, done.bytes, done.skipped_bytes, problems
    )
