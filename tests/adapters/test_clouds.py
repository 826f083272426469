"""gs://, hf:// and s3:// through their real clients, against servers on this machine."""

import datetime
import gzip
import os
import socket

import pytest
from support import IDS, flat, frame, numbered
from support.clouds import S3, Gcs, Hub, cloud, generation_of

from fastrec import Reader
from fastrec._files import download, remote
from fastrec._files.stores import limits, retry

# Or the clients would call a metadata server and the real Hub. They read some of these on import.
os.environ |= {
    "GCSFS_NO_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "NO_GCE_CHECK": "true",
}


def records(first, count):
    return b"".join(map(frame, numbered(first, count)))


DATA = records(0, 2000)
ALL = list(range(2000))
FILES = {f"set/data-{n:05}-of-00005": records(400 * n, 400) for n in range(5)}
FILES |= {"big": DATA, "empty": b"", "odd/a b+c%20#d": DATA}


@pytest.fixture(autouse=True)
def only_this_machine(monkeypatch):
    """Refuses every other address, and fails the test that wanted one."""
    wanted = []

    def guard(function, host_of):
        def guarded(*arguments, **keywords):
            if (host := host_of(*arguments)) not in ("127.0.0.1", b"127.0.0.1"):
                wanted.append(host)
                raise OSError(f"a test may not call {host}")
            return function(*arguments, **keywords)

        return guarded

    monkeypatch.setattr(socket, "getaddrinfo", guard(socket.getaddrinfo, lambda host, *_: host))
    monkeypatch.setattr(socket.socket, "connect", guard(socket.socket.connect, lambda _, to: to[0]))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RANGE_BYTES", 5000)
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.001)
    yield
    assert not wanted


@pytest.fixture
def gcs():
    with cloud(Gcs, FILES) as server:
        server.root = "gs://b/"
        server.options = {"endpoint_url": server.url, "token": "anon", "project": "dummy"}
        yield server


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with cloud(Hub, FILES) as server:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        server.root = "hf://datasets/u/r/"
        server.options = {"endpoint": server.url, "token": False}
        yield server


@pytest.fixture
def s3():
    with cloud(S3, FILES) as server:
        server.root = "s3://b/"
        server.options = {"endpoint_url": server.url, "key": "dummy-key", "secret": "dummy-secret"}
        yield server


@pytest.fixture
def server(request):
    return request.getfixturevalue(request.param)


def on(*names):
    return pytest.mark.parametrize("server", names, indirect=True)


def reader(server, *names, **options):
    return Reader(
        [server.root + name for name in names], IDS, storage_options=server.options, **options
    )


def fail(server, kind, times, answer):
    answers = [answer] * times
    server.mischief = lambda asked: asked == kind and answers and answers.pop()
    return answers


@on("gcs", "hub")
def test_spellings(server):
    for name in ["set", "set/", "set/data-*", "set/data@5", "s*t/data-0000?-of-*", "odd"]:
        assert flat(reader(server, "empty", name)) == ALL, name
    for name in ["nothing", "nothing/", "set/nothing*"]:
        with pytest.raises(FileNotFoundError):
            reader(server, name)


@on("gcs", "hub", "s3")
def test_a_range_costs_no_call_of_the_api(server):
    opened = reader(server, "big")
    server.calls.clear()
    assert flat(opened) == ALL
    assert server.calls["media"] > 10
    assert (
        server.calls["metadata"] <= 1 and not server.calls["listing"] + server.calls["repository"]
    )


