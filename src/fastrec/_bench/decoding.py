"""The tf.data pipelines that do what the image workloads ask of fastrec."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fastrec._base.options import Options
from fastrec._bench.contenders import Job
from fastrec._bench.images import KEY, RATIO, SCALE, STORED
from fastrec._bench.parsing import parser

AUTOTUNE = tf.data.AUTOTUNE
_plain = tf.autograph.experimental.do_not_convert

Decode = Callable[[tf.Tensor], tf.Tensor]  # From one encoded image to its pixels.


def pipelines(job: Job) -> dict[str, Callable[[], tf.data.Dataset]]:
    """Endless pipelines, tuned in the ways that have been seen to win."""
    parse, size, cores = parser(STORED), job.batch_size, Options().thread_count()

    def records() -> tf.data.Dataset:
        return tf.data.TFRecordDataset(job.paths, buffer_size=1 << 20).repeat()

    def by_record(decode: Decode, parallel: int) -> tf.data.Dataset:
        def row(record: tf.Tensor) -> dict[str, Any]:
            parsed = parse(record)
            return {"image": decode(parsed[KEY]), "label": parsed["label"]}

        return records().map(_plain(row), parallel, deterministic=False).batch(size)

    def parsed_in_batches(decode: Decode, parallel: int) -> tf.data.Dataset:
        row = _plain(lambda parsed: {"image": decode(parsed[KEY]), "label": parsed["label"]})
        parsed = records().batch(size).map(parse).unbatch()
        return parsed.map(row, parallel, deterministic=False).batch(size)

    def by_batch(decode: Decode, parallel: int) -> tf.data.Dataset:
        def batch(serialized: tf.Tensor) -> dict[str, Any]:
            parsed = parse(serialized)
            images = tf.map_fn(
                _plain(decode), parsed[KEY], parallel_iterations=1, fn_output_signature=tf.uint8
            )
            return {"image": images, "label": parsed["label"]}

        return records().batch(size).map(_plain(batch), parallel, deterministic=False)

    # Many more calls than cores keep the cores busy while a batch is put together.
    many = 4 * cores
    tunings = {
        "decode records, autotuned": (by_record, AUTOTUNE),
        "decode records, 4 calls a core": (by_record, many),
        "decode batches, 1 call a core": (by_batch, cores),
    }
    decoders: dict[str, Decode]
    if job.cropped:
        decoders = {
            "": functools.partial(_random_crop, job, _decode_window),
            ", scaled DCT": functools.partial(_random_crop, job, _decode_window_scaled),
        }
    elif job.image_format == "jpeg":
        decoders = {"": lambda encoded: tf.io.decode_jpeg(encoded, channels=3)}
    else:  # Small images, beside which the cost of parsing records one by one shows.
        decoders = {"": lambda encoded: tf.io.decode_png(encoded, channels=3)}
        tunings["decode batches, autotuned"] = (by_batch, AUTOTUNE)
        tunings["parse batches, decode records, 4 calls a core"] = (parsed_in_batches, many)
    return {
        name + suffix: functools.partial(pipeline, decode, parallel)
        for name, (pipeline, parallel) in tunings.items()
        for suffix, decode in decoders.items()
    }


def _random_crop(
    job: Job, decode_window: Callable[..., tf.Tensor], encoded: tf.Tensor
) -> tf.Tensor:
    corner, extent, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(encoded),
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=RATIO,
        area_range=SCALE,
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    pixels = decode_window(job, encoded, tf.concat([corner[:2], extent[:2]], 0))
    resized = tf.image.resize(pixels, job.image_size, antialias=False)
    return tf.image.random_flip_left_right(tf.cast(resized, tf.uint8))


def _decode_window(job: Job, encoded: tf.Tensor, window: tf.Tensor, shrink: int = 1) -> tf.Tensor:
    """`window` is top, left, height and width, in stored pixels."""
    scaled = window // shrink if shrink > 1 else window
    return tf.io.decode_and_crop_jpeg(encoded, scaled, channels=3, ratio=shrink)


def _decode_window_scaled(job: Job, encoded: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    """Shrinks in the DCT as far as leaves the window at least as large as the output.

    The op's factor is fixed in the graph, so there is a branch for each.
    """
    room = tf.reduce_min(window[2:] // job.image_size)
    halvings = tf.reduce_sum(tf.cast(room >= [2, 4, 8], tf.int32))
    branches = [functools.partial(_decode_window, job, encoded, window, 2**n) for n in range(4)]
    return tf.switch_case(halvings, branches)
