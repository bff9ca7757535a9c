"""Compiling a loop of many training steps as one program."""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from clu import metrics
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled
from jaxtyping import Array

from ustnet_jax.training import sharding
from ustnet_jax.training.task import Losses, State, Task, derive_step_keys

# The CPU backend maps memory anew for each dispatch, so short dispatches waste time. Long ones delay Ctrl-C.
SECONDS_PER_DISPATCH = 1.0

Averages = dict[str, metrics.Average]  # The running mean of each loss, by name.


def select_cpu_options(**options: int) -> dict[str, Any]:
    """Return the compiler `options` if the default backend is the CPU, and otherwise no options."""
    return options if jax.default_backend() == "cpu" else {}


def compile_steps(task: Task, mesh: Mesh, state: State, data: Any, key: Array) -> tuple[Compiled, Averages]:
    """Compile `run_steps` for a task.

    Args:
        task: what to train.
        mesh: the devices over which each batch is sharded.
        state: an example of the replicated state, for its shapes and dtypes.
        data: an example of the replicated data.
        key: an example of the random key.

    Returns:
        The compiled function of `(state, averages, data, key, start_step, stop_step)`, which donates `state`;
        and the empty averages to pass to its first call.
    """
    replicated_sharding = NamedSharding(mesh, PartitionSpec())
    step_function = jax.jit(functools.partial(run_step, task))
    with jax.set_mesh(mesh):
        # The shardings are those of the loop below, so that it reuses this trace.
        _, losses = jax.jit(step_function, in_shardings=replicated_sharding).eval_shape(state, data, key, 0)
    empty_averages = sharding.replicate_arrays(mesh, {name: metrics.Average.empty() for name in losses})
    loop_function = jax.jit(
        functools.partial(run_steps, step_function),
        in_shardings=replicated_sharding,
        out_shardings=replicated_sharding,
        donate_argnums=0,
    )
    with jax.set_mesh(mesh):
        lowered_loop = loop_function.lower(state, empty_averages, data, key, 0, 0)
        # By default XLA uses only half of AVX-512's width.
        compiled_loop = lowered_loop.compile(select_cpu_options(xla_cpu_prefer_vector_width=512))
    if platform.libc_ver()[0] == "glibc":
        # glibc would retain the 400 MB that the compiler has freed, which a step's large buffers never reuse.
        ctypes.CDLL(None).malloc_trim(0)
    return compiled_loop, empty_averages


def run_step(task: Task, state: State, data: Any, key: Array, step: Array) -> tuple[State, Losses]:
    """Sample the batch of one step, shard it, and update the state.

    Args:
        task: what to train.
        state: the state before the step.
        data: the task's data.
        key: the run's random key.
        step: the step's index, a scalar.

    Returns:
        The state after the step, and the step's losses by name.
    """
    batch_key, update_key = derive_step_keys(key, step)
    batch = sharding.shard_batch(task.sample_batch(data, batch_key, step), data)
    return task.step(state, batch, update_key)


def run_steps(
    step_function: Callable,
    state: State,
    averages: Averages,
    data: Any,
    key: Array,
    start_step: Array,
    stop_step: Array,
) -> tuple[State, Averages, Array]:
    """Run consecutive steps in a `lax.while_loop`, which ends early if a loss is not finite.

    Args:
        step_function: `run_step`, with its task bound.
        state: the state before `start_step`.
        averages: the running means, into which each step's losses are merged.
        data: the task's data.
        key: the run's random key.
        start_step: the index of the first step, a scalar.
        stop_step: the index after the last step, a scalar.

    Returns:
        The new state, the new averages, and the index of the next step to run.
    """

    def should_continue(carry: tuple[State, Averages, Array]) -> Array:
        _, averages, step = carry
        return (step < stop_step) & jnp.isfinite(sum(average.total for average in averages.values()))

    def take_step(carry: tuple[State, Averages, Array]) -> tuple[State, Averages, Array]:
        state, averages, step = carry
        state, losses = step_function(state, data, key, step)
        merged_averages = {
            name: averages[name].merge(metrics.Average.from_model_output(losses[name])) for name in losses
        }
        return state, merged_averages, step + 1

    return jax.lax.while_loop(should_continue, take_step, (state, averages, start_step))