def test_the_hub_is_asked_once_about_many_files(hub):
    assert flat(reader(hub, *sorted(name for name in FILES if name.startswith("set/")))) == ALL
    assert [hub.calls[kind] for kind in ("repository", "listing", "metadata")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("server", "tells_versions"),
    [("gcs", True), ("gcs", False), ("hub", False)],
    indirect=["server"],
)
def test_a_file_that_is_replaced_by_one_of_the_same_size(server, tells_versions):
    server.tells_versions = tells_versions
    opened = reader(server, "big")
    assert flat(opened) == ALL
    other = b"".join(map(frame, numbered(0, 2000)[::-1]))
    later = server.calls["media"] + 5

    def replace(kind):
        if server.calls["media"] >= later and kind in ("resolve", "media"):
            server.files["big"] = other

    server.mischief = replace
    with pytest.raises(OSError, match="changed while"):
        flat(opened)


@on("gcs", "hub", "s3")
def test_a_refusal_is_a_permission_error_at_once(server):
    opened = reader(server, "set/data-00000-of-00005")
    file = opened._driver.rows.files.files[0]
    denied = b"<Error><Code>AccessDenied</Code></Error>"
    asked = 2 if server.root.startswith("hf") else 1  # The first link may have expired.
    left = fail(server, "media", asked + 1, lambda handler: handler.answer(403, denied))
    with pytest.raises(PermissionError, match="credentials"):
        remote.store_for(file.location, server.options).read(file.location, 0, 9, file.stat)
    assert len(left) == 1


def test_a_private_bucket(gcs):
    gcs.mischief = lambda kind: lambda handler: handler.json({"error": {"message": "no"}}, 403)
    for name in ["big", "set/", "set/*"]:
        with pytest.raises(PermissionError):
            reader(gcs, name)


def test_a_missing_repository(hub):
    with pytest.raises(FileNotFoundError):
        Reader("hf://datasets/u/other/big", IDS, storage_options=hub.options)


def test_an_object_stored_with_content_encoding_gzip(gcs):
    gcs.files["encoded"] = gzip.compress(DATA)
    assert flat(reader(gcs, "encoded")) == ALL


def test_keys_with_two_slashes(gcs):
    gcs.files = {"d/": b"", "d//": b""} | {
        key: DATA * (n + 1) for n, key in enumerate(["d///c", "d//b", "d//e/f", "d/a"])
    }
    store = remote.store_for("gs://b/d", gcs.options)
    assert store.names_in("gs://b/d/") == ["//c", "/b", "/e/", "a"]
    assert flat(reader(gcs, "d")) == ALL * 10


def test_a_listing_whose_second_page_fails_is_never_partial(hub):
    def refuse(handler):
        handler.answer(409, b"")  # Which the client does not try again by itself.

    left = fail(hub, "later_page", 2, refuse)
    assert flat(reader(hub, "set/")) == ALL and not left
    fail(hub, "later_page", 100, refuse)
    with pytest.raises(OSError, match="gave up"):
        reader(hub, "set/")


@on("gcs", "hub", "s3")
def test_an_answer_that_stalls_is_asked_for_again(server, monkeypatch):
    def stall(handler):
        handler.rfile.read(1)  # Until the client hangs up.
        handler.close_connection = True

    opened = reader(server, "big")
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(limits, "SLOWEST_BYTES_PER_SECOND", 10**9)
    left = fail(server, "media", 1, stall)
    assert flat(opened) == ALL and not left


@on("gcs", "hub", "s3")
def test_an_answer_without_end_is_read_no_further_than_was_asked(server):
    sent = []

    def flood(handler):
        handler.send_response(206)
        handler.send_header("Content-Range", f"bytes 0-8/{len(DATA)}")
        handler.send_header("Content-Length", str(2**40))
        handler.end_headers()
        handler.wfile.write(DATA)
        while len(sent) < 200:
            sent.append(handler.wfile.write(bytes(1 << 20)))
        handler.close_connection = True

    server.tells_versions = False
    store, url = remote.store_for(server.root, server.options), server.root + "big"
    stat = store.stat(url)
    left = fail(server, "media", 1, flood)
    assert store.read(url, 0, 9, stat) == DATA[:9]
    assert not left and len(sent) < 50


