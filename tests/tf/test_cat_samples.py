"""`fastrec cat` on real files by other people, against protobuf."""

import base64
import csv
import json
import math

import tensorflow as tf
from click.testing import CliRunner
from support.reference import values_of

import fastrec
from fastrec._cli import main


def as_json(feature):
    def one(value):
        if not isinstance(value, bytes):
            return value if math.isfinite(value) else str(value)
        text = value.decode(errors="ignore").replace("\0", "")
        return text if text.encode() == value else {"base64": base64.b64encode(value).decode()}

    return list(map(one, values_of(feature)))


def test_cat_gives_protobufs_values(samples):
    with open(samples / "SOURCES.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    names = [r["file"] for r in rows if r["what it holds"].startswith(("Example", "SequenceEx"))]
    assert names
    for path in (samples / name for name in names):
        lines = CliRunner().invoke(main, ["cat", "-"], path.read_bytes()).stdout.splitlines()
        for line, record in list(zip(lines, fastrec.Records(path), strict=True))[:1000]:
            parsed = tf.train.SequenceExample.FromString(record)  # Its context is an Example's.
            lists = parsed.feature_lists.feature_list
            assert json.loads(line) == {
                "features": {key: as_json(f) for key, f in parsed.context.feature.items()},
                "feature_lists": {key: list(map(as_json, lists[key].feature)) for key in lists},
            }, path
