import contextlib
import json

import numpy as np
import pytest
from click.testing import CliRunner
from support import IDS, example, feature_lists, floats, ints, numbered, strings, write

from fastrec._bench import datasets
from fastrec._bench.checks import Disagreement, Reference, row_digests
from fastrec._bench.contenders import Contender, Job, Running
from fastrec._bench.workloads import WORKLOADS
from fastrec._cli import main


def bench(*arguments):
    briefly = ["--seconds", "0.005", "--rounds", "2", "--megabytes", "1"]
    result = CliRunner().invoke(
        main, ["bench", *briefly, *map(str, arguments)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def test_all_contenders_agree_and_are_reported():
    [workload] = json.loads(bench("-w", "image", "--shuffle", "--json"))["workloads"]
    results = {result["contender"]: result for result in workload["results"]}
    assert len(results) == 12 and results["tf.data"]["ratio"] == 1
    assert all(result["records_per_second"] > 0 for result in results.values())


def test_the_users_own_files(path):
    records = [
        example(n=ints(n), s=strings(*[b"a"] * (n % 3))) + feature_lists(f=[floats(n)] * n)
        for n in range(20)
    ]
    output = bench(write(path, records, "gzip"), "--batch-size", 8)
    assert "20 records" in output and "TFRecordReader.read_up_to" in output and "spread" in output


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "small-files"])
def test_tensorflow_reads_each_workload_as_fastrec_does(name, tmp_path):
    workload = WORKLOADS[name]
    job = workload.job(str(tmp_path), 1)
    peer = next(contender for contender in datasets.contenders(job) if not contender.ours)
    with peer.start() as running:
        theirs = row_digests(running.batch())
    ours = np.concatenate([row_digests(batch) for batch in job.reader(epochs=1)])
    assert len(theirs) == workload.batch_size and np.isin(theirs, ours).all()


def test_a_contender_with_one_wrong_value_is_caught(path):
    job = Job([write(path, numbered(0, 50))], IDS, 10)
    batch = next(iter(job.reader()))
    batch["id"][3] += 2**40
    with pytest.raises(Disagreement, match="cheat"):
        Reference(job).check(
            Contender(
                "cheat", "tf.data", lambda: contextlib.nullcontext(Running(int, lambda: batch))
            )
        )
