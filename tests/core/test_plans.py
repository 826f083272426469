"""What selections, packs, buckets and mixes all promise, over random data and options."""

import copy
import importlib.util
import json
import pickle
import random
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
from support import IDS
from support.documents import PLACES, TOKENS, segments_of, tokens_of, write_documents

import fastrec

KINDS = ["select", "pack", "pack whole", "bucket", "bucket by tokens"]
ROW = 24


class Case:
    def __init__(self, folder, kind, seed, first=0):
        self.kind, self.random = kind, random.Random(f"{kind} {seed}")
        draw = self.random.choice
        longest = draw([3, ROW]) if kind != "pack" else draw([3, ROW, 5 * ROW])
        self.lengths = [
            self.random.randint(0, longest) for _ in range(draw([12, 40, 40, 200, 700]))
        ]
        self.lengths[0] = longest
        compression = draw(["none", "none", "gzip"])
        self.paths = write_documents(folder, self.lengths, draw([1, 3, 20]), compression, first)
        shuffle = draw([False, "blocks", True if compression == "none" else "blocks"])
        self.elastic = compression == "none" and shuffle != "blocks"
        self.options = {"shuffle": shuffle, "seed": seed, "batch_size": draw([2, 3, 16])}
        self.options["shuffle_buffer_bytes"] = draw([2000, 20000, 1 << 20])
        count = len(self.lengths)
        self.chosen = draw([None, [0, *sorted(self.random.choices(range(count), k=count))]])
        self.chosen = self.chosen or (range(0, count, 2) if kind == "select" else None)
        numbers = sorted(self.chosen or range(count))
        self.documents = [(first + n, self.lengths[n]) for n in numbers]

    def stream(self, **changes):
        schema = TOKENS if "pack" in self.kind else TOKENS | IDS
        threads = self.random.choice([1, 2, 5])
        reader = fastrec.Reader(self.paths, schema, threads=threads, **self.options | changes)
        reader = reader.select(self.chosen) if self.chosen else reader
        if "pack" in self.kind:
            return reader.pack(ROW, split=self.kind == "pack")
        if "bucket" in self.kind:
            return reader.bucket("tokens", max_tokens=3 * ROW if "tokens" in self.kind else None)
        return reader

    def rows(self, batch):
        """Each as a tuple of tokens, or of one id."""
        if "pack" not in self.kind:
            if "by tokens" in self.kind:
                assert len(batch["id"]) * batch["tokens"].lengths().max() <= 3 * ROW
            assert all(
                row[:1] in ([], [n * PLACES + 1])
                for n, row in zip(batch["id"], batch["tokens"].tolist(), strict=True)
            )
            return [(n,) for n in batch["id"].tolist()]
        rows = segments_of(batch)
        for segment in chain(*rows):
            assert segment == list(range(segment[0], segment[-1] + 1))
            assert self.kind == "pack" or segment[0] % PLACES == 1
        return [tuple(chain(*row)) for row in rows]

    def items(self):
        """Of an epoch."""
        if "pack" in self.kind:
            return Counter(chain(*(tokens_of(*document) for document in self.documents)))
        return Counter(number for number, _ in self.documents)

    def steps(self, streams, limit=None):
        """For each, the rows of all ranks in turn. Ranks must have equal steps."""
        ranks = [[self.rows(batch) for batch in islice(stream, limit)] for stream in streams]
        assert all(map(all, ranks))
        return [list(chain(*step)) for step in zip(*ranks, strict=True)]


@pytest.fixture(autouse=True)
def short_plans(monkeypatch):
    monkeypatch.setattr("fastrec._stream.planned.PLAN_RECORDS", (7, 50, 400))


def on_ranks(make, ranks, state=None, **options):
    streams = [make(shard=(rank, ranks), **options) for rank in range(ranks)]
    for stream in streams if state else ():
        stream.load_state_dict(json.loads(json.dumps(state)))
    return streams


def in_workers(stream):
    pytest.importorskip("torch")
    # As bytes, the arrays pass through PyTorch unchanged.
    return map(pickle.loads, fastrec.torch.DataLoader(stream.map(pickle.dumps), num_workers=3))


