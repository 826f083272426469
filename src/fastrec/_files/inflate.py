"""Inflates gzip and zlib streams, and notices every cut."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastrec._files.sniff import WINDOW_BITS

# Each chunk costs a few turns at the GIL, for which a busy training loop makes us wait.
CHUNK_BYTES = 1 << 20
_HOLE = bytes(32)


class BrokenStream(Exception):
    """The compressed stream is cut or damaged. The argument says how."""


def inflate(
    read: Callable[[], Iterable[bytes]], compression: str, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[bytes]:
    """All that can be inflated from `read()`, in chunks. Then perhaps raises BrokenStream."""
    bits, given = WINDOW_BITS[compression], 0
    library = fastest_library()
    try:
        for chunk in _members(read(), lambda: library.decompressobj(bits), chunk_bytes):
            given += len(chunk)
            yield chunk
        return
    except library.error:
        pass
    # The call that failed took sound data with it. Go over the file again and save all of that, so
    # that no record is lost to a later one's damage, and every reader counts the same records.
    yield from _without_first(given, inflate_once(read(), compression))


def _without_first(size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if size < len(chunk):
            yield chunk[size:]
        size = max(size - len(chunk), 0)


def inflate_once(blocks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    """As `inflate`, but slower, for bytes that cannot be read again."""
    try:
        yield from _members(blocks, lambda: _CarefulInflater(WINDOW_BITS[compression]))
    except zlib.error as error:
        raise BrokenStream(f"is damaged ({str(error).rpartition(': ')[2]})") from None


def assess(blocks: Iterable[bytes], compression: str) -> tuple[int, int] | None:
    """How far a file's inflated bytes can be trusted, or None if it is sound.

    The first offset ends the last stream whose checksum matches. If the next is merely cut, the
    second ends what came out before any extent of zeros, which an unfinished download leaves.
    """
    library, bits = fastest_library(), WINDOW_BITS[compression]
    size, checked, holes = 0, 0, list[int]()

    def start() -> Any:
        nonlocal checked
        checked = size
        holes.clear()
        return library.decompressobj(bits)

    def split_at_holes() -> Iterator[bytes]:
        for block in blocks:
            before, hole, after = (block, b"", b"") if holes else block.partition(_HOLE)
            yield before
            if hole:
                holes.append(size)  # All before it has been inflated by now.
                yield hole + after

    try:
        for chunk in _members(split_at_holes(), start):
            size += len(chunk)
    except BrokenStream:
        return checked, min(holes, default=size)
    except library.error:
        return checked, checked
    return None


def fastest_library() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


def _members(
    blocks: Iterable[bytes], start: Callable[[], Any], chunk_bytes: int = CHUNK_BYTES
) -> Iterator[bytes]:
    """Inflates one stream after another, as `cat a.gz b.gz` joins them."""
    inflater, stray = start(), False
    for data in blocks:
        while True:
            if inflater.eof:
                data = data.lstrip(b"\0")  # Tapes and some uploaders pad a file with zeros.
                if not data:
                    break
                inflater, stray = start(), True
            chunk = inflater.decompress(data, chunk_bytes)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if chunk:
                stray = False
                yield chunk
            elif not data and not inflater.eof:
                break
    if not inflater.eof:
        raise BrokenStream("is cut short, or has stray bytes after it" if stray else "is cut short")


class _CarefulInflater:
    """A zlib inflater that gives out everything before a fault, and fails only then."""

    def __init__(self, bits: int) -> None:
        self._inflater = zlib.decompressobj(bits)
        self._fault: zlib.error | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inflater, name)

    def decompress(self, data: bytes, limit: int) -> bytes:
        if self._fault:
            raise self._fault
        before = self._inflater.copy()
        try:
            return self._inflater.decompress(data, limit)
        except zlib.error as error:
            self._fault = error
        saved = bytearray()
        try:
            for at in range(len(data)):
                saved += before.decompress(data[at : at + 1])
        except zlib.error:
            pass
        if not saved:
            raise self._fault
        return bytes(saved)
