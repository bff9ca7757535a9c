"""Fitting a donor's part to a host by its joints. A member is translated, stretched and sheared only."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ustnet_jax.editing.donors import SLICE_COUNT, Donor, Member
from ustnet_jax.editing.edit import Check, Corrections
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import MIN_CONTACT_DISTANCE, Surface, list_reflections
from ustnet_jax.editing.voxels import GRID_MARGIN, GRID_SIZE, Box, align_grids, compute_density
from ustnet_jax.geometry.origin import CopiedPart
from ustnet_jax.geometry.shape import Shape, join_shapes

PointMap = Callable[[np.ndarray], np.ndarray]
FLOOR_ANCHOR_WEIGHT = 30  # The weights of all of a member's handles sum to 1.
ICP_ITERATION_COUNT = 4
RIDGE_PENALTIES = (1e-6, 0.002, 0.01, 0.01)  # Of a translation, a stretch and the two shears.
JOINT_GAP_QUANTILE = 0.4  # A joint counts as closed if this fraction of its handles touch the host.
GAP_COST = 0.25
SHEAR_DISTORTION_WEIGHT = 4
MAX_SLICE_COMPRESSION = 0.7  # the fraction of its length that a slice may lose
HANDLE_EMBEDDING_FRACTION = 0.3  # of MIN_CONTACT_DISTANCE: how deep the handles are placed inside the host
UNIFORM_PROFILE = np.tile(np.linspace(0, 1, SLICE_COUNT + 1), (3, 1))


class Host(NamedTuple):
    """The body that receives a part, with its mirror `axes` and the y of its `floor`."""

    body: Surface
    axes: tuple[int, ...]  # along which it is symmetric
    floor: float


class Fit(NamedTuple):
    """A donor's part, placed on a host. Of several fits, the one with the lowest `cost` is preferred."""

    donor: str  # its name
    part: Shape
    host_samples: np.ndarray  # for each face, the sample of the host that its member joins
    gap: float  # of the worst joint
    error: float  # its collisions and distortion
    cost: float
    copied_part: CopiedPart | None = None  # the original of `part`, if the user supplied it on an example
    checks: tuple[Check, ...] = ()  # of such a part, in place of the limits on `gap` and `error`


class MemberFit(NamedTuple):
    """One member on a host. Gaps are in units of the host's contact distance."""

    transform: PointMap  # from the donor to the host
    host_sample: int  # the sample of the host that its lowest handle joins
    gap: float  # of the worst joint
    mean_gap: float  # of all handles
    error: float  # its collisions and distortion
    distortion: float  # a weighted sum of its squared log stretches and shears


def fit_donors(
    host: Host, donors: Sequence[Donor], count: int, settings: Settings, corrections: Corrections
) -> list[Fit]:
    """Rank donors by the similarity of their bodies to the host, and fit the best ones' parts.

    Args:
        host: the shape to fit to.
        donors: the candidates.
        count: how many to fit.
        settings: the cost weights.
        corrections: the user's height, thickness and shift.

    Returns:
        At most `count` fits, by ascending cost.
    """
    if not donors:
        return []
    body_densities = compute_density(np.array([donor.body_occupancy for donor in donors]))
    warps, dissimilarities = align_grids(
        compute_density(host.body.occupancy), body_densities, settings.alignment_stiffness
    )
    style_distances = np.abs([donor.style_features - host.body.style_features for donor in donors]).sum(1)
    costs = (
        settings.dissimilarity_cost * dissimilarities
        + settings.style_cost * style_distances
        + [donor.base_cost for donor in donors]
    )
    fits = []
    for row in np.argsort(costs)[:count]:
        warp = functools.partial(map_to_host, donors[row].body_box, host.body.box, warps[row])
        if fit := _fit_donor(host, donors[row], warp, settings, corrections):
            fits.append(fit._replace(cost=fit.cost + costs[row]))
    return sorted(fits, key=lambda fit: fit.cost)


