"""What models saw under Lightning, Trainer and Accelerate, as recorded by torch_runs.py."""

import functools
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import IDS, example, ids, ints, strings, write
from support.images import encoded, photo

import fastrec

ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}
both = pytest.mark.parametrize("ranks", [1, 2])


class Runs:
    def __init__(self, folder, ranks):
        image = strings(encoded(photo(16, 16)))
        records = [
            example(id=ints(n), tokens=ints(*[n] * (1 + n % 7)), image=image) for n in range(48)
        ]
        self.data = write(folder / "data", records)
        self.compressed = write(folder / "data.gz", records, "gzip")
        processes = []
        for rank in range(ranks):
            own = {"FASTREC_CACHE_DIR": folder / "cache", "HF_HOME": folder / "home"}
            if ranks > 1:  # They meet through a file, so the port goes unused.
                own |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
                own |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
            environment = os.environ | ENVIRONMENT | {name: str(own[name]) for name in own}
            command = [sys.executable, Path(__file__).with_name("torch_runs.py"), folder]
            processes.append(subprocess.Popen(command, env=environment))
        try:
            self.codes = [process.wait(280) for process in processes]
        finally:
            for process in processes:
                process.kill()
        self.results = [json.loads(path.read_text()) for path in sorted(folder.glob("results-*"))]

    def steps(self, name):
        """Of all ranks together, in a run that had nothing to complain of."""
        runs = [results[name] for results in self.results]
        assert [(run["error"], run["warnings"]) for run in runs] == [(None, [])] * len(runs)
        steps = zip(*(run["seen"] for run in runs), strict=True)
        return [list(itertools.chain(*step)) for step in steps]

    def complaints(self, name):
        """Each rank's."""
        return [" ".join([r[name]["error"] or "", *r[name]["warnings"]]) for r in self.results]

    def buckets(self, epoch):
        schema = IDS | {"tokens": fastrec.VarLen("int64")}
        reader = fastrec.Reader(self.compressed, schema, shuffle="blocks")
        reader.set_epoch(epoch)
        stream = reader.bucket("tokens", max_tokens=24)
        with pytest.raises(TypeError, match="no length"):
            len(fastrec.torch.Dataset(stream))
        return ids(stream)

    def reader(self, schema=IDS, **options):
        return fastrec.Reader(self.data, schema, batch_size=8, shuffle=True, **options)


@pytest.fixture(scope="module")
def under(tmp_path_factory):
    made = functools.cache(lambda ranks: Runs(tmp_path_factory.mktemp("trainers"), ranks))

    def runs(ranks):
        assert made(ranks).codes == [0] * ranks
        return made(ranks)

    return runs


def in_epochs(steps):
    return [list(itertools.chain(*steps[first : first + 6])) for first in range(0, len(steps), 6)]


@pytest.mark.parametrize(
    ("ranks", "name"),
    [
        *itertools.product([1, 2], ["lightning", "trainer batches", "accelerate", "prepared"]),
        *itertools.product(
            [1, 2], ["lightning workers", "lightning plain workers", "accelerate recipe"]
        ),
        *[(1, f"lightning {how}") for how in ("accumulating", "max_steps", "stopped", "bare")],
        *[(1, "lightning plain reloading"), (1, "lightning own dataset"), (2, "lightning sharded")],
        *[(1, f"lightning {how}") for how in ("reloading", "sanity check", "plain", "stateful")],
    ],
)
def test_the_model_sees_the_readers_three_epochs(under, ranks, name):
    assert under(ranks).steps(name) == ids(under(ranks).reader(epochs=3))


@pytest.mark.parametrize(
    ("ranks", "name", "place"),
    [
        *itertools.product(
            [1, 2], ["lightning"], ["batch 1.1", "batch 1.5", "validation 1", "epoch 1"]
        ),
        *itertools.product(
            [1], ["lightning max_steps"], ["batch 1.1", "batch 1.5", "validation 1", "epoch 1"]
        ),
        *itertools.product([1, 2], ["lightning mix"], ["batch 0.3"]),
        *itertools.product([1, 2], ["lightning workers"], ["batch 1.3", "epoch 1"]),
        *itertools.product([1, 2], ["lightning plain workers"], ["batch 1.1"]),
        *itertools.product([1], ["lightning plain"], ["batch 0.1", "epoch 1"]),
        *itertools.product([1], ["lightning stateful"], ["batch 1.5", "epoch 1"]),
        *itertools.product([1], ["lightning bare"], ["batch 1.1", "epoch 1"]),
        (1, "lightning stateful mix", "batch 0.3"),
        (1, "lightning mix by epochs", "epoch 1"),
        *itertools.product([1], ["lightning limited"], ["batch 1.2", "epoch 1"]),
        *itertools.product(
            [1], ["lightning buckets", "lightning stretches"], ["batch 1.1", "epoch 1"]
        ),
        *itertools.product([1], ["lightning accumulating", "lightning stateful"], ["batch 1.1"]),
        *itertools.product(
            [1, 2], ["trainer", "trainer batches", "accelerate"], ["mid-epoch", "an epoch's end"]
        ),
        (1, "lightning buckets", "last batch 0"),
        (1, "lightning peeking", "batch 1.1"),
        (1, "lightning after a loop", "batch 0.3"),
        (1, "trainer mix", "mid-epoch"),
    ],
)
def test_a_resume_goes_on_exactly(under, ranks, name, place):
    runs, resumed = under(ranks), f"{name}, from {place}"
    rest = runs.steps(name)[runs.results[0][resumed]["before"] :]
    assert rest and runs.steps(resumed) == rest


