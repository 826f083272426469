"""A read-only S3 on this machine, which serves a folder as the bucket "b", with a delay."""

import asyncio
import contextlib
import multiprocessing
import os
import socket
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from aiohttp import web

from fastrec._files.store import LOCAL


class Store(NamedTuple):
    options: dict[str, Any]  # As storage_options.
    counts: Any  # The requests and the bytes so far.

    def take_counts(self) -> tuple[int, int]:
        found = tuple(self.counts)
        self.counts[:] = [0, 0]
        return found


@contextlib.contextmanager
def serving(root: str, delay: float) -> Iterator[Store]:
    counts = multiprocessing.Array("q", 2, lock=False)
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        context = multiprocessing.get_context("fork")
        process = context.Process(target=_serve, args=(listener, root, delay, counts), daemon=True)
        process.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield Store({"anon": True, "endpoint_url": url}, counts)
        process.kill()


def _serve(listener: socket.socket, root: str, delay: float, counts: Any) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        counts[0] += 1
        await asyncio.sleep(delay)
        if "list-type" in request.query:
            return web.Response(text=_listing(root, request.query))
        path = os.path.join(root, request.path.removeprefix("/b/"))
        if not os.path.isfile(path):
            return web.Response(status=404, text="<Error><Code>NoSuchKey</Code></Error>")
        size, headers = os.path.getsize(path), {"ETag": _tag(path)}
        if request.method == "HEAD":
            headers["Last-Modified"] = time.strftime("%a, %d %b %Y %H:%M:%S GMT", _time(path))
            return web.Response(headers=headers | {"Content-Length": str(size)})
        begin, end, _ = request.http_range.indices(size)
        with open(path, "rb") as file:
            data = os.pread(file.fileno(), end - begin, begin)
        counts[1] += len(data)
        headers["Content-Range"] = f"bytes {begin}-{end - 1}/{size}"
        return web.Response(status=206, body=data, headers=headers)

    async def run() -> None:
        await asyncio.get_running_loop().create_server(web.Server(answer), sock=listener)
        await asyncio.Event().wait()

    asyncio.run(run())


def _listing(root: str, query: Any) -> str:
    folder, slash, start = query.get("prefix", "").rpartition("/")
    where, at = os.path.join(root, folder), int(query.get("continuation-token", 0))
    names = sorted(os.listdir(where)) if os.path.isdir(where) else []
    names = [name for name in names if name.startswith(start)]
    end = at + int(query.get("max-keys", 1000))
    text = f"<KeyCount>{len(names[at:end])}</KeyCount>"
    if names[end:]:
        text += (
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{end}</NextContinuationToken>"
        )
    for name in names[at:end]:
        path = os.path.join(where, name)
        text += (
            f"<Contents><Key>{folder}{slash}{name}</Key><Size>{os.path.getsize(path)}</Size>"
            f"<ETag>{_tag(path)}</ETag><LastModified>"
            f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', _time(path))}</LastModified></Contents>"
        )
    return f"<ListBucketResult>{text}</ListBucketResult>"


def _tag(path: str) -> str:
    """The local version, so that a manifest made in the folder holds as if made in the bucket."""
    return LOCAL.stat(path).version


def _time(path: str) -> time.struct_time:
    return time.gmtime(os.path.getmtime(path))
