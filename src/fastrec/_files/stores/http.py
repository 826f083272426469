"""http:// and https://."""

from __future__ import annotations

import errno
import functools
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from fastrec._base.text import printable
from fastrec._files.store import Stat, public_name
from fastrec._files.stores.connection import Connection, connect, protocol_of
from fastrec._files.stores.generic import FsspecStore
from fastrec._files.stores.limits import LISTING_SECONDS
from fastrec._files.stores.links import names_on_page
from fastrec._files.stores.ranges import UnknownSize, answer_to, get_range, receive
from fastrec._files.stores.retry import StatusError, time_ns

LARGEST_PAGE = 256 << 20


class HttpStore(FsspecStore):
    """Makes its own requests on fsspec's session.

    fsspec's would take a 503 for a missing file and a whole file for a range of it, would not show
    which version of the file an answer came from, and would overlook some links.
    """

    def is_file(self, path: str) -> bool:
        name = public_name(path)
        if name.endswith("/") or "*" in name or re.search(r"@\d+(\.\w+)*$", name):
            if "?" in path:
                raise ValueError(
                    f'{printable(name)} stands for many files, but over HTTP a "?" starts the '
                    'query of one. List their URLs, or pass storage_options={"params": {...}}.'
                )
            return False
        if "[" in urlsplit(name).path:  # A pattern, unless there is such a file.
            try:
                self.stat(path)
            except FileNotFoundError:
                return False
        return True

    def is_folder(self, path: str) -> bool:
        return public_name(path).endswith("/")

    def plain_name(self, name: str) -> str:
        return unquote(name)

    def _address(self) -> str:
        return f"{protocol_of(self._url)}://"  # To fsspec, "[::1]" would be a chain.

    def _connect(self) -> Connection:
        options = dict(self._options)
        options = {**options.pop(protocol_of(self._url), {}), **options}
        if "get_client" not in options:
            options["get_client"] = _session
        return connect(self._address(), options, self._silence)

    def _stat(self, path: str) -> Stat:
        return self._fetch(path, 0, 1)[1]

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        async def get(encoding: str) -> tuple[bytes, int, Mapping[str, str]]:
            session, url, arguments = await self._prepare(path)
            arguments["headers"] = {**arguments.get("headers", {}), "Accept-Encoding": encoding}
            return await get_range(session, url, arguments, begin, end, self._silence)

        try:
            data, size, headers = self._connection.wait(None, lambda: get("identity"))
        except UnknownSize:  # Perhaps it is stored with gzip, and the server inflates it for us.
            data, size, headers = self._connection.wait(None, lambda: get("gzip"))
        modified = headers.get("last-modified", "")
        return data, Stat(size, headers.get("etag") or modified, time_ns(modified))

    def _list(self, folder: str) -> list[str]:
        async def get() -> tuple[str, str]:
            session, url, arguments = await self._prepare(folder)
            answer = await answer_to(session.get(url, **arguments), self._silence)
            async with answer:
                if answer.status != 200:
                    raise StatusError(answer.status, answer.headers)
                if "html" not in answer.headers.get("content-type", "html").lower():
                    message = "the server's answer is no page of links. List the files' URLs"
                    raise OSError(errno.ENOTSUP, message)
                page = await receive(answer.content.read, LARGEST_PAGE + 1, self._silence)
                if len(page) > LARGEST_PAGE:
                    message = f"the page is over {LARGEST_PAGE >> 20} MiB. List the files' URLs"
                    raise OSError(errno.ENOTSUP, message)
                return page.decode(answer.charset or "utf-8", "replace"), str(answer.url)

        page, found_at = self._connection.wait(LISTING_SECONDS, get)
        return names_on_page(page, found_at, folder, in_text=self._fs.simple_links)

    async def _prepare(self, url: str) -> tuple[Any, Any, dict[str, Any]]:
        import aiohttp

        fs = self._fs
        arguments = {"timeout": aiohttp.ClientTimeout(), **fs.kwargs}
        # Whoever names a timeout knows their server better than we do.
        given = arguments["timeout"]
        seconds = [getattr(given, name, given) for name in ("total", "sock_read")]
        self._silence = max(filter(None, seconds), default=self._silence)
        return (
            await fs.set_session(),
            fs.encode_url(url) if fs.encoded else _as_given(url),
            arguments,
        )


def _as_given(url: str) -> Any:
    """Escapes only what no URL may hold. aiohttp would also undo escapes, and spoil a signature."""
    import yarl

    tidy, parts = yarl.URL(url), urlsplit(url)
    path = tidy.raw_path if re.search(r"/\.\.?(/|$)", parts.path) else parts.path
    target = re.sub("%(?![0-9A-Fa-f]{2})", "%25", path + "?" * bool(parts.query) + parts.query)
    target = quote(target, safe="%/?:@!$&'()*+,;=")
    return yarl.URL(f"{tidy.scheme}://{tidy.raw_authority}{target}", encoded=True)


async def _session(**arguments: Any) -> Any:
    """A session that also follows redirects as they are given: they often lead to signed URLs."""
    import aiohttp

    faithful = {"requote_redirect_url": False, "request_class": _request_class()}
    return aiohttp.ClientSession(**{**faithful, **arguments})


@functools.cache
def _request_class() -> type:
    import aiohttp

    class Request(aiohttp.ClientRequest):
        def __init__(self, method: str, url: Any, **arguments: Any) -> None:
            text = str(url)
            is_legal = text.isascii() and " " not in text
            super().__init__(method, url if is_legal else _as_given(text), **arguments)

    return Request
