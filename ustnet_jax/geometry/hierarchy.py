"""A template at successively coarser levels, as the index arrays that spiral networks gather with."""

import math
from typing import NamedTuple

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.schema import RecordSchema

LEVEL_COUNT = 4
DECIMATION_FACTOR = 4
MIN_VERTEX_COUNT = 4
SPIRAL_LENGTH = 9
MAX_DILATED_SPIRAL_LENGTH = 256


class HierarchyLevel(NamedTuple):
    """The spirals of a mesh of V vertices, and its resampling to and from the next coarser mesh.

    Attributes:
        spirals: (V, length) int32 vertex indices. A short spiral is padded with V.
        kept: (coarse V,) int32 indices of the vertices that down-sampling keeps.
        corners: (V, 3) int32 indices of the coarse vertices that up-sampling interpolates.
        weights: (V, 3) float32 barycentric weights of `corners`.
    """

    spirals: np.ndarray
    kept: np.ndarray
    corners: np.ndarray
    weights: np.ndarray


LEVEL_SCHEMA = RecordSchema(
    HierarchyLevel, {"spirals": "spirals", "kept": "kept", "corners": "corners", "weights": "weights"}
)


Hierarchy = tuple[HierarchyLevel, ...]  # The finest level is first.


def build_hierarchy(template: Shape, length: int = SPIRAL_LENGTH, dilation: int = 1) -> Hierarchy:
    """Build CoMA's mesh hierarchy: quadric decimation, barycentric up-sampling, and each level's spirals.

    Args:
        template: The finest mesh.
        length: The number of vertices in a spiral.
        dilation: The stride along a spiral.

    Returns:
        `LEVEL_COUNT` levels, each with `DECIMATION_FACTOR` times fewer vertices than the one before.

    Raises:
        UserError: `length` or `dilation` is out of range.
    """
    # These import SciPy, which the users of this module's types and constants do not need.
    from ustnet_jax.geometry.decimation import decimate_mesh
    from ustnet_jax.geometry.projection import project_onto_mesh
    from ustnet_jax.geometry.spirals import compute_spirals

    check_spiral_size(length, dilation)
    levels = []
    mesh = template
    for _ in range(LEVEL_COUNT):
        coarse_vertex_count = max(math.ceil(len(mesh.vertices) / DECIMATION_FACTOR), MIN_VERTEX_COUNT)
        kept_indices, faces = decimate_mesh(mesh, coarse_vertex_count)
        coarse_mesh = Shape(mesh.vertices[kept_indices], faces)
        corners, weights = project_onto_mesh(coarse_mesh, mesh.vertices)
        # A kept vertex is up-sampled from itself, even where another component touches it.
        corners[kept_indices] = np.arange(len(kept_indices))[:, None]
        weights[kept_indices] = (1, 0, 0)
        levels.append(
            HierarchyLevel(
                spirals=compute_spirals(mesh, length, dilation).astype(np.int32),
                kept=kept_indices.astype(np.int32),
                corners=corners.astype(np.int32),
                weights=weights.astype(np.float32),
            )
        )
        mesh = coarse_mesh
    return tuple(levels)


def check_spiral_size(length: int, dilation: int) -> None:
    """Raise `UserError` unless both are positive, with a product of at most `MAX_DILATED_SPIRAL_LENGTH`."""
    if min(length, dilation) < 1 or length * dilation > MAX_DILATED_SPIRAL_LENGTH:
        raise UserError(
            f"spirals of length {length} and dilation {dilation}: each must be at least 1, "
            f"and their product at most {MAX_DILATED_SPIRAL_LENGTH}"
        )
