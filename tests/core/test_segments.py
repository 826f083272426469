import io
import itertools
import json
import pickle

import numpy as np
import pytest
from support import example, feature_lists, ints, strings, write
from support.episodes import LENGTHS
from support.episodes import episodes as long_episodes
from support.golden import GOLDEN, SCHEMA, write_golden

import fastrec
from fastrec import Fixed, Raw, Reader, Repeated, SchemaError, Segments, Sequence, VarLen, Writer


def golden_segments(path, schema=SCHEMA):
    return Segments(Reader(write_golden(path), schema), 4, 2, initial_states={"sum": 0}, key="key")


@pytest.mark.parametrize("spec", [SCHEMA["x"], Sequence(Fixed("int64"), pad=0)])
def test_the_golden_case(path, spec):
    steps = []
    for segment in golden_segments(path, {**SCHEMA, "x": spec}):
        state = segment.state("sum")
        segment.save_state("sum", state + segment.sequences["x"].sum(axis=1))
        steps.append({**vars(segment), "state": state, "data": segment.sequences["x"]})
    assert [
        {name: np.asarray(step[name]).tolist() for name in GOLDEN[0]} for step in steps
    ] == GOLDEN


def test_windows_advance_without_saving_but_an_unsaved_state_cannot_be_read(path):
    segments = list(golden_segments(path))
    assert [segment.key.tolist() for segment in segments] == [step["key"] for step in GOLDEN]
    with pytest.raises(RuntimeError, match='"sum" was not saved .*00001_of_00002:b'):
        segments[1].state("sum")
    with pytest.raises(KeyError, match="other"):
        segments[0].state("other")
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        segments[0].save_state("sum", [1, 2, 3])
    with pytest.raises(ValueError, match="starts as int64"):
        segments[0].save_state("sum", [0.5, 0.5])


def test_repeated_keys_bytes_and_variable_context(path):
    schema = {"key": Fixed("bytes"), "tags": VarLen("int64"), "words": Sequence(Fixed("bytes"))}
    with Writer(path, schema) as writer:
        writer.write({"key": "same", "tags": [1], "words": ["a", "b", "c\0"]})
        writer.write({"key": "same", "tags": [2, 3], "words": ["d", "e", "f", "g"]})
    second = list(Segments(Reader(path, schema, batch_size=1), 2, 2, key="key"))[1]
    assert second.sequences["words"].tolist() == [[b"c\0", b""], [b"f", b"g"]]
    assert second.context["tags"].tolist() == [[1], [2, 3]]
    assert second.context["key"].tolist() == [b"same"] * 2


def test_sequences_of_unequal_length(path):
    schema = {"a": Sequence(Fixed("int64")), "b": Sequence(Fixed("int64"))}
    with Writer(path, schema) as writer:
        writer.write({"a": [1, 2], "b": [1]})
    with pytest.raises(SchemaError, match='"a" has 2 and "b" has 1'):
        list(Segments(Reader(path, schema), 2, 2))


UNEVEN = {"a": VarLen("int64"), "b": VarLen("int64")}


def write_lengths(path, *lengths):
    return write(path, [example(a=ints(*range(a)), b=ints(*range(b))) for a, b in lengths])


def test_unequal_lengths_are_skipped_only_on_request(path):
    write_lengths(path, (1, 1), (2, 1), (0, 1), (2, 2))
    reader = Reader(path, UNEVEN, on_mismatch="skip")
    with pytest.warns(fastrec.DataWarning, match='skipped example "1".*"a" has 2'):
        [segment] = Segments(reader, 2, 4)
    assert segment.sequences["a"].tolist() == [[0, 0], [0, 1]]
    assert (reader.stats.records, reader.stats.skipped_records) == (2, 2)
    with pytest.raises(SchemaError, match="same number of steps"):
        next(iter(Segments(fastrec.mix([reader, Reader(path, UNEVEN)], [1, 1]), 2, 8)))


