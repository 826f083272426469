"""Runs `fastrec copy`, and looks at what it left."""

import contextlib
import json

import pytest
from click.testing import CliRunner

import fastrec
from fastrec._cli import main
from support.servers import http_server


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["copy", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def held(files):
    return list(fastrec.Records(files))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refused(here, *arguments, status=2):
    """The message of a copy that fails, and changes nothing."""
    before = snapshot(here)
    message = run(*arguments, status=status).stderr
    assert snapshot(here) == before
    return message


@contextlib.contextmanager
def served(folder):
    pytest.importorskip("aiohttp")
    pytest.importorskip("fsspec")
    with http_server() as server:
        server.files = {f"/{path.name}": path.read_bytes() for path in folder.iterdir()}
        yield server.url
