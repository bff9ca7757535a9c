import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from tests.ops.compile_for_gpu import GPUS, PROGRAMS
from tests.ops.interpreter import CASES
from ustnet_jax.ops.gpu_search import COMPUTE_CAPABILITIES, GpuSearch, pin_gpu_search

PROJECT_DIRECTORY = Path(__file__).parents[2]
CUDA_PACKAGES = Path(sys.prefix) / "cuda"
TIMEOUT_SECONDS = 1200
PROGRAMS_WITH_SEARCH = {"default", "paper", "spgan"}


def run_module(module, *arguments, **environment):
    output = subprocess.check_output(
        [sys.executable, "-m", module, *arguments],
        cwd=PROJECT_DIRECTORY,
        env=os.environ | environment,
        timeout=TIMEOUT_SECONDS,
    )
    return json.loads(output)


@pytest.mark.parametrize(
    "names",
    [sorted(CASES.keys() - {"paper_size"}), pytest.param(["paper_size"], marks=pytest.mark.slow)],
    ids=["small", "paper_size"],
)
def test_interpreted_kernel_matches_float64_brute_force(names):
    results = run_module("tests.ops.interpreter", *names, JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    for name in names:
        actual, expected = results[name]
        assert actual == expected, name


def test_every_enabled_architecture_is_compiled():
    assert {gpu.compute_capability for gpu in GPUS.values()} == set(COMPUTE_CAPABILITIES)


def count_compiled_kernel_calls(gpu_name, program_names):
    if sys.platform != "linux":
        pytest.skip("JAX has CUDA packages for Linux only")
    assert CUDA_PACKAGES.is_dir(), "run `make test-slow`, which installs the CUDA compiler"
    return run_module(
        "tests.ops.compile_for_gpu",
        gpu_name,
        *program_names,
        PYTHONPATH=str(CUDA_PACKAGES),
        XLA_FLAGS=f"--xla_gpu_cuda_data_dir={CUDA_PACKAGES / 'nvidia/cu13'}",
        JAX_ENABLE_COMPILATION_CACHE="0",
    )


@pytest.mark.slow
@pytest.mark.parametrize("gpu_name", GPUS)
def test_kernel_compiles_alone(gpu_name):
    assert count_compiled_kernel_calls(gpu_name, ["chamfer"]) == {"chamfer": 2}


@pytest.mark.slow
@pytest.mark.parametrize("gpu_name", GPUS)
def test_training_steps_compile(gpu_name):
    # The oldest architecture lacks the most instructions, so it also gets the variants of each family.
    names = PROGRAMS.keys() - {"chamfer"} if gpu_name == "T4" else {"default", "spiralnet"}
    call_counts = count_compiled_kernel_calls(gpu_name, sorted(names))
    assert {name for name, count in call_counts.items() if count} == PROGRAMS_WITH_SEARCH & names


@pytest.mark.slow
@pytest.mark.parametrize("program_name", PROGRAMS)
def test_training_steps_lower_for_tpu(program_name):
    function, arguments = PROGRAMS[program_name]()
    device = jax.sharding.AbstractDevice("TPU v5 lite", 1, "tpu")
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=device)
    with jax.sharding.use_abstract_mesh(mesh), pin_gpu_search(GpuSearch.XLA):
        program = jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.reduce" in program
    assert "callback" not in program
