"""`reader.cache`: built once, never stale, and safe from kills, full disks and other builders."""

import functools
import os
import pickle
import pty
import select
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import IDS, example, flat, ints, numbered, run_python, write

import fastrec
from fastrec import Ragged, Reader

RECORDS = 70_000  # 18 batches, and as many parts.


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def reader(path):
    return Reader(write(path, numbered(0, 100)), IDS, batch_size=100)


@pytest.fixture
def large(path):
    with fastrec.Writer(path) as writer:
        writer.write_batch({"id": np.arange(RECORDS)})
    return path


def doubled(batch):
    return {"id": 2 * batch["id"]}


def varied(batch):
    ids = batch["id"][batch["id"] % 3 != 0].repeat(2)
    splits = np.arange(len(ids) + 1)
    dense = {
        t: (ids[:, None, None] * np.ones((2, 3)) / 3).astype(t)
        for t in ("f8", "f2", "u1", "?", "c8")
    }
    ragged = {t: Ragged((ids / 7 + 0.1).astype(t), splits) for t in ("f8", "f4", "f2", "i2", "?")}
    return {
        "dense": dense,
        "ragged": ragged,
        "large": Ragged(~ids.astype("u8"), splits),
        "lists": [[n] * (n % 4) for n in ids.tolist()],
        "arrays": [np.full((n % 3, 2), n, "i4") for n in ids],
        "deep": [[[n], [], [n, n]][: n % 4] for n in ids.tolist()],
        "text": [f"é{n}\0" for n in ids],
        "words": [[b"a", b""][: n % 3] for n in ids],
        "scalars": (ids / 3).tolist(),
    }


def test_results_come_back_with_their_values_dtypes_and_shapes(reader, folder):
    expected = varied(next(iter(reader)))
    [batch] = reader.cache(folder, varied, batch_size=999)
    for name in expected["dense"]:
        assert batch["dense"][name].dtype == name
        assert np.array_equal(batch["dense"][name], expected["dense"][name])
    for ours, theirs in [
        *zip(batch["ragged"].values(), expected["ragged"].values(), strict=True),
        (batch["large"], expected["large"]),
    ]:
        assert (ours.values.dtype, ours.tolist()) == (theirs.values.dtype, theirs.tolist())
    for name in "lists", "deep", "words", "scalars":
        assert batch[name].tolist() == expected[name]
    assert batch["arrays"].tolist() == [each.tolist() for each in expected["arrays"]]
    assert batch["arrays"].values.dtype == "i4"
    assert batch["text"].tolist() == [text.encode() for text in expected["text"]]


def test_it_has_the_readers_options_and_is_built_once(large, folder, capsys):
    calls = []

    def counted(batch):
        calls.append(len(batch["id"]))
        return doubled(batch)

    options = {"batch_size": 5, "shuffle": True, "shard": (1, 2)}
    first = Reader(large, IDS, **options).cache(folder, counted)
    assert "caching 70,000 records" in capsys.readouterr().err
    assert flat(pickle.loads(pickle.dumps(first))) == [
        2 * n for n in flat(Reader(large, IDS, **options))
    ]
    calls.clear()
    moved = large.rename(large.with_name("moved"))
    again = Reader(moved, IDS, batch_size=1000, threads=1).cache(folder, counted)
    assert flat(again) == list(range(0, 2 * RECORDS, 2))
    assert sum(calls) < RECORDS / 2 and len(os.listdir(folder)) == 1 and not capsys.readouterr().err


def test_without_a_function_it_is_an_uncompressed_copy_of_the_selection(path, folder):
    records = list(numbered(0, 50))
    cached = (
        Reader(write(path, records, "gzip"), IDS).select(slice(5, None)).cache(folder, shuffle=True)
    )
    assert sorted(flat(cached)) == list(range(5, 50))
    assert list(fastrec.Records(list(folder.iterdir()))) == records[5:]


class Vocabulary:
    def __init__(self, rare):
        self.ids = {"rare": rare}

    def encode(self, batch):
        return replacing(batch, self.ids["rare"])


def replacing(batch, value):
    """Changes one record, which is in no sample."""
    return {"id": np.where(batch["id"] == 9000, value, batch["id"])}


def compiled(value):
    exec(
        f"def helper(b): return replacing(b, {value})\ndef f(b): return helper(b)",
        names := {"replacing": replacing, "__name__": __name__},
    )
    return names["f"]


@pytest.mark.parametrize(
    "make",
    [
        lambda value: lambda batch: replacing(batch, value),
        lambda value: lambda batch, value=value: replacing(batch, value),
        lambda value: functools.partial(replacing, value=value),
        lambda value: Vocabulary(value).encode,
        compiled,
    ],
)
def test_a_function_that_differs_outside_the_sample_gets_its_own_cache(large, folder, make):
    for value in -1, -2, -1:
        assert Reader(large, IDS).cache(folder, make(value)).gather([9000])["id"] == [value]
    assert len(os.listdir(folder)) == 2


