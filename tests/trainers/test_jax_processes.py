"""JAX on two real processes. jax_process.py runs every set-up, and these tests read its record."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import example, ints, numbered, strings, write


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """For each set-up, what each process got: a value or an error, and warnings."""
    folder = tmp_path_factory.mktemp("jax")
    for size in (44, 45, 46, 48):
        write(folder / str(size), numbered(0, size))
    faulty = numbered(0, 48)
    faulty[12:14] = [example(id=strings(b"text")), example(id=ints(1, 2))]  # Both are process 1's.
    write(folder / "faulty", faulty)
    write(folder / "words", [example(words=strings(*[b"word"] * n)) for n in range(8)])
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "FASTREC_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, Path(__file__).with_name("jax_process.py"), folder, str(port)]
    with open(folder / "log", "a") as log:
        processes = [
            subprocess.Popen([*command, rank], env=environment, stdout=log, stderr=log)
            for rank in "01"
        ]
    try:
        codes = [process.wait(120) for process in processes]
    except subprocess.TimeoutExpired:
        codes = []
    finally:
        for process in processes:
            process.kill()
    assert codes == [0, 0], (folder / "log").read_text()
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in "01")
    return {name: (first[name], second[name]) for name in first}


def quiet(pair):
    """The steps that both processes saw, with no complaint."""
    assert pair[0] == pair[1] == {"value": pair[0].get("value"), "warnings": []}
    return pair[0]["value"]


def rows(steps):
    return [row for step in steps for row in step]


def test_every_record_comes_once_an_epoch_in_a_new_order(results):
    steps = quiet(results["train None"])
    assert [len(step) for step in steps] == [8] * 12
    assert sorted(rows(steps[:6])) == sorted(rows(steps[6:])) == list(range(48))
    assert steps[:6] != steps[6:]


@pytest.mark.parametrize("stop", [2, 6, 9])
def test_a_resume_goes_on_exactly(results, stop):
    assert quiet(results[f"train {stop}"]) == quiet(results["train None"])


def test_a_replicated_sharding_gets_all_records(results):
    assert rows(quiet(results["replicated"])) == list(range(45))


@pytest.mark.parametrize("name", ["by process", "reversed mesh"])
def test_each_process_supplies_its_part(results, name):
    assert sorted(rows(quiet(results[name]))) == list(range(48))


@pytest.mark.parametrize("how", ["", ", by shard_for"])
@pytest.mark.parametrize("model", ["across", "within"])
def test_model_parallelism_gets_whole_rows_once(results, model, how):
    expected = [[n] * (n % 7) + [-1] * (6 - n % 7) for n in range(48)]
    assert rows(quiet(results[f"model {model}{how}"])) == expected


def test_a_shard_that_the_user_gives_is_obeyed(results):
    assert sorted(rows(quiet(results["everything"]))) == sorted(2 * list(range(48)))
    assert len(set(rows(quiet(results["half of the data"])))) == 24


@pytest.mark.parametrize(
    ("name", "steps"), [("local, sharded", 6), ("local, everything", 12), ("local sharding", 12)]
)
def test_local_arrays_are_left_alone(results, name, steps):
    assert quiet(results[name]) == [[4]] * steps


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *[(name, "shard=(rank, world_size)") for name in ("local device", "default device")],
        ("sharded, replicated", "Leave shard= out"),
        ("model across, by process", "Leave shard= out"),
        ("three ranks", "Leave shard= out"),
        ("overlapping", "unequal or partly overlapping"),
        ("pad", "max_length"),
        ("map differs", "first batches differ"),
        ("short, indivisible", "drop_remainder=True"),
        ("short, uneven", "drop_remainder=True"),
    ],
)
def test_what_cannot_be_right_is_an_error_on_every_process(results, name, words):
    assert all(words in result["error"] for result in results[name])


def test_processes_with_different_seeds_are_refused(results):
    assert "differ in seed" in results["seeds"][1]["error"]


@pytest.mark.parametrize("name", ["short", "map changes"])
def test_equally_short_batches_lose_nothing(results, name):
    assert rows(quiet(results[name])) == list(range(44))


def test_a_skip_is_an_error_that_names_no_option_that_is_set(results):
    error = results["skipped"][1]["error"]
    assert "skipped record" in error and "JAX" in error and "drop_remainder" not in error


def test_filling_batches_up_loses_nothing(results):
    assert sorted(rows(quiet(results["short, filled"]))) == [-1] * 3 + list(range(45))
    for result in results["skipped, filled"]:
        assert sorted(rows(result["value"])) == [-1, -1, *range(12), *range(14, 48)]
        assert not [message for message in result["warnings"] if "JAX" in message]


def test_ragged_strings_stay_with_their_process(results):
    assert [result["value"] for result in results["strings"]] == [[[0, 1, 2, 3]], [[4, 5, 6, 7]]]
