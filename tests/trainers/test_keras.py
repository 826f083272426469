"""Real Keras, on each backend and on two processes. keras_runs.py has the scenarios."""

import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import IDS, numbered, write

import fastrec

BACKENDS = ["tensorflow", "torch", "jax"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    write(folder / "data", numbered(0, 23))
    with fastrec.Writer(folder / "long") as writer:
        for n in range(1500):
            writer.write({"tokens": [n % 23] * (1 + n * n % 13)})
    return folder


def run_together(folder, jobs):
    """`jobs` has a backend and arguments for each name. Returns each one's results."""
    script = Path(__file__).with_name("keras_runs.py")
    common = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "FASTREC_CACHE_DIR": str(folder / "cache"),
        "JAX_PLATFORMS": "cpu",
        "KERAS_HOME": str(folder / "home"),
        "no_proxy": "127.0.0.1",
    }
    common.pop("XLA_FLAGS", None)  # Other tests ask for several devices.
    processes = [
        subprocess.Popen(
            [sys.executable, script, folder, *map(str, arguments)],
            env=common | {"KERAS_BACKEND": backend},
        )
        for backend, *arguments in jobs.values()
    ]
    try:
        assert [process.wait() for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return {name: json.loads((folder / name / "results.json").read_text()) for name in jobs}


@pytest.fixture(scope="module")
def backends(folder):
    return run_together(folder, {backend: [backend] for backend in BACKENDS})


@pytest.fixture(params=BACKENDS)
def runs(backends, request):
    return backends[request.param]


@pytest.fixture(scope="module")
def ranks(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return list(run_together(folder, {f"rank{n}": ["jax", n, port] for n in range(2)}).values())


@pytest.fixture
def reader(folder):
    def make(**options):
        return fastrec.Reader(folder / "data", IDS, **{"batch_size": 5, "shuffle": True} | options)

    return make


def batches(stream, passes=3):
    """What a plain loop gets. The model does not record the order within a batch."""
    return [sorted(batch["id"].tolist()) for _ in range(passes) for batch in stream]


def quiet(run):
    assert run["error"] is None and run["warnings"] == []
    return run["trained"]


def only_warning(run):
    assert run["error"] is None
    (warning,) = run["warnings"]
    return warning


@pytest.mark.parametrize("name", ["whole", "endless", "tf.data validation"])
def test_every_record_comes_once_an_epoch_in_a_new_order(runs, name):
    seen = quiet(runs[name])
    assert runs[name]["epochs"] == [[0, 5], [1, 10], [2, 15]]
    epochs = [tuple(itertools.chain(*seen[n : n + 5])) for n in (0, 5, 10)]
    assert len(set(epochs)) == 3 and all(sorted(epoch) == list(range(23)) for epoch in epochs)


@pytest.mark.parametrize(
    "name",
    ["whole", "endless", "state after 7", "state after 9", "backup", "two steps at once"],
)
def test_interrupted_or_not_the_model_gets_a_plain_loops_batches(runs, reader, name):
    assert quiet(runs[name]) == batches(reader())
    assert runs[name]["epochs"] == [[0, 5], [1, 10], [2, 15]]


def test_a_state_from_an_epochs_last_step_goes_on_with_the_next_epoch(runs, reader):
    assert quiet(runs["state after 10"]) == batches(reader())
    assert runs["state after 10"]["epochs"] == [[0, 5], [2, 15]]


def test_seek_runs_the_rest_of_its_epoch_and_then_whole_ones(runs, reader):
    assert quiet(runs["seek"]) == batches(reader())[7:]
    assert runs["seek"]["epochs"] == [[1, 3], [2, 8]]


def test_a_state_resumes_with_another_batch_size(runs, reader):
    before, after = reader(), reader(batch_size=4)
    before.seek(6)
    after.load_state_dict(before.state_dict())
    assert quiet(runs["other batch size"]) == batches(after, 2)


def test_another_fit_goes_on_and_says_if_nothing_is_left(runs, reader):
    assert runs["again"]["trained"] == batches(reader())
    assert "nothing left to train" in only_warning(runs["again"])


def test_epochs_of_different_lengths_each_run_to_their_end(runs, folder):
    schema = {"tokens": fastrec.VarLen("int64")}
    records = fastrec.Reader(folder / "long", schema, batch_size=139, shuffle=True, seed=1)
    rows = records.pack(16, split=False).map(lambda batch: {"id": batch["tokens"][:, 0]})
    assert quiet(runs["uneven"]) == batches(rows, 4)
    assert runs["uneven"]["epochs"] == [[0, 5], [1, 10], [2, 16], [3, 21]]


def test_steps_per_epoch_cuts_the_stream_into_consecutive_parts(runs, reader):
    assert quiet(runs["short epochs"]) == batches(reader())
    assert runs["short epochs"]["epochs"] == [[n, 3 * n + 3] for n in range(5)]


def test_a_mix_resumes_and_validates(runs, reader):
    plain = batches(itertools.islice(fastrec.mix([reader(seed=1), reader(seed=2)], [1, 1]), 12), 1)
    assert quiet(runs["mix"]) == plain and runs["mix"]["validated"] == plain[:2] * 3
    assert runs["mix"]["epochs"] == [[0, 4], [1, 8], [2, 12]]


def test_validation_gets_every_record_each_time(runs, reader):
    assert runs["whole"]["validated"] == batches(reader(seed=7), 1) * 3
    assert runs["evaluate"]["validated"] == batches(reader(seed=7), 1)
    assert runs["tf.data validation"]["validated"] == batches(reader(seed=7))


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("ragged", "Give its spec pad="),
        ("mix without steps", "Keras needs steps_per_epoch="),
        ("shuffle", "The Reader's shuffle holds"),
        ("grown", "this epoch has 10 steps, but Keras would stop after 5"),
        ("workers", "Leave out shard="),
        ("backup by steps", 'save_freq="epoch"'),
        *[
            (f"tf.data {how}", "fastrec.keras.fit")
            for how in ("seek", "uneven", "endless initial_epoch")
        ],
    ],
)
def test_mistakes_get_a_cure(runs, name, cure):
    assert cure in runs[name]["error"]


