"""Secrets reach a program's workers, and enter nothing that it stores."""

import copy
import json
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from support import IDS, flat, frame, numbered, run_python
from support.servers import Handler, http_server

import fastrec

pytest.importorskip("aiohttp")

SECRET, ALL = "made-up-secret", list(range(8))
LOAD = "import pickle, sys; stream = pickle.loads(bytes.fromhex(sys.argv[1]))\n"


class Guarded(Handler):
    def do_GET(self):
        is_signed = SECRET in self.path or "Authorization" in self.headers
        return super().do_GET() if is_signed else self.answer(403, b"")


@pytest.fixture(scope="module")
def url():
    with http_server(Guarded) as server:
        server.files["/a"] = b"".join(map(frame, numbered(0, 8)))
        yield f"{server.url}/a"


@pytest.fixture(params=["query", "password", "headers", "params"])
def arguments(request, url):
    return {
        "query": {"files": f"{url}?signature={SECRET}"},
        "password": {"files": url.replace("://", f"://someone:{SECRET}@")},
        "headers": {"files": url, "storage_options": {"headers": {"Authorization": SECRET}}},
        "params": {"files": url, "storage_options": {"params": {"token": SECRET}}},
    }[request.param]


@pytest.fixture
def as_another_program(monkeypatch):
    """Loads a pickle with another key than it was made with."""

    def load(data):
        monkeypatch.setattr(multiprocessing.current_process(), "authkey", bytes(range(32)))
        return pickle.loads(data)

    return load


def test_nothing_stored_or_shown_holds_a_secret(arguments):
    reader = fastrec.Reader(schema=IDS, batch_size=4, **arguments)
    mix = fastrec.mix([fastrec.Reader(schema=IDS, shuffle="blocks", **arguments)] * 2, [1, 1])
    streams = [reader, reader.map(dict), reader.select([1, 2]), mix]
    for each in [*streams, fastrec.Records(**arguments), fastrec.verify(**arguments)]:
        assert SECRET.encode() not in pickle.dumps(each) + repr(each).encode()
    assert SECRET not in json.dumps([stream.state_dict() for stream in streams])
    with pytest.raises(TypeError) as caught:
        fastrec.Reader([[arguments["files"]]])
    assert SECRET not in str(caught.value)


def test_copies_in_one_program_keep_their_secrets(arguments):
    reader = fastrec.Reader(schema=IDS, **arguments)
    for twin in [copy.copy(reader), copy.deepcopy(reader), pickle.loads(pickle.dumps(reader))]:
        assert flat(twin) == ALL


def test_a_deep_copy_needs_no_picklable_credentials(tmp_path):
    with fastrec.Writer(tmp_path / "a") as writer:
        writer.write({"id": 3})
    options = {"token": threading.Lock()}
    assert flat(copy.deepcopy(fastrec.Reader(tmp_path, storage_options=options))) == [3]


def test_a_spawned_worker_reads_what_was_pickled_after_its_start(url):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(int).result()
        records = fastrec.Records(f"{url}?signature={SECRET}")
        assert pool.submit(list, records).result() == numbered(0, 8)


def test_another_program_opens_the_pickle_and_is_told_what_it_lacks(url):
    data = pickle.dumps(fastrec.Reader(f"{url}?signature={SECRET}", IDS))
    done = run_python(LOAD + "print(stream); list(stream)", data.hex(), check=False)
    assert "fastrec.Reader" in done.stdout and "lacks the login or query" in done.stderr


def test_what_is_withheld_stays_missing(arguments, as_another_program):
    loaded = as_another_program(pickle.dumps(fastrec.Reader(schema=IDS, **arguments)))
    for stream in [loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))]:
        with pytest.raises(PermissionError, match="Make it anew"):
            list(stream)


def test_settings_survive_and_a_login_comes_from_the_environment(as_another_program):
    fsspec = pytest.importorskip("fsspec")
    from fsspec.implementations.memory import MemoryFileSystem

    class Recording(MemoryFileSystem):
        protocol = "recording"

        def __init__(self, **options):
            super().__init__()
            seen.append(options)

    seen = []
    fsspec.register_implementation("recording", Recording, clobber=True)
    Recording().pipe("recording://a", b"".join(map(frame, numbered(0, 8))))
    settings = {"anon": False, "client_kwargs": {"endpoint_url": "http://127.0.0.1:1"}}
    logins = {"key": SECRET, "token": {"private_key": SECRET}}
    data = pickle.dumps(fastrec.Reader("recording://a", IDS, storage_options=settings | logins))
    hidden = {"endpoint_url": f"http://me:{SECRET}@127.0.0.1:1"}
    other = pickle.dumps(fastrec.Reader("recording://a", IDS, storage_options=hidden))
    assert SECRET.encode() not in data + other
    assert flat(as_another_program(data)) == ALL and seen[-1] == settings
    with pytest.raises(PermissionError, match="endpoint_url"):
        list(as_another_program(other))


def test_a_constant_authkey_unseals_nothing(url, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "authkey", b"abc")
    data = pickle.dumps(fastrec.Reader(f"{url}?signature={SECRET}", IDS))
    code = "import multiprocessing; multiprocessing.current_process().authkey = b'abc'\n"
    assert "lacks" in run_python(code + LOAD + "list(stream)", data.hex(), check=False).stderr
    assert flat(pickle.loads(data)) == ALL
