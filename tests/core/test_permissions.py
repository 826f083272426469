"""A new file is no more readable than what it replaces or is copied from."""

import os
import struct

import pytest
from click.testing import CliRunner
from support import numbered, write

from fastrec import Writer
from fastrec._cli import main


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    write(tmp_path / "in", numbered(0, 4))
    yield
    os.umask(before)


def modes(folder, pattern):
    return {path.stat().st_mode & 0o777 for path in folder.glob(pattern)}


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("shards", [None, 2])
@pytest.mark.parametrize(("old", "new"), [(0o600, 0o600), (0o440, 0o640), (0o666, 0o644)])
def test_a_writer_keeps_to_what_it_replaces(tmp_path, shards, old, new):
    Writer("out", shards=shards).close()
    assert modes(tmp_path, "out*") == {0o644}
    max(tmp_path.glob("out*")).chmod(old)
    with Writer("out", shards=shards) as writer:
        writer.write(bytes(300_000))
        assert modes(tmp_path, ".*") == {0o700 if shards else new}
    assert modes(tmp_path, "out*") == {new}


def test_a_file_that_is_made_private_meanwhile(tmp_path):
    with Writer("in"):
        os.chmod("in", 0o600)
    assert modes(tmp_path, "in") == {0o600}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
@pytest.mark.parametrize(
    "command", [("copy", "out"), ("copy", "out@2.gz", "--shuffle"), ("repair", "out")]
)
def test_a_copy_keeps_to_its_most_private_input(tmp_path, command, mode):
    write(tmp_path / "private", numbered(4, 2))
    os.chmod("private", mode)
    run(command[0], "in", "private", *command[1:])
    assert modes(tmp_path, "out*") == {mode}


def test_a_copy_keeps_to_the_shards_that_it_removes(tmp_path):
    run("copy", "in", "out@3")
    os.chmod("out-00002-of-00003", 0o600)
    run("copy", "in", "out@2", "--force")
    assert modes(tmp_path, "out*") == {0o600}


def test_another_group_gets_no_access(tmp_path, monkeypatch):
    others = [g for g in os.getgroups() if g != os.stat("in").st_gid]
    try:
        os.chown("in", -1, group := others[0] if others else 12345)
    except OSError:
        pytest.skip("this user has only one group")
    os.chmod("in", 0o640)
    run("copy", "in", "joined")
    assert modes(tmp_path, "joined") == {0o640} and os.stat("joined").st_gid == group
    monkeypatch.setattr(os, "chown", lambda *arguments: None)
    run("copy", "in", "outside")
    assert modes(tmp_path, "outside") == {0o600}


def test_an_acl_counts_only_where_the_new_file_has_the_same(tmp_path):
    # Tag, permissions and id of: the owner, one other user, the group, the mask, and the rest.
    entries = [(1, 7, -1), (2, 4, 12345), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.mkdir("team")
    try:
        os.setxattr("team", "system.posix_acl_default", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no ACLs")
    Writer("team/a").close()
    Writer("team/a").close()
    assert modes(tmp_path, "team/a") == {0o640}
    run("copy", "team/a", "out")
    os.chmod("in", 0o640)
    run("copy", "in", "team/b")
    assert modes(tmp_path, "out") == modes(tmp_path, "team/b") == {0o600}
