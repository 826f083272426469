"""The workloads whose records hold an encoded image and a label."""

from __future__ import annotations

import dataclasses
import importlib.util

import numpy as np
from numpy.random import Generator

import fastrec
from fastrec._bench.contenders import Job
from fastrec._bench.workloads import Workload
from fastrec._schema.columns import Batch
from fastrec._schema.specs import Fixed

KEY = "image/encoded"
STORED = {KEY: Fixed("bytes"), "label": Fixed("int64")}

# The window that every contender draws: its share of the area, and its width over its height.
SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)


@dataclasses.dataclass(frozen=True)
class ImageWorkload:
    """JPEGs are cropped at random, resized to 224 x 224 and flipped. PNGs are decoded whole."""

    format: str
    width: int
    height: int
    grain: float  # The strength of the pictures' detail, which decides the size of the files.
    distinct: int  # So many pictures are encoded, and then repeated.
    batch_size: int

    @property
    def record(self) -> str:
        """In words."""
        return f"a {self.width} x {self.height} {self.format.upper()} and a label"

    def job(self, folder: str, total_bytes: int) -> Job:
        """Writes the files. Raises ImportError without image support or without TensorFlow."""
        cropped = self.format == "jpeg"
        size = (224, 224) if cropped else (self.height, self.width)
        if cropped:
            crop = fastrec.RandomResizedCrop(scale=SCALE, ratio=RATIO)
            image = fastrec.Image(size, key=KEY, crop=crop, flip=True)
        else:
            image = fastrec.Image(key=KEY)
        encoded = np.array(self.encoded(), object)

        def make(rng: Generator, rows: int) -> Batch:
            # Labels this large tell the records apart when contenders are checked.
            return {KEY: rng.choice(encoded, rows), "label": rng.integers(0, 2**31, rows)}

        paths = Workload(self.record, STORED, self.batch_size, make).write(folder, total_bytes)
        schema = {"image": image, "label": STORED["label"]}
        return Job(paths, schema, self.batch_size, image_size=size, cropped=cropped)

    def encoded(self) -> list[bytes]:
        if importlib.util.find_spec("tensorflow") is None:
            raise ImportError(
                "the image workloads are encoded with TensorFlow. Run: pip install tensorflow"
            )
        from fastrec._bench import photos

        encode = photos.jpegs if self.format == "jpeg" else photos.pngs
        return encode(self.distinct, self.height, self.width, self.grain)


IMAGES = {
    "jpeg": ImageWorkload("jpeg", width=500, height=375, grain=31, distinct=48, batch_size=128),
    "jpeg-large": ImageWorkload(
        "jpeg", width=2000, height=1500, grain=14, distinct=12, batch_size=16
    ),
    "png": ImageWorkload("png", width=32, height=32, grain=20, distinct=512, batch_size=256),
}
