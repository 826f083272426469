"""pack, and the cache of lengths that it plans from."""

import random
from itertools import chain

import numpy as np
import pytest
from support import (
    IDS,
    compress,
    example,
    feature_lists,
    flipped,
    floats,
    frame,
    ints,
    strings,
    write,
)
from support.documents import TOKENS, segments_of, tokens_of, write_documents

import fastrec
from fastrec import Fixed, Raw, Reader, Sequence, VarLen


def rows_of(stream):
    return [row for batch in stream for row in segments_of(batch)]


def joined_and_cut(documents, length):
    items = [(number, item) for number, document in enumerate(documents) for item in document]
    rows = [items[at : at + length] for at in range(0, len(items), length)]
    return [[[item for n, item in row if n == each] for each in dict(row)] for row in rows]


@pytest.mark.parametrize(
    ("schema", "arguments", "error", "words"),
    [
        (TOKENS, {"length": 0}, ValueError, "length.*0"),
        (TOKENS, {"length": 2**40}, ValueError, "length must be at most"),
        (TOKENS, {"length": 2.5}, TypeError, "length.*2.5"),
        (TOKENS, {"length": 4, "split": "no"}, TypeError, "split"),
        (TOKENS | IDS, {"length": 4}, ValueError, '"id" is not'),
        (TOKENS | {"tokens_positions": VarLen("int64")}, {"length": 4}, ValueError, "Rename"),
    ],
)
def test_bad_arguments(tmp_path, schema, arguments, error, words):
    with pytest.raises(error, match=words):
        Reader(write_documents(tmp_path, [1]), schema).pack(**arguments)


@pytest.mark.parametrize("length", [1, 7, 64])
@pytest.mark.parametrize(
    ("compression", "shuffle"), [("none", False), ("none", True), ("gzip", False)]
)
def test_rows_are_the_readers_order_joined_and_cut(tmp_path, compression, shuffle, length):
    sizes = [0, *random.Random(length).choices([0, 1, 7, 14, 30], k=60), 0]
    paths = write_documents(tmp_path, sizes, 3, compression)
    reader = Reader(paths, TOKENS, shuffle=shuffle, batch_size=5)
    packed = reader.pack(length)
    for _ in range(2):
        documents = [row for batch in reader for row in batch["tokens"].tolist()]
        assert rows_of(packed) == joined_and_cut(documents, length)


def test_every_kind_of_output_is_cut_alike(path):
    def record(items):
        words, raw = [b"w%d" % n for n in items], np.repeat(items, 2).astype("<u2").tobytes()
        features = example(tokens=ints(*items), words=strings(*words), raw=strings(raw))
        return features + feature_lists(steps=[floats(n, -n) for n in items])

    write(path, map(record, [[1, 2], [], [3, 4, 5]]))
    schema = TOKENS | {
        "in": {"words": VarLen("bytes", key="words")},
        "raw": Raw("uint16", (-1, 2)),
        "steps": Sequence(Fixed("float32", (2,))),
    }
    for split, expected in (
        (True, [[1, 2, 3, 4], [5, 0, 0, 0]]),
        (False, [[1, 2, 0, 0], [3, 4, 5, 0]]),
    ):
        [batch] = Reader(path, schema).pack(4, split=split)
        tokens = batch["tokens"].tolist()
        assert sorted(tokens) == expected
        assert batch["in"]["words"].tolist() == [
            [b"w%d" % n if n else b"" for n in r] for r in tokens
        ]
        assert batch["raw"].tolist() == [[[n, n] for n in row] for row in tokens]
        assert batch["steps"].tolist() == [[[n, -n] for n in row] for row in tokens]
        for suffix in "_segment_ids", "_positions":
            for ours in batch["in"]["words" + suffix], batch["raw" + suffix]:
                np.testing.assert_array_equal(ours, batch["tokens" + suffix])
                assert ours.dtype == np.int32


