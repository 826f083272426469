"""Work that takes a scan of each file, such as indexing, done once among all who share a cache or a
process group.

Each process takes the files that no other has claimed, and then waits for the rest. So one that is
alone does all, and none waits for another to begin.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import fcntl
import functools
import itertools
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from fastrec._base.digests import digest
from fastrec._base.job import Group, group_to_talk_to
from fastrec._base.options import Options
from fastrec._base.progress import progress
from fastrec._files.atomic import remove_files, try_lock
from fastrec._files.file import REMOTE_REQUESTS, File, map_in_threads
from fastrec._files.index_cache import cache_folder, cache_path

T = TypeVar("T")

_WORTH_A_CLAIM_BYTES = 1 << 20  # Of a local file.
_WORTH_A_BAR_BYTES = 16 << 20
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 600  # With a process of the group, which may have been stopped.
_MESSAGE_BYTES = 3 << 20  # PyTorch's store takes no more than 8 MiB at once.


def for_each_file(
    obtain: Callable[[File, Options, threading.Event], T], files: Sequence[File], options: Options
) -> list[T]:
    """Calls it once for each distinct file, several at a time, with its share of the threads and an
    event that tells it to give up."""
    distinct = list({file.location: file for file in files}.values())
    threads = options.thread_count()
    each = options.replace(threads=max(1, threads // max(len(distinct), 1)))
    given_up = threading.Event()
    # Ranks start at different files, and so seldom get in each other's way.
    turn = len(distinct) * options.rank // options.world_size
    distinct = distinct[turn:] + distinct[:turn]
    try:
        at_once = max(threads, REMOTE_REQUESTS // 2 if any(file.remote for file in files) else 1)
        found = map_in_threads(
            lambda file: obtain(file.sampled(each), each, given_up), distinct, at_once
        )
    finally:
        given_up.set()
    by_location = {file.location: result for file, result in zip(distinct, found, strict=True)}
    return [by_location[file.location] for file in files]


@dataclasses.dataclass(frozen=True)
class Work(Generic[T]):
    """What is to be had of each file."""

    name: str  # Has all that the result depends on, besides the file.
    load: Callable[[File], T | None]  # From the cache.
    build: Callable[[File, Options, threading.Event], T]  # It fills the cache too.
    # To and from bytes, for a result that is small enough to go through a group's store.
    codec: tuple[Callable[[T], bytes], Callable[[File, bytes], T]] | None = None

    def results(
        self,
        files: Sequence[File],
        options: Options,
        label: str,
        on_done: Callable[[File], None] | None = None,
    ) -> list[T]:
        """It shows a progress bar with that `label`, unless the caller hears of each file."""
        found: dict[str, T] = {}
        tell = on_done or (lambda file: None)

        def left() -> list[File]:
            return [file for file in files if file.location not in found]

        def note(file: File, result: T | None) -> None:
            if result is not None:
                found[file.location] = result
                tell(file)

        for_each_file(lambda file, *_: note(file, self.load(file)), files, options)
        if not left():
            return [found[file.location] for file in files]
        total, done = len(left()), itertools.count(1)
        hidden = bool(on_done) or sum(file.size for file in left()) < _WORTH_A_BAR_BYTES
        with progress(label, hidden) as report:

            def obtain(waits: bool, file: File, each: Options, given_up: threading.Event) -> None:
                with _cache_lock(file, self.name, waits, given_up) as is_ours:
                    if (
                        is_ours
                        and (result := self._obtain(file, each, waits, given_up)) is not None
                    ):
                        note(file, result)
                        report(next(done) / total)

            for waits in False, True:
                for_each_file(functools.partial(obtain, waits), left(), options)
        return [found[file.location] for file in files]

    def _obtain(
        self, file: File, options: Options, waits: bool, given_up: threading.Event
    ) -> T | None:
        """None if another process of the group is at it, unless this one `waits`."""
        is_shared = _is_worth_a_claim(file)
        if is_shared and (result := self.load(file)) is not None:  # Another has been quicker.
            return result
        if not (is_shared and self.codec and (group := group_to_talk_to())):
            return self.build(file, options, given_up)
        version = file.stat.version if file.remote else file.stat.modified_ns
        key = f"fastrec/{digest(self.name, file.name, file.size, file.sample, version).hex()}"
        message, deadline = None, time.monotonic() + _PATIENCE_SECONDS
        with contextlib.suppress(RuntimeError):  # The store ends with the rank that keeps it.
            if not group.claim(f"{key}/claim"):
                while (message := _receive(group, key)) is None and time.monotonic() < deadline:
                    if not waits:
                        return None
                    if given_up.wait(_POLL_SECONDS):
                        raise InterruptedError
        if message:
            return self.codec[1](file, message)
        message = b""  # After an error, which the others are then to meet for themselves.
        try:
            message = self.codec[0](result := self.build(file, options, given_up))
            return result
        finally:
            with contextlib.suppress(RuntimeError):
                _send(group, key, message)


def _is_worth_a_claim(file: File) -> bool:
    return bool(file.stat.version) and (file.remote or file.size >= _WORTH_A_CLAIM_BYTES)


@contextlib.contextmanager
def _cache_lock(file: File, name: str, waits: bool, given_up: threading.Event) -> Iterator[bool]:
    """False if another process has it. Where there is no cache to lock, each goes its own way."""
    is_ours = True
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if _is_worth_a_claim(file):
                os.makedirs(cache_folder(), exist_ok=True)
                path = cache_path(file, f".{digest(name).hex()[:8]}.lock")
                lock = stack.enter_context(
                    open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
                )
                while (
                    not (is_ours := try_lock(lock)) and waits and not given_up.wait(_POLL_SECONDS)
                ):
                    pass
                if is_ours:  # Those that wait have it open, and later ones find the result.
                    stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
                    stack.callback(remove_files, path)
        yield is_ours


def _send(group: Group, key: str, message: bytes) -> None:
    text = base64.b64encode(zlib.compress(message, 1)).decode()
    starts = range(0, len(text), _MESSAGE_BYTES)
    for number, start in enumerate(starts):
        group.put(f"{key}/{number}", text[start : start + _MESSAGE_BYTES])
    group.put(f"{key}/parts", str(len(starts)))


def _receive(group: Group, key: str) -> bytes | None:
    if (parts := group.get(f"{key}/parts")) is None:
        return None
    texts = (group.get(f"{key}/{number}") or "" for number in range(int(parts)))
    return zlib.decompress(b"".join(map(base64.b64decode, texts)))
