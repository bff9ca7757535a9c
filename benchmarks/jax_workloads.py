"""Wrapping this package's JAX computations as workloads for the timer."""

import functools
from typing import Any

import jax

from benchmarks.workload import RunFunction, Workload
from ustnet_jax.autoencoding.task import AutoencoderTask
from ustnet_jax.ops import chamfer
from ustnet_jax.ops.neighbors import find_nearest_fused
from ustnet_jax.ops.splitting import BATCH_AXIS
from ustnet_jax.training import sharding
from ustnet_jax.training.steps import SECONDS_PER_DISPATCH, compile_steps
from ustnet_jax.training.task import Task


def make_jax_workload(run: RunFunction, operation_count: int = 1) -> Workload:
    """Return a workload whose peak memory on an accelerator is that of JAX's allocator."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return Workload(run, operation_count)
    return Workload(run, operation_count, lambda: device.memory_stats()["peak_bytes_in_use"])


def override_search(implementation: str, **kernel_parameters: Any) -> None:
    """Patch the nearest-neighbour search that this process's Chamfer distance uses.

    Args:
        implementation: "fused", "mosaic", or "default" to change nothing.
        **kernel_parameters: The fields of `KernelParameters`, for "mosaic".
    """
    if implementation == "default":
        return
    search = find_nearest_fused
    if implementation == "mosaic":
        from ustnet_jax.ops.neighbors_mosaic import KernelParameters, find_nearest_mosaic

        search = functools.partial(find_nearest_mosaic, parameters=KernelParameters(**kernel_parameters))
    chamfer.find_nearest = jax.jit(lambda *clouds: search(*jax.lax.stop_gradient(clouds)))


def get_autoencoder_arrays(task: AutoencoderTask) -> dict[str, Any]:
    """Return the task's training vertices and constants as NumPy arrays, for `AutoencoderTrainer`."""
    targets, constants, sampling_data = jax.device_get(task.data)
    arrays = constants | {"targets": targets}
    if sampling_data:
        arrays |= {
            "triangulations": sampling_data.faces,
            "face_cdfs": sampling_data.cumulative_area_fractions,
        }
    return arrays


def make_training_workload(task: Task) -> Workload:
    """Return the task's steps, dispatched as the training loop does. Like the peers, it uses one device."""
    key = jax.random.key(0)
    mesh = jax.make_mesh((1,), (BATCH_AXIS,), (jax.sharding.AxisType.Auto,))
    state, data = sharding.replicate_arrays(mesh, (jax.jit(task.init)(key), task.data))
    step = 0
    # Compile lazily, because the timer measures compilation as the first call's extra time.
    get_compiled_steps = functools.cache(lambda: compile_steps(task, mesh, state, data, key))

    def run_repeats(step_count: int) -> float:
        nonlocal state, step
        run_steps, empty_metrics = get_compiled_steps()
        state, metrics, next_step = run_steps(state, empty_metrics, data, key, step, step + step_count)
        step = int(next_step)
        return float(jax.device_get(metrics)["loss"].compute())

    return make_jax_workload(run_repeats)._replace(min_sample_seconds=SECONDS_PER_DISPATCH / 2)
