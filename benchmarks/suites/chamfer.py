"""The squared Chamfer distance of a batch, with its gradient with respect to both clouds."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import kd_tree
from benchmarks.inputs import make_random_clouds
from benchmarks.workload import Implementation, Machine, Workload, make_run_function

# The batch size, and the point counts of the two clouds.
ProblemSize = tuple[int, int, int]

PROBLEM_SIZES = {
    "cpu": ((16, 512, 512), (16, 1024, 1024), (16, 2500, 2500)),
    "cuda": ((32, 2000, 1000), (16, 2500, 2500), (1, 100_000, 100_000)),
}
# A GPU finishes sooner than Python can dispatch, so there one call is several steps of gradient descent.
STEPS_PER_CALL = {"cpu": 1, "cuda": 8}
LEARNING_RATE = 1e-6
KERNEL_PARAMETER_GRID = {
    "query_block_size": (256, 512, 1024),
    "target_block_size": (128, 256),
    "max_split_count": (8, 32),
}


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield every search method that suits the device, for each problem size."""
    for problem_size in PROBLEM_SIZES[machine.device]:
        build_jax_workload = partial(_build_jax_workload, problem_size, machine.device)
        build_torch_workload = partial(_build_torch_workload, problem_size, machine.device)
        builders: dict[str, Callable[[], Workload]]
        if machine.device == "cpu":
            builders = {
                "ours": partial(build_jax_workload, "default"),
                "kdtree-search-only": partial(_build_kd_tree_workload, problem_size, kd_tree.find_nearest),
                "kdtree-pooled-search-only": partial(
                    _build_kd_tree_workload, problem_size, kd_tree.find_nearest_pooled
                ),
            }
        else:
            builders = {
                "ours-mosaic": partial(build_jax_workload, "mosaic"),
                "ours-fused": partial(build_jax_workload, "fused"),
                "torch-compiled": partial(build_torch_workload, "broadcast"),
                "torch-triton": partial(build_torch_workload, "triton"),
            }
        builders["torch-cdist"] = partial(build_torch_workload, "cdist")
        for name, build in builders.items():
            yield Implementation(
                _format_case_name("chamfer", problem_size), name, build, is_output_checked=True
            )


def list_kernel_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield the Mosaic kernel with each combination of KERNEL_PARAMETER_GRID. It needs a GPU."""
    if machine.device == "cpu":
        return
    for problem_size in PROBLEM_SIZES[machine.device]:
        for values in itertools.product(*KERNEL_PARAMETER_GRID.values()):
            parameters = dict(zip(KERNEL_PARAMETER_GRID, values, strict=True))
            build = partial(_build_jax_workload, problem_size, machine.device, "mosaic", **parameters)
            name = f"ours-{'-'.join(map(str, values))}"
            yield Implementation(
                _format_case_name("kernel", problem_size), name, build, is_output_checked=True
            )


def _format_case_name(suite: str, size: ProblemSize) -> str:
    return f"{suite}/{'x'.join(map(str, size))}"


def _make_cloud_pair(size: ProblemSize) -> tuple[np.ndarray, np.ndarray]:
    batch_size, x_count, y_count = size
    return make_random_clouds(batch_size, x_count), make_random_clouds(batch_size, y_count, seed=1)


def _build_jax_workload(
    size: ProblemSize, device: str, implementation: str, **kernel_parameters: int
) -> Workload:
    import jax

    from benchmarks.jax_workloads import make_jax_workload, override_search
    from ustnet_jax import chamfer_distance

    override_search(implementation, **kernel_parameters)
    clouds = jax.device_put(_make_cloud_pair(size))

    @jax.jit
    def run_gradient_descent(x: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        for _ in range(STEPS_PER_CALL[device]):
            values, (x_gradient, y_gradient) = jax.vmap(jax.value_and_grad(chamfer_distance, (0, 1)))(x, y)
            x = x - LEARNING_RATE * x_gradient
            y = y - LEARNING_RATE * y_gradient
        return values.sum(), x, y

    def run_repeats(repeat_count: int) -> float:
        for _ in range(repeat_count):
            results = run_gradient_descent(*clouds)
        return float(jax.block_until_ready(results)[0])

    return make_jax_workload(run_repeats, STEPS_PER_CALL[device])


def _build_torch_workload(size: ProblemSize, device: str, search_method: str) -> Workload:
    import torch

    from benchmarks.peers.chamfer import compute_chamfer_distance
    from benchmarks.peers.workload import make_torch_workload

    clouds = [torch.tensor(cloud, device=device) for cloud in _make_cloud_pair(size)]

    def sum_distances(x: Any, y: Any) -> Any:
        return compute_chamfer_distance(x, y, search_method, squared=True).sum()

    compute_loss = sum_distances if device == "cpu" else torch.compile(sum_distances, dynamic=False)

    def run_gradient_descent() -> Any:
        x, y = clouds
        for _ in range(STEPS_PER_CALL[device]):
            x = x.detach().requires_grad_()
            y = y.detach().requires_grad_()
            loss = compute_loss(x, y)
            x_gradient, y_gradient = torch.autograd.grad(loss, (x, y))
            x = x.detach().sub(x_gradient, alpha=LEARNING_RATE)
            y = y.detach().sub(y_gradient, alpha=LEARNING_RATE)
        return loss.detach()

    return make_torch_workload(
        run_gradient_descent, device, use_cuda_graph=True, operation_count=STEPS_PER_CALL[device]
    )


def _build_kd_tree_workload(
    size: ProblemSize, find_nearest: Callable[[np.ndarray, np.ndarray], kd_tree.SearchResults]
) -> Workload:
    x, y = _make_cloud_pair(size)

    def sum_distances() -> float:
        return sum((distances**2).mean() for distances, _ in find_nearest(x, y) + find_nearest(y, x))

    return Workload(make_run_function(sum_distances))
