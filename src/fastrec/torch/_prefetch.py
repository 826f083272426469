"""Prefetching to a device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from fastrec._api.prefetch import Prefetcher
from fastrec._api.stream import Stream, driver_of
from fastrec.torch._tensors import map_tensors, tensors


def prefetch(reader: Stream, device: torch.device | str | int) -> Iterable[Any]:
    """A stream's batches as tensors on `device`. Each loop over the result is a pass.

    For CUDA the next batch is copied through pinned memory on a side stream during the current
    step. On the CPU, batches pass through with no copy. `reader.state_dict()` stays exact.
    "cuda" with no index is the device that is current in this call.
    """
    driver = driver_of(reader, "fastrec.torch.prefetch")
    target = torch.device(device)
    if target.type != "cuda":
        return Prefetcher(driver, lambda batch: map_tensors(lambda t: t.to(target), tensors(batch)))
    if not torch.cuda.is_available():
        raise RuntimeError(f"cannot prefetch to {target}: PyTorch sees no CUDA device")
    if target.index is None:
        target = torch.device("cuda", torch.cuda.current_device())
    side = torch.cuda.Stream(target)  # type: ignore[no-untyped-call]

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided:
            return tensor  # Only dense tensors can be handed from one CUDA stream to another.
        if tensor.device.type == "cpu":
            expanded = 0 in tensor.stride()  # Its elements overlap, which `pin_memory` refuses.
            tensor = (tensor.contiguous() if expanded else tensor).pin_memory()
        return tensor.to(side.device, non_blocking=True)

    def prepare(batch: Any) -> tuple[Any, Any]:
        torch.cuda.set_device(target)  # A new thread is on GPU 0, and would make a context there.
        with torch.cuda.stream(side):
            return map_tensors(copy, tensors(batch)), side.record_event()

    def deliver(prepared: tuple[Any, Any]) -> Any:
        (moved, copied), current = prepared, torch.cuda.current_stream(side.device)
        current.wait_event(copied)

        def take_over(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.layout != torch.strided:
                return tensor.to(side.device)
            tensor.record_stream(current)  # Against early reuse of its memory.
            return tensor

        return map_tensors(take_over, moved)

    return Prefetcher(driver, prepare, deliver)
