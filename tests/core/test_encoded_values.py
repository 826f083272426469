"""Bytes values that are files or compressed, and features whose kind or shape misleads."""

import gzip
import io
import wave
import zlib

import numpy as np
import pytest
from support import example, feature_lists, flat, floats, ints, quietly, strings, write

import fastrec
from fastrec import Fixed, Raw, Reader, SchemaError, Sequence, Tensor, VarLen, decode

SAMPLES = np.arange(8, dtype="<i2")


def saved(save):
    out = io.BytesIO()
    save(out)
    return out.getvalue()


def save_wav(out):
    with wave.open(out, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(SAMPLES.tobytes())


FILES = {
    "WAV": saved(save_wav),
    ".npy": saved(lambda out: np.save(out, SAMPLES)),
    ".npz": saved(lambda out: np.savez(out, SAMPLES)),
    "PNG": b"\x89PNG\r\n\x1a\n" + bytes(8),
    "JPEG": b"\xff\xd8\xff\xe0\0\x10JFIF\0\1",
    "FLAC": b"fLaC\0\0\0\x22" + bytes(8),
}


def read(spec, value):
    return decode([example(x=strings(value))], {"x": spec})["x"]


@pytest.mark.parametrize("name", FILES)
def test_a_header_is_not_read_as_values(name):
    value = FILES[name]
    for spec in (Raw("int16", -1), Raw("int8", -1, pad=0, max_length=4, truncate=True)):
        with pytest.raises(SchemaError, match=rf'header as values.\n.*{name}.*Fixed\("bytes"\)'):
            read(spec, value)
    with pytest.raises(SchemaError, match=f"step 1(.|\n)*{name}"):
        steps = feature_lists(x=[strings(bytes(4)), strings(value)])
        decode([steps], {"x": Sequence(Raw("float32", -1))})
    assert read(Fixed("bytes"), value)[0] == read(Raw("uint8", -1), value)[0].tobytes() == value


@pytest.mark.parametrize("start", [b"\xff\xd8\xff", b"RIFF", b"x\x9c", b"\x1f\x8b\x08", b"II*\0"])
def test_numbers_may_match_a_short_signature(start):
    value = start.ljust(16, b"\0")
    assert read(Raw("int16", -1), value)[0].tobytes() == value


@pytest.mark.parametrize("module", [zlib, gzip])
@pytest.mark.parametrize("spec", [Raw("float32", 1000), Tensor("float32", 1000), Fixed("float32")])
def test_a_compressed_value_is_named(module, spec):
    value, name = module.compress(bytes(4000)), module.__name__
    inflates = module is zlib and isinstance(spec, Raw) and fastrec._core.HAS_ZLIB
    cure = 'compression="zlib"' if inflates else rf'Fixed\("bytes"\).*{name}.decompress'
    with pytest.raises(SchemaError, match=f"with {name}.*{cure}"):
        read(spec, value)
    assert module.decompress(read(Fixed("bytes"), value)[0]) == bytes(4000)


def test_what_does_not_inflate_is_not_called_compressed():
    with pytest.raises(SchemaError, match="That is 3 values of float32"):
        read(Raw("float32", 2), b"x\x9c" + b"\xff" * 10)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (example(shape=ints(2, 3, 4)), "holds 3 integers: 2, 3 and 4"),
        (example(shape=ints(-1)), "holds -1"),
        (example(shape=floats(24)), "holds a FloatList"),
        (example(shape=b""), "holds no value"),
        (feature_lists(shape=[ints(24)]), "is a feature list"),
    ],
)
def test_a_dimension_that_is_not_one_integer(shape, words):
    records = [example(x=strings(bytes(range(24)))) + shape]
    cure = r'\("shape", 2\)' if "3 integers" in words else r'Raw\("uint8", \(-1,\)\)'
    with pytest.raises(SchemaError, match=rf"{words}(.|\n)*{cure}"):
        decode(records, {"x": Raw("uint8", "shape")})
    assert decode(records, {"x": Raw("uint8", (-1,))})["x"].tolist() == [list(range(24))]


def test_mixed_kinds_are_named_and_each_cure_works(path):
    ys = [ints(1), floats(1.5), ints(2)]
    write(path, [example(id=ints(n), y=y) for n, y in enumerate(ys)])
    with pytest.raises(SchemaError, match="Other records hold an Int64List.*mixed") as caught:
        list(Reader(path))
    assert "Use Fixed" not in str(caught.value)
    for dtype in ("int64", "float32"):
        with pytest.raises(SchemaError, match="Other records hold.*kinds are mixed"):
            list(Reader(path, {"y": Fixed(dtype)}))

    assert flat(Reader(path, {"id": Fixed("int64")})) == [0, 1, 2]
    with quietly():
        assert flat(Reader(path, on_mismatch="skip")) == [0, 2]
    pairs = zip(fastrec.Records(path), ["int64", "float32", "int64"], strict=True)
    assert [decode([r], {"y": Fixed(dtype)})["y"][0] for r, dtype in pairs] == [1, 1.5, 2]


def test_mixed_kinds_in_one_feature_list():
    with pytest.raises(SchemaError, match="Other steps hold an Int64List.*mixed"):
        decode([feature_lists(y=[ints(1), floats(1.5)])], {"y": Sequence(VarLen("int64"))})


def test_a_spec_of_the_wrong_kind_is_no_mix(path):
    schema = fastrec.infer_schema(write(path, [example(y=ints(1))]))
    schema["y"] = Fixed("float32")
    with pytest.raises(SchemaError, match=r'Use Fixed\("int64"\)'):
        list(Reader(path, schema))


@pytest.mark.parametrize(
    ("values", "note"),
    [
        ([FILES["JPEG"], b"", FILES["JPEG"]], "JPEG"),
        ([FILES["JPEG"], FILES["PNG"], FILES["JPEG"]], "mixed: 2 JPEG and 1 PNG"),
        ([FILES["JPEG"], b"<html>", b"<html>"], "mixed: 2 text and 1 JPEG"),
        ([zlib.compress(b"abc")], "zlib"),
        ([b"x^2 + y^2", "é".encode() * 200], "text"),
        ([b"abcd", bytes(4), b"x\x9c\xff\xff"], "binary: see fastrec.Raw"),
        ([bytes.fromhex("0803 1200 2204 01000000")], "TensorProto: see fastrec.Tensor"),
    ],
)
def test_the_note_goes_by_all_values(path, values, note):
    schema = fastrec.infer_schema(write(path, [example(x=strings(value)) for value in values]))
    assert schema.features["x"].note == note
