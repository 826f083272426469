"""Frames of robot episodes and clips of videos, against tf.data with a buffer of undecoded rows."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import drop_from_page_cache, header, in_turns, row, seconds_of

import fastrec
from fastrec import Image, Repeated, Sequence, VarLen

CAMERAS, STEPS, CHUNK = ("left", "right", "wrist"), 250, 16
FRAMES, CLIP, STRIDE = 150, 16, 2
FILES, SECONDS = 4, 1.5


def write_episodes(folder: str, count: int) -> None:
    from fastrec._bench.photos import jpegs

    rng, frames = np.random.default_rng(0), np.array(jpegs(48, 180, 320, 14, 95), object)
    with fastrec.Writer(f"{folder}/episodes", shards=FILES) as writer:
        for _ in range(count):
            steps = {camera: list(rng.choice(frames, STEPS)) for camera in CAMERAS}
            writer.write({"steps": steps | {"action": rng.random(STEPS * 7, np.float32)}})


def write_videos(folder: str, count: int) -> None:
    from fastrec._bench.photos import jpegs

    rng, frames = np.random.default_rng(0), np.array(jpegs(48, 256, 340, 14, 85), object)
    schema = {"frames": Sequence(fastrec.Fixed("bytes")), "label": fastrec.Fixed("int64")}
    with fastrec.Writer(f"{folder}/videos", schema, shards=FILES) as writer:
        for label in range(count):
            writer.write({"frames": list(rng.choice(frames, FRAMES)), "label": label})


def frames(folder: str) -> fastrec.Stream:
    steps: dict[str, Any] = dict.fromkeys(CAMERAS[:2], Repeated(Image((180, 320))))
    schema = {"steps": steps | {"action": VarLen("float32", (7,))}}
    reader = fastrec.Reader(folder, schema, batch_size=64, shuffle=True, epochs=None)
    return reader.windows({"steps/action": range(CHUNK)})


def clips(folder: str) -> fastrec.Stream:
    schema = {"frames": Sequence(Image((256, 340))), "label": fastrec.Fixed("int64")}
    reader = fastrec.Reader(folder, schema, batch_size=8, shuffle=True, epochs=None)
    return reader.windows({"frames": range(0, CLIP * STRIDE, STRIDE)}, per_record=1, edge="wrap")


def tf_records(folder: str) -> Any:
    import tensorflow as tf

    files = tf.data.Dataset.list_files(f"{folder}/*").repeat()
    return files.interleave(tf.data.TFRecordDataset, 2, num_parallel_calls=2, deterministic=False)


def tf_frames(folder: str, calls: int) -> Any:
    import tensorflow as tf

    def rows_of(record: Any) -> Any:
        kinds = dict.fromkeys(CAMERAS[:2], tf.string) | {"action": tf.float32}
        specs = {
            f"steps/{name}": tf.io.FixedLenSequenceFeature([7] * (name == "action"), kind, True)
            for name, kind in kinds.items()
        }
        steps = tf.io.parse_single_example(record, specs)
        length = tf.shape(steps["steps/action"])[0]
        at = tf.minimum(tf.range(length)[:, None] + tf.range(CHUNK), length - 1)
        return steps | {"steps/action": tf.gather(steps["steps/action"], at)}

    def decode(row: Any) -> Any:
        names = [f"steps/{camera}" for camera in CAMERAS[:2]]
        return row | {name: tf.io.decode_jpeg(row[name], 3) for name in names}

    rows = tf_records(folder).map(rows_of, 2).unbatch().shuffle(2000)
    return rows.map(decode, calls, deterministic=False).batch(64).prefetch(2)


def tf_clips(folder: str, calls: int) -> Any:
    import tensorflow as tf

    def clip_of(record: Any) -> Any:
        context, lists = tf.io.parse_single_sequence_example(
            record,
            {"label": tf.io.FixedLenFeature([], tf.int64)},
            {"frames": tf.io.FixedLenSequenceFeature([], tf.string)},
        )
        choices = tf.shape(lists["frames"])[0] - (CLIP - 1) * STRIDE
        first = tf.random.uniform([], 0, choices, tf.int32)
        return tf.gather(lists["frames"], first + STRIDE * tf.range(CLIP)), context["label"]

    def decode(files: Any, label: Any) -> Any:
        return tf.stack([tf.io.decode_jpeg(files[n], 3) for n in range(CLIP)]), label

    rows = tf_records(folder).map(clip_of, 2, deterministic=False).shuffle(32)
    return rows.map(decode, calls, deterministic=False).batch(8).prefetch(2)


class Job(NamedTuple):
    write: Callable[[str, int], None]
    records: int
    ours: Callable[[str], fastrec.Stream]
    theirs: Callable[[str, int], Any]
    rows: int  # In a batch.
    row_bytes: Callable[[float], float]  # From the mean size of a record.


JOBS = {
    "frames": Job(write_episodes, 12, frames, tf_frames, 64, lambda n: n / STEPS * 2 / 3),
    "clips": Job(write_videos, 64, clips, tf_clips, 8, lambda n: n / FRAMES * CLIP),
}


def rate(batches: Any, rows: int) -> float:
    """Rows a second, from a new iterator once its buffers are full."""
    batches, steps = iter(batches), 0
    for _ in range(3):
        next(batches)
    start = time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS:
        next(batches)
        steps += 1
    return steps * rows / seconds


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def peak_megabytes(name: str, folder: str) -> str:
    """Of a new process that builds the index, and then reads."""
    shutil.rmtree(os.environ["FASTREC_CACHE_DIR"])
    return subprocess.check_output([sys.executable, __file__, name, folder], text=True).strip()


def measure(name: str, job: Job, folder: str, cache: str) -> None:
    job.write(folder, job.records)
    size = sum(path.stat().st_size for path in Path(folder).iterdir())
    seconds = seconds_of(lambda: job.ours(folder).num_rows)
    index = sum(path.stat().st_size for path in Path(cache).glob("*values")) / size
    pipelines = [job.ours(folder), *(job.theirs(folder, calls) for calls in (2, 8, -1))]
    ours, *theirs = in_turns(*(functools.partial(rate, each, job.rows) for each in pipelines))

    with contextlib.closing(iter(job.ours(folder))) as batches:
        next(batches)
        before = bytes_read()
        for _ in range(100):
            next(batches)
        read = (bytes_read() - before) / (100 * job.rows * job.row_bytes(size / job.records))
    peak = peak_megabytes(name, folder)

    # Ten times the records, so that little of a cold pass is read twice.
    job.write(folder, 10 * job.records)
    drop_from_page_cache(Path(folder).iterdir())
    cold_seconds = seconds_of(lambda: job.ours(folder).num_rows)
    stream, cold = job.ours(folder), []
    for each in stream, pipelines[1 + int(np.argmax(theirs))]:
        drop_from_page_cache([*Path(folder).iterdir(), *Path(cache).iterdir()])
        cold.append(rate(each, job.rows))
    row(
        name,
        f"{ours:,.0f}",
        f"{ours / max(theirs):.2f}x",
        f"{cold[0]:,.0f} ({cold[0] / cold[1]:.2f}x)",
        f"{read:.2f}x",
        f"{peak} and {peak_megabytes(name, folder)} MB",
        f"{size / seconds / 1e6:,.0f} and {10 * size / cold_seconds / 1e6:,.0f} MB/s",
        f"{index:.2%}",
    )


if sys.argv[1:]:  # For peak_megabytes.
    rate(JOBS[sys.argv[1]].ours(sys.argv[2]), 1)
    print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1000)
else:
    header(
        *("Job", "Rows/s", "To tf.data", "Cold, rows/s", "Bytes read / held"),
        *("Peak memory, and at ten times", "Indexing, warm and cold", "Index / data"),
    )
    for job_name in JOBS:
        with tempfile.TemporaryDirectory(prefix="fastrec-bench-") as root:
            os.mkdir(data := f"{root}/data")
            os.environ["FASTREC_CACHE_DIR"] = f"{root}/cache"
            measure(job_name, JOBS[job_name], data, f"{root}/cache")
