"""Partition, which reads the names of Spark's and Hive's folders."""

import json
import pickle
from itertools import islice

import pytest
from click.testing import CliRunner
from support import IDS, numbered, quietly, write

import fastrec
from fastrec import Fixed, Partition, Reader, SchemaError
from fastrec._cli import main

FOLDERS = [
    "day=01/city=a%2Fb%3Dc+d",
    "day=2/city=K%C3%B6ln",
    "day=2/city=__HIVE_DEFAULT_PARTITION__",
]
VALUES = [(1, b"a/b=c+d"), (2, "Köln".encode()), (2, b"?")]
SCHEMA = {**IDS, "day": Partition("int32"), "place": Partition(key="city", default="?")}


@pytest.fixture(params=["none", "gzip"])
def folder(tmp_path, request):
    for n, name in enumerate(FOLDERS):
        write(tmp_path / "logs" / name / "part-0", numbered(10 * n, 10), request.param)
    return tmp_path / "logs"


def rows_of(batches):
    return [
        row for b in batches for row in zip(*(b[name].tolist() for name in SCHEMA), strict=True)
    ]


def expected(numbers):
    return [(n, *VALUES[n // 10]) for n in numbers]


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_each_record_has_its_own_files_values(folder, shuffle):
    reader = Reader(folder, SCHEMA, batch_size=7, shuffle=shuffle)
    assert sorted(rows_of(pickle.loads(pickle.dumps(reader)))) == expected(range(30))
    assert rows_of([reader.gather([25, 3])]) == expected([25, 3])
    assert sorted(rows_of(reader.filter(lambda batch: batch["day"] == 2))) == expected(
        range(10, 30)
    )
    with quietly():
        parts = [reader.split(0.5, 0.5, by=Partition(key="day"), seed=n)[0] for n in range(20)]
    assert {part.num_records for part in parts} == {0, 10, 20, 30}


def test_the_sources_of_a_mix_keep_their_own(folder):
    sources = [Reader(folder / name, SCHEMA) for name in FOLDERS]
    rows = rows_of(islice(fastrec.mix(sources), 2))
    assert sorted(set(rows)) == expected(range(30))


def test_a_null_is_missing(folder):
    schema = {"city": Partition()}
    with pytest.raises(SchemaError, match='no value for "city".*default='):
        list(Reader(folder, schema))
    with quietly():
        assert sum(len(batch["city"]) for batch in Reader(folder, schema, on_mismatch="skip")) == 20


def test_other_dtypes(tmp_path):
    write(tmp_path / "ok=true/rate=0.5/part-0", numbered(0, 1))
    [batch] = Reader(tmp_path, {"ok": Partition("bool"), "rate": Partition("float32")})
    assert (batch["ok"].tolist(), batch["rate"].tolist()) == ([True], [0.5])


def test_mistakes(folder, tmp_path):
    with pytest.raises(SchemaError, match='key="city" or "day"'):
        Reader(folder, {"dya": Partition(default="")})
    with pytest.raises(SchemaError, match='cannot be read as int64.*Partition\\("bytes"\\)'):
        Reader(folder, {"city": Partition("int64")})
    with pytest.raises(ValueError, match="is a Partition"):
        fastrec.decode(numbered(0, 1), SCHEMA)
    with pytest.raises(ValueError, match="is in no record"):
        fastrec.Writer(tmp_path / "out", SCHEMA)
    with pytest.raises(ValueError, match="lambda batch: batch"):
        Reader(folder, SCHEMA).cache(tmp_path / "cache")


def test_a_cache_follows_a_folder_that_is_renamed(tmp_path):
    for n in range(3):
        write(tmp_path / f"logs/day={2 * n}/part-0", numbered(9000 * n, 9000 if n != 1 else 1))
    for day in 2, 3:
        (tmp_path / "logs/day=2").rename(tmp_path / f"logs/day={day}")
        cached = Reader(tmp_path / "logs", {"day": Partition("int64")}).cache(tmp_path / "c", dict)
        assert cached.gather([9000])["day"].tolist() == [day]


def test_inspect_suggests_it(folder):
    printed = json.loads(CliRunner().invoke(main, ["inspect", "--json", str(folder)]).output)
    schema = eval(printed["schema"])
    assert schema["id"] == Fixed("int64")
    assert (schema["day"], schema["city"]) == (Partition(), Partition(default=b""))
    assert sum(len(batch["city"]) for batch in Reader(folder, schema)) == 30


def test_a_path_is_taken_for_where_it_leads(tmp_path):
    for name in "day=1", "other", "x=a::b/day=4":
        write(tmp_path / name / "a", numbered(0, 1))
    paths = [
        f"simplecache::file://{tmp_path}/day=1/a",
        tmp_path / "day=1/../other/a",
        tmp_path / "x=a::b/day=4/a",
    ]
    [batch] = Reader(paths, {"day": Partition("int64", default=-1)})
    assert batch["day"].tolist() == [1, -1, 4]


def test_ids_of_partitions(folder):
    city = Partition(key="city", default="?")
    reader = Reader(folder, {"x": fastrec.Lookup(city, ["?", "Köln"], default=7)})
    assert reader.gather([0, 10, 20])["x"].tolist() == [7, 1, 0]
    with pytest.raises(ValueError, match="the folder .* is not in the vocabulary"):
        Reader(folder, {"x": fastrec.Lookup(city, ["?"])})


def test_it_is_not_lost_to_a_default_or_a_repair(folder, tmp_path):
    with pytest.raises(SchemaError, match="fastrec.Partition"):
        list(Reader(folder, {"day": Fixed("int64", default=0)}))
    result = CliRunner().invoke(main, ["repair", str(folder), str(tmp_path / "out")])
    assert "different partitions" in result.output
