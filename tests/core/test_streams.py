import copy
import io
import json
import pickle
import random
import signal
import sys
import threading
import time
from itertools import islice

import pytest
from support import IDS, flat, frame, ids, in_order_1, numbered, run_python, write, write_shards
from support.golden import SCHEMA as SEQUENCES
from support.golden import write_golden

import fastrec
from fastrec import Reader, Records, Segments, VarLen


def position(holder):
    state = holder.state_dict()
    return state["epoch"], state["position"]


def append(path, first, count):
    with open(path, "ab") as file:
        file.write(b"".join(map(frame, numbered(first, count))))


def doubled(batch):
    return {"id": 2 * batch["id"]}


def noise(batch, rng):
    return {**batch, "noise": rng.integers(2**62)}


@pytest.fixture
def reader(path):
    return Reader(write(path, numbered(0, 100)), IDS, batch_size=10)


# Several passes


def test_a_whole_pass_inside_a_loop_leaves_the_later_states_right(reader):
    for step, _ in enumerate(reader, 1):
        if step == 3:
            list(reader)
            with pytest.raises(RuntimeError, match=r"batches.state_dict\(\)"):
                reader.state_dict()
        else:
            assert position(reader) == divmod(10 * step, 100)


@pytest.mark.parametrize("steps", [2, 7])
def test_a_short_loop_beside_an_open_one_leaves_the_state_in_doubt(reader, steps):
    list(islice(loop := iter(reader), 5))
    list(islice(reader, steps))
    with pytest.raises(RuntimeError, match="several passes"):
        reader.state_dict()
    next(loop)
    assert position(reader) == position(loop) == (0, 60)


def test_a_kept_peek_does_not_take_the_place_of_the_loop(reader):
    next(peek := iter(reader))
    list(islice(reader, 4))
    assert position(reader) == (0, 40) and position(peek) == (0, 10)


def test_a_peek_after_a_loop_that_was_left_changes_no_state(reader):
    list(islice(reader, 5))
    next(iter(reader))
    assert position(reader) == (0, 50)


@pytest.mark.parametrize("peeked", [1, 3])
def test_a_peek_does_not_disarm_the_guard_for_segments(path, peeked):
    reader = Reader(write_golden(path), SEQUENCES, batch_size=1)
    segments = iter(Segments(reader, 4, 2))
    next(segments), next(segments)
    list(islice(reader, peeked))
    if peeked > 1:  # It may be a loop in its own right.
        with pytest.raises(RuntimeError, match="several passes"):
            reader.state_dict()
        next(segments)
    with pytest.raises(RuntimeError, match="Segments reads ahead.*segments.state_dict"):
        reader.state_dict()


def test_a_seek_from_inside_a_loop_stands(reader):
    batches = iter(reader)
    next(batches)
    reader.set_epoch(5)
    assert position(reader) == (5, 0)
    next(batches)
    with pytest.raises(RuntimeError, match="several passes"):
        reader.state_dict()
    del batches
    assert position(reader) == (5, 0)


def test_a_loop_that_stops_after_one_batch_is_in_the_state_and_a_glance_is_not(reader):
    next(iter(reader))
    assert position(reader) == (0, 0)
    for _ in reader:
        break
    assert position(reader) == (0, 10)
    reader.seek(3)
    assert flat(islice(reader, 1)) == list(range(30, 40)) and position(reader) == (0, 40)


# Files that change or move


def test_a_state_is_for_the_files_that_its_pass_reads(path):
    def make():
        return Reader(path, IDS, batch_size=10, shuffle=True)

    write(path, numbered(0, 100))
    batches = iter(reader := make())
    next(batches)
    before = reader.state_dict()
    append(path, 100, 20)
    assert reader.steps_per_epoch == 12
    assert reader.state_dict() == batches.state_dict() == before
    with pytest.raises(ValueError, match="other data"):
        make().load_state_dict(before)


@pytest.mark.parametrize("shuffle", [False, True])
def test_files_that_change_between_a_seek_and_its_pass(path, shuffle):
    reader = Reader(write(path, numbered(0, 100)), IDS, batch_size=10, shuffle=shuffle)
    reader.seek(4)
    before = reader.state_dict()
    append(path, 100, 20)
    assert reader.num_records == 120 and reader.state_dict() == before
    with pytest.raises(ValueError, match="changed since this stream was moved"):
        list(reader)
    reader.set_epoch(0)
    assert sorted(flat(reader)) == list(range(120))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("from_url", [False, True])
