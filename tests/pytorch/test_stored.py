"""The states of a StatefulDataLoader that release c10399a has stored."""

import pickle

import pytest
from support.stored import cases, open_stream, rows_of
from torchdata.stateful_dataloader import StatefulDataLoader

import fastrec


@pytest.mark.parametrize("case", cases("loaders"), ids=lambda c: f"{c['kind']}-{c['workers']}")
def test_a_loaders_state_gives_what_was_left(case):
    dataset = fastrec.torch.Dataset(open_stream(case["kind"], case["way"], (1, 2)))
    loader = StatefulDataLoader(dataset, batch_size=None, num_workers=case["workers"])
    loader.load_state_dict(pickle.loads(bytes.fromhex(case["state"])))
    assert rows_of(loader) == case["rest"]
