"""`python -m tests.ops.compile_for_gpu GPU PROGRAM...` compiles for an NVIDIA GPU that is not present.

It prints the number of Mosaic kernel calls in each program as JSON. One process serves one GPU, because
Mosaic caches the first architecture, and because an unsupported instruction aborts the process.
"""

import functools
import json
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.inputs import make_random_dataset
from ustnet_jax import autoencoder_config, chamfer_distance, translation_config
from ustnet_jax.autoencoding.task import AutoencoderTask
from ustnet_jax.ops.gpu_search import GpuSearch, pin_gpu_search
from ustnet_jax.ops.splitting import BATCH_AXIS
from ustnet_jax.training.run_directory import open_run
from ustnet_jax.training.steps import run_step
from ustnet_jax.translation.config import restore_config
from ustnet_jax.translation.spiral.task import SpiralTask
from ustnet_jax.translation.task import TranslationTask

STORED_RUNS = Path(__file__).parents[1] / "stored/runs"


class Gpu(NamedTuple):
    compute_capability: str
    multiprocessor_count: int
    shared_memory_bytes: int
    threads_per_multiprocessor: int


GPUS = {
    "T4": Gpu("7.5", 40, 65536, 1024),
    "A100": Gpu("8.0", 108, 166912, 2048),
    "L4": Gpu("8.9", 58, 101376, 1536),
    "H100": Gpu("9.0", 132, 232448, 2048),
}


def make_compile_only_mesh(name):
    gpu = GPUS[name]
    major, minor = gpu.compute_capability.split(".")
    properties = {
        "threads_per_block_limit": 1024,
        "threads_per_warp": 32,
        "threads_per_core_limit": gpu.threads_per_multiprocessor,
        "core_count": gpu.multiprocessor_count,
        "fpus_per_core": 64,
        "shared_memory_per_block": 48 * 1024,
        "shared_memory_per_block_optin": gpu.shared_memory_bytes,
        "shared_memory_per_core": gpu.shared_memory_bytes,
        "registers_per_block_limit": 2**16,
        "registers_per_core_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        # These only feed the cost model.
        "device_memory_size": 16 * 10**9,
        "memory_bandwidth": 320 * 10**9,
        "l2_cache_size": 2**22,
        "clock_rate_ghz": 1.5,
    }
    fields = " ".join(f"{key}: {value}" for key, value in properties.items())
    extension = "feature_extension: ACCELERATED_FEATURES" if major == "9" else ""
    capability = f"cuda_compute_capability {{ major: {major} minor: {minor} {extension} }}"
    target_config = (
        f'gpu_device_info {{ {fields} {capability} }} platform_name: "CUDA" '
        f'dnn_version_info {{ major: 9 minor: 12 }} device_description_str: "NVIDIA {name}"'
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=target_config, topology="1x1x1")
    return Mesh(np.array(topology.devices), (BATCH_AXIS,))


def build_chamfer():
    clouds = jax.ShapeDtypeStruct((16, 2500, 3), np.float32)
    return jax.vmap(jax.value_and_grad(chamfer_distance, (0, 1))), (clouds, clouds)


def build_step(task):
    key = jax.random.key(0)
    return functools.partial(run_step, task), (jax.eval_shape(task.init, key), task.data, key, np.int32(0))


def build_translation_step(variants):
    return build_step(TranslationTask(translation_config(variants), make_random_dataset()))


def build_stored_step(name):
    run = open_run(STORED_RUNS / name)
    if run.kind == "translation":
        return build_step(SpiralTask(restore_config(run.settings), run.load_dataset()))
    return build_step(AutoencoderTask(autoencoder_config(changes=run.settings), run.load_dataset()))


PROGRAMS = {
    "chamfer": build_chamfer,
    "default": functools.partial(build_translation_step, ""),
    "paper": functools.partial(build_translation_step, "paper"),
    "spgan": functools.partial(build_translation_step, "spgan"),
    **{
        name: functools.partial(build_stored_step, name)
        for name in ("spiral", "spiralnet", "pointnet", "varifold")
    },
}


def count_kernel_calls(mesh, program_name):
    function, arguments = PROGRAMS[program_name]()
    sharding = NamedSharding(mesh, PartitionSpec())
    arguments = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), arguments
    )
    # Mosaic reads the architecture from the default device.
    with jax.set_mesh(mesh), jax.default_device(mesh.devices[0]), pin_gpu_search(GpuSearch.MOSAIC):
        lowered = jax.jit(function).lower(*arguments)
    return lowered.compile().as_text().count('custom_call_target="mosaic_gpu')


if __name__ == "__main__":
    gpu_mesh = make_compile_only_mesh(sys.argv[1])
    print(json.dumps({name: count_kernel_calls(gpu_mesh, name) for name in sys.argv[2:]}))
