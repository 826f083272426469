import itertools
import json
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import traceback

import fsspec
import pytest
from click.testing import CliRunner
from moto.server import ThreadedMotoServer
from support import IDS, compress, flat, frame, ids, numbered, quietly
from support.documents import KINDS, as_lists, some_documents, stream_of_kind
from support.servers import http_server

import fastrec
from fastrec import Reader
from fastrec._cli import main
from fastrec._files import download, remote
from fastrec._files.store import public_name
from fastrec._files.stores import ranges, retry

DATA = b"".join(map(frame, numbered(0, 5000)))
ALL = list(range(5000))


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(download, "RANGE_BYTES", 5000)
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def server():
    with http_server() as server:
        server.files = {"/plain": DATA, "/gzip": compress(DATA, "gzip"), "/empty": b""}
        yield server


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": endpoint}
    store = fsspec.filesystem("s3", **options)
    store.mkdir("bucket")
    for n, compression in enumerate(["none", "gzip", "none"]):
        store.pipe(
            f"bucket/set/data-{n:05}-of-00003",
            compress(b"".join(map(frame, numbered(500 * n, 500))), compression),
        )
    store.pipe("bucket/set/_SUCCESS", b"")
    yield store, options
    server.stop()


@pytest.mark.parametrize("name", ["set", "set/", "set/data-*", "set/data@3", "*/data-0000?-of-*"])
def test_s3_spellings(s3, name):
    assert flat(Reader(f"s3://bucket/{name}", storage_options=s3[1])) == ALL[:1500]


def test_s3_shards_shuffle_resume_and_gather(s3):
    def reader(rank):
        return Reader(
            "s3://bucket/set",
            IDS,
            storage_options=s3[1],
            shard=(rank, 2),
            shuffle="blocks",
            batch_size=100,
        )

    passes = [ids(reader(rank)) for rank in range(2)]
    assert sorted(itertools.chain(*passes[0], *passes[1])) == ALL[:1500]
    resumed = reader(1)
    resumed.seek(3)
    assert "dummy" not in json.dumps(resumed.state_dict()) + repr(resumed)
    assert ids(resumed) == passes[1][3:]
    assert resumed.gather([1499, 0, 700])["id"].tolist() == [1499, 0, 700]


def test_s3_missing_and_changing_objects(s3):
    store, options = s3
    with pytest.raises(FileNotFoundError):
        Reader("s3://bucket/nothing", IDS, storage_options=options)
    store.pipe("bucket/changing", DATA)
    reader = Reader("s3://bucket/changing", IDS, storage_options=options, epochs=3)
    batches = iter(reader)
    next(batches)
    store.pipe("bucket/changing", DATA[::-1])
    with pytest.raises(OSError, match="changed while"):
        flat(batches)


