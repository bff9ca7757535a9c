"""The varifold loss, which fits the template to scans without any correspondence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ustnet_jax.ops.resampling import Triangulations
from ustnet_jax.ops.varifold import Varifold, compute_inner_product

SAMPLE_COUNT = 512
# The wider kernel gives a gradient where the output is far from the scan.
KERNEL_WIDTH_FACTORS = (1, 3)


class ScanTargets(NamedTuple):
    """Evenly spaced samples of scans. A normal's length is its scan's total area."""

    points: Float[Array, "*shapes points 3"]
    normals: Float[Array, "*shapes points 3"]


def compute_varifold_loss(
    vertices: Float[Array, "vertices 3"],
    scan: ScanTargets,
    key: Array,
    template: Triangulations,
    kernel_width: float,
) -> Float[Array, ""]:
    """Estimate the squared varifold distance between a mesh and a scan, relative to the scan's squared norm.

    Each squared norm is the inner product of two independent samples of the surface. The product of one
    sample with itself is biased upwards, which would make the output shrink.

    Args:
        vertices: the network's output for one shape.
        scan: the target, without a batch axis.
        key: the key for sampling both surfaces.
        template: the faces of `vertices`, as its first triangulation.
        kernel_width: the Gaussian kernel's width. The loss is a mean over `KERNEL_WIDTH_FACTORS` times this.
    """

    def sample_output(key: Array) -> Varifold:
        faces, area_fractions = template.sample_faces(0, SAMPLE_COUNT, key)
        centers, normals = Varifold.from_triangles(vertices[faces])
        return Varifold(centers, normals / (SAMPLE_COUNT * area_fractions[:, None]))

    def sample_scan(key: Array) -> Varifold:
        strata = jnp.arange(SAMPLE_COUNT) + jax.random.uniform(key, (SAMPLE_COUNT,))
        indices = (strata * len(scan.points) / SAMPLE_COUNT).astype(int)
        return Varifold(scan.points[indices], scan.normals[indices] / SAMPLE_COUNT)

    keys = jax.random.split(key, 4)
    outputs = [sample_output(key) for key in keys[:2]]
    targets = [sample_scan(key) for key in keys[2:]]

    def compute_relative_distance(width: float) -> Array:
        pairs = zip(outputs, targets, strict=True)
        cross_terms = sum(compute_inner_product(output, target, width) for output, target in pairs)
        output_squared_norm = compute_inner_product(outputs[0], outputs[1], width)
        return 1 + (output_squared_norm - cross_terms) / compute_inner_product(targets[0], targets[1], width)

    distances = [compute_relative_distance(factor * kernel_width) for factor in KERNEL_WIDTH_FACTORS]
    return jnp.stack(distances).mean()
