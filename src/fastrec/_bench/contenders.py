"""What is timed, and fastrec's own entries."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from fastrec import _core
from fastrec._api.reader import Reader, records_of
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


GROUPS = ("numpy", "ceiling", "tf.data", "tf", "TFRecordReader", "queues")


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


def ceiling_contender(job: Job, records: int) -> Contender:
    source = records_of(job.reader())
    files, options = source.files.files, source.options
    infos = [file.info(number) for number, file in enumerate(files)]

    def read_once() -> None:
        if job.compression == "none":
            _core.read_check_and_copy(infos, options.thread_count())
        for file in files:
            if file.compressed:
                blocks = range(0, file.stat.size, 256 << 10)
                stored = (file.read(at, at + (256 << 10), options) for at in blocks)
                for _ in inflate(stored.__iter__, file.format.compression):
                    pass

    def take(passes: int) -> int:
        for _ in range(passes):
            read_once()
        return passes * records

    work = "read, CRC and copy" if job.compression == "none" else "inflate on one core"
    return Contender(
        f"ceiling: {work}", "ceiling", lambda: contextlib.nullcontext(Running(take, None))
    )