def test_unequal_outputs_are_a_located_error(path):
    write(path, [example(a=ints(1), b=ints(2)), example(a=ints(1, 2), b=ints(3))])
    with pytest.raises(
        fastrec.SchemaError, match='(?s)record 1.*"b" has a length of 1, but "a" of 2'
    ):
        list(Reader(path, {"a": VarLen("int64"), "b": VarLen("int64")}).pack(4))


def test_a_record_longer_than_a_row_and_the_cures(tmp_path):
    paths = write_documents(tmp_path, [4, 9])
    with pytest.raises(fastrec.SchemaError, match="(?s)record 1.*9, is more than a row's 4"):
        list(Reader(paths, TOKENS).pack(4, split=False))
    cut = Reader(paths, {"tokens": VarLen("int64", max_length=4, truncate=True)})
    assert sorted(rows_of(cut.pack(4, split=False))) == [[tokens_of(0, 4)], [tokens_of(1, 4)]]
    with pytest.warns(fastrec.DataWarning, match="record 1"):
        skipping = Reader(paths, TOKENS, on_mismatch="skip").pack(4, split=False)
        assert rows_of(skipping) == [[tokens_of(0, 4)]]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_rows_that_do_not_go_round_are_made_up_with_padding(tmp_path, compression):
    paths = write_documents(tmp_path, [8, 8], 1, compression)
    ranks = [rows_of(Reader(paths, TOKENS, batch_size=1, shard=(r, 3)).pack(4)) for r in range(3)]
    assert list(map(len, ranks)) == [2, 2, 2]
    assert sorted(chain(*chain(*chain(*ranks)))) == tokens_of(0, 8) + tokens_of(1, 8)


def test_whole_records_fill_98_percent(path):
    sizes = np.random.default_rng(0).lognormal(4, 0.8, 5000).astype(int).clip(1, 1024)
    write(path, (example(tokens=strings(b"\1" * size)) for size in sizes))
    packed = Reader(path, {"tokens": Raw("uint8", (-1,))}, shuffle=True).pack(1024, split=False)
    rows = np.concatenate([batch["tokens"] for batch in packed])
    assert rows.sum() == sizes.sum() and rows.mean() >= 0.98


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("bad", [0, 2, 4])
@pytest.mark.parametrize("fault", ["damage", "mismatch"])
def test_a_bad_record_raises_or_is_skipped_once(path, fault, bad, compression, split):
    frames = [frame(example(tokens=ints(*tokens_of(n, 3)))) for n in range(5)]
    damage = fault == "damage"
    frames[bad] = flipped(frames[bad], 8 * 20) if damage else frame(example(tokens=floats(1)))
    path.write_bytes(compress(b"".join(frames), compression))
    with pytest.raises(
        fastrec.DamageError if damage else fastrec.SchemaError, match=f"record {bad}"
    ):
        list(Reader(path, TOKENS).pack(4, split=split))
    packed = Reader(path, TOKENS, batch_size=1, **{f"on_{fault}": "skip"}).pack(4, split=split)
    with pytest.warns(fastrec.DataWarning, match=f"record {bad}"):
        found = sorted(chain(*chain(*rows_of(packed))))
    assert found == [token for n in range(5) if n != bad for token in tokens_of(n, 3)]
    assert (packed.stats.records, packed.stats.skipped_records) == (4, 1)


def test_a_misspelt_key_is_named(tmp_path):
    with pytest.raises(ValueError, match='"tokns".*"tokens"'):
        list(Reader(write_documents(tmp_path, [3]), {"tokns": VarLen("int64")}).pack(4))


def test_a_state_says_what_differs(tmp_path):
    paths = write_documents(tmp_path, [3, 4, 2])
    reader = Reader(paths, TOKENS)
    cut = Reader(paths, {"tokens": VarLen("int64", max_length=3, truncate=True)})
    for other, words in [
        (reader.pack(5), "length=4, but.*length=5"),
        (reader.pack(4, split=False), "split=True, but.*split=False"),
        (reader.select([0]).pack(4), "selection="),
        (cut.pack(4), "lengths differ"),
        (reader.bucket("tokens"), "a packed stream, but this is a bucketed"),
    ]:
        with pytest.raises(ValueError, match=words):
            other.load_state_dict(reader.pack(4).state_dict())


