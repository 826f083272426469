"""The files of a Writer with `shards=`, which appear together or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from fastrec import _core
from fastrec._base import validate
from fastrec._base.text import listing, printable, quote
from fastrec._files.any_store import store_for
from fastrec._files.atomic import (
    AtomicFile,
    check_renaming,
    draft_name,
    remove_folder,
    replace_together,
)
from fastrec._files.shards import SHARD_COUNT
from fastrec._files.store import is_url, public_name

MOST_SHARDS = 99_999  # Tools disagree on how to pad longer numbers.

_BUFFER_BYTES_EACH = 128 << 10
_MOST_BUFFER_BYTES = 32 << 20
_ENDING = re.compile(r"(.+?)((?:\.[^\W\d]\w*)*)\Z", re.DOTALL)  # The ".5b" of "1.5b" is none.
_NUMBERED = re.compile(r"[^.]*\d(\.|$)")
SHARD_MARK = re.compile(r"-\d+-of-\d+(?!.*-of-\d)")


def shard_paths(path: str, shards: int) -> list[str]:
    """The files that a Reader finds as "name@N.ext", given that or "name.ext"."""
    count = validate.integer("shards", shards, 1)
    if count > MOST_SHARDS:
        raise ValueError(f"shards must be at most {MOST_SHARDS:,}, not {count:,}")
    name = os.path.basename(path)
    if name in ("", ".", ".."):
        raise ValueError(
            f"shards need a name, but {quote(path)} is a folder. Pass one such as "
            f"{quote(os.path.join(path, 'train.tfrecord'))}."
        )
    if (form := SHARD_COUNT.fullmatch(name)) and form[2] != "*" and int(form[2]) != count:
        raise ValueError(f"{quote(name)} names {int(form[2]):,} shards, but shards is {count:,}")
    stem, ending = form.group(1, 3) if form else _ENDING.findall(name)[0]
    return [f"{path.removesuffix(name)}{stem}-{n:05}-of-{count:05}{ending}" for n in range(count)]


def under_name(path: str, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """The paths of the file of that name, and of its shards of any count, as far as they exist."""
    folder, slash, name = path.rpartition("/")
    folder, names = folder + slash, list[str]()
    if not is_url(path):
        names = sorted(os.listdir(os.path.dirname(path) or "."))
    else:
        with contextlib.suppress(FileNotFoundError):  # Writing will make the folder.
            names = store_for(path, storage_options).names_in(folder)
    return [folder + n for n in names if name in (n, SHARD_MARK.sub("", n))]


def name_of_set(shard: str) -> str:
    folder, slash, name = shard.rpartition("/")
    return folder + slash + SHARD_MARK.sub("", name)


def refuse_other_sets(
    path: str, paths: list[str], storage_options: Mapping[str, Any] | None = None
) -> None:
    """Raises if files under the name of `path` would stay beside `paths`, and be read with them."""
    # A numbered file is itself one of many, and listing their folder for each would be slow.
    if paths == [path] and _NUMBERED.match(os.path.basename(path)):
        return
    try:
        found = set(under_name(path, storage_options)) - set(paths)
    except OSError:  # Nobody reads such a folder as a set. Making the draft tells if it is missing.
        return
    if others := sorted(
        public_name(path) for path in found if is_url(path) or os.path.isfile(path)
    ):
        raise FileExistsError(
            errno.EEXIST,
            f"{listing(map(printable, others), limit=3)} would stay beside the new "
            f"{'shards' if len(paths) > 1 else 'file'}, and be read as part of the same data. "
            "Delete the old files, or choose another name or folder",
        )


class ShardFiles:
    """Deals framed records in turn to drafts in a hidden folder. Used as an AtomicFile is.

    No draft stays open, and none has a compressor of its own, so there may be very many.
    """

    def __init__(self, path: str, shards: int, compression: str) -> None:
        self.path = path
        self.paths = shard_paths(path, shards)
        self._existing()  # Refuses now what `commit` would refuse.
        refuse_other_sets(name_of_set(self.paths[0]), self.paths)
        check_renaming(path)
        self._folder = draft_name(path)
        self._drafts = [
            _Draft(os.path.join(self._folder, str(n)), compression) for n in range(len(self.paths))
        ]
        self._sources: list[str] = []
        self._next = 0
        self._pending = 0
        self._most_pending = min(len(self._drafts) * _BUFFER_BYTES_EACH, _MOST_BUFFER_BYTES)
        try:
            os.mkdir(self._folder, 0o700)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        try:
            self._token = AtomicFile(os.path.join(self._folder, "owner"))  # Only ever claimed.
        except BaseException:
            os.rmdir(self._folder)
            raise

    @property
    def owner(self) -> int | None:
        return self._token.owner

    def claim(self) -> bool:
        return self._token.claim()

    def restrict(self, sources: Iterable[str]) -> None:
        self._sources += sources

    def write(self, framed: bytes) -> None:
        parts, count = _core.deal(framed, len(self._drafts))
        for at, part in enumerate(parts, self._next):
            self._drafts[at % len(self._drafts)].pending += part
        self._next = (self._next + count) % len(self._drafts)
        self._pending += len(framed)
        if self._pending >= self._most_pending:
            for draft in self._drafts:
                draft.flush()
            self._pending = 0

    def commit(self) -> None:
        try:
            for draft in self._drafts:
                draft.flush(last=True)
            drafts = [draft.path for draft in self._drafts]
            replace_together(self._existing(), drafts, self.paths, self._sources)
        finally:
            self.discard()

    def leave(self) -> None:
        self._token.leave()

    def discard(self) -> None:
        self.leave()
        remove_folder(self._folder)

    def _existing(self) -> list[str]:
        found = []
        for path in self.paths:
            with contextlib.suppress(FileNotFoundError):
                mode = os.lstat(path).st_mode
                if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                    raise OSError(errno.EINVAL, "not a regular file", path)
                found.append(path)
        return found


class _Draft:
    """One shard. Compressed, it is a single stream, of blocks that each flush deflates afresh."""

    def __init__(self, path: str, compression: str) -> None:
        self.path = path
        self.pending = bytearray()
        self._compression = compression
        self._size = 0
        self._checksum = 1 if compression == "zlib" else 0

    def flush(self, *, last: bool = False) -> None:
        if not self.pending and not last:
            return
        data = self._deflated(last) if self._compression in ("gzip", "zlib") else self.pending
        # A draft that has been deleted must not start again in the middle.
        with open(self.path, "r+b" if self._size else "xb") as file:
            file.seek(0, os.SEEK_END)
            file.write(data)
            if last:
                file.flush()
                os.fsync(file.fileno())
        self._size += len(self.pending)
        self.pending = bytearray()

    def _deflated(self, last: bool) -> bytes:
        if self._compression == "gzip":  # RFC 1952.
            self._checksum = zlib.crc32(self.pending, self._checksum)
            header = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
            trailer = struct.pack("<II", self._checksum, (self._size + len(self.pending)) % 2**32)
        else:  # RFC 1950.
            self._checksum = zlib.adler32(self.pending, self._checksum)
            header, trailer = b"\x78\x9c", struct.pack(">I", self._checksum)
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        blocks = deflater.compress(self.pending)
        blocks += deflater.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
        return (b"" if self._size else header) + blocks + (trailer if last else b"")
