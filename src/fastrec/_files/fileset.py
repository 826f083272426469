"""Some files, as they were at one moment."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fastrec._base.digests import digest
from fastrec._base.options import Options
from fastrec._files import credentials
from fastrec._files.ambiguity import check_unambiguous
from fastrec._files.any_store import known_unchanged
from fastrec._files.examiner import Examiner
from fastrec._files.expand import Files, expand
from fastrec._files.file import REMOTE_REQUESTS, Entry, File, map_in_threads
from fastrec._files.shards import check_file_count
from fastrec._files.sniff import Format
from fastrec._files.splits import tfds_folder_of
from fastrec._files.standard_input import StandardInput
from fastrec._files.store import Stat, is_url

Self = TypeVar("Self", bound="FileSet")

FILES_IN_A_GLANCE = 16
SHARDS_SAMPLED, MOST_SHARDS_ALL_SAMPLED = 8, 32  # Of a TFDS dataset. Saved states depend on these.
# Listing so many remote files is slow, and a change in so short a time shows when the file is read.
_MANY_REMOTE_FILES, _CURRENT_SECONDS = 1000, 60


class FileSet:
    """Immutable. Whoever holds one goes on seeing the same files, whatever happens on the disk."""

    tfds_folder: str | None = None  # That `open` has found the files in.

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.files = files
        self.options = options
        self._looked = time.monotonic()

    @classmethod
    def open(cls: type[Self], files: Files, options: Options) -> Self:
        expansions = expand(files, options.storage_options)
        locations = [location for each in expansions for location in each.locations]
        check_file_count(len(locations))
        try:
            searches = {path: each.search for each in expansions for path in each.locations}
            examiner = Examiner(searches, options)
            examined = map_in_threads(examiner.examine, locations, examiner.threads)
        except FileNotFoundError as error:
            cure = "no such file. Fetch it, or pass a list of the files that are there"
            raise FileNotFoundError(error.errno, cure, error.filename) from None
        rest = iter(examined)
        for each in expansions:
            check_unambiguous(each, list(itertools.islice(rest, len(each.locations))), options)
        opened = cls(examined, options)
        opened.tfds_folder = tfds_folder_of(locations[0], expansions[0].search)
        return opened

    def as_plain(self) -> dict[str, Any]:
        """For a pickle, which gets built-in types and no secret. See docs/dev/formats.md."""
        locations, settings, secrets = credentials.conceal(
            [file.location for file in self.files], self.options.storage_options
        )
        files = [
            (location, tuple(file.stat), tuple(file.format), file.sample)
            for location, file in zip(locations, self.files, strict=True)
        ]
        options = vars(self.options) | {"storage_options": settings}
        plain = {"files": files, "options": options, **secrets}
        if any(file.listed_records is not None for file in self.files):
            plain["listed_records"] = [file.listed_records for file in self.files]
        if any(file.entry for file in self.files):
            plain["entries"] = [file.entry and tuple(file.entry) for file in self.files]
        return plain

    @classmethod
    def from_plain(cls: type[Self], plain: dict[str, Any]) -> Self:
        counts = plain.get("listed_records") or [None] * len(plain["files"])
        entries = plain.get("entries") or [None] * len(plain["files"])
        locations, storage_options = credentials.reveal(
            [file[0] for file in plain["files"]], plain["options"].get("storage_options"), plain
        )
        files = [
            File(
                location,
                Stat(*stat),
                Format(*format_),
                sample,
                is_url(location),
                listed,
                entry and Entry(*entry),
            )
            for location, (_, stat, format_, sample), listed, entry in zip(
                locations, plain["files"], counts, entries, strict=True
            )
        ]
        return cls(files, Options(**plain["options"] | {"storage_options": storage_options}))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_plain, (self.as_plain(),)

    def refreshed(self: Self) -> Self:
        """This set if no file has changed, else one of the files as they are now."""
        stats = {file.location: file.stat for file in self.files if file.remote}
        is_recent = time.monotonic() < self._looked + _CURRENT_SECONDS
        if is_recent and len(self.files) == len(stats) >= _MANY_REMOTE_FILES:
            return self
        confirmed = known_unchanged(stats, self.options.storage_options)
        doubtful = [(file.location, file) for file in self.files if file.location not in confirmed]
        examined = iter(_examine(doubtful, self.options))
        files = [file if file.location in confirmed else next(examined) for file in self.files]
        if files != self.files:
            return type(self)(files, self.options)
        self._looked = time.monotonic()
        return self

    def glance_shows_change(self, most: int = FILES_IN_A_GLANCE, also: Iterable[int] = ()) -> bool:
        """For calls that cannot afford to look at thousands of files. Looks at `most` of the local
        ones, going round from call to call, and `also` at those with these numbers."""
        count = len(self.files)
        turns = itertools.islice(self._turns, min(count, most))
        try:
            numbers = itertools.chain(also if most < count else (), turns)
            return any(self.files[number % count].has_changed() for number in numbers)
        except OSError:
            return True

    @property
    def glance_may_miss(self) -> bool:
        return len(self.files) > FILES_IN_A_GLANCE or any(file.remote for file in self.files)

    @functools.cached_property
    def _turns(self) -> Iterator[int]:
        return itertools.count()

    def check_formats(self) -> None:
        for file in self.files:
            file.check_format()

    @property
    def has_input(self) -> bool:
        """Whether one is standard input, which has no size and can be read only once."""
        return any(isinstance(file, StandardInput) for file in self.files)

    @functools.cached_property
    def any_piped(self) -> bool:
        return any(file.piped for file in self.files)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells one set of data from another, wherever it is stored."""
        if not self._is_large_dataset:
            return self.full_fingerprint
        samples = (file.sample for file in self.files[:SHARDS_SAMPLED])
        return digest(*samples, *(f"{f.size} {f.listed_records}" for f in self.files)).hex()

    @functools.cached_property
    def full_fingerprint(self) -> str:
        threads = REMOTE_REQUESTS if any(file.sample is None for file in self.files) else 1
        files = map_in_threads(lambda file: file.sampled(self.options), self.files, threads)
        return digest(*(f"{file.size} {file.sample}" for file in files)).hex()

    def had_fingerprint(self, saved: object) -> bool:
        """Whether it is today's, or that of release 0.2."""
        return saved == self.fingerprint or saved == self.full_fingerprint

    @property
    def _is_large_dataset(self) -> bool:
        is_listed = all(file.listed_records is not None for file in self.files)
        return is_listed and len(self.files) > MOST_SHARDS_ALL_SAMPLED


def _examine(files: Sequence[tuple[str, File | None]], options: Options) -> list[File]:
    threads = REMOTE_REQUESTS if any(is_url(path) for path, _ in files) else 1
    return map_in_threads(lambda pair: File.examine(pair[0], options, pair[1]), files, threads)
