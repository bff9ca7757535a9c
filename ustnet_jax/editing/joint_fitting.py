"""Placing a member by its compact joints: each gets a site on the host, and the member stretches to suit.

The member's map is linear in its parameters, so the cost of distorting it to reach a set of sites is a
quadratic form. That cost plus the sites' own is minimised by coordinate descent from several starts.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.fitting import PointMap
from ustnet_jax.editing.joints import Sites
from ustnet_jax.editing.voxels import Box

SLICE_COUNT = 32
MIN_SLICE_STIFFNESS = 0.02
MIN_SLICE_LENGTH_FRACTION = 0.35  # No slice shrinks further, unless the whole member does.
# Costs, in the unit of a site's. Each multiplies a square.
STRETCH_COST = 1.5  # Of the relative change in length.
TILT_COST = 30.0  # Of a shear that involves the vertical axis, which makes a post lean or a rail slope.
YAW_COST = 6.0  # Of a horizontal shear.
RESIDUAL_COST = 1e4  # Of a joint's distance from its site.
DISPLACEMENT_COST = 16.0  # Of a site's distance from where the joint is expected.
FIXED_PARAMETER_COST = 1e12
START_COUNT = 12  # For each joint.
START_SEPARATION = 0.025
SWEEP_COUNT = 3


def compute_stretch_profile(box: Box, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Distribute a stretch over the slices in which a surface slides into itself (Kraevoy et al., 2008).

    Args:
        box: The member's bounding box.
        points: (N, 3) uniform samples of it.
        normals: Their unit normals, (N, 3).

    Returns:
        (3, SLICE_COUNT + 1): for each axis, the fraction of a stretch that lies before each slice.
    """
    slices = (box.to_fractions(points) * SLICE_COUNT).astype(int).clip(0, SLICE_COUNT - 1)
    profiles = []
    for indices, components in zip(slices.T, normals.T, strict=True):
        counts = np.bincount(indices, minlength=SLICE_COUNT).clip(1)
        stiffness = MIN_SLICE_STIFFNESS + np.bincount(indices, components**2, SLICE_COUNT) / counts
        profiles.append(np.r_[0, np.cumsum(1 / stiffness)] / (1 / stiffness).sum())
    return np.array(profiles)


