"""Listings, odd answers, deadlines and chained URLs."""

import errno
import gzip
import io
import os
import signal
import tarfile
import threading
import time
import tracemalloc
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support import IDS, flat, frame, numbered
from support.servers import http_server

from fastrec import Reader, Records
from fastrec._base.options import Options
from fastrec._files import download, remote
from fastrec._files.file import File
from fastrec._files.stores import cached, limits, retry


def records(first, count):
    return b"".join(map(frame, numbered(first, count)))


DATA = records(0, 2000)
OTHER = b"".join(map(frame, numbered(0, 2000)[::-1]))  # Of the same size.
ALL = list(range(2000))


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(download, "RANGE_BYTES", 5000)
    monkeypatch.setattr(cached, "PART_BYTES", 7000)
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def server():
    with http_server() as server:
        server.files = {"/plain": DATA}
        yield server


def answer(status, body=b"", **headers):
    return lambda handler: handler.answer(status, body, **headers)


def at_first(server, *mischief):
    waiting = list(mischief)
    server.mischief = lambda begin: waiting.pop(0) if waiting else None


def begin_body(handler, **headers):
    handler.send_response(206 if headers else 200)
    for name, value in headers.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.close_connection = True


@pytest.mark.parametrize(
    ("links", "names"),
    [
        (["http.tfrecord", "https/", "dns"], ["dns", "http.tfrecord", "https/"]),
        (["./a:b", "part:1", "10:00", "./c", "./sub/"], ["10:00", "a:b", "c", "part:1", "sub/"]),
        (["/d/a", "URL/d/b", "../d/c", "/other/x", "/dd/x"], ["a", "b", "c"]),
        (
            [
                "..",
                "../",
                ".",
                "./",
                "/",
                "?C=N",
                "#top",
                "mailto:me",
                "//127.0.0.1:1/d/x",
                "http://[/",
            ],
            [],
        ),
        (
            ["a", "./a", "a#top", "a?preview", "b c", "b%20c", "s/", "s/?C=N", "s/x"],
            ["a", "b c", "s/"],
        ),
        (
            ["a&amp;b", "it's", "get?id=1", "get?id=2", "s/x"],
            ["a&b", "get?id=1", "get?id=2", "it's", "s/x"],
        ),
    ],
)
def test_a_page_of_links(server, links, names):
    page = "".join(f'<A class=x\nHREF="{link}">x</A>' for link in links).replace("URL", server.url)
    at_first(server, answer(200, page.encode()))
    folder = server.url.replace("//", "//user:dummy@") + "/d/"
    assert remote.store_for(folder, {}).names_in(folder) == names


def test_listings_that_fail(server):
    store, folder = remote.store_for(server.url, {}), f"{server.url}/d/"
    with pytest.raises(FileNotFoundError):
        store.names_in(folder)
    for mischief, message in [
        (answer(403), "403"),
        (answer(200, b"[]", **{"Content-Type": "application/json"}), "no page of links"),
        (answer(200, b'<a href="a">a</a><a href="b">b</a>', cut=True), "gave up"),
    ]:
        at_first(server, *[mischief] * 6)
        with pytest.raises(OSError, match=message) as caught:
            store.names_in(folder)
        assert caught.value.errno != errno.ENOENT


