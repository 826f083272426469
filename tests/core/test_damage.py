import gzip
import pickle
import random
import struct
import sys
from itertools import accumulate

import pytest
from support import (
    IDS,
    compress,
    example,
    flat,
    flipped,
    frame,
    header,
    ids,
    ints,
    numbered,
    quietly,
    run_python,
    strings,
    write,
)

import fastrec
from fastrec import DamageError, DataWarning, Reader, Records

FRAMES = [frame(payload) for payload in numbered(0, 6)]
DATA = b"".join(FRAMES)
STARTS = [0, *accumulate(map(len, FRAMES))]


def record_at(byte):
    return max(n for n, start in enumerate(STARTS) if start <= byte)


def survivors(path, **options):
    with quietly():
        reader = Reader(path, IDS, on_damage="skip", **options)
        return flat(reader), reader.stats


def test_every_flipped_bit_is_a_located_error_after_the_batches_before_it(path):
    for bit in range(8 * len(DATA)):
        path.write_bytes(flipped(DATA, bit))
        record, seen = record_at(bit // 8), []
        with pytest.raises(DamageError) as caught:
            for batch in Reader(path, IDS, batch_size=2):
                seen += batch["id"].tolist()
        error = caught.value
        assert (error.path, error.record, error.offset) == (str(path), record, STARTS[record])
        assert seen == list(range(record // 2 * 2))


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_skipping_any_flipped_bit_loses_exactly_one_record(path, shuffle):
    for bit in range(0, 8 * len(DATA), 5 if shuffle else 1):
        path.write_bytes(flipped(DATA, bit))
        record = record_at(bit // 8)
        seen, stats = survivors(path, shuffle=shuffle)
        assert sorted(seen) == [n for n in range(6) if n != record]
        assert (stats.skipped_records, stats.skipped_bytes) == (1, len(FRAMES[record]))


@pytest.mark.parametrize("length", [0x178, 0x9C79, 0x088B1E, 0x088B1F])
def test_a_first_length_that_looks_like_compression(path, length):
    data = frame(bytes(length)) + frame(b"second")
    path.write_bytes(data)
    assert len(list(Records(path))) == 2
    for bit in range(96):
        path.write_bytes(flipped(data, bit))
        with quietly():
            assert list(Records(path, on_damage="skip")) == [b"second"]


def test_every_cut_inside_a_record_is_a_located_error(path):
    for size in set(range(len(DATA))) - set(STARTS):
        path.write_bytes(DATA[:size])
        seen = []
        with pytest.raises(DamageError, match="cut short") as caught:
            seen.extend(iter(Records(path)))
        assert len(seen) == caught.value.record == record_at(size)
        assert caught.value.offset == STARTS[record_at(size)]


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_every_cut_of_a_compressed_file_is_noticed(path, compression):
    data = compress(DATA, compression)
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(DamageError, match="cut short"):
            list(Reader(path, IDS))


def test_no_flipped_bit_in_a_gzip_file_changes_a_value(path):
    data = compress(DATA, "gzip")
    for bit in range(8 * len(data)):
        path.write_bytes(flipped(data, bit))
        seen = []
        try:
            seen.extend(iter(Records(path)))
            assert len(seen) == 6  # The bit was in a field such as the time.
        except DamageError:
            pass
        assert seen == numbered(0, len(seen))


@pytest.mark.parametrize("library", ["isal", "zlib"])
def test_a_bad_gzip_trailer_costs_no_record(path, library, monkeypatch):
    if library == "zlib":
        monkeypatch.setitem(sys.modules, "isal", None)
    data = compress(b"".join(map(frame, numbered(0, 40_000))), "gzip")
    path.write_bytes(flipped(data, 8 * len(data) - 50))
    with pytest.warns(DataWarning, match="gzip stream is damaged.*rest of the file is lost"):
        assert flat(Reader(path, IDS, on_damage="skip", batch_size=999)) == list(range(40_000))


def test_a_broken_stream_loses_the_rest_of_its_file_only(tmp_path):
    data = compress(b"".join(map(frame, numbered(0, 2000))), "gzip")
    (tmp_path / "a").write_bytes(data[: len(data) // 2])
    write(tmp_path / "b", numbered(5000, 3), "gzip")
    seen, stats = survivors(tmp_path)
    assert seen == [*range(len(seen) - 3), 5000, 5001, 5002]
    assert len(seen) > 900 and stats.skipped_records == 1


def test_joined_gzip_members_even_empty_ones_and_across_a_record(path):
    path.write_bytes(b"".join(map(gzip.compress, [DATA[:30], b"", DATA[30:], DATA])) + bytes(9))
    assert flat(Reader(path, IDS)) == [*range(6)] * 2


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_bytes_after_a_compressed_stream_are_damage(path, compression):
    path.write_bytes(compress(DATA, compression) + b"x")
    with pytest.raises(DamageError, match="stream"):
        list(Reader(path, IDS))


@pytest.mark.parametrize("check_crc", [True, False])
@pytest.mark.parametrize("start", [STARTS[4], STARTS[5] + 20])
def test_a_zero_filled_tail(path, check_crc, start):
    path.write_bytes(DATA[:start].ljust(len(DATA), b"\0"))
    with pytest.raises(DamageError, match="zero-filled") as caught:
        list(Reader(path, IDS, check_crc=check_crc))
    assert caught.value.record == record_at(start)


@pytest.mark.parametrize("shuffle", [False, True])
def test_check_crc_off_reads_files_written_without_checksums(path, shuffle):
    path.write_bytes(b"".join(struct.pack("<Q4x", len(p)) + p + bytes(4) for p in numbered(0, 9)))
    assert sorted(flat(Reader(path, IDS, check_crc=False, shuffle=shuffle))) == list(range(9))
    with pytest.raises(DamageError, match="checksum"):
        list(Reader(path, IDS, shuffle=shuffle))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_garbled_length_does_not_let_out_the_records_in_its_payload(path, compression):
    outer = [frame(example(id=ints(n), file=strings(DATA))) for n in (10, 11, 12)]
    path.write_bytes(compress(outer[0] + b"garbage here" + outer[1][12:] + outer[2], compression))
    assert survivors(path)[0] == [10, 12]


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("threads", [1, 4])
def test_holes_in_a_large_file_lose_the_records_they_touch(path, compression, threads):
    rng = random.Random(0)
    frames = [frame(payload) for payload in numbered(0, 30_000)]
    starts, sound = [0, *accumulate(map(len, frames))], b"".join(frames)
    data = bytearray(sound)
    for at, size in [
        (100, 5),
        (262_100, 100),
        (400_000, 300_000),
        (900_000, 70),
        (len(data) - 90, 40),
    ]:
        data[at : at + size] = rng.randbytes(size) if at % 200 else bytes(size)
    path.write_bytes(compress(data, compression))
    intact = [n for n in range(30_000) if data[starts[n] : starts[n + 1]] == frames[n]]
    seen, stats = survivors(path, threads=threads, batch_size=500)
    assert seen == intact
    assert stats.bytes + stats.skipped_bytes == len(data)
    with quietly():
        reader = Reader(path, IDS, on_damage="skip")
        assert reader.num_records == len(seen) + stats.skipped_records
        assert reader.gather(range(reader.num_records))["id"].tolist() == intact


def test_skipping_keeps_the_plan_even_if_a_batch_has_no_rows(path):
    path.write_bytes(flipped(flipped(DATA, 8 * STARTS[2] + 1), 8 * STARTS[3] + 120))
    reader = Reader(path, IDS, batch_size=2, on_damage="skip")
    with pytest.warns(DataWarning, match=r"skipped .*record [23] \(byte"):
        assert ids(reader) == [[0, 1], [], [4, 5]]
    assert reader.steps_per_epoch == 3


def test_damage_in_a_dropped_remainder_is_still_told(path):
    path.write_bytes(DATA[:-1])
    with pytest.raises(DamageError):
        list(Reader(path, IDS, batch_size=4, drop_remainder=True))
    with pytest.warns(DataWarning, match="cut short"):
        assert ids(Reader(path, IDS, batch_size=4, drop_remainder=True, on_damage="skip")) == [
            [0, 1, 2, 3]
        ]


def test_an_epoch_of_skipped_records_is_an_error(path):
    path.write_bytes(random.Random(0).randbytes(1000))
    with quietly(), pytest.raises(DamageError, match="every record .* skipped"):
        list(Reader(path, IDS, on_damage="skip", epochs=None))


def test_counting_a_cut_file_is_an_error_even_with_a_cached_index(path):
    path.write_bytes(DATA[:-1])
    assert Reader(path, IDS, on_damage="skip").num_records == 6
    with pytest.raises(DamageError, match="record 5"):
        _ = Reader(path, IDS).num_records


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_max_record_bytes(path, compression):
    write(
        path,
        [*numbered(0, 2), example(id=ints(2), x=strings(bytes(500_000))), *numbered(3, 1)],
        compression,
    )
    with pytest.raises(DamageError, match="over the size limit of 1,000.*max_record_bytes"):
        list(Reader(path, IDS, max_record_bytes=1000))
    assert survivors(path, max_record_bytes=1000)[0] == [0, 1, 3]
    assert sorted(survivors(path, max_record_bytes=1000, shuffle=True)[0]) == [0, 1, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize(
    ("length", "words"), [(2**31 - 1, "cut short"), (2**40, "limit"), (2**64 - 1, "limit")]
)
def test_a_huge_length_is_refused_under_a_memory_cap(path, compression, length, words):
    path.write_bytes(compress(DATA + header(length) + bytes(100_000), compression))
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_AS, (1536 << 20, 1536 << 20))
        import fastrec
        try:
            list(fastrec.Reader(sys.argv[1], threads=2))
        except fastrec.DamageError as error:
            print(error)
    """
    assert words in run_python(code, path, OPENBLAS_NUM_THREADS="1").stdout


def test_errors_pickle_whole():
    error = pickle.loads(
        pickle.dumps(fastrec.SchemaError("bad", path="p", record=1, offset=2, feature="f"))
    )
    assert isinstance(error, fastrec.SchemaError | ValueError)
    assert (str(error), error.path, error.record, error.offset, error.feature) == (
        "bad",
        "p",
        1,
        2,
        "f",
    )


def test_verify_lists_all_damage_in_all_files(tmp_path):
    (tmp_path / "a").write_bytes(flipped(flipped(DATA, 3), 8 * STARTS[4] + 130))
    (tmp_path / "b").write_bytes(DATA)
    (tmp_path / "c").write_text("<html>Not found</html>")
    found = fastrec.verify(tmp_path)
    assert not found and found.records == 10
    assert [(p.path[-1], type(p).__name__, p.record) for p in found.problems] == [
        ("a", "DamageError", 0),
        ("a", "DamageError", 4),
        ("c", "FormatError", 0),
    ]
    assert fastrec.verify(tmp_path / "b").ok


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_lost_rest_of_each_file_is_told_once_however_much_else_is_skipped(tmp_path, shuffle):
    bad = b"".join(flipped(frame(payload), 100) for payload in numbered(0, 30))
    data = compress(bad + b"".join(map(frame, numbered(30, 2000))), "gzip")
    for name in "ab":
        (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.warns(DataWarning) as caught:
        list(Reader(sorted(tmp_path.iterdir()), IDS, on_damage="skip", shuffle=shuffle, epochs=2))
    lost = [str(w.message) for w in caught if "rest of the file is lost" in str(w.message)]
    assert sorted(text.split(",")[0] for text in lost) == [f"skipped {tmp_path}/{n}" for n in "ab"]
    assert sum("skipped" in str(w.message) for w in caught) == 10 + 1 + 2
