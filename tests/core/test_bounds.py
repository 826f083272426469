"""Memory follows the bytes that the work needs, whatever the sizes of the records or the threads."""

import sys
import zlib

import numpy as np
import pytest
from support import (
    IDS,
    example,
    feature_lists,
    field,
    flat,
    ints,
    numbered,
    run_python,
    strings,
    varint,
    write,
)

import fastrec
from fastrec import Fixed, Reader, Sequence, Tensor, VarLen
from fastrec._base.options import Options
from fastrec._engine.catalog import Catalog
from fastrec._engine.execution import in_file_order
from fastrec._files import fileset
from fastrec._files.expand import Expansion
from fastrec._schema.columns import PAYLOADS, Schema

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
MIB = 1 << 20


def peak_mib(statement, *paths):
    """How far a new interpreter's resident memory rises while it runs the statement."""
    code = f"""
        import sys, time, fastrec
        from fastrec import *
        paths, ids = sys.argv[1:], {{"id": Fixed("int64")}}
        def status(key):
            return int(next(line for line in open("/proc/self/status") if key in line).split()[1])
        def dawdle(reader):
            for step, batch in enumerate(reader):
                time.sleep(0.2 if step % 20 == 0 else 0)
        before = status("VmRSS")
        {statement}
        print((status("VmHWM") - before) >> 10)
    """
    return int(run_python(code, *paths).stdout.split()[-1])


def repeated_tensor(length, value):
    """An int64 TensorProto that gives one value for all its elements."""
    shape = field(2, field(2, b"\x08" + varint(length)))
    return strings(b"\x08\x09" + shape + field(10, varint(value)))


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """A tiny record and then 200 MiB of large ones; and a file that makes the mean record small."""
    folder = tmp_path_factory.mktemp("uneven")
    small, large = (example(id=ints(1), b=strings(bytes(size))) for size in (1, 2 * MIB))
    paths = (
        write(folder / "a", [small] + [large] * 100),
        write(folder / "b", [example(id=ints(1))] * 200_000),
    )
    yield paths
    paths[0].unlink()


@linux_only
@pytest.mark.parametrize(
    "statement",
    [
        "infer_schema(paths[0])",
        "for record in Records(paths[0]): pass",
        "from fastrec._cli import main; "
        "main(['repair', paths[0], paths[0] + '.new'], standalone_mode=False); "
        "__import__('os').remove(paths[0] + '.new')",
        "reader = Reader(paths, ids, batch_size=4, threads=2); reader.seek(1); next(iter(reader))",
        "Reader(paths, ids).gather(range(101))",
    ],
    ids=["infer", "iterate", "repair", "seek", "gather"],
)
def test_neither_the_first_nor_the_mean_record_sizes_the_work(uneven, statement):
    assert peak_mib(statement, *uneven) < 100


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_scan_fills_each_batch_up_to_its_bytes_or_its_records(path, compression):
    sizes = np.random.default_rng(0).choice([0, 90, 9000, 400_000], 600, p=[0.5, 0.3, 0.18, 0.02])
    payloads = [bytes([n % 256]) * size for n, size in enumerate(sizes)]
    expected = [[]]
    for payload in payloads:
        batch = [*expected[-1], payload]
        if expected[-1] and (len(batch) > 20 or sum(len(p) + 16 for p in batch) > 30_000):
            expected.append([])
        expected[-1].append(payload)
    options = Options(batch_size=20, threads=4)
    files = Catalog.open(write(path, payloads, compression), options).files
    found = in_file_order(files, PAYLOADS, options, batch_bytes=30_000)
    assert [batch["payload"].tolist() for batch, _ in found] == expected


def test_a_scan_counts_rows_that_are_larger_than_their_records(path):
    options = Options(batch_size=1000)
    files = Catalog.open(write(path, numbered(0, 10)), options).files
    schema = Schema.of({"absent": Fixed("int64", 1000, default=0)})
    found = in_file_order(files, schema, options, batch_bytes=32_000)
    assert [len(batch["absent"]) for batch, _ in found] == [4, 4, 2]


def steps(count):
    return feature_lists(v=[ints(1)] * count)


EXPANDING = {  # The spec, and the records of one batch of about 16 MiB.
    "padded": (
        'VarLen("int64", pad=0)',
        [example(v=ints(1))] * 63 + [example(v=ints(*[1] * 30_000))],
    ),
    "steps": ('Sequence(Fixed("int64"), pad=0, max_length=30_000)', [steps(2)] * 64),
    "tensor": (
        'Tensor("int64", [-1])',
        [example(v=repeated_tensor(1_000_000, 7), x=strings(bytes(130_000)))] * 2,
    ),
}