def test_links_on_this_disk(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/file").touch()
    for name, target in [("link", "real"), ("shortcut", "real/file"), ("broken", "nothing")]:
        (tmp_path / name).symlink_to(target)
    root = f"local://{tmp_path}/"
    store = remote.store_for(root, {})
    assert store.names_in(root) == ["broken", "link/", "real/", "shortcut"]
    assert store.identity(root + "link/") == store.identity(root + "real/") != store.identity(root)
    for name in ["nothing/", "shortcut/", "shortcut/below/"]:
        with pytest.raises(FileNotFoundError):
            store.names_in(root + name)


def test_signed_urls_are_sent_as_given(server):
    signed = "/date%3D1/x%2By?Credential=K%2F2026&t=10%3A00&Signature=a%2Bb%3D%7e"
    server.files = {"/date%3D1/x%2By": DATA, "/%C3%A9%20100%25": DATA}
    for given, sent in [(signed, signed), ("/é 100%", "/%C3%A9%20100%25")]:
        server.targets.clear()
        assert flat(Reader(server.url + given, IDS)) == ALL
        assert set(server.targets) == {sent}
    for given, sent in [(signed, signed), ("/%C3%A9 100%25", "/%C3%A9%20100%25")]:
        at_first(server, answer(302, Location=given))
        assert remote.store_for(server.url, {}).stat(f"{server.url}/moved").size == len(DATA)
        assert server.targets[-1] == sent


def test_the_first_part_of_a_range_is_continued(server):
    server.mischief = lambda begin: "first part"
    assert flat(Reader(f"{server.url}/plain", IDS)) == ALL
    assert server.requests.count(21_000) == server.requests.count(20_000) > 0


def test_a_server_that_inflates_for_those_who_do_not_accept_gzip(server):
    def transcode(handler):
        if handler.headers["Accept-Encoding"] == "gzip":
            return handler.answer(200, packed, **{"Content-Encoding": "gzip"})
        begin_body(handler)
        return handler.wfile.write(DATA)

    packed = gzip.compress(DATA)
    server.mischief = lambda begin: transcode
    assert flat(Reader(f"{server.url}/plain", IDS)) == ALL


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": 7}, 7),
        ({"Retry-After": "Wed, 01 Jan 2020 00:00:00 GMT"}, 0),
        ({"RateLimit": '"resolvers";r=0;t=55'}, 55),
        ({"Retry-After": "soon"}, 0),
        ({"Retry-After": 86_400}, 0),
    ],
)
def test_retry_after(server, monkeypatch, headers, seconds):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    at_first(server, answer(429, **headers))
    remote.store_for(server.url, {}).stat(f"{server.url}/plain")
    assert seconds < max(pauses) < seconds + 1


def test_retry_after_as_a_date_goes_by_the_servers_clock(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(
        server.RequestHandlerClass, "date_time_string", lambda _: "Wed, 01 Jan 2020 00:00:00 GMT"
    )
    at_first(server, *[answer(503, **{"Retry-After": "Wed, 01 Jan 2020 00:00:20 GMT"})] * 6)
    with pytest.raises(OSError, match="asks for a pause of 20 seconds"):
        remote.store_for(server.url, {}).stat(f"{server.url}/plain")
    assert list(map(round, pauses)) == [20] * 5


def test_an_answer_without_end_is_read_no_further_than_was_asked(server):
    sent = []

    def flood(handler):
        begin_body(handler, **{"Content-Range": f"bytes 0-0/{len(DATA)}"})
        while len(sent) < 200:
            sent.append(handler.wfile.write(bytes(1 << 20)))

    at_first(server, flood)
    assert remote.store_for(server.url, {}).stat(f"{server.url}/plain").size == len(DATA)
    assert len(sent) < 50


def test_a_trickle_has_a_deadline(server, monkeypatch):
    def trickle(handler):
        begin_body(handler, **{"Content-Range": f"bytes 0-4999/{len(DATA)}"})
        for _ in range(1000):
            handler.wfile.write(b"x")
            time.sleep(0.02)

    store, url = remote.store_for(server.url, {}), f"{server.url}/plain"
    stat = store.stat(url)
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.5)
    server.mischief = lambda begin: trickle
    with pytest.raises(OSError, match=r"gave up after \d attempts"):
        remote.store_for(url, {}).read(url, 0, 5000, stat)


class OneSocket(MemoryFileSystem):
    """Like FTP: it blocks, and a second request at the same time would spoil the first."""

    protocol = "onesocket"

    def __init__(self, **options):
        super().__init__(**options)
        self.made.append(self)
        self.busy = threading.Lock()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("onesocket://"))

    def cat_file(self, path, start=None, end=None):
        if not self.busy.acquire(blocking=False):
            self.clashes.append(path)
        if self.stalls:
            self.stalls.pop().wait()
        time.sleep(0.001)
        self.busy.release()
        return super().cat_file(path, start, end)


@pytest.fixture
def one_socket():
    fsspec.register_implementation("onesocket", OneSocket, clobber=True)
    OneSocket.made, OneSocket.clashes, OneSocket.stalls = [], [], []
    fsspec.filesystem("memory").pipe("/one-socket", DATA)
    yield "onesocket://one-socket"
    OneSocket.clear_instance_cache()


