"""Undecoded records, and decoding records that are already in memory."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

from fastrec import _compat, _core
from fastrec._base.errors import Error
from fastrec._base.options import DEFAULT_RECORD_LIMIT, Options
from fastrec._base.text import count, quote
from fastrec._engine.catalog import Catalog
from fastrec._engine.gather import gather
from fastrec._engine.keys import check_keys_in
from fastrec._engine.numbering import Numbering
from fastrec._engine.scan import Scan
from fastrec._files.expand import Files
from fastrec._messages.faults import Explainer
from fastrec._schema.columns import PAYLOADS, Batch, Schema


class Records:
    """The records of some files as a sequence of `bytes`. The arguments are as for Reader.

    Iterating needs no index; `len` and indexing build one. It can be pickled, and so serves as a
    Grain data source. With `on_damage="skip"` iterating leaves damaged records out, but they keep
    their numbers, and indexing one raises.
    """

    __module__ = "fastrec"

    def __init__(
        self,
        files: Files,
        *,
        compression: str | None = "auto",
        check_crc: bool = True,
        on_damage: str = "raise",
        max_record_bytes: int = DEFAULT_RECORD_LIMIT,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = Options(
            compression=compression,
            check_crc=check_crc,
            on_damage=on_damage,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
        )
        self._hold(Catalog.open(files, options))

    def _hold(self, files: Catalog) -> None:
        self._numbering = Numbering(files)
        self._strict = files.options.replace(on_damage="raise")

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _compat.PICKLE_VERSION, **self._numbering.files.as_plain()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._hold(Catalog.from_plain(_compat.current_pickle(state, _compat.upgrade_records)))

    def __repr__(self) -> str:
        # Grain compares this with a checkpoint's, so it depends on the data alone.
        files = self._numbering.files
        return f"<fastrec.Records of {count(len(files.files), 'file')}, {files.fingerprint}>"

    def __iter__(self) -> Iterator[bytes]:
        if (files := self._numbering.files.refreshed()) is not self._numbering.files:
            self._hold(files)
        batches, given = Scan(files.files, PAYLOADS, files.options.replace(batch_size=256)), 0
        try:
            for batch in batches:
                given += len(batch["payload"])
                yield from batch["payload"].tolist()
        except Error:
            # The fault took its batch with it. Go over that one again, a record at a time.
            singly, lead = files.options.replace(batch_size=1), batches.progress.skipped_records
            for batch in Scan(files.files, PAYLOADS, singly, lead=given + lead, quiet=True):
                yield from batch["payload"]
            raise

    def __len__(self) -> int:
        self._numbering = self._numbering.current()  # Grain asks for every record.
        return self._numbering.files.num_records

    @overload
    def __getitem__(self, index: int) -> bytes: ...

    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...

    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[bytes]:
        """Many records in one call, which PyTorch's DataLoader knows to use."""
        self._numbering, numbers = self._numbering.look_up(indices)
        return list(gather(self._numbering, numbers, PAYLOADS, self._strict)["payload"])


def decode(records: Iterable[bytes], schema: Mapping[str, Any]) -> Batch:
    """One batch from serialized Examples or SequenceExamples."""
    if isinstance(records, bytes | str):
        raise TypeError("decode takes a list of records. For one, pass [record].")
    if hasattr(records, "numpy"):
        records = records.numpy()
    if getattr(getattr(records, "dtype", None), "kind", None) == "S":
        raise TypeError("numpy's S dtype drops trailing zeros. Pass a list or an object array.")
    compiled = Schema.of(schema)
    if random := compiled.random_outputs:
        raise ValueError(
            f"{quote(random[0])} has a random crop or flip, but decode knows no seed, epoch or "
            "record number, and would draw the same in every call. Use a Reader or its gather."
        )
    for name in *compiled.numbered, *(column.name for column in compiled.from_folders):
        kind = "RecordNumber" if name in compiled.numbered else "Partition"
        raise ValueError(
            f"{quote(name)} is a {kind}, but decode does not know where records came "
            "from. Use a Reader or its gather."
        )
    payloads = tuple(r if type(r) is bytes else bytes(memoryview(r)) for r in records)
    try:
        batch, _ = _core.decode(payloads, compiled.native, Options().skips())
    except _core.Fault as fault:
        raise Explainer([], compiled, Options(), records=payloads).error(fault.args[0]) from None
    check_keys_in(payloads, compiled)
    return compiled.finish(batch)
