"""Timing implementations, each in its own subprocess."""

import math
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.workload import (
    TEMPORARY_DIRECTORY_VARIABLE,
    Implementation,
    Workload,
    get_peak_resident_bytes,
)

MIN_SAMPLE_COUNT = 3
MAX_SAMPLE_COUNT = 9
EXIT_TIMEOUT_SECONDS = 10
OPTIONAL_MODULES = ("torch", "triton")

# A JSON record: "case", "contender" (the implementation), and "error" or the measurements of `_run_worker`.
# Its "figure" is the scalar output of the workload's first call.
Result = dict[str, Any]


def time_implementations(
    implementations: list[Implementation], seconds: float, timeout: float
) -> Iterator[Result]:
    """Build and compile all implementations in parallel, then time them one at a time.

    Args:
        implementations: What to time.
        seconds: The target duration of each implementation's samples.
        timeout: The limit in seconds for the warm-up of all, and again for the timing of each.

    Yields:
        One result per implementation, in order. A failure or a timeout gives a result with an "error".
    """
    context = multiprocessing.get_context("spawn")
    workers = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            for implementation in implementations:
                connection, child_connection = context.Pipe()
                process = context.Process(
                    target=_run_worker, args=(implementation, child_connection, temporary_directory)
                )
                process.start()
                child_connection.close()
                workers.append((process, connection))
            deadline = time.monotonic() + timeout
            warm_ups = [_receive_result(*worker, deadline - time.monotonic()) for worker in workers]
            for implementation, (process, connection), result in zip(
                implementations, workers, warm_ups, strict=True
            ):
                if "error" not in result:
                    if process.is_alive():
                        connection.send(seconds)
                    result |= _receive_result(process, connection, timeout)
                    process.join(EXIT_TIMEOUT_SECONDS)
                yield {"case": implementation.case, "contender": implementation.name} | result
        finally:
            for process, _ in workers:
                process.kill()
                process.join()


def _receive_result(process: Any, connection: Connection, timeout: float) -> Result:
    """Return the worker's next message, or an error if it exits. Kill it after `timeout` seconds."""
    try:
        if connection.poll(max(timeout, 0)):
            return connection.recv()
    except (EOFError, ConnectionError):
        process.join()
        return {"error": f"exited with status {process.exitcode}"}
    process.kill()
    return {"error": "timed out"}


def _run_worker(implementation: Implementation, connection: Connection, temporary_directory: str) -> None:
    """Send the output of a warm-up call, wait for the sampling duration, and send the measurements."""
    os.environ[TEMPORARY_DIRECTORY_VARIABLE] = temporary_directory
    try:
        workload = implementation.build_workload()
        warm_up_seconds, output = _time_workload(workload, 1)
        connection.send({"figure": output})
        samples = _collect_samples(workload, connection.recv())
        median = statistics.median(samples)
        connection.send(
            {
                "seconds": median / workload.operation_count,
                "spread": (max(samples) - min(samples)) / median,
                "samples": [sample / workload.operation_count for sample in samples],
                "compile_seconds": max(warm_up_seconds - median, 0),
                "peak_bytes": (workload.get_peak_bytes or get_peak_resident_bytes)(),
            }
        )
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL_MODULES:
            connection.send({"error": f"{error.name} is not installed", "skipped": True})
        else:
            traceback.print_exc()
            connection.send({"error": f"{type(error).__name__}: {error}".splitlines()[0]})


def _time_workload(workload: Workload, repeat_count: int) -> tuple[float, float | None]:
    """Return the total seconds and the scalar output. Raises `ArithmeticError` if that is not finite."""
    start_time = time.perf_counter()
    output = workload.run(repeat_count)
    seconds = time.perf_counter() - start_time
    if output is not None and not math.isfinite(output):
        raise ArithmeticError(f"the result is {output}")
    return seconds, output


def _collect_samples(workload: Workload, seconds: float) -> list[float]:
    """Return samples of the seconds per repetition. Fast workloads are repeated to amortise dispatch."""
    min_sample_seconds = max(seconds / MAX_SAMPLE_COUNT / 2, workload.min_sample_seconds)
    repeat_count = 1
    while (duration := _time_workload(workload, repeat_count)[0]) < min_sample_seconds:
        repeat_count *= 2
    durations = [duration]
    while len(durations) < MAX_SAMPLE_COUNT:
        if len(durations) >= MIN_SAMPLE_COUNT and sum(durations) >= seconds:
            break
        durations.append(_time_workload(workload, repeat_count)[0])
    return [duration / repeat_count for duration in durations]