@both
def test_trainer_gives_each_record_once_an_epoch_in_a_new_order(under, ranks):
    epochs = [tuple(n for n, _ in epoch) for epoch in in_epochs(under(ranks).steps("trainer"))]
    assert [sorted(epoch) for epoch in epochs] == [list(range(48))] * 3
    assert len(set(epochs)) == 3


@both
@pytest.mark.parametrize("name", ["trainer", "lightning crops"])
def test_a_map_datasets_crops_follow_the_trainers_epoch(under, ranks, name):
    crops = {"image": fastrec.Image(size=(4, 4), crop=fastrec.RandomResizedCrop())}
    reader, expected = under(ranks).reader(crops), []
    for epoch in range(3):
        reader.set_epoch(epoch)
        expected.append(dict(enumerate(reader.gather(range(48))["image"].sum((1, 2, 3)).tolist())))
    assert expected[0] != expected[1] != expected[2]
    assert list(map(dict, in_epochs(under(ranks).steps(name)))) == expected


@pytest.mark.parametrize(
    ("ranks", "name"),
    [(1, "lightning mix"), (2, "lightning mix"), (1, "lightning stretches"), (1, "trainer mix")],
)
def test_a_mix_goes_on_and_on(under, ranks, name):
    mixed = fastrec.mix(under(ranks).reader().split(0.5, 0.5), [2, 1])
    assert under(ranks).steps(name) == ids(itertools.islice(mixed, 18))


def test_lightning_gets_all_of_a_stream_with_no_length(under):
    runs = under(1)
    assert runs.steps("lightning buckets") == runs.buckets(0) + runs.buckets(1) + runs.buckets(2)


def test_epochs_that_lightning_cuts_short_have_new_orders(under):
    steps = ids(under(1).reader(epochs=3))
    assert under(1).steps("lightning limited") == steps[:3] + steps[6:9] + steps[12:15]


def test_lightning_predicts(under):
    assert under(1).steps("lightning predict") == ids(under(1).reader())


@pytest.mark.parametrize(
    ("ranks", "name", "first"),
    [
        *itertools.product([1, 2], ["lightning sought", "prepared sought"], [6]),
        *itertools.product([1, 2], ["prepared at epoch 2"], [12]),
    ],
)
def test_training_starts_where_the_user_said(under, ranks, name, first):
    assert under(ranks).steps(name) == ids(under(ranks).reader(epochs=3))[first:]


@pytest.mark.parametrize(
    ("ranks", "name", "words"),
    [
        (2, "lightning own dataset", ["2 processes", "shard=(rank, world_size)"]),
        (1, "lightning own dataset, from epoch 1", ["Lightning has resumed", "torch.DataLoader"]),
        (1, "lightning other steps", ["epoch of 6 steps", "an epoch's end"]),
        (1, "lightning stateful workers", ["Lightning", "fastrec.torch.DataLoader"]),
        (1, "trainer batched again", ["Trainer", "whole batches", "MapDataset"]),
        *itertools.product(
            [1, 2], ["evaluating 8 batches at once"], [["per_device_eval_batch_size"]]
        ),
        (1, "trainer sought too", ["Trainer skips 4 batches", "Do not also seek"]),
        (2, "prepared stateful", ["Accelerate", "use_stateful_dataloader", "out of prepare"]),
        (2, "trainer sharded", ["ValueError", "Trainer", "Leave shard= out"]),
        (2, "prepared sharded", ["ValueError", "Accelerate", "1 in 2", "out of prepare"]),
        (2, "prepared own shard", ["Accelerate", "Leave shard= out"]),
        (2, "prepared undispatched", ["ValueError", "Accelerate", "out of prepare"]),
        (2, "prepared ragged", ["TypeError", "Accelerate", "Ragged", "tokens", "out of prepare"]),
        *itertools.product(
            [1, 2], ["prepared bytes"], [["TypeError", "Accelerate", "bytes", "image"]]
        ),
        *itertools.product([1, 2], ["prepared sparse"], [["TypeError", "Accelerate", "Sparse"]]),
    ],
)
def test_every_rank_is_told_the_trainer_and_the_cure(under, ranks, name, words):
    for complaint in under(ranks).complaints(name):
        assert [word for word in words if word not in complaint] == [], complaint


@both
@pytest.mark.parametrize("step", [2, 5])
def test_a_registered_reader_has_no_state_while_accelerate_reads_ahead(under, ranks, step):
    assert (
        "RuntimeError: Accelerate reads ahead"
        in under(ranks).complaints(f"registered, step {step}")[0]
    )


@both
def test_a_prepared_loader_that_stops_early_has_a_new_order_each_time(under, ranks):
    steps = ids(under(ranks).reader(epochs=3))
    assert under(ranks).steps("prepared and cut") == steps[:3] + steps[6:9] + steps[12:15]


@both
def test_trainer_evaluates_every_record(under, ranks):
    for name in "evaluating", "evaluating batches":
        assert sorted(itertools.chain(*under(ranks).steps(name))) == list(range(48))


@both
def test_the_manuals_recipes_give_each_record_once_an_epoch(under, ranks):
    runs = under(ranks)
    assert runs.steps("lightning recipe") == ids(runs.reader(epochs=3))
    epochs = in_epochs(runs.steps("trainer recipe"))  # The last is that of `evaluate`.
    assert list(map(sorted, epochs)) == [list(range(48))] * 4


@both
def test_a_registered_reader_is_right_at_an_epochs_end(under, ranks):
    assert under(ranks).complaints("registered, step 6") == [""] * ranks


def test_one_process_can_prepare_a_ragged(under):
    assert under(1).steps("prepared ragged") == ids(under(1).reader())


@both
def test_a_dataset_of_the_users_may_take_the_batches_apart(under, ranks):
    assert under(ranks).steps("prepared rows") == ids(under(ranks).reader())
