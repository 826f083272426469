"""The workloads whose records hold an encoded image and a label."""

from __future__ import annotations

import dataclasses
import importlib.util
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.random import Generator

import fastrec
from fastrec._base.text import count
from fastrec._bench.contenders import Job
from fastrec._bench.workloads import Workload
from fastrec._messages.image_headers import JPEG_START
from fastrec._schema.columns import Batch
from fastrec._schema.specs import Fixed

KEY = "image/encoded"
STORED = {KEY: Fixed("bytes"), "label": Fixed("int64")}

# The window that every contender draws: its share of the area, and its width over its height.
SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)


@dataclasses.dataclass(frozen=True)
class ImageWorkload:
    record: str  # In words.
    encode: Callable[[], list[bytes]]  # Some images, which the files repeat.
    batch_size: int
    stored_size: tuple[int, int] | None = None  # Or else a random crop to 224 x 224, and a flip.

    def job(self, folder: str, total_bytes: int) -> Job:
        """Writes the files. Raises ImportError without image support or without TensorFlow."""
        size, cropped = self.stored_size or (224, 224), not self.stored_size
        if cropped:
            crop = fastrec.RandomResizedCrop(scale=SCALE, ratio=RATIO)
            image = fastrec.Image(size, key=KEY, crop=crop, flip=True)
        else:
            image = fastrec.Image(key=KEY)
        encoded = np.array(self.encode(), object)
        turns = itertools.cycle(range(len(encoded)))

        def make(rng: Generator, rows: int) -> Batch:
            # Labels this large tell the records apart when contenders are checked.
            images = encoded[list(itertools.islice(turns, rows))]
            return {KEY: images, "label": rng.integers(0, 2**31, rows)}

        paths = Workload(self.record, STORED, self.batch_size, make).write(folder, total_bytes)
        schema = {"image": image, "label": STORED["label"]}
        kind = "jpeg" if encoded[0].startswith(JPEG_START) else "png"
        return Job(
            paths, schema, self.batch_size, image_size=size, image_format=kind, cropped=cropped
        )


def of_own(values: Iterable[bytes], most_bytes: int, batch_size: int) -> ImageWorkload | None:
    """With the first JPEGs among these. None if there are none."""
    jpegs: list[bytes] = []
    total = 0
    for value in values:
        if (total := total + len(value)) > most_bytes and jpegs:
            break
        if value.startswith(JPEG_START):
            jpegs.append(value)
    record = f"one of {count(len(jpegs), 'JPEG')} of yours, cropped at random, and a label"
    return ImageWorkload(record, lambda: jpegs, batch_size) if jpegs else None


def _photos() -> Any:
    if importlib.util.find_spec("tensorflow") is None:
        raise ImportError(
            "the image workloads are encoded with TensorFlow. Run: pip install tensorflow"
        )
    return importlib.import_module("fastrec._bench.photos")


IMAGES = {
    "jpeg": ImageWorkload(
        "a 500 x 375 JPEG and a label", lambda: _photos().like_imagenet(48), batch_size=128
    ),
    "jpeg-frames": ImageWorkload(
        "a 320 x 180 JPEG and a label",
        lambda: _photos().jpegs(48, 180, 320, grain=14, quality=95),
        batch_size=128,
        stored_size=(180, 320),
    ),
    "jpeg-large": ImageWorkload(
        "a 2000 x 1500 JPEG and a label",
        lambda: _photos().jpegs(12, 1500, 2000, grain=14, quality=90),
        batch_size=16,
    ),
    "png": ImageWorkload(
        "a 32 x 32 PNG and a label",
        lambda: _photos().pngs(512, 32, 32, grain=20),
        batch_size=256,
        stored_size=(32, 32),
    ),
}
