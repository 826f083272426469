"""The index of values: rows read little, every byte is checked, and no stale index is trusted."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import example, flipped, quietly, strings, write
from support.episodes import SCHEMA, assert_as_indexed, episode, places

import fastrec
from fastrec import Raw, Reader, Repeated
from fastrec._cli import main

OFFSETS = {"steps": [0, 1]}
FRAMES = {"x": Repeated(Raw("uint8", (20_000,)))}
counts_bytes = pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs /proc")


def bytes_read_by(action):
    def so_far():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = so_far()
    action()
    return so_far() - before


def some_rows(path, **options):
    return list(Reader(path, FRAMES, **options).windows({"x": [0, 5]}, per_record=3))


@pytest.fixture
def videos(path):
    return write(path, [example(x=strings(*[bytes(20_000)] * 60))] * 16)


@pytest.fixture
def reader(path):
    return Reader(write(path, [example(episode(n, 30)) for n in range(2)]), SCHEMA, batch_size=60)


@counts_bytes
def test_rows_read_little_more_than_they_hold(videos):
    some_rows(videos)
    windows = Reader(videos, FRAMES).windows({"x": [0, 5]}, per_record=3)
    list(windows)
    assert 96 * 20_000 <= bytes_read_by(lambda: list(windows)) < 1.1 * 96 * 20_000


@counts_bytes
@pytest.mark.parametrize("beside", [[], ["--beside"]], ids=repr)
def test_the_command_stores_it(videos, beside, cache, tmp_path):
    assert CliRunner().invoke(main, ["index", "--values", *beside, str(videos)]).exit_code == 0
    if beside:
        shutil.rmtree(cache)
        videos = shutil.copytree(videos.parent, tmp_path / "copy") / videos.name
    assert bytes_read_by(lambda: some_rows(videos)) < videos.stat().st_size / 2


def test_it_needs_no_cache(reader, monkeypatch, path):
    monkeypatch.setenv("FASTREC_CACHE_DIR", str(path / "under a file"))
    assert_as_indexed(reader, reader.windows(OFFSETS), OFFSETS, ["steps"])


def test_a_rewritten_file_is_indexed_anew(reader, path):
    list(windows := reader.windows(OFFSETS))
    write(path, [example(episode(n, length)) for n, length in enumerate([7, 53])])
    assert_as_indexed(Reader(path, SCHEMA), windows, OFFSETS, ["steps"])


def test_no_damage_to_the_index_changes_a_value(reader, cache):
    [expected] = reader.windows(OFFSETS)
    [stored] = cache.glob("*.fastrec-values")
    sound, rng = stored.read_bytes(), np.random.default_rng(0)
    damaged = [flipped(sound, bit) for bit in rng.integers(0, 8 * len(sound), 150)]
    for content in [*damaged, b"", sound[:40], sound[:-1], sound + b"\0"]:
        stored.unlink()
        stored.write_bytes(content)
        [batch] = reader.windows(OFFSETS)
        np.testing.assert_equal(batch, expected)


def test_damage_after_indexing_fails_just_the_rows_that_read_it(reader, path):
    list(reader.windows(OFFSETS))
    windows = [Reader(path, SCHEMA, on_damage=policy).windows({}) for policy in ("raise", "skip")]
    assert [each.num_rows for each in windows] == [60, 60]
    before, data = path.stat(), path.read_bytes()
    at = data.index(np.full(180, 1003, "u2").tobytes())
    assert 4096 < at < len(data) - 4096
    with path.open("r+b") as file:
        file.write(flipped(data, 8 * at))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(fastrec.DamageError, match="record 1"):
        list(windows[0])
    with quietly():
        assert (1, 3) not in (kept := places(windows[1])) and len(kept) >= 30


def test_an_index_that_skipped_damage_serves_no_stricter_reader(reader, path):
    path.write_bytes(flipped(path.read_bytes(), 8 * 5000))
    with pytest.warns(fastrec.DataWarning, match="skipped 1 record"):
        assert Reader(path, SCHEMA, on_damage="skip").windows({}).num_rows == 30
    assert Reader(path, SCHEMA, check_crc=False).windows({}).num_rows == 60
    with pytest.raises(fastrec.DamageError, match="record 0"):
        list(Reader(path, SCHEMA).windows({}))
