"""Writing training metrics to `metrics.jsonl` and to TensorBoard event files."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Generator
from pathlib import Path

from tensorboardX import SummaryWriter

from ustnet_jax.filesystem import open_atomic

MetricsWriter = Callable[[int, dict[str, float]], None]


@contextlib.contextmanager
def open_metrics_log(directory: Path, start_step: int) -> Generator[MetricsWriter]:
    """Open a run's metrics for appending.

    Args:
        directory: the run directory.
        start_step: the step from which training resumes. Later entries are discarded: a killed process wrote
            them after its last checkpoint.

    Yields:
        A function of a step and the metrics by name, which writes them and flushes them to the disk.
    """
    path = directory / "metrics.jsonl"
    if path.exists():
        lines = path.read_bytes().splitlines(keepends=True)
        with open_atomic(path) as truncated_file:
            truncated_file.writelines(line for line in lines if _parse_step(line) <= start_step)

    # The path is absolute, because tensorboardX would take a directory named "s3:" or "gs:" for a bucket.
    summary_writer = SummaryWriter(str(directory.resolve() / "tensorboard"), purge_step=start_step + 1)
    with contextlib.closing(summary_writer), path.open("a", encoding="utf-8") as file:

        def write_metrics(step: int, metrics: dict[str, float]) -> None:
            print(json.dumps({"step": step} | metrics), file=file, flush=True)
            os.fsync(file.fileno())
            for name, value in metrics.items():
                summary_writer.add_scalar(name, value, step)
            summary_writer.flush()

        yield write_metrics


def _parse_step(line: bytes) -> float:
    """Return the step of a line of `metrics.jsonl`, or infinity for an incomplete or invalid line."""
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else math.inf
    except ValueError:
        return math.inf
