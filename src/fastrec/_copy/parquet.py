"""From Examples to Parquet files, and back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from fastrec._api.reader import reader_of
from fastrec._api.stream import driver_of
from fastrec._arrow.stream import record_batches
from fastrec._base.errors import DamageError, SchemaError
from fastrec._base.options import Options
from fastrec._base.text import printable, quote
from fastrec._copy.records import Report
from fastrec._copy.shuffle import Holding
from fastrec._engine.catalog import Catalog
from fastrec._engine.inference import infer_from_all
from fastrec._files.file import File
from fastrec._files.seekable import Seekable
from fastrec._files.store import changed_error
from fastrec._schema.partitions import partitions_of
from fastrec._write.writer import Writer

ROW_GROUP_BYTES = 32 << 20
_BATCH_BYTES = 4 << 20
_MOST_ROWS = 4096
_MOST_ROWS_OF_UNKNOWN_SIZE = 32
_READ_BYTES = 256 << 10  # At once, for each column.
# These store a repeated string once, so a file does not tell how large its rows are in memory.
_SHARING = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}

TABLES = Holding(
    lambda table: table.nbytes, lambda tables: pa.concat_tables(tables).combine_chunks()
)


def decode(files: Catalog) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """All records as tables, whose column types fit every one of them."""
    schema, batches = record_batches(driver_of(reader_of(files, None), "copy"), exhaustive=True)
    if any(name.endswith("_list") and name[:-5] in schema.names for name in schema.names):
        _check_keys(files)
    return schema, (pa.Table.from_batches([batch]) for batch in batches)


def _check_keys(files: Catalog) -> None:
    """Inference adds "_list" to such a key, which would come back from Parquet as another."""
    for name, feature in infer_from_all(files).features.items():
        if name != feature.key:
            raise SchemaError(
                f"{quote(feature.key)} is both a feature and a feature list, and a Parquet file "
                "has one column of each name. Read them with a Reader whose schema names them "
                "apart, and write pyarrow.table(reader).",
                feature=feature.key,
            )


def write(path: str, tables: Iterable[pa.Table], schema: pa.Schema, compression: str) -> None:
    with (
        open(path, "xb") as file,
        pq.ParquetWriter(file, schema, compression=compression, write_page_checksum=True) as writer,
    ):
        group, size = [], 0
        for table in tables:
            group.append(table)
            size += table.nbytes
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def encode(files: Catalog, path: str, report: Report) -> int:
    """Writes the rows of Parquet files as Examples, and returns their number."""
    filled = [file for file in files.files if file.size]
    total, before, rows = sum(file.size for file in filled), 0, 0
    with Writer(path) as writer:
        for file, partitions in zip(filled, partitions_of([f.name for f in filled]), strict=True):
            for batch, share in _batches(file, files.options):
                try:
                    writer.write_batch(_with_partitions(batch, partitions))
                except (TypeError, ValueError) as error:
                    message = f"{printable(file.name)}: {error}"
                    raise SchemaError(message, path=file.name) from None
                rows += batch.num_rows
                report((before + share * file.size) / total)
            before += file.size
    return rows


def _with_partitions(table: pa.Table, partitions: dict[str, int | bytes | None]) -> pa.Table:
    for key, value in partitions.items():
        if value is None:
            continue
        if key not in table.column_names:
            table = table.append_column(key, pa.repeat(value, table.num_rows))
        elif not _holds_only(table[key], value):
            raise ValueError(
                f"its folder gives {quote(key)} another value than its column of that name has. "
                "Rename the folder."
            )
    return table


def _holds_only(column: pa.ChunkedArray, value: int | bytes) -> bool:
    """A folder's name is text, which is read as the column's type: "01" may be the number 1."""
    text = pa.array([value if isinstance(value, bytes) else b"%d" % value])
    type_ = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    try:
        return bool(column.unique().to_pylist() == text.cast(type_).to_pylist())
    except pa.ArrowException:
        return False


def _batches(file: File, options: Options) -> Iterator[tuple[pa.Table, float]]:
    """Each with the share of the file that is done after it."""
    done = 0
    with _located(file):
        source = pq.ParquetFile(
            Seekable(lambda begin, end: file.read(begin, end, options), file.size),
            buffer_size=_READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        for number in range(source.num_row_groups):
            rows = _rows_at_once(source.metadata.row_group(number))
            for batch in _joined(source.iter_batches(rows, [number], use_threads=False)):
                done += batch.num_rows
                yield batch, done / max(source.metadata.num_rows, 1)
        if done != source.metadata.num_rows:
            raise pa.ArrowInvalid(f"it has {done:,} of its {source.metadata.num_rows:,} rows")
    if file.has_changed():
        raise changed_error(file.location)


def _rows_at_once(group: pq.RowGroupMetaData) -> int:
    columns = [group.column(number) for number in range(group.num_columns)]
    size = sum(max(each.total_uncompressed_size, 8 * each.num_values) for each in columns)
    shared = any("BYTE" in each.physical_type and _SHARING & {*each.encodings} for each in columns)
    most = _MOST_ROWS_OF_UNKNOWN_SIZE if shared else _MOST_ROWS
    return int(min(max(_BATCH_BYTES * group.num_rows // max(size, 1), 1), most))


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Small batches as larger ones, which are quicker to encode."""
    held, size, rows = [], 0, 0
    for batch in batches:
        held.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + batch.num_rows
        if size >= _BATCH_BYTES or rows >= _MOST_ROWS:
            yield pa.Table.from_batches(held).combine_chunks()
            held, size, rows = [], 0, 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


@contextlib.contextmanager
def _located(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # It is not about the bytes.
        raise DamageError(
            f"{printable(file.name)} cannot be read as Parquet: {printable(str(error).strip())}",
            path=file.name,
        ) from None
