"""Distributed training that stops, and resumes on another number of ranks. ranks.py runs it."""

import itertools
import json
import random
import sys
from pathlib import Path

import pytest
import torch
from support import numbered, run_python, write, write_shards
from support.documents import as_lists, some_documents, stream_of_kind


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """For each number of ranks, those of each rank."""
    folder = tmp_path_factory.mktemp("ranks")
    write_shards(folder / "records", [50, 9, 30])
    some_documents(folder / "documents")
    run_python(
        Path(__file__).with_name("ranks.py"),
        folder,
        CUDA_VISIBLE_DEVICES="",  # CUDA does not survive a fork.
        FASTREC_CACHE_DIR=str(folder / "cache"),
        GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
    )
    return {
        ranks: [json.loads((folder / f"results-{ranks}-{n}").read_text()) for n in range(ranks)]
        for ranks in (2, 3)
    }


def test_two_ranks_train_stop_and_resume_as_three(results):
    seen = []
    for ranks in (2, 3):
        runs = [result["records"] for result in results[ranks]]
        assert len({run["weight"] for run in runs}) == 1
        seen += [n for run in runs for n in run["seen"]]
    assert sorted(seen) == list(range(89))


def test_two_ranks_train_on_a_packed_mix_and_go_on_as_three(results, tmp_path):
    steps = []
    for ranks in (2, 3):
        seen = (result["mix"]["seen"] for result in results[ranks])
        steps += [list(itertools.chain(*step)) for step in zip(*seen, strict=True)]
    mix = stream_of_kind("packed mix", some_documents(tmp_path), shuffle=True, batch_size=6)
    alone = as_lists(mix, 12)
    assert steps == [batch["tokens"] for batch in alone]
    squares = torch.tensor([batch["tokens_positions"] for batch in alone]).square().sum(1)
    expected = pytest.approx((1 - 2e-4 * squares).prod(0).tolist(), rel=1e-4)
    assert [result["mix"]["weight"] for result in results[3]] == [expected] * 3


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    for number, name in enumerate("abcd"):
        write(folder / name, numbered(20 * number, 20))
        write(folder / "large" / name, [random.Random(number).randbytes(500_000)] * 4, "gzip")
    run_python(
        Path(__file__).with_name("agreeing.py"),
        folder,
        GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
    )
    return [json.loads((folder / f"results-{rank}").read_text()) for rank in range(2)]


@pytest.mark.parametrize(
    "case",
    [
        *["agree", "a peek alone", "a scan alone", "alone, then set_epoch", "alone, unshuffled"],
        *["far ahead", "short epochs", "another reader alone", "outlives the group"],
    ],
)
def test_ranks_that_agree_get_each_record_once(pair, case):
    assert sorted(pair[0][case] + pair[1][case]) == list(range(80))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("no shard", "shard=(rank, world_size)"),
        *[(f"seeds{when}", "differ in seed") for when in ("", " after a peek", " after an epoch")],
        ("rolled back", "different epochs"),
        ("same rank", "both have the rank 0"),
        *[(case, "differ in their files") for case in ("orders", "a file more", "own files")],
        ("splits", "differ in selection"),
        ("epochs", "different epochs"),
        *[(case, "reader.scan()") for case in ("a look alone", "a pass alone")],
    ],
)
def test_ranks_that_differ_are_refused(pair, case, words):
    assert words in pair[0][case] and words in pair[1][case]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ranks_index_each_file_once_between_them(pair):
    counts, read = zip(*(results["counted together"] for results in pair), strict=True)
    assert counts == (16, 16) and 8_000_000 < sum(read) < 12_000_000


def test_an_open_pass_lets_the_process_group_end(pair):
    """A group that lives on has threads, which can abort the process as the interpreter ends."""
    assert all(results["group is gone"] for results in pair)