def test_threads_share_one_filesystem_and_take_turns_with_it(one_socket):
    assert flat(Reader([one_socket] * 3, IDS)) == ALL * 3
    assert len(OneSocket.made) == 1 and not OneSocket.clashes


def test_a_blocking_filesystem_that_stalls_is_replaced(one_socket, monkeypatch):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(limits, "SLOWEST_BYTES_PER_SECOND", 10**9)
    OneSocket.stalls.append(release := threading.Event())
    try:
        assert flat(Reader(one_socket, IDS)) == ALL
    finally:
        release.set()
    assert len(OneSocket.made) >= 2 and not OneSocket.clashes


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_a_filesystem_of_its_own(server):
    reader = Reader(f"{server.url}/plain", IDS)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # A child that hangs must not outlive the tests.
            os._exit(flat(reader) != ALL)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("kind", ["simplecache", "filecache", "blockcache"])
def test_a_cache_holds_one_copy_of_the_current_version(server, tmp_path, kind):
    def read():
        return flat(Reader(f"{kind}::{server.url}/d/*", IDS, storage_options=options))

    def copies():
        return [file for file in tmp_path.rglob("[!.]*") if file.is_file()]

    options = {kind: {"cache_storage": str(tmp_path)}}
    server.files = {"/d/a": DATA}
    assert read() == ALL and read() == ALL
    assert sorted(filter(None, server.requests)) == list(range(7000, len(DATA), 7000))
    copies()[0].write_bytes(b"cut short")
    assert read() == ALL
    server.files = {"/d/a": OTHER}
    assert read() == ALL[::-1]
    assert sum(file.stat().st_size for file in copies()) == len(DATA)