@pytest.mark.parametrize(
    ("files", "ranks", "options", "accepted"),
    [
        (4, 1, {}, True),
        (4, 2, {}, False),
        (4, 2, {"shuffle": "blocks", "shuffle_buffer_bytes": 20_000}, True),
        (16, 1, {"shuffle": "blocks", "shuffle_buffer_bytes": 20_000}, False),
        (18, 1, {"shuffle": "blocks"}, True),  # Each file is one block.
        (18, 2, {"shuffle": "blocks", "shuffle_buffer_bytes": 600_000}, True),
    ],
)
def test_a_state_of_order_1_moved_between_a_url_and_a_disk(
    tmp_path, version, from_url, files, ranks, options, accepted
):
    pytest.importorskip("fsspec")
    paths = write_shards(tmp_path, [60] * files)
    before, after = [paths, [f"local://{path}" for path in paths]][:: -1 if from_url else 1]

    def readers(names):
        return [
            in_order_1(Reader(names, IDS, batch_size=10, shard=(r, ranks), **options))
            for r in range(ranks)
        ]

    old, new = readers(before), readers(after)
    seen = [n for reader in old for n in flat(islice(reader, 5))]
    state = old[0].state_dict()
    if version == 1:
        state = {k: v for k, v in state.items() if k not in ("sharing", "whole_files")}
        state |= {"version": 1} | ({"world_size": ranks} if from_url else {})
    if not accepted:
        cannot_tell = version == 1 and files == 16
        with (pytest.warns if cannot_tell else pytest.raises)(
            UserWarning if cannot_tell else ValueError, match="local or remote"
        ):
            new[0].load_state_dict(state)
        return
    for reader in new:
        reader.load_state_dict(state)
        seen += flat(reader)
    assert sorted(seen) == list(range(60 * files))


def test_another_size_limit_under_a_skipping_block_shuffle_is_refused(path):
    def make(**more):
        return Reader(path, IDS, batch_size=10, shuffle="blocks", on_damage="skip", **more)

    write(path, numbered(0, 100))
    next(batches := iter(in_order_1(make())))
    with pytest.raises(ValueError, match="2147483648.*max_record_bytes"):
        make(max_record_bytes=50).load_state_dict(batches.state_dict())


def test_record_numbers_follow_a_file_that_is_not_being_read(tmp_path):
    paths = write_shards(tmp_path, [100, 100])
    reader, records = Reader(paths, IDS), Records(paths)
    assert reader.gather([150])["id"].tolist() == [150] and len(records) == 200
    append(paths[0], 1000, 100)
    assert reader.gather([150])["id"].tolist() == [1050]
    assert records[150] == numbered(1050, 1)[0] and len(records) == 300
    append(paths[1], 2000, 1)
    assert records[300] == numbered(2000, 1)[0]


def test_records_of_many_files_say_so_if_they_may_have_noticed_late(tmp_path):
    paths = write_shards(tmp_path, [2] * 100)
    records = Records(paths)
    assert len(records) == 200
    append(paths[70], 1000, 1)
    with pytest.raises(OSError, match="new numbers"):
        for _ in range(7):
            records[199]
    assert Records(paths)[199] == numbered(198, 1)[0]


# Ctrl-C

may_hit_a_finaliser = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@may_hit_a_finaliser
@pytest.mark.parametrize("threads", [0, 2], ids=["reader", "map"])
def test_ctrl_c_at_any_moment_loses_no_batch(path, threads):
    def interrupt(*_):
        raise KeyboardInterrupt

    schema = {**IDS, "tokens": VarLen("int64")}
    reader = Reader(write(path, numbered(0, 600)), schema, batch_size=2, epochs=None, threads=1)
    stream = reader.map(dict, threads=threads) if threads else reader
    batches, got, delays = iter(stream), [], random.Random(0)
    handler = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        for _ in range(60):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, delays.uniform(0.0005, 0.003))
                got.extend(islice(batches, 5000))  # No Python of ours runs between two batches.
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except KeyboardInterrupt:
                pass
            assert position(stream) == divmod(2 * len(got), 600)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    assert flat(got) == [n % 600 for n in range(2 * len(got))]


@may_hit_a_finaliser
def test_ctrl_c_in_any_call_while_the_last_batch_is_handed_out(path):
    write(path, numbered(0, 20))
    for calls in range(1000):
        reader = Reader(path, IDS, batch_size=10, threads=1)
        next(batches := iter(reader))
        countdown = iter(range(calls, -1000, -1))

        def trace(frame, event, _, countdown=countdown):
            if next(countdown) == 0:
                raise KeyboardInterrupt

        try:
            sys.settrace(trace)
            next(batches)
        except KeyboardInterrupt:
            sys.settrace(None)
        else:
            sys.settrace(None)
            if next(countdown) >= 0:
                break
            continue  # Python ignores an exception in a finaliser.
        assert position(reader) == (0, 10) and position(copy.copy(reader)) == (0, 0)
        assert ids(batches) == [list(range(10, 20))] and position(reader) == (1, 0)
    assert 10 < calls < 999


# map


