"""Which store serves a URL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import fsspec

from fastrec._base.errors import needs_extra
from fastrec._base.text import printable, quote
from fastrec._files.store import LOCAL, folder_of, is_url, public_name

with needs_extra("remote", "Reading a URL"):
    from fastrec._files.stores.archive import ArchiveStore
    from fastrec._files.stores.buckets import GcsStore, S3Store
    from fastrec._files.stores.cached import CachedStore
    from fastrec._files.stores.connection import protocol_of
    from fastrec._files.stores.generic import FsspecStore
    from fastrec._files.stores.http import HttpStore
    from fastrec._files.stores.hub import HubStore

_STORES: dict[str, type[FsspecStore]] = {
    "http": HttpStore,
    "https": HttpStore,
    "s3": S3Store,
    "s3a": S3Store,
    "gs": GcsStore,
    "gcs": GcsStore,
    "hf": HubStore,
}
_CACHES = ("simplecache", "filecache", "blockcache", "cached")
_ARCHIVES = ("zip", "tar")


def store_for(
    url: str, storage_options: Mapping[str, Any]
) -> FsspecStore | CachedStore | ArchiveStore:
    """Cheap: what costs something to open is kept for the life of the process."""
    protocol = protocol_of(url)
    first, chained, rest = url.partition("::")
    if chained and (first in _CACHES or protocol in _ARCHIVES):
        # As in fsspec, each link's options are under its protocol, and the first gets all others.
        later = {protocol_of(link) for link in rest.split("::")}
        inner = {name: value for name, value in storage_options.items() if name in later}
        if protocol in _ARCHIVES:
            outer = store_for(rest, inner) if is_url(rest) else LOCAL
            return ArchiveStore(url, inner, outer)
        own = {**storage_options.get(protocol, {}), **storage_options}
        for name in own.keys() - {
            "cache_storage",
            "cache_limit",
            *later,
            *fsspec.available_protocols(),
        }:
            raise ValueError(
                f"{first}:: takes cache_storage and cache_limit, not {quote(name)}. Put the "
                "store's own options under its protocol: "
                f'storage_options={{"{protocol_of(rest)}": {{...}}}}.'
            )
        return CachedStore(
            f"{first}::", store_for(rest, inner), own.get("cache_storage"), own.get("cache_limit")
        )
    return _STORES.get(protocol, FsspecStore)(url, storage_options)


def store_to_write(url: str, storage_options: Mapping[str, Any] | None) -> FsspecStore:
    """It takes URLs as `behind_caches` gives them."""
    store = store_for(url, storage_options or {})
    while isinstance(store, CachedStore):
        store = store.source
    if not isinstance(store, FsspecStore) or isinstance(store, HttpStore) or not folder_of(url):
        raise ValueError(
            f"nothing can be written at {printable(public_name(url))}. Write to a bucket, with no "
            "query or archive in its URL, or to a local folder. To index such files, leave out "
            "--beside."
        )
    return store
