import json
import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import (
    IDS,
    ROOT,
    example,
    flat,
    flipped,
    frame,
    header,
    ids,
    ints,
    masked_crc,
    numbered,
    quietly,
    strings,
    write,
)

from fastrec import Reader, Records
from fastrec._cli import main
from fastrec._engine import indexes

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def no_building(monkeypatch):
    def refuse(*_):
        raise AssertionError("an index was built")

    return lambda: monkeypatch.setattr(indexes, "_build", refuse)


def test_an_index_is_small_cached_and_not_beside_the_data(path, cache, no_building):
    assert len(Records(write(path, numbered(0, 10_000)))) == 10_000
    [stored] = cache.iterdir()
    assert stored.stat().st_size < 4.1 * 10_000 and os.listdir(path.parent) == [path.name]
    no_building()
    assert Records(path)[9_999] == numbered(9_999, 1)[0]


def test_a_rewrite_that_keeps_size_time_and_both_ends_is_noticed(path):
    ends = [bytes(5000)]
    assert len(Records(write(path, [*ends, bytes(32), *ends]))) == 3
    before = path.stat()
    write(path.with_name("new"), [*ends, bytes(8), bytes(8), *ends]).replace(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(Records(path)) == 4


def test_any_damage_to_a_cached_index_costs_only_time(path, cache):
    expected = flat(Reader(write(path, numbered(0, 9)), IDS, shuffle=True))
    [stored] = cache.iterdir()
    sound = stored.read_bytes()
    for damaged in [
        b"",
        sound[:-1],
        sound + b"\0",
        *(flipped(sound, b) for b in range(0, 8 * len(sound), 3)),
    ]:
        stored.write_bytes(damaged)
        assert flat(Reader(path, IDS, shuffle=True)) == expected
        assert stored.read_bytes() == sound


def test_a_cache_that_cannot_be_written(path, monkeypatch):
    monkeypatch.setenv("FASTREC_CACHE_DIR", str(write(path, numbered(0, 9)) / "under a file"))
    assert len(Records(path)) == 9


def test_ranks_that_race_to_build_it(path, cache):
    write(path, numbered(0, 50_000))
    command = [
        sys.executable,
        "-c",
        "import sys, fastrec; print(len(fastrec.Records(sys.argv[1])))",
        path,
    ]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(6)]
    assert [racer.communicate()[0] for racer in racers] == [b"50000\n"] * 6
    assert len(list(cache.iterdir())) == 1


def test_an_index_beside_the_data_travels_with_it(tmp_path, no_building):
    write(tmp_path / "here/data", numbered(0, 9))
    assert CliRunner().invoke(main, ["index", "--beside", str(tmp_path / "here")]).exit_code == 0
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    write(tmp_path / "here/data", numbered(0, 11))
    assert len(Records(tmp_path / "here")) == 11
    no_building()
    assert len(Records(tmp_path / "there")) == 9


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs /proc/self/io")
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_a_rank_reads_only_its_share_of_the_bytes(path, shuffle):
    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    write(path, [example(id=ints(n), x=strings(bytes(20_000))) for n in range(800)])
    reader = Reader(path, IDS, shard=(1, 8), batch_size=10, shuffle=shuffle)
    assert reader.num_records == 800
    before = bytes_read()
    assert len(flat(reader)) == 100
    assert (
        1 / 8
        <= (bytes_read() - before) / path.stat().st_size
        < (1.5 if shuffle == "blocks" else 1.2) / 8
    )


def test_a_file_over_4_gib(path):
    blank = bytes(64 << 20)
    closing = masked_crc(blank)
    with open(path, "wb") as file:  # Sparse: the large payloads take no disk.
        for n in range(65):
            file.write(frame(b"small %d" % n) + header(len(blank)))
            file.seek(len(blank), os.SEEK_CUR)
            file.write(closing)
        file.write(frame(b"last"))
    assert path.stat().st_size > 2**32
    for records in (Records(path), Records(path)):  # The second loads what the first has built.
        assert len(records) == 131
        assert records[126::2] == [b"small 63", b"small 64", b"last"] and records[129] == blank
    with quietly():
        assert list(Records(path, on_damage="skip", max_record_bytes=99))[-2:] == [
            b"small 64",
            b"last",
        ]


def test_a_stored_index_of_format_1_still_opens(tmp_path, no_building):
    shutil.copy(FIXTURES / "v1/numbers.tfrecord", tmp_path)
    shutil.copy(
        FIXTURES / "v1/numbers.tfrecord.fastrec-index", tmp_path / ".numbers.tfrecord.fastrec-index"
    )
    no_building()
    assert Reader(tmp_path, IDS).gather([299, 0, 17])["id"].tolist() == [299, 0, 17]


@pytest.mark.parametrize(
    "saved", json.loads((FIXTURES / "v1/states.json").read_text()), ids=lambda s: s["name"]
)
def test_a_stored_state_of_format_1_still_gives_the_same_batches(saved):
    reader = Reader([FIXTURES / "v1" / name for name in saved["files"]], IDS, **saved["options"])
    reader.load_state_dict(saved["state"])
    assert ids(reader)[:4] == saved["next_batches"]
