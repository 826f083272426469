"""What selections, packs, buckets and mixes have stored still opens, and gives the same rows."""

import json
import pickle
import sys

import pytest
from support import IDS, flat
from support.documents import TOKENS, as_lists
from support.planned import PLANS, digest_of, open_stream
from support.servers import http_server

from fastrec import Reader

WINDOWS = PLANS.parent / "windows"
ORDERS = [
    case
    for folder in (PLANS, WINDOWS, PLANS.parent / "lanes")
    for case in json.loads((folder / "orders.json").read_text())
]


@pytest.mark.parametrize("case", ORDERS, ids=lambda case: f"{case['kind']}, {case['way']}")
def test_orders_and_states(case):
    whole, resumed = (open_stream(PLANS, case["kind"], case["way"]) for _ in range(2))
    if '"blocks"' not in json.dumps(case["state"]):  # Only a state gives that order now.
        assert digest_of(whole) == case["all"]
    resumed.load_state_dict(case["state"])
    assert digest_of(resumed) == case["rest"]


def test_members_of_splits():
    reader = Reader([PLANS / name for name in "abc"], IDS)
    for seed, parts in json.loads((PLANS / "splits.json").read_text()).items():
        assert (
            list(map(flat, reader.split(0.9, 0.05, 0.05, seed=int(seed), by="position")[1:]))
            == parts
        )


@pytest.mark.skipif(sys.platform != "linux", reason="the pickles name /proc/self/cwd")
def test_pickles(monkeypatch):
    monkeypatch.chdir(PLANS)
    streams = pickle.loads((PLANS / "streams.pickle").read_bytes())
    streams |= pickle.loads((WINDOWS / "streams.pickle").read_bytes())
    expected = {case["kind"]: case["rest"] for case in ORDERS if case["way"] == "full, rank"}
    del expected["windows"]
    assert {kind: digest_of(stream) for kind, stream in streams.items()} == expected


@pytest.mark.parametrize(
    ("fixture", "make"),
    [
        (PLANS / "served.fastrec-lengths", lambda reader: reader.pack(12)),
        (WINDOWS / "served.fastrec-values", lambda reader: reader.windows({})),
    ],
    ids=["lengths", "values"],
)
def test_cached_files(cache, fixture, make):
    pytest.importorskip("fsspec")
    with http_server() as server:
        server.files["/a"] = (PLANS / "a").read_bytes()
        expected = as_lists(make(Reader(server.url + "/a", TOKENS)))
        [stored] = cache.rglob(f"*{fixture.suffix}")
        stored.write_bytes(fixture.read_bytes())
        before = stored.stat().st_ino
        assert as_lists(make(Reader(server.url + "/a", TOKENS))) == expected
        assert stored.stat().st_ino == before  # It was not made anew.
