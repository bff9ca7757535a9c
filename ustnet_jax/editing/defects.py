"""Locating the defects that are visible in an edited mesh. A `locate_` function returns (N, 3) points."""

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.editing.part_removal import Division
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.proximity import compute_nearest_distances

# Lengths are in normalised units, in which a shape's diagonal is 2.
PROBE_COUNT = 80
# Holes
PROBE_DEPTH = 0.035  # from an open edge, both along its face and away from it
MIN_HOLE_PERIMETER = 0.4
MIN_CAVITY_SIDE_COUNT = 4  # of the six axis directions, that are blocked inside a cavity
# Gaps
CAP_PROBE_COUNT = 500
MAX_GAP_WIDTH = 0.25  # The inner sides of two legs face each other too, but are further apart.
MAX_UPRIGHT_GAP_WIDTH = 0.45
MIN_UPRIGHT_COSINE = 0.8  # between the vertical and the normal of a cap in a leg
MIN_GAP_WIDTH = 0.01
MAX_FACING_COSINE = -0.7
MIN_GAP_AREA = 0.002  # of both its sides
# Parts that show through
MIN_PROTRUSION = 0.003
MAX_PROTRUSION = 0.08
MEMBER_PROBE_DISTANCE = 0.14  # along the body's normal, at which a member must be behind and not in front
MEMBER_RADIUS = 0.05
COLUMN_RADIUS = 1.5  # in units of `Surface.contact_distance`
SURROUND_RADIUS = 0.06
MIN_PROTRUDING_AREA = 0.0006

NO_POINTS = np.empty((0, 3))


def locate_holes(source: Surface, division: Division, result: Surface) -> np.ndarray:
    """Locate the open edges beside the removed part through which the inside of `source` can be seen.

    The cut edge of a single sheet is open too, but has no enclosed space behind it.

    Args:
        source: The mesh before the edit, closed or not.
        division: Its body and its removed part.
        result: The body with any added part.
    """
    body = division.body
    faces, corners = np.nonzero(
        (body.edges.degrees == 1)[body.edges.face_edges] & body.edges.is_distinct[:, None]
    )
    triangles = body.shape.vertices[body.shape.faces[faces[:, None], (corners[:, None] + np.arange(3)) % 3]]
    lengths = np.linalg.norm(triangles[:, 1] - triangles[:, 0], axis=1)
    part_points = source.points[division.is_removed]
    max_distance = 1.5 * source.contact_distance
    lengths *= compute_nearest_distances(part_points, triangles[:, :2].mean(1), max_distance) < np.inf
    if lengths.sum() < MIN_HOLE_PERIMETER:
        return NO_POINTS

    # The probes are evenly spaced along the open edges.
    spacing = lengths.sum() / PROBE_COUNT
    positions = (np.arange(PROBE_COUNT) + 0.5) * spacing
    indices = np.searchsorted(lengths.cumsum(), positions)
    triangles = triangles[indices]
    edge_directions = normalize_vectors(triangles[:, 1] - triangles[:, 0])
    points = triangles[:, 1] - (lengths.cumsum()[indices] - positions)[:, None] * edge_directions
    normals = normalize_vectors(compute_face_normals(triangles))
    inward_directions = np.cross(normals, edge_directions)
    offsets = [
        inward_directions + normals,
        inward_directions - normals,
        -inward_directions + normals,
        -inward_directions - normals,
    ]
    probes = np.reshape(points + PROBE_DEPTH * np.array(offsets), (-1, 3))

    side_counts_before = _count_blocked_directions(source, probes)
    side_counts_after = _count_blocked_directions(result, probes)
    is_opened = (side_counts_before > MIN_CAVITY_SIDE_COUNT) & (side_counts_after < side_counts_before)
    is_on_hole = (is_opened & (side_counts_after >= MIN_CAVITY_SIDE_COUNT)).reshape(len(offsets), -1).any(0)
    return points[is_on_hole] if is_on_hole.sum() * spacing > MIN_HOLE_PERIMETER else NO_POINTS


def _count_blocked_directions(surface: Surface, probes: np.ndarray) -> np.ndarray:
    """Count, for each of (N, 3) `probes`, the axis directions in which a ray would hit `surface`."""
    counts = np.zeros(len(probes), int)
    for axis in range(3):
        tree = KDTree(np.delete(surface.points, axis, axis=1), balanced_tree=False)
        ray_samples = tree.query_ball_point(np.delete(probes, axis, axis=1), surface.contact_distance)
        for index, samples in enumerate(ray_samples):
            offsets = surface.points[samples, axis] - probes[index, axis]
            counts[index] += int((offsets > 0).any()) + int((offsets < 0).any())
    return counts


