"""The checks to run on a GPU, as one command per stage: `python -m benchmarks.gpu STAGE --out gpu`."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import CONFIG_DIRECTORY, USTNET_MODULE, build_isolated_cache_environment
from ustnet_jax.data.generated import COLLECTIONS, REGISTERED
from ustnet_jax.formats import write_shape

DEFAULT_CASES = ["chamfer", "step/compact-bilinear", "step/paper-atlasnet", "kernel"]
VARIANTS_BY_PRECISION = {"float32": "paper", "bfloat16": "paper,bfloat16"}
CONCURRENT_KERNELS_FLAG = "--xla_gpu_command_buffer_scheduling_mode=CONCURRENT"
MAX_CONCURRENT_RUNS = 6
STOP_TIMEOUT_SECONDS = 15
HELD_OUT_SEED = 100_000  # No generated dataset contains the shape with this seed.


class Runner(NamedTuple):
    """Runs Python modules in subprocesses, and interrupts them at a deadline.

    Attributes:
        output_directory: Receives the logs and the results.
        deadline: A value of `time.monotonic`.
    """

    output_directory: Path
    deadline: float

    def run_commands(self, log_name: str, *commands: list[str]) -> bool:
        """Run `ustnet` commands in order until one fails, and return whether all succeeded."""
        return all(self.run_module(log_name, [USTNET_MODULE, *command]) for command in commands)

    def run_module(
        self,
        log_name: str,
        arguments: list[str],
        *,
        show_stdout: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> bool:
        """Run `python -m`, and return whether it succeeded. A failure is reported on stderr.

        Args:
            log_name: The stem of the log file, which is appended to.
            arguments: The module's name and its arguments.
            show_stdout: Whether to inherit stdout instead of logging it.
            environment: The environment variables. The default is those of this process.
        """
        log_path = self.output_directory / f"{log_name}.log"
        if time.monotonic() < self.deadline:
            # Concurrent runs share the GPU, so none may preallocate its memory.
            variables = {**(environment or os.environ), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
            with log_path.open("ab") as log:
                process = subprocess.Popen(
                    [sys.executable, "-m", *arguments],
                    env=variables,
                    stdout=None if show_stdout else log,
                    stderr=log,
                )
            if self._wait_for_exit(process) == 0:
                return True
        if time.monotonic() >= self.deadline:
            print(f"{log_path}: ran out of time; run this again to continue", file=sys.stderr)
        else:
            print(f"{log_path}: failed", file=sys.stderr)
        return False

    def _wait_for_exit(self, process: subprocess.Popen[bytes]) -> int:
        """Return the exit status. Send SIGINT at the deadline, and SIGKILL if that does not stop it."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(self.deadline - time.monotonic())
        process.send_signal(signal.SIGINT)  # Training then saves a checkpoint, and the timer exits.
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(STOP_TIMEOUT_SECONDS)
        process.kill()
        return process.wait()


def run_product_stage(runner: Runner, translator_flags: list[str], autoencoder_flags: list[str]) -> bool:
    """Train, apply, evaluate and export a model of each family, and return whether all succeeded."""
    directory = runner.output_directory
    chair_path = directory / "chair.ply"
    face_path = directory / "face.ply"
    faces = REGISTERED["faces"]
    write_shape(chair_path, COLLECTIONS["chairs"].make(HELD_OUT_SEED, "armless"))
    write_shape(face_path, faces.make(HELD_OUT_SEED, faces.domains[0]))

    def check_model(name: str, config_name: str, flags: list[str], command: str, *arguments: str) -> bool:
        run_directory = str(directory / name)
        # A repeated stage may have trained further, so its outputs replace the earlier ones.
        is_successful = runner.run_commands(
            name,
            ["train", f"--config={CONFIG_DIRECTORY / config_name}", f"--workdir={run_directory}", *flags],
            [command, run_directory, *arguments, "--force", "--overwrite", f"--out={directory / 'results'}"],
            ["evaluate", run_directory],
            ["export", run_directory, "--overwrite", f"--out={run_directory}.jax"],
        )
        if is_successful:
            verdict = json.loads(Path(run_directory, "evaluation.json").read_bytes())["verdict"]
            print(f"{name}: {verdict['level']}: {verdict['headline']}")
        return is_successful

    translate = ["translate", str(chair_path), "--to=armchair"]
    reconstruct = ["reconstruct", str(face_path)]
    with ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(check_model, "translator", "armchair.py", translator_flags, *translate),
            pool.submit(check_model, "autoencoder", "coma.py", autoencoder_flags, *reconstruct),
        ]
    return all(future.result() for future in futures)


