"""An HTTP server on this machine that can be told to misbehave."""

import contextlib
import re
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        begin, last = map(int, asked.groups()) if asked else (0, 2**62)
        server.requests.append(begin)
        server.targets.append(self.path)
        mischief = server.mischief(begin)
        path = self.path.partition("?")[0]
        if callable(mischief):
            return mischief(self)
        if path.endswith("/"):
            return self.list(path)
        data = server.files.get(path)
        if data is None or isinstance(mischief, int):
            return self.answer(mischief if isinstance(mischief, int) else 404, b"")
        if mischief == "hang up":
            self.close_connection = True
            return None
        time.sleep(0.05 if mischief == "delay" else 0)
        version = {"ETag": f'"{zlib.crc32(data)}"'}
        if mischief == "say gzip":
            return self.answer(200, data, **version, **{"Content-Encoding": "gzip"})
        if mischief == "bare 416" and asked:
            return self.answer(416, b"")
        if mischief == "ignore ranges" or not asked:
            return self.answer(200, data, **version)
        if begin >= len(data):
            return self.answer(416, b"", **{"Content-Range": f"bytes */{len(data)}"}, **version)
        part = data[begin : last + 1]
        part = part[:1000] if mischief == "first part" else part
        version["Content-Range"] = f"bytes {begin}-{begin + len(part) - 1}/{len(data)}"
        part = part[: len(part) // 2] if mischief == "short" else part  # Less than it says.
        return self.answer(
            200 if mischief == "range as 200" else 206, part, cut=mischief == "drop", **version
        )

    def list(self, folder):
        below = [path.removeprefix(folder) for path in self.server.files if path.startswith(folder)]
        if self.server.mischief(folder):
            self.close_connection = True
            return None
        names = {"".join(path.partition("/")[:2]) for path in below} | {"../", "?C=N;O=D"}
        page = "".join(f'<a href="{name}">link</a>' for name in names)
        return self.answer(200 if below else 404, page.encode(), **{"Content-Type": "text/html"})

    def answer(self, status, body, cut=False, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.close_connection = cut
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


@contextlib.contextmanager
def http_server(handler=Handler):
    with Server(("127.0.0.1", 0), handler) as server:
        server.files, server.requests, server.mischief = {}, [], lambda begin: None
        server.targets = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
