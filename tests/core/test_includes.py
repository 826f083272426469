"""The C++ folders are stages, and includes run one way through them."""

import re
from pathlib import Path

import pytest

CPP = Path(__file__).parents[2] / "cpp"

# A file may include from its own folder and from those before it.
FOLDERS = [
    "base",
    "simd",
    "io",
    "record",
    "source",
    "proto",
    "ids",
    "image",
    "batch",
    "plan",
    "window",
    "decode",
    "pipeline",
    "tensorflow",
    "bindings",
]

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)
PYTHON = re.compile(r"(^|/)(Python\.h$|pybind11/|numpy/)")
INTRINSICS = re.compile(r"(intrin|^arm_\w+|^cpuid)\.h$")


def broken_rules(folder, text):
    """What is wrong with the includes of a file in this folder."""
    allowed = FOLDERS[: FOLDERS.index(folder) + 1]
    for bracket, header in INCLUDE.findall(text):
        top = header.split("/")[0]
        if PYTHON.search(header):
            if folder != "bindings":
                yield f"{header}: only bindings/ may see Python"
        elif INTRINSICS.search(header):
            if folder != "simd":
                yield f"{header}: only simd/ may use intrinsics"
        elif (bracket == '"' or top in FOLDERS) and (top not in allowed or ".." in header):
            yield f"{header}: {folder}/ may include only from {', '.join(allowed)}"


def test_every_folder_is_in_the_order():
    assert {path.name for path in CPP.glob("[!.]*")} == set(FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_includes_keep_the_rules(folder):
    files = [path for path in (CPP / folder).rglob("*") if path.suffix in (".h", ".cc")]
    assert files
    broken = [
        f"{path.relative_to(CPP)} includes {rule}"
        for path in files
        for rule in broken_rules(folder, path.read_text())
    ]
    assert broken == []


def test_headers_that_bring_in_intrinsics_stay_in_simd():
    def includes(path):
        return {header for _, header in INCLUDE.findall(path.read_text())}

    files = {path.relative_to(CPP).as_posix(): includes(path) for path in CPP.rglob("*.[hc]*")}
    confined = {name for name, headers in files.items() if any(map(INTRINSICS.search, headers))}
    while more := {name for name, headers in files.items() if headers & confined} - confined:
        confined |= more
    assert {name.split("/")[0] for name in confined} == {"simd"}


@pytest.mark.parametrize(
    ("folder", "include"),
    [
        ("io", '"record/record.h"'),
        ("io", "<record/record.h>"),
        ("io", '"io/../record/record.h"'),
        ("io", '"pipe.h"'),
        ("tensorflow", "<Python.h>"),
        ("pipeline", "<pybind11/pybind11.h>"),
        ("decode", "<immintrin.h>"),
        ("bindings", "<arm_neon.h>"),
    ],
)
def test_a_wrong_include_is_caught(folder, include):
    assert list(broken_rules(folder, f"#include {include}\n"))
