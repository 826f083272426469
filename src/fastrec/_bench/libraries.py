"""Image libraries on a thread for each core. They get the encoded images in memory."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import itertools
import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fastrec._api.reader import Reader
from fastrec._base.options import Options
from fastrec._bench.contenders import Contender, Job, Running
from fastrec._bench.images import KEY, RATIO, SCALE, STORED
from fastrec._schema.columns import Batch

_BATCHES_HELD = 8


def contenders(job: Job) -> list[Contender]:
    """Those that are installed."""
    decoders = {"Pillow": with_pillow} if importlib.util.find_spec("PIL") else {}
    if decoders and job.image_format == "jpeg" and importlib.util.find_spec("simplejpeg"):
        decoders["simplejpeg"] = _with_simplejpeg
    return [
        Contender(f"{name} on threads", "libraries", functools.partial(_running, job, decode))
        for name, decode in decoders.items()
    ]


def with_pillow(job: Job, encoded: bytes) -> Any:
    from PIL import Image

    image = Image.open(io.BytesIO(encoded))
    if not job.cropped:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    (width, height), window = image.size, _random_window(*image.size)
    if (room := _room(job, window)) > 1:
        image.draft("RGB", (width // room, height // room))
    return _resized(job, image if image.mode == "RGB" else image.convert("RGB"), width, window)


def _with_simplejpeg(job: Job, encoded: bytes) -> Any:
    """With its quick and less exact settings. It cannot resize, so Pillow does."""
    import simplejpeg
    from PIL import Image

    decode = functools.partial(simplejpeg.decode_jpeg, encoded, fastdct=True, strict=False)
    if not job.cropped:
        return decode()
    height, width, *_ = simplejpeg.decode_jpeg_header(encoded, strict=False)
    room = _room(job, window := _random_window(width, height))
    pixels = decode("RGBX", min_height=height // room, min_width=width // room)
    image = Image.frombuffer("RGBX", pixels.shape[1::-1], pixels, "raw", "RGBX", 0, 1)
    return _resized(job, image, width, window)[..., :3]


def _random_window(width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, as RandomResizedCrop draws them."""
    for _ in range(10):
        area = width * height * random.uniform(*SCALE)
        ratio = math.exp(random.uniform(*map(math.log, RATIO)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def _room(job: Job, window: tuple[int, int, int, int]) -> int:
    """By which power of two the DCT may shrink, and leave the window as large as the output."""
    (left, top, right, bottom), (height, width) = window, job.image_size or (1, 1)
    most = min((right - left) // width, (bottom - top) // height, 8)
    return 1 << max(most.bit_length() - 1, 0)


def _resized(job: Job, image: Any, stored_width: int, window: tuple[int, ...]) -> Any:
    from PIL import Image

    box = [edge / round(stored_width / image.width) for edge in window]
    resized = image.resize((job.image_size or ())[::-1], Image.Resampling.BILINEAR, box)
    flips = random.random() < 0.5
    return np.asarray(resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flips else resized)


@contextlib.contextmanager
def _running(job: Job, decode: Callable[[Job, bytes], Any]) -> Iterator[Running]:
    reader = Reader(job.paths, STORED, batch_size=job.batch_size, shard=(0, 1))
    stored = itertools.cycle(list(itertools.islice(reader, _BATCHES_HELD)))
    cores = Options().thread_count()

    def decoded(batch: Batch) -> Batch:
        images = np.stack([decode(job, encoded) for encoded in batch[KEY]])
        return {"image": images, "label": batch["label"]}

    with ThreadPoolExecutor(cores) as pool:
        coming = deque(pool.submit(decoded, next(stored)) for _ in range(cores))

        def batch() -> Batch:
            coming.append(pool.submit(decoded, next(stored)))
            return coming.popleft().result()

        # The threads finish their batches together, so take one of each.
        yield Running(lambda count: sum(len(batch()["label"]) for _ in range(count * cores)), batch)
