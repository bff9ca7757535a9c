"""The interface between a benchmark suite and the timer."""

import os
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

TEMPORARY_DIRECTORY_VARIABLE = "USTNET_BENCHMARK_SCRATCH"

# Does the work a given number of times and blocks until it has finished. It may return a scalar output.
RunFunction = Callable[[int], float | None]


class Workload(NamedTuple):
    """A computation to time.

    Attributes:
        run: Executes the computation.
        operation_count: The operations in one repetition. Times are reported per operation.
        get_peak_bytes: Measures peak memory. The default is the process's peak resident size.
        min_sample_seconds: The repetition count doubles until one sample takes at least this long.
    """

    run: RunFunction
    operation_count: int = 1
    get_peak_bytes: Callable[[], int] | None = None
    min_sample_seconds: float = 0.0


class Implementation(NamedTuple):
    """One implementation of one benchmark case.

    Attributes:
        case: The case's name, as `suite/parameters`.
        name: The implementation's name. Those of this package start with "ours".
        build_workload: A picklable function. It runs in a subprocess, and imports JAX or PyTorch there.
        is_output_checked: Whether its scalar output must match that of the case's first implementation.
    """

    case: str
    name: str
    build_workload: Callable[[], Workload]
    is_output_checked: bool = False


class Machine(NamedTuple):
    """The options that depend on the hardware."""

    device: str  # "cpu" or "cuda"
    peer_search: str  # The nearest-neighbour search method of the PyTorch models.


def make_run_function(function: Callable[[], object]) -> RunFunction:
    """Wrap `function` in a loop that returns its last result if that is a float, and otherwise None."""

    def run_repeats(repeat_count: int) -> float | None:
        for _ in range(repeat_count):
            result = function()
        return result if isinstance(result, float) else None

    return run_repeats


def make_temporary_directory() -> Path:
    """Create an empty directory, which the timer removes even if it has to kill the implementation."""
    return Path(tempfile.mkdtemp(dir=os.environ[TEMPORARY_DIRECTORY_VARIABLE]))


def get_peak_resident_bytes(usage: resource.struct_rusage | None = None) -> int:
    """Return the peak resident set size in `usage`, which defaults to that of this process."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * bytes_per_unit