def test_a_file_that_changes_between_passes_is_planned_anew(tmp_path):
    packed = Reader(write_documents(tmp_path, [3, 4]), TOKENS).pack(4)
    assert len(rows_of(packed)) == 2
    write_documents(tmp_path, [9, 1])
    assert rows_of(packed) == joined_and_cut([tokens_of(0, 9), tokens_of(1, 1)], 4)


def test_lengths_are_measured_unless_the_cache_is_right(tmp_path, cache, monkeypatch):
    def stored_now():
        return [(each.stat().st_ino, each.stat().st_mtime_ns) for each in cache.rglob("*lengths")]

    def measures(sizes):
        """Whether it has stored them anew."""
        before = stored_now()
        documents = [tokens_of(*document) for document in enumerate(sizes)]
        assert rows_of(Reader(path, TOKENS).pack(4)) == joined_and_cut(documents, 4)
        return int(stored_now() != before)

    [path] = write_documents(tmp_path, [2, 3, 5])
    assert [measures([2, 3, 5]), measures([2, 3, 5])] == [1, 0]
    [stored] = cache.rglob("*lengths")
    good = stored.read_bytes()
    for bad in b"", good[:-1], flipped(good, 8 * len(good) - 32), flipped(good, 0):
        stored.write_bytes(bad)
        assert [measures([2, 3, 5]), measures([2, 3, 5])] == [1, 0]
    write_documents(tmp_path, [2, 5, 3])  # The file keeps its size.
    assert measures([2, 5, 3]) == 1
    monkeypatch.setenv("FASTREC_CACHE_DIR", str(path / "no folder"))
    assert [measures([2, 5, 3]), measures([2, 5, 3])] == [0, 0]


def test_a_file_that_lacks_the_key_is_refused(tmp_path):
    paths = write_documents(tmp_path, [2] * 60) + write_documents(
        tmp_path, [2] * 60, first=60, key="ids"
    )
    with pytest.raises(fastrec.SchemaError, match='no record of .*60-000 has "tokens"'):
        list(fastrec.Reader(paths, TOKENS, batch_size=1).pack(8))
    paths[1:] = write_documents(tmp_path, [0] * 60, first=60)
    assert fastrec.Reader(paths, TOKENS, batch_size=1).pack(8).steps_per_epoch == 15


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize(
    ("dtype", "values", "pad"),
    [("int32", [6, 7], -100), ("float32", [0.5, 2], -1.5), ("bytes", [b"a", b"b"], b"<pad>")],
)
def test_rows_are_padded_with_the_specs_value(path, split, dtype, values, pad):
    with fastrec.Writer(path) as writer:
        writer.write({"x": [5, 6], "y": values})
    schema = {"x": fastrec.VarLen("int32"), "y": fastrec.VarLen(dtype, pad=pad)}
    [batch] = fastrec.Reader(path, schema).pack(5, split=split)
    assert batch["y"].tolist() == [values + [pad] * 3] and batch["x"].tolist() == [[5, 6, 0, 0, 0]]
    assert batch["y_segment_ids"].tolist() == [[1, 1, 0, 0, 0]]


def test_each_source_of_a_mix_pads_with_its_own_value(tmp_path):
    paths = write_documents(tmp_path, [2])
    schemas = [{"tokens": fastrec.VarLen("int32", pad=pad)} for pad in (-1, -2)]
    packs = [fastrec.Reader(paths, schema).pack(3) for schema in schemas]
    batch = next(iter(fastrec.mix(packs, [1, 1], source="from")))
    assert batch["tokens"][:, 2].tolist() == (-1 - batch["from"]).tolist()
