"""Batches of arrays as batches of tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastrec._schema.ragged import Ragged, map_arrays
from fastrec._schema.tree import map_leaves


class _TensorRagged(Ragged):
    """What DataLoader's pin_memory and trainers' device moves look for."""

    __module__ = "fastrec.torch"
    __slots__ = ()

    def pin_memory(self) -> Any:
        return map_tensors(torch.Tensor.pin_memory, self)

    def to(self, device: Any, non_blocking: bool = False) -> Any:
        return map_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking), self)


def _tensor(array: Any) -> Any:
    """Strings stay as they are, and so does whatever a `map` has returned that is no array."""
    if not isinstance(array, (np.ndarray, np.generic)) or array.dtype.kind in "OSU":
        return array
    flags = array.flags
    if not (flags.c_contiguous and flags.writeable and array.dtype.isnative):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")  # Such as a flipped view.
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # numpy's, through ml_dtypes.
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def tensors(batch: Any) -> Any:
    return map_leaves(lambda leaf: map_arrays(_tensor, leaf, _TensorRagged), batch)


def map_tensors(function: Callable[[torch.Tensor], Any], batch: Any) -> Any:
    def apply(item: Any) -> Any:
        return function(item) if isinstance(item, torch.Tensor) else item

    return map_leaves(lambda leaf: map_arrays(apply, leaf, _TensorRagged), batch)
