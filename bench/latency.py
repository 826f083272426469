"""Reading over HTTP from a server on this machine, with and without 30 ms added to each request."""

import contextlib
import functools
import multiprocessing
import os
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from common import generated, header, in_turns, row, seconds_of

import fastrec
from fastrec._bench.contenders import Job


class Handler(BaseHTTPRequestHandler):
    """Serves /<milliseconds of delay>/<number of a file>."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        delay, number = map(int, self.path.split("/")[1:])
        time.sleep(delay / 1000)
        path = self.server.paths[number]
        size = os.path.getsize(path)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        count = min(last + 1, size) - first
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + count - 1}/{size}")
        self.send_header("Content-Length", str(count))
        self.end_headers()
        with open(path, "rb") as file, contextlib.suppress(ConnectionError):
            self.connection.sendfile(file, first, count)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def megabytes_per_second(job: Job, port: int, delay: int) -> float:
    """Of a whole pass, with the Reader's construction."""
    urls = [f"http://127.0.0.1:{port}/{delay}/{number}" for number in range(len(job.paths))]
    seconds = seconds_of(
        lambda: sum(1 for _ in fastrec.Reader(urls, job.schema, batch_size=job.batch_size))
    )
    return sum(map(os.path.getsize, job.paths)) / 1e6 / seconds


header("Workload", "No delay, MB/s", "30 ms, MB/s", "Share")
for name in ("image", "tabular"):
    with generated(name, 1000) as job, Server(("127.0.0.1", 0), Handler) as server:
        server.paths = job.paths
        process = multiprocessing.get_context("fork").Process(
            target=server.serve_forever, daemon=True
        )
        process.start()
        at_once, delayed = in_turns(
            *(functools.partial(megabytes_per_second, job, server.server_port, d) for d in (0, 30))
        )
        process.kill()
        row(name, f"{at_once:,.0f}", f"{delayed:,.0f}", f"{delayed / at_once:.0%}")