@pytest.mark.parametrize("threads", [1, 4])
def test_map_keeps_the_order_and_the_state_however_far_it_runs_ahead(reader, threads):
    def slowly(batch):
        time.sleep(0.01 * (batch["id"][0] % 30 == 0))
        return batch["id"], [{"twice": 2 * batch["id"]}]

    stream = reader.map(slowly, threads=threads)
    assert isinstance(stream, fastrec.Stream) and stream.steps_per_epoch == 10
    for step, (numbers, [more]) in enumerate(stream, 1):
        assert numbers.tolist() == list(range(10 * step - 10, 10 * step))
        assert (more["twice"] == 2 * numbers).all() and stream.stats.records == 10 * step
        assert position(stream) == divmod(10 * step, 100)


def test_map_runs_on_all_its_threads_and_a_bounded_way_ahead(reader):
    meeting, calls = threading.Barrier(3, timeout=20), []

    def meet(batch):
        calls.append(batch["id"][0])
        return meeting.wait() if batch["id"][0] < 30 else 0

    next(batches := iter(reader.map(meet, threads=3)))
    time.sleep(0.2)
    assert len(calls) <= 7
    del batches
    assert not [thread for thread in threading.enumerate() if thread.name == "fastrec stage"]


def test_a_stream_and_its_maps_share_one_position(reader):
    stream = reader.map(doubled)
    reader.seek(8)
    assert flat(stream) == list(range(160, 200, 2))
    assert position(reader) == position(stream) == (1, 0)


def test_a_map_may_be_made_anew_in_each_epoch(reader):
    whole = [batch["noise"] for _ in range(3) for batch in copy.copy(reader).random_map(noise)]
    anew = [batch["noise"] for _ in range(3) for batch in reader.random_map(noise)]
    assert len(set(anew)) == 30 and anew[:10] == whole[:10]


def test_a_readers_position_is_not_taken_for_that_of_its_part(path):
    reader = Reader(write(path, numbered(0, 100)), IDS, batch_size=10, shuffle=True)
    next(iter(reader))  # A peek is no loop of its own.
    part = reader.select(slice(50))
    list(part)
    with pytest.raises(RuntimeError, match="state_dict on the stream that you loop over"):
        reader.state_dict()
    list(reader.select(slice(50)))
    with pytest.raises(ValueError, match="before the loop over epochs"):
        list(reader.select(slice(50)))
    reader.seek(3)
    with pytest.raises(ValueError, match="does not move this one"):
        list(part)
    for make in lambda: reader.split(0.5, 0.5), lambda: fastrec.mix([reader], [1]):
        with pytest.raises(ValueError, match="middle of an epoch"):
            make()


def test_set_epoch_keeps_a_loaded_position_until_a_pass_has_used_it(reader):
    reader.seek(13)
    next(iter(reader))
    reader.set_epoch(1)
    assert flat(islice(reader, 2)) == list(range(30, 50))
    reader.set_epoch(1)
    assert flat(reader) == list(range(100))


def test_a_scan_gives_all_records_in_order_and_moves_nothing(path):
    options = {"shuffle": True, "shard": (1, 3), "epochs": None, "drop_remainder": True}
    reader = Reader(write(path, numbered(0, 100)), IDS, **options)
    assert flat(reader.scan()) == list(range(100)) and position(reader) == (0, 0)
    assert flat(reader.select([9, 2]).scan()) == [9, 2]


