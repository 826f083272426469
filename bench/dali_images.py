"""Runs DALI for images.py: saves its first batch, then takes as many as each line of input says."""

import json
import sys

import numpy as np
from nvidia.dali import fn, pipeline_def, tfrecord

task = json.loads(sys.argv[1])


@pipeline_def(batch_size=task["batch_size"], num_threads=task["threads"], device_id=None)
def read() -> tuple:
    found = fn.readers.tfrecord(
        path=task["paths"],
        index_path=[path + ".idx" for path in task["paths"]],
        features={
            task["key"]: tfrecord.FixedLenFeature((), tfrecord.string, ""),
            "label": tfrecord.FixedLenFeature((), tfrecord.int64, 0),
        },
    )
    encoded, crop = found[task["key"]], task["crop"]
    if not crop:
        return fn.decoders.image(encoded, device="cpu"), found["label"]
    window = fn.decoders.image_random_crop(
        encoded, device="cpu", random_area=crop["scale"], random_aspect_ratio=crop["ratio"]
    )
    resized = fn.resize(window, size=crop["size"], antialias=False)
    return fn.flip(resized, horizontal=fn.random.coin_flip()), found["label"]


pipeline = read()
images, labels = (np.stack([np.array(sample) for sample in output]) for output in pipeline.run())
np.savez(task["first"], image=images, label=labels)
for line in sys.stdin:  # Left as DALI's own lists of samples, which spares it a copy.
    print(sum(len(pipeline.run()[0]) for _ in range(int(line))), flush=True)
