"""What release 505a313 stored still opens, and its states still give its orders."""

import json
import pickle
import sys

import pytest
from support import IDS, in_order_1, quietly
from support.released import RELEASE, digest_of, lay_out, name_files

from fastrec import Reader

ORDERS = json.loads((RELEASE / "orders.json").read_text())
PICKLES = json.loads((RELEASE / "pickles.json").read_text())
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="the pickles name /proc/self/cwd")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("released"))


@pytest.mark.filterwarnings("ignore:this state is of version 1")
@pytest.mark.parametrize("case", ORDERS, ids=lambda case: case["name"])
def test_orders_and_states(folder, case):
    if case["remote"]:
        pytest.importorskip("fsspec")
    with quietly():
        reader = Reader(name_files(folder, case["files"], case["remote"]), IDS, **case["options"])
        assert [digest_of(in_order_1(reader, n)) for n in range(2)] == case["epochs"]
        reader.load_state_dict(case["state"])
    assert digest_of(reader) == case["rest"]


@needs_proc
@pytest.mark.parametrize("name", PICKLES)
def test_pickled_readers(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    reader = pickle.loads((RELEASE / f"reader-{name}.pickle").read_bytes())
    for each in (reader, pickle.loads(pickle.dumps(reader))):
        batch = next(iter(each))
        assert batch["id"].tolist() == PICKLES[name]["first"]
        assert batch["steps"].tolist() == [[n] * (n % 2) for n in PICKLES[name]["first"]]
        assert repr(each.schema) == PICKLES[name]["schema"]
    if name == "inferred":
        assert reader.schema.features["id"].values == (0, 1499)


@needs_proc
def test_pickled_records(folder, monkeypatch):
    monkeypatch.chdir(folder)
    records = pickle.loads((RELEASE / "records.pickle").read_bytes())
    assert len(records) == 2801 and records[1500] in (folder / "b").read_bytes()[:1000]
