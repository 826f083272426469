"""fastrec.tfds.load against tfds.load, on folders that TFDS writes: python bench/tfds.py"""

import functools
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import PIL.Image
import tensorflow as tf
import tensorflow_datasets as tfds
from common import header, in_turns, row, seconds_of

import fastrec
from fastrec._bench.run import private_cache

IMAGES, BATCH = 20_000, 256
EPISODES, STEPS, EPISODES_A_BATCH = 96, 40, 4
COLD = "import sys, fastrec; next(iter(fastrec.tfds.load(sys.argv[1], 'train', batch_size={})))"
features = tfds.features


def pictures(side: int, format_: str) -> list[bytes]:
    """Smooth, with some grain, so that they compress about as photographs do."""
    random, files = np.random.default_rng(0), []
    for _ in range(64):
        coarse = PIL.Image.fromarray(random.integers(20, 236, (8, 8, 3), np.uint8))
        pixels = np.asarray(coarse.resize((side, side))) + random.normal(0, 4, (side, side, 3))
        PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            file := io.BytesIO(), format_
        )
        files.append(file.getvalue())
    return files


class Generated(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    FEATURES: Any

    def _info(self) -> Any:
        return tfds.core.DatasetInfo(builder=self, features=self.FEATURES)

    def _split_generators(self, _: Any) -> Any:
        return {"train": enumerate(self._generate_examples())}


class CifarLike(Generated):
    FEATURES = features.FeaturesDict(
        {
            "id": features.Text(),
            "image": features.Image(shape=(32, 32, 3)),
            "label": features.ClassLabel(num_classes=10),
        }
    )

    def _generate_examples(self) -> Iterator[Any]:
        files = pictures(32, "PNG")
        for n in range(IMAGES):
            yield {"id": f"train_{n}", "image": io.BytesIO(files[n % 64]), "label": n % 10}


class Episodes(Generated):
    STEP = features.FeaturesDict(
        {
            "image": features.Image(shape=(256, 256, 3), encoding_format="jpeg"),
            "action": features.Tensor(shape=(7,), dtype=np.float32),
            "is_last": np.bool_,
        }
    )
    FEATURES = features.FeaturesDict({"steps": features.Dataset(STEP)})

    def _generate_examples(self) -> Iterator[Any]:
        files, action = pictures(256, "JPEG"), np.zeros(7, np.float32)
        for n in range(EPISODES):
            frames = (io.BytesIO(files[(n + k) % 64]) for k in range(STEPS))
            yield {"steps": [{"image": f, "action": action, "is_last": False} for f in frames]}


def theirs(name: str, root: str, **more: Any) -> Any:
    config = tfds.ReadConfig(try_autocache=False)
    return tfds.load(name, split="train", data_dir=root, download=False, read_config=config, **more)


def their_episodes(root: str) -> list[Any]:
    """A nested dataset decodes its frames one by one. Both ways spread episodes over the cores."""

    def stacked(episode: Any) -> Any:
        return episode["steps"].batch(STEPS).get_single_element()

    def decoded(episode: Any) -> Any:
        steps = stacked(episode)
        frames = tf.map_fn(tf.io.decode_jpeg, steps["image"], fn_output_signature=tf.uint8)
        return {**steps, "image": frames}

    undecoded = {"steps": {"image": tfds.decode.SkipDecoding()}}
    return [
        theirs("episodes", root).map(stacked, tf.data.AUTOTUNE),
        theirs("episodes", root, decoders=undecoded).map(decoded, tf.data.AUTOTUNE),
    ]


def rate(batches: Iterable[Any], records: int) -> Callable[[], float]:
    return lambda: records / seconds_of(lambda: sum(1 for _ in batches))


def main() -> None:
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # noqa: SLF001  (No look-ups in the cloud.)
    tfds.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="fastrec-bench-") as root, private_cache(root):
        for builder in (CifarLike, Episodes):
            config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=4)
            builder(data_dir=root).download_and_prepare(download_config=config)
        header("Dataset", "fastrec, images/s", "TFDS", "Ratio", "New process to first batch, s")
        for name, images, batch, peers in [
            ("cifar_like", IMAGES, BATCH, [theirs("cifar_like", root).batch(BATCH)]),
            ("episodes", EPISODES * STEPS, EPISODES_A_BATCH, their_episodes(root)),
        ]:
            folder = os.path.join(root, name)
            reader = fastrec.tfds.load(folder, "train", batch_size=batch)
            contenders = [reader, *(peer.prefetch(tf.data.AUTOTUNE) for peer in peers)]
            ours, *others = in_turns(*(rate(each, images) for each in contenders), rounds=3)
            command = [sys.executable, "-c", COLD.format(batch), folder]
            start = functools.partial(subprocess.run, command, check=True)
            [cold] = in_turns(functools.partial(seconds_of, start), rounds=3)
            best = max(others)
            row(name, f"{ours:,.0f}", f"{best:,.0f}", f"{ours / best:.1f}x", f"{cold:.2f}")


if __name__ == "__main__":
    main()
