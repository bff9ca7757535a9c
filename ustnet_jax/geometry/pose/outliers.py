"""Detection of training shapes that are rotated or cluttered, relative to the rest of their domain.

`estimate_rotations` assigns every shape one of the 24 axis-aligned rotations, from its descriptor alone.
`select_outliers` and `realign_shape` then run the much slower search for arbitrary headings, floors and
second objects, on the few shapes that still do not fit.
"""

import dataclasses
import functools

import numpy as np

from ustnet_jax.geometry.frames import Direction, Frame, build_upright_rotation, format_direction
from ustnet_jax.geometry.pose.category import (
    AXIS_ROTATIONS,
    DESCRIPTOR_POINT_COUNT,
    Category,
    average_nearest,
    rotate_descriptors,
)
from ustnet_jax.geometry.pose.locating import LocatedObject, orient_object
from ustnet_jax.geometry.pose.objects import MAX_OBJECT_MISFIT, find_objects
from ustnet_jax.geometry.pose.orientation import compute_best_misfit
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.geometry.shape import Shape

MIN_SHAPE_COUNT = 8
MAX_REFERENCE_COUNT = 128
ITERATION_COUNT = 3
CHUNK_SIZE = 256

# A rotation's cost is the log of its misfit, plus a penalty that falls as more shapes share the rotation.
MAX_ROTATION_PENALTY = 0.36
UNCONVENTIONAL_ROTATION_PENALTY = 0.05
PRIOR_WEIGHT = 0.07
AMBIGUITY_MARGIN = 0.1
NEAR_BEST_MISFIT_RATIO = 1.1
MIN_MISFIT = 0.01  # Smaller values are rounding noise between identical descriptors.
MAX_DISTANCE = 2.0
# The 90-degree rotations about x, which is how exporters convert between the two usual up axes.
_SWAPS_Y_UP_AND_Z_UP = (AXIS_ROTATIONS[:, 0, 0] == 1) & (AXIS_ROTATIONS[:, 1, 1] == 0)

MIN_OUTLIER_MISFIT = 0.72
MAX_CORRECTED_MISFIT_RATIO = 0.8
SUSPECT_MISFIT_RATIO = 0.95
SUSPECT_DEVIATION_COUNT = 3

# Sampling can only shrink a bounding box, while a floor or an oblique heading enlarges it.
NORMALIZED_SIZE_TOLERANCE = 0.02
MIN_NORMALIZED_SIZE_RATIO = 0.9
MIN_NORMALIZED_FRACTION = 0.9


@dataclasses.dataclass(frozen=True)
class RotationEstimate:
    """The axis-aligned rotations that bring a domain's S shapes into a common orientation.

    Attributes:
        rotation_indices: Each shape's index into `AXIS_ROTATIONS`, (S,). 0 is the identity.
        misfits: Each shape's distance from the references after each of `AXIS_ROTATIONS`, (S, 24).
        is_ambiguous: Whether another up axis is almost as likely, (S,). All False if no shape is rotated.
        descriptors: The descriptors after the rotation, (S, features).
    """

    rotation_indices: np.ndarray
    misfits: np.ndarray
    is_ambiguous: np.ndarray
    descriptors: np.ndarray

    def build_category(self, excluded_indices: list[int] | None = None) -> Category:
        """Return the category of the rotated shapes, without those at `excluded_indices`."""
        descriptors = np.delete(self.descriptors, excluded_indices or [], axis=0)
        return Category(descriptors[_select_references(len(descriptors))])


def estimate_rotations(descriptors: np.ndarray, seed_category: Category | None = None) -> RotationEstimate:
    """Align a domain's shapes jointly to the orientation that most of them have.

    This alternates between choosing each reference shape's rotation and counting how many shapes share each
    rotation. A rotation that many shapes need is accepted on weaker evidence than one that no other needs.

    Args:
        descriptors: The results of `compute_descriptor`, (S, features), for S of at least `MIN_SHAPE_COUNT`.
        seed_category: Shapes in the orientation to align to, instead of the most frequent one.

    Returns:
        The rotation of every shape.
    """
    reference_indices = _select_references(len(descriptors))
    reference_descriptors = descriptors[reference_indices]
    local_indices = np.arange(len(reference_indices))
    if seed_category is None:
        seed_indices = _find_majority_orientation(reference_descriptors)
        misfits = _compute_misfits(
            reference_descriptors, Category(reference_descriptors[seed_indices]), seed_indices
        )
    else:
        misfits = _compute_misfits(reference_descriptors, seed_category, np.array([], int))

    rotation_indices = np.zeros(len(local_indices), int)
    for _ in range(ITERATION_COUNT):
        rotation_indices = _compute_costs(misfits, _compute_penalties(rotation_indices)).argmin(1)
        references = Category(_apply_rotations(reference_descriptors, rotation_indices))
        misfits = _compute_misfits(reference_descriptors, references, local_indices)

    misfits = _compute_misfits(descriptors, references, reference_indices)
    for _ in range(ITERATION_COUNT):
        penalties = _compute_penalties(rotation_indices)
        costs = _compute_costs(misfits, penalties)
        rotation_indices = costs.argmin(1)

    # Rotations with the same up axis are often equivalent by symmetry, so they do not count as alternatives.
    up_axes = AXIS_ROTATIONS[:, 1]
    has_other_up = (up_axes[rotation_indices] @ up_axes.T) < 1
    margins = np.where(has_other_up, costs, np.inf).min(1) - costs.min(1)
    is_ambiguous = (margins < AMBIGUITY_MARGIN) & rotation_indices.any()
    return RotationEstimate(
        rotation_indices, misfits, is_ambiguous, _apply_rotations(descriptors, rotation_indices)
    )


