"""The shell examples of docs/commands.md, and the shapes in docs/dev/json.md."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import ROOT, example, feature_lists, floats, ints, strings, tfds_folders, write
from support.images import encoded, photo

from fastrec._cli import main

PAGE = (ROOT / "docs/commands.md").read_text()
JSON = (ROOT / "docs/dev/json.md").read_text()
EXAMPLES = [
    pair
    for block in re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL)
    for pair in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE)
]
TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
TYPES |= {list: "array", dict: "object", type(None): "null"}
COMMANDS = {  # By the heading of their table.
    "A record": ["cat mixed", "head mixed"],
    "head --images": ["head --images sheet.png mixed"],
    "inspect": ["inspect mixed", "inspect set/1.0.0"],
    "count and index": ["count mixed", "index mixed", "index --beside mixed"],
    "verify and repair": ["verify cut", "repair cut mended"],
    "copy": ["copy mixed new@2", "copy mixed new --shuffle --force"],
    "bench": ["bench -w tiny --megabytes 1 --seconds 0.01 --rounds 1"],
}


@pytest.mark.parametrize(("command", "output"), EXAMPLES, ids=[pair[0] for pair in EXAMPLES])
def test_the_shell_examples_print_what_the_page_shows(tmp_path, command, output):
    if "jq" in command and not shutil.which("jq"):
        pytest.skip("needs jq")
    if "parquet" in command:
        pytest.importorskip("pyarrow")
    rides = [
        example(city=strings(b"Oslo"), fare=floats(12.5), stops=ints(3, 4)),
        example(city=strings(b"Lima"), fare=floats(float("nan")), stops=ints()),
        example(city=strings(b"\xff\0"), fare=floats(7)),
    ]
    write(tmp_path / "rides.tfrecord", rides)
    script = f'fastrec() {{ {shlex.quote(sys.executable)} -m fastrec "$@"; }}; {command}'
    done = subprocess.run(script, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == (output, "", 0)


def stated_fields(heading):
    section = JSON.partition(f"\n## {heading}\n")[2].partition("\n#")[0]
    return {
        name: types.split(", ")
        for names, types in re.findall(r"^\| (`\..*?) \| (.*?) \|", section, re.MULTILINE)
        for name in re.findall("`(.*?)`", names)
    }


def fields_in(value, stated, name=""):
    """Yields the stated fields that the value has, and fails on any other."""
    leads_on = any(other.startswith((f"{name}.", f"{name}[")) for other in stated)
    if name in stated:
        assert TYPES[type(value)] in stated[name], name
        yield name
    else:
        assert leads_on and isinstance(value, dict | list), f"the page lacks {name}"
    if isinstance(value, dict):
        any_key = any(other.startswith(f"{name}.KEY") for other in stated)
        for key, item in value.items():
            yield from fields_in(item, stated, f"{name}.{'KEY' if any_key else key}")
    elif isinstance(value, list) and leads_on:
        for item in value:
            yield from fields_in(item, stated, f"{name}[]")


@pytest.mark.parametrize("heading", COMMANDS)
def test_json_has_the_stated_fields_and_no_others(tmp_path, monkeypatch, heading):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastrec._bench.run.load_tensorflow", lambda: None)
    image = encoded(photo(8, 8))
    record = example(image=strings(image, image[:12]), text=strings(b"a"), x=floats(1))
    mixed = write(tmp_path / "mixed", [record + feature_lists(s=[strings(b"\xff")]), b"\xff", b"a"])
    (tmp_path / "cut").write_bytes(mixed.read_bytes()[:-1])
    texts = [[example(text=strings(b"a"))]]
    tfds_folders.write_dataset(tmp_path / "set/1.0.0", {"text": tfds_folders.TEXT}, train=texts)
    stated, seen = stated_fields(heading), set()
    for command in COMMANDS[heading]:
        output = CliRunner().invoke(main, [*command.split(), "--json"]).stdout
        for text in output.splitlines() if command.startswith("cat") else [output]:
            value = json.loads(text, parse_constant=pytest.fail)
            for each in value if isinstance(value, list) else [value]:
                seen.update(fields_in(each, stated))
    assert seen == set(stated)
