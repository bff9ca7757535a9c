"""Checking and formatting the timer's results."""

import itertools
import math

from benchmarks.timing import Result

OUTPUT_TOLERANCE = 1e-3
HEADINGS = ("median ms", "spread", "compile s", "peak MB", "/ first", "/ our best", "output")
LEGEND = """\
spread: the samples' range over their median. compile: how much longer the first call took.
peak: the GPU allocator's, or else the process's resident memory. /: this time over that of
the case's first implementation, and of the fastest of ours. output: the first call's scalar result."""


def mark_output_mismatch(result: Result, previous_results: list[Result]) -> None:
    """Add an "error" to `result` if its output differs from that of its case's first successful result."""
    outputs = [
        previous_result["figure"]
        for previous_result in previous_results
        if previous_result["case"] == result["case"] and "error" not in previous_result
    ]
    if not outputs or "error" in result:
        return
    if not math.isclose(result["figure"], outputs[0], rel_tol=OUTPUT_TOLERANCE):
        result["error"] = f"gives {result['figure']:.6g}, not {outputs[0]:.6g}"


def format_table(results: list[Result]) -> str:
    """Format `results`, in which those of one case are consecutive, as a text table with a legend."""
    lines = []
    for case, group in itertools.groupby(results, lambda result: result["case"]):
        case_results = list(group)
        times = {result["contender"]: result["seconds"] for result in case_results if "error" not in result}
        jax_best_seconds = min(
            (time for name, time in times.items() if name.startswith("ours")), default=None
        )
        lines.append(f"{case:30}" + "".join(f"{heading:>11}" for heading in HEADINGS))
        for result in case_results:
            if "error" in result:
                cells = [result["error"]]
            else:
                cells = _format_cells(result, next(iter(times.values())), jax_best_seconds)
            lines.append(f"  {result['contender']:27} " + "".join(f"{cell:>11}" for cell in cells))
    return "\n".join([*lines, LEGEND])


def _format_cells(result: Result, first_seconds: float, jax_best_seconds: float | None) -> list[str]:
    return [
        f"{1000 * result['seconds']:.3f}",
        f"{result['spread']:.0%}",
        f"{result['compile_seconds']:.1f}",
        f"{result['peak_bytes'] / 1e6:.0f}",
        f"{result['seconds'] / first_seconds:.2f}",
        f"{result['seconds'] / jax_best_seconds:.2f}" if jax_best_seconds else "-",
        "-" if result["figure"] is None else f"{result['figure']:.4g}",
    ]
