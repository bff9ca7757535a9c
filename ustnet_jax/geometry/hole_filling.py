"""Filling a hole in a mesh so that the faces around it continue across it."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

from ustnet_jax.geometry.connectivity import get_half_edges
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.outlines import fill_loop
from ustnet_jax.geometry.welding import compute_edge_keys

MAX_CREASED_VERTEX_COUNT = 80  # The dynamic program takes cubic time.
AREA_WEIGHT = 2.0  # of the area over the perimeter, against the bending. It decides between equal bendings.
MIN_SMOOTH_VERTEX_COUNT = 16
MAX_SMOOTH_SLOPE = np.radians(40)  # between the hole's plane and a face around it
SMOOTH_FRACTION = 0.7  # of those faces. The others may form an edge of the surface, such as a cup's lip.
MIN_CURVED_HEIGHT = 1e-3  # of the rim above its plane, as a fraction of the perimeter
MAX_GRID_RESOLUTION = 24  # new vertices across a hole
MAX_SPLINE_POINT_COUNT = 100  # on the rim


class Rim(NamedTuple):
    """The border of a hole. Edge i runs from point i to point i + 1, and the last one back to point 0.

    Attributes:
        points: (N, 3) positions.
        outward: For each edge, the unit vector that is perpendicular to it and points into its face, (N, 3).
    """

    points: np.ndarray
    outward: np.ndarray

    @property
    def edge_vectors(self) -> np.ndarray:
        return np.roll(self.points, -1, axis=0) - self.points

    @property
    def edge_lengths(self) -> np.ndarray:
        return np.linalg.norm(self.edge_vectors, axis=1)

    @property
    def face_normals(self) -> np.ndarray:
        """The normal of each edge's face, (N, 3), if that is wound consistently with the fill."""
        return normalize_vectors(np.cross(self.outward, self.edge_vectors))

    @property
    def vector_area(self) -> np.ndarray:
        """The Newell normal, (3,). Its length is the area of the rim's projection."""
        centered_points = self.points - self.points.mean(0)
        return np.cross(centered_points, np.roll(centered_points, -1, axis=0)).sum(0) / 2

    @property
    def slopes(self) -> np.ndarray:
        """The angle between each edge's face and the hole's plane, (N,). It is pi where a face folds back."""
        return _compute_angles(self.face_normals, normalize_vectors(self.vector_area))


class Fill(NamedTuple):
    """The faces that close a hole.

    Attributes:
        vertices: The new vertices, (M, 3).
        faces: (T, 3) indices into the rim's points followed by `vertices`, wound like the rim.
        bending: The sum of length times dihedral angle over the fill's edges, divided by the perimeter. It is
            0 for a hole in a plane, and pi / 2 for the end of a tube.
    """

    vertices: np.ndarray
    faces: np.ndarray
    bending: float


def fill_hole(rim: Rim) -> Fill:
    """Fill a hole: with a spline in a smooth surface, and otherwise with the triangles that bend least."""
    no_vertices = np.empty((0, 3))
    point_count = len(rim.points)
    is_smooth = (
        point_count >= MIN_SMOOTH_VERTEX_COUNT and np.quantile(rim.slopes, SMOOTH_FRACTION) < MAX_SMOOTH_SLOPE
    )
    bending = float(np.average(rim.slopes, weights=rim.edge_lengths))
    if is_smooth and (spline_patch := _build_spline_patch(rim)):
        return Fill(*spline_patch, bending)
    if point_count <= MAX_CREASED_VERTEX_COUNT:
        return Fill(no_vertices, *_triangulate_with_least_bending(rim))
    return Fill(no_vertices, fill_loop(rim.points, np.arange(point_count)), bending)


