"""Supplying a task's data to the compiled steps.

Resident data is replicated on every device. Streamed data stays in host memory: the CPU samples the batches
of many steps as one stack, and sends it to the devices ahead of time. Both give the same batches.
"""

import contextlib
import math
import os
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from ustnet_jax.errors import UserError
from ustnet_jax.ops.precision import disable_x64
from ustnet_jax.training.sharding import find_leaf_index, replicate_arrays
from ustnet_jax.training.task import Task, derive_step_keys

DATA_LOCATION_VARIABLE = "USTNET_DATA_ON"
MAX_RESIDENT_FRACTION = 0.25  # Of the device's memory. The step needs the rest.
MAX_STACK_BYTES = 64 << 20
MAX_STACKED_STEPS = 256


class Feed(NamedTuple):
    """A source of data for the training loop.

    Attributes:
        task: the task to compile. Its `sample_batch` reads the data that `get_data` returns.
        get_data: maps a step to the data on the devices, and the first step that this data does not cover.
    """

    task: Task
    get_data: Callable[[int], tuple[Any, int]]


def is_streamed(data: PyTree) -> bool:
    """Return whether `data` stays on the host, because of USTNET_DATA_ON or because of its size.

    Raises:
        UserError: if USTNET_DATA_ON is set to anything but "host" or "device".
    """
    if location := os.environ.get(DATA_LOCATION_VARIABLE):
        if location not in ("host", "device"):
            raise UserError(f"{DATA_LOCATION_VARIABLE}={location}: must be host or device, or be left unset")
        return location == "host"
    return _count_bytes(data) > MAX_RESIDENT_FRACTION * get_device_memory_limit()


def get_device_memory_limit() -> float:
    """Return the first device's memory in bytes, or infinity for a CPU, whose memory is the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)


def transfer_data(data: PyTree) -> Any:
    """Convert a task's `data` to JAX arrays: on the CPU if it is streamed, and else on the default device."""
    return jax.device_put(data, _get_cpu_device() if is_streamed(data) else None)


@contextlib.contextmanager
def open_resident_feed(task: Task, key: Array, mesh: Mesh) -> Generator[Feed]:
    """Yield a feed that replicates all of `task.data` on `mesh`. Only `open_streamed_feed` needs `key`."""
    data = replicate_arrays(mesh, task.data)
    yield Feed(task, lambda _: (data, task.steps))


@contextlib.contextmanager
def open_streamed_feed(task: Task, key: Array, mesh: Mesh) -> Generator[Feed]:
    """Run `task.sample_batch` on the CPU in a worker thread, one stack of batches ahead of the devices.

    Args:
        task: what to train.
        key: the run's random key, so that the batches are those of a resident feed.
        mesh: the devices on which each stack is replicated.

    Yields:
        A feed whose task reads each batch from the current stack.
    """
    prefetched_task = _PrefetchedTask(task, key)
    stack_length = prefetched_task.stack_length
    data, key = jax.device_put((task.data, key), _get_cpu_device())
    constant_leaves = replicate_arrays(mesh, prefetched_task.get_constant_leaves(data))
    sample_stack = jax.jit(prefetched_task.sample_stack)
    stacks: dict[int, Future] = {}  # by their first step

    @disable_x64()
    def send_stack(first_step: int) -> list[Array]:
        return replicate_arrays(mesh, jax.block_until_ready(sample_stack(data, key, first_step)))

    def get_data(step: int) -> tuple[Any, int]:
        nonlocal stacks
        first_step = step - step % stack_length
        # Keep or request the current stack and the next, and release any earlier one.
        start_steps = range(first_step, min(first_step + 2 * stack_length, task.steps), stack_length)
        stacks = {start: stacks.get(start) or executor.submit(send_stack, start) for start in start_steps}
        return (stacks[first_step].result(), constant_leaves), first_step + stack_length

    with ThreadPoolExecutor(1) as executor:
        yield Feed(prefetched_task, get_data)  # ty: ignore[invalid-argument-type]


class _PrefetchedTask:
    """Wraps a task so that its batches are read from a precomputed stack.

    A leaf of the batch is constant if it is a leaf of the task's data, passed through unchanged. Constant
    leaves are sent to the devices once. The other, sampled leaves are stacked along a new first axis.

    Attributes:
        batch_structure: the tree definition of a batch.
        data_indices: for each leaf of a batch, its index among the data's leaves, or None if it is sampled.
        stack_length: the number of steps in a stack.
    """

    data: Any = None
    batch_structure: Any
    data_indices: list[int | None]

    def __init__(self, task: Task, key: Array) -> None:
        self.task = task
        self.steps = task.steps
        self.init = task.init
        self.step = task.step
        self.validate = task.validate

        def trace_batch(data: Any) -> list[Array]:
            leaves, self.batch_structure = jax.tree.flatten(task.sample_batch(data, key, jnp.array(0)))
            self.data_indices = [find_leaf_index(data, leaf) for leaf in leaves]
            return self._select_sampled_leaves(leaves)

        bytes_per_step = _count_bytes(jax.eval_shape(trace_batch, task.data))
        self.stack_length = max(1, min(MAX_STACK_BYTES // bytes_per_step, MAX_STACKED_STEPS, task.steps))

    def get_constant_leaves(self, data: Any) -> list[Array]:
        """Return the leaves of the wrapped task's `data` that every batch contains, in the batch's order."""
        return [jax.tree.leaves(data)[index] for index in self.data_indices if index is not None]

    def sample_stack(self, data: Any, key: Array, first_step: Array) -> list[Array]:
        """Return the sampled leaves of the batches from `first_step` on, each as (stack_length, ...)."""

        def sample_leaves(step: Array) -> list[Array]:
            batch_key = derive_step_keys(key, step)[0]
            return self._select_sampled_leaves(jax.tree.leaves(self.task.sample_batch(data, batch_key, step)))

        return jax.lax.map(sample_leaves, first_step + jnp.arange(self.stack_length))

    def sample_batch(self, data: tuple[list[Array], list[Array]], key: Array, step: Array) -> Any:
        """Rebuild the batch of `step` from `data`, which holds a stack and the constant leaves."""
        stacked_leaves, constant_leaves = map(iter, data)
        leaves = [
            next(stacked_leaves)[step % self.stack_length] if index is None else next(constant_leaves)
            for index in self.data_indices
        ]
        return jax.tree.unflatten(self.batch_structure, leaves)

    def _select_sampled_leaves(self, leaves: list[Array]) -> list[Array]:
        return [leaf for leaf, index in zip(leaves, self.data_indices, strict=True) if index is None]


def _count_bytes(arrays: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(arrays))


def _get_cpu_device() -> jax.Device:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise UserError("streaming the data needs JAX's CPU backend; add cpu to JAX_PLATFORMS") from error
