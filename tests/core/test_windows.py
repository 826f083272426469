"""`reader.windows`: its values, against plain indexing, and its rows' order."""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import entry, example, feature_lists, field, floats, ints, strings, varint, write
from support.episodes import LENGTHS, SCHEMA, assert_as_indexed, episode, episodes, places

import fastrec
from fastrec import Fixed, Nested, Raw, Reader, Repeated, Sequence, Stack, Tensor, VarLen, mix

OFFSETS = {"steps": [-1, 0], "steps/action": range(16), "steps/seen/grid": [40, -3, -3, 2]}
ALL = [(number, t) for number, length in enumerate(LENGTHS) for t in range(length)]


@pytest.mark.parametrize("edge", ["repeat", "wrap"])
@pytest.mark.parametrize("offsets", [OFFSETS, {}, {"steps/text": [0]}], ids=repr)
@pytest.mark.parametrize(("compression", "shuffle"), [("none", True), ("gzip", "blocks")])
def test_each_row_has_the_timesteps_at_its_offsets(tmp_path, edge, offsets, compression, shuffle):
    reader = episodes(tmp_path, compression, shuffle=shuffle, shuffle_buffer_bytes=40_000)
    windows = reader.windows(offsets, edge=edge)
    batches = list(windows)
    assert_as_indexed(reader, batches, offsets, ["steps"], edge)
    assert sorted(places(batches)) == ALL != places(batches)
    assert (windows.num_rows, windows.steps_per_epoch) == (len(ALL), len(batches))
    assert places(windows) != places(batches)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_unshuffled_rows_come_in_order_and_drop_leaves_out_the_edges(tmp_path, compression):
    reader = episodes(tmp_path, compression)
    assert places(reader.windows(OFFSETS)) == ALL
    inside = [(n, t) for n, t in ALL if 1 <= t < LENGTHS[n] - 3]
    assert places(reader.windows({"steps/text": [3], "steps/count": [-1]}, edge="drop")) == inside


def test_the_shuffle_is_uniform_over_all_timesteps(tmp_path):
    windows = episodes(tmp_path, lengths=[3, 0, 1, 8], shuffle=True, epochs=1200).windows({})
    counts = Counter(place for batch in windows for place in places([batch])[:1])
    assert len(counts) == 12 and all(65 < n < 135 for n in counts.values())


def test_it_follows_selections(tmp_path):
    reader = episodes(tmp_path).filter(lambda batch: batch["id"] != 3).select([4, 0, 4])
    assert places(reader.windows({})) == [(n, t) for n in (5, 0, 5) for t in range(LENGTHS[n])]


@pytest.mark.parametrize(
    ("rows", "edge", "expected"),
    [
        (1, "wrap", {0: [0], 2: [0], 3: [41], 4: [2], 5: [0], 6: [16]}),
        (3, "drop", {3: [0, 41, 83], 4: [0, 2, 5], 6: [0, 16, 33]}),
    ],
)
def test_unshuffled_clips_are_evenly_spaced(tmp_path, rows, edge, expected):
    clips = episodes(tmp_path).windows({"steps": range(0, 8, 2)}, per_record=rows, edge=edge)
    assert places(clips) == [(n, t) for n, steps in expected.items() for t in steps]


def test_shuffled_clips_are_drawn_anew_in_each_epoch(tmp_path):
    reader = episodes(tmp_path, shuffle=True)
    clips = reader.windows({"steps": [-2, 4]}, per_record=2)
    assert_as_indexed(reader, clips, {"steps": [-2, 4]}, ["steps"])
    drawn = [[t for n, t in places(clips) if n == 4] for _ in range(60)]
    assert all(len(set(each)) == 2 for each in drawn) and set(np.ravel(drawn)) == set(range(2, 8))


