"""What is timed, and fastrec's own entries."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._api.reader import Reader, records_of
from fastrec._files.file import File, map_in_threads
from fastrec._files.inflate import inflate
from fastrec._schema.columns import Batch


@dataclasses.dataclass(frozen=True)
class Job:
    """Some files, and what to read from them."""

    paths: list[str]
    schema: Mapping[str, Any]
    batch_size: int
    compression: str = "none"
    shuffle: bool = False  # fastrec's only: the peers are always timed unshuffled.
    threads: int | None = None
    image_size: tuple[int, int] | None = None  # Of the output "image", if images are decoded.
    image_format: str = ""
    cropped: bool = False  # At random, so that no two contenders give the same pixels.

    def reader(self, **changes: Any) -> Reader:
        shuffle = self.shuffle and (self.compression == "none" or "blocks")
        options = {"batch_size": self.batch_size, "shuffle": shuffle, "threads": self.threads}
        return Reader(self.paths, self.schema, **options | {"epochs": None} | changes)  # type: ignore[arg-type]


class Running(NamedTuple):
    """An endless pipeline."""

    take: Callable[[int], float]  # Takes that many batches, and returns the records in them.
    batch: Callable[[], Batch] | None  # Takes one, as numpy arrays, for checking.


class Contender(NamedTuple):
    name: str
    group: str  # One of GROUPS.
    start: Callable[[], contextlib.AbstractContextManager[Running]]
    variant: str = ""  # Of contenders with one name, the fastest is reported.
    ours: bool = False


GROUPS = ("numpy", "ceiling", "tf.data", "libraries", "tf", "TFRecordReader", "queues")


def rate(running: Running, seconds: float) -> float:
    """Records a second, after a warm-up that also uses up whatever was prefetched."""

    def run(duration: float, batches: int) -> tuple[float, int]:
        start = now = time.perf_counter()
        records = 0.0
        while now - start < duration:
            before = now
            records += running.take(batches)
            now = time.perf_counter()
            if now - before < seconds / 20:  # Calls into a graph cost too much to make many.
                batches *= 2
        return records / (now - start), batches

    running.take(1)
    return run(seconds, run(seconds / 3, 1)[1])[0]


def numpy_contender(job: Job) -> Contender:
    @contextlib.contextmanager
    def start() -> Iterator[Running]:
        with job.reader() as reader:
            batches, first = iter(reader), next(iter(job.schema))
            yield Running(
                lambda count: sum(len(next(batches)[first]) for _ in range(count)),
                lambda: next(batches),
            )

    return Contender("fastrec", "numpy", start, ours=True)


def ceiling_contenders(job: Job, records: int) -> list[Contender]:
    """Bare loops that know nothing of records, on all cores."""
    catalog = records_of(job.reader()).files
    options, threads = catalog.options, catalog.options.thread_count()

    def copying(piece_bytes: int) -> Callable[[], object]:
        infos = catalog.infos(_core.ChangeLog())
        return lambda: _core.read_check_and_copy(infos, threads, piece_bytes)

    def inflate_file(file: File) -> None:
        blocks = range(0, file.stat.size, 256 << 10)
        stored = (file.read(at, at + (256 << 10), options) for at in blocks)
        for _ in inflate(stored.__iter__, file.format.compression):
            pass

    def repeating(work: str, variant: str, read_once: Callable[[], object]) -> Contender:
        def take(passes: int) -> int:
            for _ in range(passes):
                read_once()
            return passes * records

        def start() -> contextlib.AbstractContextManager[Running]:
            read_once()  # From the second pass on, the files are mapped.
            return contextlib.nullcontext(Running(take, None))

        return Contender(f"ceiling: {work}", "ceiling", start, variant)

    if job.compression != "none":
        compressed = [file for file in catalog.files if file.compressed]
        return [repeating("inflate", "", lambda: map_in_threads(inflate_file, compressed, threads))]
    # Large pieces may be stored past the cache, which is quicker on some CPUs.
    return [
        repeating("CRC and copy", f"in pieces of {size} KiB", copying(size << 10))
        for size in (16, 256)
    ]
