"""Fitting an example's part to a host without changing its topology, and checking the fit."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.depth_maps import DenseSamples
from ustnet_jax.editing.donors import Donor
from ustnet_jax.editing.edit import Check, Corrections
from ustnet_jax.editing.examples import (
    MAX_MIRROR_ERROR,
    MIN_FREE_CLEARANCE,
    ExampleMember,
    PartExample,
    is_symmetric,
)
from ustnet_jax.editing.fitting import Fit, Host, PointMap, compute_scale, fit_donors, fit_member, map_to_host
from ustnet_jax.editing.joint_fitting import (
    Placement,
    StretchModel,
    solve_placements,
)
from ustnet_jax.editing.joints import find_sites
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import Surface, list_reflections
from ustnet_jax.editing.voxels import GRID_MARGIN, GRID_SIZE, Box, align_grids, compute_density
from ustnet_jax.geometry.shape import Shape

END_CORRECTION_EXPONENT = 3  # How quickly the correction of a warp's end fades towards its middle.
COMPARED_PLACEMENT_COUNT = 12
MIN_STRETCH_SIZE = 0.8  # A member with a broad contact resists stretching along a shorter side.
COLLISION_DISTANCE = 0.012
COLLISION_COST = 6.0  # In the unit of a site's cost, if all probes collide.
COMPARED_SAMPLE_COUNT = 6000
MAX_CONGRUENT_BOX_ERROR = 1e-3
MAX_CONGRUENT_DISTANCE = 1.5  # In units of the samples' spacing.
EXTRA_SURFACE_DISTANCE = 0.12  # From the example's body, after the warp.
OBSTRUCTION_DISTANCE = 0.12  # From such a surface of the host to the part's expected position.
# The limits of the checks.
MAX_JOINT_RESIDUAL = 0.02
MAX_STRETCH_FACTOR = 2.5
MAX_SHEAR = 0.4
MAX_CONTACT_DISTORTION = 1.2  # Of a member with a broad contact, as in `MemberFit.distortion`.
MAX_COLLIDING_FRACTION = 0.15
MAX_DISPLACEMENT = 0.35
MAX_CONTACT_DISPLACEMENT = 0.2  # The mean over a broad contact.
MAX_OBSTRUCTED_FRACTION = 0.09
MIN_DOMINANT_FRACTION = 0.7  # Of the handles. Beside such a contact, the others need not close.
MIN_CONTACT_FRACTION = 0.2  # Of the area of a broad contact on the example.
FAULT_MESSAGES = {
    "vacant": "the shape has something where the part belongs, which --replace can remove by its name",
    "joints": "the shape has no surface for one of the part's joints",
    "position": "the part would be far from where it is on the example",
    "undistorted": "the part would be distorted too much to reach its joints",
    "clear": "the part would intersect the shape",
}


class _MemberFit(NamedTuple):
    """A member's map to the host, the host's sample that it joins, its cost, and the checks that it fails."""

    transform: PointMap
    host_sample: int
    cost: float
    failed_checks: frozenset[str]


def fit_parts(
    host: Host, parts: Sequence[Donor | PartExample], count: int, settings: Settings, corrections: Corrections
) -> list[Fit]:
    """Fit each example among `parts`, and then its donors as `fit_donors` does with the same arguments."""
    fits = [fit_example(host, part, settings, corrections) for part in parts if isinstance(part, PartExample)]
    donors = [part for part in parts if isinstance(part, Donor)]
    return fits + fit_donors(host, donors, count, settings, corrections)


def fit_example(host: Host, example: PartExample, settings: Settings, corrections: Corrections) -> Fit:
    """Fit an example's part to a host that is upright in the same way.

    The two bodies are aligned by dynamic time warping, which gives each joint an expected position. On a
    symmetric host the fit is symmetric, unless only an asymmetric one passes the checks. A host that is
    congruent with the example's body gets the part exactly as it was modelled.

    Args:
        host: The shape to fit to. Its `axes` are not used.
        example: The part.
        settings: The editor's settings.
        corrections: The user's height, thickness and shift.

    Returns:
        The best fit, with its checks. Its `part` has the faces of `example.copied_part`.
    """
    is_adjusted = (corrections.height, corrections.thickness, *corrections.shift) != (1, 1, 0, 0, 0)
    if not is_adjusted and (transform := _find_congruence(example.body, host.body)):
        vertices = transform(example.vertices)
        handles = transform(np.concatenate([member.contacts.handles for member in example.members]))
        host_samples = np.full(len(vertices), host.body.tree.query(handles[handles[:, 1].argmin()])[1])
        return _build_fit(example, vertices, host_samples, 0.0, frozenset())

    fitter = _Fitter(host, example, settings, corrections)
    axes = tuple(axis for axis in example.mirror_axes if is_symmetric(host.body, axis))
    fit = fitter.fit_part(axes)
    if axes and not all(check.passed for check in fit.checks):
        asymmetric_fit = fitter.fit_part(())
        if all(check.passed for check in asymmetric_fit.checks):
            return asymmetric_fit
    return fit


def _find_congruence(source: Surface, target: Surface) -> PointMap | None:
    """Return the uniform scaling and translation that maps `source` onto `target`, if there is one."""
    source_box, target_box = (Box.from_points(example.shape.vertices) for example in (source, target))
    scale = compute_scale(source_box, target_box)
    if np.abs(scale * source_box.size - target_box.size).max() > MAX_CONGRUENT_BOX_ERROR:
        return None
    offset = target_box.low - scale * source_box.low
    forward = target.tree.query(scale * source.points[:COMPARED_SAMPLE_COUNT] + offset)[0] / target.spacing
    backward = source.tree.query((target.points[:COMPARED_SAMPLE_COUNT] - offset) / scale)[0] / source.spacing
    if np.quantile(np.r_[forward, backward], 0.998) > MAX_CONGRUENT_DISTANCE:
        return None
    return lambda points: scale * points + offset


def _build_fit(
    example: PartExample,
    vertices: np.ndarray,
    host_samples: np.ndarray,
    cost: float,
    failed_checks: frozenset[str],
) -> Fit:
    """Wrap the part's fitted `vertices`, (V, 3), which join the host's samples `host_samples`, (V,)."""
    faces = example.copied_part.shape.faces
    return Fit(
        example.name,
        Shape(vertices, faces),
        host_samples[faces[:, 0]],
        gap=0.0,
        error=0.0,
        cost=cost,
        copied_part=example.copied_part,
        checks=tuple(Check(name, name not in failed_checks, fault) for name, fault in FAULT_MESSAGES.items()),
    )


class _Fitter:
    """Fits the members of one example to one host."""

    def __init__(
        self, host: Host, example: PartExample, settings: Settings, corrections: Corrections
    ) -> None:
        self._host = host
        self._example = example
        self._settings = settings
        self._corrections = corrections
        self._samples = DenseSamples.from_surface(host.body)
        self._scale = compute_scale(example.body.box, host.body.box)
        densities = compute_density(np.array([host.body.occupancy, example.body.occupancy]))
        warps = align_grids(densities[0], densities[1:], settings.alignment_stiffness)[0]
        self._warp = functools.partial(map_to_host, example.body.box, host.body.box, _pin_warp_ends(warps[0]))

    def fit_part(self, mirror_axes: tuple[int, ...]) -> Fit:
        """Fit every member. One that mirrors another along `mirror_axes` gets the mirrored map."""
        example = self._example
        vertices = example.vertices.copy()
        host_samples = np.zeros(len(vertices), int)
        fits: dict[int, _MemberFit] = {}
        for index, member in enumerate(example.members):
            original_index, signs = _find_mirror_original(example.members, index, mirror_axes)
            if original_index not in fits:
                fits[original_index] = self._fit_member(example.members[original_index], mirror_axes)
            fit = fits[original_index]
            rows = member.vertex_indices
            vertices[rows] = fit.transform(example.vertices[rows] * signs) * signs
            host_samples[rows] = self._host.body.tree.query(self._host.body.points[fit.host_sample] * signs)[
                1
            ]
        failed_checks = frozenset().union(*(fit.failed_checks for fit in fits.values()))
        failed_checks |= _list_failures(vacant=self._obstructed_fraction <= MAX_OBSTRUCTED_FRACTION)
        return _build_fit(
            example, vertices, host_samples, sum(fit.cost for fit in fits.values()), failed_checks
        )

    @functools.cached_property
    def _obstructed_fraction(self) -> float:
        """The fraction of the part's expected position that is near surface which the example lacks."""
        probes = self._warp(np.concatenate([member.free_probes for member in self._example.members]))
        warped_body = KDTree(self._warp(self._example.body.points[:COMPARED_SAMPLE_COUNT]))

        def select_distant(points: np.ndarray) -> np.ndarray:
            return points[np.isinf(warped_body.query(points, distance_upper_bound=EXTRA_SURFACE_DISTANCE)[0])]

        extra_points = select_distant(self._host.body.points[:COMPARED_SAMPLE_COUNT])
        distances = KDTree(extra_points).query(select_distant(probes))[0]
        return np.count_nonzero(distances < OBSTRUCTION_DISTANCE) / max(len(probes), 1)

    def _fit_member(self, member: ExampleMember, mirror_axes: tuple[int, ...]) -> _MemberFit:
        center = member.box.low + member.box.size / 2
        centered_axes = tuple(axis for axis in mirror_axes if abs(center[axis]) < member.box.size[axis] / 4)
        if member.joints and (fit := self._fit_joints(member, mirror_axes, centered_axes)):
            return fit
        fit = self._fit_contacts(member, centered_axes)
        return fit._replace(failed_checks=fit.failed_checks | {"joints"}) if member.joints else fit

    def _fit_contacts(self, member: ExampleMember, centered_axes: tuple[int, ...]) -> _MemberFit:
        """Fit a member by ICP, as a donor's is."""
        settings = self._settings
        fit = fit_member(
            self._host,
            member.contacts,
            self._warp,
            self._scale,
            centered_axes,
            settings,
            self._corrections,
            MIN_STRETCH_SIZE,
        )
        body = self._host.body
        contacts = member.contacts
        touching_counts = [
            np.count_nonzero(distances < body.contact_distance + contacts.clearances.min())
            for distances in (body.tree.query(fit.transform(contacts.probes))[0], contacts.clearances)
        ]
        displacement = (fit.transform(contacts.handles) - self._warp(contacts.handles)).mean(axis=0)
        has_one_contact = np.bincount(contacts.joint_labels).max() >= MIN_DOMINANT_FRACTION * len(
            contacts.handles
        )
        is_touching = has_one_contact and touching_counts[0] >= MIN_CONTACT_FRACTION * touching_counts[1]
        failed_checks = _list_failures(
            joints=is_touching or fit.gap <= settings.max_joint_gap,
            position=np.linalg.norm(displacement) <= MAX_CONTACT_DISPLACEMENT,
            undistorted=fit.distortion <= MAX_CONTACT_DISTORTION,
            clear=self._measure_collisions(member, fit.transform) <= MAX_COLLIDING_FRACTION,
        )
        return _MemberFit(fit.transform, fit.host_sample, fit.error, failed_checks)

    def _fit_joints(
        self, member: ExampleMember, mirror_axes: tuple[int, ...], centered_axes: tuple[int, ...]
    ) -> _MemberFit | None:
        """Fit a member by its compact joints. Return None if one of them has no site."""
        host = self._host
        corrections = self._corrections
        scale = self._scale * corrections.thickness
        # Of the joints that mirror each other within the member, one stands for all.
        joints = [
            joint
            for joint in member.joints
            if all(joint.tip[axis] > -np.abs(joint.rays[:, :2]).max() for axis in centered_axes)
        ] or member.joints
        tips = np.array([joint.tip for joint in joints])
        expected_tips = self._warp(tips)
        expected_tips += np.multiply(corrections.shift, host.body.box.size) * ~np.isin(
            range(3), centered_axes
        )
        base_height = expected_tips[:, 1].min()
        expected_tips[:, 1] = base_height + corrections.height * (expected_tips[:, 1] - base_height)
        reflections = list_reflections(mirror_axes)
        sites = [
            find_sites(joint, self._samples, tip, scale, reflections)
            for joint, tip in zip(joints, expected_tips, strict=True)
        ]
        if not all(len(joint_sites.costs) for joint_sites in sites):
            return None

        def check_placement(placement: Placement) -> _MemberFit:
            selected_sites = zip(sites, placement.site_indices, strict=True)
            site_tips = np.array([joint_sites.tips[index] for joint_sites, index in selected_sites])
            colliding_fraction = self._measure_collisions(member, placement.transform)
            stretches = 1 + placement.parameters[:, 1]
            failed_checks = _list_failures(
                joints=np.abs(placement.transform(tips) - site_tips).max() <= MAX_JOINT_RESIDUAL,
                position=np.linalg.norm(site_tips - expected_tips, axis=1).max() <= MAX_DISPLACEMENT,
                undistorted=stretches.min() >= 1 / MAX_STRETCH_FACTOR
                and stretches.max() <= MAX_STRETCH_FACTOR
                and np.abs(placement.parameters[:, 2:]).max() <= MAX_SHEAR,
                clear=colliding_fraction <= MAX_COLLIDING_FRACTION,
            )
            host_sample = int(host.body.tree.query(site_tips[site_tips[:, 1].argmin()])[1])
            cost = placement.cost + COLLISION_COST * colliding_fraction
            return _MemberFit(placement.transform, host_sample, cost, failed_checks)

        model = StretchModel(member.box, member.stretch_profile, scale, centered_axes)
        placements = solve_placements(model, tips, expected_tips, sites, self._find_floor(member))
        fits = map(check_placement, placements[:COMPARED_PLACEMENT_COUNT])
        return min(fits, key=lambda fit: (bool(fit.failed_checks), fit.cost))

    def _find_floor(self, member: ExampleMember) -> float | None:
        """Return the y that a member stands on, or None if it does not, or if it sets the floor itself."""
        if not member.contacts.is_on_floor:
            return None
        body = self._host.body
        carries_example = member.box.low[1] < self._example.body.box.low[1] - body.contact_distance
        has_lost_base = self._host.floor < body.box.low[1] - body.contact_distance
        return self._host.floor if has_lost_base or not carries_example else None

    def _measure_collisions(self, member: ExampleMember, transform: PointMap) -> float:
        """Return the fraction of the member's free probes that touch the host or lie inside it."""
        if not len(member.free_probes):
            return 0.0
        body = self._host.body
        probes = transform(member.free_probes)
        distances = body.tree.query(probes, distance_upper_bound=self._settings.max_clearance)[0]
        # A voxel beside the surface counts as occupied, so only a distant probe is surely inside.
        is_inside = body.contains(probes) & (distances > MIN_FREE_CLEARANCE)
        return float(np.mean(is_inside | (distances < COLLISION_DISTANCE)))


