"""The streams behind the fixtures in `plans`."""

import hashlib
import json

from support import ROOT
from support.documents import as_lists, stream_of_kind

PLANS = ROOT / "tests/fixtures/plans"
# Each is the files' suffix, and options. A small buffer makes several rounds of an epoch.
WAYS = {
    "in order": ("", {"shuffle": False}),
    "full": ("", {"shuffle": True}),
    "full, rank": ("", {"shuffle": True, "shard": (1, 3)}),
    "blocks, rank": ("", {"shard": (0, 2)}),
    "blocks, small buffer": ("", {"shuffle_buffer_bytes": 8000}),
    "gzip": (".gz", {}),
    "gzip, rank, small buffer": (".gz", {"shard": (1, 2), "shuffle_buffer_bytes": 8000}),
}


def open_stream(folder, kind, way):
    suffix, options = WAYS[way]
    return stream_of_kind(kind, [f"{folder}/{name}{suffix}" for name in "abc"], epochs=2, **options)


def digest_of(batches):
    return hashlib.sha256(json.dumps(as_lists(batches, 250)).encode()).hexdigest()[:24]
