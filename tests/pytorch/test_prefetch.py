"""fastrec.torch.prefetch."""

import threading
from itertools import islice

import pytest
import torch
from support import IDS, example, flat, ids, numbered, strings, write
from support.loaders import needs_cuda

import fastrec
from fastrec import Raw, Reader
from fastrec.torch import prefetch


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_prefetch_keeps_the_readers_place(make_reader, device):
    plain, reader = make_reader(), make_reader()
    batches = prefetch(reader, device)
    for _ in range(2):
        for expected, found in zip(plain, batches, strict=True):
            assert found["id"].device.type == found["tokens"].values.device.type == device
            assert found["tokens"].tolist() == expected["tokens"].tolist()
            assert reader.state_dict() == plain.state_dict()
    assert next(batches)["id"].tolist() + flat(batches) == flat(plain)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_expanded_and_sparse_tensors_from_a_map(make_reader, device):
    def forms(batch):
        numbers = torch.from_numpy(batch["id"])
        return numbers.expand(3, -1), numbers.to_sparse(), numbers[None].to_sparse_csr()

    found = list(prefetch(make_reader().map(forms), device))
    for numbers, (expanded, coo, csr) in zip(ids(make_reader()), found, strict=True):
        assert {expanded.device.type, coo.device.type, csr.device.type} == {device}
        assert expanded.tolist() == [numbers] * 3
        assert coo.to_dense().tolist() == csr.to_dense()[0].tolist() == numbers


def test_prefetch_delivers_the_batches_before_an_error(path):
    path.write_bytes(write(path, numbered(0, 10)).read_bytes()[:-1])
    seen = []
    with pytest.raises(fastrec.DamageError):
        seen.extend(iter(prefetch(Reader(path, IDS, batch_size=3), "cpu")))
    assert flat(seen) == list(range(9))


@needs_cuda
def test_prefetched_memory_is_not_reused_while_the_gpu_lags(path):
    write(path, [example(x=strings(bytes([n]) * 2**20)) for n in range(200)])
    sums = []
    for batch in prefetch(Reader(path, {"x": Raw("uint8", 2**20)}, batch_size=4), "cuda"):
        torch.cuda._sleep(20_000_000)
        sums.append(batch["x"].sum(dim=1))
    assert (torch.cat(sums) // 2**20).tolist() == list(range(200))


def test_prefetch_follows_a_seek_after_a_peek(make_reader):
    reader = make_reader()
    batches = prefetch(reader, "cpu")
    next(batches)
    reader.seek(9)
    assert ids(batches) == ids(make_reader())[9:]


def test_a_peek_from_inside_a_prefetched_loop_over_a_map(make_reader):
    stream = make_reader().map(lambda batch: (batch["id"], {"tokens": batch["tokens"]}))
    batches = iter(prefetch(stream, "cpu"))
    for step, (numbers, more) in enumerate(islice(batches, 10), 1):
        assert torch.is_tensor(numbers) and torch.is_tensor(more["tokens"].values)
        if step == 10:
            next(iter(stream))
        assert stream.state_dict()["position"] == batches.state_dict()["position"] == 4 * step


@needs_cuda
@pytest.mark.parametrize("indexed", [False, True])
def test_the_prefetch_thread_is_on_the_callers_device(make_reader, monkeypatch, indexed):
    last, chosen, pinned_on = torch.cuda.device_count() - 1, [], set()
    set_device, pin_memory = torch.cuda.set_device, torch.Tensor.pin_memory

    def choose(device):
        chosen.append((threading.get_ident(), device))
        set_device(device)

    def pin(tensor):
        pinned_on.add((threading.get_ident(), torch.cuda.current_device()))
        return pin_memory(tensor)

    monkeypatch.setattr(torch.cuda, "set_device", choose)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    with torch.cuda.device(0 if indexed else last):
        batches = prefetch(make_reader(), f"cuda:{last}" if indexed else "cuda")
    assert {batch["id"].device.index for batch in batches} == {last}
    [(thread, device)] = pinned_on
    assert thread != threading.get_ident() and device == last
    assert (thread, torch.device("cuda", last)) in chosen  # With one GPU, only this can fail.
