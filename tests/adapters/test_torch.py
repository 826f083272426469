import copy
import itertools
import json
import subprocess
import sys
from itertools import islice

import pytest
import torch
from support import (
    IDS,
    example,
    flat,
    ids,
    ints,
    numbered,
    run_python,
    strings,
    write,
    write_shards,
)
from support.documents import KINDS, as_lists, some_documents, stream_of_kind
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import fastrec
from fastrec import Fixed, Raw, Reader, VarLen
from fastrec.torch import Dataset, prefetch

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SCHEMA = {**IDS, "tokens": VarLen("int64")}


@pytest.fixture
def make_reader(tmp_path):
    def make(compression="none", **options):
        folder = tmp_path / compression
        if not folder.exists():
            write_shards(folder, [20, 0, 23], compression)
        shuffle = True if compression == "none" else "blocks"
        return Reader(folder, SCHEMA, **{"batch_size": 4, "shuffle": shuffle} | options)

    return make


def loader(reader, workers, kind=DataLoader, **options):
    return kind(Dataset(reader), batch_size=None, num_workers=workers, **options)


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
        (2, "spawn", False, {}),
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
    peek = ids(islice(batches, 2))
    with pytest.raises(RuntimeError, match="seek"):
        reader.state_dict()
    assert ids(batches)[:2] == peek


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


@needs_cuda
def test_a_dataloader_pins_raggeds(make_reader):
    batch = next(iter(loader(make_reader(), 2, pin_memory=True)))
    assert batch["id"].is_pinned() and batch["tokens"].values.is_pinned()
    assert batch["tokens"].to("cuda").row_splits.is_cuda


RANK = """
import itertools, json, pathlib, sys, warnings, torch, fastrec
folder, rank, ranks = pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
torch.distributed.init_process_group("gloo", f"file://{folder}/meet-{ranks}", rank=rank, world_size=ranks)
schema = {"id": fastrec.Fixed("int64")}
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    fastrec.torch.Dataset(fastrec.Reader(folder / "data", schema))
reader = fastrec.Reader(folder / "data", schema, batch_size=4, shuffle=True, shard=(rank, ranks))
if ranks == 3:
    reader.load_state_dict(json.loads((folder / "state").read_text()))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer, seen = torch.optim.SGD(model.parameters(), 1e-3), []
loader = torch.utils.data.DataLoader(fastrec.torch.Dataset(reader), batch_size=None)
for batch in itertools.islice(loader, 5 if ranks == 2 else None):
    model(batch["id"].float()[:, None]).mean().backward()
    optimizer.step()
    seen += batch["id"].tolist()
if (rank, ranks) == (1, 2):
    (folder / "state").write_text(json.dumps(reader.state_dict()))
print(json.dumps([seen, model.module.weight.item(), str(warned[0].message)]))
torch.distributed.destroy_process_group()
"""


def test_two_ranks_train_stop_and_resume_as_three(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    write_shards(tmp_path / "data", [50, 9, 30])
    seen = []
    for ranks in (2, 3):
        commands = [
            [sys.executable, "-c", RANK, tmp_path, str(rank), str(ranks)] for rank in range(ranks)
        ]
        processes = [
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands
        ]
        try:
            results = [
                json.loads(p.communicate(timeout=120)[0].splitlines()[-1]) for p in processes
            ]
        finally:
            for process in processes:
                process.kill()
        assert len({weight for _, weight, _ in results}) == 1
        assert f"shard=(1, {ranks})" in results[1][2]
        seen += [n for numbers, _, _ in results for n in numbers]
    assert sorted(seen) == list(range(89))


@pytest.mark.parametrize(
    "order", itertools.permutations(["fastrec", "tensorflow", "torch"]), ids="-".join
)
def test_imports_in_any_order(path, order):
    code = f"""
        import sys, {", ".join(order)}
        reader = fastrec.Reader(sys.argv[1])
        print([len(next(iter(make(reader)))["id"]) for make in (fastrec.tf.dataset, fastrec.torch.Dataset)])
    """
    assert run_python(code, write(path, numbered(0, 5))).stdout == "[5, 5]\n"


def test_prefetch_follows_a_seek_after_a_peek(make_reader):
    reader = make_reader()
    batches = prefetch(reader, "cpu")
    next(batches)
    reader.seek(9)
    assert ids(batches) == ids(make_reader())[9:]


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


def test_a_peek_from_inside_a_prefetched_loop_over_a_map(make_reader):
    stream = make_reader().map(lambda batch: (batch["id"], {"tokens": batch["tokens"]}))
    batches = iter(prefetch(stream, "cpu"))
    for step, (numbers, more) in enumerate(islice(batches, 10), 1):
        assert torch.is_tensor(numbers) and torch.is_tensor(more["tokens"].values)
        if step == 10:
            next(iter(stream))
        assert stream.state_dict()["position"] == batches.state_dict()["position"] == 4 * step


def test_a_peek_does_not_disarm_the_guard_for_workers(make_reader):
    reader = make_reader(batch_size=1)
    batches = iter(loader(reader, 2))
    next(batches)
    next(iter(reader))
    with pytest.raises(RuntimeError, match="DataLoader"):
        reader.state_dict()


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


MIXING_RANK = """
import itertools, json, pathlib, sys, torch, fastrec
folder, rank, ranks = pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
torch.distributed.init_process_group("gloo", f"file://{folder}/meet-{ranks}", rank=rank, world_size=ranks)
options = {"batch_size": 6 // ranks, "shuffle": True, "seed": 5, "shard": (rank, ranks)}
reader = fastrec.Reader(folder / "data", {"tokens": fastrec.VarLen("int64")}, **options)
stream = fastrec.mix([part.pack(12) for part in reader.split(0.75, 0.25)], [2, 1])
weight, seen = torch.ones(12, requires_grad=True), []
if ranks == 3:
    state, weight = torch.load(folder / "checkpoint")
    stream.load_state_dict(state)
for batch in itertools.islice(fastrec.torch.prefetch(stream, "cpu"), 6):
    (batch["tokens_positions"] * weight).square().sum().backward()
    torch.distributed.all_reduce(weight.grad)
    weight = (weight - 1e-4 * weight.grad).detach().requires_grad_()
    seen.append(batch["tokens"].tolist())
if (rank, ranks) == (1, 2):
    torch.save((stream.state_dict(), weight), folder / "checkpoint")
print(json.dumps([seen, weight.tolist()]))
torch.distributed.destroy_process_group()
"""


def test_two_ranks_train_on_a_packed_mix_and_go_on_as_three(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    paths, steps = some_documents(tmp_path / "data"), []
    for ranks in (2, 3):
        command = [sys.executable, "-c", MIXING_RANK, tmp_path]
        processes = [
            subprocess.Popen([*command, str(rank), str(ranks)], stdout=subprocess.PIPE, text=True)
            for rank in range(ranks)
        ]
        try:
            outputs = [process.communicate(timeout=200)[0] for process in processes]
        finally:
            for process in processes:
                process.kill()
        seen, weights = zip(*(json.loads(out.splitlines()[-1]) for out in outputs), strict=True)
        steps += [list(itertools.chain(*step)) for step in zip(*seen, strict=True)]
    alone = as_lists(stream_of_kind("packed mix", paths, shuffle=True, batch_size=6), 12)
    assert steps == [batch["tokens"] for batch in alone]
    squares = torch.tensor([batch["tokens_positions"] for batch in alone]).square().sum(1)
    assert weights == (pytest.approx((1 - 2e-4 * squares).prod(0).tolist(), rel=1e-4),) * 3
