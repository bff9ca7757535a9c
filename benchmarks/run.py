"""Time this package and its peers: `python -m benchmarks.run --only chamfer step/paper-atlasnet`."""

import argparse
import fnmatch
import itertools
import json
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from benchmarks.report import format_table, mark_output_mismatch
from benchmarks.suites import SUITES
from benchmarks.timing import Result, time_implementations
from benchmarks.workload import Implementation, Machine

DEFAULT_TIMEOUT_SECONDS = {"cpu": 900, "cuda": 200}
DEFAULT_PEER_SEARCH = {"cpu": "kdtree", "cuda": "triton"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the selected implementations and print a table. Return 1 if any failed, and otherwise 0."""
    parser = _build_parser()
    options = parser.parse_args(arguments)
    machine = Machine(options.device, options.peer_search or DEFAULT_PEER_SEARCH[options.device])
    implementations = _select_implementations(parser, machine, options.only, options.skip)
    if options.list:
        print("\n".join(f"{implementation.case}/{implementation.name}" for implementation in implementations))
        return 0

    os.environ.update(JAX_PLATFORMS=options.device, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    default_process_count = 2 * (os.cpu_count() or 1) if options.device == "cuda" else 1
    process_count = max(1, options.together or default_process_count)
    if process_count > 1:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    timeout = options.timeout or DEFAULT_TIMEOUT_SECONDS[options.device]
    results: list[Result] = []
    record = {"machine": _describe_machine(machine), "results": results}
    for batch in itertools.batched(implementations, process_count, strict=False):
        for result, implementation in zip(
            time_implementations(list(batch), options.seconds, timeout), batch, strict=True
        ):
            if implementation.is_output_checked:
                mark_output_mismatch(result, results)
            results.append(result)
            outcome = result.get("error") or f"{1000 * result['seconds']:.3f} ms"
            print(f"{implementation.case}/{implementation.name}: {outcome}", file=sys.stderr, flush=True)
            if options.out:
                options.out.parent.mkdir(parents=True, exist_ok=True)
                options.out.write_text(json.dumps(record, indent=1))
    print(format_table(results))
    return int(any("error" in result and "skipped" not in result for result in results))


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.run", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="PATTERN",
        help="SUITE[/CASE[/IMPLEMENTATION]], with wildcards",
    )
    parser.add_argument("--skip", nargs="+", default=[], metavar="PATTERN")
    parser.add_argument("--list", action="store_true", help="list the selected implementations and exit")
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="rewritten after each result")
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cuda" if shutil.which("nvidia-smi") else "cpu"
    )
    parser.add_argument(
        "--peer-search",
        choices=("kdtree", "cdist", "broadcast", "triton"),
        help="PyTorch's nearest-neighbour search (default: kdtree; triton on a GPU)",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=1.5,
        help="to time each implementation for, in at least three samples",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        help="seconds for the warm-up, and again for the timing (default: 900; 200 on a GPU)",
    )
    parser.add_argument(
        "--together",
        type=int,
        help="implementations that compile at once (default: 1; twice the cores on a GPU)",
    )
    return parser


def _select_implementations(
    parser: argparse.ArgumentParser, machine: Machine, included: list[str], excluded: list[str]
) -> list[Implementation]:
    """Filter all implementations by the two lists of patterns. A pattern without a match is a usage error."""
    implementations = [
        implementation for list_implementations in SUITES for implementation in list_implementations(machine)
    ]
    for pattern in included + excluded:
        if not any(_is_match(implementation, [pattern]) for implementation in implementations):
            parser.error(f"nothing matches {pattern}; see --list")
    if not included:
        included = ["*"]
        excluded = [*excluded, "kernel"]  # The sweep of the kernel's parameters runs only on request.
    return [
        implementation
        for implementation in implementations
        if _is_match(implementation, included) and not _is_match(implementation, excluded)
    ]


def _is_match(implementation: Implementation, patterns: list[str]) -> bool:
    path = f"{implementation.case}/{implementation.name}/"
    return any(fnmatch.fnmatchcase(path, f"{pattern.rstrip('/')}/*") for pattern in patterns)


def _describe_machine(machine: Machine) -> dict[str, object]:
    versions = {
        name: package.version
        for name in ("jax", "torch", "triton", "scipy", "trimesh")
        for package in metadata.distributions(name=name)
    }
    return machine._asdict() | {"platform": platform.platform(), "cores": os.cpu_count()} | versions


if __name__ == "__main__":
    sys.exit(main())
