"""Which trainer is calling. They tell a dataset too little, so the stack has to."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def accelerate_loader() -> Any:
    """The loader from `Accelerator.prepare` that is asking for a batch, or None."""
    for module, frame in _calls("accelerate"):
        if module == "accelerate.data_loader" and frame.f_code.co_name == "__iter__":
            caller = frame.f_locals["self"]
            if hasattr(caller, "end_of_dataloader"):
                return caller
    return None


def is_hugging_face_trainer() -> bool:
    return any(module == "transformers.trainer" for module, _ in _calls("transformers"))


def counts_its_own_loops() -> bool:
    """Whether it is a wrapper of the loader, whose "epoch" starts from 0 in every run."""
    wrappers = ("accelerate.data_loader", "lightning.fabric.wrappers", "lightning_fabric.wrappers")
    calls = _calls("accelerate", "lightning", "lightning_fabric")
    return any(module in wrappers and frame.f_code.co_name == "__iter__" for module, frame in calls)


def lightning_trainer() -> Any:
    """The Trainer whose `fit` is under way, or None."""
    for module, frame in _lightning_calls():
        if module.endswith(".loops.fit_loop") and frame.f_code.co_name == "run":
            return frame.f_locals["self"].trainer
    return None


def lightning_epoch() -> int | None:
    """The epoch that Lightning is training in. After a resume, `current_epoch` may be one less."""
    trainer = lightning_trainer()
    if trainer is None or not trainer.training:
        return None
    return int(trainer.fit_loop.epoch_progress.current.processed)


def is_lightning_in(loop: str, function: str) -> bool:
    return any(
        module.endswith(f".loops.{loop}") and frame.f_code.co_name == function
        for module, frame in _lightning_calls()
    )


def is_aside_from_lightnings_training() -> bool:
    """Whether a batch is wanted for validation, or by a hook that peeks."""
    if is_lightning_in("evaluation_loop", "run"):
        return True
    return lightning_trainer() is not None and not is_lightning_in("fetchers", "__next__")


def collate_function_of(frame: FrameType) -> Any:
    """If this call is a DataLoader's, and it makes batches of its dataset's items: with what."""
    if frame.f_globals.get("__name__") != "torch.utils.data._utils.fetch":
        return None
    return frame.f_locals.get("collate_fn") if frame.f_locals.get("auto_collation") else None


def _lightning_calls() -> Iterator[tuple[str, FrameType]]:
    return _calls("lightning", "pytorch_lightning")


def _calls(*packages: str) -> Iterator[tuple[str, FrameType]]:
    """The calls under way in these packages, from the innermost out, with their modules' names."""
    frame: FrameType | None = sys._getframe() if sys.modules.keys() & packages else None
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] in packages:
            yield module, frame
        frame = frame.f_back
