"""Turns a cell into the one string that a Raw or a Tensor spec reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrec import _core
from fastrec._schema.columns import Column
from fastrec._schema.dtypes import BYTES, Array


def serialized(column: Column, cells: Any) -> Array:
    """`cells` is an array with a cell in each row, or a list of arrays."""
    is_raw = column.encoding == _core.Encoding.RAW
    if is_raw and isinstance(cells, np.ndarray) and cells.size:
        memory = _raw_bytes(column, np.asarray(cells, column.dtype))
        return np.frombuffer(memory, f"V{len(memory) // len(cells)}").astype(object)
    strings = np.empty(len(cells), object)
    pack = _raw_bytes if is_raw else _tensor_proto
    strings[:] = [pack(column, np.asarray(cell, column.dtype)) for cell in cells]
    return strings


def _raw_bytes(column: Column, cell: Array) -> bytes:
    return (cell.byteswap() if column.big_endian else cell).tobytes()


def _tensor_proto(column: Column, cell: Array) -> bytes:
    sizes = b"".join(_field(2, b"\x08" + _varint(size) if size else b"") for size in cell.shape)
    if column.dtype == BYTES:
        values = b"".join(_field(8, string) for string in cell.flat)
    else:
        values = _field(4, cell.tobytes()) if cell.size else b""
    return b"\x08" + _varint(column.type_code) + _field(2, sizes) + values


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
