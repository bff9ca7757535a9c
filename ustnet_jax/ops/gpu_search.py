"""Selecting the nearest-neighbour search on an NVIDIA GPU: the Mosaic kernel, or XLA's fused reduction."""

import contextlib
import enum
import functools
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array

from ustnet_jax.errors import print_message
from ustnet_jax.ops.pairwise import find_nearest_fused

# T4, A100, L4 and Hopper, for which the tests compile the kernel. It is never tried on another architecture,
# because an unsupported instruction aborts the process instead of raising an exception.
COMPUTE_CAPABILITIES = ("7.5", "8.0", "8.9", "9.0")
# Query and target batches, large enough that the search outweighs its dispatch. Neither fills its last block.
PROBE_SHAPES = ((64, 2000, 3), (64, 1000, 3))
DISTANCE_TOLERANCE = 1e-4
CALLS_PER_SAMPLE = 10
SAMPLE_COUNT = 5

_pinned_search = jax.make_user_context(default_value=None)


class GpuSearch(enum.StrEnum):
    """The implementations. Run directories store these values."""

    XLA = "xla"
    MOSAIC = "mosaic"


def get_gpu_search() -> GpuSearch:
    """Return the search that `pin_gpu_search` has set, or else this process's own selection."""
    return _pinned_search.value or select_gpu_search(None)


def pin_gpu_search(search: GpuSearch) -> contextlib.AbstractContextManager[None]:
    """Make the functions that this thread traces inside the block use `search` on an NVIDIA GPU."""
    return _pinned_search(search)


def load_search_function(search: GpuSearch) -> Callable[[Array, Array], Array]:
    """Return the implementation of `search`. Pallas is slow to import, so it is imported on demand."""
    if search == GpuSearch.XLA:
        return find_nearest_fused
    from ustnet_jax.ops.neighbors_mosaic import find_nearest_mosaic

    return find_nearest_mosaic


def is_kernel_supported() -> bool:
    """Return whether the default device is an NVIDIA GPU with one of COMPUTE_CAPABILITIES."""
    return getattr(jax.local_devices()[0], "compute_capability", None) in COMPUTE_CAPABILITIES


@functools.cache
def select_gpu_search(previous_search: GpuSearch | None) -> GpuSearch:
    """Check the kernel against XLA on the default device, time both, and log the result.

    Args:
        previous_search: the selection of a resumed run, or None. It overrides the timing, but not
            the check.

    Returns:
        MOSAIC if the kernel is supported, correct, and either faster or `previous_search`; otherwise XLA.
    """
    if previous_search == GpuSearch.XLA or not is_kernel_supported():
        return GpuSearch.XLA
    try:
        # A new thread has none of the caller's trace, mesh or transformation state.
        with ThreadPoolExecutor(1) as executor:
            seconds = executor.submit(_measure_searches).result()
    except Exception as error:  # Pallas is experimental, and raises many types.
        print_message(f"nearest-neighbour search: xla, because the Mosaic kernel failed its check: {error}")
        return GpuSearch.XLA
    selected_search = previous_search or min(seconds, key=seconds.__getitem__)
    timings = ", ".join(f"{search} {1000 * duration:.2f} ms" for search, duration in seconds.items())
    print_message(
        f"nearest-neighbour search: {selected_search}{', as before' if previous_search else ''} ({timings})"
    )
    return selected_search


def _measure_searches() -> dict[GpuSearch, float]:
    """Return the seconds per call of each search on random clouds.

    Raises:
        AssertionError: if the kernel's neighbours are farther than XLA's by more than DISTANCE_TOLERANCE.
    """
    generator = np.random.default_rng(0)
    queries, targets = (generator.standard_normal(shape, np.float32) for shape in PROBE_SHAPES)
    clouds = jax.device_put((queries, targets))
    distances = {}
    seconds = {}
    for search in GpuSearch:
        function = functools.partial(jax.jit(jax.vmap(load_search_function(search))), *clouds)
        neighbors = np.take_along_axis(targets, np.asarray(function())[..., None], axis=1)
        distances[search] = np.linalg.norm(queries - neighbors, axis=-1)
        seconds[search] = _time_calls(function)
    np.testing.assert_allclose(distances[GpuSearch.MOSAIC], distances[GpuSearch.XLA], rtol=DISTANCE_TOLERANCE)
    return seconds


def _time_calls(function: Callable[[], Array]) -> float:
    def run_sample() -> None:
        jax.block_until_ready([function() for _ in range(CALLS_PER_SAMPLE)])

    return min(timeit.repeat(run_sample, repeat=SAMPLE_COUNT, number=1)) / CALLS_PER_SAMPLE