@pytest.mark.parametrize("batch_size", [1, 2, 32])
def test_a_record_with_no_steps_has_no_windows(path, batch_size):
    write_lengths(path, *[(n, n) for n in (0, 3, 0, 0, 1, 0)])
    reader = Reader(path, UNEVEN, batch_size=batch_size)
    found = [(s.key[0], s.sequences["a"].tolist()) for s in Segments(reader, 2, 1)]
    assert found == [
        (b"00000_of_00002:1", [[0, 1]]),
        (b"00001_of_00002:1", [[2, 0]]),
        (b"00000_of_00001:4", [[0, 0]]),
    ]
    assert reader.state_dict()["epoch"] == 1 and reader.stats.skipped_records == 0


@pytest.mark.parametrize(("epochs", "records"), [(1, "1,000"), (None, "100,000")])
def test_a_pass_with_no_steps_at_all_is_an_error(path, epochs, records):
    reader = Reader(write_lengths(path, *[(0, 0)] * 1000), UNEVEN, batch_size=500, epochs=epochs)
    with pytest.raises(SchemaError, match=f'no steps to cut in {records} records.*"a" and "b"'):
        list(Segments(reader, 2, 1))


def lists_in_steps(path, *row_lengths):
    records = [example(x=ints(*range(2 * sum(rows))), rows=ints(*rows)) for rows in row_lengths]
    spec = fastrec.Nested(VarLen("int64", (2,)), row_lengths=["rows"])
    return Reader(write(path, records), {"x": spec})


@pytest.mark.parametrize("mapped", [False, True])
def test_steps_that_are_lists_of_one_size_are_cut(path, mapped):
    reader = lists_in_steps(path, [3, 3, 3], [], [3])
    first, second = Segments(reader.map(dict) if mapped else reader, 2, 2)
    steps, padding = np.arange(18).reshape(3, 3, 2), np.zeros((3, 2))
    np.testing.assert_array_equal(first.sequences["x"], [steps[:2], [steps[0], padding]])
    np.testing.assert_array_equal(second.sequences["x"], [[steps[2], padding]])


@pytest.mark.parametrize("row_lengths", [[[2, 1, 3]], [[2, 2], [1]]])
def test_steps_that_are_lists_of_several_sizes_are_refused(path, row_lengths):
    with pytest.raises(SchemaError, match='"x" has lists of 2 and of 1 items. Leave it out'):
        list(Segments(lists_in_steps(path, *row_lengths), 2, 1))
    with pytest.raises(ValueError, match="needs a pad= value"):
        Segments(Reader(path, {"x": Sequence(VarLen("int64"))}), 2, 1)


def test_the_readers_state_is_refused_until_the_last_window(path):
    reader = Reader(write_golden(path), SCHEMA)
    for number, _ in enumerate(Segments(reader, 4, 2), 1):
        if number < 7:
            with pytest.raises(RuntimeError, match="reads ahead"):
                reader.state_dict()
    assert number == 7 and reader.state_dict()["epoch"] == 1


def test_a_saved_state_is_never_cut_to_fit(path):
    states = {"word": "<s>", "count": np.int32(0)}
    segments = iter(Segments(Reader(write_golden(path), SCHEMA), 1, 1, initial_states=states))
    first = next(segments)
    first.save_state("word", ["hello\0"])
    with pytest.raises(ValueError, match="4294967301 does not fit int32"):
        first.save_state("count", [2**32 + 5])
    assert next(segments).state("word").tolist() == ["hello\0"]


def test_the_key_is_the_output_that_has_one_string(path):
    reader = Reader(write_golden(path), {"keys": VarLen("bytes", key="key"), **SCHEMA})
    assert next(iter(Segments(reader, 4, 2, key="key"))).key.tolist() == GOLDEN[0]["key"]


