"""A misspelt key is refused, and one that is really optional reads as its default."""

import pytest
from support import IDS, example, flat, ints, strings, write

import fastrec
from fastrec import Fixed, Reader, SchemaError, VarLen

OPTIONAL = Fixed("int64", default=-1)


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        ("lable", "label"),
        ("Label", "label"),
        ("labels", "label"),
        ("input_id", "input_ids"),
        ("imageId", "image_id"),
        ("image_class_label", "image/class/label"),
        ("image/clas/label", "image/class/label"),
        ("label", "image/class/label"),
        ("targets/label", "label"),
    ],
)
@pytest.mark.parametrize("spec", [OPTIONAL, VarLen("int64"), fastrec.Sequence(Fixed("int64"))])
def test_a_misspelt_key_is_refused(path, asked, stored, spec):
    write(path, [example({"id": ints(0), stored: ints(7)})] * 3)
    with pytest.raises(SchemaError, match=f'key="{stored}"') as caught:
        list(Reader(path, {**IDS, asked: spec}))
    assert caught.value.feature == asked


@pytest.mark.parametrize(
    "use",
    [
        lambda reader: reader.gather([0]),
        lambda reader: list(reader.select([0])),
        lambda reader: list(reader.map(dict)),
        lambda reader: next(iter(fastrec.mix([reader], [1]))),
        lambda reader: fastrec.decode([example(label=ints(7))], reader.schema),
    ],
)
def test_by_every_way_to_read_and_each_time(path, use):
    reader = Reader(write(path, [example(label=ints(7))]), {"lable": OPTIONAL})
    for _ in range(2):
        with pytest.raises(SchemaError, match='Did you mean "label"'):
            use(reader)


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        ("weight", "height"),
        ("label_weight", "label"),
        ("feature_11", "feature_10"),
        ("box_xmin", "box_xmax"),
        ("a_to_b", "b_to_a"),
    ],
)
def test_another_feature_is_no_misspelling(path, asked, stored):
    write(path, [example({stored: ints(7)})])
    [batch] = Reader(path, {asked: OPTIONAL})
    assert batch[asked].tolist() == [-1]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_key_that_one_late_record_has_is_optional(path, compression):
    common = example(label=ints(7), filler=strings(bytes(10_000)))
    write(path, [common] * 2500 + [example(labels=ints(5))] + [common] * 70, compression)
    found = flat(Reader(path, {"id": Fixed("int64", default=0, key="labels")}))
    assert found == [0] * 2500 + [5] + [0] * 70


@pytest.mark.filterwarnings("ignore::fastrec.DataWarning")
def test_a_near_match_that_the_schema_names_is_another_feature(path):
    write(path, [example(label=ints(7))])
    [batch] = Reader(path, {"labels": OPTIONAL, "other": fastrec.Present("label")})
    assert batch["labels"].tolist() == [-1]


def test_many_absent_keys_among_many_others(path):
    write(path, [example({f"column_{n}_price": ints(n) for n in range(2000)})])
    schema = {f"colunm_{n}_price": VarLen("int64") for n in range(1500, 1530)}
    with pytest.raises(SchemaError, match='Did you mean "column_1500_price"'):
        list(Reader(path, schema))