@pytest.mark.parametrize("per_record", [None, 9])
def test_ranks_share_it_and_it_resumes_on_any_world_size(tmp_path, per_record):
    def rank(number, ranks, threads=1):
        options = {"batch_size": 12 // ranks, "shard": (number, ranks), "threads": threads}
        reader = Reader(tmp_path / "*", SCHEMA, shuffle=True, **options)
        return reader.windows(OFFSETS, per_record=per_record)

    episodes(tmp_path)
    whole = places(rank(0, 1))
    stopped = rank(1, 2)
    list(islice(stopped, 2))
    state, rest = json.loads(json.dumps(stopped.state_dict())), []
    for number in range(3):
        resumed = rank(number, 3, threads=3)
        resumed.load_state_dict(state)
        rest.append(list(pickle.loads(pickle.dumps(resumed))))
    assert len(set(map(len, rest))) == 1
    assert places(batch for step in zip(*rest, strict=True) for batch in step) == whole[24:]


def test_ranks_share_compressed_files_and_resume(tmp_path):
    episodes(tmp_path, "gzip")
    found = []
    for rank in range(3):
        options = {"shuffle": "blocks", "shuffle_buffer_bytes": 9000, "shard": (rank, 3)}
        windows = Reader(tmp_path / "*", SCHEMA, batch_size=8, **options).windows(OFFSETS)
        found += (own := places(windows))
        windows.seek(2)
        assert places(windows) == own[16:]
    assert sorted(found) == ALL


def test_a_state_fits_other_offsets_unless_they_move_the_rows(tmp_path):
    reader = episodes(tmp_path)
    saved = reader.windows(OFFSETS)
    saved.seek(2)
    other = reader.windows({})
    other.load_state_dict(saved.state_dict())
    assert places(other) == ALL[64:]
    with pytest.raises(ValueError, match="margins"):
        reader.windows(OFFSETS, edge="drop").load_state_dict(saved.state_dict())


@pytest.mark.parametrize("function", [None, lambda episode: {}])
def test_windows_are_mixed(tmp_path, function):
    one, other = episodes(tmp_path / "x", shuffle=True), episodes(tmp_path / "y", "gzip")
    sources = [one.windows(OFFSETS), other.windows(OFFSETS, episode=function)]
    batches = list(islice(mix(sources, [1, 3], source="from"), 20))
    source = np.concatenate([batch.pop("from") for batch in batches])
    assert_as_indexed(one, batches, OFFSETS, ["steps"])
    assert [p for p, s in zip(places(batches), source, strict=True) if s][:302] == ALL * 2


def varied(path):
    """Every way to store timesteps. Each record has as many as 2 + 30 * id."""
    records = []
    for number in range(3):
        steps = 100 * number + np.arange(2 + 30 * number)
        grids = steps[:, None, None] * np.ones((2, 100), "i4")
        with fastrec.Writer(path, {"x": Tensor("int32", (-1, 2, 100))}) as writer:
            writer.write({"x": grids.astype("i4")})
        [tensor] = fastrec.Reader(path, {"x": Fixed("bytes")}).gather([0])["x"]
        sizes = 1 + steps % 3
        features = {
            "id": ints(number),
            "width": ints(4),
            "own": ints(*range(number)),
            "raw": strings(grids.astype("i4").tobytes()),
            "tensor": strings(tensor),
            "x": floats(*steps),
            "y": floats(*-steps),
            "triples": ints(*range(3 * len(steps))),
            "cells": strings(*(bytes([n % 256] * 4) for n in range(3 * len(steps)))),
            "threes": ints(*[3] * len(steps)),
            "rows": strings(*(bytes([n] * 4) for n in steps % 256)),
            "shaped": strings(*(bytes(n) for n in sizes)),
            "shape": ints(*sizes),
        }
        lists = {
            "pairs": [ints(n, -n) for n in steps],
            "words": [strings(*[b"w"] * n) for n in sizes],
        }
        records.append(example(features) + feature_lists(**lists, x=[floats(n / 2) for n in steps]))
    return write(path, records)


SPECS = {
    "raw": Raw("int32", (-1, 2, 100)),
    "tensor": Tensor("int32", (-1, 2, 100)),
    "stack": Stack(VarLen("float64"), ["x", "y"]),
    "cut short": VarLen("float32", key="x", max_length=20, truncate=True),
    "triples": Nested(VarLen("int16"), row_lengths=["threes"]),
    "cells": Nested(Repeated(Raw("uint8", (4,))), row_lengths=["threes"]),
    "named cells": Nested(Repeated(Raw("uint8", ("width",), key="cells")), row_lengths=["threes"]),
    "rows": Repeated(Raw("uint8", ("width",))),
    "pairs": Sequence(Fixed("int32", (2,))),
    "words": Sequence(VarLen("bytes")),
    "padded": Sequence(VarLen("bytes", key="words", pad=b"", max_length=3)),
    "x": Sequence(Fixed("float32")),
}


@pytest.mark.parametrize("function", [None, lambda episode: {}], ids=["core", "function"])
@pytest.mark.parametrize("offsets", [None, [-2, 0, 1, 7]], ids=repr)
@pytest.mark.parametrize("name", SPECS)
def test_every_variable_output_can_hold_timesteps(path, name, offsets, function):
    schema = {"id": Fixed("int64"), name: SPECS[name], "own": VarLen("int8")}
    schema |= {
        "n": fastrec.Length(name),
        "has": fastrec.Present("own"),
        "at": fastrec.RecordNumber(),
    }
    reader, offsets = Reader(varied(path), schema, shuffle=True), {name: offsets} if offsets else {}
    windows = reader.windows(offsets, steps=name, episode=function and (lambda episode: episode))
    assert_as_indexed(reader, windows, offsets, [name])
    assert isinstance(next(iter(windows))[name], fastrec.Ragged) == (name == "words")


def test_steps_with_shapes_of_their_own(path):
    schema = {"shaped": Repeated(Raw("uint8", (("shape", 0, 1),)), pad=9)}
    [batch] = Reader(varied(path), schema).select([0]).windows({"shaped": [0, 1]})
    assert batch["shaped"].tolist() == [[[0, 9], [0, 0]], [[0, 0], [0, 0]]]


def test_one_key_may_be_read_whole_and_at_several_offsets(path):
    x = VarLen("float32", key="x")
    schema = {
        "id": Fixed("int64"),
        "a": x,
        "b": x,
        "whole": x,
        "list": Sequence(Fixed("float32", key="x")),
    }
    reader, offsets, steps = (
        Reader(varied(path), schema),
        {"a": [1], "list": [2, 3]},
        ["a", "b", "list"],
    )
    assert_as_indexed(reader, reader.windows(offsets, steps=steps), offsets, steps)


def test_records_that_are_not_stored_in_the_usual_way(path):
    unpacked = field(3, b"".join(b"\x08" + varint(n) for n in range(400)))
    replaced = example(id=ints(1), x=ints(7)) + field(1, entry("x", ints(*range(300))))
    records = [example(id=ints(0), x=unpacked), replaced]
    reader = Reader(write(path, records), {"id": Fixed("int64"), "x": VarLen("int64")})
    assert_as_indexed(reader, reader.windows({"x": [0, 99]}), {"x": [0, 99]}, ["x"])


def relabelled(episode):
    assert episode["steps"]["action"].shape == (LENGTHS[episode["id"]], 7)
    action = episode["steps"]["action"]
    action *= 2
    return {"steps": {"action": action}, "steps/to_go": action[::-1, 0].cumsum()[::-1]}


def test_a_function_of_the_episode_adds_and_replaces_outputs(tmp_path):
    reader = episodes(tmp_path, shuffle=True)
    windows = reader.windows({"steps/to_go": [0, 1]}, episode=relabelled)
    batches = list(pickle.loads(pickle.dumps(windows)))
    assert sorted(places(batches)) == ALL
    for batch in batches:
        for row, (number, t) in enumerate(places([batch])):
            doubled = 2 * (1000 * number + np.arange(LENGTHS[number]))
            later = min(t + 1, LENGTHS[number] - 1)
            assert batch["steps"]["to_go"][row].tolist() == [
                doubled[t:].sum(),
                doubled[later:].sum(),
            ]
            assert batch["steps"]["action"][row, 0] == doubled[t]
            assert batch["steps"]["seen"]["grid"][row, 0, 0] == doubled[t] / 2


@pytest.mark.parametrize(
    ("function", "offsets", "words"),
    [
        (lambda e: {"x": np.zeros(2)}, {}, r'locate\(0\).* 2 rows of "x", but that has 5'),
        (lambda e: None, {}, "must return a dict"),
        (lambda e: {}, {"steps/lost": [0]}, "no output with timesteps"),
        (lambda e: {"x": e["steps"]["count"]} if e["id"] else {}, {}, "for every record"),
        (lambda e: {"x": np.ma.array(e["steps"]["count"])}, {}, "has a mask"),
        (lambda e: {"steps": e["steps"]["count"]}, {}, "is a dict"),
        (lambda e: {"x": 3}, {}, "a value for each row"),
    ],
)
def test_a_wrong_function_is_refused(tmp_path, function, offsets, words):
    with pytest.raises((TypeError, ValueError), match=words):
        list(episodes(tmp_path).windows(offsets, episode=function))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"offsets": [0, 1]}, "a dict by path"),
        ({"offsets": {"steps": 4}}, "a sequence, such as range"),
        ({"offsets": {"steps": []}}, "needs from 1"),
        ({"offsets": {"steps": [0.5]}}, "an offset must be"),
        ({"offsets": {"steps": [2**40]}}, "must be within"),
        ({"offsets": {"id": [0]}}, 'Choose from "steps/action"'),
        ({"offsets": {}, "edge": "pad"}, "edge must be"),
        ({"offsets": {}, "per_record": 0}, "per_record must be"),
        ({"offsets": {}, "steps": "id"}, "steps= names"),
        ({"offsets": {"steps": [500]}, "edge": "drop"}, "no record has more than 90"),
    ],
)
def test_mistakes_get_a_cure(tmp_path, arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        list(episodes(tmp_path).windows(**arguments))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"steps/count": ints(1, 2)}, '"steps/action" has 4, "steps/count" has 2'),
        ({"steps/action": floats(*range(27))}, "27"),
        ({"steps/count": floats(1, 2, 3, 4)}, "FloatList"),
        ({"steps/seen/grid": strings(*[bytes(360)] * 3, b"short")}, "step 3"),
    ],
)
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_an_episode_that_does_not_fit_is_named_or_skipped(path, change, words, compression):
    write(path, [example(episode(0, 2)), example(episode(1, 4) | change)], compression)
    with pytest.raises(fastrec.SchemaError, match=words) as caught:
        list(Reader(path, SCHEMA).windows({"steps": range(4)}))
    assert caught.value.record == 1 and "record 1" in str(caught.value)
    with pytest.warns(fastrec.DataWarning, match=words):
        skipping = Reader(path, SCHEMA, on_mismatch="skip").windows({"steps": range(4)})
        assert places(skipping) == [(0, 0), (0, 1)]
    assert Reader(path, SCHEMA).select([0]).windows({}).num_rows == 2


