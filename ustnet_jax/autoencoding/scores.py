"""Reconstruction metrics. Shapes are in the `TemplateSpace`, and scores are in the data's units."""

from collections.abc import Sequence

import numpy as np

from ustnet_jax.data.dataset import select_evenly_spaced_indices
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.geometry.projection import compute_surface_distances
from ustnet_jax.geometry.sampling import compute_face_areas, sample_points
from ustnet_jax.geometry.shape import Shape

MAX_SURFACE_SHAPES = 16
SURFACE_POINT_COUNT = 400
METRIC_DEFINITIONS = {
    "vertex_l1": "mean absolute difference of a coordinate from the registered mesh's, in the data's units",
    "standardized_l1": "the same in each coordinate's training deviation, most likely the paper's figure",
    "surface": "mean Euclidean (not squared) distance from a point to the other surface, both ways averaged, "
    f"in the data's units; {SURFACE_POINT_COUNT} points a way on up to {MAX_SURFACE_SHAPES} shapes",
}

Scores = dict[str, float]


def compute_scores(space: TemplateSpace, targets: Sequence[Shape], outputs: Sequence[np.ndarray]) -> Scores:
    """Compute the metrics of `METRIC_DEFINITIONS`.

    Args:
        space: the space of the shapes.
        targets: registered meshes, or scans as clouds.
        outputs: the (V, 3) reconstruction of each target.

    Returns:
        Each metric's mean. Scans have only "surface", measured from their points to the output.
    """
    distances = []
    for index in select_evenly_spaced_indices(len(targets), MAX_SURFACE_SHAPES):
        target = targets[index]
        output = space.build_mesh(outputs[index])
        distances.append(compute_surface_distance(target, output))
        if target.is_mesh:
            distances.append(compute_surface_distance(output, target))
    scores = compute_vertex_scores(space, targets, outputs)
    scores["surface"] = float(np.mean(distances) * space.scale)
    return scores


def compute_vertex_scores(
    space: TemplateSpace, targets: Sequence[Shape], outputs: Sequence[np.ndarray]
) -> Scores:
    """Compute the part of `compute_scores` that needs corresponding vertices. It is empty for scans."""
    if not targets[0].is_mesh:
        return {}
    pairs = zip(targets, outputs, strict=True)
    error_sums = sum(np.abs(output - target.vertices) for target, output in pairs)
    return {
        "vertex_l1": float(np.mean(error_sums) * space.scale / len(targets)),
        "standardized_l1": float(np.mean(error_sums / space.deviation) / len(targets)),
    }


def compute_surface_distance(source: Shape, target_mesh: Shape) -> float:
    """Return the mean distance from samples of `source` to the surface of `target_mesh`, in their units."""
    if source.is_mesh and not compute_face_areas(source).sum() > 0:
        source = Shape(source.vertices)  # A mesh with no area can only be sampled as a cloud.
    return float(compute_surface_distances(target_mesh, sample_points(source, SURFACE_POINT_COUNT)).mean())
