"""Arrays for JAX, which by default has no 64-bit types, and so changes large numbers."""

from __future__ import annotations

import numpy as np

from fastrec._base.errors import SchemaError
from fastrec._base.text import quote
from fastrec._schema.dtypes import Array, convert
from fastrec._schema.rounding import check_whole_part


def narrowed_for_jax(name: str, array: Array) -> Array:
    """In the dtype that JAX would give it on this thread. A SchemaError if it does not fit."""
    import jax

    try:
        narrowed = convert(array, jax.dtypes.canonicalize_dtype(array.dtype))
        if array.dtype == np.float64 and narrowed.dtype == np.float32:
            check_whole_part(array)
    except ValueError as error:
        raise SchemaError(
            f"{quote(name)}: {error}, and JAX has no {array.dtype} by default. Turn 64-bit types "
            'on with jax.config.update("jax_enable_x64", True).',
            feature=name,
        ) from None
    return narrowed
