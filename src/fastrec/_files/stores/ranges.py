"""Reads the answer to a request for a range of bytes, and no more of it than was asked for."""

from __future__ import annotations

import asyncio
import errno
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

from fastrec._files.stores.limits import Limits, Pace, silence_error
from fastrec._files.stores.retry import StatusError


class Served(NamedTuple):
    """`body[begin:end]` is what was asked for, or the first of it."""

    begin: int
    end: int
    file_size: int

    def cut(self, body: bytes) -> bytes:
        if len(body) < self.end:
            raise OSError(f"the answer ended after {len(body):,} of {self.end:,} bytes")
        return body[self.begin : self.end]


class UnknownSize(OSError):
    def __init__(self) -> None:
        message = "the server does not tell the file's size. Download the file first"
        super().__init__(errno.ENOTSUP, message)


def range_header(begin: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={begin}-{end - 1}"}


def served(status: int, headers: Mapping[str, str], begin: int, end: int, limits: Limits) -> Served:
    """What the body of this answer holds. Raises if it is of no use."""
    given, _, total = headers.get("content-range", "").rpartition("/")
    if status == 416 and total.isdecimal():  # The range lies past the end.
        return Served(0, 0, int(total))
    if status not in (200, 206):
        raise StatusError(status, headers)
    if status == 200 and not given:  # The whole file: the server ignores ranges.
        if "content-length" not in headers:
            raise UnknownSize
        size = int(headers["content-length"])
        if size > limits.largest_without_ranges:
            message = "the server does not serve byte ranges. Download the file first"
            raise OSError(errno.ENOTSUP, message)
        return Served(begin, min(end, size), size)
    last = re.fullmatch(rf"bytes {begin}-(-?[0-9]+)", given)
    if not last:
        raise OSError(f"asked for the bytes from {begin}, got {given!r}")
    if not total.isdecimal():
        raise UnknownSize
    return Served(0, max(0, min(end, int(last[1]) + 1, int(total)) - begin), int(total))


async def answer_to(request: Awaitable[Any], seconds: float) -> Any:
    """Waits for a status and headers."""
    try:
        return await asyncio.wait_for(request, seconds)
    except asyncio.TimeoutError:
        raise silence_error(seconds) from None


async def receive(read: Callable[[int], Awaitable[bytes]], most: int, limits: Limits) -> bytes:
    """A body up to its end, or its first `most` bytes."""
    pace, parts, received = Pace(limits), [], 0
    while received < most:
        try:
            part = await asyncio.wait_for(read(most - received), pace.patience(received))
        except asyncio.TimeoutError:
            raise pace.error(received) from None
        if not part:
            break
        parts.append(part)
        received += len(part)
    return b"".join(parts)


def receive_from(body: Iterable[bytes], most: int, limits: Limits) -> bytes:
    """Like `receive`, from a client that blocks, and that has a limit on silence of its own."""
    pace, parts, received = Pace(limits), [], 0
    for part in body if most else ():
        parts.append(part[: most - received])
        received += len(part)
        if received > most:  # Not at `most`: only a body read to its end frees the connection.
            break
        if received < most and pace.patience(received) <= 0:
            raise pace.error(received)
    return b"".join(parts)


async def get_range(
    session: Any, url: Any, arguments: Mapping[str, Any], begin: int, end: int, limits: Limits
) -> tuple[bytes, int, Mapping[str, str]]:
    """With aiohttp: the bytes as they are sent, the file's size, and the answer's headers."""
    arguments = {"read_bufsize": end - begin + 2**16, **arguments, "auto_decompress": False}
    ranged = {**arguments, "headers": {**arguments["headers"], **range_header(begin, end)}}
    answer = await answer_to(session.get(url, **ranged), limits.silence)
    if answer.status == 416 and not answer.headers.get("content-range", "")[-1:].isdecimal():
        answer.close()  # The range lies past the end. Learn where that is.
        answer = await answer_to(session.get(url, **arguments), limits.silence)
    async with answer:
        part = served(answer.status, answer.headers, begin, end, limits)
        body = await receive(answer.content.read, part.end, limits)
        return part.cut(body), part.file_size, answer.headers
