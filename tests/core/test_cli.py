import gzip
import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import (
    IDS,
    example,
    feature_lists,
    flat,
    flipped,
    floats,
    ints,
    numbered,
    run_python,
    strings,
    write,
    write_shards,
)

import fastrec
from fastrec._cli import main


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout, parse_constant=pytest.fail)


@pytest.fixture
def mixed(path):
    first = example(
        n=ints(3), f=floats(0.5, float("inf")), text=strings(b"\x1b[2Jhi"), raw=strings(b"\xff\0")
    )
    return write(
        path,
        [first + feature_lists(s=[ints(1), ints(2)]), example({"n": ints(-7), "\u009bx": ints(1)})],
    )


def test_inspect(mixed):
    output = run("inspect", mixed).stdout
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in output.splitlines() if line}
    assert rows["n"] == "int64 100% 1 -7 to 3"
    assert rows["s"] == "int64 50.0% 2 steps of 1 1 to 2"
    assert "\u009b" not in output
    assert eval(output.partition("schema = ")[2]) == fastrec.infer_schema(mixed)
    found = run_json("inspect", mixed)
    assert found["records"] == 2 and found["features"][0]["values"] == [0.5, "inf"]


def test_head(mixed):
    output = run("head", "-n", 1, mixed).stdout
    assert r'text: bytes[1] "\x1b[2Jhi"' in output and "record 1" not in output
    first = run_json("head", mixed)[0]
    assert first["features"]["raw"] == [{"base64": "/wA="}] and first["feature_lists"] == {
        "s": [[1], [2]]
    }


def test_head_of_records_that_are_no_examples(path):
    assert (
        'Not an Example. It looks like plain text. "hello"'
        in run("head", write(path, [b"hello"])).stdout
    )


def test_count_and_index(tmp_path, cache):
    paths = write_shards(tmp_path, [3, 0, 9], "gzip")
    assert run("count", paths[0]).stdout == "3\n"
    assert run("count", tmp_path).stdout.splitlines()[-1] == "12  total"
    assert [file["records"] for file in run_json("index", tmp_path)["files"]] == [3, 0, 9]
    assert len(list(cache.iterdir())) == 3


def test_verify_and_repair(tmp_path):
    good, bad = write_shards(tmp_path / "in", [5, 5])
    damaged = flipped(bad.read_bytes(), 1)[:-3]
    bad.write_bytes(damaged)
    assert "no damage" in run("verify", good).stdout
    assert "8 good records, 2 problems" in run("verify", tmp_path / "in", status=1).stdout
    assert [p["record"] for p in run_json("verify", bad, status=1)["files"][0]["problems"]] == [
        0,
        4,
    ]
    assert run_json("repair", good, bad, tmp_path / "out")["records"] == 8
    assert flat(fastrec.Reader(tmp_path / "out", IDS)) == [0, 1, 2, 3, 4, 6, 7, 8]
    assert "never in place" in run("repair", bad, bad, status=2).stderr
    assert bad.read_bytes() == damaged


@pytest.mark.parametrize("command", ["inspect", "head", "count", "index", "bench"])
def test_a_mistake_is_a_message(command, path):
    assert "no such file" in run(command, path, status=2).stderr
    path.write_text("some text")
    assert "it is text" in run(command, path, status=1).stderr


def test_progress_shows_on_a_terminal_only(path):
    command = [sys.executable, "-m", "fastrec", "verify", write(path, numbered(0, 9))]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    ours, theirs = pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"Verifying" in os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)


def test_bench_without_tensorflow_times_fastrec_alone_and_says_so():
    code = "import sys; sys.modules['tensorflow'] = None; from fastrec._cli import main; main()"
    done = run_python(code, "bench", "-w", "tiny", "--megabytes", 1, "--seconds", 0.01, "--json")
    assert "TensorFlow is not installed" in done.stderr
    results = json.loads(done.stdout)["workloads"][0]["results"]
    assert [(r["contender"][:7], r["ratio"]) for r in results] == [
        ("fastrec", None),
        ("ceiling", None),
    ]


def test_repair_never_overwrites_a_file_named_with_a_tilde(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    cut = write(path, numbered(0, 10)).read_bytes()[:-1]
    path.write_bytes(cut)
    run("repair", path, f"~/{path.name}", status=2)
    assert path.read_bytes() == cut


def test_inspect_tells_of_damage_that_it_has_read_past(path):
    path.write_bytes(write(path, numbered(0, 10)).read_bytes()[:-1])
    assert "seems damaged" in CliRunner().invoke(main, ["inspect", str(path)]).stderr


def test_inspect_counts_nan_and_infinities(path):
    nan, inf = float("nan"), float("inf")
    write(path, [example(x=floats(nan, 1, inf)), example(x=floats(-inf, nan, nan))])
    assert "3 NaN, 2 infinite" in run("inspect", path).stdout
    [feature] = run_json("inspect", path)["features"]
    assert (feature["nans"], feature["infinities"]) == (3, 2)


def test_repair_says_what_to_do_next_and_compresses_as_the_name_says(tmp_path):
    first, second = write_shards(tmp_path / "in", [5, 5])
    result = run("repair", first, tmp_path / "one")
    assert f"into its place, as {first}." in result.stdout.splitlines()[-1]
    assert result.stderr == ""
    result = run("repair", first, second, tmp_path / "all.gz")
    assert "instead of the originals" in result.stdout.splitlines()[-1]
    inflated = gzip.decompress((tmp_path / "all.gz").read_bytes())
    assert inflated == first.read_bytes() + second.read_bytes()
    assert run("repair", write(tmp_path / "z", [b"a"], "gzip"), tmp_path / "z.gz").stderr == ""


def test_a_command_advises_its_own_flag_for_skipping(path):
    path.write_bytes(write(path, numbered(0, 10)).read_bytes()[:-1])
    advice = run("index", path, status=1).stderr
    assert "--skip-damage" in advice and "on_damage" not in advice
    assert 'in Python on_damage="skip"' in run("count", path, status=1).stderr