def map_to_host(source: Box, target: Box, positions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (..., 3) `points` from a donor's box to the host's, through the (3, N) `positions` from
    `align_grids`.

    Offsets beyond the donor's box are scaled uniformly.
    """
    cells = source.to_cells(points)
    clamped_cells = cells.clip(GRID_MARGIN, GRID_SIZE - GRID_MARGIN - 1)
    host_cells = np.stack(
        [np.interp(clamped_cells[..., axis], positions[axis], np.arange(GRID_SIZE)) for axis in range(3)],
        axis=-1,
    )
    return target.from_cells(host_cells) + (points - source.from_cells(clamped_cells)) * compute_scale(
        source, target
    )


def compute_scale(source: Box, target: Box) -> float:
    """Return the uniform scale from one body to another: the median ratio of their boxes' sides."""
    return float(np.median(target.size / source.size))


def _fit_donor(
    host: Host, donor: Donor, warp: PointMap, settings: Settings, corrections: Corrections
) -> Fit | None:
    """Place each member on the host, and score its gaps, collisions and distortion.

    Of a mirrored pair, one member is placed and reflected. `warp` maps donor to host. Return None if no
    member is placed.
    """
    meshes = []
    joints = []
    gaps = []
    costs = []
    for member in donor.members:
        low = member.vertices.min(0)
        high = member.vertices.max(0)
        centered_axes = tuple(
            axis for axis in host.axes if abs(low[axis] + high[axis]) < (high[axis] - low[axis]) / 2
        )
        mirrored_axes = tuple(axis for axis in host.axes if axis not in centered_axes)
        if any(low[axis] + high[axis] < 0 for axis in mirrored_axes):
            continue
        scale = compute_scale(donor.body_box, host.body.box)
        fit = fit_member(host, member, warp, scale, centered_axes, settings, corrections)
        gaps.append((fit.gap, fit.mean_gap))
        costs.append(fit.error)
        for signs in list_reflections(mirrored_axes):
            # An odd number of reflections reverses the faces' winding.
            meshes.append(
                Shape(fit.transform(member.vertices) * signs, member.faces[:, :: int(signs.prod())])
            )
            joints.append(np.full(len(member.faces), fit.host_sample))
    if not meshes:
        return None
    gap, mean_gap = np.max(gaps, axis=0)
    cost = np.mean(costs) + GAP_COST * (gap + mean_gap) / settings.max_joint_gap
    return Fit(
        donor.name, join_shapes(meshes), np.concatenate(joints), gap, float(np.mean(costs)), float(cost)
    )


def fit_member(
    host: Host,
    member: Member,
    warp: PointMap,
    scale: float,
    centered_axes: tuple[int, ...],
    settings: Settings,
    corrections: Corrections,
    min_stretch_size: float = 0.0,
) -> MemberFit:
    """Place one member, and measure the result. The arguments are those of `_solve_placement`."""
    transform, distortion = _solve_placement(
        host, member, warp, scale, centered_axes, settings, corrections, min_stretch_size
    )
    handles = transform(member.handles)
    distances, nearest_indices = host.body.tree.query(handles)
    gaps = distances / host.body.contact_distance
    joint_gaps = [
        np.quantile(gaps[member.joint_labels == joint], JOINT_GAP_QUANTILE)
        for joint in np.unique(member.joint_labels)
    ]
    # A member on the floor needs only one closed joint.
    gap = min(joint_gaps) if member.is_on_floor else max(joint_gaps)

    probes = transform(member.probes)
    clearances = host.body.tree.query(probes, distance_upper_bound=settings.max_clearance)[0]
    clearances = clearances.clip(0, settings.max_clearance) * ~host.body.contains(probes)
    is_near = member.clearances < settings.max_clearance
    # Less clearance than on the donor's body is a collision, and more is a gap.
    misfit = np.where(is_near & (clearances == 0), 0, np.abs(clearances - member.clearances)).mean()
    error = 2 * misfit / settings.max_clearance + settings.distortion_cost * distortion
    return MemberFit(
        transform,
        int(nearest_indices[handles[:, 1].argmin()]),
        float(gap),
        float(gaps.mean()),
        float(error),
        distortion,
    )


def _solve_placement(
    host: Host,
    member: Member,
    warp: PointMap,
    scale: float,
    centered_axes: tuple[int, ...],
    settings: Settings,
    corrections: Corrections,
    min_stretch_size: float,
) -> tuple[PointMap, float]:
    """Fit a member's translation, stretch and two shears per axis, by ridge regression inside ICP.

    Args:
        host: the shape to fit to.
        member: what to place.
        warp: the initial map from the donor's body to the host.
        scale: the uniform scale from donor to host.
        centered_axes: the mirror axes whose plane the member straddles. It stays symmetric along them.
        settings: the weights.
        corrections: the user's height, thickness and shift.
        min_stretch_size: along a side that is shorter than this, the penalty is on the relative stretch, so
            that the member keeps its thickness.

    Returns:
        The map of (N, 3) points, and its distortion: a weighted sum of squared log stretches and shears.
    """
    box = Box.from_points(member.vertices)
    tree = host.body.tree
    points = host.body.points
    # Translate each handle by ICP, so that the donor's body around it matches the host.
    user_shift = np.multiply(corrections.shift, host.body.box.size) * ~np.isin(range(3), centered_axes)
    context = warp(member.context) + user_shift
    handle_offsets = np.zeros_like(member.handles)
    for _ in range(ICP_ITERATION_COUNT):
        shifted_context = context + handle_offsets[:, None]
        handle_offsets += (points[tree.query(shifted_context, eps=0.2)[1]] - shifted_context).mean(1)
    targets = warp(member.handles) + user_shift + handle_offsets

    # The two corners of the member's box are additional, weakly weighted constraints.
    box_corners = np.array([box.low, box.low + box.size])
    anchors = warp(box_corners) + user_shift + handle_offsets.mean(0)
    weights = np.full((len(targets) + 2, 3), 1 / len(targets))
    weights[-2:] = settings.anchor_weight
    # What rises above the joints keeps its height, since closest points would only ever lower it.
    if (rise := box_corners[1, 1] - member.handles[:, 1].max()) > settings.max_clearance / 2:
        anchors[1, 1] = max(anchors[1, 1], targets[:, 1].max() + scale * rise)
        weights[-1, 1] = 0.5
    if corrections.height != 1:
        base = targets[:, 1].min()
        weights[-2:, 1] = 1
        anchors[:, 1], targets[:, 1] = (
            base + corrections.height * (p[:, 1] - base) for p in (anchors, targets)
        )
    if member.is_on_floor:
        anchors[0, 1] = host.floor
        weights[-2, 1] = FLOOR_ANCHOR_WEIGHT
    sources = np.r_[member.handles, box_corners]
    uniform_scale = scale * corrections.thickness
    ridge_penalties = np.tile(np.diag(RIDGE_PENALTIES), (3, 1, 1))
    ridge_penalties[:, 1, 1] *= np.maximum(min_stretch_size / box.size, 1) ** 2
    # (3, 4): along a centred axis, the translation and every shear that involves it stay zero.
    is_free_parameter = np.array(
        [
            [
                axis not in centered_axes,
                True,
                *(not {axis, (axis + k) % 3} & set(centered_axes) for k in (1, 2)),
            ]
            for axis in range(3)
        ]
    )

    def build_design_matrix(query_points: np.ndarray, profile: np.ndarray) -> np.ndarray:
        """Return the (3, points, 4) coefficients of each axis's translation, stretch and shears."""
        fractions = box.to_fractions(query_points)
        stretch_coefficients = [
            np.interp(fractions[:, axis], UNIFORM_PROFILE[axis], profile[axis]) - 0.5 for axis in range(3)
        ]
        columns: list[Any] = [
            np.ones((3, len(query_points))),
            stretch_coefficients,
            *(np.roll((fractions - 0.5) * box.size, -k, axis=1).T for k in (1, 2)),
        ]
        return np.stack(columns, axis=-1) * is_free_parameter[:, None]

    def transform(query_points: np.ndarray) -> np.ndarray:
        return uniform_scale * (query_points - box_corners.mean(0)) + np.einsum(
            "apk,ak->pa", build_design_matrix(query_points, profile), solution
        )

    # Along a centred axis, the profile is made symmetric.
    profile = np.where(
        np.isin(range(3), centered_axes)[:, None],
        (member.stretch_profile + 1 - member.stretch_profile[:, ::-1]) / 2,
        member.stretch_profile,
    )
    for _ in range(ICP_ITERATION_COUNT):
        # Solve the weighted normal equations of each axis, and then update the handles' closest points.
        design_matrix = build_design_matrix(sources, profile)
        residuals = np.r_[targets, anchors] - uniform_scale * (sources - box_corners.mean(0))
        weighted_design = design_matrix.swapaxes(1, 2) * weights.T[:, None]
        solution = np.linalg.solve(
            weighted_design @ design_matrix + ridge_penalties, weighted_design @ residuals.T[..., None]
        )[..., 0]
        # Where the profile would compress one slice too far, the member shrinks uniformly instead.
        is_folding = (
            solution[:, 1] * np.diff(profile).max(1) * SLICE_COUNT
            < -MAX_SLICE_COMPRESSION * uniform_scale * box.size
        )
        profile = np.where(is_folding[:, None], UNIFORM_PROFILE, profile)
        targets = (
            points[tree.query(transform(member.handles))[1]]
            + HANDLE_EMBEDDING_FRACTION * MIN_CONTACT_DISTANCE * member.inward_directions
        )
    stretches = np.log((1 + solution[:, 1] / (uniform_scale * box.size)).clip(0.01))
    return transform, float(
        np.square(stretches).sum() + SHEAR_DISTORTION_WEIGHT * np.square(solution[:, 2:]).sum()
    )
