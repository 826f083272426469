"""JAX on two real processes. jax_process.py runs every set-up, and these tests read its record."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import example, ints, numbered, strings, write

BY_PROCESS = "shard=(jax.process_index(), jax.process_count())"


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


def warning(result):
    [message] = result["warnings"]
    assert "JAX" in message
    return message


def test_every_record_comes_once_an_epoch_in_a_new_order(results):
    steps = quiet(results["train None"])
    assert [len(step) for step in steps] == [8] * 12
    assert sorted(rows(steps[:6])) == sorted(rows(steps[6:])) == list(range(48))
    assert steps[:6] != steps[6:]


@pytest.mark.parametrize("stop", [2, 6, 9])
def test_a_resume_goes_on_exactly(results, stop):
    assert quiet(results[f"train {stop}"]) == quiet(results["train None"])


def test_an_unsharded_reader_is_right_for_a_replicated_sharding(results):
    assert rows(quiet(results["unsharded, replicated"])) == list(range(45))


def test_the_order_of_the_mesh_is_no_matter(results):
    assert sorted(rows(quiet(results["reversed mesh"]))) == list(range(48))


@pytest.mark.parametrize("model", ["across", "within"])
def test_model_parallelism_gets_whole_rows_once(results, model):
    expected = [[n] * (n % 7) + [-1] * (6 - n % 7) for n in range(48)]
    assert rows(quiet(results[f"model {model}"])) == expected


@pytest.mark.parametrize(
    "name", ["unsharded", "local, unsharded", "default device, unsharded", "other world"]
)
def test_a_shard_that_repeats_or_loses_records_gets_a_warning(results, name):
    assert all(BY_PROCESS in warning(result) for result in results[name])


def test_the_process_with_the_wrong_rank_gets_a_warning(results):
    right, wrong = results["same rank"]
    assert not right["warnings"] and "which is (1, 2) here" in warning(wrong)


@pytest.mark.parametrize("name", ["local, sharded", "local, meant"])
def test_local_arrays_are_left_alone(results, name):
    assert quiet(results[name])[0] == [4]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("sharded, replicated", "different replicas of the same rows. Shard the first dimension"),
        ("model across, by process", "leave out the Reader's shard="),
        ("overlapping", "unequal or partly overlapping"),
        ("map differs", "the `map` has returned different ones"),
        ("short, indivisible", "drop_remainder=True"),
    ],
)
def test_what_cannot_be_right_is_an_error_on_every_process(results, name, words):
    assert all(words in result["error"] and "JAX" in result["error"] for result in results[name])


def test_padding_without_a_limit_gets_a_warning(results):
    first, second = results["pad"]
    assert first["value"] != second["value"]
    assert "max_length" in warning(first) and "max_length" in warning(second)


@pytest.mark.parametrize(
    ("name", "words"), [("short", "2 rows, not 4"), ("map changes", '"id" of shape (2,)')]
)
def test_equally_short_batches_come_with_a_warning(results, name, words):
    for result in results[name]:
        assert rows(result["value"]) == list(range(44)) and words in warning(result)


def test_unequally_short_batches_get_a_warning(results):
    first, second = results["short, uneven"]
    assert "3 rows, not 4" in warning(first) and "2 rows, not 4" in warning(second)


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
