"""One training step of an auto-encoder: sampling a batch, and the update."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from ml_collections import ConfigDict

from benchmarks.inputs import make_registered_dataset
from benchmarks.workload import Implementation, Machine, Workload
from ustnet_jax.autoencoding.config import NETWORKS, autoencoder_config

GENERATED_FACE_VERTEX_COUNT = 2173
COMA_VERTEX_COUNT = 5023
# The config variants and the vertex count of each case.
AUTOENCODER_CASES = {
    **{f"compact-{network}": (network, GENERATED_FACE_VERTEX_COUNT) for network in NETWORKS},
    **{
        f"paper-{network}": (f"paper,{network}", COMA_VERTEX_COUNT)
        for network in NETWORKS
        if network != "surface"
    },
}


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield ours and both peers for each auto-encoder."""
    for model, (variants, vertex_count) in AUTOENCODER_CASES.items():
        case = f"step/{model}"
        build_torch_workload = partial(_build_torch_workload, variants, vertex_count, machine)
        yield Implementation(case, "ours", partial(_build_jax_workload, variants, vertex_count))
        yield Implementation(case, "usual", partial(build_torch_workload, tuned=False))
        yield Implementation(case, "tuned", partial(build_torch_workload, tuned=True))


def _build_config(variants: str) -> ConfigDict:
    config = autoencoder_config(variants)
    config.steps = 10**7  # So that the timing ends before a PointNet freezes its batch statistics.
    return config


def _build_task(variants: str, vertex_count: int) -> Any:
    from ustnet_jax.autoencoding.task import AutoencoderTask

    return AutoencoderTask(_build_config(variants), make_registered_dataset(vertex_count))


def _build_jax_workload(variants: str, vertex_count: int) -> Workload:
    from benchmarks.jax_workloads import make_training_workload

    return make_training_workload(_build_task(variants, vertex_count))


def _build_arrays(variants: str, vertex_count: int) -> dict[str, Any]:
    from benchmarks.jax_workloads import get_autoencoder_arrays

    return get_autoencoder_arrays(_build_task(variants, vertex_count))


def _build_torch_workload(variants: str, vertex_count: int, machine: Machine, tuned: bool) -> Workload:
    from benchmarks.peers.autoencoder_training import AutoencoderTrainer
    from benchmarks.peers.workload import configure_torch, make_torch_workload

    # Use a subprocess, so that JAX does not count towards the peer's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        arrays = pool.submit(_build_arrays, variants, vertex_count).result()
    configure_torch(machine.device, tuned)
    trainer = AutoencoderTrainer(_build_config(variants), arrays, tuned, machine.device)
    return make_torch_workload(trainer.step, machine.device, use_cuda_graph=tuned)
