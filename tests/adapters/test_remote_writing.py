"""Writer, copy and cache with a URL."""

import contextlib
import gzip
import json
import tempfile
import threading

import numpy as np
import pytest
from click.testing import CliRunner
from support import IDS, flat, frame, numbered, write
from support.clouds import bucket

from fastrec import Reader, Writer
from fastrec._cli import main
from fastrec._files.stores import retry


@pytest.fixture
def s3(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(tempfile, "tempdir", str(spool := tmp_path_factory.mktemp("spool")))
    with bucket() as server:
        yield server
    assert not list(spool.iterdir())


def put(server, url, first, **options):
    with Writer(url, storage_options=server.options, **options) as writer:
        writer.write_batch({"id": np.arange(first, first + 40)})


def held(server, url):
    return sorted(flat(Reader(url, IDS, storage_options=server.options)))


def test_a_file_appears_on_close_with_just_its_records(s3):
    with Writer("s3://b/d/a.gz", storage_options=s3.options) as writer:
        writer.write(b"one")
        assert not s3.files
    assert list(s3.files) == ["d/a.gz"] and gzip.decompress(s3.files["d/a.gz"]) == frame(b"one")
    with pytest.raises(KeyError), Writer("s3://b/d/b@3", storage_options=s3.options) as writer:
        writer.write(b"one")
        raise KeyError
    assert list(s3.files) == ["d/a.gz"]


def test_shards_with_a_manifest_replace_their_own_set_and_no_other(s3):
    for first in 0, 100:
        put(s3, "s3://b/d/a@9.gz", first, index=True)
        s3.sent.clear()
        assert Reader("s3://b/d", IDS, storage_options=s3.options).num_records == 40
        assert len(s3.sent) == 1 and len(s3.files) == 11
        assert held(s3, "s3://b/d") == list(range(first, first + 40))
    with pytest.raises(FileExistsError, match="a-00000-of-00009.gz"):
        put(s3, "s3://b/d/a@2.gz", 0)


def test_wherever_a_write_stops_no_part_or_blend_reads_as_a_set(s3):
    """From some request on, the store refuses all changes, so nothing can be cleaned up."""
    put(s3, "s3://b/d/a@3", 0, index=True)
    before, outcomes = dict(s3.files), set()
    for allowed in range(18):
        s3.files, changes = dict(before), iter(range(10**6))

        def mischief(kind, allowed=allowed, changes=changes):
            if kind in ("upload", "copy", "removal") and next(changes) >= allowed:
                return lambda handler: handler.xml("<Error><Code>AccessDenied</Code></Error>", 403)
            return None

        s3.mischief = mischief
        with contextlib.suppress(PermissionError):
            put(s3, "s3://b/d/a@3", 100, index=True)
        for url in "s3://b/d", "s3://b/d/a-*", "s3://b/d/a@3":
            try:
                outcomes.add(tuple(held(s3, url)))
            except (FileNotFoundError, ValueError):
                outcomes.add("refused")
    assert outcomes == {tuple(range(40)), "refused", tuple(range(100, 140))}


def test_what_cannot_be_written_is_refused_at_once(s3):
    s3.mischief = lambda kind: (
        lambda handler: handler.xml("<Error><Code>AccessDenied</Code></Error>", 403)
    )
    with pytest.raises(PermissionError, match="credentials"):
        Writer("s3://b/a", storage_options=s3.options)
    for url in s3.url + "/a", "s3://b/a?versionId=1", "s3://b/folder/":
        with pytest.raises(ValueError, match="nothing can be written|name of a file"):
            Writer(url, storage_options=s3.options)


@pytest.mark.parametrize("scheme", ["memory", "local"])
def test_other_stores(tmp_path, scheme):
    for first in 0, 40:
        with Writer(f"{scheme}://{tmp_path}/new/a@2", index=True) as writer:
            writer.write_batch({"id": np.arange(first, first + 40)})
    assert sorted(flat(Reader(f"{scheme}://{tmp_path}/new", IDS))) == list(range(40, 80))
    assert len(list(tmp_path.glob("new/*"))) == 4 * (scheme == "local")


def test_copy(s3, path):
    def copy(*arguments):
        options = ["--storage-options", json.dumps(s3.options)]
        return CliRunner().invoke(main, ["copy", *map(str, arguments), *options])

    assert (
        "Wrote 50 records"
        in copy(write(path, numbered(0, 50)), "s3://b/d/a@4.gz", "--index").output
    )
    assert "--force" in copy(path, "s3://b/d/a@2.gz").output
    assert "is the input" in copy("s3://b/d", "s3://b/d/a@2.gz", "--force").output
    assert "Removed 4 old files" in copy(path, "s3://b/d/a@2.gz", "--force").output
    assert copy("s3://b/d", "s3://b/e/one").exit_code == 0
    assert s3.files["e/one"] == path.read_bytes()


def doubled(batch):
    return {"id": batch["id"] * 2}


def test_a_cache_is_built_together_goes_on_and_starts_at_once(s3, path):
    write(path, numbered(0, 40_000))

    def cached():
        return Reader(path, IDS, batch_size=1000).cache(
            "s3://b/c", doubled, storage_options=s3.options
        )

    found = []
    threads = [threading.Thread(target=lambda: found.append(flat(cached()))) for _ in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert found == [list(range(0, 80_000, 2))] * 2
    parts = sorted(key for key in s3.files if key.endswith("tfrecord"))
    assert len(parts) == 10
    del s3.files[parts[3]]  # As after a kill, which has left its claim.
    s3.files[parts[3].rpartition("/")[0] + "/.part-00003.claim"] = b""
    s3.files[parts[5]] = s3.files[parts[5]][:-1]
    assert flat(cached()) == found[0]
    s3.calls.clear(), s3.sent.clear()
    assert cached().num_records == 40_000
    assert not s3.calls["upload"] and all("/." in key for key, _ in s3.sent)


def test_a_file_does_not_hide_a_folder(s3):
    put(s3, "s3://b/d/a@2", 0)
    with pytest.raises(IsADirectoryError, match="Name a file"):
        put(s3, "s3://b/d", 100)


def test_a_failed_replacement_keeps_the_new_shards(s3):
    put(s3, "s3://b/d/a@3", 0)
    s3.mischief = lambda kind: (
        (
            kind == "copy"
            and (lambda handler: handler.xml("<Error><Code>AccessDenied</Code></Error>", 403))
        )
        or None
    )
    with pytest.raises(PermissionError, match=r"kept in s3://b/d/\.a@3"):
        put(s3, "s3://b/d/a@3", 100)
    assert held(s3, [f"s3://b/{key}" for key in s3.files]) == list(range(100, 140))
