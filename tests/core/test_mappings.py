"""Later epochs, which copy from kept mappings, give what the first gave by reading."""

import gc
import os
import random
import sys

import pytest
from support import IDS, example, flipped, frame, ints, quietly, run_python, strings, write

import fastrec
from fastrec import DamageError, Fixed, Reader, _core
from fastrec._engine.watch import Watch
from fastrec._files.fileset import FileSet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SCHEMA = {**IDS, "x": Fixed("bytes")}
SHUFFLES = [False, True]  # The block shuffle reads its rounds, and maps nothing.


def is_mapped(path):
    with open("/proc/self/maps") as maps:
        return str(path) in maps.read()


def values_of(size, count):
    rng = random.Random(size)
    return [rng.randbytes(rng.randrange(2 * size)) for _ in range(count)]


def write_values(path, values):
    return write(path, [example(id=ints(n), x=strings(x)) for n, x in enumerate(values)])


def epoch(reader):
    return sorted(pair for b in reader for pair in zip(b["id"].tolist(), b["x"], strict=True))


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize(("size", "count"), [(10, 30_000), (3000, 500), (30_000, 99), (300_000, 9)])
def test_every_epoch_has_the_same_values(path, shuffle, size, count):
    values = values_of(size, count)
    with Reader(write_values(path, values), SCHEMA, shuffle=shuffle, threads=3) as reader:
        for _ in range(3):
            assert epoch(reader) == list(enumerate(values))
        assert is_mapped(path)
    assert not is_mapped(path)


def test_plain_order_maps_nothing_in_a_first_epoch_and_nothing_outlives_the_reader(path):
    reader = Reader(write_values(path, values_of(3000, 500)), SCHEMA)
    epoch(reader)
    assert not is_mapped(path)
    epoch(reader)
    assert is_mapped(path)
    del reader
    gc.collect()
    assert not is_mapped(path)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_the_order_is_the_same_without_mappings(path, shuffle, monkeypatch):
    def read():
        reader = Reader(path, IDS, shuffle=shuffle, shuffle_buffer_bytes=1 << 18, epochs=3)
        return [batch["id"].tolist() for batch in reader], is_mapped(path)

    write_values(path, values_of(300, 5000))
    monkeypatch.setenv("FASTREC_MAPPED_BYTES", str(path.stat().st_size - 1))
    unmapped = read()
    monkeypatch.delenv("FASTREC_MAPPED_BYTES")
    assert read() == (unmapped[0], True) and not unmapped[1]


def test_a_limit_that_is_no_number_is_refused(path, monkeypatch):
    monkeypatch.setenv("FASTREC_MAPPED_BYTES", "2G")
    with pytest.raises(ValueError, match="FASTREC_MAPPED_BYTES must be a number"):
        epoch(Reader(write_values(path, [b""]), SCHEMA))


def test_records_inside_a_payload_are_not_taken_for_records(path):
    values = [frame(example(id=ints(-1), x=strings(b"inner"))) * 400] * 100
    reader = Reader(write_values(path, values), SCHEMA, threads=3)
    for _ in range(3):
        assert epoch(reader) == list(enumerate(values))


def write_without_checksums(path, values):
    payloads = [example(id=ints(n), x=strings(x)) for n, x in enumerate(values)]
    path.write_bytes(b"".join(len(p).to_bytes(12, "little") + p + bytes(4) for p in payloads))


@pytest.mark.parametrize("shuffle", [*SHUFFLES, "blocks"])
def test_files_without_checksums(path, shuffle):
    write_without_checksums(path, values := values_of(300, 2000))
    reader = Reader(path, SCHEMA, shuffle=shuffle, check_crc=False)
    for _ in range(3):
        assert epoch(reader) == list(enumerate(values))


