"""A dataset, and those made from it, whose iterators tell how much the user's loop has taken.

tf.data reads ahead, so the stream alone cannot tell a peek from a short loop.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fastrec._stream.caller import ReadAhead
from fastrec._stream.passes import Pass

_ONE_TO_ONE = ("map", "prefetch", "with_options", "enumerate", "take")
_OTHERS = (
    *("batch", "padded_batch", "ragged_batch", "rebatch", "unbatch", "filter", "flat_map"),
    *("shuffle", "skip", "shard", "interleave", "repeat"),
)
_HOW_TO_RESUME = (
    "Save the dataset's iterator in a tf.train.Checkpoint instead, or save your own step counter, "
    "and resume with reader.seek(step)."
)


@dataclasses.dataclass
class IteratorAhead(ReadAhead):
    """What an iterator has given to its user. With no `elements`, that is not known."""

    by: str = "TensorFlow"
    cure: str = _HOW_TO_RESUME
    may_lose_batches: bool = True
    elements: int | None = None
    stages: frozenset[str] = frozenset()  # The methods that its dataset was made with.
    ended: bool = False
    iterator: Callable[[], Any] = lambda: None
    last_pass: Callable[[], Pass | None] = lambda: None

    def is_loop(self, batches: int, finished: bool) -> bool:
        if self.elements is None:
            return finished or batches > 1
        to_the_end = self.ended and finished and "take" not in self.stages
        return to_the_end or (self.elements > 1 and (batches > 1 or finished))

    def caught_up(self) -> bool:
        return self.elements is None or (self.ended and "take" not in self.stages)

    def received(self) -> int | None:
        return self.elements if self.stages.issubset(_ONE_TO_ONE) else None


class Iterators:
    """Tells the passes of one dataset which iterator they are for."""

    def __init__(self, on_iterator: Callable[[], None]) -> None:
        self.on_iterator = on_iterator
        self.asking: IteratorAhead | None = None  # That whose iterator is waiting for an element.
        self.latest: IteratorAhead | None = None

    def reading_for_pass(self) -> IteratorAhead:
        """Under `repeat`, a thread that reads ahead may start one while no iterator asks."""
        latest = self.latest
        last = latest.last_pass() if latest and "repeat" in latest.stages else None
        goes_on = latest and last and last.finished and latest.iterator() is not None
        return self.asking or (latest if goes_on else None) or IteratorAhead()


def untuned(elements: tf.data.Dataset) -> tf.data.Dataset:
    """A stream reads ahead by itself, and has nothing to tune.

    tf.data would add a thread that every batch must pass through, and an autotuner. An iterator
    that ends may wait for that one's next turn, for up to as long again as it has lived.
    """
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.autotune.enabled = False
    return elements.with_options(options)


class Watched(tf.data.Dataset):
    """`elements`, except that a loop over this very dataset reads `for_loops`.

    `as_many` gives a dataset of the same length, where TensorFlow cannot tell that.
    """

    def __init__(
        self,
        elements: tf.data.Dataset,
        for_loops: tf.data.Dataset,
        watch: Iterators,
        stages: frozenset[str] = frozenset(),
        as_many: Callable[[], tf.data.Dataset | None] = lambda: None,
    ) -> None:
        self._elements, self._for_loops = elements, for_loops
        self._watch, self._stages, self._as_many = watch, stages, as_many
        super().__init__(tf.data.experimental.to_variant(elements))

    def __iter__(self) -> Any:
        self._watch.on_iterator()
        iterator = iter(self._for_loops)
        if tf.executing_eagerly():
            iterator.__class__ = _counting(iterator.__class__)
            reading = IteratorAhead(elements=0, stages=self._stages, iterator=weakref.ref(iterator))
            vars(iterator)["_fastrec"] = self._watch, reading
        return iterator

    def cardinality(self) -> tf.Tensor:
        as_many = self._as_many()
        return (self._elements if as_many is None else as_many).cardinality()

    @property
    def element_spec(self) -> Any:
        return self._elements.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._elements]


def _watching(name: str) -> Callable[..., Watched]:
    method = getattr(tf.data.Dataset, name)

    @functools.wraps(method)
    def watching(self: Watched, *arguments: Any, **options: Any) -> Watched:
        made = method(self, *arguments, **options)
        given = inspect.signature(method).bind(self, *arguments, **options).arguments
        as_many = functools.partial(_as_many_after, self._as_many, name, given)
        return Watched(made, made, self._watch, self._stages | {name}, as_many)

    return watching


def _as_many_after(before: Callable[[], Any], name: str, given: dict[str, Any]) -> Any:
    if name in ("rebatch", "unbatch", "filter", "flat_map", "interleave"):
        return None
    if (elements := before()) is None:
        return None
    if name.endswith("batch"):
        return elements.batch(given["batch_size"], given.get("drop_remainder", False))
    if name in ("take", "skip", "repeat", "shard"):
        return getattr(elements, name)(**{key: given[key] for key in given if key != "self"})
    return elements


for _name in _ONE_TO_ONE + _OTHERS:
    setattr(Watched, _name, _watching(_name))


@functools.cache
def _counting(base: Any) -> type:
    class Counting(base):
        def __next__(self) -> Any:
            watch, reading = self._fastrec
            if reading.elements is None or not tf.executing_eagerly():
                return self._uncounted().__next__()
            watch.asking = watch.latest = reading
            try:
                element = base.__next__(self)
            except StopIteration:
                reading.ended = True
                raise
            finally:
                watch.asking = None
            reading.elements += 1
            return element

        def get_next(self) -> Any:
            return self._uncounted().get_next()

        def get_next_as_optional(self) -> Any:
            return self._uncounted().get_next_as_optional()

        @property
        def _type_spec(self) -> Any:
            """Asked for as the iterator goes into a tf.function, whose steps we do not see."""
            return self._uncounted()._type_spec

        def _uncounted(self) -> Any:
            self._fastrec[1].elements = None
            return super()

    Counting.__name__ = base.__name__
    return Counting
