"""Finding and trimming the members that led to a removed part and now end in mid-air."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.regions import is_inside
from ustnet_jax.editing.surface import Surface, cluster_points
from ustnet_jax.geometry.clipping import subtract_convex_region
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.proximity import compute_bounding_ball, compute_nearest_distances

# Lengths are in normalised units, in which a shape's diagonal is 2.
MAX_MEMBER_RADIUS = 0.075
END_RADIUS = 0.13  # Within this distance of a free end, nothing adjoins its member.
MIN_CENTROID_OFFSET = 0.04  # from the end. In the middle of a member it is 0.
MIN_MEMBER_FRACTION = 0.96  # of the samples within `END_RADIUS`
MIN_SAMPLE_COUNT = 12
MAX_TRIMMED_LENGTH = 0.35  # from the part to a junction
JUNCTION_MARGIN = 0.02  # around a member. A surface just outside this margin is a junction.
JUNCTION_SAMPLE_COUNT = 4
MIN_JUNCTION_HEIGHT = 0.27  # as a fraction of the shape's. A member that leads lower down is a leg.
TRIM_ROUND_COUNT = 3  # A bent member takes one for each straight section.


class FreeEnd(NamedTuple):
    """The (3,) `tip` of a member, the unit (3,) `direction` from there along it, and its `radius`."""

    tip: np.ndarray
    direction: np.ndarray
    radius: float

    def compute_cylindrical_coordinates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) depths of (N, 3) `points` along the member, and their distances from its axis."""
        offsets = points - self.tip
        return offsets @ self.direction, np.linalg.norm(np.cross(offsets, self.direction), axis=1)


def find_free_ends(source: Surface, division: Division, result: Surface) -> list[FreeEnd]:
    """Find the ends of thin members among the joints of a body with its removed part.

    Args:
        source: The mesh before the edit.
        division: Its body and its removed part.
        result: The body with any added part, which may continue a member.
    """
    body = division.body
    distances = compute_nearest_distances(
        source.points[division.is_removed], body.points, body.contact_distance
    )
    contacts = body.points[distances < np.inf]
    if not len(contacts):
        return []
    joints = cluster_points(contacts, 2 * result.contact_distance)
    ends = []
    for joint in range(joints.max() + 1):
        tip = contacts[joints == joint].mean(0)
        neighbors = _find_attached_points(result, tip)
        if len(neighbors) < MIN_SAMPLE_COUNT:
            continue
        offset = neighbors.mean(0) - tip
        end = FreeEnd(tip, normalize_vectors(offset), 0.0)
        radius = np.quantile(end.compute_cylindrical_coordinates(neighbors)[1], MIN_MEMBER_FRACTION)
        if np.linalg.norm(offset) > MIN_CENTROID_OFFSET and radius < MAX_MEMBER_RADIUS:
            ends.append(end._replace(radius=float(radius)))
    return ends


def _find_attached_points(surface: Surface, tip: np.ndarray) -> np.ndarray:
    """Return the samples near `tip`, (N, 3), that are of its component or touch that."""
    samples = np.array(surface.tree.query_ball_point(tip, END_RADIUS), int)
    points = surface.points[samples]
    if not len(points):
        return points
    components = surface.face_components[surface.source_indices[samples]]
    is_in_component = components == components[np.linalg.norm(points - tip, axis=1).argmin()]
    clusters = cluster_points(points, surface.contact_distance)
    return points[np.isin(clusters, clusters[is_in_component])]


def trim_free_ends(surface: Surface, division: Division) -> Division:
    """Cut each free end of a division's body back to the first junction of its member.

    Args:
        surface: The mesh that `division` divides.
        division: The result of a removal.

    Returns:
        The division with the trimmed lengths in its part.
    """
    part_points = surface.points[division.is_removed]
    for _ in range(TRIM_ROUND_COUNT):
        trims = []
        for end in find_free_ends(surface, division, division.body):
            length = _measure_free_length(division.body, end)
            if length and _is_trimmable(surface, end, length, part_points):
                trims.append((end, length))
        if not trims:
            break
        for end, length in trims:
            division = _trim_member(surface, division, end, length)
    return division


def _is_trimmable(surface: Surface, end: FreeEnd, length: float, part_points: np.ndarray) -> bool:
    """Whether the junction at `length` from `end` is near the (N, 3) `part_points`, and not that of a leg."""
    junction = end.tip + length * end.direction
    is_leg = surface.box.to_fractions(junction)[1] < MIN_JUNCTION_HEIGHT
    return not is_leg and np.linalg.norm(part_points - junction, axis=1).min() < MAX_TRIMMED_LENGTH


def _build_trim_region(end: FreeEnd, length: float) -> np.ndarray:
    """Return the (6, 4) half-spaces of a box around the first `length` of a member."""
    sides = np.linalg.svd(end.direction[None])[2][1:]
    normals = np.r_[sides, -sides, [-end.direction, end.direction]]
    offsets = np.r_[np.full(5, end.radius + JUNCTION_MARGIN), length]
    return np.c_[normals, normals @ end.tip + offsets]


def _measure_free_length(body: Surface, end: FreeEnd) -> float | None:
    """Return the distance along the axis of `end` to the first surface beside its member, if there is one."""
    depths, radii = end.compute_cylindrical_coordinates(body.points)
    margins = (radii - end.radius) / JUNCTION_MARGIN
    is_beside = (margins > 1) & (margins < 3) & (depths > 0) & (depths < MAX_TRIMMED_LENGTH)
    if is_beside.sum() < JUNCTION_SAMPLE_COUNT:
        return None
    return float(np.sort(depths[is_beside])[JUNCTION_SAMPLE_COUNT // 2])


def _trim_member(surface: Surface, division: Division, end: FreeEnd, length: float) -> Division:
    """Move the first `length` of a member from the body to the part."""
    planes = _build_trim_region(end, length)
    is_sample_inside = is_inside(planes, surface.points) & ~division.is_removed
    components = surface.face_components
    is_cut = (surface.average_by_component(is_sample_inside) > 0)[components[division.kept.parents]]
    if not is_cut.any():
        return division
    vertices, outside_triangles, inside_triangles = subtract_convex_region(
        division.vertices, division.kept.select_faces(is_cut), planes, components
    )
    if not len(inside_triangles.faces) or (is_cut.all() and not len(outside_triangles.faces)):
        return division
    return dataclasses.replace(
        division,
        vertices=vertices,
        kept=division.kept.select_faces(~is_cut) + outside_triangles,
        removed=division.removed + inside_triangles,
        is_removed=division.is_removed | is_sample_inside,
        repair_zones=np.vstack(
            [division.repair_zones, compute_bounding_ball(vertices[inside_triangles.faces.ravel()])]
        ),
    )