class StretchModel(NamedTuple):
    """A member's uniform scaling, followed by a translation, a stretch and two shears along each axis.

    The parameters are a (3, 4) array. A stretch is relative to the scaled size.

    Attributes:
        box: The member's bounding box on the example.
        profile: The result of `compute_stretch_profile`.
        scale: The uniform scale.
        centered_axes: The mirror axes whose plane the member straddles. It stays symmetric along them.
    """

    box: Box
    profile: np.ndarray
    scale: float
    centered_axes: tuple[int, ...]

    def build_design_matrix(self, points: np.ndarray) -> np.ndarray:
        """Return the (3, N, 4) derivatives of the mapped `points`, (N, 3), by each axis's parameters."""
        fractions = self.box.to_fractions(points)
        size = self.scale * self.box.size
        offsets = (fractions - 0.5) * size
        knots = np.linspace(0, 1, SLICE_COUNT + 1)
        matrices = []
        for axis, profile in enumerate(self.profile):
            if axis in self.centered_axes:
                profile = (profile + 1 - profile[::-1]) / 2
            stretches = size[axis] * (np.interp(fractions[:, axis], knots, profile) - 0.5)
            shears = offsets[:, [(axis + 1) % 3, (axis + 2) % 3]]
            matrices.append(np.c_[np.ones(len(points)), stretches, shears])
        return np.array(matrices)

    def build_penalties(self) -> np.ndarray:
        """Return the cost of each squared parameter, (3, 4)."""
        penalties = np.empty((3, 4))
        for axis in range(3):
            penalties[axis, :2] = FIXED_PARAMETER_COST if axis in self.centered_axes else 1e-6, STRETCH_COST
            for step in (1, 2):
                pair = {axis, (axis + step) % 3}
                cost = TILT_COST if 1 in pair else YAW_COST
                penalties[axis, 1 + step] = FIXED_PARAMETER_COST if pair & set(self.centered_axes) else cost
        return penalties

    def map_points(self, parameters: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Map `points`, (N, 3), from the example to the host."""
        return self.scale * points + np.einsum("anp,ap->na", self.build_design_matrix(points), parameters)

    def limit_shrinking(self, stretches: np.ndarray) -> "StretchModel":
        """Blend the profiles with a uniform one, so that no slice collapses under `stretches`, (3,)."""
        peaks = np.diff(self.profile).max(axis=1) * SLICE_COUNT
        max_peaks = (1 - MIN_SLICE_LENGTH_FRACTION) / np.maximum(-stretches, 1e-9)
        weights = ((max_peaks - 1) / np.maximum(peaks - 1, 1e-9)).clip(0, 1)[:, None]
        uniform_profile = np.linspace(0, 1, SLICE_COUNT + 1)
        return self._replace(profile=weights * self.profile + (1 - weights) * uniform_profile)


class Placement(NamedTuple):
    """A member on a host.

    Attributes:
        transform: The map of (N, 3) points from the example to the host.
        parameters: Its (3, 4) parameters, as in `StretchModel`.
        site_indices: The index of each joint's site.
        cost: The cost of the sites and of the distortion.
    """

    transform: PointMap
    parameters: np.ndarray
    site_indices: tuple[int, ...]
    cost: float


class _LeastSquares:
    """Ridge regression of a model's parameters on the targets of `points`, (J, 3).

    `is_constrained`, (J, 3), masks the coordinates that have a target.
    """

    def __init__(self, model: StretchModel, points: np.ndarray, is_constrained: np.ndarray) -> None:
        self._origins = model.scale * points
        design_matrix = model.build_design_matrix(points)
        weights = RESIDUAL_COST * is_constrained.T[:, :, None] * np.eye(len(points))
        weighted_design = design_matrix.swapaxes(1, 2) @ weights
        normal_matrices = weighted_design @ design_matrix + model.build_penalties()[:, :, None] * np.eye(4)
        self._solver = np.linalg.solve(normal_matrices, weighted_design)
        self._cost_matrices = weights - weighted_design.swapaxes(1, 2) @ self._solver

    def solve_parameters(self, targets: np.ndarray) -> np.ndarray:
        """Return the (3, 4) parameters for `targets`, (J, 3)."""
        return np.einsum("apj,ja->ap", self._solver, targets - self._origins)

    def compute_cost(self, targets: np.ndarray) -> float:
        """Return the least cost of the parameters and residuals for `targets`, (J, 3)."""
        offsets = targets - self._origins
        return float(np.einsum("ia,aij,ja->", offsets, self._cost_matrices, offsets))

    def compute_cost_changes(self, targets: np.ndarray, row: int, alternatives: np.ndarray) -> np.ndarray:
        """Return how the cost changes, (N,), if `targets[row]` becomes each of `alternatives`, (N, 3)."""
        gradient = 2 * np.einsum("aj,ja->a", self._cost_matrices[:, row], targets - self._origins)
        steps = alternatives - targets[row]
        return steps @ gradient + steps**2 @ self._cost_matrices[:, row, row]


def solve_placements(
    model: StretchModel,
    tips: np.ndarray,
    expected_tips: np.ndarray,
    sites: Sequence[Sites],
    floor: float | None,
) -> list[Placement]:
    """Find locally optimal placements of a member.

    Args:
        model: The member's deformations.
        tips: Its joints' tips on the example, (J, 3).
        expected_tips: Where the alignment of the two bodies puts them on the host, (J, 3).
        sites: At least one site for each joint.
        floor: The y that the member's lowest point must reach, if any.

    Returns:
        At least one placement, by ascending cost.
    """
    site_costs = [
        joint_sites.costs + DISPLACEMENT_COST * np.square(joint_sites.tips - expected).sum(axis=1)
        for joint_sites, expected in zip(sites, expected_tips, strict=True)
    ]
    points = tips
    is_constrained = np.ones(tips.shape, bool)
    if floor is not None:
        points = np.r_[tips, [model.box.low + model.box.size * [0.5, 0, 0.5]]]
        is_constrained = np.r_[is_constrained, [[False, True, False]]]

    def gather_targets(indices: Sequence[int]) -> np.ndarray:
        targets = [joint_sites.tips[index] for joint_sites, index in zip(sites, indices, strict=True)]
        return np.array(targets if floor is None else [*targets, [0, floor, 0]])

    regression = _LeastSquares(model, points, is_constrained)
    solutions = set()
    for indices in _list_starts(model.scale * tips, sites, site_costs):
        for _ in range(SWEEP_COUNT):
            for row, costs in enumerate(site_costs):
                changes = regression.compute_cost_changes(gather_targets(indices), row, sites[row].tips)
                indices[row] = int((costs + changes).argmin())
        solutions.add(tuple(indices))

    placements = []
    for solution in sorted(solutions):
        targets = gather_targets(solution)
        limited_model = model.limit_shrinking(regression.solve_parameters(targets)[:, 1])
        parameters = _LeastSquares(limited_model, points, is_constrained).solve_parameters(targets)
        cost = regression.compute_cost(targets)
        cost += sum(costs[index] for costs, index in zip(site_costs, solution, strict=True))
        placements.append(
            Placement(functools.partial(limited_model.map_points, parameters), parameters, solution, cost)
        )
    return sorted(placements, key=lambda placement: placement.cost)


def _list_starts(
    scaled_tips: np.ndarray, sites: Sequence[Sites], site_costs: Sequence[np.ndarray]
) -> list[list[int]]:
    """Return site indices for all joints: one has a cheap site, and the others follow it almost rigidly."""
    starts = []
    for row, (anchor_sites, anchor_costs) in enumerate(zip(sites, site_costs, strict=True)):
        remaining_costs = anchor_costs.copy()
        for _ in range(START_COUNT):
            index = int(remaining_costs.argmin())
            rigid_tips = scaled_tips + anchor_sites.tips[index] - scaled_tips[row]
            start = [
                int((costs + DISPLACEMENT_COST * np.square(joint_sites.tips - tip).sum(axis=1)).argmin())
                for joint_sites, costs, tip in zip(sites, site_costs, rigid_tips, strict=True)
            ]
            starts.append([*start[:row], index, *start[row + 1 :]])
            remaining_costs[
                np.linalg.norm(anchor_sites.tips - anchor_sites.tips[index], axis=1) < START_SEPARATION
            ] = np.inf
    return starts
