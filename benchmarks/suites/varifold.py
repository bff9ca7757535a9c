"""The varifold distance between two meshes, with its gradient with respect to the first one's vertices."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.inputs import make_deformed_sphere
from benchmarks.workload import Implementation, Machine, Workload

FACE_COUNTS = {"cpu": (1000, 5000), "cuda": (5000, 20_000)}
KERNEL_WIDTH = 0.25


def list_implementations(machine: Machine) -> Iterator[Implementation]:
    """Yield ours and both peers for each of the device's FACE_COUNTS."""
    for face_count in FACE_COUNTS[machine.device]:
        vertex_count = face_count // 2 + 2  # Euler's formula for a triangulated sphere.
        builders = {
            "ours": partial(_build_jax_workload, vertex_count),
            "usual": partial(_build_torch_workload, vertex_count, machine.device, tuned=False),
            "tuned": partial(_build_torch_workload, vertex_count, machine.device, tuned=True),
        }
        for name, build in builders.items():
            yield Implementation(f"varifold/{face_count}", name, build, is_output_checked=True)


def _build_jax_workload(vertex_count: int) -> Workload:
    import jax

    from benchmarks.jax_workloads import make_jax_workload
    from ustnet_jax import varifold_distance

    source = make_deformed_sphere(vertex_count, 0)
    target = make_deformed_sphere(vertex_count, 1)
    arrays = jax.device_put((source.vertices, source.faces, target.vertices, target.faces))
    compute_value_and_gradient = jax.jit(jax.value_and_grad(partial(varifold_distance, width=KERNEL_WIDTH)))

    def run_repeats(repeat_count: int) -> float:
        for _ in range(repeat_count):
            results = compute_value_and_gradient(*arrays)
        return float(jax.block_until_ready(results)[0])

    return make_jax_workload(run_repeats)


def _build_torch_workload(vertex_count: int, device: str, tuned: bool) -> Workload:
    import torch

    from benchmarks.peers.varifold import compute_varifold_distance
    from benchmarks.peers.workload import make_torch_workload

    source = make_deformed_sphere(vertex_count, 0)
    target = make_deformed_sphere(vertex_count, 1)
    source_vertices = torch.tensor(source.vertices, device=device).float()
    target_vertices = torch.tensor(target.vertices, device=device).float()
    faces = torch.tensor(source.faces, device=device)
    compute_distance = torch.compile(compute_varifold_distance, dynamic=False, disable=not tuned)

    def compute_value_and_gradient() -> Any:
        vertices = source_vertices.detach().requires_grad_()
        triangles = vertices.index_select(0, faces.flatten()).view(-1, 3, 3)
        distance = compute_distance(triangles, target_vertices[faces], KERNEL_WIDTH, tuned)
        distance.backward()
        return distance.detach()

    return make_torch_workload(compute_value_and_gradient, device, use_cuda_graph=tuned)
