"""The `default_value` of a tf.io spec, as TensorFlow's parser understands it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fastrec._base.text import quote
from fastrec._schema.dtypes import BYTES, as_dtype, objects


def default_of(name: str, spec: Any) -> Any:
    """None if there is none. A variable gives the value that it has now."""
    default = spec.default_value
    if (tf := sys.modules.get("tensorflow")) and tf.is_tensor(default):
        live = isinstance(default, tf.Variable) and tf.executing_eagerly()
        default = default.numpy() if live else tf.get_static_value(default)
        if default is None:
            raise ValueError(f"the default_value of {quote(name)} must be a constant")
    if default is None or np.size(default) == 0:
        return None
    # TensorFlow casts, where fastrec's own specs refuse: 1e39 to infinity, and numpy's 2.5 to 2.
    dtype, given = as_dtype(spec.dtype), np.asarray(default)
    from_numpy = isinstance(default, np.ndarray | np.generic)
    if given.dtype.kind in "iuf" and (dtype == np.float32 or (dtype == np.int64 and from_numpy)):
        with np.errstate(all="ignore"):
            cast = given.astype(dtype)
        changed = np.isinf(cast) if dtype == np.float32 else cast != given
        return cast if changed.any() else default
    return default


def padding_of(name: str, spec: Any) -> Any:
    """What a FixedLenSequenceFeature is padded with. One value may come in any shape."""
    default = default_of(name, spec)
    if default is None:
        return b"" if as_dtype(spec.dtype) == BYTES else 0
    if np.size(default) != 1:
        raise ValueError(
            f"the default_value of {quote(name)} is its padding, and must be a single value. It "
            f"has {np.size(default):,}."
        )
    return objects(default).item()
