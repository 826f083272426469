"""The data behind the fixtures of release 505a313."""

import gzip
import hashlib
import json
import shutil

from support import ROOT, ids

RELEASE = ROOT / "tests/fixtures/505a313"


def lay_out(folder):
    """Puts each data file into the folder twice: as `a.gz`, and inflated as `a`."""
    for path in RELEASE.glob("*.gz"):
        shutil.copy(path, folder)
        (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return folder


def name_files(folder, names, remote):
    """`local://` is fsspec's name for this disk: remote to fastrec, with no server."""
    return [f"{'local://' if remote else ''}{folder / name}" for name in names]


def digest_of(batches):
    return hashlib.sha256(json.dumps(ids(batches)).encode()).hexdigest()[:24]
