"""A progress bar with the remaining time, or periodic log lines if standard error is not a terminal."""

import contextlib
import datetime
import time
from collections.abc import Callable, Generator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ustnet_jax.errors import print_message

SECONDS_BETWEEN_LINES = 20


@contextlib.contextmanager
def show_progress(title: str, total: int, done: int = 0) -> Generator[Callable[[int, str], None]]:
    """Display progress during the block.

    Args:
        title: The label of the bar.
        total: The number of items.
        done: The number of items that are already complete, as when training resumes.

    Yields:
        A function to call with the completed count and a short note.
    """
    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    columns = [
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left {task.fields[note]}", markup=False),
    ]
    with Progress(*columns, console=console, disable=not is_interactive, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        last_log_time = time.monotonic()

        def update_progress(completed_count: int, note: str) -> None:
            nonlocal last_log_time
            bar.update(task, completed=completed_count, note=note)
            if not is_interactive and time.monotonic() - last_log_time > SECONDS_BETWEEN_LINES:
                last_log_time = time.monotonic()
                seconds = bar.tasks[0].time_remaining
                remaining_text = f", {datetime.timedelta(seconds=seconds)} left" if seconds else ""
                print_message(f"{title} {completed_count}/{total}{remaining_text}  {note}")

        yield update_progress
