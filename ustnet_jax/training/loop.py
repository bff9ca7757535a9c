"""The training loop. Batches and random keys depend only on the seed and the step, so resuming is exact."""

import contextlib
import signal
import threading
import time
from collections.abc import Generator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ustnet_jax.errors import UserError, print_message
from ustnet_jax.ops.gpu_search import pin_gpu_search
from ustnet_jax.progress import show_progress
from ustnet_jax.rendering.figures import save_figure
from ustnet_jax.training import checkpoints, sharding, streaming
from ustnet_jax.training.hosts import Hosts
from ustnet_jax.training.metrics_log import MetricsWriter, open_metrics_log
from ustnet_jax.training.run_search import select_run_search
from ustnet_jax.training.steps import SECONDS_PER_DISPATCH, compile_steps, select_cpu_options
from ustnet_jax.training.task import State, Task

NO_SIGNAL = 0


def train_task(
    task: Task, directory: Path, seed: int, log_every: int, checkpoint_every: int, title: str
) -> int:
    """Call `train_task_on_hosts` for this process alone, and return the number of steps taken."""
    return train_task_on_hosts(Hosts(), task, directory, seed, log_every, checkpoint_every, title)


def train_task_on_hosts(
    hosts: Hosts, task: Task, directory: Path, seed: int, log_every: int, checkpoint_every: int, title: str
) -> int:
    """Train a task up to step `task.steps`, resuming from the newest checkpoint if there is one.

    Each iteration dispatches about SECONDS_PER_DISPATCH of steps as one compiled program. SIGINT and SIGTERM
    are deferred until that dispatch has ended and a checkpoint is saved.

    Args:
        hosts: the processes that share each batch. All must call this inside `hosts.propagate_failures()`.
        task: what to train.
        directory: where the leader writes checkpoints, metrics and validation figures.
        seed: determines the initial state, the batches and the steps' random keys.
        log_every: the number of steps over which each logged loss is averaged.
        checkpoint_every: the number of steps between checkpoints. The last step is always saved.
        title: the label of the progress bar.

    Returns:
        The number of steps taken, which is 0 if the task was already trained.

    Raises:
        UserError: if a loss is not finite, or a checkpoint cannot be read or written.
    """
    init_key, key = jax.random.split(jax.random.key(seed))
    start_step, state = _restore_or_initialize(hosts, task, directory / "checkpoints", init_key)
    if start_step >= task.steps:
        return 0
    if start_step:
        print_message(f"resuming from step {start_step}")
    open_feed = streaming.open_resident_feed
    if hosts.all_gather(streaming.is_streamed(task.data)).any():
        print_message("the data streams from the host")
        open_feed = streaming.open_streamed_feed
    mesh = sharding.build_batch_mesh(hosts, task)

    with contextlib.ExitStack() as stack:
        feed = stack.enter_context(open_feed(task, key, mesh))
        state = sharding.replicate_arrays(mesh, state)
        with pin_gpu_search(select_run_search(hosts, directory, is_resumed=start_step > 0)):
            first_data, _ = feed.get_data(start_step)
            run_steps, empty_averages = compile_steps(feed.task, mesh, state, first_data, key)
        pending_signals = stack.enter_context(_defer_signals())
        write_metrics = None
        if hosts.is_leader:
            write_metrics = stack.enter_context(open_metrics_log(directory, start_step))
        report_progress = stack.enter_context(show_progress(title, task.steps, start_step))

        step = start_step
        averages = empty_averages
        elapsed_seconds = 0.0  # since `averages` was last reset
        steps_per_dispatch = 1
        stop_signal = NO_SIGNAL
        while step < task.steps and stop_signal == NO_SIGNAL:
            next_log_step = min(
                task.steps, _find_next_multiple(step, log_every), _find_next_multiple(step, checkpoint_every)
            )
            hosts.all_gather()
            start_time = time.perf_counter()
            data, data_stop_step = feed.get_data(step)
            stop_step = min(next_log_step, data_stop_step, step + steps_per_dispatch)
            state, averages, reached_step = run_steps(state, averages, data, key, step, stop_step)
            step = int(reached_step)
            host_averages = jax.device_get(averages)
            elapsed_seconds += time.perf_counter() - start_time

            metrics = {name: float(average.compute()) for name, average in host_averages.items()}
            metrics["step_seconds"] = elapsed_seconds / int(host_averages["loss"].count)
            # Each host has its own clock and receives its own signals, but all must take the same steps.
            proposals = hosts.all_gather(
                max(1, int(SECONDS_PER_DISPATCH / metrics["step_seconds"])),
                max(pending_signals, default=NO_SIGNAL),
            )
            steps_per_dispatch, stop_signal = proposals.max(0).tolist()

            if write_metrics:
                _require_finite_metrics(metrics, step, directory)
                if stop_signal != NO_SIGNAL or step == task.steps or step % checkpoint_every == 0:
                    local_state = sharding.get_local_replica(state)
                    _validate_and_save(task, local_state, directory, step, metrics, write_metrics)
                elif step == next_log_step:
                    write_metrics(step, metrics)
            report_progress(step, f"loss {metrics['loss']:.3f}")
            if step == next_log_step:
                averages = empty_averages
                elapsed_seconds = 0.0
        if stop_signal != NO_SIGNAL:
            hosts.all_gather()
            print_message(f"saved step {step}; run the same command again to continue")
            pending_signals.append(stop_signal)  # It may have been sent to another host.
    return step - start_step


