"""The store of a path or URL. Those of URLs need fsspec, and are loaded on first use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastrec._files.store import LOCAL, Stat, Store, is_url


def store_for(path: str, storage_options: Mapping[str, Any] | None) -> Store:
    if not is_url(path):
        return LOCAL
    from fastrec._files import remote

    return remote.store_for(path, storage_options or {})


def known_unchanged(
    stats: Mapping[str, Stat], storage_options: Mapping[str, Any] | None
) -> set[str]:
    """Paths that need no `stat` each, as their store has confirmed many of them at once."""
    on_hub = {path: stat for path, stat in stats.items() if "hf://" in path}
    if not on_hub:
        return set()
    from fastrec._files import remote

    return remote.unchanged_on_hub(on_hub, storage_options or {})