def test_integers_that_jax_would_wrap_around_are_refused(backends):
    errors = {name: runs["large integers"]["error"] for name, runs in backends.items()}
    assert "jax_enable_x64" in errors.pop("jax") and not any(errors.values())


def test_moving_the_reader_moves_its_map(runs, reader):
    assert quiet(runs["parent moved"]) == batches(reader())[7:10]


def test_a_peek_that_reads_a_whole_pass_skips_no_epoch(runs, reader):
    seen, plain = quiet(runs["tf.data"]), batches(reader())
    assert all(sorted(seen[n : n + 5]) == sorted(plain[n : n + 5]) for n in (0, 5, 10))


@pytest.mark.parametrize(
    ("name", "step"),
    [("tf.data initial_epoch", 10), ("tf.data endless from 5", 5), ("tf.data backup", 0)],
)
def test_a_dataset_resumes_at_an_epochs_start_with_no_warning(runs, reader, name, step):
    assert quiet(runs[name]) == batches(reader())[step:]


@pytest.mark.parametrize(
    ("name", "step"),
    [("loader", 0), ("loader backup", 0), ("loader seek", 7), ("plain loader initial_epoch", 10)],
)
def test_a_torch_loader_gives_a_plain_loops_batches(runs, reader, name, step):
    assert quiet(runs[name]) == batches(reader())[step:]


def test_an_endless_dataset_goes_on_from_any_step(runs, reader):
    assert quiet(runs["tf.data endless from 7"]) == batches(reader(), 4)[7:17]


@pytest.mark.parametrize(
    ("name", "epochs"),
    [
        ("whole", 3),
        ("state", 3),
        ("backup", 4),
        *[(name, 3) for name in ("tf.data", "own shard", "loader", "auto")],
    ],
)
def test_two_processes_together_see_every_record_once_an_epoch(ranks, reader, name, epochs):
    for runs in ranks:  # The model's weights hold what both have fed it.
        assert quiet(runs[name]) == batches(reader(batch_size=6), epochs)
        assert runs[name]["epochs"] == [[n, 4 * n + 4] for n in range(epochs)]


def test_two_processes_validate_on_every_record(ranks, reader):
    assert ranks[0]["whole"]["validated"] == batches(reader(batch_size=6, seed=7), 1) * 3


@pytest.mark.parametrize("name", ["wrong shard", "tf.data auto"])
def test_a_shard_that_does_not_fit_the_distribution_is_refused(ranks, name):
    for runs in ranks:
        assert "Leave shard= out" in runs[name]["error"] and runs[name]["trained"] == []


def test_keras_may_shard_a_dataset_that_has_no_shard(ranks, reader):
    plain = batches(reader(batch_size=6, drop_remainder=True), 1)
    assert quiet(ranks[1]["tf.data auto no shard"]) == plain
