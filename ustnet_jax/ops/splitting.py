"""Sharing a batch among devices where the compiler cannot: in a loop over its rows, or in a Pallas kernel.

The compiler would gather the whole batch, and do all the work on every device.
"""

from collections.abc import Callable

import jax
from jax.sharding import PartitionSpec
from jaxtyping import PyTree

BATCH_AXIS = "batch"


def get_batch_device_count() -> int:
    """Return the number of devices along BATCH_AXIS of the active mesh, or 1 without such a mesh."""
    return jax.sharding.get_abstract_mesh().shape.get(BATCH_AXIS, 1)


def shard_map_batch(function: Callable[[PyTree], PyTree], batch: PyTree) -> PyTree:
    """Compute `function(batch)` with `jax.shard_map`, so that each device processes only its own rows.

    Args:
        function: maps a batch to a batch, treating each row independently.
        batch: a pytree of arrays with the batch axis first. If the device count does not divide that axis,
            `function` is called directly.

    Returns:
        The result of `function`, with the batch axis first.
    """
    if get_batch_device_count() == 1 or len(jax.tree.leaves(batch)[0]) % get_batch_device_count():
        return function(batch)
    batch_spec = PartitionSpec(BATCH_AXIS)
    return jax.shard_map(function, in_specs=batch_spec, out_specs=batch_spec, check_vma=False)(batch)
