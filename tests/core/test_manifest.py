"""Manifests of local folders. tests/adapters/test_large_sets.py has remote ones."""

import contextlib
import gzip
import json
import os
import random
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from support import (
    IDS,
    example,
    feature_lists,
    flat,
    ints,
    numbered,
    run_python,
    strings,
    write,
    write_shards,
)
from support.documents import TOKENS, as_lists
from support.planned import PLANS

import fastrec
from fastrec import Fixed, FormatError, Raw, Reader, Sequence, VarLen
from fastrec._cli import main


def index(*arguments):
    result = CliRunner().invoke(main, ["index", "--beside", *map(str, arguments)])
    assert result.exit_code == 0, result.output


def manifest_in(folder):
    """Without the indexes beside it, so that it alone can spare a scan."""
    for path in folder.glob(".*-index"):
        path.unlink()
    [path] = folder.glob(".*-manifest")
    return path


SPECS = [
    VarLen("int32", key="tokens"),
    VarLen("int64", (2,), key="tokens"),
    VarLen("int64", key="tokens", max_length=5, truncate=True),
    Raw("uint16", (-1,), key="raw"),
    Sequence(Fixed("int64"), key="steps"),
]


@pytest.mark.parametrize("spec", SPECS, ids=repr)
def test_packs_and_splits_need_no_scan_and_are_the_same(tmp_path, cache, spec):
    for shard in range(3):
        records = [
            example(tokens=ints(*[n] * (n % 5 * 2)), raw=strings(bytes([n]) * (n % 7 * 2)))
            + feature_lists(steps=[ints(n)] * (n % 4))
            for n in range(60 * shard, 60 * shard + 60)
        ]
        write(tmp_path / f"{shard}.gz", records, "gzip")

    def read():
        part = Reader(tmp_path, {"x": spec}, shuffle="blocks").split(0.8, 0.2)[0]
        streams = [part.pack(16, eos=1), part.pack(16, split=False), part.bucket("x")]
        return [(stream.state_dict(), as_lists(stream)) for stream in streams]

    expected = read()
    index(tmp_path, "--lengths", "tokens", "--lengths", "raw")
    index(tmp_path, "--lengths", "steps")  # It keeps the others.
    manifest_in(tmp_path)
    shutil.rmtree(cache)
    assert read() == expected
    assert not cache.exists()


def test_what_does_not_fit_is_refused_or_skipped_as_without_one(tmp_path):
    write_shards(tmp_path, [30, 30])
    index(tmp_path, "--lengths", "tokens")
    schema = {"tokens": VarLen("int64", max_length=5)}
    with pytest.raises(fastrec.SchemaError, match="record 6"):
        Reader(tmp_path, schema).pack(8).num_rows  # noqa: B018
    with pytest.warns(fastrec.DataWarning):
        rows = as_lists(Reader(tmp_path, schema, on_mismatch="skip").pack(8))
    assert np.count_nonzero(rows[0]["tokens"]) == sum(n % 7 for n in range(60) if n % 7 < 6)
    result = CliRunner().invoke(main, ["index", str(tmp_path), "--lengths", "token"])
    assert result.exit_code and '"tokens"' in result.output


def test_a_stored_one_serves_a_copy(tmp_path, cache):
    for path in [*PLANS.glob("*.gz"), *(PLANS.parent / "lanes").glob(".*")]:
        shutil.copy(path, tmp_path)
    packed = Reader(tmp_path, TOKENS).split(0.5, 0.5)[0].pack(12)
    rows = as_lists(packed)
    assert not list(cache.iterdir())
    assert rows == as_lists(Reader(f"{PLANS}/*.gz", TOKENS).split(0.5, 0.5)[0].pack(12))


def test_a_stale_one_is_not_trusted(tmp_path):
    def content(middle):
        return [
            example(id=ints(0), x=strings(bytes(5000))),
            *middle,
            example(id=ints(1), x=strings(bytes(5000))),
        ]

    short = example(id=ints(2))
    long = next(
        each
        for n in range(40)
        if len(each := example(id=ints(3), x=strings(bytes(n)))) == 2 * len(short) + 16
    )
    path = write(tmp_path / "a", content([short, short]))
    index(tmp_path)
    manifest = manifest_in(tmp_path)
    write(path, content([long]))  # With the same size and ends.
    os.utime(path, ns=(0, manifest.stat().st_mtime_ns - 10**9))
    assert sorted(flat(Reader(tmp_path, IDS, shuffle=True))) == [0, 1, 3]
    write(tmp_path / "b", numbered(4, 3))
    assert Reader(tmp_path, IDS).num_records == 6


