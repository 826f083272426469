"""When cached indexes and lengths are used again, and who may read them."""

import hashlib
import os
import shutil

import pytest
from click.testing import CliRunner
from support import example, ints, write

import fastrec
from fastrec._cli import main
from fastrec._engine import indexes
from fastrec._files.store import LOCAL

ENDS = [example(tokens=ints(*[1] * 5000))]
SCHEMA = {"tokens": fastrec.VarLen("int64")}


def documents(*middle):
    return [*ENDS, *(example(tokens=ints(*tokens)) for tokens in middle), *ENDS]


def tokens_in(path):
    packed = fastrec.Reader(path, SCHEMA).pack(20_000)
    return sum(int((batch["tokens"] != 0).sum()) for batch in packed)


def stored_files(cache):
    """A file that is made anew has another inode."""
    return {file.suffix: file.stat().st_ino for file in cache.iterdir()}


def renumber_inodes(monkeypatch):
    def stat(path, real=LOCAL.stat):
        found = real(path)
        return found._replace(version=found.version + "1")

    monkeypatch.setattr(LOCAL, "stat", stat)


@pytest.mark.parametrize(("age", "kept"), [(60, True), (0, False)])
def test_a_new_inode_number_is_no_change_unless_the_file_was_new(
    path, cache, monkeypatch, age, kept
):
    assert tokens_in(write(path, documents([5, 6]), "gzip")) == 10_002
    for file in cache.iterdir():
        os.utime(file, ns=(0, path.stat().st_ctime_ns + age * 10**9))
    before = stored_files(cache)
    renumber_inodes(monkeypatch)
    assert tokens_in(path) == 10_002
    assert len(before) == 2 and (stored_files(cache) == before) == kept


def test_a_copy_keeps_its_index_once_its_headers_are_checked(path, monkeypatch):
    records = documents([5], [6, 7])
    assert len(fastrec.Records(write(path, records))) == 4
    os.replace(shutil.copy2(path, path.with_name("copy")), path)
    monkeypatch.setattr(indexes, "_build", None)
    assert fastrec.Records(path)[2] == records[2]
    monkeypatch.setattr("fastrec._files.index_cache._confirm", None)
    assert fastrec.Records(path)[1] == records[1]


def test_lengths_do_not_outlive_a_rewrite_that_keeps_the_framing_and_the_time(path):
    assert tokens_in(write(path, documents([1, 1]))) == 10_002
    before = path.stat()
    write(path.with_name("new"), documents([300])).replace(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert tokens_in(path) == 10_001


def test_stamps_in_the_form_of_release_0_2_still_fit(path, cache, monkeypatch):
    def as_released(file, current=indexes.stamp_of):
        found = path.stat()
        version = f"{found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}".encode()
        stamp = current(file)
        return stamp[:16] + hashlib.blake2b(version, digest_size=16).digest() + stamp[32:]

    with monkeypatch.context() as patch:
        for module in ("_engine.indexes", "_files.length_cache"):
            patch.setattr(f"fastrec.{module}.stamp_of", as_released)
        tokens_in(write(path, documents([5]), "gzip"))
    before = stored_files(cache)
    assert tokens_in(path) == 10_001
    assert len(before) == 2 and stored_files(cache) == before


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_nothing_is_more_readable_than_the_data(path, cache, mode):
    write(path, documents([5])).chmod(mode)
    tokens_in(path)
    assert CliRunner().invoke(main, ["index", "--beside", str(path)]).exit_code == 0
    assert [file.stat().st_mode & 0o777 for file in cache.iterdir()] == [0o600] * 2
    assert [file.stat().st_mode & 0o777 for file in path.parent.glob(".*")] == [mode] * 3
