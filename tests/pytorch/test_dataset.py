"""fastrec.torch.Dataset, in loaders that are not ours."""

import copy
import itertools
import pickle
from itertools import islice

import pytest
import torch
from support import example, ids, ints, strings, write
from support.documents import KINDS, as_lists, some_documents, stream_of_kind
from support.loaders import loader, needs_cuda
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from fastrec import Fixed, Raw, Reader, VarLen
from fastrec.torch import Dataset, prefetch


def test_tensors_share_the_batchs_memory(path):
    write(path, [example(x=strings(b"\x80\x3f"), n=ints(1, 2))])
    schema = {"x": Raw("bfloat16", ()), "s": Fixed("bytes", key="x"), "n": VarLen("int64")}
    [batch] = loader(Reader(path, schema), 0)
    assert batch["x"].dtype == torch.bfloat16 and batch["x"].item() == 1
    assert batch["s"].tolist() == [b"\x80\x3f"] and torch.equal(batch["n"][0], torch.tensor([1, 2]))
    assert not batch["n"].values.untyped_storage().resizable()  # The memory is not PyTorch's own.


@pytest.mark.parametrize(
    ("workers", "context", "persistent", "options"),
    [
        (0, None, False, {}),
        (1, "fork", False, {}),
        (3, "fork", False, {"epochs": 2}),
        (3, "fork", True, {"compression": "gzip", "epochs": 2}),
        (2, "fork", True, {"shuffle": False, "shard": (1, 2)}),
        (4, "fork", False, {"batch_size": 30}),
        (2, "spawn", True, {}),
        (1, "spawn", False, {}),
    ],
)
def test_the_same_batches_with_any_workers(make_reader, workers, context, persistent, options):
    plain, reader = make_reader(**options), make_reader(**options)
    batches = loader(
        reader, workers, multiprocessing_context=context, persistent_workers=persistent
    )
    for _ in range(2):
        torch.manual_seed(0)
        expected, found = list(plain), list(batches)
        assert ids(found) == ids(expected) and len(batches) == len(found)
        assert found[-1]["tokens"].tolist() == expected[-1]["tokens"].tolist()
    assert reader.state_dict() == plain.state_dict()
    if context != "spawn":
        for each in (plain, reader):
            each.seek(1)
        assert ids(batches) == ids(plain)


def test_workers_divide_the_work_and_the_threads(make_reader):
    class Telling(Dataset):
        def __iter__(self):
            batches = super().__iter__()
            next(batches)
            threads = batches._started[0]._items._options.threads
            list(batches)
            yield self.reader.stats.records, threads

    found = list(DataLoader(Telling(make_reader(threads=6)), batch_size=None, num_workers=3))
    assert found == [[16, 2], [15, 2], [12, 2]]


def test_a_peek_through_workers_moves_nothing(make_reader):
    reader = make_reader(batch_size=1)
    batches = loader(reader, 2, persistent_workers=True)
    peek = ids(islice(batches, 1))
    with pytest.raises(RuntimeError, match="seek"):
        reader.state_dict()
    assert ids(batches)[:1] == peek


@pytest.mark.parametrize(("workers", "compression"), [(0, "none"), (2, "none"), (3, "gzip")])
def test_resume_through_a_stateful_dataloader(make_reader, workers, compression):
    def new():
        return loader(make_reader(compression, batch_size=9), workers, StatefulDataLoader)

    original, expected, states = new(), [], []
    for _ in range(3):
        for batch in original:
            expected.append(batch["id"].tolist())
            states.append((len(expected), copy.deepcopy(original.state_dict())))
        states.append((len(expected), copy.deepcopy(original.state_dict())))
    for done, state in states[5:12]:
        resumed = new()
        resumed.load_state_dict(state)
        assert ids(islice(itertools.chain(resumed, resumed), 15 - done))[:5] == expected[done:][:5]


@needs_cuda
def test_a_dataloader_pins_raggeds(make_reader):
    batch = next(iter(loader(make_reader(), 2, pin_memory=True)))
    assert batch["id"].is_pinned() and batch["tokens"].values.is_pinned()
    assert batch["tokens"].to("cuda").row_splits.is_cuda


def flipped_and_noisy(batch, rng):
    return {"id": batch["id"][::-1]}, [batch["tokens"], rng.random(2)]


@pytest.mark.parametrize(("workers", "context"), [(0, None), (3, "fork")])
def test_a_mapped_stream_resumes_through_a_stateful_dataloader(make_reader, workers, context):
    def new():
        stream = make_reader().random_map(flipped_and_noisy)
        return loader(stream, workers, StatefulDataLoader, multiprocessing_context=context)

    def values(batches):
        return [(a["id"].tolist(), b.tolist(), noise.tolist()) for a, (b, noise) in batches]

    original, resumed = new(), new()
    seen = values(islice(original, 4))
    resumed.load_state_dict(original.state_dict())
    assert seen + values(resumed) == values(make_reader().random_map(flipped_and_noisy))


@pytest.mark.parametrize("kind", KINDS)
def test_planned_streams_with_workers_and_a_resume(tmp_path, kind):
    paths = some_documents(tmp_path, "gzip" if "pack" in kind else "none")
    expected = as_lists(stream_of_kind(kind, paths))
    assert as_lists(prefetch(stream_of_kind(kind, paths), "cpu")) == expected
    first, second = (loader(stream_of_kind(kind, paths), 2, StatefulDataLoader) for _ in range(2))
    found = as_lists(first, 3)
    second.load_state_dict(first.state_dict())
    assert found + as_lists(second, 27) == expected


def test_a_ragged_of_tensors_picks_and_pads(make_reader):
    ragged = next(iter(loader(make_reader(shuffle=False), 0)))["tokens"]
    picked = ragged[torch.tensor([2, 0])]
    assert torch.equal(picked.lengths(), torch.tensor([2, 0]))
    assert torch.equal(picked.to_padded(-1), torch.tensor([[2, 2], [-1, -1]]))
    assert ragged[ragged.lengths() > 1].tolist() == ragged[2:].tolist() == [[2, 2], [3, 3, 3]]


def test_pickles_keep_their_public_names(make_reader):
    dataset = Dataset(make_reader())
    pickled = pickle.dumps((dataset, next(iter(dataset))["tokens"]), protocol=0)
    assert b"fastrec.torch\nDataset" in pickled and b"fastrec.torch\n_TensorRagged" in pickled
    assert ids(pickle.loads(pickled)[0]) == ids(make_reader())
