"""Writes test data by hand, with nothing from fastrec."""

import contextlib
import gzip
import os
import struct
import subprocess
import sys
import textwrap
import time
import warnings
import zlib
from pathlib import Path

import crc32c
import numpy as np

import fastrec

ROOT = Path(__file__).parents[2]
IDS = {"id": fastrec.Fixed("int64")}


def masked_crc(data):
    crc = crc32c.crc32c(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def frame(payload):
    return header(len(payload)) + payload + masked_crc(payload)


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def ints(*values):
    return field(3, field(1, b"".join(varint(int(v)) for v in values)) if values else b"")


def floats(*values):
    return field(2, field(1, np.array(values, "<f4").tobytes()) if values else b"")


def strings(*values):
    return field(1, b"".join(field(1, value) for value in values))


def entry(key, value):
    return field(1, field(1, key.encode() if isinstance(key, str) else key) + field(2, value))


def example(features=None, /, **more):
    return field(1, b"".join(entry(k, v) for k, v in {**(features or {}), **more}.items()))


def feature_lists(**lists):
    entries = (
        entry(key, b"".join(field(1, step) for step in steps)) for key, steps in lists.items()
    )
    return field(2, b"".join(entries))


def compress(data, compression):
    return {"none": bytes, "gzip": lambda d: gzip.compress(d, mtime=0), "zlib": zlib.compress}[
        compression
    ](data)


def write(path, payloads, compression="none"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compress(b"".join(map(frame, payloads)), compression))
    return path


def numbered(first, count, filler=lambda n: n % 7):
    """Examples of varying size, with an id and as many tokens as `filler` says."""
    return [example(id=ints(n), tokens=ints(*[n] * filler(n))) for n in range(first, first + count)]


def write_shards(folder, sizes, compression="none"):
    paths, first = [], 0
    for number, size in enumerate(sizes):
        paths.append(write(folder / f"part-{number:03}", numbered(first, size), compression))
        first += size
    return paths


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [n for batch in ids(batches) for n in batch]


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastrec.DataWarning)
        yield


def threads():
    """The ids of this process's threads. A count would change as other tests' threads end."""
    return set(os.listdir("/proc/self/task"))


def soon(condition):
    """Whether it comes true. The system lists a thread for a moment after it has been joined."""
    deadline = time.monotonic() + 20
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def run_python(code, *arguments, timeout=200, check=True, **environment):
    """Runs code in a new interpreter."""
    done = subprocess.run(
        [
            sys.executable,
            *(["-c", textwrap.dedent(code)] if isinstance(code, str) else [code]),
            *map(str, arguments),
        ],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **environment},
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def in_order_1(stream, epoch=0):
    """As after loading the state that release 0.2 had at that epoch's start."""
    state = stream.state_dict() | {"epoch": epoch, "position": 0, "order_version": 1}
    stream.load_state_dict(state | {"order": "blocks"} if state["order"] == "lanes" else state)
    return stream
