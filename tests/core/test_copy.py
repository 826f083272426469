import collections
import contextlib
import errno
import gzip
import itertools
import json
import os
import pty
import signal
import subprocess
import sys
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from support import (
    flipped,
    frame,
    numbered,
    write,
)
from support.copies import held, refused, run, run_json, served

from fastrec._copy import copy, records, shuffle

RECORDS = [*numbered(0, 100), b"", b"no Example\0\0", b"\xff" * 3000]
INFLATE = {"none": bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in", RECORDS)
    return tmp_path


@pytest.mark.parametrize(("source", "target"), list(itertools.product(INFLATE, INFLATE)))
def test_records_stay_byte_for_byte_and_in_order(here, source, target):
    write(here / "a", RECORDS[:30], source)
    write(here / "b", RECORDS[30:], source)
    made = run_json("a", "b", "out", "--shards", 4, "--compression", target)
    paths = [here / f"out-0000{n}-of-00004" for n in range(4)]
    assert b"".join(INFLATE[target](p.read_bytes()) for p in paths) == (here / "in").read_bytes()
    assert made == {
        "records": 103,
        "format": "tfrecord",
        "compression": target,
        "seed": None,
        "files": [
            {"path": path.name, "records": count, "bytes": path.stat().st_size}
            for path, count in zip(paths, [26, 26, 26, 25], strict=True)
        ],
        "removed": [],
    }
    assert [len(held(path)) for path in paths] == [26, 26, 26, 25]
    assert len(os.listdir()) == 7


def test_the_name_chooses_compression_and_shards(here):
    assert "Wrote 103 records" in run("in", "out@2.tfrecord.gz").stdout
    assert gzip.decompress((here / "out-00001-of-00002.tfrecord.gz").read_bytes())
    result = run("out@2.tfrecord.gz", "plain")
    assert (here / "plain").read_bytes() == (here / "in").read_bytes() and not result.stderr
    assert "name of a gzip file" in refused(here, "in", "x.gz", "--compression", "zlib")


def test_few_records_or_none(here):
    write(here / "two", RECORDS[:2])
    assert "2 of the shards are empty" in run("two", "out.gz", "--shards", 4).stderr
    assert held("out@4.gz") == RECORDS[:2]
    write(here / "empty", [])
    assert run_json("empty", "nothing", "--shuffle")["records"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out", "--seed", 1], "without --shuffle"),
        (["out@2", "--shards", 3], "asks for 2 shards"),
        (["out@0"], "number of shards"),
        (["out", "--compression", "zstd"], "none, gzip or zlib"),
        (["out.parquet.gz"], "compressed inside"),
        (["http://127.0.0.1:1/out"], "nothing can be written"),
        (["."], "not a folder"),
        (["new/"], "not a folder"),
        (["absent/out"], "absent: No such file"),
    ],
)
def test_mistakes(here, arguments, message):
    assert message in refused(here, "in", *arguments)


def test_remote_input(here):
    write(here / "in.gz", RECORDS, "gzip")
    with served(here) as url:
        run(f"{url}/in.gz", "out", "--shards", 2)
    assert held("out@2") == RECORDS
    assert not os.stat("out-00000-of-00002").st_mode & 0o077  # Who may read a URL is unknown.


# The shuffle


def test_the_seed_alone_decides_the_order(here, monkeypatch):
    assert run_json("in", "a", "--shuffle", "--seed", 5)["seed"] == 5
    run("in", "other", "--shuffle")
    assert sorted(held("a")) == sorted(RECORDS) and RECORDS != held("a") != held("other")
    assert [RECORDS.index(record) for record in held("other")] == np.argsort(
        np.random.PCG64(0).random_raw(103)
    ).tolist()
    monkeypatch.setattr(shuffle, "BUDGET_BYTES", 300)  # Less than the largest record.
    write(here / "first.gz", RECORDS[:7], "gzip")
    write(here / "second", RECORDS[7:])
    run("first.gz", "second", "b", "--shuffle", "--seed", 5, "--shards", 3)
    assert held("b@3") == held("a")


