"""hf://. The Hub rations calls of its API, so a file's version comes with its bytes."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterable, Iterator
from typing import Any

from fastrec._files.store import Stat
from fastrec._files.stores.generic import FsspecStore
from fastrec._files.stores.ranges import range_header, receive_from, served
from fastrec._files.stores.retry import StatusError


class HubStore(FsspecStore):
    def _address(self) -> str:
        return "hf://"

    def _info(self, path: str) -> Any:
        """Only for its type, so the folder's last listing will do, for all its files."""
        self._resolve(path)
        with contextlib.suppress(FileNotFoundError):
            return self._run(lambda fs: fs.info(path), self._limits.listing)
        return self._current_info(path)

    def _current_info(self, path: str) -> Any:
        return self._run(lambda fs: fs.info(path, refresh=True))

    def _list(self, folder: str) -> list[str]:
        def entries(fs: Any) -> list[Any]:
            fs.dircache.clear()  # Not `invalidate_cache`, which forgets that the repository exists.
            return list(fs.ls(folder, detail=True, refresh=True))

        spelled = self._resolve(folder).unresolve()  # As in the entries, which may escape it.
        return self._names_of(self._run(entries, self._limits.listing), f"hf://{spelled}")

    def _stat(self, path: str) -> Stat:
        return self._fetch(path, 0, 1)[1]

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        url = self._download_url(path)

        def get(fs: Any) -> tuple[bytes, int, str]:
            headers = {"Accept-Encoding": "identity", **range_header(begin, end)}
            with self._get(url, {**fs._api._build_hf_headers(), **headers}) as (answer, body):
                part = served(answer.status_code, answer.headers, begin, end, self._limits)
                data = part.complete(receive_from(body, part.size, self._limits, part.skip))
            # The Hub names the content of a large file as it redirects to the server that has it.
            linked = (each.headers.get("x-linked-etag") for each in [*answer.history, answer])
            return data, part.file_size, next(filter(None, linked), answer.headers.get("etag", ""))

        try:
            data, size, version = self._run(get, self._limits.seconds_for(end - begin))
        except StatusError as error:
            if error.status != 416:  # The range lies past the end, but where is that?
                raise
            data, size, version = (
                b"",
                self._current_info(path)["size"],
                error.headers.get("etag", ""),
            )
        return data, Stat(size, version or self._content_id(path))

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
            return self._run(lambda fs: str(fs.url(path)), self._limits.listing)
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
        where = self._resolve(path)
        if not hasattr(where, "repo_id"):
            return self._stat_of(self._current_info(path)).version
        asked = {"repo_type": where.repo_type, "revision": where.revision}
        found = self._run(
            lambda fs: fs._api.get_paths_info(where.repo_id, where.path_in_repo, **asked)
        )
        if not found:
            raise FileNotFoundError
        return str(found[0].blob_id)

    @contextlib.contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[tuple[Any, Iterable[bytes]]]:
        """On the client's own session, which knows of proxies and of HF_HUB_OFFLINE."""
        from huggingface_hub import get_session

        session: Any = get_session()
        arguments = {"headers": headers, "timeout": self._limits.silence}
        if callable(session.stream):
            with session.stream("GET", url, follow_redirects=True, **arguments) as answer:
                yield answer, answer.iter_raw()
        else:  # Before version 1.0 it is one of `requests`.
            with session.get(url, stream=True, **arguments) as answer:
                yield answer, answer.raw.stream(decode_content=False)
