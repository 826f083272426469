"""Which format a copy reads, by the files' content, and which it writes, by the output's name."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple

from fastrec._base.errors import needs_extra
from fastrec._base.text import listing, printable
from fastrec._copy.partitions import refuse_partitioned_records
from fastrec._engine.catalog import Catalog
from fastrec._files.file import File
from fastrec._write.writer import COMPRESSION_BY_SUFFIX, compression_for

TFRECORD_COMPRESSIONS = ("none", "gzip", "zlib")
PARQUET_COMPRESSIONS = ("none", "gzip", "snappy", "zstd")


class Format(NamedTuple):
    name: Literal["tfrecord", "parquet"]
    compression: str


def format_for(name: str, compression: str | None) -> Format:
    stem, ending = os.path.splitext(name.lower())
    if ending == ".parquet":
        _need_pyarrow()
        return Format("parquet", _among(PARQUET_COMPRESSIONS, compression or "snappy", "Parquet"))
    meant = COMPRESSION_BY_SUFFIX.get(ending)
    if meant and stem.endswith(".parquet"):
        raise ValueError(
            f"a Parquet file is compressed inside: drop {ending} from OUTPUT, and pass "
            "--compression."
        )
    compression = _among(TFRECORD_COMPRESSIONS, compression or meant or "none", "TFRecord")
    compression_for(name, compression)  # Raises if the name says otherwise.
    return Format("tfrecord", compression)


def holds_parquet(files: Catalog, output: Format) -> bool:
    """Raises unless the files are of one format, which can be copied to the output's."""
    parquet: list[File] = []
    records: list[File] = []
    for file in files.files:
        if file.format.objection and file.read(0, 4, files.options) == b"PAR1":
            parquet.append(file)
        elif file.size:
            file.check_format()
            records.append(file)
    if not parquet:
        refuse_partitioned_records(records)
        return False
    first = printable(parquet[0].name)
    if records:
        raise ValueError(
            f"{first} is a Parquet file, and {printable(records[0].name)} a TFRecord file. Copy "
            "one format at a time."
        )
    if output.name == "parquet":
        raise ValueError(
            f"{first} is a Parquet file already. copy converts between Parquet and TFRecord: "
            'give OUTPUT a name without ".parquet", or reshape the file with pyarrow or DuckDB.'
        )
    _need_pyarrow()
    return True


def _among(choices: tuple[str, ...], compression: str, format_: str) -> str:
    if compression not in choices:
        raise ValueError(
            f"--compression for a {format_} file is {listing(choices, 'or')}, not {compression}."
        )
    return compression


def _need_pyarrow() -> None:
    """At once, and not after a pass over the input."""
    with needs_extra("arrow", "Parquet"):
        import pyarrow  # noqa: F401
