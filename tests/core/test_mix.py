import os
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support import IDS, flat, flipped, numbered, soon, threads, write
from support.documents import TOKENS, write_documents
from support.images import encoded, photo, write_images

import fastrec
from fastrec import Fixed, Reader, VarLen, mix

needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")


@pytest.fixture
def make(tmp_path):
    paths = [write(tmp_path / f"p{n}", numbered(100 * n, 10)) for n in range(2)]
    return lambda n=0, schema=IDS, **options: Reader(
        paths[n], schema, **{"batch_size": 4} | options
    )


def column(stream, steps, name, source):
    return np.concatenate([b[name][b["source"] == source] for b in islice(stream, steps)])


def test_bad_arguments(make):
    one, packed = make(), make(0, TOKENS).pack(4)
    for streams, weights, error, words in [
        ([], [], ValueError, "at least one"),
        (one, [1], TypeError, "must be a list"),
        ([one, one], [1], ValueError, "2 streams and 1 weight"),
        ([one, one], [1, -0.5], ValueError, "at least 0, not -0.5"),
        ([one], [float("nan")], ValueError, "not nan"),
        ([one], ["1"], TypeError, "a number"),
        ([one], [0], ValueError, "all weights are 0"),
        ([one, one.select([])], [1, 1], ValueError, "source 1 has no records"),
        ([one, make(batch_size=5)], [1, 1], ValueError, "batch_size=4.*batch_size=5"),
        ([one, make(shard=(0, 2))], [1, 1], ValueError, "source 1 has shard="),
        ([one, make(0, TOKENS)], [1, 1], ValueError, '"id", but source 1 has "tokens"'),
        ([one, make(0, {"id": Fixed("int32")})], [1, 1], ValueError, "int64.*int32"),
        ([packed, make(0, TOKENS)], [1, 1], ValueError, "not packed"),
        ({"a": one}, {"b": 1}, ValueError, "the same names"),
        ({1: one}, [1], TypeError, "must be strings"),
    ]:
        with pytest.raises(error, match=words):
            mix(streams, weights)
    with pytest.raises(ValueError, match="name of another output"):
        mix([one], [1], source="id")


def test_a_state_says_what_differs(make):
    state = mix([make(), make(1)], [3, 1]).state_dict()
    mix([make(), make(1)], [0.75, 0.25]).load_state_dict(state)
    for other, words in [
        (mix([make(), make(1)], [1, 1]), r"weights=\[0.75, 0.25\], but.*\[0.5, 0.5\]"),
        (mix([make()], [1]), "other sources"),
        (mix([make(), make()], [3, 1]), "other data in source 1"),
        (mix([make(), make(1).select([1])], [3, 1]), "source 1 has selection="),
        (make(), "that of a mix"),
    ]:
        with pytest.raises(ValueError, match=words):
            other.load_state_dict(state)


def test_a_weight_of_zero_gives_no_rows(make):
    assert flat(islice(mix([make(), make(1)], [0, 2]), 5)) == [*range(100, 110)] * 2


def test_sources_read_their_own_keys_in_any_order(tmp_path):
    ours = Reader(write_documents(tmp_path, [1]), TOKENS | IDS, batch_size=2)
    paths = write_documents(tmp_path, [2], 1, "gzip", 7, key="text")
    theirs = Reader(paths, IDS | {"tokens": VarLen("int64", key="text")}, batch_size=2)
    batch = next(iter(mix([ours, theirs], [1, 1], source="source")))
    rows = zip(*(batch[name].tolist() for name in ("source", "id", "tokens")), strict=True)
    assert sorted(rows) == [(0, 0, [1]), (1, 7, [700_001, 700_002])]
    paths = write_documents(tmp_path, [2] * 1001, 1, "gzip", 7, key="text")
    with pytest.warns(fastrec.DataWarning, match='"tokens"'):
        list(islice(mix([ours, Reader(paths, TOKENS | IDS, batch_size=2)], [1, 1]), 3))


def test_each_source_keeps_its_own_checks_and_skips(make, path):
    path.write_bytes(flipped(write(path, numbered(50, 4)).read_bytes(), -1))  # The last checksum.

    def source(**options):
        return Reader(path, IDS, batch_size=4, **options)

    with pytest.raises(fastrec.DamageError, match=f"{path.name}.*record 3"):
        list(islice(mix([make(on_damage="skip"), source()], [1, 1]), 2))
    assert 53 in flat(islice(mix([make(), source(check_crc=False)], [1, 1]), 2))
    with pytest.warns(fastrec.DataWarning, match=f"{path.name}.*record 3"):
        found = flat(islice(mix([make(), source(on_damage="skip")], [1, 1]), 2))
    assert sorted(found) == [0, 1, 2, 3, 50, 51, 52]


def test_images_get_the_windows_of_their_own_sources_seed_and_epoch(path):
    write_images(path, [encoded(photo(30, 40, n)) for n in range(4)])
    schema = {"image": fastrec.Image((8, 8), crop=fastrec.RandomResizedCrop(), flip=True)}
    readers = [Reader(path, schema, batch_size=4, seed=seed) for seed in (1, 2)]
    found = [column(mix(readers, [1, 1], source="source"), 4, "image", n) for n in range(2)]
    for reader, images in zip(readers, found, strict=True):
        np.testing.assert_array_equal(
            images, np.concatenate([b["image"] for b in [*reader, *reader]])
        )


def open_files_in(folder):
    return [path for path in Path("/proc/self/fd").iterdir() if folder in path.resolve().parents]


@needs_proc
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_sources_share_threads_and_closing_releases_all(tmp_path, compression):
    paths = write_documents(tmp_path, [5] * 2000, 50, compression)
    packs = [Reader(path, TOKENS, threads=2, shuffle="blocks").pack(8) for path in paths]
    stream, before = mix(packs, [1] * 50), threads()
    batches = iter(stream)
    next(batches)
    # A compressed source has one for each epoch that is planned, and these epochs are short.
    inflaters = 3 * 50 if compression == "gzip" else 0
    started = threads() - before
    assert 0 < len(started) <= 4 + inflaters
    stream.close()
    assert soon(lambda: not started & threads()) and not open_files_in(tmp_path)


def test_each_loop_over_a_mix_goes_on_where_the_last_stopped(tmp_path):
    reader = Reader(write_documents(tmp_path, [1] * 50), IDS, batch_size=3)
    mixed = fastrec.mix([reader], [1])
    next(iter(mixed))
    seen = [n for _ in range(5) for batch in islice(mixed, 2) for n in batch["id"]]
    assert seen == list(range(30))
