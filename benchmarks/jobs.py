"""Time whole jobs in several checkouts: `python -m benchmarks.jobs chairs meshes --beside ../release`.

Each checkout trains with an empty compilation cache, evaluates the run, and adds arms to the meshes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.commands import CONFIG_DIRECTORY, USTNET_MODULE, build_isolated_cache_environment


def time_jobs(
    checkout: Path, output_directory: Path, data_path: Path, mesh_paths: list[Path], train_flags: list[str]
) -> Iterator[tuple[str, float]]:
    """Run `train`, `evaluate` and `translate`. Exit the process if one fails.

    Args:
        checkout: The repository whose code to run.
        output_directory: A new directory for the run, the cache and the edited meshes.
        data_path: The training data.
        mesh_paths: The z-up meshes to translate.
        train_flags: Further options of `ustnet train`.

    Yields:
        Each command's name and its wall time in seconds.
    """
    run_directory = str(output_directory / "run")
    edited_directory = output_directory / "edited"
    train_options = [
        "--config=configs/armchair.py",
        f"--config.data={data_path}",
        f"--workdir={run_directory}",
    ]
    arguments_by_command = {
        "train": [*train_options, *train_flags],
        "evaluate": [run_directory],
        "translate": [
            run_directory,
            *map(str, mesh_paths),
            "--to=armchair",
            "--up=z",
            f"--out={edited_directory}",
        ],
    }
    environment = build_isolated_cache_environment(output_directory / "cache")
    for command, arguments in arguments_by_command.items():
        start_time = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-m", USTNET_MODULE, command, *arguments],
            cwd=checkout,
            env=environment,
            capture_output=True,
            text=True,
        )
        # `translate` also has a non-zero status if it refuses only some shapes. It prints the others' paths.
        is_partial_success = command == "translate" and bool(process.stdout)
        if process.returncode and not is_partial_success:
            sys.exit(f"{checkout}: ustnet {command} failed:\n{process.stderr}")
        yield command, time.perf_counter() - start_time


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the time of each job in this checkout, and then in the others."""
    parser = argparse.ArgumentParser("python -m benchmarks.jobs", description=__doc__, allow_abbrev=False)
    parser.epilog = "Other options go to `ustnet train`."
    parser.add_argument("data", type=Path, help="a directory of armchairs and armless chairs, y up")
    parser.add_argument("meshes", type=Path, help="a directory of armless chairs, z up as in ModelNet10")
    parser.add_argument("--beside", type=Path, nargs="*", default=[], metavar="CHECKOUT")
    parser.add_argument("--count", type=int, default=50, help="of the meshes (default: 50)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the runs in a new subdirectory of DIR")
    options, train_flags = parser.parse_known_args(arguments)
    data_path = options.data.absolute()
    mesh_paths = sorted(options.meshes.absolute().iterdir())[: options.count]
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_root = Path(tempfile.mkdtemp(dir=options.out or temporary_directory)).absolute()
        for index, checkout in enumerate([CONFIG_DIRECTORY.parent, *options.beside]):
            output_directory = output_root / str(index)
            for command, seconds in time_jobs(checkout, output_directory, data_path, mesh_paths, train_flags):
                print(f"{checkout}: {command}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
