"""The public face of a stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from fastrec import _compat
from fastrec._base import validate
from fastrec._base.options import MOST_THREADS
from fastrec._base.text import count
from fastrec._callers.find import caller_of
from fastrec._callers.from_generator import FROM_GENERATOR, is_from_generator
from fastrec._order.order import Position
from fastrec._rows.rows import Rows
from fastrec._rows.unpickle import rows_from
from fastrec._schema.ragged import nest, unnest
from fastrec._schema.tree import leaves, map_leaves
from fastrec._stream.adoption import as_pickled_before
from fastrec._stream.caller import Caller
from fastrec._stream.cursor import SEGMENTS, Cursor
from fastrec._stream.dealer import no_epochs_error
from fastrec._stream.driver import Driver
from fastrec._stream.family import Family
from fastrec._stream.items import Stats
from fastrec._stream.map import Map, check_function
from fastrec._stream.passes import Batches, Start

Self = TypeVar("Self", bound="Stream")
_OF_READERS = ("select", "split", "filter", "cache", "pack", "bucket", "windows", "scan", "gather")


class Stream:
    """Batches in a reproducible order, with exact resume. A Reader is one, and so is all that is
    made from one.

    It can be pickled, and iterated again and again; each iteration is a *pass*. A pass that hands
    out two batches or more has used its epoch, and the next pass is the next epoch. On an endless
    stream it goes on where that one stopped. A peek at one batch moves nothing.
    Subclasses outside fastrec are not promised to work.
    """

    __module__ = "fastrec"

    _driver: Driver

    def __init__(self) -> None:
        raise TypeError("make a stream with fastrec.Reader(files), or from another with map()")

    def __iter__(self) -> Batches:
        """Starts a pass. The iterator has a `state_dict` and a `close` of its own."""
        caller = Caller(ahead=FROM_GENERATOR) if is_from_generator() else None
        return Batches(self._driver.start(caller or caller_of(self._driver, self)))

    def __call__(self) -> Batches:
        """Starts a pass for `from_generator`, with `(values, row_splits)` for each Ragged."""
        driver = self._driver
        as_it_is = not driver.maps and not any(o.ragged_rank for o in leaves(driver.tree))
        deliver = None if as_it_is else _with_pairs
        return Batches(driver.start(Caller(ahead=FROM_GENERATOR), deliver=deliver))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = ""
            if name in _OF_READERS:
                hint = f". Only a Reader has it. {_how_to_nest(self._driver, name)}"
            elif name == "num_records":
                hint = ". It has num_rows"
            elif name in ("take", "skip"):
                hint = ". To choose records, use a Reader's select or split"
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        maps, batch_size = count(len(self._driver.maps), "map"), self._driver.options.batch_size
        kind = self._driver.rows.kind
        of = "" if kind in (None, "selection") else f" ({kind})"
        return f"<fastrec.Stream{of} with {maps}, batch_size={batch_size}>"

    def __getstate__(self) -> dict[str, Any]:
        cursor = self._driver.cursor
        return {
            "version": _compat.PICKLE_VERSION,
            "records": cursor.rows.as_plain(),
            "maps": [tuple(map_) for map_ in self._driver.maps],
            "start": (*cursor.start.position, cursor.start.data),
            "lost_by": cursor.start.lost_by,
            "sought": None if cursor.is_used else cursor.request,
            "placed": cursor.placed > 0,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _compat.current_pickle(state, _compat.upgrade_reader)
        rows: Rows = rows_from(state["records"])
        epoch, records, data = state["start"]
        if state.get("version") != _compat.PICKLE_VERSION:
            rows, data = as_pickled_before(rows, epoch, data)
        cursor = Cursor(rows, Start(Position(epoch, records), data, state.get("lost_by")))
        cursor.request, cursor.process = state.get("sought"), None
        cursor.placed = int(state.get("placed") or epoch > 0 or records > 0)
        self._driver = Driver(cursor, [Map(*each) for each in state["maps"]], Family())

    def map(self, function: Callable[[Any], Any], *, threads: int = 1) -> Stream:
        """A new stream of `function(batch)`, in order, computed on threads that run ahead.

        The function may return any nest of arrays. Its exceptions reach the loop in order. The
        new stream and this one share one position, so a loop over either moves both.
        """
        return self._with_map(function, threads, None)

    def random_map(self, function: Callable[[Any, Any], Any], *, threads: int = 1) -> Stream:
        """`map` with `function(batch, rng)`.

        The numpy Generator depends on the seed, the epoch, the step and the rank alone, so threads
        and resuming never change a draw.
        """
        earlier = sum(map_.random is not None for map_ in self._driver.maps)
        return self._with_map(function, threads, earlier)

    def _with_map(self, function: Callable[..., Any], threads: int, random: int | None) -> Stream:
        check_function(function, takes_rng=random is not None)
        map_ = Map(function, min(validate.integer("threads", threads, 1), MOST_THREADS), random)
        return stream_of(self._driver.with_map(map_), Stream)

    def close(self) -> None:
        """Stops every open pass and closes all files. The stream can still start a new pass."""
        self._driver.close()

    @property
    def steps_per_epoch(self) -> int:
        """The batches in an epoch, which is the same number on every rank.

        Where epochs differ, it is that of the epoch in which the next pass starts.
        """
        epoch = self._driver.cursor.start.position.epoch
        return self._driver.for_counting().steps_from(Position(epoch))

    @property
    def num_rows(self) -> int:
        """The rows in that epoch, on all ranks together."""
        if not self._driver.rows.has_epochs:
            raise no_epochs_error()
        dealer, epoch = self._driver.for_counting(), self._driver.cursor.start.position.epoch
        return dealer.rows.in_epoch(epoch).size(epoch, dealer.shard[1])

    @property
    def stats(self) -> Stats:
        """Of the current or last pass: records, bytes, skipped_records, skipped_bytes and
        wait_seconds."""
        return self._driver.stats

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that your loop received, ready for JSON.

        Raises if several passes leave in doubt which is the loop. An iterator's own never does.
        """
        return self._driver.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position. A ValueError if it does not fit."""
        self._driver.load(state)

    def continue_from(self, state: Mapping[str, Any]) -> None:
        """Makes a mix go on from the state of another, with its own weights and sources.

        Each source goes on from where it stood, and a new one starts at its beginning.
        """
        if self._driver.rows.has_epochs:
            raise TypeError("only a mix can continue from another. Call load_state_dict(state).")
        self._driver.continue_from(state)

    def seek(self, step: int) -> None:
        """Makes the next pass start at this batch, counted from the start of epoch 0."""
        self._driver.seek(validate.integer("step", step))

    def set_epoch(self, n: int) -> None:
        """Makes the next pass that of this epoch.

        It starts at the beginning, unless you have loaded or sought a position within that epoch
        that no pass has used yet.
        """
        cursor, n = self._driver.cursor, validate.integer("the epoch", n)
        if not cursor.rows.has_epochs:
            raise no_epochs_error()
        start = cursor.start
        has_begun = start.position.records or cursor.loaded(SEGMENTS)
        is_within = cursor.is_as_placed and start.position.epoch == n and has_begun
        if not (is_within and start.data in (None, cursor.refreshed_data())):
            self._driver.seek(Position(n))


def stream_of(driver: Driver, kind: type[Self]) -> Self:
    stream = object.__new__(kind)
    stream._driver = driver
    return stream


def driver_of(stream: object, user: str) -> Driver:
    """How an adapter, named `user`, gets at a stream."""
    if not isinstance(stream, Stream):
        raise TypeError(
            f"{user} takes a Reader, not {type(stream).__name__}. Make one with "
            "fastrec.Reader(files, schema). Any other fastrec.Stream will do too."
        )
    return stream._driver


def _how_to_nest(driver: Driver, method: str) -> str:
    if driver.rows.kind == "mix":
        return f"Call {method} on each source, and then mix those"
    if method == "scan":
        return "Call it on the Reader, or loop over a stream of a Reader with no shuffle and shard"
    if driver.rows.kind in (None, "selection") and not driver.maps:
        return f"Call {method} on the Reader, and not on its scan"
    if driver.rows.kind == method:
        return "Call it once"
    if driver.rows.kind in ("pack", "bucket", "windows"):
        return f"Call {method} first, and then {driver.rows.kind}"
    return (
        f"Call {method} before map. If it needs what the function returns, call "
        f"reader.cache(folder, function){'' if method == 'cache' else f'.{method}(...)'}"
    )


def _with_pairs(batch: Any) -> Any:
    return map_leaves(lambda leaf: nest(lambda *pair: pair, *unnest(leaf)), batch, lists=tuple)
