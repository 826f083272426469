"""Two ranks that agree, and two that do not: `agreeing.py FOLDER`. test_ranks.py judges it."""

import gc
import json
import os
import sys
import time
import weakref
from itertools import islice
from pathlib import Path

import torch

import fastrec.torch

FOLDER = Path(sys.argv[1])
FILES = [FOLDER / name for name in "abcd"]


class Rank:
    def __init__(self, rank, name):
        self.rank, self.name = rank, name

    def reader(self, files=FILES, **options):
        """Its output is named after the case, so that the cases have nothing in common."""
        options = {"batch_size": 2, "shuffle": True, "shard": (self.rank, 2)} | options
        return fastrec.Reader(files, {self.name: fastrec.Fixed("int64", key="id")}, **options)

    def train(self, stream, steps=None):
        """In step with the other rank. A refusal ends both."""
        batches, seen = (batch for _ in [0] for batch in islice(stream, steps)), []
        while True:
            try:
                batch, error = next(batches, None), None
            except ValueError as caught:
                batch, error = None, caught
            errors = [None, None]
            torch.distributed.all_gather_object(errors, error)
            if error := error or errors[0] or errors[1]:
                raise error
            if batch is None:
                return seen
            seen += batch[self.name].tolist()

    def alone(self, stream, steps=None):
        list(islice(stream, steps if self.rank == 0 else 0))
        torch.distributed.barrier()
        return stream

    def in_epoch(self, stream, epoch):
        stream.set_epoch(epoch)
        return stream


def far_ahead(r):
    reader, signal = r.reader(), FOLDER / "ahead"
    while r.rank == 1 and not signal.exists():
        time.sleep(0.01)
    for _ in range(5):
        list(reader)
    signal.touch()
    return r.train(reader)


def short_epochs(r):
    reader = r.reader()
    return [r.train(reader, steps) for steps in (3, 5, 3, None)][-1]


def another_alone(r):
    r.alone(r.reader(FILES[:1] if r.rank == 0 else FILES, shuffle=False))
    return r.train(r.reader())


def rolled_back(r):
    reader = r.reader()
    state, _ = reader.state_dict(), r.train(reader)
    if r.rank == 0:
        reader.load_state_dict(state)
    return r.train(reader)


def counted_together(r):
    """With no cache in common. Gives the count, and the bytes that this rank has read for it."""
    os.environ["FASTREC_CACHE_DIR"] = str(FOLDER / f"cache-{r.rank}")
    reader, read_before = r.reader(FOLDER / "large"), bytes_read()
    torch.distributed.barrier()
    counted = reader.num_records, bytes_read() - read_before
    torch.distributed.barrier()
    return counted


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1]) if sys.platform == "linux" else 0


CASES = {
    "counted together": counted_together,
    "agree": lambda r: r.train(r.reader()),
    "a peek alone": lambda r: r.train(r.alone(r.reader(), 1)),
    "a scan alone": lambda r: r.alone((reader := r.reader()).scan()) and r.train(reader),
    "alone, then set_epoch": lambda r: r.train(r.in_epoch(r.alone(r.reader(), 3), 0)),
    "alone, unshuffled": lambda r: r.train(r.alone(r.reader(shuffle=False))),
    "far ahead": far_ahead,
    "short epochs": short_epochs,
    "another reader alone": another_alone,
    "no shard": lambda r: r.train(fastrec.torch.DataLoader(r.reader(shard=None))),
    "seeds": lambda r: r.train(r.reader(seed=42 + r.rank)),
    "orders": lambda r: r.train(r.reader(FILES[:: 1 - 2 * r.rank])),
    "a file more": lambda r: r.train(r.reader(FILES[r.rank :])),
    "own files": lambda r: r.train(r.reader(FILES[r.rank :: 2])),
    "splits": lambda r: r.train(r.reader().split(0.9, 0.1, seed=r.rank)[0]),
    "epochs": lambda r: r.train(r.in_epoch(r.reader(), r.rank)),
    "rolled back": rolled_back,
    "seeds after a peek": lambda r: next(iter(r.reader())) and r.train(r.reader(seed=r.rank)),
    "seeds after an epoch": lambda r: r.train(r.reader()) and r.train(r.reader(seed=r.rank)),
    "same rank": lambda r: r.train(r.reader(shard=(0, 2))),
    "a look alone": lambda r: r.train(r.alone(r.reader(), 3)),
    "a pass alone": lambda r: r.train(r.alone(r.reader())),
}


def run(rank):
    torch.distributed.init_process_group("gloo", f"file://{FOLDER}/meet", rank=rank, world_size=2)
    results = {}
    for name, case in CASES.items():
        try:
            results[name] = case(Rank(rank, name))
        except ValueError as error:
            results[name] = str(error)
    batches = iter(Rank(rank, "id").reader())
    first, group = next(batches), weakref.ref(torch.distributed.group.WORLD)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    gc.collect()
    results["group is gone"] = group() is None
    results["outlives the group"] = [n for b in (first, *batches) for n in b["id"].tolist()]
    (FOLDER / f"results-{rank}").write_text(json.dumps(results))


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
