"""Rigid alignment of registered training meshes whose files do not share a coordinate frame."""

import dataclasses

import numpy as np

from ustnet_jax.data.dataset import Dataset, select_evenly_spaced_indices
from ustnet_jax.data.meshes import Meshes, Placement
from ustnet_jax.errors import print_message
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.hierarchy import build_hierarchy
from ustnet_jax.geometry.procrustes import SimilarityTransform, align_to_mean
from ustnet_jax.geometry.shape import Shape

MAX_SHAPES_FOR_MEAN = 64
# A mesh's size is the RMS distance of its vertices from their centroid. A mesh is in other units if its size
# differs from the median size by more than this factor.
MAX_SIZE_RATIO = 3.5
# The meshes are misaligned if the median rigid displacement exceeds both of these limits,
MAX_DISPLACEMENT_PER_RESIDUAL = 2.0
MAX_MEDIAN_DISPLACEMENT = 0.02  # in median sizes
# or if any mesh's displacement exceeds this one.
MAX_DISPLACEMENT = 4.0  # in median sizes


def align_dataset(dataset: Dataset) -> Dataset:
    """Align each mesh rigidly to the mean shape, if differences of pose would dominate those of shape.

    They would if the median mesh's rigid displacement is much larger than its residual from the mean, or if
    any mesh is far away or in other units. The common frame is that of the mesh nearest to the median.

    Args:
        dataset: a dataset of registered meshes.

    Returns:
        An aligned copy, or `dataset` itself if it needs no alignment.
    """
    meshes = dataset.meshes
    placement = dataset.placement
    assert meshes is not None and placement is not None

    rows = range(len(meshes.vertices))
    sizes = np.array([np.linalg.norm(meshes.vertices[row].std(0)) for row in rows]) * placement.scales
    median_size = np.sort(sizes)[len(sizes) // 2]
    has_other_units = np.abs(np.log(sizes / median_size)) > np.log(MAX_SIZE_RATIO)
    unit_scales = np.where(has_other_units, median_size / sizes, 1)
    mean = _estimate_mean_shape(meshes, placement, np.flatnonzero(~has_other_units))

    transforms = []
    displacements = []
    residuals = []
    for row in rows:
        vertices = _denormalize_row(placement, meshes.vertices, row)
        transform = SimilarityTransform.from_correspondences(vertices, mean, scale=unit_scales[row])
        aligned_vertices = transform.apply(vertices)
        transforms.append(transform)
        displacements.append(np.linalg.norm(aligned_vertices - vertices, axis=1).mean())
        residuals.append(np.linalg.norm(aligned_vertices - mean, axis=1).mean())

    median_limit = max(
        MAX_DISPLACEMENT_PER_RESIDUAL * np.median(residuals), MAX_MEDIAN_DISPLACEMENT * median_size
    )
    is_misaligned = (
        np.median(displacements) > median_limit
        or max(displacements) > MAX_DISPLACEMENT * median_size
        or has_other_units.any()
    )
    if not is_misaligned:
        return dataset
    print_message("the meshes are not aligned with one another: moving each on to their mean")
    return _transform_dataset(dataset, transforms)


def _denormalize_row(placement: Placement, points: np.ndarray, row: int) -> np.ndarray:
    """Return `points[row]` in its file's position and units, with y up."""
    return placement.restore_upright(points[row : row + 1], np.array([row]))[0]


def _estimate_mean_shape(meshes: Meshes, placement: Placement, rows: np.ndarray) -> np.ndarray:
    """Return the (V, 3) Procrustes mean of a subset of `rows`, in the frame of the most central one."""
    rows = rows[select_evenly_spaced_indices(len(rows), MAX_SHAPES_FOR_MEAN)]
    shapes = np.array([_denormalize_row(placement, meshes.vertices, row) for row in rows])
    distances_to_median = np.abs(shapes - np.median(shapes, axis=0)).mean((1, 2))
    return align_to_mean(shapes, shapes[distances_to_median.argmin()]).mean(0)


def _transform_dataset(dataset: Dataset, transforms: list[SimilarityTransform]) -> Dataset:
    """Apply each row's transform to its vertices and points, and rebuild what is derived from them."""
    meshes = dataset.meshes
    placement = dataset.placement
    assert meshes is not None and placement is not None

    vertices = np.empty_like(meshes.vertices)
    points = np.empty_like(dataset.points)
    array_pairs = [(vertices, meshes.vertices), (points, dataset.points)]
    refitted_vertices = None
    if meshes.refitted is not None:
        refitted_vertices = np.empty_like(meshes.refitted)
        array_pairs.append((refitted_vertices, meshes.refitted))

    frames = []
    for row, transform in enumerate(transforms):
        aligned_vertices = transform.apply(_denormalize_row(placement, meshes.vertices, row))
        frame = Frame.from_shape(Shape(aligned_vertices, meshes.faces))
        frames.append(frame)
        for destination, source in array_pairs:
            destination[row] = frame.normalize(transform.apply(_denormalize_row(placement, source, row)))

    # The mean of randomly rotated meshes is degenerate, so the old template and its hierarchy are replaced.
    template = vertices.mean(0, np.float64, where=(dataset.splits == "train")[:, None, None])
    spiral_length = meshes.hierarchy[0].spirals.shape[1]
    hierarchy = build_hierarchy(Shape(template, meshes.faces), spiral_length)
    meshes = Meshes(vertices, meshes.faces, template, hierarchy, refitted_vertices)
    return dataclasses.replace(dataset, points=points, placement=Placement.from_frames(frames), meshes=meshes)