def test_commands_take_urls(s3, server, monkeypatch, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False).stdout

    assert run("count", f"{server.url}/gzip") == "5000\n"
    assert "5,000 good records, no damage" in run("verify", f"{server.url}/plain")
    assert "beside the data" in run(
        "index", "--beside", "s3://bucket/set", "--storage-options", json.dumps(s3[1])
    )
    monkeypatch.setenv("FASTREC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("fastrec._engine.indexes._build", None)
    assert Reader("s3://bucket/set", IDS, storage_options=s3[1]).num_records == 1500


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_a_server_that_delays_drops_and_answers_503(server, name):
    rng, failures = random.Random(0), {}

    def mischief(begin):  # At most three in a row for one offset.
        failures[begin] = (failures.get(begin, 0) + 1) % 4
        return (
            rng.choice([503, 429, "drop", "short", "hang up", "delay"]) if failures[begin] else None
        )

    server.mischief = mischief
    assert (
        flat(Reader([f"{server.url}/empty", f"{server.url}/{name}"], IDS, on_damage="skip")) == ALL
    )


@pytest.mark.parametrize("name", ["plain", "gzip"])
@pytest.mark.parametrize("mischief", [503, "drop", "short"])
@pytest.mark.parametrize("on_damage", ["raise", "skip"])
def test_a_read_that_keeps_failing_is_neither_the_end_nor_damage(server, name, mischief, on_damage):
    server.mischief = lambda begin: mischief if begin == 20_000 else None
    seen = []
    with pytest.raises(OSError, match="gave up after 6 attempts"):
        for batch in Reader(f"{server.url}/{name}", IDS, on_damage=on_damage):
            seen += batch["id"].tolist()
    assert server.requests.count(20_000) == 6
    assert len(seen) > 100 and seen == ALL[: len(seen)]


def test_an_object_that_changes_in_mid_pass(server):
    def swap(begin):
        if begin >= 100_000:
            server.files["/plain"] = b"".join(map(frame, numbered(0, 5000)[::-1]))

    server.mischief = swap
    with pytest.raises(OSError, match="changed while"):
        flat(Reader(f"{server.url}/plain", IDS))


def test_a_server_without_ranges(server, monkeypatch):
    server.mischief = lambda begin: "ignore ranges"
    assert flat(Reader(f"{server.url}/plain", IDS)) == ALL
    monkeypatch.setattr(ranges, "LARGEST_WITHOUT_RANGES", 1000)
    with pytest.raises(OSError, match="does not serve byte ranges"):
        Reader(f"{server.url}/plain", IDS)


def test_a_rank_downloads_only_its_share(server):
    reader = Reader(f"{server.url}/plain", IDS, shard=(1, 2), batch_size=100)
    assert reader.num_records == 5000
    server.requests.clear()
    assert flat(reader) == ALL[2500:]
    assert min(set(server.requests) - {0}) == len(b"".join(map(frame, numbered(0, 2500))))


def test_downloads_run_ahead_within_a_bound(server):
    file = Reader(f"{server.url}/plain", IDS)._driver.rows.files.files[0]
    downloader = download.Downloader(fastrec._base.options.Options(), lanes=1)
    downloads = [downloader.add(file, 0, 50_000) for _ in range(5)]
    pieces = downloader.read(downloads[0])
    assert next(pieces) == DATA[:5000]
    assert [len(each.ranges) for each in downloads] == [9, 10, 5, 0, 0]


@pytest.mark.parametrize("mischief", [403, 404, 503, "hang up", None])
def test_credentials_appear_nowhere(server, cache, mischief):
    server.files["/plain"] = DATA[:-1]
    url = (
        server.url.replace("//", "//someone:" + "hunter" + "2@")
        + "/plain?signature="
        + "t0p"
        + "secret"
    )
    with quietly():
        reader = Reader(url, IDS, on_damage="skip")
        assert reader.num_records == 5000
    server.mischief = lambda begin: mischief
    with pytest.raises((OSError, fastrec.DamageError)) as caught:
        flat(Reader(url, IDS))
    stored = [str(file) + repr(file.read_bytes()) for file in cache.iterdir()]
    shown = [
        *traceback.format_exception(caught.value),
        repr(vars(caught.value)),
        repr(reader),
        json.dumps(reader.state_dict()),
        *stored,
    ]
    assert f"{server.url}/plain" in str(caught.value)
    assert not any(
        secret in text for text in shown for secret in ("hunter2", "t0psecret", "someone")
    )


@pytest.mark.parametrize("mischief", ["say gzip", "bare 416", "range as 200"])
def test_odd_answers_lose_nothing(server, mischief):
    server.mischief = lambda begin: mischief
    assert flat(Reader([f"{server.url}/empty", f"{server.url}/gzip"], IDS)) == ALL


@pytest.mark.parametrize("name", ["d/", "d/*/x*", "d/**/x *", "d/[ab]/x [0-9]", "d/**"])
def test_a_folder_that_fails_to_be_listed_is_not_left_out(server, name):
    server.files = {f"/d/{folder}/x%200": frame(numbered(n, 1)[0]) for n, folder in enumerate("ab")}
    failures = [True] * 3
    server.mischief = lambda asked: failures.pop() if asked == "/d/b/" and failures else None
    assert flat(Reader(f"{server.url}/{name}", IDS)) == [0, 1] and not failures
    server.mischief = lambda asked: asked == "/d/b/" or None
    with pytest.raises(OSError, match="gave up"):
        Reader(f"{server.url}/{name}", IDS)
    with pytest.raises(ValueError, match="query"):
        Reader(f"{server.url}/d/?token=1", IDS)


@pytest.mark.parametrize("name", ["marked/h", "marked/h/", "marked/*", "marked"])
def test_an_empty_object_that_marks_a_folder(s3, name):
    s3[0].pipe({"bucket/marked/h": b"", "bucket/marked/h/a": DATA})
    assert flat(Reader(f"s3://bucket/{name}", IDS, storage_options=s3[1])) == ALL


def test_keys_with_two_slashes_or_two_colons(s3):
    for n, key in enumerate(["odd///c", "odd//b", "odd//e/f", "odd/a", "odd/x::y"]):
        s3[0].call_s3("put_object", Bucket="bucket", Key=key, Body=frame(numbered(n, 1)[0]))
    assert flat(Reader("s3://bucket/odd", IDS, storage_options=s3[1])) == ALL[:5]


def test_an_s3_object_that_shrinks(s3):
    s3[0].pipe("bucket/shrinking", DATA)
    url = "s3://bucket/shrinking"
    store = remote.store_for(url, s3[1])
    stat = store.stat(url)
    s3[0].pipe("bucket/shrinking", DATA[:100])
    with pytest.raises(OSError, match="changed while"):
        store.read(url, 5000, 6000, stat)


def test_an_index_beside_an_object_that_has_changed_since_is_not_trusted(s3):
    def put(*middle):
        s3[0].pipe("bucket/indexed", DATA + b"".join(map(frame, middle)) + DATA)

    put(bytes(16))
    options = json.dumps(s3[1])
    arguments = ["index", "--beside", "s3://bucket/indexed", "--storage-options", options]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    time.sleep(1.1)  # S3 tells times in seconds.
    put(b"", b"")
    assert len(fastrec.Records("s3://bucket/indexed", storage_options=s3[1])) == 10_002


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("s3://id:ab/cd+e@bucket/data@4", "s3://bucket/data@4"),
        ("hdfs://host:9000/data@4", "hdfs://host:9000/data@4"),
        ("http://[::1]:80/data@4?token", "http://[::1]:80/data@4"),
        ("s3://bucket/data-?", "s3://bucket/data-?"),
        ("az://box/data?sig=1", "az://box/data"),
    ],
)
def test_public_names(url, name):
    assert public_name(url) == name