@pytest.mark.parametrize("key_bits", [64, 2], ids=["buckets in buckets", "equal keys"])
def test_all_orders_of_four_records_are_equally_likely(here, monkeypatch, key_bits):
    monkeypatch.setattr(shuffle, "BUDGET_BYTES", 1)
    monkeypatch.setattr(shuffle, "BUCKET_BITS", 1)
    monkeypatch.setattr(shuffle, "KEY_BITS", key_bits)
    seen = collections.Counter()
    for seed in range(480):
        with contextlib.closing(shuffle.Shuffle(seed, records.RECORDS, here)) as mixed:
            mixed.add(np.array([b"a", b"b", b"c"], object))
            mixed.add(np.array([b"d"], object))
            seen[b"".join(np.concatenate(list(mixed)))] += 1
    assert set(seen) == set(map(bytes, itertools.permutations(b"abcd")))
    assert sum((count - 20) ** 2 / 20 for count in seen.values()) < 49.7  # Chi-squared at 0.1%.


def test_a_shuffle_of_ten_times_the_data_takes_the_same_memory(here, monkeypatch):
    monkeypatch.setattr(shuffle, "BUDGET_BYTES", 1 << 20)
    monkeypatch.setattr(shuffle, "BUCKET_BITS", 2)
    peaks = []
    for count in (300, 3000):
        write(here / "large", [bytes(10_000)] * count)
        tracemalloc.start()
        try:
            run("large", "out", "--shuffle", "--force")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0] and peaks[1] < 10**7


# What is there already


def test_nothing_is_replaced_without_force(here):
    for old, options in [("out", []), ("out-00007-of-00009", ["--shards", 2])]:
        (here / old).write_bytes(b"old")
        assert "--force" in refused(here, "in", "out", *options)
        os.remove(old)
    os.symlink("nowhere", "out")
    assert "--force" in refused(here, "in", "out")


def test_force_removes_old_shards_of_another_count_and_says_so(here):
    run("in", "out.gz", "--shards", 3)
    run("in", "output.gz", "--shards", 2)
    assert "Removed 3 old files" in run("in", "out.gz", "--shards", 2, "--force").stdout
    assert held("out-*") == RECORDS
    assert run_json("in", "out.gz", "--force")["removed"] == [
        "out-00000-of-00002.gz",
        "out-00001-of-00002.gz",
    ]
    assert len(os.listdir()) == 4 and held("output@2.gz") == RECORDS


def test_shards_with_another_ending_stay():
    run("in", "out.gz", "--shards", 3)
    run("out@3.gz", "out@2")
    assert held("out@3.gz") == held("out@2") == RECORDS


def test_the_input_is_never_replaced(here):
    run("in", "set", "--shards", 2)
    os.symlink("in", "soft")
    os.link("in", "hard")
    os.symlink(".", "same")
    os.symlink("in", "linked-00001-of-00002")
    pairs = [("in", "in"), ("in", "soft"), ("soft", "in"), ("in", "hard"), ("in", "same/in")]
    pairs += [("set@2", "set@2"), ("set@2", "set@3"), ("set@2", "set"), ("in", "linked@2")]
    for source, target in pairs:
        assert "which is the input" in refused(here, source, target, "--force"), (source, target)


def test_an_archive_that_holds_the_input_is_never_replaced(here):
    pytest.importorskip("fsspec")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("in")
    assert "which is the input" in refused(here, f"zip://in::{here}/a.zip", "a.zip", "--force")


def test_a_file_that_appears_meanwhile_is_not_replaced(here, monkeypatch):
    def write_both(*arguments, **options):
        (here / "out").write_bytes(b"another's")
        records.write_records(*arguments, **options)

    monkeypatch.setattr(copy, "write_records", write_both)
    assert "--force" in run("in", "out", status=2).stderr
    assert (here / "out").read_bytes() == b"another's" and len(os.listdir()) == 2


# Failures


