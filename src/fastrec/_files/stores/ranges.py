"""Reads the answer to a request for a range of bytes, and no more of it than was asked for."""

from __future__ import annotations

import asyncio
import errno
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

from fastrec._files.stores.limits import Pace, silence_error
from fastrec._files.stores.retry import StatusError

LARGEST_WITHOUT_RANGES = 32 << 20
_CONTENT_RANGE = re.compile(r"bytes +([0-9]+)-(-?[0-9]+)/([0-9]+|\*)", re.IGNORECASE)
_SKIPPED_AT_ONCE = 64 << 10


class Served(NamedTuple):
    """After `skip` bytes, the body holds `size` bytes: what was asked for, or the first of it."""

    skip: int
    size: int
    file_size: int

    def complete(self, data: bytes) -> bytes:
        if len(data) < self.size:
            raise OSError(f"the answer ended after {len(data):,} of {self.size:,} bytes")
        return data


class UnknownSize(OSError):
    def __init__(self) -> None:
        message = "the server does not tell the file's size. Download the file first"
        super().__init__(errno.ENOTSUP, message)


def range_header(begin: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={begin}-{end - 1}"}


def served(status: int, headers: Mapping[str, str], begin: int, end: int) -> Served:
    """What the body of this answer holds. Raises if it is of no use."""
    stated = headers.get("content-range", "").strip()
    if status == 416 and (total := stated.rpartition("/")[2]).isdecimal():
        return Served(0, 0, int(total))  # The range lies past the end.
    if status not in (200, 206):
        raise StatusError(status, headers)
    place = _CONTENT_RANGE.fullmatch(stated)
    if status == 200 and not _is_labelled_range(place, headers):  # The server ignores ranges.
        if "content-length" not in headers:
            raise UnknownSize
        first = 0
        stop = file_size = int(headers["content-length"])
        unwanted = file_size
    elif not place or int(place[1]) > begin:
        raise OSError(f"asked for the bytes from {begin}, got {stated!r}")
    elif place[3] == "*":
        raise UnknownSize
    else:
        first, stop, file_size = int(place[1]), int(place[2]) + 1, int(place[3])
        unwanted = begin - first
    if unwanted > LARGEST_WITHOUT_RANGES:
        message = "the server does not serve byte ranges. Download the file first"
        raise OSError(errno.ENOTSUP, message)
    size = max(0, min(end, stop, file_size) - begin)
    return Served(begin - first if size else 0, size, file_size)


def _is_labelled_range(place: re.Match[str] | None, headers: Mapping[str, str]) -> bool:
    """Content-Range means nothing in a 200 (RFC 9110, 14.4), but some servers send a range with
    that status. The body's length tells which it is. From the first byte, they are the same."""
    if not place:
        return False
    if "content-length" not in headers:
        return int(place[1]) == 0
    return int(headers["content-length"]) == int(place[2]) + 1 - int(place[1])


async def answer_to(request: Awaitable[Any], seconds: float) -> Any:
    """Waits for a status and headers."""
    try:
        return await asyncio.wait_for(request, seconds)
    except asyncio.TimeoutError:
        raise silence_error(seconds) from None


async def receive(
    read: Callable[[int], Awaitable[bytes]], most: int, silence: float, skip: int = 0
) -> bytes:
    """A body up to its end, or `most` bytes of it. The `skip` bytes before those are not kept."""
    pace, parts, received = Pace(silence), [], 0
    while received < skip + most:
        wanted = (
            min(skip - received, _SKIPPED_AT_ONCE) if received < skip else skip + most - received
        )
        try:
            part = await asyncio.wait_for(read(wanted), pace.patience(received))
        except asyncio.TimeoutError:
            raise pace.error(received) from None
        if not part:
            break
        if received >= skip:
            parts.append(part)
        received += len(part)
    return b"".join(parts)


def receive_from(body: Iterable[bytes], most: int, silence: float, skip: int = 0) -> bytes:
    """Like `receive`, from a client that blocks, and that has a limit on silence of its own."""
    pace, parts, received, end = Pace(silence), [], 0, skip + most
    for part in body if most else ():
        parts.append(part[max(0, skip - received) : end - received])
        received += len(part)
        if received > end:  # Not at `end`: only a body read to its end frees the connection.
            break
        if received < end and pace.patience(received) <= 0:
            raise pace.error(received)
    return b"".join(parts)


async def get_range(
    session: Any, url: Any, arguments: Mapping[str, Any], begin: int, end: int, silence: float
) -> tuple[bytes, int, Mapping[str, str]]:
    """With aiohttp: the bytes as they are sent, the file's size, and the answer's headers."""
    arguments = {"read_bufsize": end - begin + 2**16, **arguments, "auto_decompress": False}
    ranged = {**arguments, "headers": {**arguments["headers"], **range_header(begin, end)}}
    answer = await answer_to(session.get(url, **ranged), silence)
    if answer.status == 416 and not answer.headers.get("content-range", "")[-1:].isdecimal():
        answer.close()  # The range lies past the end. Learn where that is.
        answer = await answer_to(session.get(url, **arguments), silence)
    async with answer:
        part = served(answer.status, answer.headers, begin, end)
        data = await receive(answer.content.read, part.size, silence, part.skip)
        return part.complete(data), part.file_size, answer.headers
