"""The streams behind the fixtures of release c10399a."""

import gzip
import json
from itertools import islice

import numpy as np

import fastrec
from support import IDS, ROOT
from support.documents import TOKENS

STORED = ROOT / "tests/fixtures/c10399a"
NAMES = "abcd"
MIXED_STEPS = 12  # A mix has no end, so this many steps stand for what is left of it.

SMALL = {"shuffle": "blocks", "shuffle_buffer_bytes": 3000}
WAYS = {  # How a file is named, how often the list of files is repeated, and the options.
    "in order": ("{}", 1, {}),
    "shuffled": ("{}", 1, {"shuffle": True}),
    "blocks": ("{}", 1, SMALL),
    "gzip": ("{}.gz", 1, {}),
    "gzip, blocks": ("{}.gz", 1, SMALL),
    "gzip, default buffer": ("{}.gz", 1, {"shuffle": "blocks"}),
    "url": ("local://{}", 1, {}),
    "url, blocks": ("local://{}", 1, SMALL),
    "url, 16 files": ("local://{}", 4, SMALL),
}


# Release 0.2 made the fixtures with this file, and split no other way.
BY_POSITION = {} if fastrec.__version__ == "0.2.0" else {"by": "position"}


def with_noise(batch, rng):
    return {"id": batch["id"] * 1000 + rng.integers(1000, size=len(batch["id"]))}


def parts(reader, *fractions, seed=0):
    return reader.split(*fractions, seed=seed, **BY_POSITION)


KINDS = {
    "reader": lambda r: r,
    "random_map": lambda r: r.random_map(with_noise),
    "slice": lambda r: r.select(slice(None, 10, -1)),
    "mask": lambda r: r.select(np.arange(r.num_records) % 3 > 0),
    "unsorted": lambda r: r.select([n * 37 % 100 for n in range(110)]),
    "split": lambda r: parts(r, 0.75, 0.25)[0],
    "split twice": lambda r: parts(parts(r, 0.1, 0.9)[1], 0.8, 0.2, seed=3)[0],
    "pack": lambda r: r.pack(12),
    "pack whole": lambda r: r.pack(12, split=False),
    "pack of split": lambda r: parts(r, 0.9, 0.1)[0].pack(8),
    "bucket": lambda r: r.bucket("tokens"),
    "bucket, max_tokens": lambda r: r.bucket("tokens", max_tokens=24),
    "mix": lambda r: fastrec.mix([r, parts(r, 0.75, 0.25)[1]], [2, 1]),
    "packed mix": lambda r: fastrec.mix([p.pack(12) for p in parts(r, 0.7, 0.3)], [2, 1]),
}


def open_stream(kind, way, shard, folder=STORED, **more):
    pattern, repeats, options = WAYS[way]
    files = [pattern.format(f"{folder}/{name}") for name in NAMES * repeats]
    schema = TOKENS if "pack" in kind else IDS | TOKENS if "bucket" in kind else IDS
    options = {"batch_size": 3, "seed": 5, "shard": tuple(shard)} | options | more
    return KINDS[kind](fastrec.Reader(files, schema, **options))


def rows_of(batches, steps=None):
    """For each batch its records' ids, or else its packed rows."""
    return [np.asarray(b["id" if "id" in b else "tokens"]).tolist() for b in islice(batches, steps)]


def rest_of(stream, kind):
    return rows_of(stream, MIXED_STEPS if "mix" in kind else None)


def cases(name):
    return json.loads(gzip.decompress((STORED / f"{name}.json.gz").read_bytes()))


def listed(value):
    """Any batch as built-in types."""
    if isinstance(value, dict):
        return {name: listed(each) for name, each in value.items()}
    if isinstance(value, fastrec.Sparse):
        return [listed(each) for each in (value.indices, value.values, value.dense_shape)]
    return repr(value.tolist())