def test_zeros_past_a_cut_are_not_believed_without_checksums(path, monkeypatch):
    write_without_checksums(path, [b"\1" * 1000] * 3)
    reader = Reader(path, SCHEMA, shuffle=True, check_crc=False)
    assert len(epoch(reader)) == 3
    # As when the file shrinks in mid-pass, and its turn to be looked at has not come yet.
    monkeypatch.setattr(FileSet, "refreshed", lambda self: self)
    monkeypatch.setattr(Watch, "check_files", lambda *_: None)
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(OSError, match="changed while"):
        epoch(reader)


def test_more_files_than_can_be_mapped_take_no_mappings(tmp_path, monkeypatch):
    monkeypatch.setattr(_core, "MOST_MAPPINGS", 2)
    paths = [write_values(tmp_path / name, [b"x"]) for name in "abc"]
    for count in 3, 2:
        with Reader(paths[:count], SCHEMA, epochs=3) as reader:
            assert len(epoch(reader)) == 3 * count and is_mapped(paths[0]) == (count == 2)


def rot(path, bit):
    """Damage that leaves the file's size and time as they were."""
    before, data = path.stat(), flipped(path.read_bytes(), bit)
    with open(path, "r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("size", [100, 50_000])
@pytest.mark.parametrize("byte", [2, 9, 60])
def test_damage_is_found_in_a_mapping(path, shuffle, size, byte):
    count = 2_000_000 // size
    write(path, [example(id=ints(1000 + n % 1000), x=strings(bytes(size))) for n in range(count)])
    reader = Reader(path, SCHEMA, shuffle=shuffle)
    assert len(epoch(reader)) == len(epoch(reader)) == count
    rot(path, 8 * (path.stat().st_size // 2 + byte))
    with pytest.raises(DamageError) as caught:
        epoch(reader)
    assert caught.value.record == count // 2


@pytest.mark.parametrize("shuffle", [*SHUFFLES, "blocks"])
def test_the_same_damage_is_skipped_in_every_epoch(path, shuffle):
    write_values(path, values_of(300, 5000))
    for bit in random.Random(0).sample(range(8 * path.stat().st_size), 20):
        rot(path, bit)
    reader = Reader(path, SCHEMA, shuffle=shuffle, on_damage="skip")
    with quietly():
        first = epoch(reader)
        assert 4950 < len(first) < 5000 and epoch(reader) == epoch(reader) == first


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("size", [1000, 50_000, 200_000])
def test_a_mapped_file_that_shrinks_is_an_error(path, shuffle, size):
    write(path, [example(x=strings(b"\1" * size))] * (2_000_000 // size))
    code = """
        import os, sys, fastrec
        path, shuffle, size = sys.argv[1], eval(sys.argv[2]), int(sys.argv[3])
        reader = fastrec.Reader(path, {"x": fastrec.Raw("uint8", size)}, batch_size=5, epochs=None,
                                shuffle=shuffle)
        try:
            for step, batch in enumerate(reader):
                assert batch["x"].all()
                if step == 3 * 400_000 // size:
                    assert path in open("/proc/self/maps").read()
                    os.truncate(path, 700_001)
        except OSError as error:
            print(error)
    """
    assert "changed while" in run_python(code, path, repr(shuffle), size).stdout


def test_a_file_that_is_replaced_between_passes_is_read_anew(path):
    reader = Reader(write_values(path, [b"old"]), SCHEMA)
    assert epoch(reader) == epoch(reader) == [(0, b"old")]
    write_values(path.with_name("new"), [b"new"]).replace(path)
    assert epoch(reader) == epoch(reader) == [(0, b"new")]


def test_a_mix_keeps_the_mappings_of_its_sources(tmp_path):
    values = values_of(30_000, 10)
    paths = [write_values(tmp_path / name, values) for name in "ab"]
    with fastrec.mix([Reader(path, SCHEMA, batch_size=5) for path in paths], [1, 1]) as mix:
        for _, batch in zip(range(50), mix, strict=False):
            assert batch["x"].tolist() == [values[n] for n in batch["id"]]
        assert all(map(is_mapped, paths))
    assert not any(map(is_mapped, paths))