def _select_references(shape_count: int) -> np.ndarray:
    """Sorted random indices. A fixed stride could select only the rotated files of a periodic naming."""
    return np.sort(np.random.default_rng(0).permutation(shape_count)[:MAX_REFERENCE_COUNT])


def _apply_rotations(descriptors: np.ndarray, rotation_indices: np.ndarray) -> np.ndarray:
    result = descriptors.copy()
    for index in np.flatnonzero(rotation_indices):
        result[index] = rotate_descriptors(descriptors[index])[rotation_indices[index]]
    return result


def _find_majority_orientation(descriptors: np.ndarray) -> np.ndarray:
    """Return the indices of the shapes that are stored in the most frequent orientation.

    All shapes are first aligned to their medoid, whatever their stored orientation. Comparing them as they
    are stored would let a minority with a common wrong orientation confirm itself.
    """
    distances = Category(descriptors).compute_distances(rotate_descriptors(descriptors))
    medoid_index = distances.min(1).mean(0).argmin()
    rotation_indices = distances[:, :, medoid_index].argmin(1)
    aligned_category = Category(_apply_rotations(descriptors, rotation_indices))
    misfits = _compute_misfits(descriptors, aligned_category, np.arange(len(descriptors)))
    is_near_best = misfits <= NEAR_BEST_MISFIT_RATIO * misfits.min(1, keepdims=True)
    return np.flatnonzero(is_near_best[:, is_near_best.sum(0).argmax()])


def _compute_penalties(rotation_indices: np.ndarray) -> np.ndarray:
    """Return the weighted log odds, (24,), of the identity against each rotation, given the choices."""
    counts = np.bincount(rotation_indices, minlength=len(AXIS_ROTATIONS)).astype(float)
    # The first shape to take a rotation is no evidence for it, but makes all rotations likelier.
    smoothed_counts = np.maximum(counts - 1, 0) + counts[1:].sum() / len(AXIS_ROTATIONS) + 1e-9
    penalties = np.clip(PRIOR_WEIGHT * np.log(max(counts[0], 1) / smoothed_counts), 0, MAX_ROTATION_PENALTY)
    penalties[~_SWAPS_Y_UP_AND_Z_UP] += UNCONVENTIONAL_ROTATION_PENALTY
    penalties[0] = 0
    return penalties


