"""Documents whose every token tells which document it is of, and its place there."""

from itertools import islice

import numpy as np

import fastrec
from support import example, ints, write

TOKENS = {"tokens": fastrec.VarLen("int64")}
PLACES = 100_000  # A token is its document's number times this, and then its place from 1.


def tokens_of(document, length):
    return [document * PLACES + place + 1 for place in range(length)]


def write_documents(folder, lengths, files=1, compression="none", first=0, key="tokens"):
    """Numbered from `first`, which each also has as its id."""
    payloads = [
        example({key: ints(*tokens_of(number, length))}, id=ints(number))
        for number, length in enumerate(lengths, first)
    ]
    cuts = np.linspace(0, len(payloads), files + 1).astype(int)
    return [
        write(folder / f"{first}-{n:03}", payloads[cuts[n] : cuts[n + 1]], compression)
        for n in range(files)
    ]


def segments_of(batch, name="tokens"):
    """For each packed row, the tokens of each segment. Checks its ids, positions and padding."""
    rows = []
    columns = (batch[name + suffix].tolist() for suffix in ("", "_segment_ids", "_positions"))
    for tokens, ids, positions in zip(*columns, strict=True):
        row = [[t for t, i in zip(tokens, ids, strict=True) if i == n + 1] for n in range(max(ids))]
        padding = [0] * (len(tokens) - sum(map(len, row)))
        assert all(row)
        assert tokens == [token for segment in row for token in segment] + padding
        assert ids == [n for n, segment in enumerate(row, 1) for _ in segment] + padding
        assert positions == [place for segment in row for place in range(len(segment))] + padding
        rows.append(row)
    return rows


KINDS = ["split", "pack", "pack whole", "bucket", "mix", "packed mix", "windows"]


def stream_of_kind(kind, paths, **options):
    """One of each kind of planned stream, over documents of at most 12 tokens."""
    schema = TOKENS if "pack" in kind else TOKENS | {"n": fastrec.RecordNumber()}
    options = {"batch_size": 4, "shuffle": "blocks", "seed": 5} | options
    reader = fastrec.Reader(paths, schema, **options)
    if kind == "reader":
        return reader
    if kind in ("windows", "clips"):
        per_record = 2 if kind == "clips" else None
        return reader.windows({"tokens": [-1, 0, 2]}, per_record=per_record)
    if kind == "bucket":
        return reader.bucket("tokens", max_tokens=36)
    if kind in ("pack", "pack whole"):
        return reader.pack(12, split=kind == "pack")
    parts = reader.split(0.75, 0.25, by="position")
    if kind == "split":
        return parts[0]
    parts = [part.pack(12) for part in parts] if kind == "packed mix" else parts
    return fastrec.mix(parts, [2, 1], source="source")


def some_documents(folder, compression="none"):
    return write_documents(folder, [n * 5 % 13 for n in range(80)], 3, compression)


def as_lists(batches, limit=30):
    """Batches of any framework. The limit is past the first epoch of `some_documents`."""

    def listed(output):
        if isinstance(output, dict):
            return {name: listed(output[name]) for name in sorted(output)}
        if hasattr(output, "to_list"):
            return output.to_list()
        return output.tolist() if hasattr(output, "tolist") else output.numpy().tolist()

    return list(map(listed, islice(batches, limit)))