@pytest.mark.parametrize(
    ("record", "schema", "words"),
    [
        (
            example(x=ints(*range(6)), n=ints(2, 4)),
            {"x": Nested(VarLen("int64"), row_lengths=["n"])},
            "one size",
        ),
        (example(x=ints()), {"x": VarLen("int64")}, "no timesteps"),
        (example(x=ints(1, 2)), {"x": VarLen("int64", max_length=1)}, "max_length"),
        (feature_lists(x=[ints(1)]), {"x": VarLen("int64")}, "Sequence"),
        (example(x=strings(b"RIFF\0\0\0\0WAVEfmt ")), {"x": Raw("int16", (-1,))}, "WAV"),
        (b"\xff no Example", {"x": VarLen("int64")}, "not a tf.train.Example"),
    ],
)
def test_what_would_give_wrong_timesteps_is_refused(path, record, schema, words):
    with pytest.raises(fastrec.Error, match=words):
        list(Reader(write(path, [record]), schema).windows({}))


def test_a_function_may_change_its_argument_and_reuse_its_result(path):
    records = [example(x=ints(n, n + 1), goal=ints(5)) for n in (1, 7)]
    schema, reused = {b"x": VarLen("int64"), "goal": Fixed("int64", 1)}, np.zeros(2, int)

    def function(episode):
        episode["goal"] -= 1
        reused[:] = episode[b"x"]
        return {"z": reused, "text": [b"a\0"] * 2}

    [batch] = Reader(write(path, records), schema).windows({"x": [0, 1]}, episode=function)
    assert (batch["z"].tolist(), batch["goal"].tolist()) == ([1, 2, 7, 8], [[5]] * 4)
    assert batch[b"x"].shape == (4, 2) and set(batch["text"]) == {b"a\0"}