def locate_gaps(division: Division, result: Surface) -> np.ndarray:
    """Locate the caps that face each other, across a trench or a gap in a member that nothing fills.

    Args:
        division: The body and the removed part.
        result: The body with any added part.
    """
    body = division.body
    samples = np.unique(find_facing_caps(division))
    points = body.points[samples]
    if result is not body and len(points):
        added_points = result.points[result.source_indices >= len(body.shape.faces)]
        points = points[compute_nearest_distances(added_points, points) > MEMBER_RADIUS]
    return points if len(points) * _measure_cap_probe_area(division) > MIN_GAP_AREA else NO_POINTS


def find_facing_caps(division: Division) -> np.ndarray:
    """Return the pairs, (N, 2), of the body's samples on caps that face each other across a gap."""
    body = division.body
    probes = np.flatnonzero(division.kept.is_cap[body.source_indices])[:CAP_PROBE_COUNT]
    points = body.points[probes]
    normals = body.normals[probes]
    first, second = np.nonzero(normals @ normals.T < MAX_FACING_COSINE)
    offsets = points[second] - points[first]
    widths = np.vecdot(offsets, normals[first])
    lateral_distances = np.linalg.norm(np.cross(offsets, normals[first]), axis=1)
    max_widths = np.where(
        np.abs(normals[first, 1]) > MIN_UPRIGHT_COSINE, MAX_UPRIGHT_GAP_WIDTH, MAX_GAP_WIDTH
    )
    is_facing = (widths > MIN_GAP_WIDTH) & (widths < max_widths)
    is_facing &= lateral_distances < 1.5 * np.sqrt(_measure_cap_probe_area(division))
    return probes[np.c_[first, second][is_facing]]


def _measure_cap_probe_area(division: Division) -> float:
    """Return the area that each probe of `find_facing_caps` stands for."""
    body = division.body
    cap_sample_count = division.kept.is_cap[body.source_indices].sum()
    return body.area / len(body.points) * max(1, cap_sample_count / CAP_PROBE_COUNT)


def locate_penetrations(body: Surface, result: Surface) -> np.ndarray:
    """Locate the ends of an added part that pass through the body and show on its top or its sides.

    Such an end is just in front of a surface that surrounds it, with its member behind and nothing in front.

    Args:
        body: A mesh.
        result: `body` followed by the faces of the part.
    """
    part_points = result.points[result.source_indices >= len(body.shape.faces)]
    distances, nearest_indices = body.tree.query(part_points, distance_upper_bound=MAX_PROTRUSION)
    points = part_points[distances < np.inf]
    nearest_indices = nearest_indices[distances < np.inf]
    heights = np.vecdot(points - body.points[nearest_indices], body.normals[nearest_indices])
    normals = body.normals[nearest_indices] * np.sign(heights)[:, None]
    bases = points - np.abs(heights)[:, None] * normals

    part_tree = KDTree(part_points)
    is_end = (np.abs(heights) > MIN_PROTRUSION) & (normals[:, 1] > -0.5)
    is_end &= part_tree.query(bases - MEMBER_PROBE_DISTANCE * normals)[0] < MEMBER_RADIUS
    is_end &= part_tree.query(bases + MEMBER_PROBE_DISTANCE * normals)[0] > MEMBER_RADIUS
    ends = np.flatnonzero(is_end)
    probes = ends[: PROBE_COUNT // 2]
    is_visible = [_is_exposed(body, points[index], normals[index], abs(heights[index])) for index in probes]
    area = np.mean(is_visible or 0) * len(ends) * result.area / len(result.points)
    return points[probes[is_visible]] if area > MIN_PROTRUDING_AREA else NO_POINTS


def _is_exposed(body: Surface, point: np.ndarray, normal: np.ndarray, height: float) -> bool:
    """Whether `body` lies under a (3,) `point`, at `height` along `normal`, and does not cover it."""
    offsets = body.points - point
    elevations = offsets @ normal
    squared_radii = np.vecdot(offsets, offsets) - elevations**2
    is_in_column = squared_radii < (COLUMN_RADIUS * body.contact_distance) ** 2
    if (elevations[is_in_column] > 0).any():
        return False
    tangents = np.linalg.svd(normal[None])[2][1:]
    ring = point - height * normal + SURROUND_RADIUS * np.r_[tangents, -tangents]
    surrounded_side_count = (body.tree.query(ring)[0] < body.contact_distance).sum()
    # A member may end beside the edge of a back, but not above the edge of a seat.
    is_on_top = normal[1] > MIN_UPRIGHT_COSINE
    return bool(surrounded_side_count >= (len(ring) - 1 if is_on_top else len(ring)))
