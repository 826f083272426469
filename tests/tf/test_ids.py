"""Hash and Lookup against TensorFlow's own ops."""

import random

import pyarrow as pa
import pytest
import tensorflow as tf
from support import example, ints, strings, write

import fastrec
from fastrec import Fixed, Hash, Lookup, Partition, Reader, VarLen

RNG = random.Random(0)
STRINGS = [RNG.randbytes(size) for size in [*range(300), 1024, 4097] for _ in range(3)]


@pytest.mark.parametrize("buckets", [1, 1000, 1 << 20, 2**62 - 1])
def test_hash_for_every_length(buckets):
    expected = tf.strings.to_hash_bucket_fast(STRINGS, buckets).numpy().tolist()
    singly = [example(x=strings(value)) for value in STRINGS]
    assert fastrec.decode(singly, {"x": Hash(Fixed("bytes"), buckets)})["x"].tolist() == expected
    listed = fastrec.decode([example(x=strings(*STRINGS))], {"x": Hash(VarLen("bytes"), buckets)})
    assert listed["x"].tolist() == [expected]


@pytest.mark.parametrize("dtype", ["bytes", "int64"])
def test_lookup_from_a_file(path, dtype):
    values = list({RNG.randrange(-(2**63), 2**63) >> RNG.randrange(64) for _ in range(3000)})
    path.write_text("".join(f"{value}\n" for value in values[::2]))
    index, key = tf.lookup.TextFileIndex, tf.string if dtype == "bytes" else tf.int64
    lines = tf.lookup.TextFileInitializer(
        str(path), key, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    table = tf.lookup.StaticVocabularyTable(lines, 97)
    values = [b"%d" % value for value in values] if dtype == "bytes" else values
    record = example(x=(strings if dtype == "bytes" else ints)(*values))
    spec = Lookup(VarLen(dtype), path, oov_buckets=97)
    assert fastrec.decode([record], {"x": spec})["x"].tolist() == [
        table[tf.constant(values, key)].numpy().tolist()
    ]
    assert spec.num_ids == table.size()


def test_into_a_dataset_and_arrow(tmp_path):
    write(tmp_path / "day=x/part-0", [example(x=strings(b"b", b"a")), example(x=strings(b"a"))])
    reader = Reader(tmp_path, {"x": Lookup(VarLen("bytes"), ["a", "b"]), "day": Partition()})
    [batch] = fastrec.tf.dataset(reader)
    assert batch["x"].to_list() == [[1, 0], [0]] and batch["day"].numpy().tolist() == [b"x"] * 2
    assert pa.table(reader).to_pydict() == {"x": [[1, 0], [0]], "day": [b"x"] * 2}
