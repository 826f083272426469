"""Worker processes that make the batches of a pass which the main process owns.

They are those of a map-style DataLoader, whose "indices" tell them where the pass starts. So they
share no position, and each batch comes back with the position after it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from fastrec._api.stream import Stream, driver_of
from fastrec._base.options import Shard
from fastrec._order.steps import Stride
from fastrec._stream.items import Item, Stats, closed_error
from fastrec._stream.passes import Batches, Pass, Start
from fastrec.torch._tensors import tensors


class _Request(NamedTuple):
    """For a worker's next batch."""

    opening: int  # Tells one pass from the next, in persistent workers.
    start: Start
    shard: Shard
    basis: Mapping[str, Any] | None
    stride: Stride


class Workers:
    """`options` are those of PyTorch's DataLoader."""

    def __init__(self, stream: Stream, collate: Callable[[Any], Any], **options: Any) -> None:
        self._requests = _Requests(options["num_workers"])
        self._loader = torch.utils.data.DataLoader(
            _Shares(stream, collate),
            batch_size=None,
            sampler=self._requests,
            collate_fn=_as_it_is,
            **options,
        )
        self._latest: _WorkersItems | None = None

    def open(self, start: Start, shard: Shard, basis: Mapping[str, Any] | None) -> _WorkersItems:
        if self._latest and self._loader.persistent_workers:
            self._latest.close()  # They serve one pass at a time.
        self._requests.of_pass = start, shard, basis
        self._latest = _WorkersItems(iter(self._loader))
        return self._latest


class _Requests:
    """A sampler. DataLoader deals its indices to the workers in turn."""

    of_pass: tuple[Start, Shard, Mapping[str, Any] | None]

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._openings = 0

    def __iter__(self) -> Iterator[_Request]:
        self._openings += 1
        strides = (Stride(self._workers, phase) for phase in range(self._workers))
        return itertools.cycle([_Request(self._openings, *self.of_pass, each) for each in strides])


class _Shares(torch.utils.data.Dataset[Any]):
    """In a worker: its share of the pass that it was last asked for."""

    def __init__(self, stream: Stream, collate: Callable[[Any], Any]) -> None:
        self._stream, self._collate = stream, collate
        self._serving: tuple[_Request, Pass, Batches] | None = None

    def __getitem__(self, request: _Request) -> dict[str, Any] | None:
        if self._serving is None or self._serving[0] != request:
            driver, start = driver_of(self._stream, "fastrec.torch.DataLoader"), request.start
            driver.cursor.refresh()
            driver.cursor.follow(request.basis, request.shard)
            driver.check_start(start)
            pass_ = driver.pass_from(start.position, request.shard, request.stride, self._deliver)
            self._serving = request, pass_, Batches(pass_)
        _, pass_, batches = self._serving
        for batch in batches:
            return {"batch": batch, "after": pass_.position, "last": pass_.finished}
        return None

    def _deliver(self, batch: Any) -> Any:
        return self._collate(tensors(batch))


class _WorkersItems:
    """The `Items` of a pass. The workers' statistics stay with them."""

    stats = Stats()

    def __init__(self, answers: Iterator[dict[str, Any] | None]) -> None:
        self._answers: Iterator[dict[str, Any] | None] | None = answers

    def next(self) -> Item | None:
        if (answers := self._answers) is None:
            raise closed_error()
        if (answer := next(answers)) is None:
            return None
        # Only stages need an item's epoch and step, and none comes after this.
        return Item(answer["batch"], 0, 0, answer["after"], answer["last"])

    def close(self) -> None:
        self._answers = None  # Workers that are not persistent end with their iterator.


def _as_it_is(answer: Any) -> Any:
    return answer
