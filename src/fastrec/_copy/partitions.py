"""Keeps a copy from losing the columns that are in the names of folders."""

from __future__ import annotations

from collections.abc import Sequence

from fastrec._base.text import printable, quote
from fastrec._files.file import File
from fastrec._schema.partitions import FOLDER, folders_of


def refuse_partitioned_records(files: Sequence[File]) -> None:
    """Records are copied as they are, so nothing would tell those of two partitions apart."""
    found = [set(filter(FOLDER.fullmatch, folders_of(file.name))) for file in files]
    for file, folders in zip(files, found, strict=True):
        if differing := folders ^ found[0]:
            raise ValueError(
                f"{printable(files[0].name)} and {printable(file.name)} are in different "
                f"partitions, and a copy of their records would lose {quote(max(differing))}. "
                "Do each partition's folder on its own."
            )