def _compute_costs(misfits: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    return np.log(misfits) + penalties


def _compute_misfits(
    descriptors: np.ndarray, references: Category, reference_indices: np.ndarray
) -> np.ndarray:
    """Return the mean distance to the nearest three and the nearest quarter of `references`, (S, 24)."""
    quarter_count = max(4, len(references.examples) // 4)
    chunks = []
    for start in range(0, len(descriptors), CHUNK_SIZE):
        indices = np.arange(start, min(start + CHUNK_SIZE, len(descriptors)))
        distances = references.compute_distances(rotate_descriptors(descriptors[indices]))
        rows, columns = np.nonzero(indices[:, None] == reference_indices)
        distances[rows, :, columns] = MAX_DISTANCE  # A shape is no evidence for its own orientation.
        distances.sort(axis=-1)
        chunks.append((distances[..., :3].mean(-1) + distances[..., :quarter_count].mean(-1)) / 2)
    return np.maximum(np.concatenate(chunks), MIN_MISFIT)


def find_normalized_shapes(clouds: list[np.ndarray], frames: list[Frame]) -> np.ndarray:
    """Find the shapes that were scaled to a common size before they were saved, as a benchmark's are.

    Args:
        clouds: The normalised points of S shapes, each (points, 3).
        frames: For each cloud, the transform back to its file's coordinates.

    Returns:
        A mask, (S,). It is all False unless `MIN_NORMALIZED_FRACTION` of the files have the same box
        diagonal, the same longest side, or the same radius about the origin.
    """
    size_functions = (
        lambda cloud, frame: frame.scale,
        lambda cloud, frame: frame.scale * np.ptp(np.asfortranarray(cloud), axis=0).max(),
        lambda cloud, frame: np.linalg.norm(frame.denormalize(cloud), axis=1).max(),
    )
    for measure_size in size_functions:
        sizes = np.array(list(map(measure_size, clouds, frames)))
        ratios = sizes / np.median(sizes)
        if np.mean(np.abs(ratios - 1) < NORMALIZED_SIZE_TOLERANCE) >= MIN_NORMALIZED_FRACTION:
            return (ratios > MIN_NORMALIZED_SIZE_RATIO) & (ratios < 1 + NORMALIZED_SIZE_TOLERANCE)
    return np.zeros(len(clouds), bool)


def select_outliers(
    clouds: list[np.ndarray], estimate: RotationEstimate, is_eligible: np.ndarray
) -> list[int]:
    """Select the shapes that may have an oblique heading, a floor or a second object.

    Args:
        clouds: A domain's S normalised clouds after their axis-aligned rotations, each (points, 3).
        estimate: The result of `estimate_rotations` for them.
        is_eligible: Which shapes may be selected, (S,).

    Returns:
        The indices of the shapes to pass to `realign_shape`.
    """
    misfits = estimate.misfits[np.arange(len(clouds)), estimate.rotation_indices]
    median = np.median(misfits)
    is_distant = misfits > median + SUSPECT_DEVIATION_COUNT * np.median(np.abs(misfits - median))
    is_suspect = is_distant | (estimate.misfits.min(1) < SUSPECT_MISFIT_RATIO * misfits)
    if is_suspect.mean() > 0.5 or not (is_suspect & is_eligible).any():
        return []
    category = estimate.build_category(np.flatnonzero(is_suspect).tolist())

    def is_outlier(cloud: np.ndarray) -> bool:
        misfit = category.compute_misfits(cloud)[0]
        if misfit < MIN_OUTLIER_MISFIT:
            return False
        if misfit > MAX_OBJECT_MISFIT:
            return True
        return compute_best_misfit(cloud, category) < MAX_CORRECTED_MISFIT_RATIO * misfit

    return [index for index in np.flatnonzero(is_suspect & is_eligible).tolist() if is_outlier(clouds[index])]


def realign_shape(
    shape: Shape, category: Category, rotation: np.ndarray, up: Direction
) -> tuple[LocatedObject, str] | None:
    """Search for the shape's largest object and its orientation.

    Args:
        shape: The shape in its file's coordinates.
        category: The other shapes of its domain.
        rotation: The best rotation so far, (3, 3), which the result must clearly improve on.
        up: The up axis that the file was expected to have.

    Returns:
        The object and a description of the correction, or None if no correction clearly lowers the misfit.
    """
    initial_misfit = category.compute_misfits(sample_points(shape, DESCRIPTOR_POINT_COUNT) @ rotation.T)[0]
    if initial_misfit < MIN_OUTLIER_MISFIT:
        return None
    max_misfit = min(MAX_CORRECTED_MISFIT_RATIO * initial_misfit, MAX_OBJECT_MISFIT)

    compute_misfit = functools.partial(compute_best_misfit, category=category)
    objects = find_objects(shape, compute_misfit)
    if compute_misfit(objects[0].points) > initial_misfit * SUSPECT_MISFIT_RATIO:
        return None  # Refining the heading is the slowest step, and changes the misfit only slightly.
    located_object = orient_object(objects[0], category, None, None)
    if (
        category.compute_misfits(
            located_object.frame.normalize(sample_points(located_object.shape, DESCRIPTOR_POINT_COUNT))
        )[0]
        > max_misfit
    ):
        return None

    corrections = []
    if not np.allclose(located_object.frame.rotation, build_upright_rotation(up)):
        corrections.append(describe_rotation(located_object.frame.rotation))
    if len(objects) > 1:
        corrections.append(f"it holds {len(objects)} objects, of which the largest is used")
    elif len(located_object.faces) < (len(shape.faces) or len(shape.vertices)):
        corrections.append("the geometry around the object is excluded")
    return (located_object, "; ".join(corrections)) if corrections else None


def describe_rotation(rotation: np.ndarray) -> str:
    """Name the up and front directions of a frame's rotation, (3, 3)."""
    return f"up is {format_direction(rotation[1])} and the front is {format_direction(rotation[2])}"


def find_rotation_between(first: Category, second: Category) -> np.ndarray | None:
    """Return the rotation, (3, 3), that makes most shapes of `second` clearly more like `first`, or None."""
    misfits = np.median(
        average_nearest(first.compute_distances(rotate_descriptors(second.examples[:32]))), axis=0
    )
    return (
        AXIS_ROTATIONS[misfits.argmin()] if misfits.min() < MAX_CORRECTED_MISFIT_RATIO * misfits[0] else None
    )