def edited(path, change):
    manifest = json.loads(gzip.decompress(path.read_bytes()))
    change(manifest)
    path.write_bytes(gzip.compress(json.dumps(manifest).encode()))


@pytest.mark.parametrize("off", [-1, 1])
@pytest.mark.parametrize("options", [{}, {"shuffle": "blocks"}, {"shard": (1, 2)}])
def test_a_file_that_disagrees_is_an_error(tmp_path, off, options):
    write_shards(tmp_path, [40, 40, 40], "gzip")
    index(tmp_path)
    edited(manifest_in(tmp_path), lambda manifest: manifest["files"][1].__setitem__(7, 40 + off))
    with pytest.raises(fastrec.DamageError, match=f"manifest lists it with {40 + off} records"):
        flat(Reader(tmp_path, IDS, **options))


def test_a_damaged_or_oversized_one_is_refused(tmp_path):
    write_shards(tmp_path, [5, 5])
    index(tmp_path)
    sound = (path := manifest_in(tmp_path)).read_bytes()

    def refused(words):
        with pytest.raises(FormatError, match=f"(?s){words}.*delete it"):
            Reader(tmp_path, IDS, shuffle=True).split(0.5, 0.5)
        path.write_bytes(sound)

    for damaged in (
        b"",
        sound[:-1],
        sound + b"\0",
        sound[:40] + b"\xff\0" + sound[42:],
        gzip.compress(b"[" * 9999),
    ):
        path.write_bytes(damaged)
        refused("is damaged")
    os.truncate(path, 1 << 40)
    refused("more than a manifest may have")
    edited(path, lambda manifest: manifest.update(version=2))
    refused("Upgrade fastrec")
    [numbers] = tmp_path.glob(".*-numbers")
    numbers.write_bytes(numbers.read_bytes()[1:])
    refused("is damaged")


@pytest.mark.parametrize("seed", range(3))
def test_any_value_in_it_gives_the_records_or_an_error(tmp_path, seed):
    write_shards(tmp_path, [5, 5], "gzip")
    index(tmp_path)
    sound, rng = (path := manifest_in(tmp_path)).read_bytes(), random.Random(seed)
    values = [None, -1, 0, 4, 2**40, 2**70, 1.5, "x", [], {}, {"sizes": [0, 2**50, 0]}, True]
    for _ in range(40):
        path.write_bytes(sound)
        edited(path, lambda m: m["files"][0].__setitem__(rng.randrange(10), rng.choice(values)))
        with contextlib.suppress(fastrec.Error):
            reader = Reader(tmp_path, IDS, shuffle="blocks")
            assert sorted(flat(reader)) == list(range(10)) and flat([reader.gather([7])]) == [7]


@pytest.mark.parametrize("name", ["a.gz", "a@3.gz"])
def test_a_writer_and_copy_leave_one(tmp_path, cache, name):
    with fastrec.Writer(tmp_path / name, index=True) as writer:
        writer.write_batch({"id": np.arange(100)})
    (copies := tmp_path / "copies").mkdir()
    result = CliRunner().invoke(
        main, ["copy", str(tmp_path / name), str(copies / "b@9.gz"), "--index"]
    )
    assert result.exit_code == 0
    for files in tmp_path / name, copies / "b@9.gz", copies / "b-00003*":
        reader = Reader(files, IDS, shuffle="blocks")
        assert len(set(flat(reader))) == reader.num_records in (100, 11)
    assert not list(cache.iterdir())


def test_processes_that_share_a_cache_index_each_file_once(tmp_path):
    rng = random.Random(0)
    for shard in range(6):
        write(
            tmp_path / "data" / str(shard), [example(x=strings(rng.randbytes(300_000)))] * 4, "gzip"
        )
    code = """
        import os, sys, time, fastrec
        from fastrec._engine import indexes
        build = indexes._build
        indexes._build = lambda file, *more: (os.write(1, b"built "), time.sleep(0.1), build(file, *more))[2]
        children = [child for _ in range(3) if (child := os.fork()) or os._exit(
            fastrec.Reader(sys.argv[1], {"x": fastrec.Fixed("bytes")}).num_records)]
        print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children))
    """
    assert run_python(code, tmp_path / "data").stdout.split() == ["built"] * 6 + ["24"] * 3