def pack(kind, members):
    packed = io.BytesIO()
    if kind.startswith("zip"):
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED * (kind != "zip")) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(fileobj=packed, mode=f"w:{kind[4:]}") as archive:
            for name, data in members.items():
                member = tarfile.TarInfo(f"./{name}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@pytest.mark.parametrize("kind", ["zip", "zip deflated", "tar", "tar.gz"])
def test_files_in_an_archive(server, tmp_path, kind):
    members = {"d/b": records(1000, 1000), "d/a": records(0, 1000), "whole": DATA}
    server.files = {"/x": pack(kind, members)}
    (tmp_path / "x").write_bytes(server.files["/x"])
    for outer in [f"{server.url}/x", f"simplecache::{server.url}/x", tmp_path / "x"]:
        for inner in ["whole", "d", "d/*"]:
            assert flat(Reader(f"{kind[:3]}://{inner}::{outer}", IDS)) == ALL, (inner, outer)
    url = f"{kind[:3]}://whole::{server.url}/x"
    assert len(Records(url)) == 2000
    server.files = {"/x": pack(kind, {"whole": OTHER})}
    assert flat(Reader(url, IDS)) == ALL[::-1]
    with pytest.raises(FileNotFoundError):
        Reader(url.replace("whole", "nothing"), IDS)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_that_is_cut_between_two_members(server, kind):
    packed = pack(kind, {"a": DATA, "b": DATA})
    server.files = {"/x": packed[: 512 + -(-len(DATA) // 512) * 512]}
    with pytest.raises(OSError, match="cannot read the archive"):
        Reader(f"{kind}://*::{server.url}/x", IDS)


def test_a_chain_that_is_left_to_fsspec():
    fsspec.filesystem("memory").pipe("/chained/set/a", DATA)
    assert flat(Reader("dir://set/a::memory://chained", IDS)) == ALL


def test_the_collector_may_end_a_download_while_the_lock_is_held(server):
    file = File.examine(f"{server.url}/plain", Options())
    downloader = download.Downloader(Options(), lanes=1)
    first, second = downloader.add(file, 0, file.size), downloader.add(file, 0, file.size)
    unfinished = [downloader.read(first)]
    next(unfinished[0])

    def collect():
        with downloader._lock:
            unfinished.clear()
            downloader.stop()

    thread = threading.Thread(target=collect, daemon=True)
    thread.start()
    thread.join(20)
    assert not thread.is_alive() and not first.ranges
    assert b"".join(downloader.read(second)) == DATA


def asked_range(handler):
    begin, last = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
    return begin, min(last, len(DATA) - 1)


@pytest.mark.parametrize(
    "reply",
    [
        lambda a, b: (206, f"BYTES {a}-{b}", DATA[a : b + 1]),
        lambda a, b: (206, f"bytes {a:09}-{b:09}", DATA[a : b + 1]),
        lambda a, b: (206, f"bytes {a // 999 * 999}-{len(DATA) - 1}", DATA[a // 999 * 999 :]),
        lambda a, b: (200, f"bytes 0-{len(DATA) - 1}", DATA),
        lambda a, b: (200, f"bytes {a}-{b}", DATA),
        lambda a, b: (200, "nonsense", DATA),
    ],
    ids=["capitals", "zeros", "wider", "whole", "whole with the range echoed", "whole with junk"],
)
def test_answers_that_rfc_9110_allows(server, reply):
    def respond(handler):
        status, place, body = reply(*asked_range(handler))
        handler.answer(status, body, **{"Content-Range": f"{place}/{len(DATA)}"})

    server.mischief = lambda begin: respond
    assert flat(Reader(f"{server.url}/plain", IDS)) == ALL


def test_what_comes_before_a_range_is_not_kept(server):
    server.files, url = {"/large": bytes(16 << 20) + b"end"}, f"{server.url}/large"
    store = remote.store_for(url, {})
    stat = store.stat(url)
    at_first(server, answer(200, server.files["/large"], ETag=stat.version))
    tracemalloc.start()
    try:
        assert store.read(url, 16 << 20, stat.size, stat) == b"end"
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


class Foreign(fsspec.AbstractFileSystem):
    """One file, which `about` describes in words of its own."""

    protocol = "foreign"

    def info(self, path, **_):
        if not path.endswith("/data"):
            raise FileNotFoundError(path)
        ever_changing = {"accessTime": time.time_ns(), "created": 1}
        return {"name": path, "type": "file", "size": len(self.data), **ever_changing, **self.about}

    def cat_file(self, path, start=None, end=None):
        self.reads.append(start)
        return self.data[start:end]


@pytest.mark.parametrize("key", ["modificationTime", "modify", "last_modified", "sha", "unheard"])
def test_a_replaced_file_is_noticed_whatever_its_store_calls_a_version(tmp_path, key):
    def put(version, *middle):
        Foreign.data = DATA + b"".join(map(frame, middle)) + DATA
        Foreign.about, Foreign.reads = {key: version}, []

    def middle():
        opened = Records("simplecache::foreign://x/data", storage_options=options)
        return len(opened), opened[2000]

    fsspec.register_implementation("foreign", Foreign, clobber=True)
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    put(1, bytes(16))
    assert middle() == (4001, bytes(16))
    put(1, bytes(16))
    assert middle() == (4001, bytes(16))
    assert bool(Foreign.reads) == (key == "unheard")
    put(2, b"", b"")
    assert middle() == (4002, b"")


def test_a_replaced_archive_on_a_store_without_versions():
    fsspec.register_implementation("foreign", Foreign, clobber=True)
    Foreign.about, Foreign.reads = {}, []
    for data, expected in [(DATA, ALL), (OTHER, ALL[::-1])]:
        Foreign.data = pack("zip deflated", {"a": data}).rjust(len(DATA), b"\0")
        assert flat(Reader("zip://a::foreign://x/data", IDS)) == expected


def test_copies_are_private(server, tmp_path):
    server.files = {"/x": pack("zip deflated", {"a": DATA})}
    url = f"zip://a::simplecache::{server.url}/x"
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    assert flat(Reader(url, IDS, storage_options=options)) == ALL
    [folder] = tmp_path.glob("fastrec-*")
    folder.chmod(0o755)  # As release 0.2 left it.
    Reader(url.removeprefix("zip://a::"), IDS, storage_options=options)
    made = [folder, *folder.iterdir(), *os.scandir(cached.temporary_folder())]
    assert len(made) > 2 and not any(each.stat().st_mode & 0o077 for each in made)
