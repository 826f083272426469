"""In a pass of several epochs, the next makes its first batch while the last ones wait."""

import time
import weakref

import pytest
from support import IDS, flat, numbered, write

from fastrec import Reader, _core
from fastrec._engine import execution
from fastrec._stream import direct, next_pass

KINDS = [("none", False), ("none", True), ("gzip", False)]


@pytest.fixture(autouse=True)
def without_the_streams_of_earlier_tests(monkeypatch):
    monkeypatch.setattr(next_pass, "_holders", weakref.WeakValueDictionary())


@pytest.fixture
def executions(monkeypatch):
    started = []

    def start(*arguments, **options):
        started.append(execution.Execution(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(direct, "Execution", start)
    return started


def slowly_until(batches, done):
    """Gives the threads time to read ahead between batches."""
    taken = []
    while not done():
        taken.append(next(batches))
        time.sleep(0.01)
    return taken


@pytest.mark.parametrize(("compression", "shuffle"), KINDS)
def test_the_next_epoch_starts_early_and_gives_the_same(path, executions, compression, shuffle):
    options = {"batch_size": 2, "shuffle": shuffle}
    batches = iter(Reader(write(path, numbered(0, 999), compression), IDS, epochs=2, **options))
    taken = slowly_until(batches, lambda: len(executions) == 2)
    assert len(taken) < 500 and batches.state_dict()["epoch"] == 0
    taken += batches
    assert len(executions) == 2  # None after the last epoch.
    single = Reader(path, IDS, **options)
    assert flat(taken) == flat(single) + flat(single)


def test_closing_stops_an_early_epoch(path, executions):
    batches = iter(Reader(write(path, numbered(0, 999), "gzip"), IDS, batch_size=2, epochs=None))
    slowly_until(batches, lambda: len(executions) == 2)
    batches.close()
    with pytest.raises(ValueError, match="closed"):
        executions[1].next()


def test_a_failure_to_start_early_waits_for_its_epoch(path, monkeypatch):
    reader = Reader(write(path, numbered(0, 999)), IDS, batch_size=2, epochs=2)
    batches, attempts = iter(reader), []

    def refuse(*_, **__):
        attempts.append(1)
        raise MemoryError

    monkeypatch.setattr(_core, "Pipeline", refuse)
    taken = slowly_until(batches, lambda: attempts)
    assert len(taken) < 500
    with pytest.raises(MemoryError):
        for batch in batches:
            taken.append(batch)
    assert flat(taken) == list(range(999))


@pytest.mark.parametrize(("compression", "shuffle"), [*KINDS, ("gzip", "blocks")])
def test_in_a_loop_over_epochs_the_next_pass_has_begun(path, monkeypatch, compression, shuffle):
    options = {"batch_size": 50, "shuffle": shuffle}
    reader = Reader(write(path, numbered(0, 999), compression), IDS, **options)
    expected, taken = flat(Reader(path, IDS, epochs=3, **options)), flat(reader) + flat(reader)
    monkeypatch.setattr(_core, "Pipeline", None)  # None can be started now.
    assert taken + flat(reader) == expected and reader.stats.records == 999


def test_a_pass_that_was_begun_serves_no_other_epoch_or_files(path):
    reader = Reader(write(path, numbered(0, 99)), IDS, shuffle=True)
    epochs = [flat(reader) for _ in range(3)]
    reader.set_epoch(1)
    assert [flat(reader), flat(reader)] == epochs[1:]
    write(path, numbered(100, 99))
    assert sorted(flat(reader)) == list(range(100, 199))


def test_two_streams_begin_passes_at_a_time_which_end_with_them(path, executions):
    write(path, numbered(0, 99))
    readers = [Reader(path, IDS) for _ in range(3)]
    assert all(len(flat(reader) + flat(reader)) == 198 for reader in readers)
    assert len(executions) == 3 + 3 + 2
    readers[0].close()
    del readers[1]
    for begun in executions[2:6:3]:
        with pytest.raises(ValueError, match="closed"):
            begun.next()
    assert len(flat(readers[1])) == 99 and len(executions) == 10