def _compute_angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angles between (..., 3) unit vectors. A zero vector is perpendicular to all others."""
    return np.arccos(np.einsum("...c,...c->...", first, second).clip(-1, 1))


def _triangulate_with_least_bending(rim: Rim) -> tuple[np.ndarray, float]:
    """Triangulate a rim by dynamic programming over its chords (Liepa, 2003), and return its bending.

    The cost is the sum of length times dihedral angle, where Liepa's is the largest angle. So the planes
    around the hole are extended until they meet in a crease.
    """
    points = rim.points
    count = len(points)
    perimeter = rim.edge_lengths.sum()
    chord_lengths = np.linalg.norm(points[:, None] - points, axis=2)
    # Entry (i, j) describes the best triangulation of points i to j: its cost, and its triangle at chord ij.
    costs = np.zeros((count, count))
    apexes = np.zeros((count, count), int)
    normals = np.zeros((count, count, 3))
    normals[np.arange(count - 1), np.arange(1, count)] = rim.face_normals[:-1]

    for span in range(2, count):
        rows = np.arange(count - span)
        starts = rows[:, None]
        middles = starts + np.arange(1, span)
        ends = starts + span
        area_vectors = np.cross(points[middles] - points[starts], points[ends] - points[starts]) / 2
        areas = np.linalg.norm(area_vectors, axis=2)
        trial_normals = area_vectors / (areas[..., None] + 1e-14)
        trial_costs = AREA_WEIGHT * areas / perimeter
        for chord in ((starts, middles), (middles, ends)):
            trial_costs += costs[chord] + chord_lengths[chord] * _compute_angles(
                trial_normals, normals[chord]
            )
        if span == count - 1:  # The last chord is an edge of the rim.
            trial_costs += chord_lengths[0, -1] * _compute_angles(trial_normals, rim.face_normals[-1])
        best_indices = trial_costs.argmin(1)
        costs[rows, rows + span] = trial_costs[rows, best_indices]
        apexes[rows, rows + span] = middles[rows, best_indices]
        normals[rows, rows + span] = trial_normals[rows, best_indices]

    triangles = []
    chords = [(0, count - 1)]
    while chords:
        start, end = chords.pop()
        if end - start > 1:
            apex = apexes[start, end]
            triangles.append((start, apex, end))
            chords += [(start, apex), (apex, end)]
    faces = np.array(triangles)
    area = np.linalg.norm(compute_face_normals(points[faces]), axis=1).sum() / 2
    return faces, float((costs[0, -1] - AREA_WEIGHT * area / perimeter) / perimeter)


def _build_spline_patch(rim: Rim) -> tuple[np.ndarray, np.ndarray] | None:
    """Fill a rim with a thin-plate spline over its plane, which continues the slopes of the faces around it.

    Returns:
        The new vertices and the faces, as in `Fill`; or None if the surface is flat, or if the Delaunay
        triangulation lacks an edge of the rim.
    """
    normal = normalize_vectors(rim.vector_area)
    tangent = np.linalg.svd(normal[None])[2][1]
    basis = np.array([tangent, np.cross(normal, tangent), normal])
    center = rim.points.mean(0)
    border = (rim.points - center) @ basis.T
    spacing = max(rim.edge_lengths.mean(), np.ptp(border, axis=0).max() / MAX_GRID_RESOLUTION)
    exterior_points = (rim.points + rim.edge_vectors / 2 + spacing * rim.outward - center) @ basis.T
    exterior_points = exterior_points[rim.slopes < MAX_SMOOTH_SLOPE]
    if np.abs(np.r_[border, exterior_points][:, 2]).max() < MIN_CURVED_HEIGHT * rim.edge_lengths.sum():
        return None

    x, y = (np.arange(coordinates.min(), coordinates.max(), spacing) for coordinates in border.T[:2])
    grid = np.stack(np.meshgrid(x, y), axis=-1)
    grid[::2, :, 0] += spacing / 2
    grid = grid.reshape(-1, 2)
    # An edge is Delaunay if the circle that has it as a diameter is empty.
    midpoints = (border + np.roll(border, -1, axis=0))[:, :2] / 2
    is_clear = (cdist(grid, midpoints) > np.maximum(0.55 * rim.edge_lengths, 0.7 * spacing)).all(1)
    grid = grid[is_clear & _find_enclosed_points(border[:, :2], grid)]
    planar_points = np.r_[border[:, :2], grid]
    faces = Delaunay(planar_points).simplices.astype(int)
    faces = faces[_find_enclosed_points(border[:, :2], planar_points[faces].mean(1))]
    edge_keys, face_counts = np.unique(compute_edge_keys(*get_half_edges(faces)), return_counts=True)
    indices = np.arange(len(border))
    if not np.array_equal(
        edge_keys[face_counts == 1], np.sort(compute_edge_keys(indices, np.roll(indices, 1)))
    ):
        return None

    step = 1 + len(border) // MAX_SPLINE_POINT_COUNT
    control_points = np.r_[border[::step], exterior_points[::step]] / spacing
    spline = RBFInterpolator(control_points[:, :2], control_points[:, 2], smoothing=0.1)
    heights = spacing * spline(grid / spacing)
    return center + np.c_[grid, heights] @ basis, faces


def _find_enclosed_points(polygon: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Mask the (M, 2) `points` around which the anticlockwise (N, 2) `polygon` winds."""
    rays = (polygon - points[:, None]) @ [1, 1j]
    return np.angle(np.roll(rays, -1, axis=1) * rays.conj()).sum(1) > np.pi


def bridge_rims(first: Rim, second: Rim) -> np.ndarray:
    """Join two rims that face each other with a tube, by greedily adding the shorter diagonal.

    Returns:
        (T, 3) indices into the points of `first` followed by those of `second`, wound like `first`.
    """
    # The rims are compared about their own centres, so that a slanted tube does not twist.
    first_points = first.points - first.points.mean(0)
    second_points = second.points - second.points.mean(0)
    distances = cdist(first_points, second_points)
    first_start, second_start = np.unravel_index(distances.argmin(), distances.shape)
    first_count, second_count = distances.shape
    second_step = 1 if first.vector_area @ second.vector_area > 0 else -1
    first_path = (first_start + np.arange(first_count + 1)) % first_count
    second_path = (second_start + second_step * np.arange(second_count + 1)) % second_count

    faces = []
    i = 0
    j = 0
    while i < first_count or j < second_count:
        first_cost = distances[first_path[i + 1], second_path[j]] if i < first_count else np.inf
        second_cost = distances[first_path[i], second_path[j + 1]] if j < second_count else np.inf
        if first_cost <= second_cost:
            faces.append((first_path[i], first_path[i + 1], first_count + second_path[j]))
            i += 1
        else:
            faces.append((first_count + second_path[j + 1], first_count + second_path[j], first_path[i]))
            j += 1
    return np.array(faces)