@pytest.mark.parametrize("kind", ["select", "bucket", "mix"])
def test_planned_streams_are_cut_too(path, kind):
    write(path, [example(id=ints(n)) + feature_lists(x=[ints(n)] * (n + 1)) for n in range(5)])
    schema = {"id": fastrec.Fixed("int64"), "x": fastrec.Sequence(fastrec.Fixed("int64"))}
    reader = fastrec.Reader(path, schema, batch_size=2).select([1, 4])
    stream = {"select": reader, "bucket": reader.bucket("x"), "mix": fastrec.mix([reader], [1])}
    segments = itertools.islice(fastrec.Segments(stream[kind], num_unroll=3, batch_size=1), 3)
    found = sorted(segment.sequences["x"].tolist() for segment in segments)
    assert found == [[[1, 1, 0]], [[4, 4, 0]], [[4, 4, 4]]]


EPISODE = {
    "steps": {
        "action": VarLen("float32", (2,)),
        "reward": VarLen("int64", pad=-1),
        "observation": {"depth": Repeated(Raw("uint8", (2, 2))), "force": Raw("int16", (-1, 3))},
    },
    "metadata": {"id": Fixed("int64"), "tags": VarLen("int64")},
}


def steps_of(length):
    numbers = np.arange(length * 4) + 10 * length
    observation = {"depth": numbers.reshape(-1, 2, 2), "force": numbers.reshape(-1, 4)[:, :3]}
    action = numbers.reshape(-1, 4)[:, :2] / 2
    return {"action": action, "reward": numbers[:length], "observation": observation}


@pytest.fixture
def episodes(path):
    with Writer(path, EPISODE) as writer:
        for length in (3, 2, 5):
            writer.write({"steps": steps_of(length), "metadata": {"id": length, "tags": [7, 8, 9]}})
    return path


def test_episodes_are_cut_and_their_metadata_is_not(episodes):
    seen = []
    for segment in Segments(Reader(episodes, EPISODE), 2, 2):
        assert list(segment.sequences) == ["steps"] and list(segment.context) == ["metadata"]
        assert segment.context["metadata"]["tags"].tolist() == [[7, 8, 9]] * segment.batch_size
        found = segment.sequences["steps"]
        for row, length in enumerate(segment.length):
            whole, at = steps_of(segment.context["metadata"]["id"][row]), 2 * segment.sequence[row]
            pairs = [(found[name], whole[name]) for name in ("action", "reward")]
            pairs += zip(found["observation"].values(), whole["observation"].values(), strict=True)
            for windows, steps in pairs:
                assert windows[row, :length].tolist() == steps[at : at + 2].tolist()
            assert (found["reward"][row, length:] == -1).all()
            seen.append((segment.total_length[row], at))
    assert sorted(seen) == [(2, 0), (3, 0), (3, 2), (5, 0), (5, 2), (5, 4)]


def test_steps_names_what_is_cut(episodes):
    flat = {"reward": VarLen("int64", key="steps/reward"), "metadata": EPISODE["metadata"]}
    with pytest.raises(SchemaError, match='"reward" has 2 and "metadata/tags" has 3. .* steps='):
        list(Segments(Reader(episodes, flat), 2, 2))
    segments = pickle.loads(pickle.dumps(Segments(Reader(episodes, flat), 2, 3, steps="reward")))
    assert next(iter(segments)).sequences["reward"].tolist() == [[30, 31], [20, 21], [50, 51]]

    reader = Reader(episodes, EPISODE)
    first = next(iter(Segments(reader, 2, 2, steps=["steps/observation", "steps/action"])))
    assert list(first.sequences["steps"]) == ["action", "observation"]
    assert list(first.context["steps"]) == ["reward"]
    for wrong in ("step", "metadata/id"):
        with pytest.raises(ValueError, match='Choose from "steps/action"'):
            Segments(reader, 2, 2, steps=wrong)
    with pytest.raises(TypeError, match="steps must be"):
        Segments(reader, 2, 2, steps=3)
    with pytest.raises(ValueError, match="length varies"):
        Segments(Reader(episodes, {"metadata/id": Fixed("int64")}), 2, 2)


