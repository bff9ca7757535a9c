"""A normalised mesh or cloud, with its surface samples and the measurements that the editor needs."""

import functools
import hashlib

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ustnet_jax.editing.voxels import Box, compute_occupancy, round_to_cells
from ustnet_jax.geometry.directions import compute_face_normals, normalize_vectors
from ustnet_jax.geometry.edges import EdgeTable
from ustnet_jax.geometry.sampling import compute_face_areas, sample_faces
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import label_connected_components, label_face_components, weld_points

SAMPLE_COUNT = 24_000
MIN_CONTACT_DISTANCE = 0.016


class Surface:
    """A normalised cloud or welded mesh, with uniform samples and cached measurements.

    `points` are the (samples, 3) samples. `source_indices` gives the face of each, or its vertex in a
    cloud.
    """

    def __init__(self, shape: Shape, samples: int = SAMPLE_COUNT) -> None:
        self.shape = shape
        if shape.is_mesh:
            points, self.source_indices = sample_faces(shape, samples)
        else:
            rows = np.random.default_rng(0).permutation(len(shape.vertices))[:samples]
            # A sparse cloud is stored with repeats, which would make its spacing 0.
            self.source_indices = rows[np.sort(weld_points(shape.vertices[rows])[0])]
            points = shape.vertices[self.source_indices]
        self.points = np.asfortranarray(points)  # NumPy reduces contiguous columns many times faster.

    @functools.cached_property
    def area(self) -> float:
        """The surface area. For a cloud, it is estimated from `spacing`."""
        if self.shape.is_mesh:
            return float(compute_face_areas(self.shape).sum())
        return len(self.points) * np.pi * max(self.spacing, 1e-6) ** 2 / 3.67

    @functools.cached_property
    def normals(self) -> np.ndarray:
        """The (samples, 3) unit normals, with arbitrary signs. For a cloud, they are zero."""
        if not self.shape.is_mesh:
            return np.zeros_like(self.points)
        faces, inverse_indices = np.unique(self.source_indices, return_inverse=True)
        face_normals = normalize_vectors(compute_face_normals(self.shape.vertices[self.shape.faces[faces]]))
        return face_normals.T.take(inverse_indices, axis=1).T  # Column-major, like `points`.

    @functools.cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False, compact_nodes=False)

    @functools.cached_property
    def spacing(self) -> float:
        """The median distance from a sample to its fourth nearest neighbour."""
        return float(np.median(self.tree.query(self.points[:300], [min(5, len(self.points))])[0]))

    @property
    def contact_distance(self) -> float:
        """The distance within which two surfaces count as joined."""
        return max(MIN_CONTACT_DISTANCE, self.spacing * (1 if self.shape.is_mesh else 1.5))

    @functools.cached_property
    def box(self) -> Box:
        return Box.from_points(self.points)

    @functools.cached_property
    def occupancy(self) -> np.ndarray:
        return compute_occupancy(self.box.to_cells(self.points))

    @functools.cached_property
    def style_features(self) -> np.ndarray:
        """A (4,) descriptor: two low quantiles of log thickness, and the fractions of axis-aligned normals on
        the thin members and on the whole shape.
        """
        subset = self.points[:300]
        thickness = np.log(self.tree.query_ball_point(subset, 0.06, return_length=True) / len(self.points))
        is_axis_aligned = np.abs(self.normals[:300]).max(1) > 0.97
        thickness_quantiles = np.quantile(thickness, [0.08, 0.25])
        return np.array(
            [
                *(thickness_quantiles + np.log(self.area)) / 3,
                is_axis_aligned[thickness <= thickness_quantiles[1]].mean(),
                is_axis_aligned.mean() / 2,
            ]
        )

    @functools.cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.shape.vertices.tobytes() + self.shape.faces.tobytes()).digest()

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Mask the (N, 3) `points` that lie in occupied voxels."""
        return self.occupancy[round_to_cells(self.box.to_cells(points))]

    @functools.cached_property
    def edges(self) -> EdgeTable:
        return EdgeTable(self.shape.faces)

    @functools.cached_property
    def is_closed(self) -> bool:
        return self.shape.is_mesh and not (self.edges.degrees == 1).any()

    @functools.cached_property
    def face_components(self) -> np.ndarray:
        """The connected component of each face, numbered from 0."""
        return label_face_components(self.shape.faces)

    def average_by_component(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of (samples,) `values` in each component, or NaN for one that has no sample."""
        sample_components = self.face_components[self.source_indices]
        component_count = self.face_components.max() + 1
        sums = np.bincount(sample_components, values, component_count)
        with np.errstate(invalid="ignore"):
            return sums / np.bincount(sample_components, minlength=component_count)

    @functools.cached_property
    def clusters(self) -> np.ndarray:
        """A (samples,) label, shared by samples that mesh edges or adjacent grid cells connect."""
        cell_clusters = cluster_points(self.points, self.contact_distance)
        if not self.shape.is_mesh:
            return cell_clusters
        # The graph has a node for each cluster of cells, followed by one for each component of the mesh.
        cluster_count = cell_clusters.max() + 1
        edges = np.c_[cell_clusters, cluster_count + self.face_components[self.source_indices]]
        node_count = cluster_count + self.face_components.max() + 1
        return label_connected_components(edges, node_count)[cell_clusters]

    def find_mirror_axes(self, candidate_axes: tuple[int, ...]) -> tuple[int, ...]:
        """Return those of `candidate_axes` along which the shape is mirror-symmetric."""
        mirror_axes = []
        for axis in candidate_axes:
            distances, _ = self.tree.query(self.points[:400] * (1 - 2 * np.eye(3)[axis]))
            if np.quantile(distances, 0.95) < MIN_CONTACT_DISTANCE / 2 + self.spacing:
                mirror_axes.append(axis)
        return tuple(mirror_axes)


def build_welded_surface(shape: Shape) -> Surface:
    """Merge the coincident vertices of `shape`, and return its `Surface`.

    The faces keep their order, objects and material slots.
    """
    first_indices, welded_indices = weld_points(shape.vertices)
    welded_mesh = Shape(
        shape.vertices[first_indices],
        welded_indices[shape.faces],
        face_materials=shape.face_materials,
        face_objects=shape.face_objects,
    )
    return Surface(welded_mesh)


def cluster_points(points: np.ndarray, pitch: float) -> np.ndarray:
    """Label (N, 3) `points` from 0 by the 26-connected components of a grid with cells of size `pitch`."""
    cells = ((points - points.min(0)) / pitch).astype(int)
    grid = np.zeros(cells.max(0) + 1, bool)
    grid[tuple(cells.T)] = True
    return ndimage.label(grid, np.ones((3, 3, 3)))[0][tuple(cells.T)] - 1


def list_reflections(axes: tuple[int, ...]) -> np.ndarray:
    """Return the (2^axes, 3) signs of every combination of mirror planes, the identity first."""
    signs = np.ones((1, 3))
    for axis in axes:
        signs = np.r_[signs, signs * (1 - 2 * np.eye(3)[axis])]
    return signs
