"""The squared varifold distance, with a Gaussian position kernel and a squared-cosine normal kernel."""

import torch
from torch import Tensor

# Face centres in units of the kernel width (F, 3), and normals with length sqrt(area) (F, 3).
Varifold = tuple[Tensor, Tensor]


def compute_varifold_distance(
    source_triangles: Tensor, target_triangles: Tensor, width: float, fused: bool
) -> Tensor:
    """Return the scalar distance between two sets of triangles, each (F, 3, 3).

    With `fused`, the kernel is written elementwise, which `torch.compile` fuses into reductions. Otherwise it
    uses matrix products.
    """
    source = _build_varifold(source_triangles, width)
    target = _build_varifold(target_triangles, width)
    return (
        _compute_inner_product(source, source, fused)
        - 2 * _compute_inner_product(source, target, fused)
        + _compute_inner_product(target, target, fused)
    )


def _build_varifold(triangles: Tensor, width: float) -> Varifold:
    corner_a, corner_b, corner_c = triangles.unbind(1)
    normals = torch.linalg.cross(corner_b - corner_a, corner_c - corner_a) / 2
    return triangles.mean(1) / width, normals * normals.norm(dim=1, keepdim=True).rsqrt()


def _compute_inner_product(first: Varifold, second: Varifold, fused: bool) -> Tensor:
    first_centers, first_normals = first
    second_centers, second_normals = second
    if fused:
        x, y, z = (first_centers[:, None, axis] - second_centers[:, axis] for axis in range(3))
        u, v, w = (first_normals[:, None, axis] * second_normals[:, axis] for axis in range(3))
        squared_distances = x * x + y * y + z * z
        normal_products = u + v + w
    else:
        squared_norms = first_centers.square().sum(1)[:, None] + second_centers.square().sum(1)
        squared_distances = squared_norms.addmm(first_centers, second_centers.T, alpha=-2)
        normal_products = first_normals @ second_normals.T
    return (torch.exp(-squared_distances) * normal_products.square()).sum(1).sum()
