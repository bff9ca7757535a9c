"""Per-sample labels of a part: exact ones from marks and grafts, and estimated ones from a segmenter."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ustnet_jax.editing.attempt import attach_part, match_representation
from ustnet_jax.editing.donors import Donor
from ustnet_jax.editing.edit import Corrections
from ustnet_jax.editing.fitting import Host, fit_donors
from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.segmenter import INFERENCE_BATCH_SIZE, LabeledSurface, Segmenter
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.editing.voxels import align_grids, compute_density, resample_grids, round_to_cells
from ustnet_jax.geometry.clipping import Triangles
from ustnet_jax.training.background import iterate_until_cancelled

BOUNDARY_WIDTH = 2  # in voxels
MARKED_REGION_MARGIN = 4  # in voxels
KEPT_BOUNDARY_LABEL_STRIDE = 4
MIN_PART_PROBABILITY = 0.4
# A mesh component is labelled as a whole if so much, or so little, of it is predicted to be the part.
MIN_PART_COMPONENT_FRACTION = 0.75
MAX_BODY_COMPONENT_FRACTION = 0.1
DONOR_CHOICE_COUNT = 2  # The best of so many random donors makes each graft.


def divide_by_marks(surface: Surface, is_part: np.ndarray) -> Division:
    """Split a mesh exactly into the faces of the (F,) mask `is_part`, and the rest."""
    triangles = Triangles.from_faces(surface.shape.faces)
    return Division(
        surface.shape.vertices,
        kept=triangles.select_faces(~is_part),
        removed=triangles.select_faces(is_part),
        is_removed=is_part[surface.source_indices],
    )


def predict_labels(segmenter: Segmenter, surface: Surface) -> np.ndarray:
    """Return (samples,) pseudo-labels of either domain's part: 0 or 1 for the first samples, and then NaN."""
    probabilities = segmenter(surface, INFERENCE_BATCH_SIZE).sum(1)
    is_part = probabilities > MIN_PART_PROBABILITY
    if surface.shape.is_mesh:
        components = surface.face_components[surface.source_indices[: len(is_part)]]
        fractions = np.bincount(components, is_part)[components] / np.bincount(components)[components]
        is_part = (is_part | (fractions > MIN_PART_COMPONENT_FRACTION)) & (
            fractions > MAX_BODY_COMPONENT_FRACTION * is_part.mean()
        )
    labels = np.full(len(surface.points), np.nan)
    labels[: len(is_part)] = is_part
    return labels


def restrict_to_marked_region(
    surface: Surface, labels: np.ndarray, marked_examples: Sequence[LabeledSurface], stiffness: float
) -> np.ndarray:
    """Set (samples,) `labels` to 0 away from the parts of `marked_examples`, aligned to `surface`.

    `stiffness` is that of `align_grids`. Unknown labels stay NaN.
    """
    densities = compute_density(np.array([example.surface.occupancy for example in marked_examples]))
    warps = align_grids(compute_density(surface.occupancy), densities, stiffness)[0]
    part_grids = np.array([_voxelize_part(example.surface, example.labels) for example in marked_examples])
    region = ndimage.binary_dilation(
        resample_grids(part_grids, warps).any(0), iterations=MARKED_REGION_MARGIN
    )
    return labels * region[round_to_cells(surface.box.to_cells(surface.points))]


def _voxelize_part(surface: Surface, labels: np.ndarray) -> np.ndarray:
    """Return the (N, N, N) mask of the voxels that have a sample whose label is over 0.5."""
    is_part_cell = np.zeros_like(surface.occupancy)
    is_part_cell[round_to_cells(surface.box.to_cells(surface.points[labels > 0.5]))] = True
    return is_part_cell


def mask_boundary_labels(surface: Surface, labels: np.ndarray) -> np.ndarray:
    """Set most of the negative (samples,) `labels` that are next to the part to NaN.

    An estimate tends to miss the base of a part, and a segmenter would learn to miss it too.
    """
    cells = round_to_cells(surface.box.to_cells(surface.points))
    is_part_cell = _voxelize_part(surface, labels)
    is_boundary = ndimage.binary_dilation(is_part_cell, iterations=BOUNDARY_WIDTH)[cells] & (labels < 0.5)
    is_dropped = np.arange(len(labels)) % KEPT_BOUNDARY_LABEL_STRIDE > 0
    return np.where(is_boundary & is_dropped, np.nan, labels)


def synthesize_grafts(
    hosts: Sequence[Host], donors: Sequence[Donor], domain: int, graft_count: int, settings: Settings
) -> list[LabeledSurface]:
    """Attach random donors to hosts, which gives shapes with exact labels.

    Args:
        hosts: the bodies, which are used in turn.
        donors: the parts of `domain`.
        domain: the index of that domain, 0 or 1.
        graft_count: the number of attempts. Those whose joints do not close are left out.
        settings: the seed and the costs of fitting.
    """
    if not hosts or not donors:
        return []
    grafts = []
    random = np.random.default_rng(settings.seed)
    for index in iterate_until_cancelled(range(graft_count)):
        host = hosts[index % len(hosts)]
        choices = [donors[row] for row in random.permutation(len(donors))[:DONOR_CHOICE_COUNT].tolist()]
        fits = fit_donors(host, choices, len(choices), settings, Corrections())
        if fits and fits[0].gap <= settings.max_joint_gap:
            body = host.body.shape
            graft = attach_part(host.body, match_representation(host.body, fits[0].part))
            is_part = graft.source_indices >= len(body.faces if body.is_mesh else body.vertices)
            grafts.append(LabeledSurface(graft, is_part.astype(float), domain))
    return grafts
