"""How `set_epoch` maps a trainer's epochs to passes."""

import pickle
from itertools import islice

import pytest
from support import ids, in_order_1
from support.documents import as_lists, some_documents, stream_of_kind
from support.loaders import loader
from torchdata.stateful_dataloader import StatefulDataLoader

import fastrec
from fastrec.torch import Dataset


@pytest.mark.parametrize(("workers", "epochs"), [(0, 1), (2, 1), (0, 2)])
def test_set_epoch_picks_the_pass(make_reader, workers, epochs):
    alone = make_reader(epochs=epochs)
    passes = [ids(alone) for _ in range(4)]
    batches = loader(make_reader(epochs=epochs), workers, persistent_workers=workers > 0)
    for epoch in (2, 3, 0, 0):
        batches.dataset.set_epoch(epoch)
        assert ids(batches) == passes[epoch]


@pytest.mark.parametrize("how", ["seek", "seek and map", "pickle", "load"])
def test_set_epoch_counts_on_from_the_users_position(make_reader, how):
    steps, reader = ids(make_reader(epochs=5)), make_reader()
    reader.seek(25)
    dataset = Dataset(reader.map(dict) if how == "seek and map" else reader)
    if how == "pickle":
        dataset = pickle.loads(pickle.dumps(dataset))
    elif how == "load":
        dataset = Dataset(make_reader())
        dataset.set_epoch(4)
        dataset.reader.load_state_dict(reader.state_dict())
    for epoch in (7, 0, 0):
        dataset.set_epoch(epoch)
    assert ids(islice(dataset, 2)) == steps[25:27]
    dataset.set_epoch(1)
    assert ids(dataset) == steps[33:44]


def test_set_epoch_counts_on_from_a_state_that_workers_loaded(make_reader):
    first, second = (loader(make_reader(), 2, StatefulDataLoader) for _ in range(2))
    first.dataset.set_epoch(3)
    seen = ids(islice(first, 2))
    second.load_state_dict(first.state_dict())
    for epoch in range(2):
        second.dataset.set_epoch(epoch)
        seen += ids(second)
    assert seen == ids(make_reader(epochs=5))[33:]


def test_set_epoch_on_a_mix(tmp_path):
    paths = some_documents(tmp_path)
    expected, dataset = (
        as_lists(stream_of_kind("mix", paths), 6),
        Dataset(stream_of_kind("mix", paths)),
    )
    dataset.set_epoch(3)
    assert as_lists(dataset, 6) == expected
    batches, found = fastrec.torch.DataLoader(stream_of_kind("mix", paths)), []
    for epoch in range(3):
        batches.set_epoch(epoch)
        found += as_lists(batches, 2)
        next(iter(batches))
    assert found == expected


def test_persistent_workers_finish_a_pass_of_order_1_and_then_take_the_lanes(make_reader):
    def make():
        return make_reader(shuffle="blocks")

    batches = loader(reader := make(), 2, persistent_workers=True)
    first, alone = ids(batches), in_order_1(make())
    in_order_1(reader)
    assert first != ids(batches) == ids(alone)
    assert ids(batches) == ids(alone)
