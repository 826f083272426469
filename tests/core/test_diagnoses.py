import pytest
from support import example, feature_lists, floats, frame, ints, strings, write

import fastrec
from fastrec import Fixed, Raw, Reader, SchemaError, Sequence, Tensor, VarLen

TENSOR = bytes.fromhex("0803 1204 12020802 2208 01000000 02000000")


def test_the_whole_message(path):
    good, bad = example(image=strings(bytes(3072))), example(image=strings(bytes(12288)))
    with pytest.raises(SchemaError) as caught:
        list(Reader(write(path, [good, good, bad]), {"x": Raw("uint8", (32, 32, 3), key="image")}))
    offset = 2 * len(frame(good))
    assert str(caught.value) == (
        f'feature "image" in {path}, record 2 (byte {offset:,}):\n'
        'Raw("uint8", (32, 32, 3), key="image") needs 3,072 bytes, found 12,288.\n'
        "That is 4 times as many: was it written as float32 or int32?"
    )
    assert vars(caught.value) == {
        "path": str(path),
        "record": 2,
        "offset": offset,
        "feature": "image",
    }


@pytest.mark.parametrize(
    ("record", "spec", "words"),
    [
        (example(lable=ints(1), other=ints(1)), Fixed("int64"), 'Did you mean "lable"?'),
        (
            example({"image/class/label": ints(1)}),
            Fixed("int64"),
            'Did you mean "image/class/label"?',
        ),
        (example(a=ints(1), b=ints(1)), Fixed("int64"), 'The keys are "a" and "b".'),
        (
            example(label=floats(1, 2)),
            Fixed("int64"),
            'found a FloatList. Use Fixed("float32", (2,))',
        ),
        (example(label=ints(1, 2, 3)), Fixed("int64"), 'Use shape [3], as in Fixed("int64", (3,))'),
        (example(label=ints(1, 2, 3)), VarLen("int64", 2), "needs a multiple of 2 values, found 3"),
        (example(label=strings(bytes(8))), Fixed("float32", 2), "use Raw(dtype, shape)"),
        (example(label=floats(1, 2)), Raw("float32", 2), 'Use Fixed("float32", (2,))'),
        (example(label=strings(bytes(16))), Raw("float32", 2), "float64 or int64"),
        (example(label=strings(bytes(12))), Raw("float32", 2), "That is 3 values of float32"),
        (example(label=strings(b"a", b"b")), Raw("uint8", 1), "needs one bytes value, found 2"),
        (example(label=strings(TENSOR)), Raw("int32", 2), 'Use Tensor("int32", (2,))'),
        (example(label=strings(TENSOR)), Raw("int16", -1), "would read a header as values"),
        (example(label=strings(TENSOR)), Tensor("int64", 2), "needs int64, found int32"),
        (example(label=strings(TENSOR)), Tensor("int32", 3), "tensor of shape (2,)"),
        (example(label=strings(bytes(8))), Tensor("int32", 2), "not a valid one"),
        (example(label=strings(b"\xff\xd8\xff\xe0..")), Raw("uint8", 9), "encoded JPEG"),
        (example(label=strings(b"\x89PNG\r\n\x1a\n")), Raw("uint8", 9), "encoded PNG"),
        (
            example(label=strings(b"a"), hight=ints(1)),
            Raw("uint8", "height"),
            'Did you mean "hight"?',
        ),
        (
            feature_lists(label=[ints(1)]),
            VarLen("int64"),
            'feature list. Use Sequence(Fixed("int64"))',
        ),
        (example(label=ints(1)), Sequence(Fixed("int64")), 'plain feature. Use Fixed("int64")'),
        (
            feature_lists(label=[ints(1), ints(1, 2)]),
            Sequence(Fixed("int64")),
            'Sequence(VarLen("int64"))',
        ),
        (b"plain words", Fixed("int64"), "not a tf.train.Example. It looks like plain text"),
        (b"\x08\x01", Fixed("int64"), "fastrec.Records"),
    ],
)
def test_each_mistake_gets_its_cure(record, spec, words):
    with pytest.raises(SchemaError) as caught:
        fastrec.decode([record], {"label": spec})
    assert words in str(caught.value)


def test_keys_from_a_file_cannot_drive_the_terminal():
    with pytest.raises(SchemaError) as caught:
        fastrec.decode([example({"label\u009b2J\u202e": ints(1)})], {"label": Fixed("int64")})
    assert r'"label\x9b2J\u202e"' in str(caught.value)
