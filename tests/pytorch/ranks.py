"""Trains on two ranks, and goes on with three: `ranks.py FOLDER`. test_ranks.py judges it.

The imports take longer than the training, so the ranks are forked from one process.
"""

import itertools
import json
import sys
from pathlib import Path

import torch
import torch._dynamo  # An optimizer would load it in each rank.

import fastrec.torch

FOLDER = Path(sys.argv[1])


def train_on_records(rank, ranks):
    schema = {"id": fastrec.Fixed("int64")}
    options = {"batch_size": 4, "shuffle": True, "shard": (rank, ranks)}
    reader = fastrec.Reader(FOLDER / "records", schema, **options)
    if ranks == 3:
        reader.load_state_dict(json.loads((FOLDER / "state").read_text()))
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer, seen = torch.optim.SGD(model.parameters(), 1e-3), []
    loader = torch.utils.data.DataLoader(fastrec.torch.Dataset(reader), batch_size=None)
    for batch in itertools.islice(loader, 5 if ranks == 2 else None):
        model(batch["id"].float()[:, None]).mean().backward()
        optimizer.step()
        seen += batch["id"].tolist()
    if (rank, ranks) == (1, 2):
        (FOLDER / "state").write_text(json.dumps(reader.state_dict()))
    return {"seen": seen, "weight": model.module.weight.item()}


def train_on_a_packed_mix(rank, ranks):
    options = {"batch_size": 6 // ranks, "shuffle": True, "seed": 5, "shard": (rank, ranks)}
    reader = fastrec.Reader(FOLDER / "documents", {"tokens": fastrec.VarLen("int64")}, **options)
    parts = reader.split(0.75, 0.25, by="position")
    stream = fastrec.mix([part.pack(12) for part in parts], [2, 1])
    weight, seen = torch.ones(12, requires_grad=True), []
    if ranks == 3:
        state, weight = torch.load(FOLDER / "checkpoint")
        stream.load_state_dict(state)
    for batch in itertools.islice(fastrec.torch.prefetch(stream, "cpu"), 6):
        (batch["tokens_positions"] * weight).square().sum().backward()
        torch.distributed.all_reduce(weight.grad)
        weight = (weight - 1e-4 * weight.grad).detach().requires_grad_()
        seen.append(batch["tokens"].tolist())
    if (rank, ranks) == (1, 2):
        torch.save((stream.state_dict(), weight), FOLDER / "checkpoint")
    return {"seen": seen, "weight": weight.tolist()}


def run(rank, ranks):
    meeting = f"file://{FOLDER}/meet-{ranks}"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
    results = {"records": train_on_records(rank, ranks), "mix": train_on_a_packed_mix(rank, ranks)}
    (FOLDER / f"results-{ranks}-{rank}").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    for ranks in (2, 3):
        torch.multiprocessing.start_processes(run, (ranks,), ranks, start_method="fork")
