"""The installed isal must agree with zlib wherever a read happens to end."""

import random
import struct
import zlib

import pytest

from fastrec._files import inflate

PARTS = [random.Random(0).randbytes(20) * 9, b"", bytes(300), random.Random(1).randbytes(40)]
HEADER_FIELDS = {4: b"\6\0BC\2\0ab", 8: b"name.tfrecord\0", 16: b"comment\0"}
HEADER_CRC = 2


def gzip_member(data, flags):
    head = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    head += b"".join(field for flag, field in HEADER_FIELDS.items() if flags & flag)
    if flags & HEADER_CRC:
        head += struct.pack("<H", zlib.crc32(head) & 0xFFFF)
    return head + zlib.compress(data)[2:-4] + struct.pack("<II", zlib.crc32(data), len(data))


@pytest.mark.parametrize("chunk_bytes", [50, 1 << 20])
@pytest.mark.parametrize("flags", [0, 2, 4, 8, 16, 12, 30, None])
def test_every_split_and_every_cut(flags, chunk_bytes, monkeypatch):
    def inflated(*blocks):
        return b"".join(inflate.inflate(lambda: blocks, "zlib" if flags is None else "gzip"))

    monkeypatch.setattr(inflate, "CHUNK_BYTES", chunk_bytes)
    members = [zlib.compress(p) if flags is None else gzip_member(p, flags) for p in PARTS]
    stream = b"".join(members)
    whole = {b"".join(members[:count]) for count in range(len(members))}
    for at in range(1, len(stream)):
        assert inflated(stream[:at], stream[at:]) == b"".join(PARTS)
        if stream[:at] not in whole:
            with pytest.raises(inflate.BrokenStream):
                inflated(stream[:at])
