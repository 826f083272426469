"""Splits, caches, packs, buckets and mixes against plain reading, Grain and tf.data.

Documents have log-normal lengths with a median of 150 tokens, and rows hold 2,048.
"""

import contextlib
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

import grain
import numpy as np
import tensorflow as tf
from common import drain, generated, header, in_turns, row, seconds_of

import fastrec
from fastrec._bench.run import private_cache

ROW, ROWS = 2048, 32
FEW = 20_000  # Documents that the slower peers get.
SCHEMA = {"tokens": fastrec.VarLen("int32")}
PADDED = {"tokens": fastrec.VarLen("int32", pad=0)}


def write(path: str, documents: int, median: int, seed: int, longest: int = ROW) -> np.ndarray:
    """Returns the lengths."""
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(np.log(median), 0.8, documents).clip(1, longest).astype(np.int64)
    with fastrec.Writer(path, SCHEMA) as writer:
        for some in np.array_split(lengths, lengths.sum() // 2_000_000 + 1):
            tokens = np.exp(rng.uniform(0, np.log(50_257), some.sum())).astype(np.int32)
            writer.write_batch({"tokens": fastrec.Ragged(tokens, np.append(0, some.cumsum()))})
    return lengths


def rate(batches: Iterable[Any], amount: float) -> Callable[[], float]:
    """For a stream that has `amount` in a pass, from its start to its end."""

    def measure() -> float:
        if isinstance(batches, fastrec.Stream):
            batches.seek(0)  # Or it would begin its next pass before that is timed.
        return amount / seconds_of(lambda: drain(batches))

    return measure


def endless_rate(stream: fastrec.Stream, amount: float) -> Callable[[], float]:
    """For one that has `amount` in a batch: 0.4 s of it, after its first batch."""

    def measure() -> float:
        stream.seek(0)
        with contextlib.closing(iter(stream)) as batches:
            next(batches)
            steps, start = 0, time.perf_counter()
            while (seconds := time.perf_counter() - start) < 0.4:
                steps += drain(islice(batches, 10))
        return steps * amount / seconds

    return measure


def grain_packing(path: str, packer: Any, **options: Any) -> Callable[[], float]:
    """Grain is given decoded arrays in memory, so it reads and parses nothing."""
    documents = fastrec.Reader(path, SCHEMA).gather(range(FEW))["tokens"]
    records = grain.MapDataset.source([{"tokens": tokens} for tokens in documents])
    records = records.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    packed = packer(records, length_struct={"tokens": ROW}, **options).batch(ROWS)
    return rate(packed, len(documents.values))


def tf_buckets(path: str, lengths: np.ndarray, parse_batches: bool) -> Callable[[], float]:
    bounds = np.unique(np.geomspace(16, ROW + 1, 40).astype(int)).tolist()
    spec = {"tokens": tf.io.RaggedFeature(tf.int64)}
    records = tf.data.TFRecordDataset(path, buffer_size=8 << 20).take(FEW)
    if parse_batches:
        parsed = (
            records.batch(256).map(lambda r: tf.io.parse_example(r, spec)["tokens"], 2).unbatch()
        )
        parsed = parsed.map(lambda tokens: tokens)  # Makes TensorFlow see each row as dense.
    else:
        parsed = records.map(lambda r: tf.io.parse_single_example(r, spec)["tokens"], 2)
    sizes = [ROW * ROWS // bound for bound in [*bounds, ROW]]
    batches = parsed.bucket_by_sequence_length(tf.size, bounds, sizes).prefetch(2)
    drain = tf.function(lambda: batches.reduce(0, lambda count, _: count + 1))
    drain()
    return lambda: lengths[:FEW].sum() / seconds_of(drain)


def by_length(folder: str) -> None:
    paths = [f"{folder}/corpus-{seed}" for seed in range(3)]
    lengths, *_ = [write(path, 200_000, 150, seed) for seed, path in enumerate(paths)]
    tokens, path = int(lengths.sum()), paths[0]

    def reader(files: Any = path, schema: Any = SCHEMA, size: int = ROWS) -> fastrec.Reader:
        return fastrec.Reader(files, schema, batch_size=size, shuffle=True)

    split, whole = reader().pack(ROW), reader().pack(ROW, split=False)
    buckets = reader(schema=PADDED).bucket("tokens", max_tokens=ROW * ROWS)
    mixes = [
        fastrec.mix(
            [reader(paths[n % 3]).pack(ROW) for n in range(k)], [1 + n % 3 for n in range(k)]
        )
        for k in (3, 50)
    ]
    joined = fastrec.Reader(paths, SCHEMA, batch_size=ROWS, shuffle=True, epochs=None).pack(ROW)
    fills = [
        tokens / sum(batch["tokens"].size for batch in each) for each in (split, whole, buckets)
    ]
    experimental = grain.experimental
    ragged, cut, fit, bucketed, one, three, fifty, grain_cut, grain_fit, *tf_rates = in_turns(
        rate(reader(size=int(ROW * ROWS / lengths.mean())), tokens),
        *(rate(stream, tokens) for stream in (split, whole, buckets)),
        *(endless_rate(each, ROW * ROWS) for each in (joined, *mixes)),
        grain_packing(path, experimental.ConcatThenSplitIterDataset),
        grain_packing(path, experimental.FirstFitPackIterDataset, num_packing_bins=128),
        *(tf_buckets(path, lengths, parse_batches) for parse_batches in (False, True)),
    )
    header("Shuffled", "Million tokens/s", "Fill", "Compared with", "Ratio")
    for name, ours, fill, others in [
        ("Ragged batches", ragged, None, {}),
        ("`pack`", cut, fills[0], {"ragged": ragged, "Grain's concat-then-split": grain_cut}),
        ("`pack(split=False)`", fit, fills[1], {"ragged": ragged, "Grain's first fit": grain_fit}),
        ("`bucket`", bucketed, fills[2], {"`bucket_by_sequence_length`": max(tf_rates)}),
        ("`mix` of 3 packs", three, None, {"one pack of the same files": one}),
        ("`mix` of 50 packs", fifty, None, {"one pack of the same files": one}),
    ]:
        ratios = "; ".join(f"{ours / other:.2f}x" for other in others.values())
        row(name, f"{ours / 1e6:,.0f}", f"{fill:.1%}" if fill else "", "; ".join(others), ratios)


def by_record() -> None:
    header("Workload", "Shuffled", "A 95% split / the whole", "A mix of 3 / one Reader")
    for name in ("tiny", "image", "tabular"):
        with generated(name) as job:
            for shuffle in (False, True):
                options = {"batch_size": job.batch_size, "shuffle": shuffle, "epochs": None}
                reader, *parts = (
                    fastrec.Reader(files, job.schema, **options)
                    for files in (job.paths, job.paths[:2], job.paths[2:3], job.paths[3:])
                )
                streams = reader, reader.split(0.95, 0.05)[0], fastrec.mix(parts, [2, 1, 1])
                whole, *others = in_turns(*(endless_rate(each, 1) for each in streams))
                row(name, "yes" if shuffle else "no", *(f"{each / whole:.2f}x" for each in others))


def caching(folder: str) -> None:
    for name in ("tiny", "image", "tokens"):
        with generated(name, 64) as job:
            reader = fastrec.Reader(job.paths, job.schema, batch_size=job.batch_size)
            batches = list(reader)

            def write(into: str, job: Any = job, batches: Any = batches) -> None:
                with fastrec.Writer(f"{into}/written", job.schema) as writer:
                    for batch in batches:
                        writer.write_batch(batch)

            def seconds(action: Callable[[str], Any]) -> float:
                with tempfile.TemporaryDirectory(dir=folder) as into:
                    return seconds_of(partial(action, into))

            cache = partial(reader.cache, function=lambda batch: batch)
            writing, cached = in_turns(partial(seconds, write), partial(seconds, cache))
            row(f"`cache` of `{name}` unchanged, to `write_batch`", f"{writing / cached:.2f}x")


def rank_start() -> None:
    with generated("tiny") as job:
        for ranks in (8, 800):

            def start(ranks: int = ranks) -> None:
                options = {"batch_size": 8, "shuffle": "blocks", "shard": (ranks // 2, ranks)}
                halves = job.paths[:2], job.paths[2:]
                readers = [fastrec.Reader(paths, job.schema, **options) for paths in halves]
                next(iter(fastrec.mix(readers, [2, 1])))

            name = f"A block-shuffled mix of `tiny` on one of {ranks} ranks, to its first batch"
            row(name, f"{in_turns(partial(seconds_of, start))[0]:.2f} s")


def at_scale(folder: str) -> None:
    paths = [f"{folder}/large-{seed}" for seed in range(2)]
    for seed, path in enumerate(paths):
        write(path, 5_000_000, 8, seed, 128)
    for split in (True, False):

        def mix(split: bool = split) -> fastrec.Stream:
            readers = [fastrec.Reader(path, SCHEMA, shuffle=True) for path in paths]
            return fastrec.mix([reader.pack(128, split=split) for reader in readers], [0.7, 0.3])

        stopped = mix()
        stopped.seek(50_000)
        state, start = stopped.state_dict(), time.perf_counter()
        resumed = mix()
        resumed.load_state_dict(state)
        next(iter(resumed))
        name = (
            f"Resuming a mix of packs of 10 million documents, `split={split}`, to the first batch"
        )
        row(name, f"{time.perf_counter() - start:.2f} s")

    reader = fastrec.Reader(paths, SCHEMA)
    tracemalloc.start()  # The members are numpy arrays, which it sees.
    for part in (parts := reader.split(0.95, 0.05)):
        part.locate(0)
    row(
        f"A split in {len(parts)}, at its peak",
        f"{tracemalloc.get_traced_memory()[1] / 1e7:.1f} bytes a record",
    )


with tempfile.TemporaryDirectory(prefix="fastrec-bench-") as data, private_cache(data):
    by_length(data)
    by_record()
    header("What", "Measured")
    caching(data)
    rank_start()
    at_scale(data)