@pytest.mark.parametrize("options", [[], ["--shards", 3], ["--shuffle"]])
def test_damage_stops_it_and_the_old_output_stays(here, options):
    run("in", "out", *options)
    offset = sum(len(frame(record)) for record in RECORDS[:90])
    (here / "bad").write_bytes(flipped((here / "in").read_bytes(), 8 * (offset + 14)))
    message = refused(here, "in", "bad", "out", "--force", *options, status=1)
    assert f"bad, record 90 (byte {offset:,})" in message
    assert "fastrec repair" in message and "on_damage" not in message
    (here / "cut.gz").write_bytes(gzip.compress((here / "in").read_bytes())[:-5])
    assert "cut.gz" in refused(here, "cut.gz", "out", "--force", *options, status=1)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
@pytest.mark.parametrize("renames", [1, 2, 3, 5])
def test_a_failure_among_the_renames_restores_the_old_set(here, monkeypatch, failure, renames):
    run("in", "out", "--shards", 2)
    rename, calls = os.replace, itertools.count(1)

    def failing(*paths):
        rename(*paths)
        if next(calls) == renames:
            raise failure

    monkeypatch.setattr(os, "replace", failing)
    status = 2 if isinstance(failure, OSError) else 1
    refused(here, "in", "out", "--shards", 3, "--shuffle", "--force", status=status)


def test_among_the_renames_the_old_files_are_not_in_a_folder_of_drafts(here, monkeypatch):
    run("in", "out", "--shards", 2)
    rename, targets = os.replace, []
    monkeypatch.setattr(os, "replace", lambda old, new: (targets.append(new), rename(old, new)))
    run("in", "out", "--shards", 3, "--force")
    assert sum(os.path.dirname(target).endswith(".old") for target in targets) == 2


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 143)])
def test_a_signal_leaves_nothing(here, monkeypatch, number, status):
    def write_one(*arguments, **options):
        records.write_records(*arguments, **options)
        signal.getsignal(number)(number, None)  # Sending it would end pytest if nobody listened.

    monkeypatch.setattr(copy, "write_records", write_one)
    monkeypatch.setattr(shuffle, "BUDGET_BYTES", 1000)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's & ignores it.
    try:
        refused(here, "in", "out", "--shards", 2, "--shuffle", status=status)
    finally:
        signal.signal(signal.SIGINT, before)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("call", "interrupted"), [("unlink", 2), ("unlink", 4), ("rmdir", 1), ("rmdir", 2)]
)
def test_ctrl_c_while_it_cleans_up_leaves_no_hidden_files(here, monkeypatch, call, interrupted):
    run("in", "out", "--shards", 3)
    remove, calls = getattr(os, call), itertools.count(1)

    def interrupting(*arguments, **options):
        if next(calls) == interrupted:
            raise KeyboardInterrupt
        remove(*arguments, **options)

    monkeypatch.setattr(os, call, interrupting)
    run("in", "out@2", "--force", status=1)
    assert not list(here.glob(".*")) and held("out-*") == RECORDS


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fastrec", "copy", "in", "out", "--shuffle", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while data := terminal.read(4096):
            shown += data
    assert b"Shuffling" in shown and b"Writing" in shown and b"100%" in shown
    assert json.loads(done.stdout)["records"] == 103


def test_partitions_of_records_are_not_merged(here):
    for year in 3, 4:
        os.makedirs(f"set/year={year}")
        write(here / f"set/year={year}/part-0", numbered(year, 1))
    assert 'would lose "year=4"' in refused(here, "set", "out")
    assert run_json("set/year=3", "out")["records"] == 1


def test_without_pyarrow_the_extra_is_named(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert '".[arrow]"' in refused(here, "in", "out.parquet")


def test_a_forgotten_output_does_not_replace_the_last_shard(here):
    shards = [f"set-0000{n}-of-00003" for n in range(3)]
    for n, name in enumerate(shards):
        write(here / name, numbered(n, 1))
    assert "Was OUTPUT left out?" in refused(here, *shards, "--force")
