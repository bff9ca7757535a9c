"""Checks that the peers compute our losses and gradients.

The output is the maximum relative error, and the time is meaningless.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.inputs import make_registered_dataset
from benchmarks.suites.autoencoders import AUTOENCODER_CASES
from benchmarks.suites.step import VARIANTS_BY_MODEL
from benchmarks.workload import Implementation, Machine, Workload, make_run_function
from ustnet_jax.autoencoding.config import autoencoder_config
from ustnet_jax.translation.config import translation_config

LOSS_TOLERANCE = 1e-3
# Rounding can change an argmax or a nearest neighbour, which affects a gradient far more than a loss.
GRADIENT_TOLERANCE = 2e-2
POINTNET_VERTEX_COUNT = 500  # Among thousands of vertices, a tie in the max pooling is likely.


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield both peers of each model, but only on a CPU: a GPU rounds the inputs of matrix products."""
    if machine.device != "cpu":
        return
    for model in (*VARIANTS_BY_MODEL, *AUTOENCODER_CASES):
        yield Implementation(f"agreement/{model}", "usual", partial(_check_agreement, model, tuned=False))
        yield Implementation(f"agreement/{model}", "tuned", partial(_check_agreement, model, tuned=True))


def _check_agreement(model: str, tuned: bool) -> Workload:
    from benchmarks.agreement import compute_autoencoder_errors, compute_translator_errors

    if model in VARIANTS_BY_MODEL:
        errors = compute_translator_errors(translation_config(VARIANTS_BY_MODEL[model]), tuned, "kdtree")
    else:
        variants, vertex_count = AUTOENCODER_CASES[model]
        if "pointnet" in model:
            vertex_count = POINTNET_VERTEX_COUNT
        dataset = make_registered_dataset(vertex_count)
        errors = compute_autoencoder_errors(autoencoder_config(variants), dataset, tuned)
    for name, error in errors.items():
        tolerance = GRADIENT_TOLERANCE if name.endswith("gradient") else LOSS_TOLERANCE
        if not error < tolerance:
            raise ArithmeticError(f"{name} differs by {error:.1e}")
    return Workload(make_run_function(partial(max, errors.values())))
