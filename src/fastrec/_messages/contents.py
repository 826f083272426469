"""What one record holds, read with no schema."""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._base.text import decode_key
from fastrec._schema.dtypes import TYPE_NAMES, Kind
from fastrec._schema.specs import Fixed, Sequence, Spec, Tensor, VarLen

NOT_EXAMPLES_ADVICE = (
    "fastrec.Records, and a Reader with the spec Payload(), give such records as bytes."
)

COMPRESSIONS = ("gzip", "zlib")


class Feature(NamedTuple):
    key: str
    is_list: bool
    timesteps: list[tuple[Kind, Any]]  # A feature has one.

    @property
    def kind(self) -> Kind:
        return next((kind for kind, values in self.timesteps if len(values)), Kind.NONE)

    def strings(self) -> list[bytes]:
        """Its bytes values, in all timesteps."""
        return [value for kind, values in self.timesteps if kind == Kind.BYTES for value in values]

    def spec(self) -> Spec:
        """One that reads it, in this record."""
        counts = {len(values) for _, values in self.timesteps}
        step = list_spec(self.kind, counts.pop() if len(counts) == 1 else None)
        return Sequence(step) if self.is_list else step


def parse(record: bytes) -> list[Feature] | None:
    """None if the record is not an Example. Some other messages parse as one, to garbage keys."""
    entries = _core.contents(record)
    if entries is None or any(is_garbage_key(key) for key, _, _ in entries):
        return None
    return [
        Feature(decode_key(key), is_list, [(Kind(kind), values) for kind, values in steps])
        for key, is_list, steps in entries
    ]


def is_garbage_key(key: bytes) -> bool:
    return any(byte < 0x20 or byte == 0x7F for byte in key)


def list_spec(kind: Kind, count: int | None) -> Fixed | VarLen:
    """The spec for lists that all have `count` values, or with None any number."""
    if not count:
        return VarLen(kind.dtype_name)
    return Fixed(kind.dtype_name, () if count == 1 else (count,))


def encoding_of(value: bytes) -> str | None:
    """The file format that a bytes value starts like, if any."""
    name = _core.file_format(value)
    if name not in COMPRESSIONS:
        return name
    try:  # Their signatures are short, and prove little.
        zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(value[:4096], 4096)
    except zlib.error:
        return None
    return name


def tensor_specs(value: bytes) -> list[Tensor]:
    """If it is a TensorProto: its spec, and the same with a first dimension that varies."""
    header = _core.tensor_header(value) if value[:1] == b"\x08" and value[2:3] == b"\x12" else None
    if header is None:
        return []
    code, shape = header
    shapes = [shape, [-1, *shape[1:]]] if shape else [shape]
    try:
        return [Tensor(TYPE_NAMES[code], each) for each in shapes]
    except (ValueError, ImportError):
        return []


def what_else(record: bytes) -> str:
    """A guess at what a record is that is no Example, as a sentence with a space after it."""
    if b"brain.Event:" in record[:64] or (
        record[:1] == b"\x09" and record[9:10] in b"\x10\x1a\x2a"
    ):
        return "It looks like a TensorBoard event. "
    if tensor_specs(record):
        return "It looks like a bare TensorProto. "
    if encoding := encoding_of(record):
        return f"It looks like {encoding} data. "
    if record and record[:256].decode("utf-8", "replace").isprintable():
        return "It looks like plain text. "
    return ""