def test_a_function_that_only_its_results_tell_apart(reader, folder, monkeypatch):
    for value in 3, 4:
        monkeypatch.setenv("FACTOR", str(value))
        cached = reader.cache(folder, lambda batch: {"id": batch["id"] * int(os.getenv("FACTOR"))})
        assert flat(cached) == list(range(0, 100 * value, value))


def test_a_record_that_changes_in_the_middle_of_a_file_is_noticed(path, folder):
    (folder / "mine").mkdir(parents=True)
    for value in 20_000, 20_001:
        write(path, [example(id=ints(value if n == 9000 else n)) for n in range(30_000)])
        os.utime(path, ns=(0, 0))
        assert Reader(path, IDS).cache(folder, doubled).gather([9000])["id"] == [2 * value]
    assert len(os.listdir(folder)) == 3


def test_a_batch_may_give_no_rows_or_only_empty_lists(large, folder):
    def late(batch):
        ids = [n for n in batch["id"].tolist() if n % 10_000 == 9_999]
        return {"id": ids, "more": [[n] * (n == 29_999) for n in ids]}

    [batch] = Reader(large, IDS).cache(folder, late, pad={"more": -100})
    assert batch["id"].tolist() == list(range(9_999, RECORDS, 10_000))
    assert batch["more"].tolist() == [[-100]] * 2 + [[29_999]] + [[-100]] * 4


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda batch: {"x": np.random.rand(3)}, "gives other results"),
        (lambda batch: batch["id"], "must return a dict"),
        (lambda batch: {"a": [1], "b": [1, 2]}, "needs the same rows"),
        (lambda batch: {"a": 1}, "a value for each row"),
        (lambda batch: {"a": []}, "no row for any batch"),
        (
            lambda batch: {"a": np.zeros((1, 1 + (batch["id"][0] == 4096)))},
            "return a list or a Ragged",
        ),
        (lambda batch: {"ab"[int(batch["id"][0] == 4096)]: [1]}, "the same outputs"),
    ],
)
def test_mistakes_get_a_cure(large, folder, function, words):
    with pytest.raises((TypeError, ValueError, fastrec.Error), match=words):
        Reader(large, IDS).cache(folder, function)


def test_it_is_as_private_as_its_source(reader, path, folder):
    path.chmod(0o600)
    reader.cache(folder, doubled)
    assert {part.stat().st_mode & 0o777 for part in folder.glob("*/*")} == {0o600}


BUILD = """
    import os, sys, time, zlib, resource, fastrec

    def tokenise(batch):
        first = int(batch["id"][0])
        os.write(1, b"%d\\n" % first)
        time.sleep(0.02)
        if first == int(os.getenv("KILL", -1)):
            os.kill(os.getpid(), 9)
        return {"id": batch["id"] * (1 if first < 40_000 else 3), "text": [b"x" * (first // 4096)] * len(batch["id"])}

    reader = fastrec.Reader(sys.argv[1], {"id": fastrec.Fixed("int64")}, batch_size=10**5, threads=1)
    if os.getenv("ROOM"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(os.getenv("ROOM")),) * 2)
    [batch] = reader.cache(sys.argv[2], tokenise)
    assert batch["id"].tolist() == [n * (1 if n < 40_960 else 3) for n in range(70_000)]
"""
SAMPLED = {0, 9 * 4096, 17 * 4096}


def computed(output):
    return [first for first in map(int, output.split()) if first not in SAMPLED]


@pytest.mark.parametrize(
    ("stop", "words"), [({"KILL": "49152"}, ""), ({"ROOM": "238000"}, "no room for the cache")]
)
def test_a_build_goes_on_after_a_kill_or_a_full_disk(large, folder, stop, words):
    stopped = run_python(BUILD, large, folder, check=False, **stop)
    assert stopped.returncode != 0 and words in stopped.stderr
    done = len(list(folder.glob("*/part-*")))
    resumed = run_python(BUILD, large, folder)
    assert done >= 4 and min(computed(resumed.stdout)) >= done * 4096
    assert f"where {done} of 18 parts are done" in resumed.stderr
    assert len(list(folder.glob("*/*"))) == 18


def test_processes_build_it_together(large, folder):
    command = [sys.executable, "-c", textwrap.dedent(BUILD.replace("0.02", "0.15")), large, folder]
    builders = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    shares = [computed(builder.communicate(timeout=100)[0]) for builder in builders]
    assert [builder.returncode for builder in builders] == [0] * 3
    assert sum(map(bool, shares)) > 1 and sum(map(len, shares)) < 2 * 15
    assert len(list(folder.glob("*/*"))) == 18


