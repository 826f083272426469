"""fastrec for JAX: prefetching to a device or a sharding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastrec._api.prefetch import Prefetcher
from fastrec._api.stream import Stream, driver_of
from fastrec._base.errors import needs_extra
from fastrec._base.text import quote, show
from fastrec._schema.dtypes import BYTES
from fastrec._schema.narrowing import narrowed_for_jax
from fastrec._schema.ragged import Ragged, map_arrays
from fastrec._schema.tree import leaves, named_leaves, output_like, rebuild, sparse_nodes

with needs_extra("jax", "fastrec.jax"):
    import jax
    import jax.experimental

from fastrec.jax._processes import layout_for, shard_for, share_of
from fastrec.jax._shapes import ShapeGuard, Shapes, cure_for_rows

__all__ = ["prefetch", "shard_for"]

# It moved in JAX 0.8.
_enable_x64 = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]

jax.tree_util.register_pytree_node(
    Ragged,
    lambda ragged: ((ragged.values, ragged.row_splits), None),
    lambda _, parts: Ragged(*parts),
)


def prefetch(reader: Stream, device_or_sharding: Any = None) -> Iterable[Any]:
    """A stream's batches as JAX arrays, the next one copied during the current step.

    Each loop over the result is a pass, and `reader.state_dict()` stays exact.

    Unless `jax_enable_x64` is on, JAX has no 64-bit types: int64 becomes int32, and a value that
    does not fit is a SchemaError, where JAX alone would wrap it around. float64 is rounded to
    float32. JAX has no strings, so bytes stay on the host as numpy object arrays.

    On several processes, pass a sharding of the first dimension. Each process then reads its own
    rows of a global array, and those that hold the same rows read the same records.
    """
    driver = driver_of(reader, "fastrec.jax.prefetch")
    target = device_or_sharding
    if not isinstance(target, jax.Device | jax.sharding.Sharding | None):
        raise TypeError(
            f"{show(target)} is no device or sharding. Pass one such as jax.devices()[0] or "
            "jax.sharding.NamedSharding(mesh, spec)."
        )
    sharded = isinstance(target, jax.sharding.Sharding) and not target.is_fully_replicated
    for output in leaves(driver.tree) if sharded and not driver.maps else []:
        if output.ragged_rank and output.dtype != BYTES:
            raise _ragged_error(output.name)
    layout, share = layout_for(target, driver.options.shard), None
    if isinstance(target, jax.sharding.Sharding) and not target.is_fully_addressable:
        share = share_of(target)
    guard = ShapeGuard(driver, share.processes) if share and share.parts > 1 else None
    options = driver.options  # The threads must not keep the driver alive.
    # These are settings of the caller's thread.
    wide = jax.dtypes.canonicalize_dtype("int64") == "int64"
    default_device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def put(name: str, array: Any, shapes: Shapes) -> Any:
        if not isinstance(array, jax.Array):
            if np.asarray(array).dtype.kind in "OSU":
                return array
            array = np.asarray(array) if wide else narrowed_for_jax(name, np.asarray(array))
        shapes[name] = array.shape
        try:
            if not share:
                return jax.device_put(array, target)
            # Left to guess, JAX would also join the processes' rows side by side.
            whole = (*(rows * share.parts for rows in array.shape[:1]), *array.shape[1:])
            return jax.make_array_from_process_local_data(target, array, whole)  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise ValueError(
                f"{quote(name)} of shape {array.shape} does not fit the sharding. Use a batch_size "
                f"that the devices divide. {cure_for_rows(options)} JAX says: {error}"
            ) from None

    def put_leaf(name: str, leaf: Any, shapes: Shapes) -> Any:
        if sharded and isinstance(leaf, Ragged):
            if output_like(name, leaf).dtype != BYTES:
                raise _ragged_error(name)
            return leaf  # Its splits count this process's strings, so they stay with those.
        return map_arrays(lambda array: put(name, array, shapes), leaf)

    def prepare(batch: Any) -> tuple[Any, Shapes]:
        if sharded and sparse_nodes(batch):
            raise ValueError("a Sparse cannot be sharded: make it dense in a `map`")
        shapes: Shapes = {}
        with _enable_x64(wide), jax.default_device(default_device):
            placed = [put_leaf(name, leaf, shapes) for name, leaf in named_leaves(batch)]
        return rebuild(batch, placed), shapes

    def deliver(prepared: tuple[Any, Shapes]) -> Any:
        batch, shapes = prepared
        if guard:
            guard.check(shapes)
        return batch

    return Prefetcher(driver, prepare, deliver, layout)


def _ragged_error(name: str) -> ValueError:
    return ValueError(f"{quote(name)} is ragged and cannot be sharded: give it a pad=")
