"""TFDS folders put together without TFDS, for tests that need no framework."""

import json

from support import write

MODULES = "tensorflow_datasets.core.features."


def node(name, **field):
    return {"pythonClassName": MODULES + name, **field}


def shape(sizes):
    return {"dimensions": list(map(str, sizes))} if sizes else {}


def group(features):
    return node("features_dict.FeaturesDict", featuresDict={"features": features})


def sequence(feature):
    return node("sequence_feature.Sequence", sequence={"feature": feature, "length": "-1"})


def tensor(dtype, *sizes):
    return node("tensor_feature.Tensor", tensor={"dtype": dtype, "shape": shape(sizes)})


def image(*sizes):
    return node("image_feature.Image", image={"dtype": "uint8", "shape": shape(sizes)})


def label(classes):
    return node("class_label_feature.ClassLabel", classLabel={"numClasses": str(classes)})


TEXT = node("text_feature.Text", text={})


def write_dataset(folder, features, **splits):
    """Each split is a list of shards, and each shard a list of payloads."""
    for name, shards in splits.items():
        for number, payloads in enumerate(shards):
            write(folder / f"set-{name}.tfrecord-{number:05}-of-{len(shards):05}", payloads)
    listed = [
        {"name": name, "shardLengths": [str(len(shard)) for shard in shards]}
        for name, shards in splits.items()
    ]
    (folder / "dataset_info.json").write_text(
        json.dumps({"name": "set", "splits": listed}, indent=1)
    )
    (folder / "features.json").write_text(json.dumps(group(features), indent=1))
    return folder
