"""The data that the benchmark generates."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from fastrec._bench.contenders import Job
from fastrec._schema.columns import Batch, Schema
from fastrec._schema.composites import Stack
from fastrec._schema.ids import Hash, Lookup
from fastrec._schema.ragged import Ragged, splits_of
from fastrec._schema.specs import Fixed, Raw, Sequence, VarLen
from fastrec._write.encode import encode_batch
from fastrec._write.writer import Writer

_CHUNK_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Workload:
    record: str  # In words.
    schema: Mapping[str, Any]
    batch_size: int
    make: Callable[[Generator, int], Batch]  # That many random rows.
    written_as: Mapping[str, Any] | None = None  # If it has more than `schema` reads.
    shards: int = 4
    compression: str | None = None
    mixes_keys: bool = False
    # Writes a vocabulary into a folder, and gives the schema that is then read.
    with_vocabulary: Callable[[str], Mapping[str, Any]] | None = None

    def job(self, folder: str, total_bytes: int) -> Job:
        """Writes the files."""
        paths = self.write(folder, total_bytes)
        schema = self.with_vocabulary(folder) if self.with_vocabulary else self.schema
        return Job(paths, schema, self.batch_size, self.compression or "none")

    def write(self, folder: str, total_bytes: int) -> list[str]:
        """Writes about that many bytes before compression, and at least a batch to each shard."""
        rng = np.random.default_rng(0)
        schema = Schema.of(self.written_as or self.schema)
        record_bytes = len(encode_batch(self.make(rng, 16), schema)) // 16
        rows = max(
            total_bytes // self.shards // record_bytes, self.batch_size if self.shards < 16 else 1
        )
        chunk = max(1, _CHUNK_BYTES // record_bytes)
        paths = [
            os.path.join(folder, f"data-{n:05}-of-{self.shards:05}") for n in range(self.shards)
        ]
        for path in paths:
            with Writer(
                path, self.written_as or self.schema, compression=self.compression
            ) as writer:
                for done in range(0, rows, chunk):
                    batch = self.make(rng, min(chunk, rows - done))
                    if self.mixes_keys:
                        for record in _with_mixed_keys(batch, self.schema, rng):
                            writer.write(record)
                    else:
                        writer.write_batch(batch)
        return paths


def _with_mixed_keys(batch: Batch, schema: Mapping[str, Any], rng: Generator) -> Iterator[bytes]:
    """The rows as Examples that each list their (short) features in an order of their own."""
    columns = []
    for name, values in batch.items():
        framed, at, entries = encode_batch({name: values}, Schema.of({name: schema[name]})), 0, []
        while at < len(framed):  # A frame, around two bytes and the map's one entry.
            entries.append(framed[at + 14 : at + 12 + framed[at]])
            at += 16 + framed[at]
        columns.append(entries)
    table = rng.permuted(np.array(columns, dtype=object).T, axis=1)
    for entries in table.tolist():
        features = b"".join(entries)
        yield bytes([0x0A, len(features) & 127 | 128, len(features) >> 7]) + features


def _floats(rng: Generator, *shape: int) -> Any:
    return rng.standard_normal(shape, np.float32)


def _log_uniform(rng: Generator, below: float, *shape: int) -> Any:
    return np.exp(rng.uniform(0, np.log(below), shape)).astype(np.int64)


def _tabular(rng: Generator, rows: int) -> Batch:
    return {
        **{f"dense_{n}": _floats(rng, rows) for n in range(13)},
        **{f"sparse_{n}": _log_uniform(rng, 1e7, rows) for n in range(26)},
        "label": rng.integers(0, 2, rows),
    }


def _sequences(rng: Generator, rows: int) -> Batch:
    splits = splits_of(rng.integers(100, 501, rows))
    return {
        "inputs": Ragged(_floats(rng, splits[-1], 50), splits),
        "labels": Ragged(rng.integers(0, 10, splits[-1]), splits),
    }


def _ragged_tokens(rng: Generator, rows: int) -> Batch:
    splits = splits_of(rng.integers(1, 2049, rows))
    return {"tokens": Ragged(_log_uniform(rng, 50_257, splits[-1]), splits)}


def _hashes(rng: Generator, rows: int) -> Batch:
    return {
        "hashes": rng.integers(-(2**63), 2**63, (rows, 64)),
        "deltas": rng.integers(-100, 100, (rows, 64)),
    }


def _strings(rng: Generator, rows: int) -> Batch:
    return {f"word_{n}": _log_uniform(rng, 1e9, rows).astype("S") for n in range(8)}


_TABULAR = Workload(
    "13 floats, 26 int64 of 1 to 7 digits, a label",
    {
        **{f"dense_{n}": Fixed("float32") for n in range(13)},
        **{f"sparse_{n}": Fixed("int64") for n in range(26)},
        "label": Fixed("int64"),
    },
    1024,
    _tabular,
)
_IMAGE = Workload(
    "3,072 raw uint8 and a label",
    {"image": Raw("uint8", (32, 32, 3)), "label": Fixed("int64")},
    256,
    lambda rng, rows: {
        "image": rng.integers(0, 256, (rows, 32, 32, 3), np.uint8),
        "label": rng.integers(0, 10, rows),
    },
)

STANDARD = {
    "tiny": Workload(
        "3 small int64",
        {"values": Fixed("int64", (3,))},
        1024,
        lambda rng, rows: {"values": rng.integers(0, 100, (rows, 3))},
    ),
    "image": _IMAGE,
    "arrays": Workload(
        "raw float32 [500, 300] and [90, 1]",
        {"x": Raw("float32", (500, 300)), "y": Raw("float32", (90, 1))},
        20,
        lambda rng, rows: {"x": _floats(rng, rows, 500, 300), "y": _floats(rng, rows, 90, 1)},
    ),
    "floats": Workload(
        "a list of 1,330 floats",
        {"values": Fixed("float32", (1330,))},
        64,
        lambda rng, rows: {"values": _floats(rng, rows, 1330)},
    ),
    "sequence": Workload(
        "100 to 500 steps of 50 floats and a label, padded",
        {
            "inputs": Sequence(Fixed("float32", (50,)), pad=0),
            "labels": Sequence(Fixed("int64"), pad=0),
        },
        16,
        _sequences,
    ),
    "tabular": _TABULAR,
    "tokens": Workload(
        "2,048 log-uniform ids below 50,257",
        {"tokens": Fixed("int64", (2048,))},
        64,
        lambda rng, rows: {"tokens": _log_uniform(rng, 50_257, rows, 2048)},
    ),
    "gzip": dataclasses.replace(_TABULAR, record="tabular, gzipped", compression="gzip"),
}

UNFRIENDLY = {
    "mixed-keys": dataclasses.replace(
        _TABULAR, record="tabular, keys in another order in each record", mixes_keys=True
    ),
    "wide": Workload(
        "3 floats wanted out of 500",
        {f"feature_{n}": Fixed("float32") for n in (7, 250, 499)},
        1024,
        lambda rng, rows: {f"feature_{n}": _floats(rng, rows) for n in range(500)},
        written_as={f"feature_{n}": Fixed("float32") for n in range(500)},
    ),
    "hashes": Workload(
        "64 64-bit hashes and 64 small ints, half negative",
        {"hashes": Fixed("int64", (64,)), "deltas": Fixed("int64", (64,))},
        1024,
        _hashes,
    ),
    "ragged": Workload("1 to 2,048 token ids", {"tokens": VarLen("int64")}, 64, _ragged_tokens),
    "strings": Workload(
        "8 strings of 1 to 9 bytes", {f"word_{n}": Fixed("bytes") for n in range(8)}, 1024, _strings
    ),
    "one-file": dataclasses.replace(_TABULAR, record="tabular, in one file", shards=1),
    "small-files": dataclasses.replace(_TABULAR, record="tabular, in 2,000 files", shards=2000),
    "batch-1": dataclasses.replace(_IMAGE, record="image, in batches of 1", batch_size=1),
}

_STACKED = dataclasses.replace(
    _TABULAR,
    record="tabular, read with Stack into 3 outputs",
    schema={
        "dense": Stack(Fixed("float32"), [f"dense_{n}" for n in range(13)]),
        "sparse": Stack(Fixed("int64"), [f"sparse_{n}" for n in range(26)]),
        "label": Fixed("int64"),
    },
    written_as=_TABULAR.schema,
)

_ITEMS = 1_000_000


def _hex_ids(numbers: Any) -> Any:
    """Eight digits for each, which differ if the numbers do."""
    scattered = numbers.astype(np.uint32) * np.uint32(0x9E3779B1)
    return np.frombuffer(scattered.tobytes().hex().encode(), "S8")


def _clicks(rng: Generator, rows: int) -> Batch:
    batch = _tabular(rng, rows)
    return batch | {name: _hex_ids(batch[name]) for name in batch if name.startswith("sparse")}


def _histories(rng: Generator, rows: int) -> Batch:
    splits = splits_of(rng.integers(1, 201, rows))
    return {"items": Ragged(_hex_ids(rng.integers(0, _ITEMS * 51 // 50, splits[-1])), splits)}


def _looked_up(folder: str) -> dict[str, Any]:
    with open(path := os.path.join(folder, "vocabulary.txt"), "wb") as file:
        file.write(b"\n".join(_hex_ids(np.arange(_ITEMS)).tolist()))
    return {"items": Lookup(VarLen("bytes"), path, oov_buckets=1000)}


_SPARSE = [f"sparse_{n}" for n in range(26)]
IDS = {
    "clicks": Workload(
        "13 floats, 26 ids of 8 hex digits hashed into 2^20 buckets, a label; stacked",
        {**_STACKED.schema, "sparse": Stack(Hash(Fixed("bytes"), 1 << 20), _SPARSE)},
        2048,
        _clicks,
        written_as={**_TABULAR.schema, **dict.fromkeys(_SPARSE, Fixed("bytes"))},
    ),
    "histories": Workload(
        "1 to 200 ids of 8 hex digits, looked up among a million; 2% are unknown",
        {"items": VarLen("bytes")},
        256,
        _histories,
        with_vocabulary=_looked_up,
    ),
}

WORKLOADS = STANDARD | {"stacked": _STACKED} | IDS | UNFRIENDLY
