"""fastrec.torch.DataLoader."""

import gc
import json
import pickle
import sys
import weakref
from itertools import islice

import pytest
from support import IDS, example, ids, numbered, write
from support.documents import KINDS, as_lists, some_documents, stream_of_kind
from support.loaders import a_worker_raises, needs_cuda

import fastrec
from fastrec import Reader


@needs_cuda
@pytest.mark.parametrize("workers", [0, 2])
def test_our_loader_pins(make_reader, workers):
    batches = list(fastrec.torch.DataLoader(make_reader(), num_workers=workers, pin_memory=True))
    assert batches[0]["id"].is_pinned() and batches[0]["tokens"].values.is_pinned()
    assert ids(batches) == ids(make_reader())


@pytest.mark.parametrize(
    ("options", "compression"),
    [
        ({}, "none"),
        ({"num_workers": 3}, "gzip"),
        ({"num_workers": 2, "persistent_workers": True}, "none"),
        (
            {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
            "none",
        ),
    ],
)
def test_our_loader_is_where_the_stream_would_be(make_reader, options, compression):
    alone, reader = make_reader(compression), make_reader(compression)
    batches = fastrec.torch.DataLoader(reader, **options)
    assert ids(islice(batches, 1)) == ids(islice(alone, 1)) and len(batches) == 11
    states = []
    for _ in range(2):
        for expected, found in zip(alone, batches, strict=True):
            assert found["tokens"].tolist() == expected["tokens"].tolist()
            assert batches.state_dict() == reader.state_dict() == alone.state_dict()
            states.append(json.loads(json.dumps(batches.state_dict())))
    for state in (states[3], states[9], states[10]):
        for each in (alone, batches):
            each.load_state_dict(state)
        assert ids(batches) == ids(alone)


def test_a_dropped_loop_ends_at_once_though_the_stack_was_searched_for_keras(
    make_reader, monkeypatch, request
):
    monkeypatch.setitem(sys.modules, "keras", None)
    request.addfinalizer(gc.enable)
    gc.disable()
    loop = iter(fastrec.torch.DataLoader(make_reader()))
    next(loop)
    loop = weakref.ref(loop)
    assert loop() is None


@pytest.mark.parametrize("kind", KINDS)
def test_our_loader_resumes_planned_streams_with_other_workers(tmp_path, kind):
    paths = some_documents(tmp_path)
    first, second = (
        fastrec.torch.DataLoader(stream_of_kind(kind, paths), num_workers=n) for n in (2, 1)
    )
    found = as_lists(first, 3)
    second.load_state_dict(first.state_dict())
    assert found + as_lists(second, 27) == as_lists(stream_of_kind(kind, paths))


def test_our_loader_collates_in_its_workers_and_raises_in_order(path):
    write(path, [*numbered(0, 9), example()])
    seen, reader = [], Reader(path, IDS, batch_size=3)
    batches = fastrec.torch.DataLoader(reader, num_workers=2, collate_fn=lambda b: b["id"].tolist())
    with a_worker_raises(fastrec.SchemaError):
        seen.extend(iter(batches))
    assert seen == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_persistent_workers_close_a_loop_that_they_leave_for_another(make_reader):
    batches = fastrec.torch.DataLoader(make_reader(), num_workers=1, persistent_workers=True)
    first = iter(batches)
    next(first)
    assert ids(batches) == ids(make_reader())
    with pytest.raises(ValueError, match="closed"):
        next(first)


def test_our_loader_can_be_pickled_once_used(make_reader):
    batches = fastrec.torch.DataLoader(make_reader(), num_workers=1)
    list(batches)
    copied = pickle.loads(pickle.dumps(batches))
    assert ids(copied) == ids(batches) != ids(make_reader())


@pytest.mark.parametrize("option", [{"batch_size": 8}, {"shuffle": True}, {"drop_last": True}])
def test_our_loader_leaves_batching_to_the_reader(make_reader, option):
    with pytest.raises(TypeError, match=f"takes no {next(iter(option))}"):
        fastrec.torch.DataLoader(make_reader(), **option)
