"""Handling float64 inputs and JAX's 64-bit mode for networks and kernels that work in float32."""

import contextlib
from collections.abc import Generator
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import ArrayLike

MAX_MEDIAN_SAMPLE_COUNT = 101


@contextlib.contextmanager
def disable_x64() -> Generator[None]:
    """Turn JAX's 64-bit mode off in this thread, as it would change the random numbers and the dtypes.

    Threads do not inherit the setting, so a worker that calls JAX must enter this block too.
    """
    with jax.enable_x64(False):
        yield


def convert_to_array(values: ArrayLike) -> Any:
    """Convert to a NumPy array, which keeps float64, or to a JAX array if `values` contains one."""
    has_jax_array = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values))
    return jax.numpy.asarray(values) if has_jax_array else np.asarray(values)


def shift_to_origin(*clouds: Any) -> tuple[Any, ...]:
    """Translate clouds by one offset to near the origin, so that rounding them to float32 keeps their detail.

    At map coordinates, float32 has steps of half a metre.

    Args:
        clouds: (N, 3) NumPy or JAX arrays.

    Returns:
        The clouds minus the approximate median of the first float64 or integer cloud, or unchanged if there
        is no such cloud.
    """
    precise_clouds = [cloud for cloud in clouds if cloud.dtype.itemsize > 4 or cloud.dtype.kind in "iu"]
    if not precise_clouds:
        return clouds
    sample = precise_clouds[0][:: len(precise_clouds[0]) // MAX_MEDIAN_SAMPLE_COUNT + 1]
    if isinstance(sample, np.ndarray):
        center: Any = np.median(sample, axis=0)
    else:
        center = jax.numpy.median(lax.stop_gradient(sample), axis=0)
    # A float32 value, so that float32 and float64 clouds get exactly the same shift.
    return tuple(cloud - center.astype(np.float32) for cloud in clouds)
