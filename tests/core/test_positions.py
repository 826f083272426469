"""Passes, peeks, seeks, prefetching, maps, pickles and states in any mix, against a simple model.

The model is a list of each epoch's batches, and a step number for each stream and each iterator.
"""

import dataclasses
import functools
import json
import pickle
import shutil
import tempfile
import warnings
from itertools import islice
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from support import IDS, ids, write_shards

from fastrec import DataWarning, Reader
from fastrec._stream.prefetch import Prefetcher
from fastrec._stream.stream import driver_of

any_of = st.integers(0, 100)  # Picks from a list, whatever its length.


def with_a_draw(batch, rng):
    return {**batch, "draw": rng.random()}


@dataclasses.dataclass(eq=False)
class Stream:
    real: object
    next_start: int
    moves: int = 0
    seeks: int = 0
    latest: object = None  # Of the Loops begun since the last seek, the one that was used last.


@dataclasses.dataclass(eq=False)
class Loop:
    real: object  # None once dropped.
    stream: Stream
    start: int
    step: int
    end: int
    moves: int
    seeks: int


class Positions(RuleBasedStateMachine):
    @initialize(
        shuffle=st.sampled_from([False, True, "blocks"]),
        compression=st.sampled_from(["none", "gzip"]),
        epochs=st.sampled_from([1, 1, 2, None]),
        shard=st.sampled_from([(0, 1), (1, 2), (2, 3)]),
        drop_remainder=st.booleans(),
    )
    def begin(self, compression, shuffle, **options):
        self.folder = Path(tempfile.mkdtemp())
        paths = write_shards(self.folder, [11, 0, 14], compression)
        shuffle = "blocks" if shuffle and compression == "gzip" else shuffle
        options |= {"batch_size": 3, "shuffle": shuffle, "shuffle_buffer_bytes": 400, "threads": 1}
        self.make = lambda **changes: Reader(paths, IDS, **options | changes)
        self.epoch = functools.cache(self.read_epoch)
        self.epochs, self.steps = options["epochs"], len(self.epoch(0))
        self.streams, self.loops, self.saved = [Stream(self.make(), 0)], [], []
        self.draws = {}
        self.catching = warnings.catch_warnings()
        self.catching.__enter__()
        warnings.filterwarnings("ignore", "this is the third")
        warnings.filterwarnings("ignore", ".*position of its own")

    def teardown(self):
        if hasattr(self, "catching"):
            self.catching.__exit__(None, None, None)
            for stream in self.streams:
                stream.real.close()
            shutil.rmtree(self.folder)

    # The model

    def read_epoch(self, epoch):
        reader = self.make(epochs=1)
        reader.set_epoch(epoch)
        return ids(reader)

    def batch(self, step):
        return self.epoch(step // self.steps)[step % self.steps]

    def end_of(self, step):
        length = self.steps * (self.epochs or 10**6)
        return (step // length + 1) * length

    def resumes_at(self, state, step):
        resumed = self.make()
        resumed.load_state_dict(json.loads(json.dumps(state)))
        steps = range(step, self.end_of(step))[: self.steps + 1]
        same_epoch = state["epoch"] == step // self.steps
        return same_epoch and ids(islice(resumed, self.steps + 1)) == list(map(self.batch, steps))

    def start_loop(self, stream, prefetch):
        source = Prefetcher(driver_of(stream.real, "test"), dict) if prefetch else stream.real
        start = stream.next_start
        stream.latest = Loop(
            iter(source), stream, start, start, self.end_of(start), stream.moves, stream.seeks
        )
        return stream.latest

    def take(self, loop, count):
        found, stream = list(islice(loop.real, count)), loop.stream
        steps = range(loop.step, loop.end)[:count]
        assert ids(found) == list(map(self.batch, steps))
        for step, batch in zip(steps, found, strict=True):
            assert (
                "draw" not in batch or self.draws.setdefault(step, batch["draw"]) == batch["draw"]
            )
        loop.step += len(found)
        if found:
            stream.latest = loop if loop.seeks == stream.seeks else stream.latest
        if found and loop.step == loop.end and loop.moves == stream.moves:
            stream.next_start, stream.moves = loop.end, stream.moves + 1

    def move(self, stream, step):
        stream.next_start, stream.moves, stream.latest = step, stream.moves + 1, None
        stream.seeks += 1

    def pick(self, which):
        return self.streams[which % len(self.streams)]

    # The rules

    @rule(which=any_of, prefetch=st.booleans(), count=st.integers(0, 3))
    def open_a_loop(self, which, prefetch, count):
        self.loops.append(self.start_loop(self.pick(which), prefetch))
        self.take(self.loops[-1], count)

    @rule(which=any_of, prefetch=st.booleans(), count=st.sampled_from([1, 1, 2, 5, 20]))
    def peek(self, which, prefetch, count):
        loop = self.start_loop(self.pick(which), prefetch)
        self.take(loop, count)
        loop.real = None

    @precondition(lambda self: self.loops)
    @rule(which=any_of, count=st.integers(1, 4))
    def go_on(self, which, count):
        self.take(self.loops[which % len(self.loops)], count)

    @precondition(lambda self: self.loops)
    @rule(which=any_of)
    def drop_a_loop(self, which):
        self.loops.pop(which % len(self.loops)).real = None

    @rule(which=any_of, step=st.integers(0, 20), by_epoch=st.booleans())
    def seek(self, which, step, by_epoch):
        stream = self.pick(which)
        stream.real.set_epoch(step) if by_epoch else stream.real.seek(step)
        self.move(stream, step * self.steps if by_epoch else step)

    @precondition(lambda self: len(self.streams) < 3)
    @rule(which=any_of, how=st.sampled_from(["map", "random_map", "pickle"]))
    def derive(self, which, how):
        stream = self.pick(which)
        if how == "pickle":
            real = pickle.loads(pickle.dumps(stream.real))
        elif how == "map" or stream is not self.streams[0]:
            real = stream.real.map(dict, threads=2)
        else:
            real = stream.real.random_map(with_a_draw, threads=2)
        self.streams.append(Stream(real, stream.next_start))

    @precondition(lambda self: self.loops)
    @rule(which=any_of)
    def an_iterators_state_is_always_exact(self, which):
        loop = self.loops[which % len(self.loops)]
        self.saved.append((loop.real.state_dict(), loop.step))
        assert self.resumes_at(*self.saved[-1])

    @rule(which=any_of)
    def a_streams_state_is_exact_or_says_that_it_is_in_doubt(self, which):
        stream = self.pick(which)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", DataWarning)
            state = stream.real.state_dict()
        latest = stream.latest
        under_way = [o for o in self.loops if o.stream is stream and o.start < o.step < o.end]
        own = stream.next_start if latest is None or latest.step == latest.end else latest.step
        if warned:
            assert any(self.resumes_at(state, step) for step in [own, *(o.step for o in under_way)])
            assert set(under_way) - {latest} or (latest and latest.real is None)
            return
        if latest and latest.real is None and under_way:  # A peek from inside a loop.
            own = max([own, *(loop.step for loop in under_way if loop.seeks == stream.seeks)])
        self.saved.append((state, own))
        assert self.resumes_at(state, own)

    @precondition(lambda self: self.saved)
    @rule(which=any_of, what=any_of)
    def load(self, which, what):
        stream, (state, step) = self.pick(which), self.saved[what % len(self.saved)]
        stream.real.load_state_dict(state)
        self.move(stream, step)

    @precondition(lambda self: self.saved)
    @rule(what=any_of, change=st.sampled_from([{"seed": 1}, {"shuffle_buffer_bytes": 150}]))
    def other_options_resume_exactly_or_refuse(self, what, change):
        state, step = self.saved[what % len(self.saved)]
        other = self.make(epochs=1, **change)
        try:
            other.load_state_dict(state)
        except ValueError:
            assert state["order"] != "plain"
            return
        if step % self.steps:
            assert ids(other) == self.epoch(step // self.steps)[step % self.steps :]


TestPositions = Positions.TestCase
TestPositions.settings = settings(max_examples=120, stateful_step_count=40)