@pytest.mark.parametrize(
    ("bad", "good", "spec"),
    [
        (
            example(x=strings(b"RIFF\0\0\0\0WAVEfmt ")),
            example(x=strings(bytes(4))),
            Raw("int16", (-1,)),
        ),
        (example(x=ints(8)), example(x=strings(bytes(4))), Raw("int16", (-1,))),
        (
            example(x=ints(1, 2, 3), n=ints(4)),
            example(x=ints(*range(6)), n=ints(3, 3)),
            Nested(VarLen("int64"), row_lengths=["n"]),
        ),
    ],
)
def test_it_skips_just_the_records_that_the_reader_skips(path, bad, good, spec):
    reader = Reader(write(path, [bad, good, good]), {"x": spec}, on_mismatch="skip")
    with pytest.warns(fastrec.DataWarning, match="skipped 1 record"):
        assert sum(len(batch["x"]) for batch in reader.windows({})) == 4


def test_a_feature_list_may_give_both_timesteps_and_the_rows_of_a_whole_output(path):
    write(path, [feature_lists(x=[ints(1, 2), ints(3)], n=[ints(2), ints(1)])])
    schema = {
        "x": Sequence(Nested(VarLen("int64"), row_lengths=["n"])),
        "n": Sequence(Fixed("int64")),
    }
    [batch] = Reader(path, schema).windows({}, steps="n")
    assert batch["x"].tolist() == [[[[1, 2]], [[3]]]] * 2 and batch["n"].tolist() == [2, 1]
