"""fastrec.torch.MapDataset."""

import copy

import pytest
import torch
from support import IDS, example, flat, ints, strings, write
from torch.utils.data import DataLoader

import fastrec
from fastrec import Fixed, Reader
from fastrec.torch import MapDataset


def test_a_map_dataset_gives_single_records_of_a_selection(make_reader, path):
    records = MapDataset(make_reader().select(slice(10, 20)))
    assert len(records) == 10 and records[-1]["id"] == 19
    assert [r["tokens"].tolist() for r in records.__getitems__([5, 0])] == [[15], [10] * 3]
    assert [record["id"].item() for record in records] == list(range(10, 20))
    write(path, [example(s=strings(b"a", b"b"), n=ints(4))])
    record = MapDataset(
        Reader(path, {"s": Fixed("bytes", (2,)), "in": {"n": Fixed("int64", key="n")}})
    )[0]
    assert record["s"].tolist() == [b"a", b"b"] and torch.equal(record["in"]["n"], torch.tensor(4))


def test_a_map_dataset_leaves_out_what_is_skipped(path):
    write(path, [example(id=ints(0)), example(), example(id=ints(2))])
    records = MapDataset(Reader(path, IDS, on_mismatch="skip"))
    with pytest.warns(fastrec.DataWarning):
        assert flat(DataLoader(records, 3)) == [0, 2]
        with pytest.raises(fastrec.Error, match="record 1 was skipped"):
            records[1]


def test_a_map_dataset_objects_to_shards_and_other_streams(make_reader):
    with pytest.raises(ValueError, match="all records"):
        MapDataset(make_reader(shard=(0, 2)))
    with pytest.raises(TypeError, match="fastrec.torch.Dataset"):
        MapDataset(make_reader().map(dict))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_map_datasets_crops_change_by_epoch_in_running_workers(path, context):
    from support.images import encoded, photo

    write(path, [example(image=strings(encoded(photo(32, 32))))] * 6)
    schema = {"image": fastrec.Image(size=(8, 8), crop=fastrec.RandomResizedCrop())}
    reader = Reader(path, schema)
    records = copy.deepcopy(MapDataset(reader))
    batches = DataLoader(
        records, 6, num_workers=1, persistent_workers=True, multiprocessing_context=context
    )
    found = []
    for epoch in range(2):
        records.set_epoch(epoch)
        found += [batch["image"].tolist() for batch in batches]
    assert found == [batch["image"].tolist() for batch in Reader(path, schema, epochs=2)]
    assert found[0] != found[1] and reader.state_dict()["epoch"] == 0


@pytest.mark.parametrize("batch_size", [1, 20])
def test_a_shuffled_reader_is_not_read_in_file_order(make_reader, batch_size):
    def read(reader, shuffle):
        records = torch.utils.data.DataLoader(
            MapDataset(reader), batch_size, shuffle, collate_fn=list
        )
        return [record["id"].item() for batch in records for record in batch]

    with pytest.raises(ValueError, match="shuffle=True"):
        read(make_reader(shuffle=True), False)
    assert sorted(read(make_reader(shuffle=True), True)) == read(make_reader(shuffle=False), False)
