"""Loaders from Accelerate's `prepare`, which Hugging Face's Trainer uses too.

They deal the batches themselves, and read one step ahead. Accelerate's GradientState tells which of
them is being looped over.
"""

from __future__ import annotations

import dataclasses
import sys
import traceback
import weakref
from typing import Any

from fastrec._base.options import EVERYTHING
from fastrec._base.text import quote
from fastrec._schema.dtypes import BYTES
from fastrec._schema.tree import leaves, sparse_nodes
from fastrec._stream.caller import Caller, ReadAhead
from fastrec._stream.driver import Driver

_CURE = (
    "Give Hugging Face's Trainer a fastrec.torch.MapDataset(reader), or keep a "
    "fastrec.torch.DataLoader(stream) out of prepare()"
)


@dataclasses.dataclass
class _Prepared(ReadAhead):
    loader: Any = None  # A weak reference.

    def caught_up(self) -> bool:
        return bool(getattr(self.loader(), "end_of_dataloader", True))


def active_loader() -> Any:
    """The prepared loader whose loop began last and has not ended, or None."""
    state = sys.modules.get("accelerate.state")
    return state and state.GradientState().active_dataloader


def dataset_of(loader: Any) -> Any:
    """That which the user gave to it."""
    dataset = loader.dataset
    return dataset.dataset if hasattr(dataset, "process_index") else dataset


def caller_of(driver: Driver, iterable: object, own_loader: bool) -> Caller | None:
    """Behind a dataset of the user's, only the stack tells whether the pass is the loader's. If
    that does not show it, a shard is refused all the same, unless the loop is over `own_loader`."""
    loader = active_loader()
    if loader is None or not hasattr(dataset_of(loader), "__iter__"):
        return None
    dispatches, is_direct = hasattr(loader, "slice_fn"), dataset_of(loader) is iterable
    processes = int(getattr(loader.state if dispatches else loader.dataset, "num_processes", 1))
    is_over_ours = type(dataset_of(loader)).__module__.startswith("fastrec.")
    is_direct &= not own_loader
    is_inside = is_direct or (not is_over_ours and _is_on_the_stack(loader))
    if not is_inside and (own_loader or is_over_ours):
        return None
    if processes > 1 and (shards := driver.options.world_size) > 1:
        raise ValueError(
            f"Accelerate or Trainer shares out the batches among its {processes} processes, but "
            f"the Reader has shard={driver.options.shard} too, so only 1 in {shards} records would "
            "be trained on. Leave shard= out, or loop over a fastrec.torch.DataLoader(stream) that "
            "you keep out of prepare()."
        )
    if not is_inside:
        return None
    if is_direct:
        _check_batches(driver, loader, processes, dispatches)
    _check_resume(driver, loader, processes)
    cure = f"{_CURE}, and register that for checkpointing."
    peek = 2 * processes * (loader.batch_size or 1) if is_direct else 2
    ahead = _Prepared("Accelerate", cure, peek, loader=weakref.ref(loader))
    return Caller(EVERYTHING if processes > 1 else None, ahead=ahead)


def _is_on_the_stack(loader: Any) -> bool:
    """Whether it is asking for a batch, through a dataset of the user's."""
    return any(
        frame.f_globals.get("__name__", "").startswith("accelerate.")
        and frame.f_locals.get("self") is loader
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def _check_batches(driver: Driver, loader: Any, processes: int, dispatches: bool) -> None:
    if (loader.batch_size or 1) > 1:
        raise ValueError(
            f"this Dataset's items are whole batches, but the loader takes {loader.batch_size} at "
            "once. Under Trainer, set per_device_train_batch_size and per_device_eval_batch_size "
            "to 1, or give it a fastrec.torch.MapDataset(reader). Otherwise pass batch_size=None."
        )
    if loader.batch_size is None and processes > 1 and not dispatches:
        raise ValueError(
            f"with dispatch_batches=False, Accelerate cannot share out whole batches. {_CURE}."
        )
    as_they_are = loader.collate_fn is sys.modules["torch.utils.data"].default_convert
    if dispatches and (output := _undispatchable(driver, processes, as_they_are)):
        raise TypeError(
            f"Accelerate joins and cuts batches as plain tensors, which {output} is not. {_CURE}."
        )


def _check_resume(driver: Driver, loader: Any, processes: int) -> None:
    if loader.skip_batches and driver.in_mid_pass():
        raise ValueError(
            f"Accelerate or Trainer skips {loader.skip_batches:,} batches to resume, but the "
            "stream is in mid-epoch already. Do not also seek or load its state."
        )
    if loader.use_stateful_dataloader and processes > 1:
        raise ValueError(
            "on several processes, Accelerate does not resume an iterable dataset exactly with "
            f"use_stateful_dataloader=True. {_CURE}."
        )
    varies = driver.varies_by_epoch and driver.rows.has_epochs
    if not hasattr(loader, "set_epoch") and varies and driver.cursor.is_untouched:
        raise ValueError(
            "Accelerate or Trainer skips batches to resume, and does not tell this loader in which "
            f"epoch. Call stream.set_epoch(n) first. Or: {_CURE}."
        )


def _undispatchable(driver: Driver, processes: int, as_they_are: bool) -> str | None:
    """Names an output that dispatching would cut short, or, with no collate function, fail on."""
    try:
        tree = driver.tree
    except (TypeError, ValueError, RuntimeError):
        return None  # A `map` returns no arrays, or the pass itself will raise.
    for sparse in sparse_nodes(tree):
        return f"the Sparse {quote(sparse.values.name.rpartition('/')[0] or sparse.values.name)}"
    outputs = leaves(tree) if as_they_are else []
    for output in outputs if processes > 1 else outputs[:1]:  # One process only counts the rows.
        if output.ragged_rank or output.dtype == BYTES:
            kind = "Ragged" if output.ragged_rank else "array of bytes"
            return f"the {kind} {quote(output.name)}"
    return None