def _pin_warp_ends(warp: np.ndarray) -> np.ndarray:
    """Adjust a (3, N) warp of `align_grids`, which may omit an end, so that the two boxes coincide."""
    first = GRID_MARGIN
    last_cell = GRID_SIZE - GRID_MARGIN - 1
    fractions = ((np.arange(GRID_SIZE) - first) / (last_cell - first)).clip(0, 1)
    first_correction = (first - warp[:, [first]]) * (1 - fractions) ** END_CORRECTION_EXPONENT
    last_correction = (last_cell - warp[:, [last_cell]]) * fractions**END_CORRECTION_EXPONENT
    return np.maximum.accumulate(warp + first_correction + last_correction, axis=1)


def _list_failures(**passed: object) -> frozenset[str]:
    return frozenset(name for name, value in passed.items() if not value)


def _find_mirror_original(
    members: Sequence[ExampleMember], index: int, mirror_axes: tuple[int, ...]
) -> tuple[int, np.ndarray]:
    """Return the first member that is member `index` or mirrors it, and the reflection's signs, (3,)."""
    box = members[index].box
    for other_index, other_member in enumerate(members[:index]):
        for signs in list_reflections(mirror_axes)[1:]:
            center_error = (box.low + box.size / 2) * signs - (
                other_member.box.low + other_member.box.size / 2
            )
            if np.abs([center_error, box.size - other_member.box.size]).max() < MAX_MIRROR_ERROR:
                return other_index, signs
    return index, np.ones(3)