def _find_next_multiple(step: int, interval: int) -> int:
    """Return the smallest multiple of `interval` that is greater than `step`."""
    return step + interval - step % interval


def _restore_or_initialize(hosts: Hosts, task: Task, directory: Path, key: Array) -> tuple[int, State]:
    """Return, on every host, the step and state of the leader's newest checkpoint, or 0 and a new state."""
    if hosts.is_leader and checkpoints.list_saved_steps(directory):
        template = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), jax.eval_shape(task.init, key))
        step, items = checkpoints.restore_checkpoint(directory, template._asdict() | {"summary": None})
        checkpoints.quarantine_checkpoints_after(directory, step)
        state = State(items["model"], items["optimizer"])
    else:
        step = 0
        # `init` runs once, so compiler optimisation would take far longer than it saves.
        state = jax.jit(task.init, compiler_options=select_cpu_options(xla_backend_optimization_level=0))(key)
    start_step, state = hosts.broadcast_arrays((np.int32(step), state))
    # NumPy arrays are copied, because the compiled step donates the buffers of its state.
    state = jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else jnp.array(leaf), state)
    return int(start_step), state


def _validate_and_save(
    task: Task,
    state: State,
    directory: Path,
    step: int,
    metrics: dict[str, float],
    write_metrics: MetricsWriter,
) -> None:
    """Validate the model, log its scores with the training `metrics`, and save its figure and checkpoint."""
    validation = task.validate(state.model)
    write_metrics(step, metrics | validation.scores)
    if validation.figure:
        save_figure(directory / "pictures" / f"step_{step:06d}.png", validation.figure)
    items = state._asdict() | {"summary": validation.summary}
    checkpoints.save_checkpoint(directory / "checkpoints", step, items)


def _require_finite_metrics(metrics: dict[str, float], step: int, directory: Path) -> None:
    """Raise a `UserError` that names the metrics that are NaN or infinite, if there are any."""
    invalid_names = [name for name, value in metrics.items() if not np.isfinite(value)]
    if not invalid_names:
        return
    saved_steps = checkpoints.list_saved_steps(directory / "checkpoints")
    outcome = f"the checkpoint of step {saved_steps[-1]} is kept" if saved_steps else "nothing was saved"
    raise UserError(
        f"{directory}: not finite at step {step}: {', '.join(invalid_names)}; {outcome}; "
        "try a lower learning rate"
    )


@contextlib.contextmanager
def _defer_signals() -> Generator[list[int]]:
    """Collect SIGINT and SIGTERM in the yielded list, and raise its first signal after the block.

    Only the main thread can set signal handlers, so nothing is collected in another thread.
    """
    pending_signals: list[int] = []
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[signal_number] = signal.signal(
                signal_number, lambda received_signal, _: pending_signals.append(received_signal)
            )
    try:
        yield pending_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
    if pending_signals:
        signal.raise_signal(pending_signals[0])
