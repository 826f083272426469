"""As much of Google Cloud Storage, S3 and the Hugging Face Hub as their clients need for reading.

Each takes `server.files` by key, notes the kind of each request in `server.calls`, and lets
`server.mischief(kind)` return a function that answers in its place.
"""

import collections
import contextlib
import gzip
import hashlib
import json
import time
import zlib
from email.utils import formatdate
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from support.servers import Handler, http_server

PAGE = 2  # Entries in one page of a listing.


def generation_of(data):
    return str(zlib.crc32(data) + 1)


class Cloud(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.query = {name: values[0] for name, values in parse_qs(url.query).items()}
        kind, argument = self.route(unquote(url.path))
        self.server.calls[kind] += 1
        if mischief := self.server.mischief(kind):
            return mischief(self)
        return getattr(self, kind)(argument)

    def json(self, value, status=200, **headers):
        self.answer(
            status, json.dumps(value).encode(), **{"Content-Type": "application/json"}, **headers
        )

    def ranged(self, data, **headers):
        begin, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if begin >= len(data):
            return self.answer(416, b"", **{"Content-Range": f"bytes */{len(data)}"}, **headers)
        part = data[begin : last + 1]
        headers["Content-Range"] = f"bytes {begin}-{begin + len(part) - 1}/{len(data)}"
        return self.answer(206, part, **headers)

    def below(self, prefix):
        keys = [key[len(prefix) :] for key in list(self.server.files) if key.startswith(prefix)]
        return sorted({prefix + "".join(key.partition("/")[:2]) for key in keys})


class Gcs(Cloud):
    """One bucket. Keys that start with "encoded" are stored with Content-Encoding: gzip."""

    def route(self, path):
        if path.rstrip("/").endswith("/o"):
            return "listing", self.query.get("prefix", "")
        return "media" if "alt" in self.query else "metadata", path.partition("/o/")[2]

    def stored(self, key):
        """The generation that is asked for, which may be among `server.contents`, or None."""
        data = self.server.files.get(key)
        if asked := self.query.get("generation"):
            versions = filter(None, [data, *self.server.contents.values()])
            return next((each for each in versions if generation_of(each) == asked), None)
        return data

    def resource(self, key):
        data = self.stored(key)
        return {
            "name": key,
            "bucket": "b",
            "size": str(len(data)),
            "generation": generation_of(data),
            "etag": str(self.server.calls.total()),  # As if its metadata were edited all the time.
            "updated": "2026-01-01T00:00:00.000Z",
        }

    def listing(self, prefix):
        keys, at = self.below(prefix), int(self.query.get("pageToken", 0))
        page = keys[at : at + PAGE]
        folders = [key for key in page if key.endswith("/") and key != prefix]
        more = {"nextPageToken": str(at + PAGE)} if keys[at + PAGE :] else {}
        items = [self.resource(key) for key in page if key not in folders]
        self.json({"kind": "storage#objects", "items": items, "prefixes": folders, **more})

    def metadata(self, key):
        if self.stored(key) is None:
            return self.json({"error": {"code": 404, "message": "No such object"}}, 404)
        return self.json(self.resource(key))

    def media(self, key):
        data, headers = self.stored(key), {}
        if self.server.tells_versions:
            headers["x-goog-generation"] = self.resource(key)["generation"]
        if key.startswith("encoded"):
            if "gzip" not in self.headers.get("Accept-Encoding", ""):
                return self.answer(200, gzip.decompress(data), **headers)
            headers["Content-Encoding"] = "gzip"
        return self.ranged(data, **headers)


class S3(Cloud):
    """One bucket, for the counts and the misbehaviour that moto lacks. `server.sent` has the key and
    size of each range, and `server.times` when each key was last written."""

    def route(self, path):
        key = "".join(path.split("/", 2)[2:])
        kinds = {"HEAD": "metadata", "PUT": "upload", "DELETE": "removal", "GET": "media"}
        if "x-amz-copy-source" in self.headers:
            return "copy", key
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return (
            ("listing", self.query.get("prefix", ""))
            if "list-type" in self.query
            else (kinds[self.command], key)
        )

    do_HEAD = do_PUT = do_DELETE = Cloud.do_GET

    def facts(self, key):
        return f'"{zlib.crc32(self.server.files[key])}"', self.server.times.get(key, 10**9)

    def xml(self, text, status=200):
        self.answer(status, text.encode())

    def listing(self, prefix):
        keys, at = self.below(prefix), int(self.query.get("continuation-token", 0))
        parts = [f"<IsTruncated>{'true' if keys[at + 1000 :] else 'false'}</IsTruncated>"]
        parts.append(
            f"<NextContinuationToken>{at + 1000}</NextContinuationToken>" * bool(keys[at + 1000 :])
        )
        for key in keys[at : at + 1000]:
            if key not in self.server.files:
                parts.append(f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>")
                continue
            tag, when = self.facts(key)
            when = time.strftime("%Y-%m-%dT%H:%M:%S.500Z", time.gmtime(when))
            parts.append(
                f"<Contents><Key>{key}</Key><ETag>{tag}</ETag><LastModified>{when}</LastModified>"
                f"<Size>{len(self.server.files[key])}</Size></Contents>"
            )
        parts.append(f"<KeyCount>{len(keys[at : at + 1000])}</KeyCount>")
        self.xml(f"<ListBucketResult>{''.join(parts)}</ListBucketResult>")

    def media(self, key):
        if (data := self.server.files.get(key)) is None:
            return self.xml("<Error><Code>NoSuchKey</Code></Error>", 404)
        begin, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.server.sent.append((key, min(last + 1, len(data)) - begin))
        return self.ranged(data, ETag=self.facts(key)[0])

    def metadata(self, key):
        if key not in self.server.files:
            return self.answer(404 if key else 200, b"")
        tag, when = self.facts(key)
        headers = {
            "Content-Length": len(self.server.files[key]),
            "Last-Modified": formatdate(when, usegmt=True),
        }
        return self.answer(200, b"", ETag=tag, **headers)

    def upload(self, key):
        if key in self.server.files and "If-None-Match" in self.headers:
            return self.xml(
                "<Error><Code>PreconditionFailed</Code><Condition>If-None-Match</Condition></Error>",
                412,
            )
        self.server.files[key], self.server.times[key] = self.body, time.time()
        return self.answer(200, b"", ETag=self.facts(key)[0])

    def copy(self, key):
        source = unquote(self.headers["x-amz-copy-source"]).lstrip("/").partition("/")[2]
        self.server.files[key], self.server.times[key] = self.server.files[source], time.time()
        self.xml("<CopyObjectResult></CopyObjectResult>")

    def removal(self, key):
        self.server.files.pop(key, None)
        self.answer(204, b"")


@contextlib.contextmanager
def bucket(files=()):
    """The bucket s3://b. `server.options` are its storage options."""
    with cloud(S3, files) as server:
        config = {
            "retries": {"total_max_attempts": 1},
            "request_checksum_calculation": "when_required",
        }
        server.options = {
            "key": "k",
            "secret": "s",
            "endpoint_url": server.url,
            "config_kwargs": config,
        }
        yield server


class Hub(Cloud):
    """The data set u/r. A download is redirected, as that of a large file is."""

    def route(self, path):
        for mark, kind in [
            ("/resolve/main/", "resolve"),
            ("/cdn/", "media"),
            ("/tree/main", "listing"),
        ]:
            if mark in path:
                later = kind == "listing" and "cursor" in self.query
                return "later_page" if later else kind, path.partition(mark)[2].strip("/")
        return "repository", path

    def entry(self, key):
        if key not in self.server.files:
            return {"type": "directory", "path": key.rstrip("/"), "oid": "0"}
        data = self.server.files[key]
        return {
            "type": "file",
            "path": key,
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }

    def missing(self):
        self.answer(404, b"", **{"X-Error-Code": "EntryNotFound"})

    def repository(self, path):
        if path != "/api/datasets/u/r":
            return self.answer(404, b"", **{"X-Error-Code": "RepoNotFound"})
        return self.json({"id": "u/r", "sha": "0" * 40})

    def listing(self, folder):
        keys, at = self.below(f"{folder}/".lstrip("/")), int(self.query.get("cursor", 0))
        if not keys:
            return self.missing()
        following = f"{self.server.url}{urlsplit(self.path).path}?cursor={at + PAGE}"
        more = {"Link": f'<{following}>; rel="next"'} if keys[at + PAGE :] else {}
        return self.json([*map(self.entry, keys[at : at + PAGE])], **more)

    later_page = listing

    def resolve(self, key):
        if key not in self.server.files:
            return self.missing()
        data = self.server.files[key]
        content = hashlib.sha1(data).hexdigest()
        self.server.contents[content] = data
        version = {"X-Linked-Etag": content} if self.server.tells_versions else {}
        signed = {"key": self.server.signing_key, "range": self.headers.get("Range", "")}
        link = f"{self.server.downloads}/cdn/{content}?{urlencode(signed)}"
        return self.answer(302, b"", Location=link, **version)

    def media(self, content):
        fits = self.query.get("range") in (None, self.headers["Range"])
        if not fits or self.query["key"] != self.server.signing_key:
            return self.answer(403, b"")
        return self.ranged(self.server.contents[content])

    def do_POST(self):
        self.server.calls["metadata"] += 1
        asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self.json(
            [self.entry(key) for key in asked if key in self.server.files or self.below(key + "/")]
        )


@contextlib.contextmanager
def cloud(handler, files):
    with http_server(handler) as server:
        server.files, server.calls, server.tells_versions = dict(files), collections.Counter(), True
        server.contents = {}  # What was stored once: on the Hub, by its hash.
        server.sent, server.times = [], {}
        server.signing_key, server.downloads = "1", server.url  # Of the Hub's links.
        yield server
