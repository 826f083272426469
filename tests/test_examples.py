import re

import pytest
from support import ROOT, run_python

EXPECTED = {
    "demo": r"accuracy: (1\.00|0\.9\d)",
    "stateful_rnn": r"loss: 0\.[67]\d -> 0\.0\d\nwindows: (\d{5}) of \1\n",
    "function_queue": r"batches: \(32, 1330\) float32\n.*returned float64, but the queue holds float32",
    "raw_arrays_queue": r"batch sizes: \[20, 20, 10\], distinct: 50",
    "image_queue": r"4 times as many: was it written as float32 or int32\?\nloss: 1\.\d+ -> 0\.0\d",
    "bare_session": r"\[\[1, 2, 3\], \[4, 5, 6\]\]\n.*never started.*\nUse shape \[3\]",
    "pytorch_training": r"loss: 0\.00",
    "jax_training": r"loss: 0\.00",
    "pretraining": r"loss: 5\.\d+ -> [01]\.\d+\nsame losses: True",
    "fine_tuning": r"loss: 5\.\d+ -> [12]\.\d+\nsame losses: True",
    "robot_policy": r"loss: 0\.[3-9]\d -> 0\.0\d\nsame losses: True",
    "ranking": r"last day: (1\.00|0\.9\d)",
    "ray_dataset": r"sum: 4999950000",
    "remote_files": r"sum: 19900",
}


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_example(example, tmp_path):
    output = run_python(example, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path)).stdout
    assert re.search(EXPECTED[example.stem], output), output