@linux_only
@pytest.mark.parametrize("threads", [2, 48])
@pytest.mark.parametrize("kind", EXPANDING)
def test_read_ahead_is_bounded_for_outputs_far_larger_than_their_records(path, kind, threads):
    spec, records = EXPANDING[kind]
    filler = example(x=strings(bytes(4000)))  # So that each batch is a run of its own.
    write(path, [record + filler for record in records] * 60)
    reader = f'Reader(paths, {{"v": {spec}}}, batch_size={len(records)}, threads={threads})'
    # Ahead, kept for reuse, and a few batches: the loop's, and the next one with its pieces.
    assert peak_mib(f"dawdle({reader})", path) < 64 + 96 + 6 * 16


@pytest.mark.parametrize("threads", [1, 8])
def test_pieces_that_ran_out_of_room_are_decoded_again_whole(path, threads):
    lengths = np.random.default_rng(1).choice([1, 5, 3_000_000], 90, p=[0.3, 0.4, 0.3]).tolist()
    filler = strings(bytes(100_000))
    write(path, [example(v=repeated_tensor(size, n), x=filler) for n, size in enumerate(lengths)])
    reader = Reader(path, {"v": Tensor("int64", [-1])}, batch_size=3, threads=threads)
    rows = (row for batch in reader for row in batch["v"])
    for n, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        assert len(row) == length and (row == n).all()


@linux_only
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_huge_batch_size_costs_what_the_records_need(path, compression):
    code = """
        import resource, sys, fastrec
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30,) * 2)
        schema = {"id": fastrec.Fixed("int64"), "wide": fastrec.Fixed("float32", 40_000, default=1)}
        options = dict(batch_size=10**9, threads=2)
        (batch,) = fastrec.Reader(sys.argv[1], schema, **options)
        assert batch["id"].tolist() == list(range(100)) and batch["wide"].sum() == 4_000_000
        assert not list(fastrec.Reader(sys.argv[1], schema, drop_remainder=True, **options))
    """
    run_python(code, write(path, numbered(0, 100), compression), OPENBLAS_NUM_THREADS="1")


@pytest.mark.parametrize("batch_size", [280, 400])
@pytest.mark.filterwarnings("ignore::fastrec.DataWarning")
def test_a_first_batch_of_over_256_mib_keeps_every_row(path, batch_size):
    records = numbered(0, 300)
    records[7] = records[270] = example(id=strings(b"no number"))
    schema = {**IDS, "wide": Fixed("uint8", MIB, default=3), "tokens": VarLen("int64")}
    batches = list(Reader(write(path, records), schema, batch_size=batch_size, on_mismatch="skip"))
    kept = [n for n in range(300) if n not in (7, 270)]
    assert flat(batches) == kept
    assert [row.tolist() for b in batches for row in b["tokens"]] == [[n] * (n % 7) for n in kept]
    assert all(batch["wide"].min() == batch["wide"].max() == 3 for batch in batches)


@pytest.mark.parametrize(
    ("spec", "batch_size", "shape", "cure"),
    [
        (Fixed("int64", key="id"), 2**50, (2**50,), "check the output's shape"),
        (Fixed("int64", 2**30, key="id"), 2**40, (2**40, 2**30), "check the output's shape"),
        (VarLen("int64", key="id", pad=0, max_length=2**60), 8, (8, 2**60), "lower max_length"),
        (
            Sequence(Fixed("int64", 2), pad=0, max_length=2**50),
            4,
            (4, 2**50, 2),
            "lower max_length",
        ),
    ],
)
def test_a_memory_error_names_the_output_its_shape_and_its_bytes(
    path, spec, batch_size, shape, cure
):
    reader = Reader(
        write(path, numbered(0, 9)), {"n": VarLen("int64"), "big": spec}, batch_size=batch_size
    )
    with pytest.raises(MemoryError) as raised:
        list(reader)
    size = 8 * int(np.prod(shape, dtype=object))
    for part in ('"big"', f"as int64, the shape {shape} takes {size:,} bytes", cure):
        assert part in str(raised.value)