def test_ctrl_c_ends_a_program_that_waits_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        code = "import signal, sys, fastrec; signal.signal(2, signal.default_int_handler); fastrec.Records(sys.argv[1:])"
        with subprocess.Popen(
            [sys.executable, "-c", code, f"{url}/a", f"{url}/b"], stderr=subprocess.PIPE
        ) as process:
            try:
                with silent.accept()[0], silent.accept()[0]:
                    process.send_signal(signal.SIGINT)
                    assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
            finally:
                process.kill()


def test_a_url_that_gives_a_page_may_be_a_folder(server, path):
    server.files["/set"] = page = b"<html><a href='a'>a</a></html>"
    with pytest.raises(fastrec.FormatError, match=f'needs a "/" at the end: "{server.url}/set/"'):
        list(Reader(f"{server.url}/set", IDS))
    path.write_bytes(page)
    with pytest.raises(fastrec.FormatError, match=r"Download it again\.$"):
        list(Reader(path, IDS))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_told_of_a_url_that_reads_it(tmp_path, kind):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a").write_bytes(DATA)
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path, "set")
    with pytest.raises(fastrec.FormatError, match="in place") as caught:
        list(Reader(archive, IDS))
    assert flat(Reader(str(caught.value).split('"')[1], IDS)) == ALL


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("kind", KINDS)
def test_planned_streams_resume_on_remote_files(server, tmp_path, kind, compression):
    paths = some_documents(tmp_path, compression)
    server.files = {f"/{path.name}": path.read_bytes() for path in paths}
    urls = [server.url + name for name in server.files]
    local = as_lists(stream_of_kind(kind, paths, shuffle=False))
    assert as_lists(stream_of_kind(kind, urls, shuffle=False)) == local
    stream, resumed = (stream_of_kind(kind, urls, shard=(1, 2)) for _ in range(2))
    batches = iter(stream)
    as_lists(batches, 2)
    resumed.load_state_dict(batches.state_dict())
    assert as_lists(resumed) == as_lists(batches) != []


def test_a_url_that_names_a_version(s3):
    store, options = s3
    store.mkdir("versions")
    store.make_bucket_versioned("versions")
    old, new = (
        "s3://versions/a?versionId="
        + store.call_s3("put_object", Bucket="versions", Key="a", Body=data)["VersionId"]
        for data in (DATA, frame(numbered(7, 1)[0]))
    )
    assert flat(Reader([old, new, "s3://versions/a"], IDS, storage_options=options)) == [*ALL, 7, 7]
    store.rm_file("versions/a")
    assert Reader(f"simplecache::{old}", IDS, storage_options={"s3": options}).num_records == 5000
    with pytest.raises(ValueError, match="Add the ID"):
        Reader("s3://versions/a?versionId=", IDS, storage_options=options)
    arguments = ["index", "--beside", old, "--storage-options", json.dumps(options)]
    assert "without --beside" in CliRunner().invoke(main, arguments).output


@pytest.mark.parametrize("name", ["noted/h", "noted/h/", "noted/*", "noted"])
def test_a_marker_that_holds_text(s3, name):
    for key, data in {"noted/h/": b"placeholder", "noted/h/a": DATA}.items():
        s3[0].call_s3("put_object", Bucket="bucket", Key=key, Body=data)
    assert flat(Reader(f"s3://bucket/{name}", IDS, storage_options=s3[1])) == ALL


def test_a_server_that_has_a_page_for_any_path_has_no_manifest(server):
    class WithPage(dict):
        def get(self, path):
            return super().get(path, b"<html>Not found</html>")

    server.files = WithPage(server.files)
    assert flat(Reader([f"{server.url}/empty", f"{server.url}/gzip"], IDS)) == ALL
