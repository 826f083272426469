"""hf://. The Hub rations calls of its API and of /resolve/, but not the links that these give."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from fastrec._files.store import INDEX_SUFFIX, VALUES_SUFFIX, Stat
from fastrec._files.stores.connection import lock_for
from fastrec._files.stores.generic import FsspecStore
from fastrec._files.stores.limits import LISTING_SECONDS
from fastrec._files.stores.ranges import range_header, receive_from, served
from fastrec._files.stores.retry import StatusError

_REDIRECTS = (301, 302, 303, 307, 308)
_EXPIRED = (400, 401, 403, 404, 410)  # How servers refuse a link that is too old.
_MOST_REDIRECTS = 10
_MOST_LINKS = 1 << 15  # Of about 2 KiB each.
_LOCKS = 1024


class Link(NamedTuple):
    """Where a file is downloaded from."""

    url: str
    version: str  # Of the content that the URL is signed for. Empty if it gives the newest.


_links: dict[tuple[str, str], Link] = {}  # By the file's /resolve/ URL and the token.


class HubStore(FsspecStore):
    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        key = self._retry(path, lambda: self._key(path))
        if (link := _links.get(key)) and link.version not in ("", expected.version):
            _links.pop(key, None)  # Another process may have seen a later version than this one.
        return super().read(path, begin, end, expected)

    def unchanged_in(self, folder: str, stats: Mapping[str, Stat]) -> list[str]:
        """The names whose version is a hash that the folder's listing still shows."""
        try:
            entries = self._retry(folder, lambda: self._entries(folder))
        except FileNotFoundError:
            return []
        hashes = {entry["name"].rpartition("/")[2]: _hashes_in(entry) for entry in entries}
        return [
            name
            for name, stat in stats.items()
            if stat.version.removeprefix("W/").strip('"') in hashes.get(name, ())
        ]

    def _address(self) -> str:
        return "hf://"

    def _info(self, path: str) -> Any:
        """Only for its type, so the folder's last listing will do, for all its files."""
        self._resolve(path)
        with contextlib.suppress(FileNotFoundError):
            return self._run(lambda fs: fs.info(path), LISTING_SECONDS)
        return self._current_info(path)

    def _current_info(self, path: str) -> Any:
        return self._run(lambda fs: fs.info(path, refresh=True))

    def _entries(self, folder: str) -> list[Any]:
        def entries(fs: Any) -> list[Any]:
            fs.dircache.clear()  # Not `invalidate_cache`, which forgets that the repository exists.
            return list(fs.ls(folder, detail=True, refresh=True))

        return self._run(entries, LISTING_SECONDS)

    def _list(self, folder: str) -> list[str]:
        spelled = self._resolve(folder).unresolve()  # As in the entries, which may escape it.
        return self._names_of(self._entries(folder), f"hf://{spelled}")

    def _stat(self, path: str) -> Stat:
        if path.endswith((INDEX_SUFFIX, VALUES_SUFFIX)):  # They are rare, and a listing tells.
            self._run(lambda fs: fs.info(path), LISTING_SECONDS)
        _links.pop(self._key(path), None)  # Only a new link tells the current version.
        return self._fetch(path, 0, 1)[1]

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        key = self._key(path)
        link = self._link(key)
        try:
            return self._fetch_from(link, path, begin, end)
        except StatusError as error:
            if not link.version or error.status not in _EXPIRED:
                raise
        return self._fetch_from(self._link(key, refused=link), path, begin, end)

    def _key(self, path: str) -> tuple[str, str]:
        return self._download_url(path), str(self._fs.token)

    def _link(self, key: tuple[str, str], refused: Link | None = None) -> Link:
        """Kept until it is refused. Of the threads that need a new one, only the first asks."""
        with lock_for("link", hash(key) % _LOCKS):
            link = _links.get(key)
            if link is None or link is refused:
                link = self._run(lambda _: self._new_link(key[0]))
                if len(_links) >= _MOST_LINKS:
                    _links.clear()
                _links[key] = link
            return link

    def _new_link(self, resolve_url: str) -> Link:
        """Asks for no range, as the Hub may sign the link for that range alone."""
        url = resolve_url
        for _ in range(_MOST_REDIRECTS):  # A repository that was renamed takes two.
            with self._get(url, {}, follow=False) as (answer, body):
                if answer.status_code == 200:
                    break  # As from a mirror, which serves files itself.
                if answer.status_code not in _REDIRECTS:
                    raise StatusError(answer.status_code, answer.headers)
                receive_from(body, 1 << 16, self._silence)  # Frees the connection.
            url = urljoin(url, answer.headers["location"])
            if version := answer.headers.get("x-linked-etag"):
                return Link(url, version)
            if "/resolve/" not in urlsplit(url).path:
                break
        return Link(resolve_url, "")

    def _fetch_from(self, link: Link, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        def get(_: Any) -> tuple[bytes, int, str]:
            with self._get(link.url, range_header(begin, end), follow=True) as (answer, body):
                part = served(answer.status_code, answer.headers, begin, end)
                data = part.complete(receive_from(body, part.size, self._silence, part.skip))
            linked = (each.headers.get("x-linked-etag") for each in [*answer.history, answer])
            return data, part.file_size, next(filter(None, linked), answer.headers.get("etag", ""))

        try:
            data, size, version = self._run(get, self._seconds_for(end - begin))
        except StatusError as error:
            if error.status != 416:  # The range lies past the end, but where is that?
                raise
            data, size, version = (
                b"",
                self._current_info(path)["size"],
                error.headers.get("etag", ""),
            )
        return data, Stat(size, link.version or version or self._content_id(path))

    def _resolve(self, path: str) -> Any:
        try:
            return self._run(lambda fs: fs.resolve_path(path))
        except FileNotFoundError:
            self._fs.invalidate_cache()  # Or it would be missing for the life of the process.
            message = "no such repository or revision. For a private one, run `hf auth login`"
            raise OSError(errno.ENOENT, message) from None
        except (ValueError, NotImplementedError) as error:  # Not the name of a repository.
            raise OSError(errno.ENOTSUP, str(error)) from None

    def _download_url(self, path: str) -> str:
        from huggingface_hub import hf_hub_url

        where = self._resolve(path)
        if not hasattr(where, "repo_id"):  # In a bucket.
            return self._run(lambda fs: str(fs.url(path)), LISTING_SECONDS)
        if not where.path_in_repo:
            raise OSError(errno.ENOENT, "a repository, not a file")
        return hf_hub_url(
            where.repo_id,
            where.path_in_repo,
            repo_type=where.repo_type,
            revision=where.revision,
            endpoint=self._fs.endpoint,
        )

    def _content_id(self, path: str) -> str:
        """For a mirror that sends no ETag."""
        from huggingface_hub import HfApi

        where = self._resolve(path)
        if not hasattr(where, "repo_id"):
            return self._stat_of(self._current_info(path)).version
        asked = {"repo_type": where.repo_type, "revision": where.revision}
        api = HfApi(endpoint=self._fs.endpoint, token=self._fs.token)
        found = self._run(lambda _: api.get_paths_info(where.repo_id, where.path_in_repo, **asked))
        if not found or not hasattr(found[0], "blob_id"):  # Or a folder.
            raise FileNotFoundError
        return str(found[0].blob_id)

    @contextlib.contextmanager
    def _get(
        self, url: str, headers: dict[str, str], *, follow: bool
    ) -> Iterator[tuple[Any, Iterable[bytes]]]:
        """On the client's own session, which knows of proxies and of HF_HUB_OFFLINE."""
        from huggingface_hub import get_session
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        at_hub = urlsplit(url)[:2] == urlsplit(self._fs.endpoint)[:2]  # No other gets the token.
        own = build_hf_headers(token=self._fs.token if at_hub else False)
        headers = {**own, "Accept-Encoding": "identity", **headers}
        session: Any = get_session()
        arguments = {"headers": headers, "timeout": self._silence}
        if callable(session.stream):
            with session.stream("GET", url, follow_redirects=follow, **arguments) as answer:
                yield answer, answer.iter_raw()
        else:  # Before version 1.0 it is one of `requests`.
            with session.get(url, stream=True, allow_redirects=follow, **arguments) as answer:
                yield answer, answer.raw.stream(decode_content=False)


def _hashes_in(entry: Mapping[str, Any]) -> set[str]:
    """Any of which the Hub may send as a file's ETag."""
    large = getattr(entry.get("lfs"), "sha256", None)
    return set(filter(None, [entry.get("blob_id"), entry.get("xet_hash"), large]))
