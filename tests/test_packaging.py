"""Installs outside the checkout, as users do. It compiles the extension anew."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT, numbered, write

READ = "import sys, fastrec; print(fastrec.__file__, sum(b['id'].sum() for b in fastrec.Reader(sys.argv[1])))"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_of_a_clone(folder):
    """By way of an sdist, so that a file missing from either git or the sdist shows."""
    source = ROOT
    if (ROOT / ".git").exists():
        run("git", "clone", ROOT, source := folder / "clone")
    run(sys.executable, "-m", "build", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


@pytest.mark.timeout(900)
def test_an_installed_copy_reads_a_file(tmp_path, path, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-O0")  # This tests packaging, and compiles much sooner.
    monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "None")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(python, "-m", "pip", "install", wheel_of_a_clone(tmp_path), cwd=tmp_path)
    location, total = run(
        python, "-c", READ, write(path, numbered(0, 5), "gzip"), cwd=tmp_path
    ).split()
    assert location.startswith(str(tmp_path)) and total == "10"
    assert run(python.with_name("fastrec"), "count", path) == "5\n"
    assert {"py.typed", "_core.pyi"} <= {
        file.name for file in tmp_path.joinpath(location).parent.iterdir()
    }
    shutil.rmtree(tmp_path / "env")
