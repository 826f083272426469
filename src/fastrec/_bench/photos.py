"""Synthetic pictures that compress like photographs, and so take about as long to decode."""

from __future__ import annotations

import numpy as np
import tensorflow as tf
from numpy.random import Generator

from fastrec._schema.dtypes import Array


def like_imagenet(count: int) -> list[bytes]:
    """Of 110 KB on average. Three in four have full colour and Huffman tables of their own."""
    rng = np.random.default_rng(0)
    return [
        tf.io.encode_jpeg(
            _pictures(rng, 1, 375, 500, grain=rng.uniform(6, 46))[0],
            quality=96 if number % 4 else 85,
            chroma_downsampling=number % 4 == 0,
            optimize_size=number % 4 != 0,
        ).numpy()
        for number in range(count)
    ]


def jpegs(count: int, height: int, width: int, grain: float, quality: int) -> list[bytes]:
    """With 4:2:0 chroma and the standard tables, as cameras write them."""
    rng = np.random.default_rng(0)
    pictures = (_pictures(rng, 1, height, width, grain)[0] for _ in range(count))
    return [tf.io.encode_jpeg(picture, quality=quality).numpy() for picture in pictures]


def pngs(count: int, height: int, width: int, grain: float) -> list[bytes]:
    pictures = _pictures(np.random.default_rng(0), count, height, width, grain)
    return [tf.io.encode_png(picture).numpy() for picture in pictures]


def _pictures(rng: Generator, count: int, height: int, width: int, grain: float) -> Array:
    """Patches of colour, under detail that is strong in some regions and nearly absent in others.

    `grain` is the strength of the detail, in levels, which decides the size of the files.
    """

    def noise(pixels: int, channels: int = 1) -> Array:
        """Random values that far apart, with smooth slopes between them."""
        shape = (count, -(-height // pixels), -(-width // pixels), channels)
        return np.asarray(tf.image.resize(rng.standard_normal(shape, np.float32), (height, width)))

    region = max(height // 6, 8)
    colour = 120 + 45 * noise(region) + 20 * noise(region, 3) + grain / 3 * noise(6, 3)
    detail = noise(1) / 2 + noise(2) + noise(4) + noise(8)
    strength = grain * np.abs(noise(region))
    return np.asarray(np.clip(colour + strength * detail, 0, 255), np.uint8)
