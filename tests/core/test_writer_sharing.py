"""One Writer in several threads, and on both sides of a fork."""

import contextlib
import os
import random
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import IDS, flat, run_python

from fastrec import Reader, Records, Writer


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_threads_share_a_writer(path, compression):
    filler = random.Random(0).randbytes(20_000)

    def write(n):
        writer.write_batch({"id": [2 * n, 2 * n + 1], "filler": [filler, b""]})

    with Writer(path, compression=compression) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(1000)))
    ids = flat(Reader(path, IDS))
    assert sorted(ids) == list(range(2000)) and ids[1::2] == [n + 1 for n in ids[::2]]


def test_a_write_that_races_with_close_is_in_the_file_or_is_refused(path):
    def write(n):
        if n == 300:
            writer.close()
        with contextlib.suppress(ValueError):
            writer.write({"id": n, "filler": bytes(50_000)})
            return n

    with Writer(path) as writer, ThreadPoolExecutor(4) as pool:
        written = [n for n in pool.map(write, range(600)) if n is not None]
    assert sorted(flat(Reader(path, IDS))) == written and 300 not in written


FORKING = """
import os, sys, threading, fastrec

def in_child(action):
    if os.fork() == 0:
        action()
        sys.exit()
    os.wait()
"""


def forking(code, *arguments):
    done = run_python(FORKING + textwrap.dedent(code), *arguments, timeout=60, check=False)
    return done.returncode, done.stderr


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("None", ""),
        ("writer.close()", "in a forked process that has not written"),
        ("writer.write(bytes(200_000))", "another process has written"),
    ],
)
def test_a_child_cannot_harm_its_parents_file(path, compression, action, words):
    code = f"""
        with fastrec.Writer(sys.argv[1], compression=sys.argv[2]) as writer:
            writer.write(b"before")
            in_child(lambda: {action})
            assert not os.path.exists(sys.argv[1])
            writer.write(b"after")
    """
    status, errors = forking(code, path, compression)
    assert status == 0 and words in errors, errors
    assert list(Records(path)) == [b"before", b"after"] and os.listdir(path.parent) == [path.name]


def test_a_child_does_not_wait_for_its_parents_threads(path):
    code = """
        def stuck(*arguments, pwrite=os.pwrite):
            inside.set()
            forked.wait()
            return pwrite(*arguments)

        inside, forked, os.pwrite = threading.Event(), threading.Event(), stuck
        with fastrec.Writer(sys.argv[1]) as writer:
            threading.Thread(target=writer.write, args=[bytes(200_000)]).start()
            inside.wait()
            in_child(lambda: writer.write(b"child"))
            forked.set()
    """
    status, errors = forking(code, path)
    assert status == 0 and "another process has written" in errors
    assert list(Records(path)) == [bytes(200_000)]


def test_an_unused_writer_can_be_handed_to_a_child(path):
    code = """
        writer = fastrec.Writer(sys.argv[1])
        in_child(lambda: (writer.write(b"child"), writer.close()))
        del writer
    """
    status, errors = forking(code, path)
    assert status == 0 and "not written" not in errors
    assert list(Records(path)) == [b"child"]


def test_records_left_in_a_child_are_not_lost_in_silence(path):
    code = """
        with fastrec.Writer(sys.argv[1]) as writer:
            in_child(lambda: (writer.write(b"child"), os._exit(0)))  # As a Pool's worker ends.
    """
    status, errors = forking(code, path)
    assert status == 1 and "another process has written" in errors
    assert os.listdir(path.parent) == []
