"""s3:// and gs://. One request gives a range of bytes and the version that they are from."""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Mapping
from typing import Any

from fastrec._base.text import printable
from fastrec._files.store import MOST_REQUESTS, Stat, public_name
from fastrec._files.stores.connection import Connection, connect
from fastrec._files.stores.generic import FsspecStore
from fastrec._files.stores.limits import LISTING_SECONDS
from fastrec._files.stores.ranges import answer_to, get_range, range_header, receive, served
from fastrec._files.stores.retry import StatusError

_GENERATION = re.compile(r"(?:#|\?generation=)([0-9]+)$")


class BucketStore(FsspecStore):
    """Lists by the exact prefix. The clients' `ls` trims slashes, and so loses the key "dir//b"."""

    @functools.cached_property
    def _listings(self) -> dict[tuple[str, str], dict[str, Any]]:
        """By bucket and prefix: each key, with its info if it is an object's."""
        return {}

    def stats_in(self, folder: str, names: list[str]) -> dict[str, Stat] | None:
        prefix = os.path.commonprefix(names)  # noqa: RUF071  (They are no paths.)
        bucket, own = self._split(folder)
        try:
            listing = self._listings.get((bucket, own)) or self._listings.get(
                (bucket, own + prefix)
            )
            listing = listing or self._retry(folder, lambda: self._listing(bucket, own + prefix))
        except (PermissionError, FileNotFoundError):  # Its objects may be open to us even so.
            return None
        return {key[len(own) :]: self._stat_of(info) for key, info in listing.items() if info}

    def move(self, path: str, to: str) -> None:
        self._change(to, lambda fs: fs.cp_file(path, to), LISTING_SECONDS)
        self.remove(path)

    def make_folder(self, folder: str) -> None:
        """Keys need none."""

    def _remove_empty(self, folder: str) -> None:
        """It has gone with its last key."""

    def _split(self, folder: str) -> tuple[str, str]:
        bucket, _, prefix = folder.partition("://")[2].lstrip("/").partition("/")
        return bucket, prefix

    def _listing(self, bucket: str, prefix: str) -> dict[str, Any]:
        listing = self._connection.wait(LISTING_SECONDS, lambda: self._keys(bucket, prefix))
        self._listings[bucket, prefix] = listing
        return listing

    def _address(self) -> str:
        return f"{self._url.partition(':')[0]}://"  # To fsspec, a key with "::" would be a chain.

    def _list(self, folder: str) -> list[str]:
        bucket, prefix = self._split(folder)
        if not bucket:
            return super()._list(folder)
        names = self._names_after(bucket, prefix)
        if prefix and not names:
            raise OSError(errno.ENOENT, "no such folder")
        return [name for name in names if name.strip("/")]  # The others are markers.

    def _names_after(self, bucket: str, prefix: str) -> list[str]:
        names = [key[len(prefix) :] for key in self._listing(bucket, prefix)]
        if "/" in names:  # A folder with no name, which no pattern could step into.
            names += ["/" + name for name in self._names_after(bucket, prefix + "/")]
        return names

    async def _keys(self, bucket: str, prefix: str) -> dict[str, Any]:
        """All that start with `prefix`, each cut after its next slash. An object has its info."""
        raise NotImplementedError


