"""Converting a directory of OBJ files to an .npz of sampled points: in process, and as a command."""

import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.commands import USTNET_MODULE
from benchmarks.inputs import write_chairs
from benchmarks.workload import (
    Implementation,
    Machine,
    Workload,
    get_peak_resident_bytes,
    make_run_function,
    make_temporary_directory,
)
from ustnet_jax.data.dataset import save_dataset
from ustnet_jax.data.directories import find_sources
from ustnet_jax.data.prepare import POINTS, build_dataset

# The meshes per domain and the minimum face count of each case.
DATASET_SIZES = {"200-small": (100, 0), "8-large": (4, 100_000)}


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield ours and a trimesh loop for each dataset, as a function call and as a subprocess."""
    for dataset_name, dataset_size in DATASET_SIZES.items():
        case = f"prepare/{dataset_name}"
        build_in_process = partial(_build_workload, *dataset_size, resource.RUSAGE_SELF)
        build_subprocess = partial(_build_workload, *dataset_size, resource.RUSAGE_CHILDREN)
        yield Implementation(case, "ours", partial(build_in_process, _prepare_with_ustnet))
        yield Implementation(case, "trimesh", partial(build_in_process, _prepare_with_trimesh))
        yield Implementation(f"{case}-command", "ours", partial(build_subprocess, _run_ustnet_command))
        yield Implementation(f"{case}-command", "trimesh", partial(build_subprocess, _run_trimesh_command))


def _build_workload(
    shapes_per_domain: int, min_face_count: int, rusage_target: int, prepare: Callable[[Path, Path], None]
) -> Workload:
    directory = make_temporary_directory()
    write_chairs(directory / "meshes", shapes_per_domain, min_face_count)
    run = make_run_function(partial(prepare, directory / "meshes", directory / "points.npz"))
    return Workload(run, get_peak_bytes=lambda: get_peak_resident_bytes(resource.getrusage(rusage_target)))


def _prepare_with_ustnet(directory: Path, output_path: Path) -> None:
    save_dataset(output_path, build_dataset(find_sources(directory)), overwrite=True)


def _prepare_with_trimesh(directory: Path, output_path: Path) -> None:
    from benchmarks.trimesh_loop import sample_meshes

    sample_meshes(directory, output_path, POINTS)


def _run_ustnet_command(directory: Path, output_path: Path) -> None:
    _run_module(USTNET_MODULE, "prepare", directory, "--out", output_path, "--overwrite")


def _run_trimesh_command(directory: Path, output_path: Path) -> None:
    _run_module("benchmarks.trimesh_loop", directory, output_path, str(POINTS))


def _run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)