@on("gcs", "hub")
def test_retry_after(server, monkeypatch):
    pauses = []
    monkeypatch.setattr("fastrec._files.stores.retry.time.sleep", pauses.append)
    fail(server, "media", 1, lambda handler: handler.answer(429, b"", **{"Retry-After": 40}))
    assert flat(reader(server, "big")) == ALL
    assert 40 <= max(pauses) < 41


@pytest.mark.parametrize("mark", ["#", "?generation="])
def test_a_url_that_names_a_generation(gcs, mark):
    gcs.contents["old"] = old = records(7, 300)
    name = f"big{mark}{generation_of(old)}"
    assert flat(reader(gcs, name, "big")) == [*range(7, 307), *ALL]
    with pytest.raises(FileNotFoundError):
        reader(gcs, f"big{mark}5")
    gcs.files[name] = records(1, 2)
    assert flat(reader(gcs, name)) == [1, 2]


@pytest.mark.parametrize("marker", ["set/", "set"])
def test_a_folder_whose_marker_holds_text(gcs, marker):
    gcs.files[marker] = b"placeholder"
    for name in ["set", "set/", "set/*"]:
        assert flat(reader(gcs, name)) == ALL


@pytest.mark.parametrize("failure", ["RefreshError", "TransportError"])
def test_a_token_whose_renewal_fails_once(gcs, failure):
    from google.auth import credentials, exceptions

    class Renewable(credentials.Credentials):
        failures = 0

        def refresh(self, request):
            if self.failures:
                self.failures -= 1
                raise getattr(exceptions, failure)("the token server is down")
            self.token, self.expiry = "dummy", datetime.datetime.max

    gcs.options["token"] = token = Renewable()
    opened = reader(gcs, "big")
    assert opened.gather([0])["id"].tolist() == [0]
    token.failures, token.expiry = 1, datetime.datetime(2001, 1, 1)
    assert opened.gather([1500])["id"].tolist() == [1500] and not token.failures


def test_a_hub_link_that_expires_is_replaced_once(hub):
    opened = reader(hub, "big")
    assert opened.num_records == 2000
    hub.calls.clear()
    hub.mischief = lambda kind: setattr(hub, "signing_key", "12"[hub.calls["media"] > 3])
    assert flat(opened) == ALL
    assert hub.calls["resolve"] == 2  # The pass itself begins with one.


@pytest.mark.parametrize("expires", [False, True])
def test_a_hub_file_that_is_replaced_is_never_mixed(hub, expires):
    def replace(kind):
        if hub.calls["media"] > 3:
            hub.files["big"] = b"".join(map(frame, numbered(0, 2000)[::-1]))
            hub.signing_key = "12"[expires]

    opened = reader(hub, "big")
    hub.calls.clear()
    hub.mischief = replace
    if expires:
        with pytest.raises(OSError, match="changed while"):
            flat(opened)
    else:
        assert flat(opened) == ALL
    assert flat(opened) == ALL[::-1]


def test_only_the_hub_gets_its_token(hub):
    def note(handler):
        tokens.add((handler.server is hub, handler.headers["Authorization"]))
        kind, argument = handler.route(handler.path.partition("?")[0])
        getattr(handler, kind)(argument)

    tokens = set()
    with cloud(Hub, {}) as other:
        other.contents, hub.downloads, hub.options["token"] = hub.contents, other.url, "dummy"
        hub.mischief = other.mischief = lambda kind: kind in ("resolve", "media") and note
        assert flat(reader(hub, "big")) == ALL
    assert tokens == {(True, "Bearer dummy"), (False, None)}


@on("gcs", "hub", "s3")
def test_a_range_that_starts_early(server):
    def whole(handler):
        handler.answer(206, DATA, **{"Content-Range": f"Bytes 0-{len(DATA) - 1}/{len(DATA)}"})

    server.mischief = lambda kind: kind == "media" and whole
    assert flat(reader(server, "big")) == ALL
