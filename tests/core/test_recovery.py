"""Reading past holes, deletions, insertions and joins."""

import gzip
import random
import shutil
import signal
import subprocess
import sys
import time
import zlib

import pytest
from click.testing import CliRunner
from support import (
    IDS,
    ROOT,
    compress,
    example,
    flat,
    flipped,
    frame,
    header,
    ints,
    numbered,
    quietly,
    run_python,
    strings,
    write,
)

import fastrec
from fastrec import DataWarning, Reader
from fastrec._cli import main


def framed(first, count):
    return b"".join(map(frame, numbered(first, count)))


def survivors(path, **options):
    with quietly():
        return flat(Reader(path, IDS, on_damage="skip", batch_size=50, **options))


def random_frames(rng, count):
    """Of one size, of a few, or of many. Their filling compresses, as real data does."""
    sizes = rng.choice([[5], [0, 7, 31], range(90), [3] * 9 + [2500]])
    return [
        frame(example(id=ints(200 + n), x=strings(bytes(rng.choices(b"ab", k=rng.choice(sizes))))))
        for n in range(count)
    ]


def damaged(rng, data, keep=0):
    """With up to four kinds of damage, none in the first `keep` bytes."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, size = rng.randrange(keep, len(data)), rng.choice([1, 3, 12, 40, 300, 4096])
        match rng.choice(["zeros", "noise", "deletion", "insertion", "cut"]):
            case "zeros":
                data[at : at + size] = bytes(len(data[at : at + size]))
            case "noise":
                data[at : at + size] = rng.randbytes(size)
            case "deletion":
                del data[at + 1 : at + 1 + size]
            case "insertion":
                data[at:at] = rng.randbytes(size)
            case "cut":
                del data[max(at, len(data) - size) + 1 :]
    return bytes(data)


@pytest.mark.parametrize("seed", range(6))
def test_no_intact_record_of_a_plain_file_is_lost_or_repeated(tmp_path, seed):
    for case in range(60):
        rng = random.Random(f"{seed} {case}")
        frames = random_frames(rng, 120)
        # A file that was cut and then joined with another.
        first, second = b"".join(frames[:60]), b"".join(frames[60:])
        data = damaged(rng, first[: len(first) - rng.randrange(200)] + second, keep=len(frames[0]))
        path = tmp_path / str(case)
        path.write_bytes(data)
        intact = [200 + n for n, each in enumerate(frames) if each in data]
        assert survivors(path, threads=1 + case % 3) == intact, case
        other = [{"shuffle": True}, {"shuffle": "blocks", "shuffle_buffer_bytes": 9000}][case % 2]
        assert sorted(survivors(path, **other)) == intact, case
        path.write_bytes(gzip.compress(data, 1))  # Damaged before it was compressed.
        assert survivors(path) == intact, case


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("seed", range(2))
def test_no_record_of_a_damaged_compressed_file_is_repeated(tmp_path, seed, compression):
    for case in range(25):
        rng = random.Random(f"{seed} {case}")
        frames = random_frames(rng, 1500)
        parts = [compress(b"".join(part), compression) for part in (frames[:1000], frames[1000:])]
        path = tmp_path / str(case)
        path.write_bytes(
            damaged(rng, parts[0][: -rng.choice([1, 500]) * (case % 2) or None] + parts[1], 600)
        )
        seen = survivors(path)
        assert len(seen) == len(set(seen)) and seen[0] == 200, case
        found = fastrec.verify(path)
        counted = Reader(path, IDS, on_damage="skip").num_records
        assert (found.records, counted) == (len(seen), len(seen) + len(found.problems)), case


def test_a_hole_in_a_gzip_file_makes_no_copies_in_a_repaired_one(path, tmp_path):
    records = [example(id=ints(n)) for n in range(200, 3200)]
    data = bytearray(gzip.compress(b"".join(map(frame, records)), 6, mtime=0))
    data[8192:12288] = bytes(4096)
    path.write_bytes(data)
    assert CliRunner().invoke(main, ["repair", str(path), str(tmp_path / "out")]).exit_code == 0
    repaired = flat(Reader(tmp_path / "out", IDS))
    assert len(repaired) == len(set(repaired)) > 1000


@pytest.mark.parametrize("ending", ["sound", "cut", "stray bytes", "damaged second member"])
def test_records_that_really_repeat_are_kept(path, ending):
    frames = [frame(example(id=ints(n), x=strings(bytes(900 + n)))) for n in range(20)]
    chosen = random.Random(0).choices(frames, k=80_000)  # More than is inflated ahead.
    data = gzip.compress(b"".join(chosen), 1)
    second = flipped(compress(framed(7, 1), "gzip"), 8 * 12)
    endings = {"sound": data, "cut": data[:-8], "stray bytes": data + b"x"}
    path.write_bytes(endings.get(ending, data + second))
    with quietly():
        reader = Reader(path, {"id": fastrec.Fixed("int8")}, on_damage="skip", batch_size=99_999)
        kept = sum(len(batch["id"]) for batch in reader)
    assert kept == 80_000


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("after", [3, 10_000], ids=["shorter than it claims", "longer"])
def test_a_torn_record_loses_only_itself(path, compression, after):
    torn = frame(example(id=ints(-1), image=strings(bytes(range(256)) * 800)))[:1000]
    path.write_bytes(compress(framed(0, 100) + torn + framed(100, after), compression))
    with pytest.warns(DataWarning, match="record 100 .*other records start after 1,000"):
        assert flat(Reader(path, IDS, on_damage="skip")) == list(range(100 + after))


def test_a_tear_whose_length_happens_to_end_with_a_later_record(path):
    swallowed = framed(1, 2000)
    path.write_bytes(
        framed(0, 1) + header(len(swallowed) + 96) + bytes(100) + swallowed + framed(2001, 5)
    )
    assert survivors(path) == sorted(survivors(path, shuffle=True)) == list(range(2006))


def test_an_index_that_has_missed_such_a_tear_is_an_error_with_a_cure(path):
    swallowed = framed(1, 20)
    path.write_bytes(header(len(swallowed) + 96) + bytes(100) + swallowed + framed(21, 5))
    assert Reader(path, IDS).num_records == 6  # Without skipping, indexing goes by the headers.
    with pytest.raises(fastrec.DamageError, match="fastrec index --force --skip-damage"):
        survivors(path, shuffle=True)
    CliRunner().invoke(main, ["index", "--force", "--skip-damage", str(path)])
    assert sorted(survivors(path, shuffle=True)) == list(range(1, 26))


def test_records_inside_a_damaged_payload_stay_inside(path):
    outer = [frame(example(id=ints(n), file=strings(framed(50, 6)))) for n in (10, 11, 12)]
    for bit in range(0, 8 * len(outer[1]), 13):
        path.write_bytes(outer[0] + flipped(outer[1], bit) + outer[2])
        assert survivors(path) == [10, 12], bit
    inner_ends = {outer[1].index(framed(50, 6)) + len(framed(50, n)) for n in range(1, 7)}
    for size in set(range(1, len(outer[1]))) - inner_ends:
        path.write_bytes(outer[0] + outer[1][:size])
        assert survivors(path) == [10], size


def test_an_old_index_that_hid_records_is_built_anew(tmp_path):
    for name in ("torn", ".torn.fastrec-index"):
        shutil.copy(ROOT / "tests/fixtures/505a313-torn" / name, tmp_path)
    assert sorted(survivors(tmp_path / "torn", shuffle=True)) == list(range(60))


def test_repair_that_saves_nothing_fails(path, tmp_path):
    path.write_bytes(framed(0, 1)[:-1])
    result = CliRunner().invoke(main, ["repair", str(path), str(tmp_path / "out")])
    assert result.exit_code == 1 and "no record could be saved" in result.output
    assert list(tmp_path.iterdir()) == [path]


def test_a_closed_stderr_is_no_damage(path):
    command = f"{sys.executable} -m fastrec verify {write(path, numbered(0, 1))} 2>&-"
    assert subprocess.run(command, shell=True, capture_output=True).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self/io")
def test_recovery_reads_in_proportion_to_the_size_and_the_damage(path):
    def bytes_read(count):
        frames = [frame(payload) for payload in numbered(1000, 400)]
        frames[200] = bytes(20) + frames[200][20:]
        path.write_bytes(b"".join(frames) * count)
        with open("/proc/self/io") as before, open("/proc/self/io") as after:
            start = int(before.readline().split()[1])
            assert len(fastrec.verify(path).problems) == count
            return int(after.readline().split()[1]) - start

    assert bytes_read(400) < 13 * bytes_read(40)


def test_ctrl_c_interrupts_a_search_through_a_huge_hole(path):
    with open(path, "wb") as file:
        file.write(framed(0, 1))
        file.truncate(1 << 40)
    code = """if True:
        import signal, sys, fastrec
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(flush=True)
        fastrec.verify(sys.argv[1])
    """
    command = [sys.executable, "-c", code, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_length_met_in_recovery_is_not_held_in_memory(path):
    deflater = zlib.compressobj(1, wbits=31)
    parts = [framed(0, 1) + b"x" * 12 + header(2**39), *[bytes(1 << 24)] * 20]
    path.write_bytes(b"".join(map(deflater.compress, parts)) + deflater.flush())
    code = """
        import sys, fastrec
        print(fastrec.verify(sys.argv[1], max_record_bytes=1 << 20).records)
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """
    records, kilobytes = map(int, run_python(code, path).stdout.split())
    assert records == 1 and kilobytes < 250_000


@pytest.mark.parametrize("calls", ["enable;disable", ";enable", "enable;"])
def test_a_mapped_file_that_shrinks_whatever_faulthandler_does(path, calls):
    code = """
        import faulthandler, mmap, os, sys, fastrec
        before, after = (getattr(faulthandler, name, int) for name in sys.argv[2].split(";"))
        before()
        schema = {"id": fastrec.Fixed("int64"), "wide": fastrec.VarLen("int64", key="id", pad=0, max_length=9999)}
        batches = iter(fastrec.Reader(sys.argv[1], schema, shuffle=True))
        next(batches)
        __import__("time").sleep(0.3)
        after()
        with open(sys.argv[1], "r+b") as file:
            mapping = mmap.mmap(file.fileno(), 0)
            file.truncate(100)
        try:
            for batch in batches:
                pass
        except OSError as error:
            print("changed" in str(error), flush=True)
        faulthandler.disable()
        mapping[-1]
    """
    done = run_python(code, write(path, numbered(0, 30_000)), calls, check=False, timeout=60)
    assert (done.stdout, done.stderr, done.returncode) == ("True\n", "", -signal.SIGBUS)
