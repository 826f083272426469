"""Set-ups of a DataLoader that would lose or repeat records."""

import copy
import multiprocessing
from itertools import islice

import pytest
import torch
from support import IDS, example, frame, ids, ints, numbered, write
from support.loaders import a_worker_raises, loader
from torch.utils.data import DataLoader

import fastrec
from fastrec import Reader
from fastrec.torch import Dataset


@pytest.mark.parametrize("ours", [False, True])
def test_workers_that_find_different_files_are_an_error(path, ours):
    write(path, numbered(0, 40))
    has_read = multiprocessing.Event()

    def note_reading(batch):
        has_read.set()
        return batch

    def append_before_the_second_worker(worker):
        if worker == 1 and has_read.wait(60):
            with path.open("ab") as file:
                file.write(frame(example(id=ints(40))))

    reader = Reader(path, IDS, batch_size=4, shuffle=True)
    options = {"collate_fn": note_reading, "worker_init_fn": append_before_the_second_worker}
    if ours:
        batches = fastrec.torch.DataLoader(reader, num_workers=2, **options)
    else:
        batches = loader(reader, 2, **options)
    with a_worker_raises(ValueError, "changed while a DataLoader's workers were starting"):
        list(batches)


def test_a_peek_does_not_disarm_the_guard_for_workers(make_reader):
    reader = make_reader(batch_size=1)
    batches = iter(loader(reader, 2))
    next(batches)
    next(iter(reader))
    with pytest.raises(RuntimeError, match="DataLoader"):
        reader.state_dict()


@pytest.mark.parametrize("persistent", [False, True])
def test_under_workers_a_peek_moves_nothing_and_a_short_loop_uses_its_epoch(
    make_reader, persistent
):
    expected = ids(make_reader(batch_size=1, epochs=3))
    batches = loader(make_reader(batch_size=1), 2, persistent_workers=persistent)
    assert ids(islice(batches, 1)) == expected[:1]
    assert ids(islice(batches, 9)) == expected[:9] and ids(batches) == expected[43:86]


def test_an_endless_stream_cannot_go_on_after_what_workers_have_read(make_reader):
    reader, expected = make_reader(epochs=None), ids(islice(make_reader(epochs=None), 12))
    batches = loader(reader, 2)
    assert ids(islice(batches, 9)) == expected[:9]
    with a_worker_raises(ValueError, "Keep one iterator"):
        next(iter(batches))
    reader.seek(9)
    assert ids(islice(batches, 3)) == expected[9:]


class Rows(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        for batch in self.batches():
            yield from batch["id"].tolist()


class EveryOtherRow(Rows):
    def __iter__(self):
        return islice(super().__iter__(), torch.utils.data.get_worker_info().id, None, 2)


@pytest.mark.parametrize(
    ("shard", "workers", "words"),
    [(None, 2, "2 times"), ((1, 2), 2, "2 times"), (None, 1, "every epoch would be the first")],
)
def test_a_bare_reader_in_workers_is_refused(make_reader, shard, workers, words):
    reader = make_reader(shard=shard)
    with a_worker_raises(ValueError, f"{words}.*fastrec.torch.Dataset"):
        list(DataLoader(Rows(lambda: reader), num_workers=workers))


def test_workers_that_share_out_a_reader_may(make_reader):
    def by_worker():
        return make_reader(shard=(torch.utils.data.get_worker_info().id, 2))

    dataset = Dataset(make_reader())
    for rows in (
        Rows(by_worker),
        EveryOtherRow(lambda: make_reader(shard=(0, 1))),
        Rows(lambda: dataset),
    ):
        assert sorted(torch.cat(list(DataLoader(rows, 10, num_workers=2)))) == list(range(43))


@pytest.mark.parametrize(
    "wrap", [fastrec.torch.DataLoader, lambda r: fastrec.torch.prefetch(r, "cpu")]
)
def test_an_adapter_inside_a_dataset_of_the_users_is_refused_in_workers(make_reader, wrap):
    reader = make_reader()
    with a_worker_raises(ValueError, "every record would come 2 times"):
        list(torch.utils.data.DataLoader(Rows(lambda: wrap(reader)), num_workers=2))


def test_workers_go_on_after_a_loop_whose_iterator_is_still_held(make_reader):
    expected, reader = ids(make_reader(epochs=2)), make_reader()
    batches, held = loader(reader, 2), iter(reader)
    assert ids(islice(held, 2)) and ids(batches) == expected[len(expected) // 2 :]


def test_a_copy_of_an_endless_stream_knows_that_workers_have_read_ahead(make_reader):
    reader = make_reader(epochs=None)
    batches = loader(reader, 2)
    assert ids(islice(batches, 9))
    with pytest.raises(ValueError, match="Keep one iterator"):
        next(iter(copy.deepcopy(reader)))