def test_decode_and_gather_name_the_output_too(path):
    schema = {"id": VarLen("int64", pad=0, max_length=2**60)}
    with pytest.raises(MemoryError, match=r'"id".*\(2, 1152921504606846976\)'):
        fastrec.decode(numbered(0, 2), schema)
    for compression in ("none", "gzip"):
        reader = Reader(write(path / compression, numbered(0, 9), compression), schema)
        with pytest.raises(MemoryError, match=r'"id".*\(3, 1152921504606846976\)'):
            reader.gather([4, 0, 2])


@linux_only
def test_a_tensor_that_expands_past_all_memory_is_named(path):
    write(path, [example(v=repeated_tensor(2**27, 1))])
    code = """
        import resource, sys, fastrec
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30,) * 2)
        list(fastrec.Reader(sys.argv[1], {"v": fastrec.Tensor("int64", [-1])}, threads=1))
    """
    said = run_python(code, path, check=False, OPENBLAS_NUM_THREADS="1").stderr
    assert 'MemoryError: there is no memory for a batch of the output "v"' in said


def test_too_many_files_are_refused_before_any_is_examined(monkeypatch):
    monkeypatch.setattr(fileset, "expand", lambda *_: [Expansion(None, ["absent"] * 8_000_001)])
    with pytest.raises(ValueError, match="8,000,001 files are more than the 8,000,000"):
        Reader("many", IDS)


@linux_only
@pytest.mark.parametrize("call", ["reader.gather([0])", "decode(Records(paths), schema)"])
def test_a_loop_of_single_batches_does_not_grow(path, call):
    write(path, [example(x=strings(zlib.compress(bytes(700_000))))])
    start = (
        'schema = {"x": Raw("uint8", 700_000, compression="zlib")}; reader = Reader(paths, schema)'
    )
    assert peak_mib(f'{start}; [{call}["x"][0, :3000].copy() for _ in range(300)]', path) < 30


@linux_only
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_mix_lets_go_of_its_sources_finished_epochs(path, compression):
    write(path, [example(x=strings(bytes(4000)))] * 4000, compression)
    options = 'batch_size=64, shuffle="blocks", shuffle_buffer_bytes=64 << 20, threads=2'
    sources = f'[Reader(paths, {{"x": Raw("uint8", 4000)}}, seed=n, {options}) for n in (0, 1)]'
    assert peak_mib(f"all(zip(range(2000), mix({sources}, [1, 1])))", path) < 288


@linux_only
@pytest.mark.parametrize(
    ("spec", "use"),
    [
        ('Raw("uint8", (-1,), compression="zlib")', "reader.bucket('x').steps_per_epoch"),
        (
            'Raw("uint8", (-1,), compression="zlib")',
            "all(pyarrow.RecordBatchReader.from_stream(reader))",
        ),
        (
            'VarLen("int64", key="id", pad=0, max_length=25_000)',
            "all(pyarrow.RecordBatchReader.from_stream(reader))",
        ),
    ],
)
def test_scans_go_by_what_records_decode_to(path, spec, use):
    start = "import pyarrow; " if "pyarrow" in use and pytest.importorskip("pyarrow") else ""
    write(path, [example(id=ints(1), x=strings(zlib.compress(bytes(200_000))))] * 1500)
    assert (
        peak_mib(f'{start}reader = Reader(paths, {{"x": {spec}}}, batch_size=2); {use}', path) < 150
    )


@linux_only
def test_recognising_a_zlib_stream_keeps_none_of_it(path):
    write(path, [example(x=strings(zlib.compress(bytes(100 * MIB))))])
    read = 'list(Reader(paths, {"x": Raw("float32", (-1,))}))'
    refused = f"__import__('unittest').TestCase().assertRaises(SchemaError, lambda: {read})"
    assert peak_mib(refused, path) < 60


@pytest.mark.parametrize("kind", ["zlib", "tensor"])
def test_max_record_bytes_bounds_all_of_a_records_values(path, kind):
    value, spec = (
        strings(zlib.compress(bytes(MIB))),
        fastrec.Raw("uint8", (-1,), compression="zlib"),
    )
    if kind == "tensor":
        value, spec = repeated_tensor(MIB // 8, 5), Tensor("int64", (-1,))
    write(path, [feature_lists(x=[value] * steps) for steps in (3, 3, 4)])
    batches = iter(Reader(path, {"x": Sequence(spec)}, batch_size=2, max_record_bytes=3 * MIB + 9))
    assert next(batches)["x"].values.values.nbytes == 6 * MIB
    with pytest.raises(fastrec.SchemaError, match="max_record_bytes"):
        next(batches)
