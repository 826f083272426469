import contextlib
import dataclasses
import functools
import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from fastrec import _core
from fastrec._bench import datasets
from fastrec._bench.checks import Disagreement, Reference
from fastrec._bench.contenders import Contender, Running
from fastrec._bench.images import IMAGES
from fastrec._cli import main

pytestmark = pytest.mark.skipif(not _core.HAS_IMAGES, reason="built without image support")


@functools.cache
def encoded(name):
    return IMAGES[name].encode()


def small_job(name, folder):
    two = encoded(name)[:2]
    return dataclasses.replace(IMAGES[name], batch_size=2, encode=lambda: two).job(str(folder), 1)


@pytest.mark.parametrize(("name", "size"), [("jpeg", 110e3), ("jpeg-large", 770e3), ("png", 2300)])
def test_images_compress_as_photographs_do(name, size):
    assert np.mean([len(image) for image in encoded(name)]) == pytest.approx(size, rel=0.1)


def test_png_is_checked_and_timed_against_tf_data():
    arguments = "bench -w png --only numpy --only tf.data --seconds 0.005 --rounds 1 --megabytes 1"
    result = CliRunner().invoke(main, [*arguments.split(), "--json"], catch_exceptions=False)
    [workload] = json.loads(result.stdout)["workloads"]
    assert [row["contender"] for row in workload["results"]] == ["fastrec", "tf.data"]


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("jpeg", "decode records, autotuned"),
        ("jpeg-large", "decode batches, 1 call a core, scaled DCT"),
    ],
)
def test_tensorflow_crops_jpegs_to_the_same_shape(name, variant, tmp_path):
    job = small_job(name, tmp_path)
    [peer] = [contender for contender in datasets.contenders(job) if contender.variant == variant]
    Reference(job).check(peer)


@pytest.mark.parametrize(
    ("name", "output", "spoil"),
    [
        ("png", "image", lambda images: images ^ 1),
        ("jpeg", "image", lambda images: images[:, 1:]),
        ("jpeg", "image", lambda images: images.astype(np.float32)),
        ("jpeg", "label", lambda labels: labels + 1),
    ],
)
def test_a_contender_that_does_another_job_is_caught(name, output, spoil, tmp_path):
    job = small_job(name, tmp_path)
    batch = next(iter(job.reader()))
    running = Running(int, lambda: batch)
    contender = Contender("cheat", "tf.data", lambda: contextlib.nullcontext(running))
    Reference(job).check(contender)
    batch[output] = spoil(batch[output])
    with pytest.raises(Disagreement, match="cheat"):
        Reference(job).check(contender)


def test_without_tensorflow_the_image_workloads_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    result = CliRunner().invoke(main, ["bench", "--images"])
    assert result.exit_code == 2 and "pip install tensorflow" in result.stderr


@pytest.mark.parametrize("as_records", [False, True])
def test_a_users_jpegs_are_timed_against_the_libraries(tmp_path, as_records):
    if as_records:
        small_job("jpeg-frames", tmp_path)
    for number, file in enumerate([] if as_records else encoded("jpeg-frames")[:3]):
        (tmp_path / f"{number}.JPEG").write_bytes(file)
    arguments = "--only numpy --only libraries --seconds 0.005 --rounds 1 --megabytes 1 --json"
    command = ["bench", str(tmp_path), "--batch-size", "2", *arguments.split()]
    workloads = json.loads(CliRunner().invoke(main, command, catch_exceptions=False).stdout)[
        "workloads"
    ]
    assert [each["name"] for each in workloads] == ["files"] * as_records + ["images"]
    names = [row["contender"] for row in workloads[-1]["results"]]
    assert names == ["fastrec", "Pillow on threads", "simplejpeg on threads"]
