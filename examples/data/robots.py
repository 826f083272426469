"""Writes small RLDS folders, for want of downloaded ones. A frame tells the actions that follow."""

import io
import json
from pathlib import Path

import numpy as np
import PIL.Image

import fastrec


def _feature(kind: str, field: str, **content: object) -> dict:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", field: content}


def _group(**features: dict) -> dict:
    return _feature("features_dict.FeaturesDict", "featuresDict", features=features)


def _tensor(dtype: str, *sizes: int) -> dict:
    return _feature("tensor_feature.Tensor", "tensor", dtype=dtype, shape={"dimensions": sizes})


def _frame(level: float, side: int) -> bytes:
    PIL.Image.new("RGB", (side, side), (int(255 * level),) * 3).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_rlds(folder: Path, cameras: dict[str, int], reach: float) -> Path:
    """`cameras` has the side of each one's frames, and `reach` is the scale of the actions."""
    folder.mkdir()
    rng, episodes = np.random.default_rng(0), 20
    with fastrec.Writer(folder / "robot-train.tfrecord-00000-of-00001") as writer:
        for number in range(episodes):
            level, length = rng.random(), rng.integers(5, 40)
            frames = {name: [_frame(level, side)] * length for name, side in cameras.items()}
            steps = {"observation": frames, "action": np.full(7 * length, reach * level, "f4")}
            writer.write({"steps": steps, "success": int(number % 5 != 0)})
    images = {
        name: _feature(
            "image_feature.Image", "image", dtype="uint8", shape={"dimensions": [n, n, 3]}
        )
        for name, n in cameras.items()
    }
    step = _group(observation=_group(**images), action=_tensor("float32", 7))
    steps = _feature("dataset_feature.Dataset", "sequence", feature=step, length=-1)
    info = {"name": "robot", "splits": [{"name": "train", "shardLengths": [episodes]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps(_group(steps=steps, success=_tensor("bool"))))
    return folder
