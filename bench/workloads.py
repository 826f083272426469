"""The other workloads of `fastrec bench`, and its queue runners."""

from collections.abc import Iterable, Sequence

from common import generated, header, row, times

from fastrec._bench.images import IMAGES
from fastrec._bench.run import measure
from fastrec._bench.workloads import IDS, UNFRIENDLY, WORKLOADS

OURS = {"fastrec": "Into numpy", "fastrec.tf.dataset": "Into TensorFlow"}
QUEUES = {
    "TFRecordReader.read": "`TFRecordReader.read`",
    "TFRecordReader.read_up_to": "`.read_up_to`",
    "row queue: fastrec.tf.QueueRunner": "`fastrec.tf.QueueRunner`",
    "fastrec.tf.QueueRunner, finalized": "The same, finalized",
}


def ratios(
    name: str, groups: Sequence[str], megabytes: int = 128, seconds: float = 0.3
) -> dict[str, float]:
    with generated(name, megabytes) as job:
        measured = measure(job, groups=["tf.data", *groups], seconds=seconds, rounds=3)
    return {each["contender"]: each["ratio"] for each in measured["results"]}


def cells(found: dict[str, float], contenders: Iterable[str]) -> list[str]:
    return [times(found[contender]) for contender in contenders]


header("Workload", "Record", *OURS.values())
for name in *IDS, "stacked", *UNFRIENDLY:
    row(name, WORKLOADS[name].record, *cells(ratios(name, ["numpy", "tf"]), OURS))

header("Images", "Record", *OURS.values(), "Pillow on threads")
for name, workload in IMAGES.items():
    found = ratios(name, ["numpy", "tf", "libraries"], 32, 0.8)
    row(name, workload.record, *cells(found, [*OURS, next(c for c in found if "Pillow" in c)]))

header("Through a queue", *QUEUES.values())
for name in "image", "tabular":
    row(name, *cells(ratios(name, ["TFRecordReader", "queues"], 32), QUEUES))