class S3Store(BucketStore):
    def _connect(self) -> Connection:
        _, names_version, version = self._url.partition("?versionId=")
        if names_version and not version:
            name = printable(public_name(self._url))
            raise ValueError(
                f'the URL of {name} ends with "?versionId=". Add the ID, or remove that.'
            )
        if names_version:  # Or s3fs would drop it, and read the newest.
            self._options = {**self._options, "version_aware": True}
        config = {
            "max_pool_connections": MOST_REQUESTS,
            **(self._options.get("config_kwargs") or {}),
        }
        return connect(self._address(), {**self._options, "config_kwargs": config}, LISTING_SECONDS)

    async def _keys(self, bucket: str, prefix: str) -> dict[str, Any]:
        return {
            entry["name"][len(bucket) + 1 :] + "/" * is_folder: None if is_folder else entry
            async for entry in self._fs._iterdir(bucket, prefix=prefix)
            for is_folder in [entry["type"] == "directory"]
        }

    def _stat_of(self, info: Any) -> Stat:
        """Only a listing tells parts of a second."""
        stat = super()._stat_of(info)
        return stat._replace(modified_ns=stat.modified_ns // 10**9 * 10**9)

    def _info(self, path: str) -> Any:
        # It may have to queue behind ranges, as below.
        return self._connection.wait(LISTING_SECONDS, lambda: self._fs._info(path, refresh=True))

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        bucket, key, version = self._fs.split_path(path)
        arguments = {"Bucket": bucket, "Key": key, **range_header(begin, end), **self._fs.req_kw}
        arguments |= {"VersionId": version} if version else {}

        async def get() -> tuple[bytes, int, str]:
            # botocore notices silence itself, and its queue for a connection must not pass for it.
            seconds = self._seconds_for(end - begin)
            answer = await answer_to(self._fs._call_s3("get_object", **arguments), seconds)
            try:
                head = answer["ResponseMetadata"]
                part = served(head["HTTPStatusCode"], head["HTTPHeaders"], begin, end)
                data = await receive(answer["Body"].read, part.size, self._silence, part.skip)
                return part.complete(data), part.file_size, answer.get("ETag", "")
            finally:
                answer["Body"].close()

        try:
            data, size, etag = self._connection.wait(None, get)
        except OSError as error:
            if "InvalidRange" not in str(error.__cause__):
                raise
            return b"", self._stat(path)  # It has shrunk.
        return data, Stat(size, etag) if etag else self._stat(path)


class GcsStore(BucketStore):
    """A path that ends with "#123" names that generation, unless an object has this very name."""

    def read(self, path: str, begin: int, end: int, expected: Stat) -> bytes:
        if self._generation_in(path) == expected.version:
            return self._version_aware().read(path, begin, end, expected)
        return super().read(path, begin, end, expected)

    def _generation_in(self, path: str) -> str | None:
        """One that this store's client would take for a part of the name."""
        found = _GENERATION.search(path)
        return found[1] if found and not self._fs.version_aware else None

    def _version_aware(self) -> GcsStore:
        return GcsStore(self._url, {**self._options, "version_aware": True})

    async def _keys(self, bucket: str, prefix: str) -> dict[str, Any]:
        objects, folders = await self._fs._do_list_objects(bucket, prefix=prefix)
        return {entry["name"][len(bucket) + 1 :]: entry for entry in objects} | dict.fromkeys(
            folders
        )

    def _info(self, path: str) -> Any:
        try:
            return self._object(path)
        except FileNotFoundError:
            # Only a folder is left, though gcsfs may describe the object that marks it.
            return {**super()._info(path), "type": "directory"}

    def _stat(self, path: str) -> Stat:
        return self._stat_of(self._object(path))

    def _object(self, path: str) -> Any:
        """Not `info`, which lists a folder of that name as well."""
        self._fs.invalidate_cache()
        name = self._fs._strip_protocol(path)
        try:
            return self._connection.wait(self._silence, lambda: self._fs._get_object(name))
        except FileNotFoundError:
            if not self._generation_in(path):
                raise
            return self._version_aware()._object(path)

    def _headers(self, path: str) -> Any:
        """With a token, which is renewed if it is about to expire."""

        def headers(fs: Any) -> Any:
            # An object with Content-Encoding: gzip has a size and ranges only as it is stored.
            return fs._get_headers({"Accept-Encoding": "gzip"})

        try:
            return self._run(headers)
        except Exception as error:
            if getattr(error, "code", None) != 401:
                raise
        self._object(path)  # The renewal has failed. In a request of its own, gcsfs retries it.
        return self._run(headers)

    def _fetch(self, path: str, begin: int, end: int) -> tuple[bytes, Stat]:
        fs, headers = self._fs, self._headers(path)

        async def get() -> tuple[bytes, int, Mapping[str, str]]:
            import aiohttp

            await fs._set_session()
            arguments = {
                "headers": headers,
                "params": fs._get_params({}),
                "timeout": aiohttp.ClientTimeout(),
            }
            return await get_range(fs.session, fs.url(path), arguments, begin, end, self._silence)

        try:
            data, size, answer = self._connection.wait(None, get)
        except StatusError as error:
            if error.status not in (400, 401):
                raise
            # gcsfs knows what to do about a token that has expired or a bucket of a special kind.
            return super()._fetch(path, begin, end)
        generation = answer.get("x-goog-generation")
        return data, Stat(size, generation) if generation else self._stat(path)