def filled(steps):
    return [row for row in chain(*steps) if row]


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("kind", KINDS)
def test_each_once_in_equal_steps_and_the_same_after_a_resume(tmp_path, kind, seed):
    case = Case(tmp_path, kind, seed)
    ranks = case.random.choice([1, 2, 3])
    streams = on_ranks(case.stream, ranks)
    epochs = []
    for _ in range(2):
        expected = streams[0].steps_per_epoch
        epochs.append(case.steps(streams))
        assert len(epochs[-1]) == expected
        assert Counter(chain(*chain(*epochs[-1]))) == case.items()
    assert sum(stream.stats.records for stream in streams) == len(case.documents)
    if not case.chosen and case.elastic:
        assert sum(s.stats.bytes for s in streams) == sum(
            path.stat().st_size for path in case.paths
        )
    if not case.options["shuffle"] or len(case.documents) > 100:
        assert (epochs[0] != epochs[1]) == bool(case.options["shuffle"])

    stop = case.random.randrange(len(epochs[1]))
    stream = streams[-1]
    stream.set_epoch(1)
    batches = iter(stream)
    assert len(list(islice(batches, stop))) == stop
    state, rest = batches.state_dict(), epochs[1][stop:]
    assert len(json.dumps(state)) < 1000
    assert case.steps(on_ranks(case.stream, ranks, state)) == rest
    for stream in streams:
        stream.seek(len(epochs[0]) + stop)
    assert case.steps(pickle.loads(pickle.dumps(streams))) == rest
    if case.elastic:
        size = {} if kind == "bucket" else {"batch_size": 5}
        others = min(case.random.choice([1, 2, 4]), len(filled(rest)) // 2 + 1)
        try:
            resumed = case.steps(on_ranks(case.stream, others, state, **size))
        except ValueError as error:  # Buckets of single records that do not go round.
            assert "drop_remainder=True" in str(error) and kind == "bucket by tokens"
        else:
            assert filled(resumed) == filled(rest)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_workers_share_the_steps_of_several_epochs(tmp_path, kind, seed):
    case = Case(tmp_path, kind, seed)
    stream = case.stream(epochs=3, shard=(1, 2), drop_remainder=seed % 2 == 0)
    assert case.steps([in_workers(copy.copy(stream))]) == case.steps([stream])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_mix_keeps_its_proportions_and_each_sources_epochs(tmp_path, kind, seed):
    draw = random.Random(seed)
    cases = [Case(tmp_path, kind, 10 * seed + n, 10_000 * n) for n in range(draw.choice([1, 3, 5]))]
    weights = [draw.choice([1, 1, 0.37, 6]) for _ in cases]
    ranks, size = draw.choice([1, 2, 3]), draw.choice([1, 4, 16])

    def make(batch_size=size, **options):
        streams = [case.stream(batch_size=batch_size, **options) for case in cases]
        return fastrec.mix(streams, weights, source="source")

    def read(streams, steps):
        """The source and the items of each row, in the order that all ranks share."""
        each = [list(islice(stream, steps)) for stream in streams]
        return [
            row
            for batch in chain(*zip(*each, strict=True))
            for row in zip(batch["source"].tolist(), cases[0].rows(batch), strict=True)
        ]

    # A source of a few rows goes through very many epochs, each of which starts threads.
    total = 96 if any(case.stream(batch_size=1).steps_per_epoch < 10 for case in cases) else 480
    steps = total // size // ranks
    rows = read(on_ranks(make, ranks), steps)
    assert len(rows) == total
    for number, case in enumerate(cases):
        counts = np.cumsum([source == number for source, _ in rows])
        share = weights[number] / sum(weights) * np.arange(1, total + 1)
        assert np.abs(counts - share).max() <= len(cases) / 2
        items = [item for source, row in rows if source == number for item in row]
        epoch = case.items()
        for first in range(0, len(items), epoch.total()):
            found = Counter(items[first : first + epoch.total()])
            assert found == epoch or (found < epoch and first + epoch.total() > len(items))

    stop = draw.randrange(steps)
    batches = iter(make(shard=(0, ranks)))
    assert len(list(islice(batches, stop))) == stop
    state, rest = batches.state_dict(), rows[stop * size * ranks :]
    assert len(json.dumps(state)) < 1000 * len(cases)
    assert read(on_ranks(make, ranks, state), steps - stop) == rest
    sought = on_ranks(make, ranks)
    for stream in sought:
        stream.seek(stop)
        assert stream.state_dict() == state
    assert read(pickle.loads(pickle.dumps(sought)), steps - stop) == rest
    if all(case.elastic for case in cases):
        assert read(on_ranks(make, 4, state, batch_size=3), total // 12)[: len(rest)] == rest
    if seed < 3 and importlib.util.find_spec("torch"):
        sought[0].seek(0)
        for step, batch in enumerate(islice(in_workers(sought[0]), steps)):
            assert cases[0].rows(batch) == [row for _, row in rows[step * size * ranks :][:size]]
