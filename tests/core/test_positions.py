"""Random nestings under random peeks, breaks, saves, loads and world sizes, against a simple model.

The model is the list of each epoch's rows, as an uninterrupted job gets them, and a place in it.
"""

import functools
import json
import pickle
import random
from itertools import chain, islice

import pytest
from support import IDS
from support.documents import TOKENS, write_documents

import fastrec

MIXED_ROWS = 4000  # Of a mix, which is more than any test takes.


def with_noise(batch, rng):
    return batch | {"noise": rng.random()}


class Job:
    """All ranks of one nesting, and the model."""

    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        choose = self.random.choice
        compression = choose(["none", "none", "gzip"])
        lengths = [self.random.randint(1, 9) for _ in range(160)]
        self.paths = write_documents(folder, lengths, 3, compression)
        shuffle = choose([False, "blocks", True if compression == "none" else "blocks"])
        self.options = {"shuffle": shuffle, "shuffle_buffer_bytes": 3000, "threads": 1}
        self.options["epochs"] = choose([1, 1, None])
        self.choices = self.random.choices(["split", "mask", "numbers"], k=choose([0, 1, 1, 2]))
        self.layout = choose([None, None, "pack", "pack whole", "bucket"])
        self.is_mix = self.layout != "bucket" and choose([False, False, True])
        self.is_endless = self.is_mix or self.options["epochs"] is None
        self.is_elastic = compression == "none" and shuffle != "blocks" and self.layout != "bucket"
        self.ranks, self.batch_size = choose([1, 2, 3]), 2
        self.streams = self.start()
        self.rows_in = functools.cache(self.uninterrupted)
        self.next = self.state = (0, 0)  # Where the next pass starts, and what a state says.
        self.is_placed, self.saved, self.noise = False, [], {}

    def make(self, shard, batch_size, **changes):
        schema = TOKENS if "pack" in str(self.layout) else TOKENS | IDS
        options = self.options | {"shard": shard, "batch_size": batch_size} | changes
        reader = fastrec.Reader(self.paths, schema, **options)
        for choice in self.choices:
            numbers = range(reader.num_records)
            if choice == "split":
                reader = reader.split(0.8, 0.2)[0]
            elif choice == "mask":
                reader = reader.select([n % 5 > 0 for n in numbers])
            else:
                in_order = self.options["shuffle"] is False and not self.is_elastic
                reader = reader.select(sorted([*numbers, 3, 3], reverse=not in_order))
        sources = reader.split(0.6, 0.4, seed=1) if self.is_mix else [reader]
        if self.layout == "bucket":
            sources = [each.bucket("tokens") for each in sources]
        elif self.layout:
            sources = [each.pack(9, split=self.layout == "pack") for each in sources]
        return fastrec.mix(sources, [2, 1]) if self.is_mix else sources[0]

    def start(self, **changes):
        return [self.make((n, self.ranks), self.batch_size, **changes) for n in range(self.ranks)]

    def uninterrupted(self, epoch):
        """On one process if the order is the same on any number."""
        streams = [self.make((0, 1), 50, epochs=1)] if self.is_elastic else self.start(epochs=1)
        if self.is_mix:
            steps = MIXED_ROWS // (50 if self.is_elastic else self.ranks * self.batch_size)
            return rows_of(zip(*(islice(stream, steps) for stream in streams), strict=True))
        for stream in streams:
            stream.set_epoch(epoch)
        return rows_of(zip(*streams, strict=True))

    def follow(self, place, steps):
        """Checks that these steps come next, and returns the place after them."""
        epoch, done = place
        for step in steps:
            rows = rows_of([step])
            assert rows == self.rows_in(epoch)[done : done + len(rows)]
            key = epoch, done, self.ranks, self.batch_size
            if "noise" in step[0]:
                assert self.noise.setdefault(key, step[0]["noise"]) == step[0]["noise"]
            done += len(rows)
            if done == len(self.rows_in(epoch)):
                epoch, done = epoch + 1, 0
        return epoch, done

    def put(self, place):
        self.next = self.state = place
        self.is_placed = True

    def viewed(self, how):
        """Each rank's stream, or a map of it that is made anew."""
        view = {"map": lambda s: s.map(dict), "random": lambda s: s.random_map(with_noise)}
        return [view.get(how, lambda s: s)(stream) for stream in self.streams]

    def save(self, holder, place):
        state = json.loads(json.dumps(holder.state_dict()))
        if not self.is_mix:
            assert state["epoch"] == place[0]
        self.saved.append((state, place))

    # What a program may do

    def peek(self):
        """Some ranks do, and others do not."""
        views = self.viewed(self.random.choice(["itself", "map"]))
        if self.random.random() < 0.5:
            self.follow(self.next, [[next(iter(view)) for view in views]])
        else:
            next(iter(self.random.choice(views)))

    def loop(self):
        loops = list(map(iter, self.viewed(self.random.choice(["itself", "map", "random"]))))
        limit = self.random.choice([2, 3, 7, 30 if self.is_endless else 1000])
        place, steps = self.next, 0
        for steps, step in enumerate(islice(zip(*loops, strict=True), limit), 1):  # noqa: B007
            place = self.follow(place, [step])
            if self.random.random() < 0.1:
                next(iter(self.streams[0]))
                self.save(self.random.choice([*self.streams, *loops]), place)
        assert steps == limit or place == (self.next[0] + 1, 0)
        self.state, self.is_placed = place, False
        self.next = place if self.is_endless or not place[1] else (place[0] + 1, 0)

    def ask_for_state(self):
        self.save(self.random.choice(self.streams), self.state)

    def load(self):
        if not self.saved:
            return
        state, place = self.random.choice(self.saved)
        if self.random.random() < 0.5:
            left = len(self.rows_in(place[0])) - place[1]
            if self.is_elastic and left > 4:
                self.ranks, self.batch_size = self.random.randint(1, 4), self.random.randint(2, 5)
            self.streams = self.start()
        elif self.is_elastic and len(self.rows_in(place[0])) - place[1] <= 4:
            return  # Too few to go round, perhaps.
        for view in self.viewed(self.random.choice(["itself", "map"])):
            view.load_state_dict(state)
        self.put(place)

    def seek(self):
        step = self.random.randrange(4)
        for stream in self.streams:
            stream.seek(step)
        fresh = zip(*self.start(), strict=True)
        self.put(self.follow((0, 0), islice(fresh, step)))

    def set_epoch(self):
        if self.is_mix:
            return
        epoch = self.random.choice([self.next[0], self.state[0], 3])
        for stream in self.streams:
            stream.set_epoch(epoch)
        self.put(self.next if self.is_placed and epoch == self.next[0] else (epoch, 0))

    def pickle(self):
        self.streams = pickle.loads(pickle.dumps(self.streams))
        self.put(self.next)


def rows_of(steps):
    """Those of each rank in turn, without the rows of padding that even out a pack's last step."""
    batches = chain.from_iterable(steps)
    rows = chain.from_iterable(batch["tokens"].tolist() for batch in batches)
    return [row for row in rows if any(row)]


@pytest.mark.parametrize("seed", range(150))
def test_no_row_is_lost_or_repeated(tmp_path, seed):
    job = Job(tmp_path, seed)
    actions = [job.peek, job.loop, job.loop, job.ask_for_state, job.load, job.load]
    for action in job.random.choices([*actions, job.seek, job.set_epoch, job.pickle], k=25):
        action()