def run_quality_stage(runner: Runner, seed_count: int, train_flags: list[str]) -> bool:
    """Train the paper-size model for each precision and seed, and print the generator's scores.

    Returns:
        Whether every run finished.
    """

    def train_and_evaluate(precision: str, seed: int) -> bool:
        name = f"{precision}-{seed}"
        run_directory = runner.output_directory / name
        train_command = [
            "train",
            f"--config={CONFIG_DIRECTORY}/armchair.py:{VARIANTS_BY_PRECISION[precision]}",
            f"--config.seed={seed}",
            # At this size, writing a checkpoint takes as long as the steps between two of them.
            "--config.checkpoint_every=1000000",
            f"--workdir={run_directory}",
            *train_flags,
        ]
        if not runner.run_commands(name, train_command, ["evaluate", str(run_directory)]):
            return False
        for direction in json.loads((run_directory / "evaluation.json").read_bytes())["directions"]:
            scores = direction["rows"]["raw --to"]
            summary = ", ".join(
                f"{metric} {value:.2f}" for metric, value in scores.items() if value is not None
            )
            print(f"{name}, to {direction['target']}: {summary}")
        return True

    with ThreadPoolExecutor(MAX_CONCURRENT_RUNS) as pool:
        futures = [
            pool.submit(train_and_evaluate, precision, seed)
            for seed in range(seed_count)
            for precision in VARIANTS_BY_PRECISION
        ]
    return all(future.result() for future in futures)


def time_default_training(runner: Runner, train_flags: list[str]) -> bool:
    """Print the wall time of `ustnet train` with an empty compilation cache, and save it in training.json.

    The time includes reading the data, compiling and learning the editor. The run directory is temporary,
    so that a repeated call never resumes.

    Returns:
        Whether training finished.
    """
    with tempfile.TemporaryDirectory() as directory:
        command = [USTNET_MODULE, "train", f"--workdir={Path(directory, 'run')}", *train_flags]
        environment = build_isolated_cache_environment(Path(directory, "cache"))
        start_time = time.perf_counter()
        if not runner.run_module("training", command, environment=environment):
            return False
        seconds = time.perf_counter() - start_time
    record = {"seconds": seconds, "flags": train_flags}
    (runner.output_directory / "training.json").write_text(json.dumps(record, indent=1))
    print(f"ustnet train, from an empty compilation cache: {seconds:.1f} s", flush=True)
    return True


def run_speed_stage(runner: Runner, cases: list[str], train_flags: list[str]) -> bool:
    """Time a whole training run, then `cases`, then their steps of ours with XLA's concurrent kernels.

    Returns:
        Whether all three succeeded.
    """

    def time_cases(name: str, patterns: list[str], xla_flags: str = "") -> bool:
        command = ["benchmarks.run", f"--out={runner.output_directory / name}.json", "--only", *patterns]
        environment = os.environ | {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {xla_flags}".strip()}
        return runner.run_module(name, command, show_stdout=True, environment=environment)

    successes = [time_default_training(runner, train_flags), time_cases("speed", cases)]
    if step_patterns := [f"{case}/ours*" for case in cases if case.startswith("step/")]:
        successes.append(time_cases("concurrent", step_patterns, CONCURRENT_KERNELS_FLAG))
    return all(successes)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one stage, and return the exit status."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__, allow_abbrev=False)
    parser.epilog = "Other options, such as --config.data=chairs.npz, go to the translators' `ustnet train`."
    parser.add_argument("stage", choices=("product", "quality", "speed"))
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--minutes", type=float, default=9, help="the timeout (default: 9)")
    parser.add_argument("--autoencoder-steps", type=int, metavar="N", help="for product: to shorten it")
    parser.add_argument("--seeds", type=int, default=3, help="for quality (default: 3)")
    parser.add_argument(
        "--only", nargs="+", default=DEFAULT_CASES, metavar="PATTERN", help="for speed: as in benchmarks.run"
    )
    options, train_flags = parser.parse_known_args(arguments)
    runner = Runner(options.out.absolute(), time.monotonic() + 60 * options.minutes)
    runner.output_directory.mkdir(parents=True, exist_ok=True)
    if options.stage == "product":
        autoencoder_flags = (
            [f"--config.steps={options.autoencoder_steps}"] if options.autoencoder_steps else []
        )
        is_successful = run_product_stage(runner, train_flags, autoencoder_flags)
    elif options.stage == "quality":
        is_successful = run_quality_stage(runner, options.seeds, train_flags)
    else:
        is_successful = run_speed_stage(runner, options.only, train_flags)
    return 0 if is_successful else 1


if __name__ == "__main__":
    sys.exit(main())