@pytest.mark.parametrize("launcher", ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_pass_in_a_job_of_several_processes_needs_a_shard(reader, path, monkeypatch, launcher):
    monkeypatch.setenv(launcher, "4")
    with pytest.raises(ValueError, match=r"4 processes.*shard=\(rank, world_size\).*\(0, 1\)"):
        iter(reader.map(dict))
    assert flat(reader.scan()) == flat(Reader(path, IDS, shard=(0, 1))) == list(range(100))
    assert flat([reader.gather([3])]) == [3]


def test_an_unshuffled_random_map_refuses_a_state_with_another_seed(reader, path):
    state = reader.random_map(noise).state_dict()
    Reader(path, IDS, seed=1).load_state_dict(state)
    with pytest.raises(ValueError, match="seed=0"):
        Reader(path, IDS, seed=1).random_map(noise).load_state_dict(state)


@pytest.mark.parametrize(
    ("raised", "caught"), [(KeyError, KeyError), (StopIteration, RuntimeError)]
)
def test_an_error_in_a_map_arrives_in_order_and_leaves_the_state_before_it(reader, raised, caught):
    def fail(batch):
        if batch["id"][0] == 30:
            raise raised
        return batch

    stream, seen = reader.map(fail, threads=3).map(doubled), []
    with pytest.raises(caught):
        seen.extend(iter(stream))
    assert len(seen) == 3 and position(stream) == (0, 30)


def test_closing_wakes_a_loop_that_waits_for_a_map(reader):
    go = threading.Event()
    batches = iter(stream := reader.map(lambda batch: go.wait(20)))
    threading.Timer(0.1, stream.close).start()
    threading.Timer(0.3, go.set).start()
    with pytest.raises(ValueError, match="closed"):
        next(batches)


def test_random_map_depends_on_seed_epoch_step_and_rank_alone(path):
    def draws(threads=1, step=0, **options):
        options = {"batch_size": 4, "epochs": 2, "shard": (0, 3)} | options
        stream = Reader(path, IDS, **options).random_map(noise, threads=threads)
        stream.seek(step)
        return [batch["noise"] for batch in stream]

    write(path, numbered(0, 37))  # The last two steps are evened out.
    expected = draws()
    assert len(set(expected)) == 8 and expected == draws(threads=3, shuffle="blocks")
    assert all(draws(step=step) == expected[step:] for step in range(8))
    assert not set(expected) & {*draws(seed=1), *draws(shard=(1, 3))}


def test_two_random_maps_draw_differently_and_as_released(reader):
    stream = reader.random_map(noise).random_map(lambda batch, rng: rng.bit_generator.random_raw())
    first = reader.random_map(lambda batch, rng: rng.bit_generator.random_raw())
    assert (next(iter(first)), next(iter(stream))) == (9236123226432126424, 17065319669196203554)


def test_mistakes_with_map(reader):
    with pytest.raises(TypeError, match="needs a function"):
        reader.map("id")
    with pytest.raises(TypeError, match="random_map function.*'rng'"):
        reader.map(noise)
    with pytest.raises(TypeError, match="returned None"):
        list(reader.map(lambda batch: None))
    with pytest.raises(ValueError, match="threads must be at least 1"):
        reader.map(dict, threads=0)
    with pytest.raises(TypeError, match="fastrec.Reader"):
        fastrec.Stream()


def test_exit_and_fork_in_the_middle_of_a_map(path):
    code = """
        import os, sys, fastrec
        stream = fastrec.Reader(sys.argv[1], batch_size=1).map(dict, threads=2)
        batches = iter(stream)
        next(batches)
        if os.fork() == 0:
            try:
                next(batches)
            except RuntimeError as error:
                sys.exit("forked" not in str(error) or len(list(stream)) != 100)
        print(os.wait()[1], next(batches)["id"])
    """
    assert run_python(code, write(path, numbered(0, 100)), timeout=60).stdout == "0 [1]\n"


def test_segments_of_a_mapped_stream(path):
    stream = Reader(write_golden(path), SEQUENCES).map(
        lambda b: {"a": {"x": b["x"]}, "k": b["key"]}
    )
    first = next(iter(Segments(stream, 4, 2, key="k")))
    assert first.sequences["a"]["x"].tolist() == [[1, 2, 3, 0], [101, 102, 103, 104]]
    assert list(first.context) == ["k"] and first.key[1] == b"00000_of_00002:b"


# Pickles and stats


def test_a_pickle_names_nothing_private_and_has_a_version(path):
    class PublicOnly(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("fastrec.") and not name.startswith("_S"), (module, name)
            return super().find_class(module, name)

    reader = Reader(write_golden(path), batch_size=2)
    reader.seek(1)
    things = [reader, reader.map(dict), Records(path), Segments(reader, 2, 2), reader.stats]
    twin, mapped, records, segments, _ = PublicOnly(io.BytesIO(pickle.dumps(things))).load()
    assert [len(list(each)) for each in (segments, twin, mapped, records)] == [9, 3, 2, 5]
    assert twin.schema.features == reader.schema.features
    with pytest.raises(ValueError, match="version 99.*Upgrade"):
        twin.__setstate__({**reader.__getstate__(), "version": 99})


def test_a_state_is_small_json(tmp_path):
    reader = Reader(write_shards(tmp_path, [50] * 40), IDS, shuffle="blocks", shard=(0, 2))
    next(batches := iter(reader.map(doubled)))
    assert json.loads(text := json.dumps(batches.state_dict())) == batches.state_dict()
    assert len(text) < 1000


def test_wait_seconds_counts_the_wait_for_a_slow_source(path, monkeypatch):
    from fastrec._files.file import File

    read = File.read
    monkeypatch.setattr(File, "read", lambda *arguments: time.sleep(0.3) or read(*arguments))
    reader = Reader(write(path, numbered(0, 10), "gzip"), IDS)
    slow_map = Reader(write(path.with_name("plain"), numbered(0, 10)), IDS).map(
        lambda batch: time.sleep(0.3) or batch
    )
    for stream in (reader, slow_map):
        batches, began = iter(stream), time.perf_counter()
        list(batches)
        assert 0 < stream.stats.wait_seconds <= time.perf_counter() - began