def test_nested_rows_stay_whole_in_the_context(path):
    schema = {"x": Sequence(Fixed("int64")), "words": Sequence(VarLen("int64"))}
    words = [[[1], [], [2, 3]], [], [[4, 5]]]
    with Writer(path, schema) as writer:
        writer.write_batch({"x": [[1]] * 3, "words": words})
    [segment] = Segments(Reader(path, schema, batch_size=2), 2, 3, steps="x")
    assert segment.context["words"].tolist() == words


def test_a_fixed_number_of_steps_and_stacks_are_cut(path):
    write(path, [example(x=strings(b"\1", b"\2", b"\3"), a=ints(1, 2, 3), b=ints(4, 5, 6))])
    schema = {
        "x": Repeated(Raw("uint8", ()), length=3),
        "y": fastrec.Stack(VarLen("int64"), ["a", "b"]),
    }
    last = list(Segments(Reader(path, schema), 2, 1))[-1].sequences
    assert (last["x"].tolist(), last["y"].tolist()) == ([[3, 0]], [[[3, 6], [0, 0]]])


def test_frames_are_cut_with_their_steps(path):
    pixels = np.arange(3 * 12, dtype=np.uint8).reshape(3, 2, 2, 3)
    files = [io.BytesIO() for _ in pixels]
    for frame, file in zip(pixels, files, strict=True):
        pytest.importorskip("PIL.Image").fromarray(frame).save(file, "PNG")
    write(path, [example(frame=strings(*(file.getvalue() for file in files)), x=ints(1, 2, 3))])
    schema = {"frame": Repeated(fastrec.Image()), "x": VarLen("int64")}
    windows = [segment.sequences for segment in Segments(Reader(path, schema), 2, 1)]
    assert [window["x"].tolist() for window in windows] == [[[1, 2]], [[3, 0]]]
    frames = np.concatenate([window["frame"][0] for window in windows])
    assert (frames[:3] == pixels).all() and not frames[3].any()


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shard": (1, 2), "epochs": 2}], ids=repr)
def test_it_resumes_exactly_after_every_segment(tmp_path, options):
    def make():
        return Segments(long_episodes(tmp_path, batch_size=2, lengths=LENGTHS * 2, **options), 7, 3)

    def seen(segment):
        return segment.key.tolist(), segment.sequences["steps"]["count"].tolist()

    segments = make()
    states, whole = [segments.state_dict()], []
    for segment in segments:
        whole.append(seen(segment))
        states.append(json.loads(json.dumps(segments.state_dict())))
    for step, state in enumerate(states[:-1]):
        resumed = make()
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        resumed = pickle.loads(pickle.dumps(resumed))
        rest = [(seen(segment), resumed.state_dict()) for segment in resumed]
        assert rest == list(zip(whole[step:], states[step + 1 :], strict=True))
    assert states[-1]["stream"]["epoch"] == options.get("epochs", 1)


def test_a_state_that_would_lose_something_is_refused(tmp_path):
    reader = long_episodes(tmp_path)
    with pytest.raises(RuntimeError, match="carry states"):
        Segments(reader, 7, 3, initial_states={"h": 0}).state_dict()
    with pytest.raises(ValueError, match="num_unroll=7"):
        Segments(reader, 8, 3).load_state_dict(Segments(reader, 7, 3).state_dict())


def test_a_loaded_state_outlasts_a_peek_and_set_epoch_but_not_a_seek(tmp_path):
    reader = long_episodes(tmp_path)
    segments = Segments(reader, 7, 3)

    def keys():
        return [segment.key.tolist() for segment in segments]

    whole = keys()
    reader.set_epoch(0)
    for _ in segments:
        break
    state = segments.state_dict()
    segments.load_state_dict(state)
    next(iter(segments))
    reader.set_epoch(0)
    assert segments.state_dict() == state and keys() == whole[1:]
    segments.load_state_dict(state)
    reader.seek(0)
    assert keys() == whole
