"""Alternative meshes of a template's surface. Each is built once, and applies to every registered shape."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ustnet_jax.geometry.connectivity import build_adjacency, remove_redundant_faces
from ustnet_jax.geometry.decimation import decimate_mesh
from ustnet_jax.geometry.projection import BarycentricPoints, project_onto_mesh
from ustnet_jax.geometry.shape import Shape

SHIFT_IN_EDGE_LENGTHS = 0.5


class Remeshing(NamedTuple):
    """A new mesh, defined relative to a template.

    Attributes:
        points: The new vertices, as points on the template.
        faces: Indices into `points`, (F, 3).
    """

    points: BarycentricPoints
    faces: np.ndarray

    @classmethod
    def from_vertex_subset(cls, indices: np.ndarray, faces: np.ndarray) -> Self:
        """Use the template's vertices `indices`, (K,), as the new ones, which `faces`, (F, 3), index."""
        corners = indices[:, None].repeat(3, 1)
        weights = np.tile([1.0, 0.0, 0.0], (len(indices), 1))
        return cls(BarycentricPoints(corners, weights), faces)

    def __call__(self, vertices: np.ndarray) -> Shape:
        """Remesh the shape that has the template's faces and `vertices`, (V, 3)."""
        return Shape(self.points.interpolate(vertices), self.faces)


def shift_vertices(template: Shape) -> Remeshing:
    """Slide each interior vertex up to half an edge along the surface, following a smooth vector field."""
    vertices = template.vertices
    adjacency = build_adjacency(remove_redundant_faces(template.faces), len(vertices))
    starts, ends = adjacency.tocoo().coords
    edge_lengths = np.linalg.norm(vertices[starts] - vertices[ends], axis=1)
    degrees = np.maximum(np.diff(adjacency.indptr), 1)
    shift_lengths = SHIFT_IN_EDGE_LENGTHS * (np.bincount(starts, edge_lengths, len(vertices)) / degrees)
    shift_lengths[starts[adjacency.data == 1]] = 0  # Boundary vertices are fixed.
    phases = (vertices - vertices.mean(0)) * 2 * np.pi / np.linalg.norm(np.ptp(vertices, axis=0))
    field = np.sin(np.roll(phases, 1, axis=1)) + np.cos(np.roll(phases, 2, axis=1))
    shifts = field * (shift_lengths / (np.linalg.norm(field, axis=1) + 1e-12))[:, None]
    return Remeshing(project_onto_mesh(template, vertices + shifts), template.faces)


def subdivide_half(template: Shape) -> Remeshing:
    """Insert two vertices in each face of the +x half. As F is about 2 V, it gets five times the vertices."""
    vertex_count = len(template.vertices)
    face_x = template.vertices[template.faces, 0].mean(1)
    is_split = face_x >= np.median(face_x)
    split_faces = template.faces[is_split]
    a, b, c = split_faces.T
    # `center` is the centroid of (a, b, c), and `inner` is the centroid of (a, b, center).
    center, inner_vertex = vertex_count + np.arange(2 * len(split_faces)).reshape(2, -1)
    new_weights = np.repeat([(1 / 3, 1 / 3, 1 / 3), (4 / 9, 4 / 9, 1 / 9)], len(split_faces), axis=0)
    new_faces = np.array(
        [
            (b, c, center),
            (c, a, center),
            (a, b, inner_vertex),
            (b, center, inner_vertex),
            (center, a, inner_vertex),
        ]
    )
    original_points = Remeshing.from_vertex_subset(np.arange(vertex_count), template.faces).points
    points = BarycentricPoints(
        np.vstack([original_points.corners, split_faces, split_faces]),
        np.vstack([original_points.weights, new_weights]),
    )
    return Remeshing(points, np.vstack([template.faces[~is_split], new_faces.swapaxes(1, 2).reshape(-1, 3)]))


def shuffle_vertices(template: Shape) -> Remeshing:
    """Permute the vertex indices with a fixed seed. The surface is unchanged."""
    order = np.random.default_rng(0).permutation(len(template.vertices))
    return Remeshing.from_vertex_subset(order, np.argsort(order)[template.faces])


def decimate_template(template: Shape) -> Remeshing:
    """Keep a quarter of the vertices, by quadric edge collapse."""
    return Remeshing.from_vertex_subset(*decimate_mesh(template, math.ceil(len(template.vertices) / 4)))


# The keys are the column names of the robustness report.
REMESHINGS: dict[str, Callable[[Shape], Remeshing]] = {
    "shifted": shift_vertices,
    "unbalanced": subdivide_half,
    "shuffled": shuffle_vertices,
    "decimated": decimate_template,
}