def test_a_terminal_gets_a_progress_bar(large, folder):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", textwrap.dedent(BUILD), large, folder]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, timeout=100)
    shown = b""
    while b"100%" not in shown and select.select([screen], [], [], 1)[0]:
        shown += os.read(screen, 1 << 16)
    assert b"Caching" in shown and b"100%" in shown
    os.close(screen), os.close(terminal)


EDITS = {
    "arguments": "args = argparse.Namespace(cap=CAP, rank=RANK)\ncap = lambda: args.cap",
    "passed on": "a = types.SimpleNamespace(n=CAP)\nget = lambda o: o.n\ncap = lambda: get(a)",
    "list": "steps = [lambda: CAP, lambda: 0]\ncap = lambda: steps[0]()",
    "static": "class T:\n @staticmethod\n def n(): return CAP\ncap = lambda: T.n()",
    "property": "class T:\n @property\n def n(self): return CAP\nt = T()\ncap = lambda: t.n",
    "slots": "class T:\n __slots__ = ('n',)\nt = T()\nt.n = CAP\ncap = lambda: t.n",
    "decorator": "def fix(n): return functools.wraps(len)(lambda: n)\ncap = fix(CAP)",
    "counter": "s = {'n': CAP, 'calls': 0}\ndef cap():\n s['calls'] += 1\n return s['n']",
    "attribute": "def cap(): return cap.n\ncap.n = CAP",
    "deque": "d = collections.deque([CAP])\ncap = lambda: d[0]",
    "factory": "d = collections.defaultdict(lambda: CAP)\ncap = lambda: d[0]",
    "mapping": "d = collections.ChainMap({1: CAP})\ncap = lambda: d[1]",
    "method": "get = {1: CAP}.get\ncap = lambda: get(1)",
    "import": "def cap():\n from own_settings import n\n return n",
}


@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_outside_the_sample_is_stale(path, folder, edit, monkeypatch, tmp_path):
    with fastrec.Writer(path) as writer:
        writer.write_batch({"id": np.where(np.arange(20_000) == 5000, 999, 1)})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for rank, cap in enumerate([100, 200, 200]):
        (tmp_path / "own_settings.py").write_text(f"n = {cap}")
        sys.modules.pop("own_settings", None)
        code = EDITS[edit].replace("CAP", str(cap)).replace("RANK", str(rank))
        names = {"__name__": "__main__"}
        exec("import argparse, collections, functools, types\n" + code, names)
        exec("function = lambda batch: {'id': batch['id'].clip(0, cap())}", names)
        assert Reader(path, IDS).cache(folder, names["function"]).gather([5000])["id"] == cap
    assert len(os.listdir(folder)) == 2


def test_a_function_that_remembers_earlier_batches_is_refused(path, folder):
    seen = set()

    def unseen(batch):
        new = [n for n in batch["id"].tolist() if n not in seen]
        seen.update(new)
        return {"id": new}

    with pytest.raises(ValueError, match="needs a scan and a select"):
        Reader(write(path, numbered(0, 100), "gzip"), IDS).cache(folder, unseen)


@pytest.mark.parametrize(
    "rows",
    [[2**63, 1], [[2**53 + 1], [0.5]], [1, "a"], [1, None], [[1], None], np.ma.array([1, 2])],
    ids=repr,
)
def test_results_that_would_change_are_refused(reader, folder, rows):
    with pytest.raises(TypeError, match='"x" has'):
        reader.cache(folder, lambda batch: {"x": rows})


def test_a_part_that_was_cut_is_written_again(large, folder):
    Reader(large, IDS).cache(folder, doubled)
    sorted(folder.glob("*/part-*"))[3].write_bytes(b"")
    assert flat(Reader(large, IDS).cache(folder, doubled)) == list(range(0, 2 * RECORDS, 2))


def test_results_may_be_larger_than_the_limit_on_records(path, folder):
    reader = Reader(write(path, numbered(0, 9)), IDS, max_record_bytes=99, on_damage="skip")
    cached = reader.cache(folder, lambda batch: {"id": batch["id"], "x": [[1] * 200] * 9})
    assert flat(cached) == list(range(9))
    assert cached.split(1.0, by=fastrec.Fixed("int64", key="id"))[0].num_records == 9


def test_a_cache_in_the_folder_of_the_data_is_no_data(tmp_path):
    write(tmp_path / "a", numbered(0, 40))
    for _ in range(2):
        assert Reader(tmp_path).cache(tmp_path / "cache", dict).num_records == 40
