import numpy as np
import pytest
from support import IDS, example, flat, floats, ids, ints, strings, write
from support.documents import TOKENS, write_documents

import fastrec
from fastrec import Raw, Reader


@pytest.fixture
def paths(tmp_path):
    return write_documents(tmp_path, [1, 9, 2, 8, 1, 8])


def test_bad_arguments(paths):
    for by in "id", "tokns", ["tokens"]:
        with pytest.raises(ValueError, match='length varies.*Use "tokens"'):
            Reader(paths, TOKENS | IDS).bucket(by)
    with pytest.raises(ValueError, match="max_tokens.*0"):
        Reader(paths, TOKENS).bucket("tokens", max_tokens=0)


def test_records_of_similar_length_share_a_batch(paths):
    batches = ids(Reader(paths, TOKENS | IDS, batch_size=3).bucket("tokens"))
    assert sorted(map(sorted, batches)) == [[0, 2, 4], [1, 3, 5]]


def test_a_record_over_the_budget_is_a_located_error_or_skipped(paths):
    with pytest.raises(fastrec.SchemaError, match="(?s)record 1.*max_tokens=8"):
        list(Reader(paths, TOKENS).bucket("tokens", max_tokens=8))
    stream = Reader(paths, TOKENS | IDS, on_mismatch="skip").bucket("tokens", max_tokens=8)
    with pytest.warns(fastrec.DataWarning, match="record 1"):
        assert sorted(flat(stream)) == [0, 2, 3, 4, 5]
    assert stream.stats.skipped_records == 1


def test_a_mismatch_in_another_output_leaves_a_short_batch(path):
    write(
        path,
        [example(id=floats(1) if n == 2 else ints(n), tokens=ints(*[1] * n)) for n in range(4)],
    )
    stream = Reader(path, TOKENS | IDS, batch_size=2, on_mismatch="skip").bucket("tokens")
    with pytest.warns(fastrec.DataWarning, match="record 2"):
        assert sorted(map(sorted, ids(stream))) == [[0, 1], [3]]


@pytest.mark.parametrize("max_tokens", [None, 4096])
def test_batches_are_90_percent_full(path, max_tokens):
    sizes = np.random.default_rng(0).lognormal(4, 0.8, 5000).astype(int).clip(1, 1024)
    write(path, (example(tokens=strings(b"\1" * size)) for size in sizes))
    reader = Reader(path, {"tokens": Raw("uint8", (-1,), pad=0)}, shuffle=True, batch_size=32)
    batches = [batch["tokens"] for batch in reader.bucket("tokens", max_tokens=max_tokens)]
    assert sum(batch.sum() for batch in batches) == sizes.sum()
    assert sizes.sum() >= 0.9 * sum(batch.size for batch in batches)
    widths = [batch.shape[1] for batch in batches]
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.4


def test_a_state_says_what_differs(paths):
    def stream(size, budget=None):
        return Reader(paths, TOKENS, batch_size=size).bucket("tokens", max_tokens=budget)

    stream(2, 20).load_state_dict(stream(3, 20).state_dict())
    with pytest.raises(ValueError, match="max_tokens=30, but.*max_tokens=20"):
        stream(2, 20).load_state_dict(stream(2, 30).state_dict())
    begun = stream(3)
    stream(2).load_state_dict(begun.state_dict())  # Between epochs, the batch size may change.
    begun.seek(1)
    with pytest.raises(ValueError, match="batch_size=3, but.*batch_size=2"):
        stream(2).load_state_dict(begun.state_dict())


@pytest.mark.parametrize("max_tokens", [None, 100])
def test_a_stored_length_is_not_taken_for_the_output_to_go_by(path, max_tokens):
    with fastrec.Writer(path) as writer:
        writer.write_batch({"tokens": [[1] * 2, [1] * 50], "length": [2, 50]})
    reader = fastrec.Reader(path, dict.fromkeys(["tokens", "length"], fastrec.VarLen("int64")))
    with pytest.raises(ValueError, match="name the output that it is the length of"):
        list(reader.bucket("length", max_tokens=max_tokens))
