"""cat, standard input and head --skip."""

import base64
import json
import os
import pty
import random
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import (
    compress,
    example,
    feature_lists,
    field,
    flipped,
    floats,
    frame,
    ints,
    numbered,
    run_python,
    strings,
    write,
    write_shards,
)

from fastrec._cli import main

FASTREC = [sys.executable, "-m", "fastrec"]
ODD = [
    example(
        f=floats(0.1, float("nan"), float("inf"), -float("inf")),
        n=ints(-(2**63), 2**63 - 1),
        s=strings(b"\xff", b"a\0", "é\x1b\n".encode(), b""),
        none=b"",
    )
    + feature_lists(steps=[floats(float("nan")), ints()]),
    example({b"\xfe": ints(1), b"\xff": ints(2), '"\\': ints(3), "": ints(4)}),
    example({b"\xff": ints(1), b"\\xff": ints(2)}),
    example({"a\tb": ints(1)}),
    field(7, b"another message"),
    b"",
]


def run(*arguments, input=None, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def lines(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def ids_in(records):
    return [record["features"]["id"][0] for record in records]


def framed(records):
    return b"".join(map(frame, records))


def as_bytes(value):
    return base64.b64decode(value["base64"]) if isinstance(value, dict) else value.encode()


def test_cat_loses_no_value(path):
    output = run("cat", write(path, ODD)).stdout
    assert output.isascii() and "\x1b" not in output
    values, keys, *whole, empty = lines(output)
    assert values == {
        "features": {
            "f": [0.10000000149011612, "nan", "inf", "-inf"],
            "n": [-(2**63), 2**63 - 1],
            "none": [],
            "s": [{"base64": "/w=="}, {"base64": "YQA="}, "é\x1b\n", ""],
        },
        "feature_lists": {"steps": [["nan"], []]},
    }
    assert keys["features"] == {"\\xfe": [1], "\\xff": [2], '"\\': [3], "": [4]}
    assert [as_bytes(record["bytes"]) for record in whole] == ODD[2:5]
    assert empty == {"features": {}, "feature_lists": {}}


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_jq_reads_what_cat_prints(path):
    output = run("cat", write(path, ODD[1:])).stdout
    assert lines(subprocess.check_output(["jq", "-c", "."], input=output, text=True)) == lines(
        output
    )


@pytest.mark.parametrize("records", [0, 1, 6])
def test_head_json_is_one_indented_array(path, records):
    output = run("head", "--json", "-n", records, write(path, ODD)).stdout
    parsed = json.loads(output, parse_constant=pytest.fail)
    assert output == json.dumps(parsed, indent=2) + "\n" and len(parsed) == records
    assert parsed[:1] == lines(run("cat", path).stdout)[: min(records, 1)]
    assert records < 2 or parsed[1]["features"]["\udcff"] == [2]


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_standard_input_reads_as_a_file_does(path, compression):
    data = write(path, numbered(0, 700, lambda n: 300), compression).read_bytes()
    for command in ["cat"], ["head", "--skip", 650], ["count"], ["inspect"], ["verify"]:
        expected = run(*command, "--json", path).stdout.replace(str(path), "standard input")
        assert run(*command, "--json", "-", input=data).stdout == expected


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("harm", ["cut", "header", "data"])
def test_damage_comes_after_the_records_before_it(path, piped, compression, harm):
    before, rest = framed(numbered(0, 300)), framed(numbered(300, 50))
    rest = {"cut": rest[:20], "header": flipped(rest, 3), "data": flipped(rest, 8 * 14)}[harm]
    path.write_bytes(data := compress(before + rest, compression))
    given, name = ("-", "standard input") if piped else (path, path)
    result = run("cat", given, input=data, status=1)
    assert ids_in(lines(result.stdout)) == list(range(300))
    place = f"{name}, record 300 (byte {len(before):,})"
    assert place in result.stderr and place in run("verify", given, input=data, status=1).stdout


@pytest.mark.parametrize(
    "harm", [lambda d: d[: len(d) // 2], lambda d: flipped(d, len(d) * 8 - 40)]
)
def test_a_broken_stream_on_standard_input_gives_what_the_file_gives(path, harm):
    path.write_bytes(data := harm(compress(framed(numbered(0, 300) * 2), "gzip")))
    piped = run("cat", "-", input=data, status=1)
    assert piped.stdout == run("cat", path, status=1).stdout != ""
    assert "gzip stream" in piped.stderr
    for command in "count", "verify":
        assert "gzip stream" in run(command, "-", input=data, status=1).output


def test_standard_input_among_files(tmp_path):
    first, middle, last = write_shards(tmp_path, [2, 3, 4])
    files, data = (first, "-", last), middle.read_bytes()
    assert ids_in(lines(run("cat", *files, input=data).stdout)) == list(range(9))
    counts = json.loads(run("count", "--json", *files, input=data).stdout)["files"]
    assert [file["records"] for file in counts] == [2, 3, 4]
    assert "9 records" in run("inspect", *files, input=data).stdout
    assert ids_in(json.loads(run("head", "--json", "--skip", 4, *files, input=data).stdout)) == [
        4,
        5,
        6,
    ]


def test_mistakes_with_standard_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("count", "-", input=b"").stdout == "0\n"
    assert "only once" in run("cat", "-", "-", status=2).stderr
    assert "does not read standard input" in run("index", "-", status=2).stderr
    assert "input is not a TFRecord file" in run("cat", "-", input=b"some text", status=1).stderr
    write(tmp_path / "-", numbered(0, 2))
    assert run("count", "./-").stdout == "2\n" and run("count", "-", input=b"").stdout == "0\n"
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", terminal)
        with pytest.raises(Exception, match="is a terminal"):
            main(["cat", "-"], standalone_mode=False)


def test_head_leaves_a_pipe_that_stays_open():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with open(writing, "wb", buffering=0) as pipe:
        head = subprocess.Popen([*FASTREC, "head", "-"], stdin=reading, stdout=subprocess.PIPE)
        os.close(reading)
        pipe.write(framed(numbered(0, 3)).ljust(260 << 10, b"\1"))
        assert b"record 2" in head.communicate(timeout=60)[0] and head.returncode == 0


def test_cat_is_quiet_when_its_pipe_closes(path):
    command = [*FASTREC, "cat", write(path, numbered(0, 100) * 200, "gzip")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as cat:
        assert ids_in(lines(cat.stdout.readline())) == [0]
        cat.stdout.close()
        assert cat.stderr.read() == b"" and cat.wait() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_data(tmp_path):
    code = """
        import os, sys
        from fastrec._cli import main
        sys.stdout = open(os.devnull, "w")
        for path in sys.argv[1:]:
            for command in ["cat", path], ["cat", "-"], ["head", "--json", "-n", "9999", path]:
                sys.stdin = open(path)
                main(command, standalone_mode=False)
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
    """
    member = compress(framed([example(text=strings(b"x" * 50_000))] * 60), "gzip")
    (tmp_path / "some").write_bytes(member)
    (tmp_path / "more").write_bytes(member * 10)
    some, more = map(int, run_python(code, tmp_path / "some", tmp_path / "more").stderr.split())
    assert more - some < 15_000  # In kB, of 27,000 more.


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_skip(tmp_path, compression, indexed):
    write_shards(tmp_path, [4, 0, 3, 5], compression)
    if indexed:
        run("index", tmp_path)
    for skip in [*range(14), 10**30]:
        found = json.loads(run("head", "--json", "--skip", skip, tmp_path).stdout)
        assert ids_in(found) == list(range(12))[skip : skip + 3]
    assert run("head", "--skip", 5, tmp_path).stdout.startswith("record 5 ")


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_skip_meets_only_the_damage_in_its_way(path, compression):
    size = len(frame(record := example(id=strings(random.Random(0).randbytes(40)))))
    path.write_bytes(compress(flipped(framed([record] * 9), 8 * (size + 30))[:-1], compression))
    assert run("head", "--skip", 5, path).stdout.count("record ") == 3
    for skip in 7, 20:
        assert f"record 8 (byte {8 * size})" in run("head", "--skip", skip, path, status=1).stderr
