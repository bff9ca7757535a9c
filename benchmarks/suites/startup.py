"""Each command on a tiny input, in a new process. Only the first call has an empty compilation cache."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.commands import CONFIG_DIRECTORY, USTNET_MODULE, build_isolated_cache_environment
from benchmarks.inputs import write_chairs
from benchmarks.workload import (
    Implementation,
    Machine,
    Workload,
    get_peak_resident_bytes,
    make_run_function,
    make_temporary_directory,
)

SHAPES_PER_DOMAIN = 10
# In these templates, {run} is a run of one step, and {output} is a new directory for each call.
TRAIN_TEMPLATE = "train --config.data={meshes} --config.steps=1 --config.classifier.steps=1 --workdir="
COMMAND_TEMPLATES = {
    "help": "--help",
    "prepare": "prepare {meshes} --out {output}/points.npz",
    "train": TRAIN_TEMPLATE + "{output}/run",
    # Editing uses the demo, because a run on so few shapes may have no editor, and then refuses a mesh.
    "translate": "translate demo {meshes}/armless/0.obj --to armchair --force --out {output}",
    "reconstruct": "reconstruct {run} {meshes}/armless/0.obj --out {output}",
    "interpolate": "interpolate demo {meshes}/armless/0.obj --to armchair --frames 2 --force --out {output}",
    "evaluate": "evaluate {run}",
    "export": "export {run} --out {output}/model.jax",
    "robustness": "robustness --config={configs}/ellipses.py --config.generated_shapes=20 --config.steps=1 "
    "--workdir={output}/run",
}


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield one implementation for each of COMMAND_TEMPLATES."""
    for name, template in COMMAND_TEMPLATES.items():
        yield Implementation(f"startup/{name}", "ours", partial(_build_workload, template))


def _build_workload(command_template: str) -> Workload:
    directory = make_temporary_directory()
    write_chairs(directory / "meshes", SHAPES_PER_DOMAIN)
    cache_directory = directory / "cache"
    environment = build_isolated_cache_environment(cache_directory)

    def run_command(template: str) -> int:
        """Return the subprocess's peak resident bytes. Raises `RuntimeError` if it fails."""
        paths = {
            "meshes": directory / "meshes",
            "run": directory / "run",
            "output": make_temporary_directory(),
            "configs": CONFIG_DIRECTORY,
        }
        arguments = [argument.format(**paths) for argument in template.split()]
        command = [sys.executable, "-m", USTNET_MODULE, *arguments]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            output = process.stdout.read() if process.stdout else b""
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            last_line = output.decode().strip().rpartition("\n")[2]
            raise RuntimeError(last_line)
        return get_peak_resident_bytes(usage)

    if "{run}" in command_template:
        run_command(TRAIN_TEMPLATE + "{run}")
        shutil.rmtree(cache_directory, ignore_errors=True)
    peak_bytes: list[int] = []
    run = make_run_function(lambda: peak_bytes.append(run_command(command_template)))
    return Workload(run, get_peak_bytes=lambda: peak_bytes[-1])
