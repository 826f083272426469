"""A Writer that is never closed publishes nothing, and fails the program."""

import os

import pytest
from support import run_python

from fastrec import Records

START = """
import atexit, multiprocessing, os, sys, threading, time, fastrec

def begun(**options):
    writer = fastrec.Writer(sys.argv[1], **options)
    writer.write(b"new")
    return writer

def in_child(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


@pytest.mark.parametrize(
    "code",
    [
        "writer = begun()",
        "begun(shards=2); sys.exit(0)",
        "writer = begun(); writer.cycle = writer; del writer",
        "in_child(begun)",
    ],
)
def test_the_program_fails_after_its_own_clean_up(path, code):
    done = run_python(START + "atexit.register(print, 'tidy')\n" + code, path, check=False)
    assert done.returncode == 1 and "tidy" in done.stdout
    assert f"fastrec: {path} was not written" in done.stderr and "close()" in done.stderr
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize(
    "code",
    [
        "atexit.register(lambda: writer.close()); writer = begun()",
        "begun().discard(); begun().close()",
        "in_child(lambda: threading.Timer(0.1, begun().close).start())",
    ],
)
def test_a_writer_may_be_closed_late_or_discarded(path, code):
    assert run_python(START + code, path).stderr == ""
    assert list(Records(path)) == [b"new"] and os.listdir(path.parent) == [path.name]
