"""How CPU time and peak memory grow with the data: `python -m benchmarks.scaling`.

Each stage is a process of its own, run on the paper's number of training shapes and on ten times as many.
The networks are tiny, so that their fixed cost does not mask the growth. It fails if a stage grows
faster than the data.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh

from benchmarks.commands import CONFIG_DIRECTORY, USTNET_MODULE
from benchmarks.workload import get_peak_resident_bytes
from ustnet_jax.data.prepare import TEST_FRACTION, VALIDATION_FRACTION

PAPER_SHAPE_COUNT = 2800
NOISE_FACTOR = 1.15  # Two runs of one command differ by up to this factor.
TRANSLATOR_SETTINGS = {
    "editor_steps": 1,
    "classifier.steps": 10,
    "target_points": 64,
    "model.points": 64,
    "model.encoder_widths": "8,16",
    "model.content": 8,
    "model.style": 4,
    "model.patches": 2,
    "model.patch_widths": 8,
}


class Cost(NamedTuple):
    """A process's CPU time and peak resident memory."""

    seconds: float
    megabytes: float


def write_meshes(directory: Path, training_shape_count: int) -> None:
    """Write perturbed spheres of one topology, so many that `training_shape_count` remain after the split."""
    sphere = trimesh.creation.icosphere(1)
    random = np.random.default_rng(0)
    faces = "".join(f"f {a} {b} {c}\n" for a, b, c in sphere.faces + 1)
    shapes_per_domain = round(training_shape_count / (1 - TEST_FRACTION) / (1 - VALIDATION_FRACTION) / 2)
    for domain, sides in (("tall", (1, 2, 1)), ("wide", (2, 1, 1))):
        (directory / domain).mkdir(parents=True)
        for index in range(shapes_per_domain):
            vertices = sphere.vertices * sides * random.uniform(0.9, 1.1, (len(sphere.vertices), 1))
            lines = ("v %.4f %.4f %.4f\n" * len(vertices)) % tuple(vertices.flat)
            (directory / domain / f"{domain}_{index}.obj").write_text(lines + faces)


def measure_command(directory: Path, arguments: list[str], **variables: str) -> Cost:
    """Run `ustnet` with extra environment `variables` and a cache in `directory`. Exit if it fails."""
    command = [sys.executable, "-m", USTNET_MODULE, *arguments]
    # A cache shared between the two sizes would reduce the compilation time of the second.
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory / "compiled")} | variables
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"ustnet {arguments[0]} failed:\n{log.read()}")
    return Cost(usage.ru_utime + usage.ru_stime, get_peak_resident_bytes(usage) / 1e6)


def measure_stages(directory: Path, training_shape_count: int, steps: int, evaluate: bool) -> dict[str, Cost]:
    """Return the cost of each stage on a new dataset in `directory`, keyed by the stage's name."""
    mesh_directory = directory / "meshes"
    data_path = directory / "data.npz"
    write_meshes(mesh_directory, training_shape_count)

    def build_train_command(name: str, steps: int, *options: str) -> list[str]:
        schedule_flags = f"--config.steps={steps}", f"--config.checkpoint_every={steps}"
        return [
            "train",
            f"--workdir={directory / name}",
            f"--config.data={data_path}",
            *schedule_flags,
            *options,
        ]

    translator_flags = [f"--config.{name}={value}" for name, value in TRANSLATOR_SETTINGS.items()]
    autoencoder_flags = (
        f"--config={CONFIG_DIRECTORY / 'ellipses.py'}:spiralnet",
        "--config.spiralnet.widths=8",
    )
    costs = {
        "prepare": measure_command(
            directory, ["prepare", str(mesh_directory), "--registered", f"--out={data_path}"]
        ),
        "train a translator": measure_command(
            directory, build_train_command("translator", steps, *translator_flags)
        ),
        "resume it, streaming": measure_command(
            directory, build_train_command("translator", 2 * steps, *translator_flags), USTNET_DATA_ON="host"
        ),
        "train an auto-encoder": measure_command(
            directory, build_train_command("autoencoder", steps, *autoencoder_flags)
        ),
    }
    if evaluate:
        for run in ("translator", "autoencoder"):
            costs[f"evaluate {run}"] = measure_command(directory, ["evaluate", str(directory / run), "--all"])
    return costs


def main() -> None:
    """Print the costs at both sizes. Exit with an error if any grows superlinearly."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shapes", type=int, default=PAPER_SHAPE_COUNT, help="the smaller number of training shapes"
    )
    parser.add_argument("--factor", type=int, default=10, help="how many times as many the larger is")
    parser.add_argument("--steps", type=int, default=1000, help="of each training stage, at both sizes")
    parser.add_argument("--evaluate", action="store_true", help="also evaluate, which takes about an hour")
    options = parser.parse_args()

    sizes = (options.shapes, options.factor * options.shapes)
    results = []
    for shape_count in sizes:
        with tempfile.TemporaryDirectory() as directory:
            results.append(measure_stages(Path(directory), shape_count, options.steps, options.evaluate))

    print(
        f"{'training shapes':24}"
        + "".join(f"{shape_count:>20,}" for shape_count in sizes)
        + f"{'growth':>20}"
    )
    superlinear_stages = []
    for stage, small_cost in results[0].items():
        large_cost = results[1][stage]
        growth = np.divide(large_cost, small_cost)
        cells = "".join(
            f"{cost.seconds:>9.1f} s{cost.megabytes:>6.0f} MB" for cost in (small_cost, large_cost)
        )
        print(f"{stage:24}{cells}{growth[0]:>10.1f}x{growth[1]:>8.1f}x")
        if growth.max() > NOISE_FACTOR * options.factor:
            superlinear_stages.append(stage)
    if superlinear_stages:
        sys.exit(f"faster growth than the data's: {', '.join(superlinear_stages)}")


if __name__ == "__main__":
    main()
